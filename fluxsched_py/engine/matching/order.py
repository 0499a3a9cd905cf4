"""How nodes rank for a job: the config's `node-order`."""

from __future__ import annotations

from typing import NamedTuple

from fluxsched_py.engine.model.cost import Cost
from fluxsched_py.engine.model.load import IDLE, Load
from fluxsched_py.engine.model.node_type import FREE_CORES, FREE_GPUS, Counts
from fluxsched_py.engine.node.placer import Choice


class Order(NamedTuple):
    """Each key is lower for the better node."""

    packs: bool  # fullness comes before cost

    @staticmethod
    def fullness(load: Load, counts: Counts) -> tuple[bool, int, int]:
        """The key that puts the fullest node first."""
        return load == IDLE, counts[FREE_GPUS], counts[FREE_CORES]

    def bound(self, ideal: Cost) -> tuple[object, ...]:
        """A key that no node with this ideal beats."""
        return () if self.packs else (ideal,)

    def of(
        self, choice: Choice, load: Load, counts: Counts, place: tuple[int, int]
    ) -> tuple[object, ...]:
        """The whole key. `place` settles what nothing else does."""
        harm, idle, free = choice.harm, load == IDLE, (counts[FREE_GPUS], counts[FREE_CORES])
        if self.packs:
            return idle, free, choice.cost, harm.wasted, harm.lost, place
        # Breaking into an idle node is the worst harm, except for wasting a GPU.
        return choice.cost, harm.wasted, idle, harm.lost, free, place


BEST, PACK = Order(packs=False), Order(packs=True)
ORDERS = {"best": BEST, "pack": PACK}
