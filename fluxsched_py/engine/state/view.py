"""The nodes that a match may choose from: an index, with some nodes' loads replaced."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Optional

from fluxsched_py.engine.model.load import Load
from fluxsched_py.engine.model.node_type import NodeType
from fluxsched_py.engine.model.ranks import Positions, RankSet
from fluxsched_py.engine.model.work import WorkMeter
from fluxsched_py.engine.state.index import Index, Node, Shard
from fluxsched_py.steps import Steps
from rlite.idset import count

Shown = dict[tuple[Shard, Optional[Load]], Positions]


class View:
    """An index in which some nodes are shown with other loads, or hidden.

    It follows the index as jobs start and end, but not when nodes change their types.
    """

    def __init__(self, index: Index) -> None:
        self.index = index
        self.hidden: dict[Shard, Positions] = {}  # nodes of the index that are replaced
        self._replacements = Index()
        self._families: dict[NodeType, list[Shard]] | None = index.families  # None if outdated

    @property
    def families(self) -> dict[NodeType, list[Shard]]:
        """The shards of each base type, replacements first."""
        if self._families is None:
            self._families = dict(self.index.families)
            for base, shards in self._replacements.families.items():
                self._families[base] = shards + self._families[base]
        return self._families

    def usable(self, shard: Shard, ranks: RankSet) -> Positions:
        """The nodes of a shard that are up, shown, and among these ranks."""
        return shard.up & ranks.in_block(shard.block) & ~self.hidden.get(shard, 0)

    def idle_among(self, ranks: RankSet) -> int:
        """How many of some ranks are up and shown as idle."""
        found = 0
        for shards in self.families.values():
            for shard in shards:
                if shard.idle:
                    found += count(shard.idle & self.usable(shard, ranks))
        return found

    def overlay(self, loads: Iterable[tuple[Node, Load | None]], meter: WorkMeter) -> Steps[None]:
        """Show nodes of the index as having other loads; with None, not at all."""
        alike: Shown = {}
        for node, load in loads:
            key = (node.shard, load)
            alike[key] = alike.get(key, 0) | 1 << node.position
            if meter.spend(3):
                yield
        yield from self.show(alike, meter)

    def show(self, alike: Shown, meter: WorkMeter) -> Steps[None]:
        """Show sets of nodes as having other loads; with None, not at all."""
        for (shard, load), nodes in alike.items():
            self._replace(shard, nodes, load)
            if meter.spend(20):
                yield

    def _replace(self, shard: Shard, nodes: Positions, load: Load | None) -> None:
        base, replacements = shard.node_type, self._replacements
        self._families = None
        if self.hidden.get(shard, 0) & nodes:
            copy = replacements.shard(base, shard.block)
            replacements.remove(copy, nodes & copy.members)
        self.hidden[shard] = self.hidden.get(shard, 0) | nodes
        if load is not None and base.free_cores(load) and nodes & shard.up:
            copy = replacements.shard(base, shard.block)
            copy.insert(nodes & shard.up, load)
            copy.up = copy.members
