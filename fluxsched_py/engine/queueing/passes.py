"""One pass over the queue: start what may start, and reserve for what may not.

It goes through the queue in order, one *visit* at a time, but stops at few jobs: the first of
each class that is new or might use what came free, the first that is short enough to pass the
reservations that stopped another of its class, and those that deserve a reservation.

What a visit achieves is kept in the queue and the book. So a pass can be dropped between two
visits when an event comes, and the next one does not repeat it.
"""

from __future__ import annotations

import enum
import heapq
import math
from typing import NamedTuple, Protocol

from fluxsched_py.engine.matching.feasibility import Refusal
from fluxsched_py.engine.matching.placement import Placement
from fluxsched_py.engine.queueing.book import Obstacles
from fluxsched_py.engine.queueing.policy import Coverage, Policy
from fluxsched_py.engine.queueing.queue import JobClass, PendingJob
from fluxsched_py.engine.queueing.situation import Situation
from fluxsched_py.engine.queueing.wakeups import Supply
from fluxsched_py.steps import Steps

_VISIT_WORK = 6
_EASY = Policy(depth=1, backfills=True, window=0)


class Dispatcher(Protocol):
    """Carries out what a pass decides."""

    def start(self, job: PendingJob, placement: Placement, obstacles: Obstacles) -> Steps[bool]:
        """Start a job, unless its nodes have just been lost. Returns whether it started."""

    def deny(self, job: PendingJob, reason: str) -> None:
        """Refuse a job for good."""


class _Purpose(enum.IntEnum):
    """The visits that one job may get, in their order."""

    JUDGE = 0
    WAKE = 1  # look for a sleeper to wake, from this one on
    TRY = 2
    RESERVE = 3


class _Visit(NamedTuple):
    place: int
    purpose: _Purpose
    job: PendingJob


class _Blocked(NamedTuple):
    """What a class's failures in this pass have shown."""

    deadline: float  # only a job that ends by then may yet start
    generation: int  # of the freed resources, at its first failure


