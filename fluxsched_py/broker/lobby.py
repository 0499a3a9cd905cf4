"""Keep jobs from the engine, in the order of their arrival, until it is known who sent them.

The order matters after a reload: a job that reached the engine early would take the nodes that
were being kept for one before it. A job that would hold up the others for long is set aside.
"""

from __future__ import annotations

import itertools
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from fluxsched_py.broker import wire
from fluxsched_py.broker.protocol import Allocations
from fluxsched_py.engine import Annotate, Ask, Cancelled, Reason, Succession

_SLICE = 0.005  # seconds
_PAIRS_A_STEP = 256


@dataclass
class Arrival:
    """A job on its way to the engine."""

    id: int
    ask: Ask
    duration: float
    priority: int
    submitted: float
    user: int
    ticket: Any
    bank: str  # as its jobspec claims
    succession: Succession | None
    arrived: float  # by the monotonic clock
    reason: str = ""  # why it was last set aside


class Delay(NamedTuple):
    """Why a job cannot go on, and for how many seconds more the later ones wait for it."""

    reason: str
    seconds: float = 0.0


class Lobby:
    """Hands each job to `admit`, which passes it on or returns a delay."""

    def __init__(
        self,
        handle: Any,
        allocations: Allocations,
        handled: Callable[[float], None],
        admit: Callable[[Arrival], Delay | None],
    ) -> None:
        self._allocations, self._handled, self._admit = allocations, handled, admit
        self._timer = handle.timer_watcher_create(0.0, self._serve)
        self.jobs: dict[int, Arrival] = {}  # a cancelled job leaves only this, at first
        self._line: deque[Arrival] = deque()
        self._aside: dict[int, list[Arrival]] = {}  # by user
        self._priorities: deque[Iterator[tuple[int, int]]] = deque()  # yet to be applied

    def enter(self, job: Arrival) -> None:
        """Take a job, and pass it on at once if nothing stands in the way."""
        if not self._line and self._admit(job) is None:
            return
        if not self._line:
            wire.arm(self._timer, 0.0)
        self.jobs[job.id] = job
        self._line.append(job)

    def cancel(self, jobid: int) -> None:
        """Withdraw a job, if it is here."""
        if job := self.jobs.pop(jobid, None):
            self._allocations.cancel(Cancelled(jobid, job.ticket))

    def prioritize(self, pairs: Iterator[tuple[int, int]]) -> None:
        """Give new priorities to those of some jobs that are here."""
        if self.jobs:
            self._priorities.append(pairs)
            wire.arm(self._timer, 0.0)

    def try_again(self, user: int | None = None) -> None:
        """Go on after news of one user, or of all."""
        for it in list(self._aside) if user is None else [user]:
            self._line.extend(self._aside.pop(it, ()))
        if self._line:
            wire.arm(self._timer, 0.0)

    def _serve(self, *_: object) -> None:
        began, pause = time.perf_counter(), 0.0
        while (self._priorities or self._line) and not pause:
            if time.perf_counter() > began + _SLICE:
                break
            if self._priorities:
                self._apply_priorities()
            else:
                pause = self._serve_first()
        if self._priorities or self._line:
            wire.arm(self._timer, pause)
        self._handled(began)

    def _apply_priorities(self) -> None:
        pairs = list(itertools.islice(self._priorities[0], _PAIRS_A_STEP))
        for jobid, priority in pairs:
            if job := self.jobs.get(jobid):
                job.priority = priority
        if not pairs:
            self._priorities.popleft()

    def _serve_first(self) -> float:
        """Pass on or set aside the first job, or return the seconds for which to wait for it."""
        job = self._line[0]
        if self.jobs.get(job.id) is job:
            delay = self._admit(job)
            if delay is None:
                del self.jobs[job.id]
            elif delay.seconds:
                return delay.seconds
            else:
                self._set_aside(job, delay.reason)
        self._line.popleft()
        return 0.0

    def _set_aside(self, job: Arrival, reason: str) -> None:
        self._aside.setdefault(job.user, []).append(job)
        if reason != job.reason:
            job.reason = reason
            self._allocations.annotate(Annotate(job.id, job.ticket, Reason("lookup", reason), None))
