"""One pass over a lane of the queue: decide what may start, and promise to what may not.

These hold throughout:

- A visit starts, preempts and denies nobody. It returns an action, and the engine commits that.
  So a visit can be dropped at any pause.
- What a visit learns is kept in the queue and the book. So a pass can be dropped between two visits
  when an event comes, and the next one does not repeat it.
- A job is tried only after every earlier job that deserves a promise has one. Any other work for
  an earlier job may be deferred (see `turns`).
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from typing import NamedTuple, TypeVar

from fluxsched_py.engine.backfill.book import PromiseBook
from fluxsched_py.engine.matching.feasibility import Refusal
from fluxsched_py.engine.model.work import TooDear
from fluxsched_py.engine.pending.jobs import JobClass, PendingJob
from fluxsched_py.engine.quota.rules import Bar
from fluxsched_py.engine.serving import attempts, rationing
from fluxsched_py.engine.serving.actions import Action, Refuse
from fluxsched_py.engine.serving.cursor import VISIT_WORK, Cursor, Purpose, Visit
from fluxsched_py.engine.serving.wakeups import Supply
from fluxsched_py.engine.situation import Situation
from fluxsched_py.steps import Steps

T = TypeVar("T")

_KEPT_EARLIEST = 8  # how many competing promises move up as soon as they can


class _Blocked(NamedTuple):
    """What a class's failures in this pass have shown."""

    deadline: float  # only a job that ends by then may yet start
    duration: float  # and that is shorter than this
    generation: int  # of the freed resources, at its first failure


