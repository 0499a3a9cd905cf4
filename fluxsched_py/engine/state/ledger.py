"""Jobs that hold resources, and when they are expected to end."""

from __future__ import annotations

import bisect
import math
from typing import NamedTuple

from fluxsched_py.engine.model.load import Load, add, subtract
from fluxsched_py.engine.model.ranks import Positions, RankSet, ranks_at
from fluxsched_py.engine.model.request import PoolAmounts
from fluxsched_py.engine.model.work import WorkMeter
from fluxsched_py.engine.state.view import View
from fluxsched_py.steps import Steps


class ExpectedEnd(NamedTuple):
    """When a job is expected to end. In their order, jobs with no limit come last, oldest first."""

    time: float
    job: int


class Holding(NamedTuple):
    """Nodes of one block on which a job has the same grant."""

    block: int
    positions: Positions
    grant: Load

    @property
    def ranks(self) -> list[int]:
        """The ranks of these nodes, ascending."""
        return ranks_at(self.block, self.positions)


def ranks_held(holdings: list[Holding]) -> RankSet:
    """The ranks of some holdings."""
    return RankSet.from_blocks([(holding.block, holding.positions) for holding in holdings])


class RunTerms(NamedTuple):
    """The terms on which a job has its resources."""

    started: float = 0.0
    preemptible_after: float | None = None
    reservation: str = ""  # that it runs inside
    standby: bool = False  # it started as a standby job, and so may be on reserved nodes
    bank: str = ""  # this and the next decide its quota, with its user
    chosen: str = ""
    borrowed: bool = False  # it is preemptible only because it is over that quota
    limit: float = 0.0  # what it asked for, if it was started with less; infinity is no limit

    @property
    def preemptible_at(self) -> float:
        """From when on it may be ended for another job, if the site preempts."""
        after = self.preemptible_after
        return math.inf if after is None else self.started + after


class LateStart(NamedTuple):
    """The delay of a job by a prolog. If it is much of the limit, Flux extends the job by it."""

    granted: float  # the expiration in R
    delay: float
    tolerance: float  # the part of its limit that a job must put up with losing

    def expiration(self, started: float) -> float:
        """When Flux really ends the job. As in R, 0 is never."""
        is_much = self.granted and self.delay > self.tolerance * (self.granted - started)
        return self.granted + self.delay if is_much else self.granted


class RunningJob:
    """A job that holds resources. Only the ledger changes it."""

    __slots__ = (
        "cut_off", "end", "expiration", "grants", "holdings", "id", "late_start", "over_at",
        "pools", "terms", "user",
    )  # fmt: skip

    def __init__(
        self,
        jobid: int,
        user: int,
        holdings: list[Holding],
        pools: PoolAmounts,
        expiration: float,
        terms: RunTerms,
    ) -> None:
        self.id, self.user, self.holdings, self.pools = jobid, user, holdings, pools
        self.expiration, self.terms = expiration, terms  # the first as in R, where 0 is none
        self.cut_off = math.inf  # when it is to be preempted
        self.over_at: float | None = None  # when its tasks ended, if it only cleans up now
        self.late_start: LateStart | None = None
        self.end = ExpectedEnd(math.inf, jobid)
        self.grants: dict[int, Load] = {}  # by rank

    @property
    def due(self) -> float:
        """When the job should give everything back."""
        over_at = math.inf if self.over_at is None else self.over_at
        return min(self.expiration or math.inf, self.cut_off, over_at)

    def copy(self) -> RunningJob:
        """A copy of the job to enter in another ledger."""
        twin = RunningJob(
            self.id, self.user, self.holdings, self.pools, self.expiration, self.terms
        )
        twin.cut_off, twin.over_at = self.cut_off, self.over_at
        return twin


