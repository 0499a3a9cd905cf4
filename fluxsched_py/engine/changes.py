"""What a change of the cluster, the config or the calendar does to the situation."""

from __future__ import annotations

from collections.abc import Callable

from fluxsched_py.engine import regrouping
from fluxsched_py.engine.backfill.takeovers import Takeover
from fluxsched_py.engine.decisions import Decision, Warn
from fluxsched_py.engine.dispatch import Dispatcher
from fluxsched_py.engine.model.ranks import RankSet
from fluxsched_py.engine.pending.jobs import PendingJob
from fluxsched_py.engine.pending.order import ShortFirst
from fluxsched_py.engine.pending.terms import Terms
from fluxsched_py.engine.situation import Situation
from fluxsched_py.engine.state.cluster import Change
from fluxsched_py.engine.state.inventory import Inventory
from fluxsched_py.steps import Steps

_STEP_WORK = 12


class Changes:
    """Applies each change, and works out again only what rests on it."""

    def __init__(
        self,
        situation: Situation,
        inventory: Inventory,
        emit: Callable[[Decision], None],
        dispatcher: Dispatcher,
    ) -> None:
        self._situation, self._inventory, self._emit = situation, inventory, emit
        self._dispatcher, self._queue, self._meter = dispatcher, situation.queue, situation.meter
        self._occupancy, self._evictions = situation.occupancy, situation.evictions

    def take_in_inventory(self) -> Steps[None]:
        """Catch up with the inventory."""
        situation, cluster = self._situation, self._situation.cluster
        old = cluster.inventory
        change = yield from cluster.refresh(self._inventory)
        if (
            old.config is not cluster.config
            or change.rewired
            or change.rebooked
            or change.properties
        ):
            situation.rules_changed_at = situation.now
        situation.judge.take_in(change)
        takeovers = situation.takeovers.by_job.values()
        yield from self._dispatcher.drop_takeovers(
            it for it in takeovers if self._undoes(change, it)
        )
        yield from self._occupancy.take_in(change, situation.now)
        if change.policy and not cluster.config.preempt:
            yield from self._evictions.spare_all(situation.now)
        if change.reinstalled:
            bases = cluster.whole.families
            situation.demand.assume(base.fair_cores for base in bases if base.any_gpus)
        for warning in change.warnings:
            self._emit(Warn(warning))
        if change.policy:
            yield from self._apply_terms()
        if change.reordered:
            yield from self._queue.set_order(
                ShortFirst.of(cluster.config, cluster.inventory.resources)
            )
            for book in situation.books:
                book.reorder()
        yield from regrouping.take_in(situation, self._dispatcher, old, change)
        yield from self._doubt_verdicts(change)
        if change.rebooked:
            yield from self.renew_calendar()
        if change.policy and situation.calendar:
            yield from self._evictions.check_nodes(cluster.ranks, situation.now)
        reopened = change.policy and situation.calendar
        yield from self._unpark(cluster.ranks if reopened else change.gained | change.retyped)

    def _undoes(self, change: Change, takeover: Takeover) -> bool:
        insists = takeover.request.network.insists or takeover.request.shape.ideal
        return (
            not self._situation.cluster.config.preempt
            or (change.rewired and insists)
            or change.lost.overlaps(takeover.ranks)
            or change.retyped.overlaps(takeover.ranks)
        )

    def _apply_terms(self) -> Steps[None]:
        """Move the classes whose lane or policy has changed."""
        situation, moving = self._situation, {}
        for job_class in self._queue.classes.values():
            terms = Terms.of(job_class.ask, situation.cluster.config)
            if terms != job_class.terms:
                moving[job_class] = terms
            if self._meter.spend(4):
                yield
        takeovers = situation.takeovers.by_job.values()
        yield from self._dispatcher.drop_takeovers(
            takeover for takeover in takeovers if takeover.job.job_class in moving
        )
        for book in situation.books:
            for job in [r.job for r in book.in_order if r.job.job_class in moving]:
                book.drop(job)
        for job_class, terms in moving.items():
            self._queue.set_terms(job_class, terms)
            if self._meter.spend(_STEP_WORK):
                yield

    def _doubt_verdicts(self, change: Change) -> Steps[None]:
        queue, judge = self._queue, self._situation.judge
        if change.may_change_verdicts:
            classes = list(queue.classes.values())
        else:
            classes = (
                [c for lane in queue.lanes for c in lane.doubtful] if change.discovered else []
            )
        for job_class in classes:
            verdict = job_class.verdict
            if verdict and not judge.still_holds(verdict, job_class.ask, job_class.insists, change):
                queue.doubt(job_class)
            if self._meter.spend(_STEP_WORK):
                yield
        # Whether a restarted job can do without the nodes that it lost rests on what is up.
        for job_class in queue.successors if change.lost or change.gained or change.retyped else ():
            queue.doubt(job_class)
            if self._meter.spend(_STEP_WORK):
                yield

    def renew_calendar(self) -> Steps[None]:
        """Catch up with periods that have begun or ended, and with new reservations."""
        situation, calendar = self._situation, self._situation.calendar
        before = calendar.periods
        change = yield from calendar.renew(situation.now)
        yield from self._evictions.check_nodes(change.opened | change.closed, situation.now)
        for takeover in list(situation.takeovers.by_job.values()):
            closed = calendar.closed(takeover.job.stay, situation.now)
            name = takeover.job.job_class.ask.options.reservation
            if closed.overlaps(takeover.ranks) or calendar.periods.get(name) is not before.get(
                name
            ):
                yield from self._dispatcher.drop_takeover(takeover.job)
            if self._meter.spend(_STEP_WORK):
                yield
        for name, jobs in list(self._queue.inside.items()):
            if calendar.periods.get(name) is not before.get(name):
                yield from self._admit_again(list(jobs))
        for book in situation.books:
            book.calendar_changed(change)
        yield from self._unpark(change.opened)

    def _admit_again(self, jobs: list[PendingJob]) -> Steps[None]:
        """Check the jobs of a reservation that has ended, or been changed or removed."""
        for job in jobs:
            refusal = self._dispatcher.admission_error(job, job.job_class.ask)
            if refusal:
                self._dispatcher.deny(job, refusal)
            if self._meter.spend(2 * _STEP_WORK):
                yield

    def _unpark(self, ranks: RankSet) -> Steps[None]:
        for lane in self._queue.lanes if ranks else ():
            place = 0
            while parked := (yield from lane.parked.find(ranks.overlaps, place, None, self._meter)):
                place = parked.head_key
                self._queue.park(parked, False)
                if self._meter.spend(_STEP_WORK):
                    yield
