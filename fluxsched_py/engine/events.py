"""What each event does to the situation. The engine applies one at a time, between visits."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable

from fluxsched_py.engine.backfill.book import NO_OBSTACLES, Obstacles
from fluxsched_py.engine.changes import Changes
from fluxsched_py.engine.decisions import Cancelled, Decision, Deny, Preempt, Warn
from fluxsched_py.engine.dispatch import Dispatcher
from fluxsched_py.engine.matching.feasibility import Feasible
from fluxsched_py.engine.model.demand import Kind
from fluxsched_py.engine.model.ranks import RankSet
from fluxsched_py.engine.model.request import Ask
from fluxsched_py.engine.pending.queue import PendingJob
from fluxsched_py.engine.serving import attempts, victims
from fluxsched_py.engine.serving.annotations import Annotator
from fluxsched_py.engine.situation import Situation
from fluxsched_py.engine.state.ledger import LateStart, RunningJob
from fluxsched_py.steps import Steps

RETURN_TIME = 20.0  # seconds for which, after a reload, passes wait for the jobs that preempted
_EVENT_WORK = 12


class Events:
    """Also keeps the time."""

    def __init__(
        self,
        situation: Situation,
        changes: Changes,
        emit: Callable[[Decision], None],
        annotator: Annotator | None,
        dispatcher: Dispatcher,
    ) -> None:
        self._situation, self._changes, self._emit = situation, changes, emit
        self._annotator, self._dispatcher = annotator, dispatcher
        self._queue, self._ledger, self._meter = situation.queue, situation.ledger, situation.meter
        self._occupancy, self._evictions = situation.occupancy, situation.evictions
        # Jobs that were preempting before a reload, and their nodes. Nobody starts before them.
        self.awaited: dict[int, RankSet] = {}
        self._awaited_until = math.inf
        self._generations_seen: list[int] = []  # of what has come free, by `_use_openings`

    def submit(self, job: PendingJob, ask: Ask) -> Steps[None]:
        """Queue a job, in place of any other with its id."""
        if job.id in self._ledger.jobs:
            self._emit(Warn(f"job {job.id} already has resources; ignoring its request for more"))
            return
        if job.id in self._queue.jobs:
            yield from self.cancel(job.id)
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
        for jobid, priority in priorities:
            job = self._queue.jobs.get(jobid)
            if job and job.priority != priority:
                if priority <= 0:
                    yield from self._dispatcher.drop_takeover(job)
                was_held = not job.priority
                self._situation.book_of(job).drop(job)
                self._queue.prioritize(job, priority)
                if was_held or not job.priority:
                    self._dispatcher.arrived(job)
                elif self._annotator:
                    self._annotator.changed(job)
            if self._meter.spend(_EVENT_WORK):
                yield

    def recover(self, job: RunningJob) -> Steps[None]:
        """Take on a job that is already running."""
        situation = self._situation
        yield from self._occupancy.enter(job, NO_OBSTACLES, situation.now)
        if situation.calendar:
            self._evictions.check_calendar(job, situation.now)
        kind = Kind.of_grant(job.holdings[0].grant) if job.holdings else None
        if kind:
            situation.demand.add(kind, len(job.grants))

    def resume(self, warnings: list[Preempt], preemptors: dict[int, RankSet]) -> Steps[None]:
        """Go on with the preemptions of an earlier scheduler."""
        now = self._situation.now
        for warning in warnings:
            job = self._ledger.jobs.get(warning.job)
            if job:
                self._evictions.resume(warning, job, now)
            if self._meter.spend(_EVENT_WORK):
                yield
        preemptors = {it: ranks for it, ranks in preemptors.items() if it not in self._ledger.jobs}
        if preemptors:
            self.awaited, self._awaited_until = preemptors, now + RETURN_TIME

    def free(self, jobid: int, ranks: RankSet | None) -> Steps[None]:
        """Take back a job's resources on some ranks, or with None all that it still has."""
        yield from self._occupancy.release(jobid, ranks, self._situation.now)
        if ranks is None:
            self._dispatcher.counters["preempted"] += self._evictions.forget(jobid)
        else:
            yield from self.job_over(jobid)

    def job_over(self, jobid: int) -> Steps[None]:
        """Expect a job to give everything back at once."""
        job, now = self._ledger.jobs.get(jobid), self._situation.now
        if job and job.over_at is None:
            self._occupancy.retime(jobid, lambda ledger, it: ledger.mark_over(it, now), now)
        if self._meter.spend(_EVENT_WORK):
            yield

    def set_expiration(self, jobid: int, expiration: float) -> Steps[None]:
        """Change a running job's limit."""
        job, now = self._ledger.jobs.get(jobid), self._situation.now
        if job and job.late_start:
            self._set_late_start(job, job.late_start._replace(granted=expiration))
        elif job:
            self._occupancy.retime(jobid, lambda book, it: book.set_expiration(it, expiration), now)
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
        self._occupancy.retime(job.id, lambda book, it: book.set_late_start(it, late_start), now)
        self._evictions.check_calendar(job, now)

    def clock_jumped(self, seconds: float) -> Steps[None]:
        """Keep every wait and grace time as long as it was. Only the calendar follows the clock."""
        situation = self._situation
        situation.rules_changed_at += seconds
        self._awaited_until += seconds
        if self._annotator:
            self._annotator.shift_times(seconds)
        yield from self._dispatcher.drop_takeovers(situation.takeovers.by_job.values())
        yield from self._queue.shift_times(seconds)
        yield from self._occupancy.shift_times(seconds, situation.now)
        yield from self._evictions.shift_times(seconds, situation.now)
        situation.calendar.forget_periods()
        yield from self._changes.renew_calendar()
        for book in situation.books:
            book.break_all()

    @property
    def next_timer(self) -> float:
        """When `keep_time` next has something to do that matters."""
        situation = self._situation
        time = min(self._queue.next_wait_ends, self._occupancy.next_timer)
        if self.awaited:
            return min(time, situation.calendar.next_change, self._awaited_until)
        if situation.takeovers.ready:
            return -math.inf
        return min(time, situation.calendar.next_change, self._evictions.next_timer)

    def keep_time(self) -> Steps[None]:
        """Do all that the time calls for, and start the jobs whose victims have gone."""
        situation, queue, dispatcher = self._situation, self._queue, self._dispatcher
        takeovers, now = situation.takeovers, situation.now
        if situation.calendar.next_change <= now:
            yield from self._changes.renew_calendar()
        while queue.next_wait_ends <= now and (job := queue.insisting.first()):
            self._stop_insisting(job)
            if self._meter.spend(2 * _EVENT_WORK):
                yield
        for stuck in (yield from self._occupancy.keep_time(now)):
            yield from dispatcher.drop_takeovers(takeovers.by_victim.get(stuck.id, ()))
            yield from self._occupancy.give_up_on(stuck, now)
        while late := self._occupancy.awaited_in_vain(now):
            for takeover in takeovers.by_victim[late.id]:
                takeover.job.waited_in_vain = True
            yield from dispatcher.drop_takeovers(takeovers.by_victim[late.id])
        if self.awaited and (self._all_have_returned() or self._awaited_until <= now):
            yield from self._take_over_again()
        if self.awaited or not (takeovers.by_job or self._evictions.next_timer <= now):
            return
        for takeover in list(takeovers.ready.values()):
            if not (yield from dispatcher.finish_takeover(takeover)):
                break
        yield from self._use_openings()
        for decision in self._evictions.due(now):
            if decision:
                self._emit(decision)
            if self._meter.spend(4 * _EVENT_WORK):
                yield

    def _use_openings(self) -> Steps[None]:
        """Start the jobs that wait for victims, but for which another place has come free."""
        situation = self._situation
        generations = [book.freed.generation for book in situation.books]
        if generations == self._generations_seen:
            return
        self._generations_seen, openings = generations, attempts.Openings(situation)
        for takeover in list(situation.takeovers.by_job.values()):
            found = yield from openings.find(takeover)
            if found:
                yield from self._dispatcher.drop_takeover(takeover.job)
                yield from self._dispatcher.start(takeover.job, found[1], found[0])

    def _stop_insisting(self, job: PendingJob) -> None:
        self._dispatcher.withdraw(job)
        self._dispatcher.enqueue(job, job.job_class.ask, insists=False)

    def _all_have_returned(self) -> bool:
        """Their nodes' topologies must be known again too."""
        unknown = RankSet.from_bits(self._situation.cluster.inventory.unknown)
        self._meter.spend(len(self.awaited))
        return all(
            jobid in self._queue.jobs and not ranks.overlaps(unknown)
            for jobid, ranks in self.awaited.items()
        )

    def _take_over_again(self) -> Steps[None]:
        """On the nodes that they had, their old victims are free of cost."""
        situation, awaited, self.awaited = self._situation, self.awaited, {}
        for jobid, ranks in awaited.items():
            job = self._queue.jobs.get(jobid)
            if not (job and job.is_queued and situation.book_of(job).delay):
                continue
            yield from self._judge(job)
            if job.insists_until is not None and job.insists_until <= situation.now:
                self._stop_insisting(job)
                yield from self._judge(job)
            if isinstance(job.job_class.verdict, Feasible):
                closed = situation.calendar.closed(job.stay, situation.now)
                obstacles = Obstacles(closed=closed | (situation.cluster.ranks - ranks))
                choice = yield from victims.choose(situation, job, obstacles, resumed=True)
                if choice:
                    yield from self._dispatcher.preempt(job, choice, obstacles)

    def _judge(self, job: PendingJob) -> Steps[None]:
        """A refusal is left to the next pass."""
        job_class = job.job_class
        verdict = yield from self._situation.judge.verdict(job_class.ask, job_class.insists)
        if isinstance(verdict, Feasible):
            yield from self._queue.adopt(job_class, verdict)
