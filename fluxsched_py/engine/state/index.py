"""The rank-bitset index: which nodes have at least so much free, without looking at any node.

A *shard* is the nodes of one base type in one block. For each count of a node (free cores, free
GPUs, free cores of each domain, free GPUs of each class) and each n, a shard keeps the set of
nodes with at least n. Nodes with equal loads move between those sets together. Memory and parts of
GPUs come in too many amounts for that, so the shards of a block share *gauges* for them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from fluxsched_py.engine.model.cost import Cost
from fluxsched_py.engine.model.load import IDLE, Load, subtract
from fluxsched_py.engine.model.node_type import (
    FIRST_DOMAIN,
    FREE_CORES,
    FREE_GPUS,
    Free,
    NodeType,
    thousandths,
)
from fluxsched_py.engine.model.ranks import Positions, RankSet, locate
from fluxsched_py.engine.node.placer import NodePlacer, Pattern
from fluxsched_py.engine.state.gauges import Gauges
from rlite import idset

_MAX_FLOORS = 512
_MAX_LOG = 1024


class Shard:
    """The nodes of one base type in one block."""

    def __init__(self, node_type: NodeType, block: int, gauges: Gauges) -> None:
        self.node_type, self.block, self.gauges = node_type, block, gauges
        self.members = self.up = self.idle = 0
        self.loads: dict[int, Load] = {}  # by position; idle nodes are left out
        self.alike: dict[Load, tuple[Positions, Free]] = {}
        size = max(idset.count(node_type.cores), idset.count(node_type.gpus)) + 2
        self.at_least = [[0] * size for _ in node_type.idle_counts]
        # For each placer: some nodes, a cost that none of them could beat when last looked at,
        # and how long the log of improved nodes was then.
        self._floors: dict[NodePlacer, tuple[Positions, Cost | None, int]] = {}
        self._improved: list[Positions] = []

    def insert(self, nodes: Positions, load: Load) -> None:
        """Add nodes that all have one load."""
        self.members |= nodes
        self._flip(nodes, self._enter(nodes, load))
        self.note_improved(nodes)

    def remove(self, nodes: Positions) -> list[tuple[Positions, Load]]:
        """Take nodes out, and return their loads."""
        found = list(self.by_load(nodes))
        for same, load in found:
            self._flip(same, self._leave(same, load))
        self.members &= ~nodes
        self.up &= ~nodes
        return found

    def move(self, nodes: Positions, old: Load, new: Load, freeing: bool) -> None:
        """Change the load of nodes that all have `old`."""
        before, after = self._leave(nodes, old), self._enter(nodes, new)
        self.gauges.move(nodes, before, after)
        for row, a, b in zip(self.at_least, before.counts, after.counts):
            if a != b:
                if a < b:  # taking a GPU also frees the cores that were held back for it
                    a, b, freeing = b, a, True
                for n in range(b + 1, a + 1):
                    row[n] ^= nodes
        if freeing:
            self.note_improved(nodes)

    def _flip(self, nodes: Positions, free: Free) -> None:
        self.gauges.move(nodes, self.node_type.nothing, free)
        for row, most in zip(self.at_least, free.counts):
            row[: most + 1] = [able ^ nodes for able in row[: most + 1]]

    def _enter(self, nodes: Positions, load: Load) -> Free:
        others, free = self.alike.get(load) or (0, self.node_type.free(load))
        self.alike[load] = (others | nodes, free)
        if free.idle:
            self.idle |= nodes
        else:
            for position in idset.members(nodes):
                self.loads[position] = load
        return free

    def _leave(self, nodes: Positions, load: Load) -> Free:
        members, free = self.alike.pop(load)
        if members != nodes:
            self.alike[load] = (members ^ nodes, free)
        if free.idle:
            self.idle ^= nodes
        else:
            for position in idset.members(nodes):
                del self.loads[position]
        return free

    def like_first(self, some: Positions, nodes: Positions) -> tuple[Positions, Load, Free]:
        """Those of `nodes` with the load of the first of `some`, that load, and what is free."""
        load = self.loads.get((some & -some).bit_length() - 1, IDLE)
        same, free = self.alike[load]
        return same & nodes, load, free

    def by_load(self, nodes: Positions) -> Iterator[tuple[Positions, Load]]:
        """Yield some nodes in groups that have the same load, each with that load."""
        while nodes:
            load = self.loads.get((nodes & -nodes).bit_length() - 1, IDLE)
            same = self.alike[load][0] & nodes
            nodes ^= same
            yield same, load

    def total(self, which: int, nodes: Positions) -> int:
        """The sum of one count over some nodes."""
        found = 0
        for able in self.at_least[which][1:]:
            nodes &= able
            if not nodes:
                break
            found += idset.count(nodes)
        return found

    def with_share(self, units: int) -> Positions:
        """The nodes with a GPU that has room for a share, to a thousandth."""
        return self.at_least[FREE_GPUS][1] | self.gauges.largest_part.at_least(thousandths(units))

    def with_room(self, placer: NodePlacer) -> Positions:
        """The nodes that have enough free by count. The placer must have an ideal."""
        shape, rows = placer.shape, self.at_least
        if shape.exclusive:
            return self.idle
        nodes = rows[placer.counts_offset + FREE_CORES][placer.need_cores]
        if placer.need_gpus:
            nodes &= rows[FREE_GPUS][placer.need_gpus]
        elif shape.gpu_share and nodes:
            nodes &= self.with_share(shape.gpu_share)
        if placer.need_memory and nodes:
            nodes &= self.gauges.memory.at_least(placer.need_memory)
        return nodes

    def meeting(self, patterns: Iterable[Pattern], nodes: Positions) -> Positions:
        """The nodes on which the plan of some pattern would work as it is, and a few others."""
        found, rows, gauges = 0, self.at_least, self.gauges
        for counts, memory, shares in patterns:
            able = nodes
            for which, least in counts:
                able &= rows[which][least]
            if not able:
                continue
            for domain, mib in memory:
                able &= gauges.memory_of[domain].at_least(mib)
            for number, which, least in shares:
                able &= rows[which][1] | gauges.largest_part_of[number].at_least(least)
            found |= able
        return found

    def richer_than(self, placer: NodePlacer, free: Free) -> Positions:
        """The nodes with more than `free` of something that a monotone placer could use."""
        geometry, rows, counts, found = placer.geometry, self.at_least, free.counts, 0
        first_class, share = FIRST_DOMAIN + len(geometry.cores), placer.shape.gpu_share
        for at in range(placer.counts_offset + FIRST_DOMAIN, placer.counts_offset + first_class):
            if counts[at] < placer.need_cores:
                found |= rows[at][counts[at] + 1]
        for number, parts in enumerate(free.parts):
            at = first_class + number
            if counts[at] < placer.need_gpus:
                found |= rows[at][counts[at] + 1]
            elif share and not counts[at] and max(parts, default=0) < share:
                found |= rows[at][1]
                found |= self.gauges.largest_part_of[number].at_least(thousandths(share))
        for domain, mib in enumerate(free.memory):
            if mib < placer.memory_that_counts:
                found |= self.gauges.memory_of[domain].at_least(mib + 1)
        return found

    def note_improved(self, nodes: Positions) -> None:
        """Note that some nodes have more free, so that they may now beat the floors."""
        if not self._floors:
            return
        if len(self._improved) == _MAX_LOG:
            self._floors = {placer: (*self.floor(placer), 0) for placer in self._floors}
            self._improved.clear()
        self._improved.append(nodes)

    def floor(self, placer: NodePlacer) -> tuple[Positions, Cost | None]:
        """Some nodes, and a cost that none of them beats for a placer, or None if none fits."""
        nodes, cost, seen = self._floors.get(placer) or (0, None, len(self._improved))
        improved = 0
        for changed in self._improved[seen:]:
            improved |= changed
        return nodes & ~improved, cost

    def set_floor(self, placer: NodePlacer, nodes: Positions, cost: Cost | None) -> None:
        """Remember that none of some nodes offers a placer less than a cost, or with None any."""
        if len(self._floors) >= _MAX_FLOORS and placer not in self._floors:
            del self._floors[next(iter(self._floors))]
        self._floors[placer] = (nodes, cost, len(self._improved))


class Node(NamedTuple):
    """One rank, as an index knows it."""

    shard: Shard
    position: int
    load: Load

    @property
    def up(self) -> bool:
        """Whether jobs may start on it."""
        return bool(self.shard.up >> self.position & 1)


class Index:
    """The shards of all nodes, by base type and by block."""

    def __init__(self) -> None:
        self.families: dict[NodeType, list[Shard]] = {}  # each in the order of its blocks
        self.blocks: dict[int, dict[NodeType, Shard]] = {}
        self.gauges: dict[int, Gauges] = {}  # by block
        # For each base, its ranks by their whole type, for the jobs that see equipment.
        self.variants: dict[NodeType, dict[NodeType, RankSet]] = {}

    def shard(self, base: NodeType, block: int) -> Shard:
        """The shard for a base type and block, made if need be."""
        shards = self.blocks.setdefault(block, {})
        if base not in shards:
            if block not in self.gauges:
                self.gauges[block] = Gauges()
            shards[base] = Shard(base, block, self.gauges[block])
            family = self.families.setdefault(base, [])
            family.append(shards[base])
            family.sort(key=lambda each: each.block)
        return shards[base]

    def shards_in(self, block: int) -> Iterable[Shard]:
        """The shards of one block."""
        return self.blocks[block].values() if block in self.blocks else ()

    def remove(self, shard: Shard, nodes: Positions) -> list[tuple[Positions, Load]]:
        """Take nodes out of a shard, and return their loads."""
        found = shard.remove(nodes)
        if not shard.members:
            del self.blocks[shard.block][shard.node_type]
            self.families[shard.node_type].remove(shard)
            if not self.families[shard.node_type]:
                del self.families[shard.node_type]
        return found

    def change(
        self, block: int, nodes: Positions, how: Callable[[Load, Load], Load], grant: Load
    ) -> None:
        """Add a grant to nodes, or subtract it. Ranks that are not here are passed over."""
        for shard in self.shards_in(block):
            if nodes & shard.members:
                for same, load in shard.by_load(nodes & shard.members):
                    shard.move(same, load, how(load, grant), how is subtract)

    def idle_ranks(self) -> RankSet:
        """The ranks that are up, and on which nothing is held."""
        return RankSet.from_blocks(
            (shard.block, shard.idle & shard.up)
            for shards in self.families.values()
            for shard in shards
        )

    def find(self, rank: int) -> Node | None:
        """The shard, position and load of a rank, or None if the index does not have it."""
        block, position = locate(rank)
        for shard in self.shards_in(block):
            if shard.members >> position & 1:
                return Node(shard, position, shard.loads.get(position, IDLE))
        return None
