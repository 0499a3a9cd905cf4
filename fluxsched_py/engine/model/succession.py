"""What a job inherits from an earlier run that lost a node."""

from __future__ import annotations

from typing import NamedTuple


class Succession(NamedTuple):
    """The place and the nodes that a restarted job keeps. Ranks are the bitsets of `rlite`."""

    job: int  # the run that failed
    place: int  # the id by which it is ordered among jobs of its priority
    submitted: float  # and the time of submission
    survivors: int
    lost: int
