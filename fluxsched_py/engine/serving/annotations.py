"""Keep each pending job's reason and estimate true, at a bounded rate of work and messages.

The first jobs of each class have the class's reason. The rest are told once that they are queued
behind them. Estimates are corrected after every pass. Reasons are refreshed in rounds: each round
takes the classes whose jobs have changed and the first few in the queue, and a sweep goes through
all others at a steady rate.
"""

from __future__ import annotations

import itertools
import math
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from fluxsched_py.engine.decisions import Annotate, Reason
from fluxsched_py.engine.pending.jobs import JobClass, JobState, PendingJob
from fluxsched_py.engine.serving import reasons
from fluxsched_py.engine.situation import Situation
from fluxsched_py.steps import Steps

FRONT = 1024  # jobs with a live reason, shared among the classes
_LEAST_FRONT = 4
_CLASSES_EACH_ROUND = 4
_LEAST_INTERVAL = 0.1  # seconds between rounds
_FIRST_INTERVAL = 1.0  # and between those that take the first classes, though they have not changed
_SECONDS_A_NOTE = 0.002
_SECONDS_A_CLASS = 0.125  # in the sweep
_SECONDS_SAVED_UP = 4.0  # so that the sweep of a short queue takes no time
_NOTE_WORK = 25


class Note(NamedTuple):
    """What a job's user was told."""

    reason: Reason
    estimate: float | None


_PLAINLY_QUEUED = Note(reasons.QUEUED, None)  # one object for the many jobs that have it


class _Front(NamedTuple):
    """The first jobs of a class, and what they were told."""

    jobs: list[PendingJob]
    reason: Reason


