"""Move jobs into the queue and out of it, and carry out what a pass decides."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

from fluxsched_py.engine.backfill.book import Obstacles
from fluxsched_py.engine.backfill.takeovers import Takeover, VictimChoice
from fluxsched_py.engine.decisions import Decision, Deny, Start
from fluxsched_py.engine.matching import hardware
from fluxsched_py.engine.matching.feasibility import Refusal
from fluxsched_py.engine.matching.placement import Placement
from fluxsched_py.engine.model.node_loads import ranks_held
from fluxsched_py.engine.model.request import Ask, Request
from fluxsched_py.engine.pending.jobs import JobClass, PendingJob
from fluxsched_py.engine.pending.terms import REGULAR
from fluxsched_py.engine.serving import limits
from fluxsched_py.engine.serving.actions import Action, StartNow, TakeOver
from fluxsched_py.engine.serving.annotations import Annotator
from fluxsched_py.engine.situation import Situation
from fluxsched_py.engine.state.inventory import Inventory
from fluxsched_py.engine.state.ledger import RunningJob, RunTerms
from fluxsched_py.steps import Steps
from rlite.errors import InputError

Encoder = Callable[[Situation, Start], Steps[Any]]


class Dispatcher:
    """Commits actions. It checks the live `inventory`, lest a job start on a node just lost."""

    def __init__(
        self,
        situation: Situation,
        inventory: Inventory,
        emit: Callable[[Decision], None],
        annotator: Annotator | None,
        encode: Encoder | None,
    ) -> None:
        self._situation, self._inventory, self._emit = situation, inventory, emit
        self._annotator, self._encode, self._queue = annotator, encode, situation.queue
        self.counters: Counter[str] = Counter()

    def admission_error(self, job: PendingJob, ask: Ask) -> str:
        """Why a job may not enter the reservation that it names, if it may not."""
        situation, limit = self._situation, 0 if ask.open_ended else job.limit
        limit = ask.options.min_time or limit
        try:
            known = situation.cluster.inventory
            known.admit(ask.options.reservation, job.user, limit, situation.now, job.bank)
        except InputError as error:
            return str(error)
        return ""

    def enqueue(self, job: PendingJob, ask: Ask, insists: bool) -> None:
        """Put a job into the queue."""
        situation = self._situation
        known = situation.judge.known(ask, insists)
        self._queue.add(job, ask, insists, known, situation.cluster.config)
        verdict = job.job_class.verdict
        if isinstance(verdict, Refusal) and self._is_final(verdict, job):
            self.deny(job, verdict.reason)
        else:
            self.arrived(job)

    def _is_final(self, refusal: Refusal, job: PendingJob) -> bool:
        """Whether a refusal fails a job. One that earlier rules may have accepted waits instead."""
        situation = self._situation
        return not refusal.doubtful and (
            job.submitted >= situation.rules_changed_at
            or hardware.is_exceeded_by(job.job_class.ask, situation.cluster.inventory)
        )

    def arrived(self, job: PendingJob) -> None:
        """Take note of a job that is new, or whose state has changed."""
        job_class = job.job_class
        if job_class.member and job.is_queued:
            self._situation.gate.open_for(job_class)  # it may be short enough for its quota
        # It may be short enough for nodes that the calendar closes to the rest of its class.
        if (
            job_class.promise_line is self._queue.lines_of(job_class).parked
            and self._situation.calendar
        ):
            self._queue.park(job_class, False)
        if self._annotator:
            self._annotator.arrived(job)

    def withdraw(self, job: PendingJob) -> None:
        """Take a job out of the queue."""
        self._situation.book_of(job).drop(job)
        if job.job_class.quota_line is not None and job.job_class.member:
            self._situation.usage.stir(job.job_class.member)  # room may have been kept for it
        self._queue.remove(job)
        if self._annotator:
            self._annotator.changed(job.job_class)

    def deny(self, job: PendingJob, reason: str) -> None:
        """Refuse a job for good."""
        self.withdraw(job)
        self._emit(Deny(job.id, job.ticket, reason))
        self.counters["denied"] += 1

    def stop_insisting(self, job: PendingJob) -> None:
        """Move a job whose `topo.wait` is over to the class that takes what is free."""
        self.withdraw(job)
        self.enqueue(job, job.job_class.ask, insists=False)

    def commit(self, action: Action) -> Steps[bool]:
        """Carry an action out. Returns False, and changes nothing, if its nodes were just lost."""
        if isinstance(action, StartNow):
            return self._start(action)
        if isinstance(action, TakeOver):
            return self._take_over(*action)
        return self._refuse(action.job.job_class, action.refusal)

    def _refuse(self, job_class: JobClass, refusal: Refusal) -> Steps[bool]:
        for job in () if refusal.doubtful else list(job_class.jobs):
            if self._is_final(refusal, job):
                self.deny(job, refusal.reason)
            if self._situation.meter.spend(25):
                yield
        if job_class.jobs:
            yield from self._queue.adopt(job_class, refusal)
        return True

    def _start(self, action: StartNow) -> Steps[bool]:
        job, placement, obstacles, _ = action
        passed = obstacles.keep_clear_of or obstacles.earlier
        past = passed[0].job.id if passed else None
        running = yield from self._announce(job, placement, job.feasible.request, past, action)
        if running:
            situation = self._situation
            yield from situation.occupancy.enter(running, obstacles, running.terms.started)
            if situation.calendar:
                situation.evictions.check_calendar(running, running.terms.started)
        return running is not None

    def _announce(
        self,
        job: PendingJob,
        placement: Placement,
        request: Request,
        past: int | None,
        action: StartNow | None = None,
    ) -> Steps[RunningJob | None]:
        ask, now = job.job_class.ask, self._situation.now
        expiration, after = self._expiration(job, now), job.job_class.terms.preemptible_after
        standby = job.job_class.terms.standby_after is not None
        start = Start(
            job.id, job.ticket, placement, ask, request, now, expiration, past, after, standby
        )
        if member := job.job_class.member:
            quota, borrowed = (
                self._situation.cluster.inventory.members.get(member, ""),
                job.job_class.terms.left is REGULAR,
            )
            start = start._replace(quota=quota, borrowed=borrowed)
        name, chosen = ask.options.reservation, ask.options.quota
        terms = RunTerms(now, after, name, standby, job.bank, chosen, start.borrowed)
        running = RunningJob(
            job.id, job.user, placement.holdings, placement.pools, expiration, terms
        )
        if job.duration < job.limit:
            self._lengthen(running, job, action)
            start = start._replace(expiration=running.expiration, asked_limit=running.terms.limit)
        if job.bank:
            start = start._replace(bank=job.bank)
        if self._encode:
            start = start._replace(encoded=(yield from self._encode(self._situation, start)))
        if self._is_outdated(placement):
            return None
        self.withdraw(job)
        self._emit(start)
        self.counters["started"] += 1
        self.counters["ideal"] += placement.ideal
        self.counters["inexact"] += not placement.exact
        self.counters["backfilled"] += past is not None
        if running.terms.limit:
            self._situation.may_grow.add(job.id)
        return running

    def _lengthen(self, running: RunningJob, job: PendingJob, action: StartNow | None) -> None:
        """Give a job with `topo.min-time` as much of its limit as its nodes have time for.

        Later jobs' promises do not count, unless they were made while it was taking over.
        """
        running.terms = terms = running.terms._replace(limit=job.limit)
        safe_until = terms.started + max(job.duration, action.duration if action else 0)
        before = job.order_key if action else None
        end, cause = limits.latest_end(self._situation, running, safe_until, before)
        own = self._situation.calendar.periods.get(terms.reservation)
        end = min(end, own.end) if own else end
        running.expiration = end if end < math.inf else 0.0
        if cause is None and not (own and end == own.end):
            running.terms = terms._replace(limit=0.0)

    def _expiration(self, job: PendingJob, start: float) -> float:
        """When a job that starts at a time must end. As in R, 0 is never."""
        situation, name = self._situation, job.job_class.ask.options.reservation
        horizon = situation.cluster.inventory.expiration
        end = start + job.duration if job.duration < math.inf else horizon
        return min(end or math.inf, situation.calendar.periods[name].end) if name else end

    def _is_outdated(self, placement: Placement) -> bool:
        """Whether a node or a device of it has gone or been reserved since the last refresh."""
        live, known = self._inventory, self._situation.cluster.inventory
        if live.revision == known.revision:
            return False
        ranks = ranks_held(placement.holdings)
        if ranks.bits() & ~live.available or live.reservations is not known.reservations:
            return True
        drained = known.drained
        return live.drained is not drained and any(
            live.drained.get(rank) != drained.get(rank) for rank in ranks
        )

    def _take_over(
        self, job: PendingJob, choice: VictimChoice, obstacles: Obstacles
    ) -> Steps[bool]:
        if self._is_outdated(choice.placement):
            return False
        situation, now = self._situation, self._situation.now
        takeover, deadline = Takeover(job, job.feasible.request, choice), now
        situation.book_of(job).drop(job)
        expiration = self._expiration(job, now + situation.cluster.config.preempt_delay)
        yield from situation.occupancy.begin_takeover(takeover, expiration, obstacles, now)
        for victim in takeover.victims.values():
            if victim.terms.preemptible_at <= now:
                situation.evictions.for_job(victim, job.id, now)
            deadline = max(deadline, victim.due)
            if situation.meter.spend(20):
                yield
        left = job.job_class
        self._queue.begin_takeover(job, deadline)
        if self._annotator:
            self._annotator.changed(left)
        self.arrived(job)
        return True

    def finish_takeover(self, takeover: Takeover) -> Steps[bool]:
        """Start a job whose placement has come free. Returns False if it must be tried again."""
        situation, job = self._situation, takeover.job
        if situation.book_of(job).closed_to(job, situation.now).overlaps(takeover.ranks):
            yield from self.drop_takeover(job)  # its victims took so long that it no longer fits
            return True
        running = yield from self._announce(job, takeover.placement, takeover.request, None)
        if running:
            yield from situation.occupancy.finish_takeover(takeover, running, running.terms.started)
            situation.evictions.check_calendar(running, running.terms.started)
        return running is not None

    def drop_takeover(self, job: PendingJob) -> Steps[None]:
        """Queue a job again if it is preempting. Victims whose grace is not over may be spared."""
        takeover = self._situation.takeovers.by_job.get(job.id)
        if takeover:
            yield from self._situation.occupancy.drop_takeover(takeover, self._situation.now)
            self._queue.drop_takeover(job)
            self.arrived(job)

    def drop_takeovers(self, takeovers: Iterable[Takeover]) -> Steps[None]:
        """Queue the jobs of some takeovers again."""
        for takeover in list(takeovers):
            yield from self.drop_takeover(takeover.job)
