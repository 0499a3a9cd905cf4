"""One pass over a lane of the queue: start what may start, and reserve for what may not.

It goes through the lane in order, one *visit* at a time, but stops at few jobs: the first of
each class that is new or might use what came free, the first that is short enough to pass the
promises that stopped another of its class, and those that deserve a promise.

What a visit achieves is kept in the queue and the book. So a pass can be dropped between two
visits when an event comes, and the next one does not repeat it.
"""

from __future__ import annotations

import enum
import functools
import heapq
import math
from typing import NamedTuple, Protocol

from fluxsched_py.engine.backfill.book import Obstacles, PromiseBook
from fluxsched_py.engine.backfill.takeovers import VictimChoice
from fluxsched_py.engine.matching.feasibility import Refusal
from fluxsched_py.engine.matching.placement import Placement
from fluxsched_py.engine.pending.queue import JobClass, PendingJob
from fluxsched_py.engine.pending.terms import KEPT_EARLIEST, MAX_PARTITIONS, Coverage
from fluxsched_py.engine.serving import attempts
from fluxsched_py.engine.serving.wakeups import Supply
from fluxsched_py.engine.situation import Situation
from fluxsched_py.steps import Steps

_VISIT_WORK = 6


class Dispatcher(Protocol):
    """Carries out what a pass decides."""

    def start(self, job: PendingJob, placement: Placement, obstacles: Obstacles) -> Steps[bool]:
        """Start a job, unless its nodes have just been lost. Returns whether it started."""

    def preempt(self, job: PendingJob, choice: VictimChoice, obstacles: Obstacles) -> Steps[bool]:
        """The same for a job that starts once standby jobs have made way."""

    def deny(self, job: PendingJob, reason: str) -> None:
        """Refuse a job for good."""

    def is_final(self, refusal: Refusal, job: PendingJob) -> bool:
        """Whether a refusal fails a job, or only keeps it waiting."""


class _Purpose(enum.IntEnum):
    """The visits that one job may get, in their order."""

    JUDGE = 0
    WAKE = 1  # look for a sleeper to wake, from this one on
    TRY = 2
    PROMISE = 3


class _Visit(NamedTuple):
    place: int
    purpose: _Purpose
    job: PendingJob


class _Blocked(NamedTuple):
    """What a class's failures in this pass have shown."""

    deadline: float  # only a job that ends by then may yet start
    duration: float  # and that is shorter than this
    generation: int  # of the freed resources, at its first failure


