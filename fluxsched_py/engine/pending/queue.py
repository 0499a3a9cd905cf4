"""Pending jobs, in classes by what they ask for, so that a pass looks at classes and not at jobs.

A class that has queued jobs is filed, by its first job, in one of these lines of its lane:

    unjudged -> awake <-> asleep        or: doubtful

While it is awake or asleep it is also `in_turn` for a promise, or else `parked`.
"""

from __future__ import annotations

import math
from typing import Any

from fluxsched_py.config import Config
from fluxsched_py.engine.calendar.calendar import Stay
from fluxsched_py.engine.matching.feasibility import Feasible, Refusal, Verdict
from fluxsched_py.engine.model.ranks import NO_RANKS, RankSet
from fluxsched_py.engine.model.request import Ask
from fluxsched_py.engine.model.work import WorkMeter
from fluxsched_py.engine.pending import need as needs
from fluxsched_py.engine.pending.line import Line
from fluxsched_py.engine.pending.need import Need, NeedKind, Needs
from fluxsched_py.engine.pending.terms import LaneName, Policy, Terms
from fluxsched_py.steps import Steps

MAX_PRIORITY = (1 << 32) - 1
MAX_JOB_ID = (1 << 64) - 1
_JOBS_A_CHUNK = 512


class PendingJob:
    """A job that waits. It is *queued* unless a priority of 0 holds it, or it is preempting."""

    __slots__ = (
        "duration",
        "id",
        "insists_until",
        "job_class",
        "note",
        "order_key",
        "priority",
        "submitted",
        "takeover_due",
        "ticket",
        "user",
        "waited_in_vain",
    )  # fmt: skip

    job_class: JobClass

    def __init__(
        self, jobid: int, duration: float, priority: int, submitted: float, user: int, ticket: Any
    ) -> None:
        self.id, self.submitted, self.user = jobid, submitted, user
        self.duration = duration or math.inf
        self.ticket = ticket  # the driver's own, handed back with each decision
        self.insists_until: float | None = None  # when its `topo.wait` ends, if that is watched
        self.takeover_due: float | None = None  # when the jobs that it waits for are to end
        self.waited_in_vain = False  # for a job that was due to end; it then counts on none again
        self.note: object = None  # what the annotator last told its user
        self.set_priority(priority)

    def set_priority(self, priority: int) -> None:
        """Only while it is in no line."""
        self.priority = max(0, min(priority, MAX_PRIORITY))
        self.order_key = (MAX_PRIORITY - self.priority) * (
            MAX_JOB_ID + 1
        ) + self.id  # lower is first

    @property
    def is_queued(self) -> bool:
        """Whether passes look at it."""
        return bool(self.priority) and self.takeover_due is None

    @property
    def stay(self) -> Stay:
        """The job as the calendar sees it."""
        ask, after = self.job_class.ask, self.job_class.terms.standby_after
        return Stay(self.duration, after, ask.options.reservation, ask.open_ended)

    @property
    def feasible(self) -> Feasible:
        """Its verdict, for callers that know it to be this."""
        verdict = self.job_class.verdict
        assert isinstance(verdict, Feasible)
        return verdict


class JobClass:
    """Jobs that differ only in priority and duration. Only the queue changes it."""

    __slots__ = (
        "arrivals",
        "ask",
        "head_key",
        "insists",
        "jobs",
        "members",
        "need",
        "promise_line",
        "terms",
        "tried_at",
        "try_line",
        "verdict",
        "wait",
    )  # fmt: skip

    def __init__(self, ask: Ask, insists: bool, verdict: Verdict | None, terms: Terms) -> None:
        self.ask, self.insists, self.verdict, self.terms = ask, insists, verdict, terms
        self.jobs: Line[PendingJob, float] = Line(min, _JOBS_A_CHUNK)  # marked by duration
        self.members = 0  # held jobs included
        self.arrivals = 0  # its jobs that are yet to be counted in the demand
        self.wait = _wait(verdict)  # the `topo.wait` for which its jobs are watched
        self.head_key = 0  # the place of its first job, as its two lines know it
        self.try_line: Line[JobClass, Any] | None = None
        self.promise_line: Line[JobClass, RankSet] | None = None
        self.need: Need | None = None  # while it is asleep
        self.tried_at = 0  # the generation of freed resources in which it was last tried

    @property
    def head(self) -> PendingJob:
        """Its first queued job."""
        job = self.jobs.first()
        assert job
        return job

    @property
    def eligible_ranks(self) -> RankSet:
        """Where its jobs could run, as far as that is known."""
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


class Lane:
    """The lines of the classes that compete by priority."""

    def __init__(self, name: LaneName) -> None:
        self.name = name
        self.unjudged: Line[JobClass, RankSet] = Line(RankSet.union)
        self.doubtful: Line[JobClass, RankSet] = Line(RankSet.union)  # until topologies come in
        self.asleep: dict[NeedKind, Line[JobClass, Needs]] = {}  # until their need may be met
        self.parked: Line[JobClass, RankSet] = Line(RankSet.union)  # need what they cannot have
        self.by_policy: dict[Policy, PolicyLines] = {}  # empty if the lane has no job

    def join(self, policy: Policy) -> None:
        """Count one more class."""
        if policy not in self.by_policy:
            self.by_policy[policy] = PolicyLines()
        self.by_policy[policy].classes += 1

    def leave(self, policy: Policy) -> None:
        """Count one fewer."""
        self.by_policy[policy].classes -= 1
        if not self.by_policy[policy].classes:
            del self.by_policy[policy]


