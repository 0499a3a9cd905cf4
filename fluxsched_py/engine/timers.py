"""What the passing of time does to the situation, and when that next matters."""

from __future__ import annotations

import math
from collections.abc import Callable

from fluxsched_py.engine.changes import Changes
from fluxsched_py.engine.decisions import Decision, Preempt
from fluxsched_py.engine.dispatch import Dispatcher
from fluxsched_py.engine.events import Events
from fluxsched_py.engine.matching.feasibility import Feasible
from fluxsched_py.engine.model.ranks import RankSet
from fluxsched_py.engine.pending.jobs import PendingJob
from fluxsched_py.engine.serving import attempts, rationing, victims
from fluxsched_py.engine.serving.actions import TakeOver
from fluxsched_py.engine.situation import Situation
from fluxsched_py.steps import Steps

_RETURN_TIME = 20.0  # seconds for which, after a reload, passes wait for the jobs that preempted
_ROUND_TRIP = 0.25  # seconds within which the job manager submits a withdrawn job again
_SILENCE, _DISCOVERY = 2.0, 10.0  # seconds that passes wait at a load for any topology, and for all
_STEP_WORK = 12


class Timers:
    """Ends waits and periods, warns and ends victims, and starts the jobs that waited for those."""

    def __init__(
        self,
        situation: Situation,
        changes: Changes,
        emit: Callable[[Decision], None],
        dispatcher: Dispatcher,
        events: Events,
    ) -> None:
        self._events = events
        self._situation, self._changes, self._emit = situation, changes, emit
        self._dispatcher, self._queue, self._meter = dispatcher, situation.queue, situation.meter
        self._occupancy, self._evictions = situation.occupancy, situation.evictions
        # Jobs that were preempting before a reload, and their nodes. Nobody starts before them.
        self._awaited: dict[int, RankSet] = {}
        self._awaited_until = math.inf
        # Withdrawn jobs that had a promise or a takeover. Passes wait a moment for their return.
        self._withdrawn: set[int] = set()
        self._withdrawn_until = -math.inf
        # Nodes that are up, but whose topologies a load has yet to learn. A blocked job would seem
        # to need down nodes, and later jobs would take those that were kept for it.
        self._undiscovered = 0
        self._silence_ends = self._discovery_ends = -math.inf
        self._generations_seen: list[int] = []  # of what has come free, by `_use_openings`

    def resume(self, warnings: list[Preempt], preemptors: dict[int, RankSet]) -> Steps[None]:
        """Go on with the preemptions of an earlier scheduler."""
        now, running = self._situation.now, self._situation.ledger.jobs
        for warning in warnings:
            if warning.job in running:
                self._evictions.resume(warning, running[warning.job], now)
            if self._meter.spend(_STEP_WORK):
                yield
        self._awaited = {
            jobid: ranks for jobid, ranks in preemptors.items() if jobid not in running
        }
        self._awaited_until = now + _RETURN_TIME
        self._discovery_ends = now + _DISCOVERY
        self._follow_discovery()

    def _follow_discovery(self) -> None:
        inventory, now = self._situation.cluster.inventory, self._situation.now
        undiscovered = inventory.up & inventory.unknown
        if undiscovered != self._undiscovered:
            self._silence_ends = min(now + _SILENCE, self._discovery_ends)
        self._undiscovered = undiscovered if now < self._silence_ends else 0

    def expect_back(self, jobid: int) -> Steps[None]:
        """Keep what is promised to a job for a moment after the cancel that follows this.

        Flux changes a job's urgency or jobspec by withdrawing it and submitting it again. After a
        job has failed to return, the next ones are not awaited, so that cancels stall nothing.
        """
        situation, job, now = self._situation, self._queue.jobs.get(jobid), self._situation.now
        if job and (jobid in situation.book_of(job).by_job or jobid in situation.takeovers.by_job):
            if not self._withdrawn and self._withdrawn_until + 4 * _ROUND_TRIP <= now:
                self._withdrawn_until = now + _ROUND_TRIP
            if now < self._withdrawn_until:
                self._withdrawn.add(jobid)
        if self._meter.spend(1):
            yield

    @property
    def lets_passes_run(self) -> bool:
        """Whether nothing is awaited without which a job could be passed."""
        return not (self._awaited or self._withdrawn or self._undiscovered)

    def clock_jumped(self, seconds: float) -> Steps[None]:
        """Keep every wait and grace time as long as it was. Only the calendar follows the clock."""
        situation = self._situation
        situation.rules_changed_at += seconds
        self._awaited_until += seconds
        self._withdrawn_until += seconds
        self._silence_ends += seconds
        self._discovery_ends += seconds
        yield from self._dispatcher.drop_takeovers(situation.takeovers.by_job.values())
        while bequest := situation.bequests.first:
            yield from self._events.end_bequest(bequest.job)
        yield from self._queue.shift_times(seconds)
        yield from self._occupancy.shift_times(seconds, situation.now)
        yield from self._evictions.shift_times(seconds, situation.now)
        situation.calendar.forget_periods()
        yield from self._changes.renew_calendar()
        situation.growth_resumes += seconds
        for book in situation.books:
            book.reorder()
            book.break_all()

    @property
    def next_time(self) -> float:
        """When `keep_time` next has something to do that matters."""
        situation = self._situation
        time = min(self._queue.next_timer, self._occupancy.next_timer)
        if situation.bequests.by_job and (bequest := situation.bequests.first):
            time = min(time, bequest.until)
        if situation.growth_resumes > -math.inf:
            time = min(time, situation.growth_resumes)
        if self._withdrawn:
            time = min(time, self._withdrawn_until)
        if self._undiscovered:
            time = min(time, self._silence_ends)
        if self._awaited:
            return min(time, situation.calendar.next_change, self._awaited_until)
        if situation.takeovers.ready:
            return -math.inf
        return min(time, situation.calendar.next_change, self._evictions.next_timer)

    def keep_time(self) -> Steps[None]:
        """Do all that the time calls for, and start the jobs whose victims have gone."""
        situation, queue, dispatcher = self._situation, self._queue, self._dispatcher
        takeovers, now = situation.takeovers, situation.now
        if self._withdrawn and all([jobid in queue.jobs for jobid in self._withdrawn]):
            self._withdrawn, self._withdrawn_until = set(), -math.inf
        elif self._withdrawn and self._withdrawn_until <= now:
            self._withdrawn = set()
        if self._undiscovered:
            self._follow_discovery()
        if situation.growth_resumes <= now:
            situation.growth_resumes = -math.inf
        if situation.calendar.next_change <= now:
            yield from self._changes.renew_calendar()
        while (bequest := situation.bequests.first) and bequest.until <= now:
            yield from self._events.end_bequest(bequest.job)
        while queue.next_wait_ends <= now and (job := queue.insisting.first()):
            dispatcher.stop_insisting(job)
            if self._meter.spend(2 * _STEP_WORK):
                yield
        if queue.order or queue.deadlines:
            yield from self._events.moved((yield from queue.keep_time(now)))
        for stuck in (yield from self._occupancy.keep_time(now)):
            yield from dispatcher.drop_takeovers(takeovers.by_victim.get(stuck.id, ()))
            yield from self._occupancy.give_up_on(stuck, now)
        while late := self._occupancy.awaited_in_vain(now):
            for takeover in takeovers.by_victim[late.id]:
                takeover.job.waited_in_vain = True
            yield from dispatcher.drop_takeovers(takeovers.by_victim[late.id])
        if self._awaited and (self._all_have_returned() or self._awaited_until <= now):
            yield from self._take_over_again()
        if self._awaited or not (takeovers.by_job or self._evictions.next_timer <= now):
            return
        for takeover in list(takeovers.ready.values()):
            if not (yield from dispatcher.finish_takeover(takeover)):
                break
        yield from self._use_openings()
        for decision in self._evictions.due(now):
            if decision:
                self._emit(decision)
            if self._meter.spend(4 * _STEP_WORK):
                yield

    def _use_openings(self) -> Steps[None]:
        """Start the jobs that wait for victims, but for which another place has come free."""
        situation = self._situation
        generations = [book.freed.generation for book in situation.books]
        if generations == self._generations_seen:
            return
        self._generations_seen, openings = generations, attempts.Openings(situation)
        for takeover in list(situation.takeovers.by_job.values()):
            start = yield from openings.find(takeover)
            if start and (not situation.usage or (yield from rationing.may_move(situation, start))):
                yield from self._dispatcher.drop_takeover(takeover.job)
                yield from self._dispatcher.commit(start)

    def _all_have_returned(self) -> bool:
        """Whether the awaited jobs are in the queue, and their nodes' topologies known again."""
        unknown = RankSet.from_bits(self._situation.cluster.inventory.unknown)
        self._meter.spend(len(self._awaited))
        return all(
            self._has_returned(jobid) and not ranks.overlaps(unknown)
            for jobid, ranks in self._awaited.items()
        )

    def _has_returned(self, jobid: int) -> bool:
        job = self._queue.jobs.get(jobid)
        member = job and job.job_class.member
        return job is not None and (not member or self._situation.usage.is_known(member))

    def _take_over_again(self) -> Steps[None]:
        """Place the awaited jobs on the nodes that they had, where old victims cost nothing."""
        situation, awaited, self._awaited = self._situation, self._awaited, {}
        for jobid, ranks in awaited.items():
            job = self._queue.jobs.get(jobid)
            if not (job and job.is_queued and situation.book_of(job).delay):
                continue
            yield from self._judge(job)
            if job.insists_until is not None and job.insists_until <= situation.now:
                self._dispatcher.stop_insisting(job)
                yield from self._judge(job)
            if isinstance(job.job_class.verdict, Feasible):
                obstacles = situation.book_of(job).confining(job, ranks, situation.now)
                choice = yield from victims.choose(situation, job, obstacles, resumed=True)
                if choice:
                    yield from self._dispatcher.commit(TakeOver(job, choice, obstacles))

    def _judge(self, job: PendingJob) -> Steps[None]:
        """Give a job's class its verdict. A refusal is left to the next pass."""
        job_class = job.job_class
        verdict = yield from self._situation.verdict_on(job_class)
        if isinstance(verdict, Feasible):
            yield from self._queue.adopt(job_class, verdict)
