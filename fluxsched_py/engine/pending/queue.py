"""Pending jobs, in classes by what they ask for, so that a pass looks at classes and not at jobs.

A class that has queued jobs is filed, by its first job, in one of these lines of its lane:

    unjudged -> awake <-> asleep        or: doubtful, deferred

Once it is known that its jobs could run, it is also `in_turn` for a promise, or else `parked`.

A class that is over its quota is in its account's line. It is then in no other if it is *shelved*.
"""

from __future__ import annotations

import enum
import math
from typing import Any, Optional

from fluxsched_py.config import Config
from fluxsched_py.engine.calendar.calendar import Stay
from fluxsched_py.engine.matching.feasibility import Feasible, Refusal, Verdict
from fluxsched_py.engine.model.member import Member
from fluxsched_py.engine.model.ranks import NO_RANKS, RankSet
from fluxsched_py.engine.model.request import Ask
from fluxsched_py.engine.model.succession import Succession
from fluxsched_py.engine.model.work import WorkMeter
from fluxsched_py.engine.pending import need as needs
from fluxsched_py.engine.pending.line import Line
from fluxsched_py.engine.pending.need import Need, NeedKind, Needs
from fluxsched_py.engine.pending.order import Cohort, ShortFirst, band
from fluxsched_py.engine.pending.terms import LANES, Policy, Terms
from fluxsched_py.steps import Steps

MAX_PRIORITY = (1 << 32) - 1
_ID_BITS, _SIZE_BITS = 64, 32
MAX_JOB_ID = (1 << _ID_BITS) - 1
_JOBS_A_CHUNK = 512

ClassKey = tuple[Ask, bool, Optional[Succession], Optional[Member], int]


class JobState(enum.Enum):
    """What a pending job waits for. Only the queue changes it."""

    QUEUED = enum.auto()  # for its turn and for resources; passes look only at these jobs
    HELD = enum.auto()  # for a priority above 0
    TAKING_OVER = enum.auto()  # for the jobs in its placement to leave


class PendingJob:
    """A job that has no resources yet."""

    __slots__ = (
        "bank", "cohort", "duration", "id", "insists_until", "is_front", "job_class", "limit",
        "note", "order_key", "overdue_at", "priority", "size", "start_by", "state", "submitted",
        "succession", "takeover_due", "ticket", "user", "waited_in_vain",
    )  # fmt: skip

    job_class: JobClass

    def __init__(
        self,
        jobid: int,
        duration: float,
        priority: int,
        submitted: float,
        user: int,
        ticket: Any,
        succession: Succession | None = None,
        bank: str = "",
    ) -> None:
        self.id, self.submitted, self.user = jobid, submitted, user
        self.succession, self.bank = succession, bank
        # What it asks for, and the least that it can start with, which is all that a pass goes by.
        self.limit = self.duration = duration or math.inf
        self.start_by = math.inf  # when its `topo.start-within` ends
        # These four are for the order `short-first`. A size of 0 says that it is not in use.
        self.size, self.is_front, self.overdue_at = 0, False, math.inf
        self.cohort: Cohort | None = None
        self.ticket = ticket  # the driver's own, handed back with each decision
        self.insists_until: float | None = None  # when its `topo.wait` ends, if that is watched
        self.takeover_due: float | None = None  # while it takes over, when its victims are to end
        self.waited_in_vain = False  # for a job that was due to end; it then counts on none again
        self.note: object = None  # what the annotator last told its user
        self._set_priority(priority)
        self.state = JobState.QUEUED if self.priority else JobState.HELD

    def _set_priority(self, priority: int) -> None:
        self.priority = max(0, min(priority, MAX_PRIORITY))
        heir = self.succession
        place = self.id if heir is None else 0 if heir.goes_first else heir.place
        turn = MAX_PRIORITY - self.priority
        if self.size:
            size = 0 if not place else 1 if self.is_front else self.size
            turn = ((MAX_PRIORITY - band(self.priority)) << _SIZE_BITS | size) << _SIZE_BITS | turn
        # Lower is first. The id comes last, so that no two jobs can have one key.
        self.order_key = (turn << _ID_BITS | place) << _ID_BITS | self.id

    def take_on(self, ask: Ask, order: ShortFirst | None) -> None:
        """Set what follows from the job's ask and from the order. The job must be in no line."""
        least, within = ask.options.min_time, ask.options.start_within
        self.duration = min(self.limit, least) if least else self.limit
        self.start_by = math.inf if within is None else self.submitted + within
        if order or self.size:
            self.size, patience = order.measure(self, ask) if order else (0, math.inf)
            since = self.succession.submitted if self.succession else self.submitted
            self.is_front, self.overdue_at = False, since + patience
            self._set_priority(self.priority)

    @property
    def is_queued(self) -> bool:
        """Whether passes look at this job."""
        return self.state is JobState.QUEUED

    @property
    def stay(self) -> Stay:
        """The job as the calendar sees it."""
        ask, after = self.job_class.ask, self.job_class.terms.standby_after
        return Stay(self.duration, after, ask.options.reservation, ask.open_ended)

    @property
    def feasible(self) -> Feasible:
        """The verdict on the job, for callers that know that it could run."""
        verdict = self.job_class.verdict
        assert isinstance(verdict, Feasible)
        return verdict