class Pass:
    """Call `visit` until the pass is `over`."""

    def __init__(self, situation: Situation, dispatcher: Dispatcher) -> None:
        self._situation, self._dispatcher = situation, dispatcher
        self._queue, self._book = situation.queue, situation.book
        self._policy = Policy.of(situation.cluster.config)
        self.over = False
        self.needs_another = False  # it has changed something for jobs that it had already passed
        self.on_trial: PendingJob | None = None  # set while work for one job changes nothing
        self._last: _Visit | None = None
        self._follow_ups: list[_Visit] = []  # a heap, of jobs that are not first in their class
        self._bookmarks: list[_Visit] = []  # a heap, of how far each line of sleepers is searched
        self._generation: int | None = None  # of the freed resources, when those were set
        self._blocked: dict[JobClass, _Blocked] = {}
        self._coverage = Coverage(situation.cluster.available, self._policy.depth)
        self._confirmed = 0  # the book's first so many reservations are this pass's
        self._in_window = True
        self._supply: Supply | None = None
        self._supply_shrank = False  # since it was measured

    def visit(self) -> Steps[None]:
        """Do the next thing."""
        if self._generation != self._book.freed.generation:
            self._set_bookmarks()
        visit = yield from self._next_visit()
        if self._situation.meter.spend(_VISIT_WORK):
            yield
        if self._drop_unconfirmed(visit):
            return
        if visit is None:
            self.over = True
            if not self.needs_another:
                self._book.freed.clear()
            return
        self._last = visit
        for heap in (self._follow_ups, self._bookmarks):
            if heap and heap[0] is visit:
                heapq.heappop(heap)
        if visit.purpose is _Purpose.JUDGE:
            yield from self._judge(visit.job)
        elif visit.purpose is _Purpose.WAKE:
            yield from self._wake(visit.job)
        elif self._policy.window and (yield from self._is_past_window(visit.job)):
            self._in_window, self._follow_ups = False, []
            self._coverage.close()
        elif visit.purpose is _Purpose.TRY:
            yield from self._try(visit.job)
        else:
            yield from self._reserve(visit.job)
        self.on_trial = None

    def _from(self, purpose: _Purpose) -> int:
        """The first place that may still get a visit with this purpose."""
        last = self._last
        if last is None:
            return 0
        return last.place if purpose > last.purpose else last.place + 1

    def _next_visit(self) -> Steps[_Visit | None]:
        queue, meter, is_open = self._queue, self._situation.meter, self._coverage.is_open_to
        visits = self._follow_ups[:1] + self._bookmarks[:1]
        job_class = queue.unjudged.first()
        if job_class:
            visits.append(_Visit(job_class.filed_at, _Purpose.JUDGE, job_class.head))
        if self._in_window:
            start = self._from(_Purpose.TRY)
            if self._policy.backfills:
                job_class = queue.awake.first_from(start)
            else:
                job_class = yield from queue.awake.find(is_open, start, None, meter)
            if job_class:
                visits.append(_Visit(job_class.filed_at, _Purpose.TRY, job_class.head))
        first = min(visits) if visits else None
        start, stop = self._from(_Purpose.RESERVE), first.place if first else None
        while self._coverage:
            job_class = yield from queue.in_turn.find(is_open, start, stop, meter)
            if job_class is None:
                break
            visit = _Visit(job_class.filed_at, _Purpose.RESERVE, job_class.head)
            if not self._needs_no_visit(visit.job):
                return visit
            self._confirm(job_class)
            self._last, start = visit, visit.place + 1
            meter.spend(_VISIT_WORK)
        return first

    def _needs_no_visit(self, job: PendingJob) -> bool:
        """The usual case under easy: its reservation is the book's next, and as good as ever."""
        reservations, policy = self._book.in_order, self._policy
        return (
            policy == _EASY
            and len(reservations) > self._confirmed
            and reservations[self._confirmed].job is job
            and self._book.is_settled(reservations[self._confirmed], self._situation.now)
        )

    def _confirm(self, job_class: JobClass) -> None:
        self._confirmed += 1
        self._supply_shrank = True
        self._coverage.cover(job_class.eligible_ranks)
        if self._policy.backfills and self._confirmed >= self._policy.most_reservations:
            self._coverage.close()

    def _drop_unconfirmed(self, visit: _Visit | None) -> bool:
        """End the reservations that the pass has gone by, or will not come to."""
        if len(self._book.in_order) == self._confirmed:
            return False
        standing = (
            self._book.before(visit.place) if visit and self._coverage else self._book.in_order
        )
        unconfirmed = standing[self._confirmed :]
        for reservation in unconfirmed:
            self._book.drop(reservation.job)
        return bool(unconfirmed)

    def _set_bookmarks(self) -> None:
        """More has come free, so search the sleepers again, from here on."""
        freed, start = self._book.freed, self._from(_Purpose.WAKE)
        self._generation, self._bookmarks, self._supply = freed.generation, [], None
        if not freed:
            return
        self.needs_another |= bool(self._blocked)
        for line in self._queue.asleep.values():
            job_class = line.first_from(start)
            self.needs_another |= job_class is not line.first()
            self._bookmark(job_class)

    def _bookmark(self, sleeper: JobClass | None) -> None:
        if sleeper:
            heapq.heappush(self._bookmarks, _Visit(sleeper.filed_at, _Purpose.WAKE, sleeper.head))

    def _judge(self, job: PendingJob) -> Steps[None]:
        job_class, situation = job.job_class, self._situation
        self.on_trial = job
        verdict = yield from situation.judge.verdict(job_class.ask, job_class.insists)
        self.on_trial = None
        if isinstance(verdict, Refusal) and not verdict.doubtful:
            while job_class.jobs:
                self._dispatcher.deny(job_class.head, verdict.reason)
                if situation.meter.spend(25):
                    yield
            return
        yield from self._queue.adopt(job_class, verdict)
        if job_class.wait is not None and self._queue.next_wait_ends <= situation.now:
            self.over = self.needs_another = True

    def _wake(self, job: PendingJob) -> Steps[None]:
        meter, need = self._situation.meter, job.job_class.need
        assert need
        line = self._queue.asleep[need.kind]
        if self._supply is None or (self._supply_shrank and self._supply.has_paid_off):
            self._supply = Supply(self._situation, self._book.in_order[: self._confirmed])
            self._supply_shrank = False
            yield from self._supply.measure()
        sleeper = yield from line.find(self._supply.meets, job.place, None, meter)
        if sleeper is not job.job_class:
            self._bookmark(sleeper)  # earlier jobs may take what it needs before its turn
            return
        self._bookmark(line.first_from(job.place + 1))
        if job.job_class.tried_at != self._generation:
            self._queue.wake(job.job_class)

    def _is_past_window(self, job: PendingJob) -> Steps[bool]:
        """Whether over `queue-depth` classes are ahead, of those that need no down nodes."""
        in_turn, window = self._queue.in_turn, self._policy.window
        if len(in_turn) <= window or in_turn.count_before(job.place) <= window:
            return False
        counted, job_class = 0, in_turn.first()
        while job_class and job_class.filed_at < job.place and counted <= window:
            if (yield from self._situation.judge.runnable(job_class.head.feasible)):
                counted += 1
            else:
                self._queue.park(job_class, True)
            job_class = in_turn.first_from(job_class.filed_at + 1)
            if self._situation.meter.spend(3):
                yield
        return counted > window

    def _try(self, job: PendingJob) -> Steps[None]:
        book, situation, job_class = self._book, self._situation, job.job_class
        self.on_trial = job
        # Not on arrival, when the verdict is known only if somebody happens to have asked for it.
        arrivals, kind = self._queue.take_arrivals(job_class), job.feasible.kind
        if arrivals and kind:
            situation.demand.add(kind, job.feasible.nodes, arrivals)
        obstacles = book.obstacles(job, situation.now)
        if obstacles.behind:
            return
        began = situation.now
        placement = yield from book.place(job, obstacles)
        # The clock moves during pauses, so the job may have come to run into a reservation.
        while placement and began != situation.now:
            before, began = obstacles, situation.now
            obstacles = book.obstacles(job, situation.now)
            if obstacles != before:
                placement = yield from book.place(job, obstacles)
        blocked = self._blocked.get(job_class)
        if placement is None:
            starts = [reservation.start for reservation in obstacles.keep_clear_of]
            generation = blocked.generation if blocked else book.freed.generation
            blocked = _Blocked(max(starts, default=-math.inf), generation)
        elif (yield from self._dispatcher.start(job, placement, obstacles)):
            self._supply_shrank = True
        else:
            self.over = self.needs_another = True
            return
        if blocked:
            yield from self._follow_up(job, blocked)

    def _follow_up(self, job: PendingJob, blocked: _Blocked) -> Steps[None]:
        """Find the next job of a class that is short enough, or else put the class to sleep."""
        situation, job_class, shorter = self._situation, job.job_class, None

        def is_short(duration: float) -> bool:
            end = situation.ledger.expected(situation.now + duration)
            return end <= blocked.deadline and end < math.inf

        if self._policy.backfills and is_short(job_class.jobs.combined()):
            shorter = yield from job_class.jobs.find(is_short, job.place + 1, None, situation.meter)
        if shorter:
            self._blocked[job_class] = blocked
            heapq.heappush(self._follow_ups, _Visit(shorter.place, _Purpose.TRY, shorter))
        else:
            self._blocked.pop(job_class, None)
            self._queue.put_to_sleep(job_class, blocked.generation)

    def _reserve(self, job: PendingJob) -> Steps[None]:
        book, coverage, policy = self._book, self._coverage, self._policy
        job_class, now = job.job_class, self._situation.now
        ranks = job_class.eligible_ranks
        if not coverage.is_open_to(ranks):
            return
        if job.id in self._queue.jobs:  # unless it has just started
            self.on_trial = job
            if not book.holds(job, now) and not (
                yield from self._situation.judge.runnable(job.feasible)
            ):
                self._queue.park(job_class, True)
                return
            if not policy.backfills and (
                self._confirmed >= policy.most_reservations or book.obstacles(job, now).behind
            ):
                book.stand_in_line(job, now)
            else:
                yield from book.reserve(job, coverage.is_near_the_front(ranks), now)
            self._confirm(job_class)
        following = policy.depth > 1 and job_class.jobs.first_from(job.place + 1)
        if following:
            heapq.heappush(self._follow_ups, _Visit(following.place, _Purpose.RESERVE, following))