class Ledger:
    """Records which job holds what. It is the only writer of loads to its index."""

    def __init__(self, view: View, meter: WorkMeter) -> None:
        self.view, self._index, self._meter = view, view.index, meter  # the view replaces nothing
        self.jobs: dict[int, RunningJob] = {}
        self.timeline: list[ExpectedEnd] = []  # sorted
        self.on_rank: dict[int, list[RunningJob]] = {}
        self.pools_in_use: dict[str, int] = {}
        self.horizon = math.inf  # the end of the instance

    def expected(self, end: float) -> float:
        """The time to expect for a job's end, which is never if it lasts as long as the instance.

        Such a job frees nothing that another could use.
        """
        return end if end < self.horizon else math.inf

    def enter(self, job: RunningJob) -> Steps[None]:
        """Record a job, and mark its resources as in use."""
        self.jobs[job.id] = job
        job.end = ExpectedEnd(self.expected(job.due), job.id)
        bisect.insort(self.timeline, job.end)
        self._count(job.pools, 1)
        for holding in job.holdings:
            ranks = holding.ranks
            self._index.change(holding.block, holding.positions, add, holding.grant)
            for rank in ranks:
                job.grants[rank] = holding.grant
                self.on_rank.setdefault(rank, []).append(job)
            if self._meter.spend(10 + len(ranks)):
                yield

    def release(self, job: RunningJob, ranks: RankSet | None) -> Steps[list[Holding]]:
        """Free a job's resources on some ranks, or with None all. Returns what was freed."""
        freed, job.holdings = job.holdings, []
        if ranks is not None:
            job.holdings = _among(freed, ranks_held(freed) - ranks)
            freed = _among(freed, ranks)
        for holding in freed:
            given_back = holding.ranks
            self._index.change(holding.block, holding.positions, subtract, holding.grant)
            for rank in given_back:
                del job.grants[rank]
                self.on_rank[rank].remove(job)
                if not self.on_rank[rank]:
                    del self.on_rank[rank]
            if self._meter.spend(10 + len(given_back)):
                yield
        if ranks is None:
            del self.jobs[job.id]
            del self.timeline[bisect.bisect_left(self.timeline, job.end)]
            self._count(job.pools, -1)
        return freed

    def set_expiration(self, job: RunningJob, expiration: float) -> None:
        """Change a job's limit."""
        job.expiration = expiration
        self.expect_end(job, self.expected(job.due))

    def set_late_start(self, job: RunningJob, late_start: LateStart) -> None:
        """Change a job's limit to the one that Flux keeps after a prolog."""
        job.late_start = late_start
        self.set_expiration(job, late_start.expiration(job.terms.started))

    def shift_times(self, job: RunningJob, seconds: float) -> None:
        """Move all of a job's times, as the clock has been moved. Flux's own timers ignore it."""
        job.terms = job.terms._replace(started=job.terms.started + seconds)
        job.cut_off += seconds
        if job.over_at is not None:
            job.over_at += seconds
        self.set_expiration(job, job.expiration and job.expiration + seconds)

    def set_cut_off(self, job: RunningJob, time: float) -> None:
        """Change when a job is to be preempted."""
        job.cut_off = time
        self.expect_end(job, self.expected(job.due))

    def mark_over(self, job: RunningJob, now: float) -> None:
        """Note that a job's tasks have ended, so that it is expected to end at once."""
        job.over_at = now
        self.expect_end(job, min(now, job.end.time))

    def set_horizon(self, expiration: float) -> Steps[None]:
        """Change when the instance ends. As in R, 0 is never."""
        if self.horizon == (expiration or math.inf):
            return
        self.horizon = expiration or math.inf
        for job in self.jobs.values():
            self.expect_end(job, self.expected(job.due))
            if self._meter.spend(3):
                yield

    def expect_end(self, job: RunningJob, time: float) -> None:
        """Change when a job is expected to end, which moves it in the timeline."""
        if time != job.end.time:
            del self.timeline[bisect.bisect_left(self.timeline, job.end)]
            job.end = ExpectedEnd(time, job.id)
            bisect.insort(self.timeline, job.end)

    def _count(self, pools: PoolAmounts, sign: int) -> None:
        for kind, amount in pools:
            self.pools_in_use[kind] = self.pools_in_use.get(kind, 0) + sign * amount


def _among(holdings: list[Holding], ranks: RankSet) -> list[Holding]:
    return [
        Holding(block, inside, grant)
        for block, positions, grant in holdings
        if (inside := positions & ranks.in_block(block))
    ]
