"""Tell planned work on nodes from their faults."""

from __future__ import annotations

import re
from collections.abc import Iterable

from fluxsched_py.engine import AdvanceReservation
from rlite import idset

_PLAN = re.compile(r"(?<![a-z])(planned|scheduled|maint|upgrad|updat)", re.IGNORECASE)
_FAULT = re.compile(
    r"fail|(?<!de)fault|error|broken|time(d |-)?out|unplanned|unscheduled|emergency", re.IGNORECASE
)
_FEWEST = 3  # nodes that can pass for a whole cluster


def by_reason(reason: str) -> bool:
    """Whether the reason of a drain speaks of planned work, and of no fault."""
    return bool(_PLAN.search(reason)) and not _FAULT.search(reason)


def in_windows(reservations: Iterable[AdvanceReservation], ranks: int, time: float) -> int:
    """Those of some ranks that a maintenance reservation has at a time."""
    found = 0
    for reservation in reservations:
        if reservation.maintenance and reservation.ranks & ranks & ~found:
            period = reservation.period_at(time)
            if period and period.start <= time:
                found |= reservation.ranks & ranks
    return found


def is_whole_cluster(gone: int, left: int) -> bool:
    """Whether the ranks that went together are at least nine in ten."""
    return idset.count(gone) >= max(_FEWEST, 9 * idset.count(left))