class Pass:
    """Call `visit` until the pass is `over`, and `committed` after each action that it returns."""

    def __init__(self, situation: Situation, book: PromiseBook) -> None:
        self._situation, self._queue, self.book = situation, situation.queue, book
        self._cursor = Cursor(situation, book)
        self.over = False
        self.needs_another = False  # it has changed something for jobs that it had already passed
        self.on_trial: PendingJob | None = None  # for whom a visit is working
        self._generation: int | None = None  # of the freed resources, when it last looked
        self._blocked: dict[JobClass, _Blocked] = {}
        self._waiting_for_calendar = 0  # how many such jobs have been given a promise
        self._supply: Supply | None = None

    def visit(self) -> Steps[Action | None]:
        """Do the next thing."""
        cursor = self._cursor
        if self._generation != self.book.freed.generation:
            self._generation, self._supply = self.book.freed.generation, None
            if self.book.freed:
                self.needs_another |= cursor.search_sleepers() or bool(self._blocked)
        visit = yield from cursor.peek()
        if self._situation.meter.spend(VISIT_WORK):
            yield
        if self._drop_unconfirmed(visit):
            return None
        if visit is None:
            self.over = True
            if not self.needs_another:
                self.book.all_had_their_chance()
            return None
        cursor.move_to(visit)
        job = visit.job
        action: Action | None = None
        has_depth = self._situation.cluster.config.queue_depth
        try:
            if visit.purpose is Purpose.JUDGE:
                action = yield from self._judge(job)
            elif visit.purpose is Purpose.WAKE:
                yield from self._wake(job)
            elif visit.purpose is Purpose.WAKE_SHORT:
                yield from self._wake_short(job)
            elif has_depth and (yield from self._is_past_depth(job)):
                cursor.stop_trying()
            elif visit.purpose is Purpose.TRY:
                action = yield from self._in_turn(job, self._try(job))
            else:
                yield from self._promise(job)
        except TooDear:
            self._blocked.pop(job.job_class, None)
        self.on_trial = None
        return action

    def committed(self, action: Action) -> Steps[None]:
        """Go on after an action has been carried out."""
        if isinstance(action, Refuse):
            return
        self._situation.turns.started(action.job)
        # The cursor may hold on to the class that the job has left, or be past the next front job.
        if action.job.job_class.alone or (
            action.job.is_front and self._queue.next_overdue <= self._situation.now
        ):
            self.over = self.needs_another = True
            return
        if self._supply:
            self._supply.has_shrunk = True
        if blocked := self._blocked.get(action.job.job_class):
            yield from self._follow_up(action.job, blocked)

    def _drop_unconfirmed(self, visit: Visit | None) -> bool:
        """End the promises that the pass has gone by, or will not come to."""
        book, cursor = self.book, self._cursor
        if len(book.in_order) == cursor.confirmed:
            return False
        standing = book.before(visit.order_key) if visit and cursor.coverage else book.in_order
        unconfirmed = standing[cursor.confirmed :]
        for promise in unconfirmed:
            book.drop(promise.job)
        return bool(unconfirmed)

    def _in_turn(self, job: PendingJob, steps: Steps[T]) -> Steps[T]:
        """Let some work for a job be deferred, unless later jobs could then take what it needs."""
        book, job_class, now = self.book, job.job_class, self._situation.now
        if not book.in_order:
            return steps
        has_promise = book.can_keep(job, now) and now < book.by_job[job.id].start
        if not has_promise:
            ranks = job_class.eligible_ranks
            if job_class.verdict is None:
                ranks = self._situation.cluster.allowed(job_class.ask.constraint)
            if self._cursor.coverage.is_open_to(job_class.terms.policy.depth, ranks):
                return steps
        return self._situation.turns.attempt(job_class, steps, has_promise)

    def _judge(self, job: PendingJob) -> Steps[Refuse | None]:
        job_class, situation = job.job_class, self._situation
        self.on_trial = job
        verdict = yield from self._in_turn(job, situation.verdict_on(job_class))
        self.on_trial = None
        if isinstance(verdict, Refusal):
            return Refuse(job, verdict)
        yield from self._queue.adopt(job_class, verdict)
        if job_class.wait is not None and self._queue.next_wait_ends <= situation.now:
            self.over = self.needs_another = True
        return None

    def _wake(self, job: PendingJob) -> Steps[None]:
        cursor, need = self._cursor, job.job_class.need
        assert need
        line, supply = self.book.lines.asleep[need.kind], self._supply
        if supply is None or supply.is_worth_measuring_again(cursor.confirmed):
            supply = yield from self._measure()
        sleeper = yield from line.find(supply.meets, job.order_key, None, self._situation.meter)
        if sleeper is not job.job_class:
            cursor.bookmark(sleeper)  # earlier jobs may take what it needs before its turn
            return
        cursor.bookmark(line.first_from(job.order_key + 1))
        if job.job_class.tried_at == self._generation:
            return
        if job.job_class.terms.policy.backfills and not job.job_class.member:
            yield from self._wake_for_first_to_fit(job, supply)
        else:
            self._queue.wake(job.job_class)

    def _measure(self) -> Steps[Supply]:
        supply = self._supply = Supply(self._situation, self.book, self._cursor.confirmed)
        yield from supply.measure()
        return supply

    def _wake_short(self, job: PendingJob) -> Steps[None]:
        supply = self._supply
        if job.job_class.need and job.is_queued:
            if supply is None or supply.is_worth_measuring_again(self._cursor.confirmed):
                supply = yield from self._measure()
            yield from self._wake_for_first_to_fit(job, supply)

    def _wake_for_first_to_fit(self, job: PendingJob, supply: Supply) -> Steps[None]:
        """Wake a class for a job, or let it sleep on until the turn of one that is short enough.

        By then, earlier jobs have mostly taken what came free.
        """
        job_class, need = job.job_class, job.job_class.need
        assert need
        is_short = supply.test_of_durations(need)
        if not is_short(job.duration):
            jobs, meter = job_class.jobs, self._situation.meter
            if is_short(need.duration) and (
                shorter := (yield from jobs.find(is_short, job.order_key + 1, None, meter))
            ):
                self._cursor.follow_up(shorter, Purpose.WAKE_SHORT)
            return
        self._queue.wake(job_class)
        if job is not job_class.head:
            self._blocked[job_class] = _Blocked(math.inf, math.inf, self.book.freed.generation)
            self._cursor.follow_up(job, Purpose.TRY)

    def _is_past_depth(self, job: PendingJob) -> Steps[bool]:
        """Whether over `queue-depth` classes are ahead, of those that need no down nodes."""
        lines = self.book.lines.by_policy.get(job.job_class.terms.policy)
        if lines is None:
            return False
        in_turn, depth = lines.in_turn, self._situation.cluster.config.queue_depth
        if len(in_turn) <= depth or in_turn.count_before(job.order_key) <= depth:
            return False
        counted, job_class = 0, in_turn.first()
        while job_class and job_class.head_key < job.order_key and counted <= depth:
            if (yield from self._situation.judge.runnable(job_class.head.feasible)):
                counted += 1
            else:
                self._queue.park(job_class, True)
            job_class = in_turn.first_from(job_class.head_key + 1)
            if self._situation.meter.spend(3):
                yield
        return counted > depth

    def _try(self, job: PendingJob) -> Steps[Action | None]:
        book, situation, job_class = self.book, self._situation, job.job_class
        self.on_trial = job
        # Not on arrival, when the verdict is known only if somebody happens to have asked for it.
        arrivals, kind = self._queue.take_arrivals(job_class), job.feasible.kind
        if arrivals and kind:
            situation.demand.add(kind, job.feasible.nodes, arrivals)
        if job_class.member:
            obstacles, action, bar, is_unlucky = yield from rationing.to_start(situation, job)
            if action and action.job is not job:  # the cursor may hold on to that job
                self.over = self.needs_another = True
            if bar and is_unlucky:
                self._blocked.pop(job_class, None)
                with self._minding(job_class):
                    situation.gate.hold(job_class, bar, situation.now, is_unlucky)
                return None
        else:
            bar, (obstacles, action) = None, (yield from attempts.to_start(situation, job))
        if action or obstacles.behind:
            return action
        blocked = self._blocked.get(job_class)
        generation = blocked.generation if blocked else book.freed.generation
        deadline = bar.deadline if bar else book.deadline(job, obstacles, situation.now)
        if not (job_class.terms.policy.backfills or (yield from self._waits_for_calendar(job))):
            deadline = -math.inf
        yield from self._follow_up(job, _Blocked(deadline, job.duration, generation))
        return None

    def _waits_for_calendar(self, job: PendingJob) -> Steps[bool]:
        """Whether the calendar would keep a job from starting even on an idle cluster."""
        situation = self._situation
        if not situation.calendar:
            return False
        closed = self.book.closed_to(job, situation.now, self.book.delay)
        return bool(closed) and not (yield from situation.judge.runnable(job.feasible, closed))

    def _next_shorter(
        self, job: PendingJob, deadline: float, duration: float
    ) -> Steps[PendingJob | None]:
        """The next job of a class that is shorter than a duration, and ends by a time."""
        situation, jobs = self._situation, job.job_class.jobs

        def is_short(its_duration: float) -> bool:
            end = situation.ledger.expected(situation.now + its_duration)
            return its_duration < duration and end <= deadline and end < math.inf

        if deadline < situation.now or not (jobs and is_short(jobs.combined())):
            return None
        return (yield from jobs.find(is_short, job.order_key + 1, None, situation.meter))

    def _follow_up(self, job: PendingJob, blocked: _Blocked) -> Steps[None]:
        """Find the next job of a class that is short enough, or else put the class to sleep."""
        job_class = job.job_class
        shorter = yield from self._next_shorter(job, blocked.deadline, blocked.duration)
        if shorter:
            self._blocked[job_class] = blocked
            self._cursor.follow_up(shorter, Purpose.TRY)
        else:
            self._blocked.pop(job_class, None)
            self._queue.put_to_sleep(job_class, blocked.generation)
            if job_class.member and not job_class.terms.borrows:
                yield from self._is_within_quota(job_class.head)

    def _is_within_quota(self, job: PendingJob) -> Steps[bool]:
        """Whether a blocked job's quota allows it a promise. If not, its class may be held."""
        gate, now, job_class = self._situation.gate, self._situation.now, job.job_class
        yield from gate.catch_up(now)
        if job is not job_class.head or job_class in self._blocked:
            return not isinstance(gate.rules.examine(job, math.inf), Bar)
        verdict = job_class.verdict
        with self._minding(job_class):
            is_within = gate.review(job_class, now)
        if is_within and job_class.verdict is not verdict:  # it must be tried as it is now
            self.over = self.needs_another = True
        return is_within and not self.over

    @contextlib.contextmanager
    def _minding(self, job_class: JobClass) -> Iterator[None]:
        """Begin again if the gate drops a promise, or wakes a class, behind the cursor's back."""
        promises, lines = len(self.book.in_order), self.book.lines
        yield
        borrows_here = job_class.terms.borrows and self._queue.lines_of(job_class) is lines
        if borrows_here or len(self.book.in_order) != promises:
            self.over = self.needs_another = True

    def _promise(self, job: PendingJob) -> Steps[None]:
        book, cursor, now = self.book, self._cursor, self._situation.now
        job_class = job.job_class
        ranks, depth = job_class.eligible_ranks, job_class.terms.policy.depth
        if not cursor.coverage.is_open_to(depth, ranks):
            return
        if job.id in self._queue.jobs and job.is_queued:  # unless it has just been placed
            if job_class.member and (
                job_class.promise_line is None or not (yield from self._is_within_quota(job))
            ):
                return
            can_keep = book.can_keep(job, now)
            if not can_keep and job is job_class.head and self._queue.is_deferred(job_class):
                self._queue.wake(job_class)  # a forecast is only for a job that cannot start now
                self.over = self.needs_another = True
                return
            self.on_trial = job
            if not can_keep and not (yield from self._situation.judge.runnable(job.feasible)):
                self._queue.park(job_class, True)
                return
            if (yield from self._waits_for_calendar(job)):
                yield from self._promise_after_calendar(job)
                return
            if not cursor.all_backfill and (
                cursor.confirmed >= cursor.most_promises or book.obstacles(job, now).behind
            ):
                book.stand_in_line(job, now)
            else:
                yield from self._renew(job, cursor.coverage.is_open_to(_KEPT_EARLIEST, ranks))
            cursor.confirm(job_class)
        following = depth > 1 and job_class.jobs.first_from(job.order_key + 1)
        if following:
            cursor.follow_up(following, Purpose.PROMISE)

    def _renew(self, job: PendingJob, earliest: bool) -> Steps[None]:
        """See to a job's promise. Moving up one that can be kept may wait for the job's turn."""
        book, now = self.book, self._situation.now
        steps = book.promise(job, earliest, now)
        if earliest and book.can_keep(job, now) and not book.is_settled(book.by_job[job.id], now):
            steps = self._in_turn(job, steps)
        with contextlib.suppress(TooDear):
            yield from steps

    def _promise_after_calendar(self, job: PendingJob) -> Steps[None]:
        """A job that waits for the calendar blocks nobody. The first few get a start after it."""
        book, now, job_class = self.book, self._situation.now, job.job_class
        shorter = yield from self._next_shorter(job, book.calendar_deadline(job, now), job.duration)
        if shorter:
            self._cursor.follow_up(shorter, Purpose.PROMISE)
        if self._waiting_for_calendar < _KEPT_EARLIEST:
            yield from book.promise_after_calendar(job, now)
            self._waiting_for_calendar += 1
            self._cursor.confirm(None)
        elif job is job_class.head and not shorter:
            self._queue.park(job_class, True)
