"""The engine. Each event is a method call; `schedule` takes the time and returns decisions."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from fluxsched_py.engine.aftermath import Aftermath
from fluxsched_py.engine.changes import Changes
from fluxsched_py.engine.decisions import Decision, Fault, Preempt
from fluxsched_py.engine.dispatch import Dispatcher, Encoder
from fluxsched_py.engine.events import Events
from fluxsched_py.engine.matching.feasibility import Verdict
from fluxsched_py.engine.model.backoff import Backoff
from fluxsched_py.engine.model.ranks import RankSet
from fluxsched_py.engine.model.request import Ask
from fluxsched_py.engine.model.succession import Succession
from fluxsched_py.engine.model.work import SLICE
from fluxsched_py.engine.pending.jobs import PendingJob
from fluxsched_py.engine.questions import Question, Questions
from fluxsched_py.engine.serving.annotations import Annotator
from fluxsched_py.engine.serving.passes import Pass
from fluxsched_py.engine.situation import Situation
from fluxsched_py.engine.state.inventory import Inventory
from fluxsched_py.engine.state.ledger import RunningJob
from fluxsched_py.engine.timers import Timers
from fluxsched_py.steps import Steps, finish

T = TypeVar("T")

_LONGEST_TURN = 32 * SLICE


class Engine:
    """A scheduler that does no I/O and reads no clock. Equal inputs give equal decisions.

    Events and questions only wait in line until `schedule` comes to them. It works in rounds:
    the events so far, and then a turn each for the pass, deferred jobs, questions and annotations.
    So none of these can keep another waiting for long, and paused work finds all as it was.
    """

    def __init__(
        self,
        inventory: Inventory,
        annotate: bool = True,
        encode: Encoder | None = None,
        turn: int = SLICE,
    ) -> None:
        self._inventory = inventory
        self._situation = situation = Situation(inventory, self._is_wanted)
        self._decisions: list[Decision] = []
        emit = self._decisions.append
        self._annotator = Annotator(situation, emit) if annotate else None
        self._dispatcher = Dispatcher(situation, inventory, emit, self._annotator, encode)
        self._changes = Changes(situation, inventory, emit, self._dispatcher)
        self._events = Events(situation, emit, self._annotator, self._dispatcher)
        self._timers = Timers(situation, self._changes, emit, self._dispatcher, self._events)
        self._aftermath = Aftermath(situation, emit, self._dispatcher, self._events)
        self._inbox: deque[Steps[None]] = deque()
        self._questions = Questions(situation, emit)
        self._round: Steps[None] | None = None  # one that is paused
        self._idle_until: float | None = None  # as `schedule` found, if it ran out of work
        self._pass: Pass | None = None  # one that is not over
        # The pass's turn. It grows while events keep cutting passes short, so that one completes.
        self._turn = self._usual_turn = turn
        # Work that no event has asked for would come up again at once if it failed.
        self._inventory_retry, self._timers_retry = Backoff(), Backoff()
        self._notes_retry = Backoff()
        self._has_passed = False  # since the aftermath was last seen to

    def submit(
        self,
        jobid: int,
        ask: Ask,
        duration: float,
        priority: int,
        submitted: float,
        user: int = 0,
        ticket: Any = None,
        succession: Succession | None = None,
        bank: str = "",
    ) -> None:
        """Queue a job. A duration of 0 is no limit, and a priority of 0 holds the job."""
        job = PendingJob(jobid, duration, priority, submitted, user, ticket, succession, bank)
        self._inbox.append(self._events.submit(job, ask))

    def cancel(self, jobid: int, may_return: bool = False) -> None:
        """Take a job out of the queue, unless it starts first. Work for it stops at once.

        If it `may_return` in a moment, no job is given what it was promised meanwhile.
        """
        if may_return:
            self._inbox.append(self._timers.expect_back(jobid))
        self._inbox.append(self._events.cancel(jobid))
        if takeover := self._situation.takeovers.by_job.get(jobid):
            takeover.is_cancelled = True
        job = self._pass and self._pass.on_trial
        if job and job.id == jobid and self._round:
            self._round.close()
            self._round = self._pass = None

    def prioritize(self, priorities: Iterable[tuple[int, int]]) -> None:
        """Give pending jobs new priorities. The pairs are read only as they are needed."""
        self._inbox.append(self._events.prioritize(priorities))

    def recover(self, job: RunningJob) -> None:
        """Take on a job that is already running."""
        self._inbox.append(self._events.recover(job))

    def resume(self, warnings: list[Preempt], preemptors: dict[int, int]) -> None:
        """Go on where `report.preemptions` of an earlier engine left off, once jobs are recovered.

        No job starts until those that were preempting have been submitted again, and the
        topologies of the nodes that are up are known, or until those are overdue.
        """
        ranks = {jobid: RankSet.from_bits(bits) for jobid, bits in preemptors.items()}
        self._inbox.append(self._timers.resume(warnings, ranks))

    def job_over(self, jobid: int) -> None:
        """Note that a running job's tasks have ended, so that it should soon free all it holds."""
        job = self._situation.ledger.jobs.get(jobid)
        if job is None or job.over_at is None:  # a cancelled job is reported twice
            self._inbox.append(self._events.job_over(jobid))

    def free(self, jobid: int, ranks: int | None = None) -> None:
        """Take back a job's resources on some ranks, or with None all that it still has."""
        some = None if ranks is None else RankSet.from_bits(ranks)
        self._inbox.append(self._events.free(jobid, some))

    def keep_for_restart(self, jobid: int, seconds: float) -> None:
        """Keep what a failed job frees until its successor comes, or so long after its last free.

        This holds at once, also for frees that wait in line.
        """
        self._situation.bequests.begin(jobid, seconds)
        self._inbox.append(self._events.check_bequest(jobid))

    def give_up_restart(self, jobid: int) -> None:
        """Keep nothing for a failed job any more, as it will have no successor."""
        self._inbox.append(self._events.end_bequest(jobid))

    def set_expiration(self, jobid: int, expiration: float) -> None:
        """Change when a running job must end. As in R, 0 is never."""
        self._inbox.append(self._events.set_expiration(jobid, expiration))

    def prolog_ended(self, jobid: int, time: float, tolerance: float) -> None:
        """Note when a job's tasks begin. `tolerance` is `max-start-delay-percent` over 100."""
        self._inbox.append(self._events.prolog_ended(jobid, time, tolerance))

    def clock_jumped(self, seconds: float) -> None:
        """Note, before the next `schedule`, that the clock was set forward so much, or back."""
        self._inbox.appendleft(self._timers.clock_jumped(seconds))
        if self._annotator:
            self._annotator.shift_times(seconds)
        for retry in (self._inventory_retry, self._timers_retry, self._notes_retry):
            retry.until += seconds

    @property
    def preemption_revision(self) -> int:
        """A number that changes whenever `report.preemptions` has another answer."""
        return self._situation.evictions.revision + self._situation.takeovers.revision

    def inquire(
        self,
        ticket: Any,
        question: Question[Any],
        *arguments: Any,
        user: int | None = None,
        urgent: bool = False,
    ) -> None:
        """Put a question for a user. Its `Answer` takes account of every event so far.

        It is `urgent` if a submission or a command of the instance's owner waits for it.
        """
        self._questions.add(ticket, question, arguments, user, urgent)

    def answer(self, now: float, question: Question[T], *arguments: Any) -> T:
        """Answer a question at once, however long that takes. It starts no pass."""
        self._situation.now, self._idle_until = now, None
        if self._round:
            finish(self._round)
            self._round = None
        finish(self._apply_events())
        return finish(question(self._situation, *arguments))

    def known_verdict(self, ask: Ask) -> Verdict | None:
        """Whether a job could ever run, if that takes no work to say."""
        if self._inventory.revision != self._situation.cluster.revision:
            return None
        return self._situation.judge.known(ask, True)

    def stats(self) -> dict[str, int]:
        """Counts of what there is, and of what has happened since `clear_stats`."""
        situation, counters = self._situation, self._dispatcher.counters
        happened = ("passes", "started", "backfilled", "denied", "inexact", "ideal", "preempted")
        return {
            "pending_jobs": len(situation.queue.jobs),
            "running_jobs": len(situation.ledger.jobs),
            "reservations": sum([len(book.in_order) for book in situation.books]),
            "advance_reservations": len(situation.calendar.periods),
            "node_types": len(situation.cluster.installed.ranks),
            **{key: counters[key] for key in happened},
            "cache_hits": situation.matcher.cache.stats.hits,
            "cache_misses": situation.matcher.cache.stats.misses,
            "cache_entries": len(situation.matcher.cache),
            "work": situation.meter.done,
        }

    def clear_stats(self) -> None:
        """Start counting afresh."""
        self._dispatcher.counters.clear()
        self._situation.matcher.cache.clear_stats()

    def next_time(self) -> float:
        """When `schedule` next has work if no event comes; minus infinity if it has some now."""
        if self._round or self._decisions or self._inbox or self._questions:
            return -math.inf
        if self._idle_until is None or self._inventory.revision != self._situation.cluster.revision:
            return self._next_round
        return self._idle_until

    def schedule(self, now: float, work: float = SLICE) -> list[Decision]:
        """Do about this much work, and return what was decided."""
        self._situation.now, self._idle_until = now, None
        self._situation.meter.begin_slice(work)
        while True:
            if self._round is None:
                self._round = self._one_round()
            if next(self._round, _ENDED) is not _ENDED:
                break
            self._round = None
            if (following := self._next_round) > now:
                self._idle_until = following
                break
        return self.decided()

    def decided(self) -> list[Decision]:
        """Hand over the decisions so far. `schedule` does that too."""
        decisions = self._decisions.copy()
        self._decisions.clear()
        return decisions

    @property
    def _next_round(self) -> float:
        if self._inbox or self._pass or self._questions or self._has_deferred:
            return -math.inf
        return min(self._next_events, self._next_notes)

    @property
    def _next_events(self) -> float:
        """When there is next an event, a change of the inventory or a timer to apply."""
        if self._inbox:
            return -math.inf
        if self._inventory.revision != self._situation.cluster.revision:
            return self._inventory_retry.until  # until then, a timer's work may not be possible
        return max(self._timers.next_time, self._timers_retry.until)

    @property
    def _next_notes(self) -> float:
        if self._annotator is None:
            return math.inf
        return max(self._annotator.next_time(), self._notes_retry.until)

    @property
    def _has_deferred(self) -> bool:
        return bool(self._situation.turns) and self._timers.lets_passes_run

    def _is_wanted(self) -> bool:
        return self._next_events <= self._situation.now or self._questions.has_urgent

    def _one_round(self) -> Steps[None]:
        situation = self._situation
        if has_questions := bool(self._questions):
            self._questions.admit()
        yield from self._apply_events()
        if self._pass:
            yield from self._continue_pass()
        if not self._pass and self._has_deferred:
            yield from self._serve_deferred()
        if self._has_passed and not self._pass and self._aftermath.has_work:
            yield from self._retrying(self._after_pass, self._timers_retry)
        if has_questions:
            began = situation.meter.done
            yield from self._questions.answer(self._usual_turn)
            # However hard the questions, passes get as much time as they do.
            self._turn = max(self._turn, situation.meter.done - began)
        if self._annotator and not self._pass:
            yield from self._annotate(self._annotator)
        if situation.meter.spend(1):
            yield

    def _after_pass(self) -> Steps[None]:
        while self._has_passed and not self._pass:  # with no job left, a pass is over at once
            self._has_passed = False
            if self._timers.lets_passes_run and (yield from self._aftermath.after_pass()):
                self._begin_pass()

    def _apply_events(self) -> Steps[None]:
        if self._next_events > self._situation.now:
            return
        events, self._inbox = self._inbox, deque()
        if self._inventory.revision != self._situation.cluster.revision:
            yield from self._retrying(self._changes.take_in_inventory, self._inventory_retry)
        while events:
            try:
                yield from events.popleft()
            except Exception as error:
                self._decisions.append(Fault(error))
        yield from self._retrying(self._timers.keep_time, self._timers_retry)
        if self._situation.usage and self._timers.lets_passes_run:
            yield from self._retrying(self._aftermath.before_pass, self._timers_retry)
        if self._pass:
            self._turn = max(self._turn, min(2 * self._turn, _LONGEST_TURN))
        self._situation.turns.granted = None
        self._begin_pass()

    def _retrying(self, work: Callable[[], Steps[None]], retry: Backoff) -> Steps[None]:
        if retry.until <= self._situation.now:
            try:
                yield from work()
                retry.succeeded()
            except Exception as error:
                self._decisions.append(Fault(error))
                retry.failed(self._situation.now)

    def _begin_pass(self) -> None:
        if self._situation.queue.jobs and self._timers.lets_passes_run:
            self._dispatcher.counters["passes"] += 1
            self._pass_on(0)
        else:
            self._end_pass()

    def _pass_on(self, first: int) -> None:
        """Go on to the next lane that has jobs."""
        books = self._situation.books
        book = next((book for book in books[first:] if book.lines.by_policy), None)
        if book:
            self._pass = Pass(self._situation, book)
        elif first and any([book.freed and book.lines.by_policy for book in books]):
            self._begin_pass()  # a later lane has freed something for an earlier one
        else:
            self._end_pass()

    def _end_pass(self) -> None:
        self._pass, self._turn, self._has_passed = None, self._usual_turn, True
        self._situation.turns.pass_ended()
        if self._annotator:
            self._annotator.passed()

    def _continue_pass(self) -> Steps[None]:
        situation, turns = self._situation, self._situation.turns
        turn_ends = situation.meter.done - turns.granted_work + self._turn
        while self._pass and situation.meter.done - turns.granted_work < turn_ends:
            current, action, succeeded = self._pass, None, True
            try:
                action = yield from current.visit()
                if action:
                    succeeded = yield from self._dispatcher.commit(action)
                    if succeeded:
                        yield from current.committed(action)
            except Exception as error:
                self._recover_from(error, action.job if action else current.on_trial)
                continue
            situation.matcher.cache.trim()
            if not succeeded:
                self._pass = None  # the next one begins when the inventory has been taken in
            elif current.over and current.needs_another:
                self._begin_pass()
                if self._next_events <= situation.now:
                    return
            elif current.over:
                self._pass_on(current.book.lane.number + 1)

    def _recover_from(self, error: Exception, job: PendingJob | None) -> None:
        """Refuse the one job that caused an error. With none to blame, wait for the next event."""
        self._decisions.append(Fault(error))
        if job and self._situation.queue.jobs.get(job.id) is job and job.is_queued:
            self._dispatcher.deny(job, f"internal error while placing this job: {error!r}")
            self._begin_pass()
        else:
            self._end_pass()

    def _serve_deferred(self) -> Steps[None]:
        """Give deferred classes a pass each, for one turn."""
        meter = self._situation.meter
        turn_ends = meter.done + self._usual_turn
        while not self._pass and meter.done < turn_ends and self._situation.turns:
            self._situation.turns.grant_next()
            self._begin_pass()
            yield from self._continue_pass()

    def _annotate(self, annotator: Annotator) -> Steps[None]:
        situation = self._situation
        turn_ends = situation.meter.done + self._usual_turn
        while self._next_notes <= situation.now and situation.meter.done < turn_ends:
            yield from self._retrying(annotator.step, self._notes_retry)
            situation.matcher.cache.trim()


_ENDED = object()