class Effort:
    """The work that visits to a class have taken and started nothing. Only `Turns` changes it."""

    __slots__ = ("given_up_at", "is_waiting", "last", "renewal", "used")

    def __init__(self) -> None:
        self.used = self.renewal = 0  # in all, and since which renewal of the allowance
        self.last = 0  # by the last visit
        self.given_up_at = 0  # the most by one that was dropped, since one was last completed
        self.is_waiting = False  # for a turn of its own


class JobClass:
    """Jobs that differ only in priority and duration. Only the queue changes it."""

    __slots__ = (
        "alone", "arrivals", "ask", "effort", "head_key", "insists", "is_over_quota", "jobs",
        "member", "members", "need", "promise_line", "quota_line", "room_needed", "succession",
        "tariff", "terms", "tried_at", "try_line", "verdict", "wait",
    )  # fmt: skip

    def __init__(self, ask: Ask, insists: bool, verdict: Verdict | None, terms: Terms) -> None:
        self.ask, self.insists, self.verdict, self.terms = ask, insists, verdict, terms
        self.succession: Succession | None = None  # a restarted job is in a class of its own
        self.member: Member | None = None  # whose jobs they all are, if the site has quotas
        self.alone = 0  # the id of its one job, if that has left its class to take over
        self.tariff: Any = None  # what `quota` has worked out from its verdict
        self.quota_line: Line[JobClass, int] | None = None  # of the account that it waits for
        self.room_needed = 0  # its mark there
        self.is_over_quota = False  # its first job was, when last examined
        self.jobs: Line[PendingJob, float] = Line(min, _JOBS_A_CHUNK)  # marked by duration
        self.members = 0  # held jobs included
        self.arrivals = 0  # its jobs that are yet to be counted in the demand
        self.wait = _wait(verdict)  # the `topo.wait` for which its jobs are watched
        self.head_key = 0  # the order key of its first job, as its two lines know it
        self.try_line: Line[JobClass, Any] | None = None
        self.promise_line: Line[JobClass, RankSet] | None = None
        self.need: Need | None = None  # while it is asleep
        self.effort = Effort()
        self.tried_at = 0  # the generation of freed resources in which it was last tried

    @property
    def key(self) -> ClassKey:
        """What all its jobs have in common."""
        return self.ask, self.insists, self.succession, self.member, self.alone

    @property
    def head(self) -> PendingJob:
        """The first queued job of the class."""
        job = self.jobs.first()
        assert job
        return job

    @property
    def eligible_ranks(self) -> RankSet:
        """Where the jobs of the class could run, as far as that is known."""
        return self.verdict.eligible_ranks if isinstance(self.verdict, Feasible) else NO_RANKS


def _wait(verdict: Verdict | None) -> float | None:
    return verdict.request.wait if verdict and verdict.request else None


class PolicyLines:
    """The lines that a lane has for each `queue-policy`, since a pass searches them differently."""

    __slots__ = ("awake", "classes", "in_turn")

    def __init__(self) -> None:
        self.awake: Line[JobClass, RankSet] = Line(RankSet.union)  # worth a try
        self.in_turn: Line[JobClass, RankSet] = Line(RankSet.union)
        self.classes = 0  # that have the policy, in whichever line


class LaneLines:
    """The lines in which the classes of one lane are filed."""

    def __init__(self) -> None:
        self.unjudged: Line[JobClass, RankSet] = Line(RankSet.union)
        self.doubtful: Line[JobClass, RankSet] = Line(RankSet.union)  # until topologies come in
        self.deferred: Line[JobClass, RankSet] = Line(RankSet.union)  # too dear for this pass
        self.asleep: dict[NeedKind, Line[JobClass, Needs]] = {}  # until their need may be met
        self.parked: Line[JobClass, RankSet] = Line(RankSet.union)  # need what they cannot have
        self.by_policy: dict[Policy, PolicyLines] = {}  # empty if the lane has no job

    def join(self, policy: Policy) -> None:
        """Count one more class that has a policy."""
        if policy not in self.by_policy:
            self.by_policy[policy] = PolicyLines()
        self.by_policy[policy].classes += 1

    def leave(self, policy: Policy) -> None:
        """Count one class fewer that has a policy."""
        self.by_policy[policy].classes -= 1
        if not self.by_policy[policy].classes:
            del self.by_policy[policy]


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
        self.insisting: Line[PendingJob, float] = Line(min, _JOBS_A_CHUNK)  # by the end of it
        self.order: ShortFirst | None = None
        self.deadlines: Line[PendingJob, float] = Line(min, _JOBS_A_CHUNK)  # by `start_by`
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
        job._set_priority(priority)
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
                job._set_priority(priority)
            jobs.refill(sorted([(job.order_key, job, job.duration) for job in jobs]))
            self._meter.spend(2 * len(jobs))
        else:
            for job, priority in changes.items():
                jobs.remove(job.order_key)
                job._set_priority(priority)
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
        self.deadlines, self.expired = Line(min, _JOBS_A_CHUNK), {}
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
            job._set_priority(job.priority)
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
        if job_class.wait != _wait(verdict):
            job_class.wait = _wait(verdict)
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
