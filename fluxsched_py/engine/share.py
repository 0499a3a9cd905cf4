"""A job's part of one node, in ids."""

from __future__ import annotations

from typing import Any, NamedTuple

from fluxsched_py.engine.layout import Layout
from fluxsched_py.engine.load import NO_EXTRAS, Extras, Load
from fluxsched_py.engine.problem import Cost
from fluxsched_py.engine.request import Shape


class Slot(NamedTuple):
    """What one task runs on. `gpus` includes a GPU of which it has only a share."""

    cores: int
    gpus: int = 0
    extras: Extras = NO_EXTRAS


class Share:
    """The grant on a node, and how it divides into slots. Like nodes hold the same object."""

    __slots__ = ("cost", "encoded", "exact", "grant", "ideal", "layout", "shape", "slots")

    def __init__(
        self,
        layout: Layout,
        shape: Shape,
        grant: Load,
        slots: list[Slot],
        costs: tuple[Cost, Cost],
        exact: bool,
    ) -> None:
        self.layout, self.shape, self.grant, self.slots = layout, shape, grant, slots
        self.cost, self.ideal = costs
        self.exact = exact
        self.encoded: dict[str, Any] | None = None  # its record in R, made on first use
