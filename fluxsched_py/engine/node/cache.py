"""The engine's bounded memory of solved problems. No decision depends on what is in it."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Mapping

from fluxsched_py.engine.model.allocation import NodeAllocation
from fluxsched_py.engine.model.load import Load
from fluxsched_py.engine.model.memo import Memo, size_of
from fluxsched_py.engine.model.node_type import NodeType
from fluxsched_py.engine.model.request import Shape
from fluxsched_py.engine.model.work import Steps, WorkMeter
from fluxsched_py.engine.node import assign, exclusive
from fluxsched_py.engine.node.placer import CacheStats, Choice, NodePlacer

MAX_PLACER_BYTES = 48 << 20
MAX_ALLOCATION_BYTES = 16 << 20
_PLACER_WORK = 60


class PlacerCache:
    """Placers by shape and node type, and allocations by placer and load."""

    def __init__(self, meter: WorkMeter) -> None:
        self.meter, self.stats = meter, CacheStats()
        self._placers: OrderedDict[Shape, dict[NodeType, NodePlacer]] = OrderedDict()
        self._allocations: Memo[tuple[NodePlacer, Load], NodeAllocation] = Memo(
            MAX_ALLOCATION_BYTES
        )

    def __len__(self) -> int:
        return self.stats.choices + len(self._allocations)

    def clear_stats(self) -> None:
        """Start counting hits and misses afresh."""
        self.stats.hits = self.stats.misses = 0

    def known(self, shape: Shape) -> Mapping[NodeType, NodePlacer]:
        """The placers that a shape has so far."""
        return self._placers.get(shape) or {}

    def placer(self, node_type: NodeType, shape: Shape) -> Steps[NodePlacer]:
        """The placer of a shape on a type of node."""
        if not shape.sees_equipment:
            node_type = node_type.base
        placer = self.known(shape).get(node_type)
        if placer is None:
            placer = NodePlacer(node_type, shape, self.meter, self.stats)
            if self.meter.spend(_PLACER_WORK + len(node_type.equipment.items)):
                yield
            yield from placer.prepare()
            self._placers.setdefault(shape, {})[node_type] = placer
            self.stats.bytes += _size(placer)
        return placer

    def trim(self) -> None:
        """Forget the oldest shapes while the placers take too much memory."""
        while self.stats.bytes > MAX_PLACER_BYTES and self._placers:
            _, placers = self._placers.popitem(last=False)
            for placer in placers.values():
                placer.forget()
                self.stats.bytes -= _size(placer)

    def allocation(self, placer: NodePlacer, load: Load, choice: Choice) -> Steps[NodeAllocation]:
        """The ids for a choice."""
        allocation = self._allocations.get((placer, load))
        if allocation is None:
            allocation = assign.allocation_for(placer, load, choice)
            if placer.shape.exclusive:
                allocation = exclusive.widen(allocation)
            slots = len(allocation.slots)
            self._allocations.put((placer, load), allocation, _size(placer) + 600 * slots)
            if self.meter.spend(25 + 8 * slots):
                yield
        return allocation


def _size(placer: NodePlacer) -> int:
    """About the bytes of a placer without its memo. Users' strings are among them."""
    shape = placer.shape
    has_strings = shape.sees_equipment or shape.gpu_model
    return 3000 + (size_of(shape) if has_strings else 0)