class Queue:
    """All pending jobs."""

    def __init__(self, meter: WorkMeter) -> None:
        self._meter = meter
        self.jobs: dict[int, PendingJob] = {}
        self.classes: dict[tuple[Ask, bool], JobClass] = {}
        self.inside: dict[str, dict[PendingJob, None]] = {}  # by their advance reservation
        self.lanes = [Lane(name) for name in LaneName]
        self.insisting: Line[PendingJob, float] = Line(min, _JOBS_A_CHUNK)  # by the end of it

    def add(
        self, job: PendingJob, ask: Ask, insists: bool, known: Verdict | None, config: Config
    ) -> None:
        """Take a job in. `known` is the verdict on its ask, if that is at hand."""
        job_class = self.classes.get((ask, insists))
        if job_class is None:
            verdict, terms = known if isinstance(known, Feasible) else None, Terms.of(ask, config)
            job_class = self.classes[ask, insists] = JobClass(ask, insists, verdict, terms)
            self.lanes[terms.lane].join(terms.policy)
        job.job_class = job_class
        job_class.members += 1
        job_class.arrivals += 1
        self.jobs[job.id] = job
        if ask.options.reservation:
            self.inside.setdefault(ask.options.reservation, {})[job] = None
        self._enqueue(job)

    def take_arrivals(self, job_class: JobClass) -> int:
        """How many jobs have joined a class since this was last asked."""
        arrivals, job_class.arrivals = job_class.arrivals, 0
        return arrivals

    def remove(self, job: PendingJob) -> None:
        """Take a job out, and its class too if it was the last."""
        job_class = job.job_class
        self._dequeue(job)
        del self.jobs[job.id]
        name = job_class.ask.options.reservation
        if name:
            del self.inside[name][job]
            if not self.inside[name]:
                del self.inside[name]
        job_class.members -= 1
        if not job_class.members:
            del self.classes[job_class.ask, job_class.insists]
            self.lanes[job_class.terms.lane].leave(job_class.terms.policy)

    def prioritize(self, job: PendingJob, priority: int) -> None:
        """Move a job, hold it or release it."""
        self._dequeue(job)
        job.set_priority(priority)
        self._enqueue(job)

    def set_aside(self, job: PendingJob, until: float | None) -> None:
        """Keep a job out of passes while it preempts; with None, queue it again."""
        self._dequeue(job)
        job.takeover_due = until
        self._enqueue(job)

    def set_terms(self, job_class: JobClass, terms: Terms) -> None:
        """Move a class whose jobs have no promises to another lane or policy."""
        self._file(job_class, None, None)
        self.lanes[job_class.terms.lane].leave(job_class.terms.policy)
        job_class.terms = terms
        self.lanes[job_class.terms.lane].join(terms.policy)
        self.wake(job_class)

    def _enqueue(self, job: PendingJob) -> None:
        job_class = job.job_class
        if job.is_queued:
            job_class.jobs.add(job.order_key, job, job.duration)
            if job_class.wait is not None:
                self._watch(job, job_class.wait)
            self.wake(job_class)

    def _dequeue(self, job: PendingJob) -> None:
        job_class = job.job_class
        if job.is_queued:
            job_class.jobs.remove(job.order_key)
            if job.insists_until is not None:
                self._watch(job, None)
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
        for job in self.jobs.values():
            job.submitted += seconds
            if job.insists_until is not None:
                self._watch(job, job.job_class.wait)
            if self._meter.spend(2):
                yield

    @property
    def next_wait_ends(self) -> float:
        """When the next job stops insisting on its locality."""
        job = self.insisting.first()
        return math.inf if job is None or job.insists_until is None else job.insists_until

    def adopt(self, job_class: JobClass, verdict: Verdict) -> Steps[None]:
        """Give a class its verdict."""
        job_class.verdict = verdict
        self.wake(job_class)
        if job_class.wait != _wait(verdict):
            job_class.wait = _wait(verdict)
            for job in job_class.jobs:
                self._watch(job, job_class.wait)
                if self._meter.spend(4):
                    yield

    def doubt(self, job_class: JobClass) -> None:
        """Have a class judged again."""
        job_class.verdict = None
        self.wake(job_class)

    def wake(self, job_class: JobClass) -> None:
        """Have the next pass look at a class."""
        lane = self.lanes[job_class.terms.lane]
        if job_class.verdict is None:
            self._file(job_class, lane.unjudged, None)
        elif isinstance(job_class.verdict, Refusal):
            self._file(job_class, lane.doubtful, None)
        else:
            lines = lane.by_policy[job_class.terms.policy]
            promise_line = (
                lines.in_turn if job_class.promise_line is None else job_class.promise_line
            )
            self._file(job_class, lines.awake, promise_line)

    def put_to_sleep(self, job_class: JobClass, tried_at: int) -> None:
        """None of its jobs can start now."""
        lane = self.lanes[job_class.terms.lane]
        # Inside a reservation, a job may be given less time than it asks for.
        shortest = 0.0 if lane.name is LaneName.INSIDE else job_class.jobs.combined()
        need = needs.need_of(job_class.head.feasible, shortest)
        job_class.need, job_class.tried_at = need, tried_at
        if need.kind not in lane.asleep:
            lane.asleep[need.kind] = Line(needs.least)
        self._file(job_class, lane.asleep[need.kind], job_class.promise_line)

    def park(self, job_class: JobClass, parked: bool) -> None:
        """Say whether a class needs what is down or reserved. If so, it blocks nobody."""
        lane = self.lanes[job_class.terms.lane]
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
        sleepers = self.lanes[job_class.terms.lane].asleep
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
        if need and not asleep:
            job_class.need = None
            if not sleepers[need.kind]:
                del sleepers[need.kind]
        job_class.head_key, job_class.try_line, job_class.promise_line = key, try_line, promise_line
