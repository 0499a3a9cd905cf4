"""Follow the room in each leaf as a forecast frees nodes, for a job that insists on the network."""

from __future__ import annotations

from fluxsched_py.engine.matching.network import stock
from fluxsched_py.engine.matching.network.limits import Limits
from fluxsched_py.engine.matching.target import Target
from fluxsched_py.engine.model.work import WorkMeter
from fluxsched_py.engine.state.fabric import Fabric
from fluxsched_py.engine.state.view import View
from fluxsched_py.steps import Steps


class NetworkTally:
    """Counts a job's room in each leaf. It ignores locality, so it never misses a fit."""

    def __init__(self, fabric: Fabric, target: Target, meter: WorkMeter) -> None:
        self._fabric, self._target, self._meter = fabric, target, meter
        self._limits = Limits.of(target, fabric) if fabric else None
        self._by_leaf: list[int] = []  # empty if the job does not insist
        self._short = 0  # it lacks at least so many pieces

    def begin(self, view: View) -> Steps[None]:
        """Count what is free now."""
        if self._limits and self._limits.any and self._target.request.needed > 1:
            found = yield from stock.by_count(view, self._target, self._meter)
            self._by_leaf = yield from stock.by_leaf(found, self._fabric, self._meter)

    @property
    def counts(self) -> bool:
        """Whether the job insists on anything, so that `add` is worth calling."""
        return bool(self._by_leaf)

    def add(self, rank: int, pieces: int) -> None:
        """Note that a node's room has grown, or with a negative number shrunk."""
        if self._limits and self._by_leaf:
            leaf, segment = self._fabric.leaf_of[rank], self._limits.segment
            had = self._by_leaf[leaf]
            self._by_leaf[leaf] += pieces
            if self._fabric.segment_branches[leaf].children:
                had = segment - 1  # any node may be the one that its block lacked
            self._short -= max(0, (had + pieces) // segment - had // segment) * segment

    def may_fit(self) -> bool:
        """Whether there is room within the job's limits."""
        if not (self._limits and self._by_leaf):
            return True
        if self._short <= 0:
            room = self._limits.room(self._fabric, self._by_leaf)
            self._short = self._target.request.needed - room
            self._meter.spend(len(self._by_leaf) // 4)
        return self._short <= 0
