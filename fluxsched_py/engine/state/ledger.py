"""Jobs that hold resources, and when they are expected to end."""

from __future__ import annotations

import bisect
import itertools
import math
import operator
from typing import NamedTuple

from fluxsched_py.engine.model.load import Load, add, subtract
from fluxsched_py.engine.model.node_loads import Holding, ranks_held
from fluxsched_py.engine.model.ranks import RankSet
from fluxsched_py.engine.model.request import PoolAmounts
from fluxsched_py.engine.model.work import WorkMeter
from fluxsched_py.engine.state.view import View
from fluxsched_py.steps import Steps

_MOST_SEARCHED = 64  # jobs that a question looks through, rather than list them by rank


class ExpectedEnd(NamedTuple):
    """When a job is expected to end. In their order, jobs with no limit come last, oldest first."""

    time: float
    job: int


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
        "_grants", "_ranks", "cut_off", "end", "entered", "expiration", "holdings", "id",
        "late_start", "over_at", "pools", "terms", "user",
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
        self.entered = 0  # its number among the jobs that its ledger has had
        # Two other forms of its holdings, each made when it is first needed.
        self._ranks: RankSet | None = None
        self._grants: dict[int, Load] | None = None

    @property
    def ranks(self) -> RankSet:
        """The nodes on which it holds something."""
        if self._ranks is None:
            self._ranks = ranks_held(self.holdings)
        return self._ranks

    @property
    def grants(self) -> dict[int, Load]:
        """What it holds, by rank."""
        if self._grants is None:
            self._grants = {rank: it.grant for it in self.holdings for rank in it.ranks}
        return self._grants

    def _hold(self, holdings: list[Holding]) -> None:
        self.holdings, self._ranks, self._grants = holdings, None, None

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
        # Jobs are listed by rank only when somebody asks, since that takes a step for each node.
        self._on_rank: dict[int, list[RunningJob]] = {}
        self._unlisted: dict[RunningJob, None] = {}
        self._numbers = itertools.count(1)
        self.pools_in_use: dict[str, int] = {}
        self.horizon = math.inf  # the end of the instance

    @property
    def on_rank(self) -> dict[int, list[RunningJob]]:
        """The jobs on each node that has any, in the order in which they came."""
        if self._unlisted:
            self._list(list(self._unlisted))
        return self._on_rank

    def _list(self, jobs: list[RunningJob]) -> None:
        for job in jobs:
            del self._unlisted[job]
            for rank in job.grants:
                listed = self._on_rank.setdefault(rank, [])
                listed.append(job)
                if len(listed) > 1 and listed[-2].entered > job.entered:
                    listed.sort(key=operator.attrgetter("entered"))

    def jobs_on(self, ranks: RankSet) -> set[RunningJob]:
        """The jobs on any of a few nodes."""
        if len(self._unlisted) > _MOST_SEARCHED:
            jobs = sorted(self._unlisted, key=lambda job: len(job.ranks))
            self._list(jobs[: -_MOST_SEARCHED // 2])
        found = {job for job in self._unlisted if job.ranks.overlaps(ranks)}
        if self._on_rank:
            found.update(*[self._on_rank.get(rank, ()) for rank in ranks])
        return found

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
        job.entered, self._unlisted[job] = next(self._numbers), None
        if job.pools:
            self._count(job.pools, 1)
        for block, nodes, grant in job.holdings:
            if self._meter.spend(10 * self._index.change(block, nodes, add, grant)):
                yield

    def release(self, job: RunningJob, ranks: RankSet | None) -> Steps[list[Holding]]:
        """Free a job's resources on some ranks, or with None all. Returns what was freed."""
        freed, is_listed = job.holdings, job not in self._unlisted
        job._hold([] if ranks is None else _among(freed, job.ranks - ranks))
        if ranks is not None:
            freed = _among(freed, ranks)
        for holding in freed:
            work = 10 * self._index.change(
                holding.block, holding.positions, subtract, holding.grant
            )
            for rank in holding.ranks if is_listed else ():
                self._on_rank[rank].remove(job)
                if not self._on_rank[rank]:
                    del self._on_rank[rank]
                work += 1
            if self._meter.spend(work):
                yield
        if ranks is None:
            del self.jobs[job.id]
            self._unlisted.pop(job, None)
            del self.timeline[bisect.bisect_left(self.timeline, job.end)]
            if job.pools:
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
