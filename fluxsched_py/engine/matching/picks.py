"""Nodes that a shape could get, and how they are rated."""

from __future__ import annotations

from typing import NamedTuple

from fluxsched_py.engine.model.cost import Cost
from fluxsched_py.engine.model.load import Load
from fluxsched_py.engine.model.ranks import Positions, RankSet
from fluxsched_py.engine.node.cache import Offer
from fluxsched_py.engine.node.placer import NodePlacer
from fluxsched_py.engine.state.index import Shard
from rlite.idset import count


class Pick(NamedTuple):
    """Nodes with one load, and the best that a shape can do there."""

    order: tuple[object, ...]  # lower is better
    shard: Shard
    positions: Positions
    load: Load
    placer: NodePlacer
    offer: Offer

    @property
    def cost(self) -> Cost:
        """The cost on each one of the nodes."""
        return self.offer.choice.cost


class Family(NamedTuple):
    """The nodes of one type that could hold a shape when idle."""

    ideal: Cost
    placer: NodePlacer
    shards: list[Shard]
    ranks: RankSet  # those of the shards that may be used


def better(one: Pick | None, other: Pick | None) -> Pick | None:
    """The better of two picks, or the one that is not None."""
    if one is None or other is None:
        return one or other
    return other if other.order < one.order else one


def nodes_in(picks: list[Pick]) -> int:
    """How many nodes some picks have."""
    return sum([count(pick.positions) for pick in picks])


def bundles_in(picks: list[Pick]) -> int:
    """How many bundles some picks hold."""
    return sum([count(pick.positions) * pick.placer.shape.bundles for pick in picks])


def ranks_of(picks: list[Pick]) -> RankSet:
    """The ranks of some picks."""
    return RankSet.from_blocks([(pick.shard.block, pick.positions) for pick in picks])


def total_cost(picks: list[Pick]) -> Cost:
    """The sum of the costs of all nodes of some picks, term by term."""
    terms = [[count(pick.positions) * term for term in pick.cost] for pick in picks]
    return tuple(map(sum, zip(*terms)))
