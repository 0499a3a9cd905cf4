"""A job's part of one node, in ids."""

from __future__ import annotations

from typing import Any, NamedTuple

from fluxsched_py.engine.model.cost import Cost
from fluxsched_py.engine.model.load import NO_EXTRAS, CoreSet, Extras, GpuSet, Load
from fluxsched_py.engine.model.node_type import NodeType
from fluxsched_py.engine.model.request import Shape


class Slot(NamedTuple):
    """What one task runs on. `gpus` includes a GPU of which it has only a share."""

    cores: CoreSet
    gpus: GpuSet = 0
    extras: Extras = NO_EXTRAS


class NodeAllocation:
    """The grant on a node, and how it divides into slots. Like nodes share one object."""

    __slots__ = ("cost", "encoded", "exact", "grant", "ideal", "node_type", "shape", "slots")

    def __init__(
        self,
        node_type: NodeType,
        shape: Shape,
        grant: Load,
        slots: list[Slot],
        costs: tuple[Cost, Cost],
        exact: bool,
    ) -> None:
        self.node_type, self.shape, self.grant, self.slots = node_type, shape, grant, slots
        self.cost, self.ideal = costs
        self.exact = exact
        self.encoded: dict[str, Any] | None = None  # its record in R, made on first use
