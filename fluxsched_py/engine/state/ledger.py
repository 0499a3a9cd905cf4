"""Jobs that hold resources, and when they are expected to end."""

from __future__ import annotations

import bisect
from collections.abc import Iterable
from typing import NamedTuple

from fluxsched_py.engine.model.load import Load, add, subtract
from fluxsched_py.engine.state.index import BLOCK_BITS, Index
from rlite import idset

Moment = tuple[float, int]  # (expected end, job id): the order in which jobs are taken to end


class Holding(NamedTuple):
    """Nodes of one block on which a job holds the same."""

    block: int
    positions: int
    grant: Load

    @property
    def ranks(self) -> list[int]:
        """The ranks, ascending."""
        return idset.members(self.positions, self.block << BLOCK_BITS)


class RunningJob:
    """A job that holds resources."""

    __slots__ = ("expiration", "grants", "holdings", "id", "moment", "pools", "user")

    def __init__(
        self, jobid: int, user: int, holdings: list[Holding], pools: tuple[tuple[str, int], ...]
    ) -> None:
        self.id, self.user, self.holdings, self.pools = jobid, user, holdings, pools
        self.grants = {rank: holding.grant for holding in holdings for rank in holding.ranks}
        self.expiration = 0.0  # as in its R
        self.moment: Moment = (0.0, jobid)


class Ledger:
    """Who holds what. It is the only writer of loads to the index."""

    def __init__(self, index: Index) -> None:
        self.index = index
        self.jobs: dict[int, RunningJob] = {}
        self.timeline: list[Moment] = []
        self.on_rank: dict[int, list[RunningJob]] = {}
        self.pools: dict[str, int] = {}  # in use

    def enter(self, job: RunningJob) -> None:
        """Take a job's resources."""
        self.jobs[job.id] = job
        bisect.insort(self.timeline, job.moment)
        for block, nodes, grant in job.holdings:
            self.index.change(block, nodes, add, grant)
        for rank in job.grants:
            self.on_rank.setdefault(rank, []).append(job)
        self._count(job.pools, 1)

    def release(self, job: RunningJob, ranks: dict[int, int] | None) -> list[Holding]:
        """Return a job's resources on some ranks, or with None all that it still has."""
        freed, kept = job.holdings, []
        if ranks is not None:
            freed = [
                h._replace(positions=n) for h in freed if (n := h.positions & ranks.get(h.block, 0))
            ]
            kept = [
                h._replace(positions=n)
                for h in job.holdings
                if (n := h.positions & ~ranks.get(h.block, 0))
            ]
        job.holdings = kept
        for holding in freed:
            self.index.change(holding.block, holding.positions, subtract, holding.grant)
            for rank in holding.ranks:
                del job.grants[rank]
                self.on_rank[rank].remove(job)
                if not self.on_rank[rank]:
                    del self.on_rank[rank]
        if ranks is None:
            del self.jobs[job.id]
            del self.timeline[bisect.bisect_left(self.timeline, job.moment)]
            self._count(job.pools, -1)
        return freed

    def postpone(self, job: RunningJob, end: float) -> None:
        """Change when a job is expected to end."""
        del self.timeline[bisect.bisect_left(self.timeline, job.moment)]
        job.moment = (end, job.id)
        bisect.insort(self.timeline, job.moment)

    def _count(self, pools: Iterable[tuple[str, int]], sign: int) -> None:
        for kind, amount in pools:
            self.pools[kind] = self.pools.get(kind, 0) + sign * amount
