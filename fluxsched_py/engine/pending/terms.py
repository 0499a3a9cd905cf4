"""How a job is served: in which lane, under which `queue-policy`, and whether it is preemptible."""

from __future__ import annotations

import enum
import math
from typing import NamedTuple

from fluxsched_py.config import Config
from fluxsched_py.engine.model.ranks import NO_RANKS, RankSet
from fluxsched_py.engine.model.request import Ask

MAX_PARTITIONS = 64  # how many disjoint sets of nodes get promises of their own
KEPT_EARLIEST = 8  # how many competing promises move up as soon as they can


class LaneName(enum.IntEnum):
    """A pass serves the lanes in this order. Priorities count only inside a lane."""

    INSIDE = 0  # an advance reservation
    REGULAR = 1
    STANDBY = 2


class Policy(NamedTuple):
    """easy, conservative and fcfs, in numbers."""

    depth: int  # how many promises may compete for one node
    backfills: bool


class Terms(NamedTuple):
    """Those of one class of jobs."""

    lane: LaneName
    policy: Policy
    preemptible_after: float | None  # also while `preempt` is off, as it may be turned on

    @classmethod
    def of(cls, ask: Ask, config: Config) -> Terms:
        """Under a site's policy."""
        rules = config.rules_of(ask.queue)
        depth = config.reservation_depth if rules.queue_policy == "conservative" else 1
        policy = Policy(depth, rules.queue_policy != "fcfs")
        if ask.options.reservation:
            return cls(LaneName.INSIDE, policy, None)
        # The site's figure is a ceiling, which a job can only lower.
        given = [it for it in (rules.preemptible_after, ask.preemptible_after) if it is not None]
        after = min(given, default=math.inf)
        if after == math.inf:
            return cls(LaneName.REGULAR, policy, None)
        return cls(LaneName.STANDBY if config.preempt else LaneName.REGULAR, policy, after)

    @property
    def standby_after(self) -> float | None:
        """The run time after which its jobs really can be preempted."""
        return self.preemptible_after if self.lane is LaneName.STANDBY else None


class Coverage:
    """For how many blocked jobs each node is wanted, so far in one pass.

    A job deserves a promise if it could use a node that is wanted by fewer than its depth.
    """

    def __init__(self, ranks: RankSet, depth: int) -> None:
        self._depth = depth  # the greatest of any job
        self._open = {0: ranks}  # the ranks under that depth, by their number of jobs

    def __bool__(self) -> bool:
        return bool(self._open)

    def is_open_to(self, depth: int, ranks: RankSet) -> bool:
        """Whether any of these ranks is wanted by fewer than so many jobs."""
        if depth >= self._depth:
            return any(map(ranks.overlaps, self._open.values()))
        return any([jobs < depth and ranks.overlaps(cell) for jobs, cell in self._open.items()])

    def cover(self, ranks: RankSet) -> None:
        """Count one more job."""
        cells = self._open
        for jobs in sorted(cells, reverse=True):
            if jobs + 1 < self._depth and cells[jobs].overlaps(ranks):
                cells[jobs + 1] = cells.get(jobs + 1, NO_RANKS) | cells[jobs] & ranks
            cells[jobs] -= ranks
            if not cells[jobs]:
                del cells[jobs]

    def close(self) -> None:
        """No further job deserves one."""
        self._open.clear()
