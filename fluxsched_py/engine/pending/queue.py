"""Pending jobs, in classes by what they ask for, so that a pass looks at classes and not at jobs.

A class that has queued jobs is filed, by its first job, in one of these lines of its lane:

    unjudged -> awake <-> asleep        or: doubtful, deferred

Once it is known that its jobs could run, it is also `in_turn` for a promise, or else `parked`.

A class that is over its quota is in its account's line. It is then in no other if it is *shelved*.
"""

from __future__ import annotations

import math
from typing import Any

from fluxsched_py.config import Config
from fluxsched_py.engine.matching.feasibility import Feasible, Refusal, Verdict
from fluxsched_py.engine.model.member import Member
from fluxsched_py.engine.model.ranks import RankSet
from fluxsched_py.engine.model.request import Ask
from fluxsched_py.engine.model.work import WorkMeter
from fluxsched_py.engine.pending import need as needs
from fluxsched_py.engine.pending.jobs import (
    JOBS_A_CHUNK,
    ClassKey,
    JobClass,
    JobState,
    PendingJob,
    wait_of,
)
from fluxsched_py.engine.pending.lanes import LaneLines
from fluxsched_py.engine.pending.line import Line
from fluxsched_py.engine.pending.order import ShortFirst
from fluxsched_py.engine.pending.terms import LANES, Terms
from fluxsched_py.steps import Steps


