"""What a job inherits from an earlier run that lost a node."""

from __future__ import annotations

from typing import NamedTuple

from rlite import idset

_MANY_NODES = 8


class Succession(NamedTuple):
    """The place and the nodes that a restarted job keeps. Ranks are the bitsets of `rlite`."""

    job: int  # the run that failed
    place: int  # the id by which it is ordered among jobs of its priority
    submitted: float  # and the time of submission
    survivors: int
    lost: int

    @property
    def goes_first(self) -> bool:
        """Whether it goes before all waiting jobs of its priority, even those that it had passed.

        Behind one of those, a job with many nodes would lose them, and stand still for hours.
        """
        return bool(self.survivors) and idset.count(self.survivors | self.lost) >= _MANY_NODES
