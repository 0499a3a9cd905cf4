"""Keep each pending job's reason and estimate true, at a bounded rate of messages.

The first jobs of each group have the group's reason, which may change from pass to pass. The
rest are told once that they are queued behind them. Estimates are corrected after every pass.
"""

from __future__ import annotations

import math
from collections import deque
from typing import NamedTuple

from fluxsched_py.engine.decisions import Annotate, Decision, Reason
from fluxsched_py.engine.queueing import reasons
from fluxsched_py.engine.queueing.queue import Group, Job
from fluxsched_py.engine.queueing.reservations import ReservationBook

FRONT = 1024  # jobs with a live reason, shared among the groups
_LEAST_FRONT = 4
_LEAST_INTERVAL = 0.1
_SECONDS_A_NOTE = 0.002
_SECONDS_A_GROUP = 0.005
_NOTE_WORK = 25


class _Front(NamedTuple):
    """The first jobs of a group, and the group's revision and reason when they were told."""

    jobs: list[Job]
    told: tuple[int, Reason] | None


class Annotator:
    """Turns the state of the queue into notes."""

    def __init__(self, book: ReservationBook) -> None:
        self.book = book
        self.outdated = False
        self._not_before = 0.0
        self._todo: deque[Group] = deque()
        self._untold: deque[int] = deque()
        self._fronts: dict[Group, _Front] = {}
        self._estimates: dict[int, float] = {}

    def arrived(self, job: Job) -> None:
        """A job is new, or has been held or released."""
        self._untold.append(job.id)

    def next_time(self) -> float:
        """When there is next something to tell."""
        if self._todo or (self._untold and not self.outdated):
            return -math.inf
        waiting = self._not_before if self.outdated and self.book.queue.jobs else math.inf
        return min([waiting, *self._estimates.values()])

    def run(self, now: float, limit: float, out: list[Decision]) -> None:
        """Add the notes that are due, until the work counter passes `limit`."""
        queue, tally = self.book.queue, self.book.placers.tally
        if not queue.jobs:
            self._fronts, self._estimates = {}, {}
            self._untold.clear()
            self._todo.clear()
            return
        self._estimate(now, out)
        if self.outdated and now >= self._not_before and not self._todo:
            self.outdated = False
            self._todo.extend(queue.groups.values())
            self._fronts = {group: front for group, front in self._fronts.items() if group.members}
            self._not_before = now + _LEAST_INTERVAL + _SECONDS_A_GROUP * len(self._todo)
        while self._todo and tally.work < limit:
            self._refresh(self._todo.popleft(), now, out)
        while self._untold and not self._todo and not self.outdated and tally.work < limit:
            self._tell_once(queue.jobs.get(self._untold.popleft()), out)
        if self.outdated and self._untold and not self._todo:
            # A queue that never rests must not keep its newcomers waiting for a word.
            while len(self._untold) > FRONT and tally.work < limit:
                self._tell_once(queue.jobs.get(self._untold.popleft()), out)

    def _tell_once(self, job: Job | None, out: list[Decision]) -> None:
        self.book.placers.tally.work += 1
        if job and not job.priority:
            self._tell(job, reasons.HELD, out)
        elif job and (job.note is None or job.note == (reasons.HELD, None)):
            self._tell(job, reasons.QUEUED, out)

    def _estimate(self, now: float, out: list[Decision]) -> None:
        book, old = self.book, self._estimates
        self._estimates = {
            jobid: reservation.start
            for jobid, reservation in book.plan.items()
            if book.is_firm(reservation, now)
        }
        for jobid in {**old, **self._estimates}:
            job = book.queue.jobs.get(jobid)
            if job and old.get(jobid) != self._estimates.get(jobid):
                if job.group in self._fronts:
                    self._fronts[job.group] = self._fronts[job.group]._replace(told=None)
                known = job.priority and job.group.epoch >= 0
                self._tell(job, reasons.why(job, book, now) if known else reasons.HELD, out)

    def _refresh(self, group: Group, now: float, out: list[Decision]) -> None:
        if not group.jobs or group.epoch < 0:
            return
        before, pending = len(out), self.book.queue
        reason = reasons.why(group.jobs[group.key], self.book, now)
        old = self._fronts.get(group)
        if old and old.told == (group.revision, reason):
            return
        front = group.first(max(_LEAST_FRONT, FRONT // len(pending.groups)))
        self.book.placers.tally.work += len(front)
        still = set(front)
        for job in old.jobs if old else ():
            if job not in still and job.id in pending.jobs and job.group is group and job.priority:
                self._tell(job, reasons.QUEUED, out)
        for job in front:
            self._tell(job, reason, out)
        self._fronts[group] = _Front(front, (group.revision, reason))
        self._not_before += _SECONDS_A_NOTE * (len(out) - before)

    def _tell(self, job: Job, reason: Reason, out: list[Decision]) -> None:
        note = (reason, self._estimates.get(job.id))
        if note != job.note:
            job.note = _PLAINLY_QUEUED if note == _PLAINLY_QUEUED else note
            self.book.placers.tally.work += _NOTE_WORK
            out.append(Annotate(job.id, *note))


_PLAINLY_QUEUED = (reasons.QUEUED, None)  # one object for the many jobs that have it
