"""What a blocked job is promised: the specific resources that it will get, and when."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple

from fluxsched_py.engine.matching.feasibility import Feasible
from fluxsched_py.engine.model.load import Load, collide, peak
from fluxsched_py.engine.model.node_loads import Holding, NodeLoads
from fluxsched_py.engine.model.ranks import NO_RANKS, RankSet
from fluxsched_py.engine.pending.jobs import PendingJob
from fluxsched_py.engine.state.ledger import ExpectedEnd


class Lack(NamedTuple):
    """What a job lacks from one moment until the next such entry."""

    moment: ExpectedEnd
    pieces: int  # by count; 0 or less if it was the matcher that found no place
    closed: int  # the nodes that the calendar then closes to it, as a bitset of `rlite`


class Promise:
    """A forecast fills it in. From then on only the book changes it.

    It has no claims if no start was found, or if its job only stands in line under fcfs.
    """

    def __init__(self, job: PendingJob, delay: float) -> None:
        self.job, self.feasible = job, job.feasible
        self.length = delay + job.limit  # the delay is for ending standby jobs first
        self.after: ExpectedEnd | None = None  # the last end that it waits for
        self.start = math.inf  # also behind jobs that have no limit
        # From when on later jobs must keep clear of its claims. A restarted job's are its at once.
        self.claimed_from = math.inf
        # By rank: its own cores and GPUs, and all that is then in use of its other resources.
        self.claims = NodeLoads()
        self.pools: dict[str, int] = {}  # likewise all that is then in use
        self.ranks: RankSet = NO_RANKS  # of the claims
        self.kept = NodeLoads()  # further claims, while it has no date (see `keeping`)
        self.reach: RankSet = NO_RANKS  # the ranks of both kinds of claim
        self.had_rivals = False  # it was planned around other promises
        self.contested: RankSet = NO_RANKS  # the nodes that those claimed, or may yet keep
        self.met_calendar = False  # or around reservations
        self.waits_for_calendar = False  # its job waits for a reservation, and blocks nobody
        self.broken = False  # its claims may not be free in time
        self.improvable = False  # it can be kept, but an earlier start may be possible
        self.profile: list[Lack] = []  # up to its start (see `mending`)
        # With the ends that were expected of them. Whether they help is yet to be seen.
        self.freed_early: list[tuple[ExpectedEnd, Holding]] = []

    @property
    def end(self) -> float:
        """When the promised job is to end."""
        return self.start + self.length

    @property
    def has_no_date(self) -> bool:
        """Whether the promise waits for a job that has no time limit."""
        return self.start == math.inf and bool(self.claims)

    def begins_before(self, end: float) -> bool:
        """Whether a job that runs until then is still there when the promise begins."""
        return end > self.claimed_from or end == math.inf

    def overlaps_in_time(self, start: float, end: float) -> bool:
        """Whether a job over this time would run beside the promised one."""
        return self.begins_before(end) and (start < self.end or self.end == math.inf)

    def overlaps_in_resources(self, job: Feasible) -> bool:
        """Whether a job could use anything that is claimed."""
        return self.reach.overlaps(job.eligible_ranks) or self.claims_a_pool(job.request.pools)

    def claims_a_pool(self, pools: Iterable[tuple[str, int]]) -> bool:
        """Whether the promise claims some of any of these pools."""
        return bool(self.pools) and any([kind in self.pools for kind, _ in pools])

    def collides_with(self, ranks: RankSet, holdings: Iterable[Holding]) -> bool:
        """Whether some holdings, which have these ranks, draw on anything that is claimed."""
        return self.ranks.overlaps(ranks) and any(
            collide(claim, grant)
            for block, nodes, grant in holdings
            if (both := nodes & self.ranks.in_block(block))
            for _, claim in self.claims.split(block, both)
        )

    @property
    def layers(self) -> tuple[NodeLoads, ...]:
        """Both kinds of its claims."""
        return (self.claims, self.kept) if self.kept else (self.claims,)


def load_with_claims(load: Load, rank: int, promises: Iterable[Promise]) -> Load:
    """A node's load as a job must see it that has to keep clear of these promises."""
    for promise in promises:
        if rank in promise.claims:
            load = peak(load, promise.claims[rank])
        if rank in promise.kept:
            load = peak(load, promise.kept[rank])
    return load


def pool_in_use(kind: str, used: dict[str, int], promises: Iterable[Promise]) -> int:
    """What is in use of a pool for a job that has to keep clear of these promises."""
    return max([used.get(kind, 0), *[r.pools.get(kind, 0) for r in promises]])
