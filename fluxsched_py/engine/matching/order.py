"""How nodes rank for a job: the config's `node-order`."""

from __future__ import annotations

from typing import NamedTuple

from fluxsched_py.engine.matching.picks import Pick, nodes_in, total_cost
from fluxsched_py.engine.model.cost import Cost
from fluxsched_py.engine.model.node_type import FREE_CORES, Free
from fluxsched_py.engine.model.request import Shape
from fluxsched_py.engine.node.cache import Offer
from rlite.idset import count


class Order(NamedTuple):
    """The keys by which nodes are sorted for a job. Each key is lower for the better node."""

    packs: bool  # fullness comes before cost
    compares: bool = True  # if not, it is only asked whether a job fits

    @staticmethod
    def fullness(free: Free) -> tuple[bool, int, int]:
        """The key that puts the fullest node first."""
        return free.idle, free.gpu, free.counts[FREE_CORES]

    def bound(self, ideal: Cost) -> tuple[object, ...]:
        """A key that no node beats if an idle one of its type has the cost `ideal`."""
        return () if self.packs else (ideal,)

    def of(self, offer: Offer, free: Free, place: tuple[int, int]) -> tuple[object, ...]:
        """The key of one node's offer. `place`, its block and position, settles the last ties."""
        if self.packs:
            return self.fullness(free), offer.choice.cost, offer.tie, place
        return offer.choice.cost, offer.tie, free.idle, free.gpu, free.counts[FREE_CORES], place

    def of_all(self, picks: list[Pick], spread: tuple[int, ...]) -> tuple[object, ...]:
        """The key of a whole job, given how many branches of the network it uses at each level."""
        if self.packs:
            return nodes_in(picks), spread, picks[0].order
        ties = [[count(pick.positions) * term for term in pick.offer.tie] for pick in picks]
        # Reach is a sum over cores, and a job may get more cores on some types of node.
        reach, *rest = total_cost(picks)
        cost = reach / picks[0].placer.shape.cores, rest
        return nodes_in(picks), spread, cost, [*map(sum, zip(*ties))], picks[0].order


BEST, PACK, ANY = Order(packs=False), Order(packs=True), Order(packs=False, compares=False)


def order_for(shape: Shape) -> Order:
    """The order that a shape's queue has configured."""
    return PACK if shape.packs else BEST
