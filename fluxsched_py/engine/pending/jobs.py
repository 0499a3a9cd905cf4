"""A pending job, and the class of those that ask for the same."""

from __future__ import annotations

import enum
import math
from typing import Any, Optional

from fluxsched_py.engine.calendar.calendar import Stay
from fluxsched_py.engine.matching.feasibility import Feasible, Verdict
from fluxsched_py.engine.model.member import Member
from fluxsched_py.engine.model.ranks import NO_RANKS, RankSet
from fluxsched_py.engine.model.request import Ask
from fluxsched_py.engine.model.succession import Succession
from fluxsched_py.engine.pending.line import Line
from fluxsched_py.engine.pending.need import Need
from fluxsched_py.engine.pending.order import Cohort, ShortFirst, band
from fluxsched_py.engine.pending.terms import Terms

MAX_PRIORITY = (1 << 32) - 1
_ID_BITS, _SIZE_BITS = 64, 32
MAX_JOB_ID = (1 << _ID_BITS) - 1
JOBS_A_CHUNK = 512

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
        self.set_priority(priority)
        self.state = JobState.QUEUED if self.priority else JobState.HELD

    def set_priority(self, priority: int) -> None:
        """Work out the order key anew. The job must be in no line."""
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
            self.set_priority(self.priority)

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
        self.jobs: Line[PendingJob, float] = Line(min, JOBS_A_CHUNK)  # marked by duration
        self.members = 0  # held jobs included
        self.arrivals = 0  # its jobs that are yet to be counted in the demand
        self.wait = wait_of(verdict)  # the `topo.wait` for which its jobs are watched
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


def wait_of(verdict: Verdict | None) -> float | None:
    """The `topo.wait` of the jobs that have a verdict."""
    return verdict.request.wait if verdict and verdict.request else None
