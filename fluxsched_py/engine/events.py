"""What each event does to the situation. The engine applies one at a time, between visits."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

from fluxsched_py.engine.decisions import Cancelled, Decision, Deny, Start, Warn
from fluxsched_py.engine.matching.placement import Placement
from fluxsched_py.engine.model.demand import Kind
from fluxsched_py.engine.model.ranks import RankSet
from fluxsched_py.engine.model.request import Ask
from fluxsched_py.engine.queueing.annotations import Annotator
from fluxsched_py.engine.queueing.book import Obstacles
from fluxsched_py.engine.queueing.queue import PendingJob
from fluxsched_py.engine.queueing.situation import Situation
from fluxsched_py.engine.state.cluster import Change
from fluxsched_py.engine.state.inventory import Inventory
from fluxsched_py.engine.state.ledger import RunningJob, ranks_held
from fluxsched_py.steps import Steps

OVERRUN_GRACE = 60.0  # seconds past its due time for which a job is still expected to end at once
_EVENT_WORK = 12

Encoder = Callable[[Situation, Start], Steps[Any]]


class Events:
    """Also carries out what a pass decides."""

    def __init__(
        self,
        situation: Situation,
        inventory: Inventory,
        emit: Callable[[Decision], None],
        annotator: Annotator | None,
        encode: Encoder | None,
    ) -> None:
        self._situation, self._inventory, self._emit = situation, inventory, emit
        self._annotator, self._encode = annotator, encode
        self._queue, self._book, self._ledger = situation.queue, situation.book, situation.ledger
        self._meter = situation.meter
        self.counters: Counter[str] = Counter()

    def submit(self, job: PendingJob, ask: Ask) -> Steps[None]:
        """Queue a job, in place of any other with its id."""
        if job.id in self._ledger.jobs:
            self._emit(Warn(f"job {job.id} already has resources; ignoring its request for more"))
            return
        if job.id in self._queue.jobs:
            yield from self.cancel(job.id)
        self._enqueue(job, ask, insists=True)
        if self._meter.spend(_EVENT_WORK):
            yield

    def _enqueue(self, job: PendingJob, ask: Ask, insists: bool) -> None:
        self._queue.add(job, ask, insists, self._situation.judge.known(ask, insists))
        if self._annotator:
            self._annotator.arrived(job)

    def _withdraw(self, job: PendingJob) -> None:
        self._book.drop(job)
        self._queue.remove(job)
        if self._annotator:
            self._annotator.changed(job)

    def cancel(self, jobid: int) -> Steps[None]:
        """Take a job out of the queue, if it is there."""
        job = self._queue.jobs.get(jobid)
        if job:
            self._withdraw(job)
            self._emit(Cancelled(jobid, job.ticket))
        if self._meter.spend(_EVENT_WORK):
            yield

    def prioritize(self, priorities: Iterable[tuple[int, int]]) -> Steps[None]:
        """Move, hold or release pending jobs."""
        for jobid, priority in priorities:
            job = self._queue.jobs.get(jobid)
            if job and job.priority != priority:
                was_held = not job.priority
                self._book.drop(job)
                self._queue.prioritize(job, priority)
                if self._annotator and (was_held or not job.priority):
                    self._annotator.arrived(job)
                elif self._annotator:
                    self._annotator.changed(job)
            if self._meter.spend(_EVENT_WORK):
                yield

    def recover(self, job: RunningJob) -> Steps[None]:
        """Take on a job that is already running."""
        yield from self._ledger.enter(job)
        self._book.started(job, Obstacles())
        kind = Kind.of_grant(job.holdings[0].grant) if job.holdings else None
        if kind:
            self._situation.demand.add(kind, len(job.grants))

    def free(self, jobid: int, ranks: RankSet | None) -> Steps[None]:
        """Take back a job's resources on some ranks, or with None all that it still has."""
        job = self._ledger.jobs.get(jobid)
        if job:
            freed = yield from self._ledger.release(job, ranks)
            self._book.released(job, freed, ranks is None and bool(job.pools), self._situation.now)
        if ranks is not None:
            yield from self.job_over(jobid)

    def job_over(self, jobid: int) -> Steps[None]:
        """Expect a job to give everything back at once."""
        job, now = self._ledger.jobs.get(jobid), self._situation.now
        if job and job.over_at is None:
            was = job.end
            self._ledger.mark_over(job, now)
            self._book.end_moved(job, was, now)
        if self._meter.spend(_EVENT_WORK):
            yield

    def set_expiration(self, jobid: int, expiration: float) -> Steps[None]:
        """Change a running job's limit."""
        job = self._ledger.jobs.get(jobid)
        if job:
            was = job.end
            self._ledger.set_expiration(job, expiration)
            self._book.end_moved(job, was, self._situation.now)
        if self._meter.spend(_EVENT_WORK):
            yield

    @property
    def next_timer(self) -> float:
        """When `keep_time` next has something to do that matters."""
        timeline = self._ledger.timeline
        if timeline and self._book.in_order:
            return min(self._queue.next_wait_ends, timeline[0].time + OVERRUN_GRACE)
        return self._queue.next_wait_ends

    def keep_time(self) -> Steps[None]:
        """End the waits that are up, and plan around jobs that overrun."""
        queue, timeline, now = self._queue, self._ledger.timeline, self._situation.now
        while queue.next_wait_ends <= now and (job := queue.insisting.first()):
            self._withdraw(job)
            self._enqueue(job, job.job_class.ask, insists=False)
            if self._meter.spend(2 * _EVENT_WORK):
                yield
        while timeline and timeline[0].time + OVERRUN_GRACE <= now:
            was = timeline[0]
            overdue = self._ledger.jobs[was.job]
            # Expect an overrun to last as long again, so that a stuck node is planned around.
            self._ledger.expect_end(overdue, self._ledger.expected(2 * now - overdue.due))
            self._book.end_moved(overdue, was, now)
            if self._meter.spend(_EVENT_WORK):
                yield

    def take_in_inventory(self) -> Steps[None]:
        """Catch up with the inventory, and work out again only what rests on its changes."""
        situation, queue = self._situation, self._queue
        change = yield from situation.cluster.refresh(self._inventory)
        situation.judge.take_in(change)
        self._book.take_in(change)
        if change.reinstalled:
            bases = situation.cluster.whole.families
            situation.demand.assume(base.fair_cores for base in bases if base.any_gpus)
        for warning in change.warnings:
            self._emit(Warn(warning))
        yield from self._ledger.set_horizon(situation.cluster.inventory.expiration)
        yield from self._doubt_verdicts(change)
        better, place = change.gained | change.retyped, 0
        while better and (
            parked := (yield from queue.parked.find(better.overlaps, place, None, self._meter))
        ):
            place = parked.filed_at
            queue.park(parked, False)
            if self._meter.spend(_EVENT_WORK):
                yield

    def _doubt_verdicts(self, change: Change) -> Steps[None]:
        queue, judge = self._queue, self._situation.judge
        if change.may_change_verdicts:
            classes = list(queue.classes.values())
        else:
            classes = list(queue.doubtful) if change.discovered else []
        for job_class in classes:
            verdict = job_class.verdict
            if verdict and not judge.still_holds(verdict, job_class.ask, job_class.insists, change):
                queue.doubt(job_class)
            if self._meter.spend(_EVENT_WORK):
                yield

    def start(self, job: PendingJob, placement: Placement, obstacles: Obstacles) -> Steps[bool]:
        """Start a job, unless its nodes have just been lost. Returns whether it started."""
        cluster, now = self._situation.cluster, self._situation.now
        has_limit = job.duration < math.inf
        expiration = now + job.duration if has_limit else cluster.inventory.expiration
        passed = obstacles.keep_clear_of or obstacles.earlier
        start = Start(
            job.id, job.ticket, placement, job.job_class.ask, job.feasible.request, now, expiration,
            passed[0].job.id if passed else None,
        )  # fmt: skip
        if self._encode:
            start = start._replace(encoded=(yield from self._encode(self._situation, start)))
        running = RunningJob(job.id, job.user, placement.holdings, placement.pools, expiration)
        if self._inventory.revision != cluster.revision and self._has_lost_something(running):
            return False
        self._withdraw(job)
        self._emit(start)
        self.counters["started"] += 1
        self.counters["ideal"] += placement.ideal
        self.counters["inexact"] += not placement.exact
        self.counters["backfilled"] += bool(passed)
        yield from self._ledger.enter(running)
        self._book.started(running, obstacles)
        return True

    def _has_lost_something(self, job: RunningJob) -> bool:
        """Whether a node or a device of it has gone since the cluster last caught up."""
        ranks, live = ranks_held(job.holdings), self._inventory
        known = self._situation.cluster.inventory.drained
        return bool(ranks.bits() & ~live.available) or (
            live.drained is not known and any(live.drained.get(r) != known.get(r) for r in ranks)
        )

    def deny(self, job: PendingJob, reason: str) -> None:
        """Refuse a job for good."""
        self._withdraw(job)
        self._emit(Deny(job.id, job.ticket, reason))
        self.counters["denied"] += 1
