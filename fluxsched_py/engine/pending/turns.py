"""Keep jobs that are dear to try from holding up the others.

Visits that start nothing draw on one allowance. While it lasts, the queue is served strictly in
order. Once it is spent, each user may use a little more, and each class less still. Past that a
class is *deferred*: passes go by it, and it gets a turn of its own between them. Those turns are
shared out by work, so a class whose tries cost ten times as much is tried a tenth as often. The
allowance is renewed when no class is left waiting.

Only a visit that no later job rests on can be deferred, so a promise is never passed in this way.
"""

from __future__ import annotations

import heapq
import itertools
from collections import Counter
from collections.abc import Callable
from typing import TypeVar

from fluxsched_py.engine.model.work import SLICE, TooDear, WorkMeter
from fluxsched_py.engine.pending.jobs import JobClass, PendingJob
from fluxsched_py.engine.pending.queue import Queue
from fluxsched_py.steps import Steps

T = TypeVar("T")

PATIENCE = 10 * SLICE  # the work for which an event may be kept waiting
_ALLOWANCE = 10 * SLICE
_FOR_A_USER = 2 * SLICE  # what may be used past the allowance, since a job of theirs last started
_FOR_A_CLASS = SLICE // 4  # and past that
_WORK_A_SLOT = 30  # a guess at the cost of a try, until one has been made


class Turns:
    """Shares out the work of visits. `is_wanted` says whether events wait for the engine."""

    def __init__(self, queue: Queue, meter: WorkMeter, is_wanted: Callable[[], bool]) -> None:
        self._queue, self._meter, self._is_wanted = queue, meter, is_wanted
        self._allowance = _ALLOWANCE  # what is left of it
        self._used_by_user: Counter[int] = Counter()
        self._renewals = 0  # a class's record of what it has used holds until the next one
        self._waiting: list[tuple[float, int, JobClass]] = []  # a heap, by when a try would be paid
        self._paid = 0.0  # the work that each waiting class has been owed so far
        self._tickets = itertools.count()
        self.granted: JobClass | None = None  # whose turn it is
        self._granted_at = 0  # on the meter
        self.granted_work = 0  # all that such turns have taken

    def __bool__(self) -> bool:
        """Whether some class is waiting for its turn."""
        return bool(self._waiting)

    def patiently(self, steps: Steps[T], patience: float = PATIENCE) -> Steps[T]:
        """Do some work, but raise `TooDear` if it keeps an event waiting for too long."""
        return self._meter.within(patience, steps, self._is_wanted)

    def attempt(self, job_class: JobClass, steps: Steps[T], has_promise: bool) -> Steps[T]:
        """Make a visit that can be deferred. If it is, this raises `TooDear`."""
        effort, began, is_granted = job_class.effort, self._meter.done, job_class is self.granted
        if effort.renewal != self._renewals:
            effort.renewal, effort.used = self._renewals, 0
        try:
            if is_granted:
                # A job with a promise must get its try in the end, however long that takes.
                patience = max(PATIENCE, 4 * effort.given_up_at if has_promise else 0)
                found = yield from self.patiently(steps, patience - (began - self._granted_at))
                effort.given_up_at = 0
            else:
                budget = self._budget(job_class)
                if budget <= 0:
                    raise TooDear
                found = yield from self._meter.within(budget, steps, lambda: True)
        except TooDear:
            effort.given_up_at = max(effort.given_up_at, self._meter.done - began)
            self._charge(job_class, self._meter.done - began)
            self._defer(job_class)
            raise
        self._charge(job_class, self._meter.done - began)
        return found

    def started(self, job: PendingJob) -> None:
        """Take back what the last visit to a job's class was charged, since the job has started."""
        effort = job.job_class.effort
        if effort.renewal == self._renewals and effort.used:
            self._used_by_user.pop(job.user, None)
            self._allowance, effort.used = self._allowance + effort.last, 0

    def _budget(self, job_class: JobClass) -> int:
        """The work that a visit may take when it is not its class's turn."""
        if self._allowance >= _FOR_A_USER:
            return self._allowance
        guess = _guess(job_class)
        return max(
            self._allowance,
            _FOR_A_USER - max(self._used_by_user[job_class.head.user], guess),
            _FOR_A_CLASS - max(job_class.effort.used, guess),
        )

    def _charge(self, job_class: JobClass, work: int) -> None:
        effort = job_class.effort
        effort.used, effort.last = effort.used + work, work or effort.last
        self._allowance -= work
        self._used_by_user[job_class.head.user] += work
        if job_class is self.granted:
            self._paid += work / (1 + len(self._waiting))
            self.granted_work += work

    def _defer(self, job_class: JobClass) -> None:
        if job_class is self.granted:
            self.granted = None
        self._queue.defer(job_class)
        if not job_class.effort.is_waiting:
            job_class.effort.is_waiting = True
            due = self._paid + max(job_class.effort.last, _guess(job_class))
            heapq.heappush(self._waiting, (due, next(self._tickets), job_class))

    def grant_next(self) -> None:
        """Give the next deferred class its turn in the coming pass."""
        while self._waiting:
            job_class = heapq.heappop(self._waiting)[2]
            job_class.effort.is_waiting = False
            self._meter.spend(1)
            if self._queue.is_deferred(job_class):
                self._queue.wake(job_class)
                self.granted, self._granted_at = job_class, self._meter.done
                return

    def pass_ended(self) -> None:
        """End the turn that was granted, and renew the allowance if no class is waiting."""
        self.granted = None
        if not self._waiting:
            self._allowance, self._renewals = _ALLOWANCE, self._renewals + 1
            self._used_by_user.clear()


def _guess(job_class: JobClass) -> int:
    resources = job_class.ask.resources
    return _WORK_A_SLOT * resources.slots.least * (resources.nodes.least if resources.nodes else 1)
