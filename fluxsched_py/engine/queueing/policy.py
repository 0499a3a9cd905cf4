"""Which blocked jobs get reservations, and who may pass them: the config's `queue-policy`."""

from __future__ import annotations

from typing import NamedTuple

from fluxsched_py.config import Config
from fluxsched_py.engine.model.ranks import NO_RANKS, RankSet

MAX_PARTITIONS = 64  # how many disjoint sets of nodes get reservations of their own
KEPT_EARLIEST = 8  # how many competing reservations move up as soon as they can


class Policy(NamedTuple):
    """easy, conservative and fcfs, in numbers."""

    depth: int  # how many reservations may compete for one node
    backfills: bool
    window: int  # how many blocked classes a pass looks past; 0 is all

    @classmethod
    def of(cls, config: Config) -> Policy:
        """The policy of a site."""
        depth = config.reservation_depth if config.queue_policy == "conservative" else 1
        return cls(depth, config.queue_policy != "fcfs", config.queue_depth)

    @property
    def most_reservations(self) -> int:
        """How many jobs get a forecast."""
        return max(self.depth, MAX_PARTITIONS)


class Coverage:
    """For how many blocked jobs each node is wanted, so far in one pass.

    A job deserves a reservation if it could use a node that is wanted by fewer than `depth`.
    """

    def __init__(self, ranks: RankSet, depth: int) -> None:
        self._depth = depth
        self._open = {0: ranks}  # the ranks under the depth, by that number of jobs

    def __bool__(self) -> bool:
        return bool(self._open)

    def is_open_to(self, ranks: RankSet) -> bool:
        """Whether a job that could use these ranks deserves a reservation."""
        return any(map(ranks.overlaps, self._open.values()))

    def is_near_the_front(self, ranks: RankSet) -> bool:
        """Whether few earlier jobs compete with it."""
        cells = self._open.items()
        return any([jobs < KEPT_EARLIEST and ranks.overlaps(cell) for jobs, cell in cells])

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
