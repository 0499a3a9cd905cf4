"""What each event does to the situation. The engine applies one at a time, between visits."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable

from fluxsched_py.engine.backfill.book import NO_OBSTACLES
from fluxsched_py.engine.decisions import Cancelled, Decision, Deny, Warn
from fluxsched_py.engine.dispatch import Dispatcher
from fluxsched_py.engine.model.demand import Kind
from fluxsched_py.engine.model.ranks import NO_RANKS, RankSet
from fluxsched_py.engine.model.request import Ask
from fluxsched_py.engine.pending.jobs import JobClass, JobState, PendingJob
from fluxsched_py.engine.serving.annotations import Annotator
from fluxsched_py.engine.situation import Situation
from fluxsched_py.engine.state.ledger import LateStart, RunningJob
from fluxsched_py.steps import Steps

_EVENT_WORK = 12
_QUIET = 2.0  # seconds without a job from before a reload, after which all are taken to be back


class Events:
    """Applies what the driver says of jobs."""

    def __init__(
        self,
        situation: Situation,
        emit: Callable[[Decision], None],
        annotator: Annotator | None,
        dispatcher: Dispatcher,
    ) -> None:
        self._situation, self._emit = situation, emit
        self._annotator, self._dispatcher = annotator, dispatcher
        self._queue, self._ledger, self._meter = situation.queue, situation.ledger, situation.meter
        self._occupancy, self._evictions = situation.occupancy, situation.evictions

    def submit(self, job: PendingJob, ask: Ask) -> Steps[None]:
        """Queue a job, in place of any other with its id."""
        if job.id in self._ledger.jobs:
            self._emit(Warn(f"job {job.id} already has resources; ignoring its request for more"))
            return
        if job.id in self._queue.jobs:
            yield from self.cancel(job.id)
        if (
            self._situation.growth_resumes > -math.inf
            and job.submitted < self._situation.rules_changed_at
        ):
            self._situation.growth_resumes = self._situation.now + _QUIET
        if job.succession:
            yield from self.end_bequest(job.succession.job)
        refusal = ask.options.reservation and self._dispatcher.admission_error(job, ask)
        if refusal:
            self._emit(Deny(job.id, job.ticket, refusal))
            self._dispatcher.counters["denied"] += 1
        else:
            self._dispatcher.enqueue(job, ask, insists=True)
        if self._meter.spend(_EVENT_WORK):
            yield

    def cancel(self, jobid: int) -> Steps[None]:
        """Take a job out of the queue, if it is there."""
        job = self._queue.jobs.get(jobid)
        if job:
            yield from self._dispatcher.drop_takeover(job)
            self._dispatcher.withdraw(job)
            self._emit(Cancelled(jobid, job.ticket))
        if self._meter.spend(_EVENT_WORK):
            yield

    def prioritize(self, priorities: Iterable[tuple[int, int]]) -> Steps[None]:
        """Move, hold or release pending jobs."""
        jobs, config = self._queue.jobs, self._situation.cluster.config
        moves: dict[JobClass, dict[PendingJob, int]] = {}  # those that can be made in one go
        may_gather = not (self._queue.order or config.queue_depth or config.quotas)
        try:
            for jobid, priority in priorities:
                if job := jobs.get(jobid):
                    job_class = job.job_class
                    is_plain = may_gather and job.is_queued and job_class.terms.policy.backfills
                    if is_plain and priority > 0:
                        moves.setdefault(job_class, {})[job] = priority
                    elif moves.get(job_class, {}).pop(job, None) or job.priority != priority:
                        yield from self._prioritize(job, priority)
                if self._meter.spend(2):
                    yield
            yield from self._move_in_classes(moves)
        finally:
            for book in self._situation.books:
                book.reorder(may_be_passed=bool(moves))

    def _move_in_classes(self, moves: dict[JobClass, dict[PendingJob, int]]) -> Steps[None]:
        for job_class, changes in moves.items():
            head = job_class.jobs.first()
            yield from self._queue.prioritize_in_class(job_class, changes)
            if self._annotator and job_class.jobs.first() is not head:
                self._annotator.changed(job_class)
            if self._meter.spend(_EVENT_WORK):
                yield

    def _prioritize(self, job: PendingJob, priority: int) -> Steps[None]:
        if priority <= 0:
            yield from self._dispatcher.drop_takeover(job)
            self._situation.book_of(job).drop(job)
        was_held = job.state is JobState.HELD
        self._queue.prioritize(job, priority)
        self._moved(job)
        self._meter.spend(_EVENT_WORK)
        if was_held or job.state is JobState.HELD:
            self._dispatcher.arrived(job)

    def moved(self, jobs: list[PendingJob]) -> Steps[None]:
        """Follow some jobs that the queue has given other places."""
        for job in jobs:
            self._moved(job)
            if self._meter.spend(_EVENT_WORK):
                yield
        for book in self._situation.books if jobs else ():
            book.reorder()

    def _moved(self, job: PendingJob) -> None:
        if member := job.job_class.member:
            self._situation.usage.stir(member)
            if job.is_queued:
                self._situation.gate.open_for(job.job_class)
        if self._annotator:
            self._annotator.changed(job.job_class)

    def recover(self, job: RunningJob) -> Steps[None]:
        """Take on a job that is already running."""
        situation = self._situation
        yield from self._occupancy.enter(job, NO_OBSTACLES, situation.now)
        if situation.calendar:
            self._evictions.check_calendar(job, situation.now)
        if job.terms.limit:
            situation.may_grow.add(job.id)
            situation.growth_resumes = situation.now + _QUIET
        kind = Kind.of_grant(job.holdings[0].grant) if job.holdings else None
        if kind:
            situation.demand.add(kind, len(job.ranks))

    def free(self, jobid: int, ranks: RankSet | None) -> Steps[None]:
        """Take back a job's resources on some ranks, or with None all that it still has."""
        situation = self._situation
        if bequest := situation.bequests.by_job.get(jobid):
            situation.bequests.put_off(bequest, ranks, situation.now)
            yield from self.job_over(jobid)
            return
        yield from self._occupancy.release(jobid, ranks, situation.now)
        if ranks is None:
            self._dispatcher.counters["preempted"] += self._evictions.forget(jobid)
        else:
            yield from self.job_over(jobid)

    def check_bequest(self, jobid: int) -> Steps[None]:
        """Drop a bequest that came too late, since no free would ever end it."""
        if jobid not in self._ledger.jobs:
            yield from self.end_bequest(jobid)

    def end_bequest(self, jobid: int) -> Steps[None]:
        """Take back what a failed job has freed, which was kept for its next run."""
        bequest = self._situation.bequests.end(jobid)
        if bequest and bequest.freed != NO_RANKS:
            yield from self.free(jobid, bequest.freed)

    def job_over(self, jobid: int) -> Steps[None]:
        """Expect a job to give everything back at once."""
        job, now = self._ledger.jobs.get(jobid), self._situation.now
        if job and job.over_at is None:
            self._occupancy.retime(jobid, lambda ledger, it: ledger.mark_over(it, now), now)
        if self._meter.spend(_EVENT_WORK):
            yield

    def set_expiration(self, jobid: int, expiration: float) -> Steps[None]:
        """Change a running job's limit. Since somebody has decided on it, it grows no more."""
        if job := self._ledger.jobs.get(jobid):
            job.terms = job.terms._replace(limit=0.0)
            yield from self.move_expiration(job, expiration)

    def move_expiration(self, job: RunningJob, expiration: float) -> Steps[None]:
        """Change when a running job must end. As in R, 0 is never."""
        now = self._situation.now
        if job.late_start:
            self._set_late_start(job, job.late_start._replace(granted=expiration))
        else:
            self._occupancy.retime(
                job.id, lambda ledger, it: ledger.set_expiration(it, expiration), now
            )
            self._evictions.check_calendar(job, now)
        if self._meter.spend(_EVENT_WORK):
            yield

    def prolog_ended(self, jobid: int, time: float, tolerance: float) -> Steps[None]:
        """Expect a job to run for as long as Flux will now let it."""
        job = self._ledger.jobs.get(jobid)
        if job:
            granted = job.late_start.granted if job.late_start else job.expiration
            self._set_late_start(job, LateStart(granted, time - job.terms.started, tolerance))
        if self._meter.spend(_EVENT_WORK):
            yield

    def _set_late_start(self, job: RunningJob, late_start: LateStart) -> None:
        now = self._situation.now
        self._occupancy.retime(
            job.id, lambda ledger, it: ledger.set_late_start(it, late_start), now
        )
        self._evictions.check_calendar(job, now)