class Pass:
    """Call `visit` until the pass is `over`."""

    def __init__(self, situation: Situation, book: PromiseBook, dispatcher: Dispatcher) -> None:
        self._situation, self._dispatcher = situation, dispatcher
        self._queue, self._book, self.lane = situation.queue, book, book.lane
        policies, self._window = self.lane.by_policy, situation.cluster.config.queue_depth
        depth = max([policy.depth for policy in policies], default=1)
        self._all_backfill = all([policy.backfills for policy in policies])
        self._is_plain = depth == 1 and self._all_backfill and not self._window
        self._most_promises = max(depth, MAX_PARTITIONS)  # that get a forecast
        self.over = False
        self.needs_another = False  # it has changed something for jobs that it had already passed
        self.on_trial: PendingJob | None = None  # set while work for one job changes nothing
        self._last: _Visit | None = None
        self._follow_ups: list[_Visit] = []  # a heap, of jobs that are not first in their class
        self._bookmarks: list[_Visit] = []  # a heap, of how far each line of sleepers is searched
        self._generation: int | None = None  # of the freed resources, when those were set
        self._blocked: dict[JobClass, _Blocked] = {}
        self._coverage = Coverage(situation.cluster.available, depth)
        self._lines = [
            (lines, policy.backfills, functools.partial(self._coverage.is_open_to, policy.depth))
            for policy, lines in policies.items()
        ]
        self._waiting_for_calendar = 0  # promises of jobs that wait for the calendar
        self._confirmed = 0  # the book's first so many promises are this pass's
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
        elif self._window and (yield from self._is_past_window(visit.job)):
            self._in_window, self._follow_ups = False, []
            self._coverage.close()
        elif visit.purpose is _Purpose.TRY:
            yield from self._try(visit.job)
        else:
            yield from self._promise(visit.job)
        self.on_trial = None

    def _from(self, purpose: _Purpose) -> int:
        """The first place that may still get a visit with this purpose."""
        last = self._last
        if last is None:
            return 0
        return last.place if purpose > last.purpose else last.place + 1

    def _next_visit(self) -> Steps[_Visit | None]:
        meter, visits = self._situation.meter, self._follow_ups[:1] + self._bookmarks[:1]
        job_class = self.lane.unjudged.first()
        if job_class:
            visits.append(_Visit(job_class.head_key, _Purpose.JUDGE, job_class.head))
        start = self._from(_Purpose.TRY)
        for lines, backfills, is_open in self._lines if self._in_window else ():
            if backfills:
                job_class = lines.awake.first_from(start)
            else:
                job_class = yield from lines.awake.find(is_open, start, None, meter)
            if job_class:
                visits.append(_Visit(job_class.head_key, _Purpose.TRY, job_class.head))
        first = min(visits) if visits else None
        start = self._from(_Purpose.PROMISE)
        while self._coverage:
            job_class, stop = None, first.place if first else None
            for lines, _, is_open in self._lines:
                found = yield from lines.in_turn.find(is_open, start, stop, meter)
                if found:
                    job_class, stop = found, found.head_key
            if job_class is None:
                break
            visit = _Visit(job_class.head_key, _Purpose.PROMISE, job_class.head)
            if not self._needs_no_visit(visit.job):
                return visit
            self._confirm(job_class)
            self._last, start = visit, visit.place + 1
            meter.spend(_VISIT_WORK)
        return first

    def _needs_no_visit(self, job: PendingJob) -> bool:
        """The usual case under easy: its promise is the book's next, and as good as ever."""
        promises = self._book.in_order
        return (
            self._is_plain
            and len(promises) > self._confirmed
            and promises[self._confirmed].job is job
            and self._book.is_settled(promises[self._confirmed], self._situation.now)
        )

    def _confirm(self, job_class: JobClass) -> None:
        self._confirmed += 1
        self._supply_shrank = True
        self._coverage.cover(job_class.eligible_ranks)
        if self._all_backfill and self._confirmed >= self._most_promises:
            self._coverage.close()

    def _drop_unconfirmed(self, visit: _Visit | None) -> bool:
        """End the promises that the pass has gone by, or will not come to."""
        if len(self._book.in_order) == self._confirmed:
            return False
        standing = (
            self._book.before(visit.place) if visit and self._coverage else self._book.in_order
        )
        unconfirmed = standing[self._confirmed :]
        for promise in unconfirmed:
            self._book.drop(promise.job)
        return bool(unconfirmed)

    def _set_bookmarks(self) -> None:
        """More has come free, so search the sleepers again, from here on."""
        freed, start = self._book.freed, self._from(_Purpose.WAKE)
        self._generation, self._bookmarks, self._supply = freed.generation, [], None
        if not freed:
            return
        self.needs_another |= bool(self._blocked)
        for line in self.lane.asleep.values():
            job_class = line.first_from(start)
            self.needs_another |= job_class is not line.first()
            self._bookmark(job_class)

    def _bookmark(self, sleeper: JobClass | None) -> None:
        if sleeper:
            heapq.heappush(self._bookmarks, _Visit(sleeper.head_key, _Purpose.WAKE, sleeper.head))

    def _judge(self, job: PendingJob) -> Steps[None]:
        job_class, situation = job.job_class, self._situation
        self.on_trial = job
        verdict = yield from situation.judge.verdict(job_class.ask, job_class.insists)
        self.on_trial = None
        if isinstance(verdict, Refusal) and not verdict.doubtful:
            for member in list(job_class.jobs):
                if self._dispatcher.is_final(verdict, member):
                    self._dispatcher.deny(member, verdict.reason)
                if situation.meter.spend(25):
                    yield
            if not job_class.jobs:
                return
        yield from self._queue.adopt(job_class, verdict)
        if job_class.wait is not None and self._queue.next_wait_ends <= situation.now:
            self.over = self.needs_another = True

    def _wake(self, job: PendingJob) -> Steps[None]:
        meter, need = self._situation.meter, job.job_class.need
        assert need
        line = self.lane.asleep[need.kind]
        if self._supply is None or (self._supply_shrank and self._supply.has_paid_off):
            self._supply = Supply(
                self._situation, self._book, self._book.in_order[: self._confirmed]
            )
            self._supply_shrank = False
            yield from self._supply.measure()
        sleeper = yield from line.find(self._supply.meets, job.order_key, None, meter)
        if sleeper is not job.job_class:
            self._bookmark(sleeper)  # earlier jobs may take what it needs before its turn
            return
        self._bookmark(line.first_from(job.order_key + 1))
        if job.job_class.tried_at != self._generation:
            self._queue.wake(job.job_class)

    def _is_past_window(self, job: PendingJob) -> Steps[bool]:
        """Whether over `queue-depth` classes are ahead, of those that need no down nodes."""
        lines = self.lane.by_policy.get(job.job_class.terms.policy)
        if lines is None:
            return False
        in_turn, window = lines.in_turn, self._window
        if len(in_turn) <= window or in_turn.count_before(job.order_key) <= window:
            return False
        counted, job_class = 0, in_turn.first()
        while job_class and job_class.head_key < job.order_key and counted <= window:
            if (yield from self._situation.judge.runnable(job_class.head.feasible)):
                counted += 1
            else:
                self._queue.park(job_class, True)
            job_class = in_turn.first_from(job_class.head_key + 1)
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
        obstacles, placement = yield from attempts.on_what_is_free(situation, job)
        if obstacles.behind:
            return
        if placement:
            done: bool | None = yield from self._dispatcher.start(job, placement, obstacles)
        elif book.delay and situation.occupancy.ripe:
            obstacles, choice = yield from attempts.by_preempting(situation, job)
            self.on_trial = None  # a takeover that has begun must be completed
            done = choice and (yield from self._dispatcher.preempt(job, choice, obstacles))
        else:
            done = None
        blocked = self._blocked.get(job_class)
        if done is None:
            generation = blocked.generation if blocked else book.freed.generation
            blocked = _Blocked(self._deadline(job, obstacles), job.duration, generation)
            if not (job_class.terms.policy.backfills or (yield from self._waits_for_calendar(job))):
                blocked = blocked._replace(deadline=-math.inf)
        elif done:
            self._supply_shrank = True
        else:
            self.over = self.needs_another = True
            return
        if blocked:
            yield from self._follow_up(job, blocked)

    def _deadline(self, job: PendingJob, obstacles: Obstacles) -> float:
        """Only a like job that ends by then would have fewer obstacles."""
        times = [promise.start for promise in obstacles.keep_clear_of]
        if obstacles.closed:
            calendar, now = self._situation.calendar, self._situation.now
            ranks = job.feasible.eligible_ranks
            times.append(calendar.must_end_by(job.stay, ranks, now, self._book.delay))
        return max(times, default=-math.inf)

    def _waits_for_calendar(self, job: PendingJob) -> Steps[bool]:
        """Whether the calendar would keep a job from starting even on an idle cluster."""
        situation = self._situation
        if not situation.calendar:
            return False
        closed = situation.calendar.closed(job.stay, situation.now, self._book.delay)
        return bool(closed) and not (yield from situation.judge.runnable(job.feasible, closed))

    def _next_shorter(
        self, job: PendingJob, deadline: float, duration: float
    ) -> Steps[PendingJob | None]:
        """The next job of a class that is shorter than a duration, and ends by a time."""
        situation, jobs = self._situation, job.job_class.jobs

        def is_short(its_duration: float) -> bool:
            end = situation.ledger.expected(situation.now + its_duration)
            return its_duration < duration and end <= deadline and end < math.inf

        if not (jobs and is_short(jobs.combined())):
            return None
        return (yield from jobs.find(is_short, job.order_key + 1, None, situation.meter))

    def _follow_up(self, job: PendingJob, blocked: _Blocked) -> Steps[None]:
        """Find the next job of a class that is short enough, or else put the class to sleep."""
        job_class = job.job_class
        shorter = yield from self._next_shorter(job, blocked.deadline, blocked.duration)
        if shorter:
            self._blocked[job_class] = blocked
            heapq.heappush(self._follow_ups, _Visit(shorter.order_key, _Purpose.TRY, shorter))
        else:
            self._blocked.pop(job_class, None)
            self._queue.put_to_sleep(job_class, blocked.generation)

    def _promise(self, job: PendingJob) -> Steps[None]:
        book, coverage, now = self._book, self._coverage, self._situation.now
        job_class = job.job_class
        ranks, depth = job_class.eligible_ranks, job_class.terms.policy.depth
        if not coverage.is_open_to(depth, ranks):
            return
        if job.id in self._queue.jobs and job.is_queued:  # unless it has just been placed
            self.on_trial = job
            if not book.can_keep(job, now) and not (
                yield from self._situation.judge.runnable(job.feasible)
            ):
                self._queue.park(job_class, True)
                return
            if (yield from self._waits_for_calendar(job)):
                yield from self._promise_after_calendar(job)
                return
            if not self._all_backfill and (
                self._confirmed >= self._most_promises or book.obstacles(job, now).behind
            ):
                book.stand_in_line(job, now)
            else:
                yield from book.promise(job, coverage.is_open_to(KEPT_EARLIEST, ranks), now)
            book.by_job[job.id].waits_for_calendar = False
            self._confirm(job_class)
        following = depth > 1 and job_class.jobs.first_from(job.order_key + 1)
        if following:
            heapq.heappush(
                self._follow_ups, _Visit(following.order_key, _Purpose.PROMISE, following)
            )

    def _promise_after_calendar(self, job: PendingJob) -> Steps[None]:
        """A job that waits for the calendar blocks nobody. The first few get a start after it."""
        book, now, job_class = self._book, self._situation.now, job.job_class
        deadline = self._deadline(job, Obstacles(closed=job_class.eligible_ranks))
        shorter = yield from self._next_shorter(job, deadline, job.duration)
        if shorter:
            heapq.heappush(self._follow_ups, _Visit(shorter.order_key, _Purpose.PROMISE, shorter))
        if self._waiting_for_calendar < KEPT_EARLIEST:
            yield from book.promise(job, False, now)
            book.by_job[job.id].waits_for_calendar = True
            self._waiting_for_calendar, self._confirmed = (
                self._waiting_for_calendar + 1,
                self._confirmed + 1,
            )
            self._supply_shrank = True
        elif job is job_class.head and not shorter:
            self._queue.park(job_class, True)
