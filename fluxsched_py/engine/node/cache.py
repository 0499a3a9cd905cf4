"""The engine's bounded memory of solved problems. No decision depends on what is in it."""

from __future__ import annotations

from fluxsched_py.engine.model.allocation import NodeAllocation
from fluxsched_py.engine.model.load import Load
from fluxsched_py.engine.model.node_type import NodeType
from fluxsched_py.engine.model.request import Shape
from fluxsched_py.engine.node import assign, exclusive
from fluxsched_py.engine.node.placer import Choice, NodePlacer, Tally

MAX_CHOICES = 40_000
MAX_SHARES = 4_000
_FIT_WEIGHT = 8  # a fit takes about as much memory as this many choices


class PlacerCache:
    """Fits by (layout, shape), and shares by (fit, load)."""

    def __init__(self) -> None:
        self.tally = Tally()
        self._placers: dict[tuple[NodeType, Shape], NodePlacer] = {}
        self._allocations: dict[tuple[NodePlacer, Load], NodeAllocation] = {}

    def __len__(self) -> int:
        return self.tally.cached + len(self._allocations)

    def get(self, node_type: NodeType, shape: Shape) -> NodePlacer:
        """The fit of a shape on a type of node."""
        placer = self._placers.get((node_type, shape))
        if placer is None:
            self.tally.cached += _FIT_WEIGHT
            placer = self._placers[node_type, shape] = NodePlacer(node_type, shape, self.tally)
        return placer

    def trim(self) -> None:
        """Forget the oldest fits while there are too many choices; a little at a time."""
        while self.tally.cached > MAX_CHOICES and self._placers:
            self._placers.pop(next(iter(self._placers))).forget()
            self.tally.cached -= _FIT_WEIGHT

    def allocation(self, placer: NodePlacer, load: Load, choice: Choice) -> NodeAllocation:
        """The ids for a choice."""
        allocation = self._allocations.get((placer, load))
        if allocation is None:
            allocation = assign.allocation_for(placer, load, choice)
            if placer.shape.exclusive:
                allocation = exclusive.widen(allocation)
            if len(self._allocations) >= MAX_SHARES:
                self._allocations.clear()
            self._allocations[placer, load] = allocation
        return allocation