class Annotator:
    """Turns the state of the queue into notes. Call `step` while `next_time` has come."""

    def __init__(self, situation: Situation, tell: Callable[[Annotate], None]) -> None:
        self._situation, self._queue, self._emit = situation, situation.queue, tell
        self._estimates: dict[PendingJob, float] = {}
        self._fronts: dict[JobClass, _Front] = {}
        self._changed: dict[JobClass, None] = {}  # whose jobs have, since the last round
        self._newcomers: deque[int] = deque()  # not yet told anything, or just held or released
        self._estimates_due = self._round_due = self._sweep_due = False  # since the last pass
        self._round: deque[JobClass] = deque()
        self._round_newcomers = 0  # how many of them this round will tell
        self._next_round = 0.0
        self._first_due, self._next_first = False, 0.0  # for the first few classes
        self._sweep: deque[JobClass] = deque()
        self._sweep_time = 0.0  # up to which the sweep has used its rate

    def changed(self, job_class: JobClass) -> None:
        """Take note that a job has left a class, or moved in it."""
        if job_class.members:
            self._changed[job_class] = None
        else:
            self._changed.pop(job_class, None)
            self._fronts.pop(job_class, None)
        if not self._queue.jobs and not self._round_newcomers:
            self._newcomers.clear()

    def arrived(self, job: PendingJob) -> None:
        """Take note of a job that is new, or whose state has changed."""
        self._newcomers.append(job.id)
        self._changed[job.job_class] = None

    def passed(self) -> None:
        """Take note that a pass is complete, so that any reason or estimate may have changed."""
        waiting = bool(self._queue.jobs)
        self._estimates_due = self._round_due = self._first_due = self._sweep_due = waiting
        if not waiting:
            self._estimates = {}
            self._sweep.clear()

    def shift_times(self, seconds: float) -> None:
        """Keep the pace of rounds and sweeps when the clock has been moved."""
        self._next_round += seconds
        self._next_first += seconds
        self._sweep_time += seconds

    def next_time(self) -> float:
        """When there is next something to do."""
        if self._estimates_due or self._round or self._round_newcomers:
            return -math.inf
        times = [math.inf, *self._estimates.values()]
        if self._round_due:
            times.append(self._next_round)
        else:
            times += [self._sweep_time] if self._sweep or self._sweep_due else []
            times += [self._next_first] if self._first_due else []
        return min(times)

    def step(self) -> Steps[None]:
        """Do the next thing."""
        now = self._situation.now
        if self._round:
            yield from self._refresh(self._round.popleft())
        elif self._round_newcomers:
            self._round_newcomers -= 1
            self._greet(self._queue.jobs.get(self._newcomers.popleft()))
        elif self._estimates_due or min(self._estimates.values(), default=math.inf) <= now:
            self._estimates_due = False
            yield from self._estimate()
        elif self._round_due or (self._first_due and self._next_first <= now):
            self._begin_round()
        else:
            yield from self._sweep_on()
        if self._situation.meter.spend(2):
            yield

    def _begin_round(self) -> None:
        if self._first_due and self._next_first <= self._situation.now:
            self._first_due, self._next_first = False, self._situation.now + _FIRST_INTERVAL
            for lane in self._queue.lanes:
                for lines in lane.by_policy.values():
                    first = itertools.islice(lines.in_turn, _CLASSES_EACH_ROUND)
                    self._changed.update(dict.fromkeys(first))
        self._round.extend(self._changed)
        self._round_newcomers = len(self._newcomers)
        self._sweep_due &= len(self._changed) < len(self._queue.classes)
        self._changed, self._round_due = {}, False
        self._next_round = self._situation.now + _LEAST_INTERVAL

    def _sweep_on(self) -> Steps[None]:
        if not self._sweep:
            self._sweep.extend(self._queue.classes.values())
            self._sweep_due = False
        if self._sweep and self._sweep[0].jobs:
            earliest = self._situation.now - _SECONDS_SAVED_UP
            self._sweep_time = max(self._sweep_time, earliest) + _SECONDS_A_CLASS
        if self._sweep:
            yield from self._refresh(self._sweep.popleft())

    def _greet(self, job: PendingJob | None) -> None:
        if job and job.state is JobState.HELD:
            self._tell(job, reasons.HELD)
        elif job and (not job.is_queued or _lacks_a_reason(job)):
            self._tell(job, reasons.QUEUED)

    def _estimate(self) -> Steps[None]:
        now, old, self._estimates = self._situation.now, self._estimates, {}
        for book in self._situation.books:
            for promise in book.in_order:
                estimate = book.estimate(promise, now)
                if estimate is not None:
                    self._estimates[promise.job] = estimate
            self._situation.meter.spend(len(book.in_order))
        for job in {**old, **self._estimates}:
            if self._queue.jobs.get(job.id) is not job or old.get(job) == self._estimates.get(job):
                continue
            if job.state is JobState.HELD:
                self._tell(job, reasons.HELD)
            elif job.state is JobState.TAKING_OVER:
                self._tell(job, reasons.PREEMPTING)
            elif isinstance(job.note, Note) and not _lacks_a_reason(job):
                self._tell(job, job.note.reason)
            else:
                reason = yield from reasons.why_if_quick(job, self._situation)
                self._tell(job, reason or reasons.QUEUED)

    def _refresh(self, job_class: JobClass) -> Steps[None]:
        if not job_class.jobs or job_class.verdict is None:
            return
        reason = yield from reasons.why_if_quick(job_class.head, self._situation)
        if reason is None:
            return
        size = max(_LEAST_FRONT, FRONT // len(self._queue.classes))
        old, new = self._fronts.get(job_class), list(itertools.islice(job_class.jobs, size))
        self._fronts[job_class] = _Front(new, reason)
        behind = set(old.jobs).difference(new) if old else set()
        for job in sorted(behind, key=lambda job: job.order_key):
            if self._queue.jobs.get(job.id) is job and job.job_class is job_class and job.priority:
                self._next_round += _SECONDS_A_NOTE * self._tell(job, reasons.QUEUED)
        if self._situation.meter.spend(len(new) // 4):
            yield
        for job in new:
            told = job.note
            if not isinstance(told, Note) or told.reason != reason:
                self._next_round += _SECONDS_A_NOTE * self._tell(job, reason)
                if self._situation.meter.spend(0):
                    yield

    def _tell(self, job: PendingJob, reason: Reason) -> bool:
        """Tell a job's user a reason. Returns whether that was news."""
        note = Note(reason, self._estimates.get(job))
        if job.state is JobState.TAKING_OVER:
            note = Note(reasons.PREEMPTING, job.takeover_due)
        if note == job.note:
            return False
        job.note = _PLAINLY_QUEUED if note == _PLAINLY_QUEUED else note
        self._situation.meter.spend(_NOTE_WORK)
        self._emit(Annotate(job.id, job.ticket, note.reason, note.estimate))
        return True


def _lacks_a_reason(job: PendingJob) -> bool:
    """Whether a queued job has been told nothing since it was last out of the queue."""
    return not isinstance(job.note, Note) or job.note.reason in (reasons.HELD, reasons.PREEMPTING)
