"""Take nodes and devices out of service at their times in a replay, and put them back."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Optional

from fluxsched_py.engine import Inventory
from fluxsched_py.sim.scenario import Outage
from rlite import idset

Device = Optional[tuple[str, str]]  # None is the whole node


class Outages:
    """Drains may overlap, so each rank counts those that are in force."""

    def __init__(self, inventory: Inventory, outages: Sequence[Outage]) -> None:
        self._inventory = inventory
        self._in_force: defaultdict[int, Counter[Device]] = defaultdict(Counter)
        changes = [(outage.drain.start, 1, outage) for outage in outages]
        changes += [(outage.drain.end, -1, outage) for outage in outages]
        self._to_come = sorted(changes, key=lambda change: change[0], reverse=True)

    @property
    def next_time(self) -> float:
        """Of the next change."""
        return self._to_come[-1][0] if self._to_come else math.inf

    def apply(self, now: float) -> None:
        """Make the changes that are due."""
        while self.next_time <= now:
            _, step, (ranks, drain) = self._to_come.pop()
            drained = {}
            for rank in idset.members(ranks):
                self._in_force[rank][drain.device] += step
                drained[rank] = frozenset(filter(None, +self._in_force[rank]))
            down = idset.of(rank for rank in drained if self._in_force[rank][None] > 0)
            self._inventory.set_up(down, False)
            self._inventory.set_up(ranks & ~down, True)
            if drain.device:
                self._inventory.set_drained(drained)