class Queue:
    """All pending jobs."""

    def __init__(self, meter: WorkMeter) -> None:
        self._meter = meter
        self.jobs: dict[int, PendingJob] = {}
        self.classes: dict[ClassKey, JobClass] = {}
        self.successors: dict[JobClass, None] = {}  # the classes of restarted jobs
        self.of_member: dict[Member, dict[JobClass, None]] = {}
        self.inside: dict[str, dict[PendingJob, None]] = {}  # by their advance reservation
        self.lanes = [LaneLines() for _ in LANES]
        self.insisting: Line[PendingJob, float] = Line(min, JOBS_A_CHUNK)  # by the end of it
        self.order: ShortFirst | None = None
        self.deadlines: Line[PendingJob, float] = Line(min, JOBS_A_CHUNK)  # by `start_by`
        self.expired: dict[PendingJob, None] = {}  # past that; they get one more pass

    def add(
        self, job: PendingJob, ask: Ask, insists: bool, known: Verdict | None, config: Config
    ) -> None:
        """Take a job in. `known` is the verdict on its ask, if that is at hand."""
        member = Member(job.user, job.bank, ask.options.quota) if config.quotas else None
        key = (ask, insists, job.succession, member, 0)
        job_class = self.classes.get(key)
        if job_class is None:
            is_plain = isinstance(known, Feasible) and not (job.succession or member)
            job_class = JobClass(ask, insists, known if is_plain else None, Terms.of(ask, config))
            job_class.succession, job_class.member = job.succession, member
            self._open(job_class)
        job.take_on(ask, self.order)
        self._join(job, job_class)

    def _open(self, job_class: JobClass) -> None:
        self.classes[job_class.key] = job_class
        self.lines_of(job_class).join(job_class.terms.policy)
        if job_class.succession:
            self.successors[job_class] = None
        if job_class.member:
            self.of_member.setdefault(job_class.member, {})[job_class] = None

    def _join(self, job: PendingJob, job_class: JobClass) -> None:
        job.job_class = job_class
        job_class.members += 1
        job_class.arrivals += 1
        self.jobs[job.id] = job
        if job.start_by < math.inf:
            self.deadlines.add((job.start_by, job.id), job, job.start_by)
        if name := job_class.ask.options.reservation:
            self.inside.setdefault(name, {})[job] = None
        self._enqueue(job)

    def lines_of(self, job_class: JobClass) -> LaneLines:
        """The lines of a class's lane."""
        return self.lanes[job_class.terms.lane.number]

    def take_arrivals(self, job_class: JobClass) -> int:
        """How many jobs have joined a class since this was last asked."""
        arrivals, job_class.arrivals = job_class.arrivals, 0
        return arrivals

    def remove(self, job: PendingJob) -> None:
        """Take a job out, and its class too if it was the last."""
        job_class = job.job_class
        self._dequeue(job)
        del self.jobs[job.id]
        if job in self.expired:
            del self.expired[job]
        elif job.start_by < math.inf:
            self.deadlines.remove((job.start_by, job.id))
        name = job_class.ask.options.reservation
        if name:
            del self.inside[name][job]
            if not self.inside[name]:
                del self.inside[name]
        job_class.members -= 1
        if not job_class.members:
            del self.classes[job_class.key]
            self.successors.pop(job_class, None)
            if job_class.member:
                del self.of_member[job_class.member][job_class]
                if not self.of_member[job_class.member]:
                    del self.of_member[job_class.member]
            self.lines_of(job_class).leave(job_class.terms.policy)

    def prioritize(self, job: PendingJob, priority: int) -> None:
        """Move a job, hold it or release it. One that is taking over may not be held."""
        self._dequeue(job)
        job.is_front = False
        job.set_priority(priority)
        if job.state is not JobState.TAKING_OVER:
            job.state = JobState.QUEUED if job.priority else JobState.HELD
        self._enqueue(job)

    def prioritize_in_class(
        self, job_class: JobClass, changes: dict[PendingJob, int]
    ) -> Steps[None]:
        """Give some queued jobs of a class new priorities above 0. It is not woken."""
        jobs = job_class.jobs
        if len(jobs) <= min(4 * len(changes), self._meter.slice):
            for job, priority in changes.items():
                job.set_priority(priority)
            jobs.refill(sorted([(job.order_key, job, job.duration) for job in jobs]))
            self._meter.spend(2 * len(jobs))
        else:
            for job, priority in changes.items():
                jobs.remove(job.order_key)
                job.set_priority(priority)
                jobs.add(job.order_key, job, job.duration)
                if self._meter.spend(5):
                    yield
        self._file(job_class, job_class.try_line, job_class.promise_line)

    def begin_takeover(self, job: PendingJob, due: float) -> None:
        """Keep a queued job out of passes while its victims leave.

        Under a quota it gets a class of its own, since the rest of its class may have to borrow.
        """
        if (old := job.job_class).member:
            own = JobClass(old.ask, old.insists, old.verdict, old.terms)
            own.succession, own.member, own.tariff = old.succession, old.member, old.tariff
            own.alone = job.id
            self.remove(job)
            self._open(own)
            self._join(job, own)
            own.arrivals = 0
        self._dequeue(job)
        job.state, job.takeover_due = JobState.TAKING_OVER, due

    def drop_takeover(self, job: PendingJob) -> None:
        """Queue a job again that was taking over."""
        job.state, job.takeover_due = JobState.QUEUED, None
        self._enqueue(job)

    def set_terms(self, job_class: JobClass, terms: Terms) -> None:
        """Move a class whose jobs have no promises to another lane or policy."""
        self._file(job_class, None, None)
        self.lines_of(job_class).leave(job_class.terms.policy)
        job_class.terms = terms
        self.lines_of(job_class).join(terms.policy)
        self.wake(job_class)

    def _enqueue(self, job: PendingJob) -> None:
        job_class = job.job_class
        if job.is_queued:
            job_class.jobs.add(job.order_key, job, job.duration)
            if job_class.wait is not None:
                self._watch(job, job_class.wait)
            if self.order:
                self.order.add(job)
            self.wake(job_class)

    def _dequeue(self, job: PendingJob) -> None:
        job_class = job.job_class
        if job.is_queued:
            job_class.jobs.remove(job.order_key)
            if job.insists_until is not None:
                self._watch(job, None)
            if self.order:
                self.order.remove(job)
            if job.order_key == job_class.head_key:
                self._file(job_class, job_class.try_line, job_class.promise_line)

    def _watch(self, job: PendingJob, wait: float | None) -> None:
        if job.insists_until is not None:
            self.insisting.remove((job.insists_until, job.id))
        job.insists_until = None if wait is None else job.submitted + wait
        if job.insists_until is not None:
            self.insisting.add((job.insists_until, job.id), job, job.insists_until)

    def shift_times(self, seconds: float) -> Steps[None]:
        """Move each job's time of submission, as the clock has been moved."""
        self.deadlines, self.expired = Line(min, JOBS_A_CHUNK), {}
        for job in self.jobs.values():
            job.submitted += seconds
            job.start_by += seconds
            if job.start_by < math.inf:
                self.deadlines.add((job.start_by, job.id), job, job.start_by)
            if job.insists_until is not None:
                self._watch(job, job.job_class.wait)
            if self._meter.spend(4):
                yield
        if self.order:
            yield from self.set_order(self.order)

    def set_order(self, order: ShortFirst | None) -> Steps[None]:
        """Sort all jobs by an order. The books must then `reorder` their promises."""
        old = self.order
        for job in self.jobs.values():
            self.order = old
            self._dequeue(job)
            self.order = order
            job.take_on(job.job_class.ask, order)
            self._enqueue(job)
            if self._meter.spend(30):
                yield
        self.order = order

    @property
    def next_overdue(self) -> float:
        """When the next job is to come to the front of its band."""
        job = self.order.next_overdue if self.order else None
        return job.overdue_at if job else math.inf

    @property
    def next_timer(self) -> float:
        """When a job next stops insisting, comes to the front, or is past its `start_by`."""
        first = self.deadlines.first()
        return min(self.next_wait_ends, self.next_overdue, first.start_by if first else math.inf)

    def keep_time(self, now: float) -> Steps[list[PendingJob]]:
        """Note the jobs that are past their `start_by`. Returns those brought to the front."""
        while (job := self.deadlines.first()) and job.start_by <= now:
            self.deadlines.remove((job.start_by, job.id))
            self.expired[job] = None
            if self._meter.spend(3):
                yield
        fronts = []
        while self.order and (job := self.order.next_overdue) and job.overdue_at <= now:
            self._dequeue(job)
            job.is_front = True
            job.set_priority(job.priority)
            self._enqueue(job)
            if not job.job_class.is_over_quota:
                self.order.lead(job)
            else:  # it blocks nobody, so the next may come at once
                self.order.remove(job)
            fronts.append(job)
            if self._meter.spend(30):
                yield
        return fronts

    @property
    def next_wait_ends(self) -> float:
        """When the next job stops insisting on its locality."""
        job = self.insisting.first()
        return math.inf if job is None or job.insists_until is None else job.insists_until

    def adopt(self, job_class: JobClass, verdict: Verdict) -> Steps[None]:
        """Give a class its verdict."""
        job_class.verdict, job_class.tariff = verdict, None
        self.wake(job_class)
        if job_class.wait != wait_of(verdict):
            job_class.wait = wait_of(verdict)
            for job in job_class.jobs:
                self._watch(job, job_class.wait)
                if self._meter.spend(4):
                    yield

    def doubt(self, job_class: JobClass) -> None:
        """Have a class judged again."""
        job_class.verdict = job_class.tariff = None
        self.wake(job_class)

    def narrow(self, job_class: JobClass, verdict: Feasible) -> None:
        """Give a class the verdict that its quota leaves it, and have it tried with that."""
        if job_class.verdict is not verdict and job_class.verdict != verdict:
            self._file(job_class, None, None)
            job_class.verdict = verdict
            self.wake(job_class)

    def shelve(self, job_class: JobClass) -> None:
        """Have passes know nothing of a class until it is woken."""
        self._file(job_class, None, None)

    def wait_for_room(
        self,
        job_class: JobClass,
        line: Line[JobClass, int] | None,
        room: int = 0,
        is_over: bool = False,
    ) -> None:
        """File a class in the line of an account, or in none. If not over, it wants more choice."""
        job_class.is_over_quota = is_over
        if line is not job_class.quota_line or room != job_class.room_needed:
            if job_class.quota_line is not None:
                job_class.quota_line.remove(job_class.head_key)
            job_class.quota_line, job_class.room_needed = line, room
            if line is not None:
                line.add(job_class.head_key, job_class, room)

    def wake(self, job_class: JobClass) -> None:
        """Have the next pass look at a class."""
        lane = self.lines_of(job_class)
        if job_class.verdict is None:
            self._file(job_class, lane.unjudged, None)
        elif isinstance(job_class.verdict, Refusal):
            self._file(job_class, lane.doubtful, None)
        else:
            lines = lane.by_policy[job_class.terms.policy]
            promise_line = (
                lines.in_turn if job_class.promise_line is None else job_class.promise_line
            )
            self._file(job_class, lines.awake, None if job_class.terms.borrows else promise_line)

    def put_to_sleep(self, job_class: JobClass, tried_at: int) -> None:
        """Leave a class alone until its need may be met. None of its jobs can start now."""
        lane = self.lines_of(job_class)
        # Inside a reservation, a job may be given less time than it asks for.
        shortest = 0.0 if job_class.terms.lane.is_inside else job_class.jobs.combined()
        need = needs.need_of(job_class.head.feasible, shortest)
        job_class.need, job_class.tried_at = need, tried_at
        if need.kind not in lane.asleep:
            lane.asleep[need.kind] = Line(needs.least)
        self._file(job_class, lane.asleep[need.kind], job_class.promise_line)

    def defer(self, job_class: JobClass) -> None:
        """Have passes go by a class, which is neither judged nor tried until it is woken."""
        self._file(job_class, self.lines_of(job_class).deferred, job_class.promise_line)

    def is_deferred(self, job_class: JobClass) -> bool:
        """Whether a class has been deferred, and not woken since."""
        return job_class.try_line is self.lines_of(job_class).deferred

    def park(self, job_class: JobClass, parked: bool) -> None:
        """Say whether a class needs what is down or reserved. If so, it blocks nobody."""
        lane = self.lines_of(job_class)
        promise_line = lane.parked if parked else lane.by_policy[job_class.terms.policy].in_turn
        self._file(job_class, job_class.try_line, promise_line)

    def _file(
        self,
        job_class: JobClass,
        try_line: Line[JobClass, Any] | None,
        promise_line: Line[JobClass, RankSet] | None,
    ) -> None:
        head, old_key, old_try_line = job_class.jobs.first(), job_class.head_key, job_class.try_line
        key = head.order_key if head else old_key
        if head is None:
            try_line = promise_line = None
        need, ranks = job_class.need, job_class.eligible_ranks
        sleepers = self.lines_of(job_class).asleep
        asleep = need is not None and try_line is sleepers[need.kind]
        for old, new, mark in (
            (old_try_line, try_line, (need,) if asleep else ranks),
            (job_class.promise_line, promise_line, ranks),
        ):
            if old is not new or old_key != key:
                if old is not None:
                    old.remove(old_key)
                if new is not None:
                    new.add(key, job_class, mark)  # type: ignore[arg-type]
        if job_class.quota_line is not None and (head is None or key != old_key):
            job_class.quota_line.remove(old_key)
            if head:
                job_class.quota_line.add(key, job_class, job_class.room_needed)
            else:
                job_class.quota_line = None
        if need and not asleep:
            job_class.need = None
            if not sleepers[need.kind]:
                del sleepers[need.kind]
        job_class.head_key, job_class.try_line, job_class.promise_line = key, try_line, promise_line
