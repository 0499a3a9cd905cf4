"""The rank-bitset index: which nodes have at least so much free, without looking at any node.

A *shard* is the nodes of one base type in one block. For each count of a node (free cores, free
GPUs, free cores of each domain, free GPUs of each class) and each n, a shard keeps the set of
nodes with at least n. Nodes with equal loads move between those sets together. Memory and parts of
GPUs come in too many amounts for that, so the shards of a block share *gauges* for them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple

from fluxsched_py.engine.model.cost import Cost
from fluxsched_py.engine.model.load import IDLE, Load, subtract
from fluxsched_py.engine.model.node_loads import BlockLoads, Group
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
_MAX_PUT_OFF = 64


class BlockTables:
    """The gauges of one block, and the changes to all its tables that have been put off.

    Jobs for whole nodes read no table, so what they change waits until some other job does.
    """

    def __init__(self) -> None:
        self.gauges = Gauges()
        # The nodes that have become idle or ceased to be: from a load, or from outside the shard.
        self.put_off: dict[tuple[Shard, Load | None], Positions] = {}

    def put_off_flip(self, shard: Shard, load: Load | None, nodes: Positions) -> None:
        """Note that some nodes have gone between being idle and having a load, either way."""
        self.put_off[shard, load] = self.put_off.get((shard, load), 0) ^ nodes
        if len(self.put_off) > _MAX_PUT_OFF:
            self.catch_up()

    def catch_up(self) -> None:
        """Make those changes."""
        put_off, self.put_off = self.put_off, {}
        for (shard, load), nodes in put_off.items():
            if nodes:
                before = None if load is None else shard.free(load)
                shard.flip(nodes, before, shard.node_type.when_idle)


class Shard(BlockLoads):
    """The nodes of one base type in one block."""

    def __init__(self, node_type: NodeType, block: int, tables: BlockTables) -> None:
        super().__init__()
        self.node_type, self.block, self._tables = node_type, block, tables
        self.up = self.idle = 0
        self._free: dict[Load, Free] = {}  # of some of the loads that its nodes have
        self._at_least: list[list[Positions]] = []  # empty until it is first needed
        # For each placer: some nodes, a cost that none of them could beat when last looked at,
        # and how long the log of improved nodes was then.
        self._floors: dict[NodePlacer, tuple[Positions, Cost | None, int]] = {}
        self._improved: list[Positions] = []

    @property
    def at_least(self) -> list[list[Positions]]:
        """For each count of a node and each n, the nodes that have at least n free."""
        if self._tables.put_off:
            self._tables.catch_up()
        return self._at_least or self._rows()

    @property
    def gauges(self) -> Gauges:
        """Those of its block."""
        if self._tables.put_off:
            self._tables.catch_up()
        return self._tables.gauges

    def _rows(self) -> list[list[Positions]]:
        if not self._at_least:
            size = max(idset.count(self.node_type.cores), idset.count(self.node_type.gpus)) + 2
            self._at_least = [[0] * size for _ in self.node_type.idle_counts]
        return self._at_least

    def free(self, load: Load) -> Free:
        """What is free on a node with a load."""
        free = self._free.get(load)
        if free is None:
            free = self.node_type.when_idle if load == IDLE else self.node_type.free(load)
            if load in self.alike:
                self._free[load] = free
        return free

    def insert(self, nodes: Positions, load: Load) -> None:
        """Add nodes that all have one load."""
        self.members |= nodes
        self.enter(nodes, load)
        self._come_or_go(nodes, load)
        self.note_improved(nodes)

    def remove(self, nodes: Positions) -> list[Group]:
        """Take nodes out, and return their loads."""
        found = self.by_load(nodes)
        for same, load in found:
            self._come_or_go(same, load)
            if self.leave(same, load):
                self._free.pop(load, None)
        self.members &= ~nodes
        self.up &= ~nodes
        return found

    def _come_or_go(self, nodes: Positions, load: Load) -> None:
        if load == IDLE:
            self.idle ^= nodes
            self._tables.put_off_flip(self, None, nodes)
        else:
            self.flip(nodes, None, self.free(load))

    def move(self, nodes: Positions, old: Load, new: Load, freeing: bool) -> None:
        """Change the load of nodes that all have `old`."""
        self.enter(nodes, new)
        if old == IDLE or new == IDLE:
            self.idle ^= nodes
        if (old.exclusive and new == IDLE) or (new.exclusive and old == IDLE):
            self._tables.put_off_flip(self, old if old.exclusive else new, nodes)
        else:  # taking a GPU also frees the cores that were held back for it
            freeing |= self.flip(nodes, self.free(old), self.free(new))
        if self.leave(nodes, old):
            self._free.pop(old, None)
        if freeing and self._floors:
            self.note_improved(nodes)

    def flip(self, nodes: Positions, before: Free | None, after: Free) -> bool:
        """Move nodes between two places in the tables, either way. Returns whether a count rises.

        A place of None is outside them.
        """
        rows, rises = self._at_least or self._rows(), False
        self._tables.gauges.move(nodes, before or self.node_type.nothing, after)
        if before is None:
            for row, most in zip(rows, after.counts):
                row[: most + 1] = [able ^ nodes for able in row[: most + 1]]
            return True
        for row, a, b in zip(rows, before.counts, after.counts):
            if a != b:
                if a < b:
                    a, b, rises = b, a, True
                for n in range(b + 1, a + 1):
                    row[n] ^= nodes
        return rises

    def like_first(self, some: Positions, nodes: Positions) -> tuple[Positions, Load, Free]:
        """Those of `nodes` with the load of the first of `some`, that load, and what is free."""
        load = self.load_of(some & -some)
        return self.alike[load] & nodes, load, self._free.get(load) or self.free(load)

    def total(self, which: int, nodes: Positions) -> int:
        """The sum of one count over some nodes."""
        if which == FREE_CORES:
            return self.gauges.cores.total(nodes)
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
        shape = placer.shape
        if shape.exclusive:
            return self.idle
        rows = self.at_least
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
        self.tables: dict[int, BlockTables] = {}  # by block
        # For each base, its ranks by their whole type, for the jobs that see equipment.
        self.variants: dict[NodeType, dict[NodeType, RankSet]] = {}

    def shard(self, base: NodeType, block: int) -> Shard:
        """The shard for a base type and block, made if need be."""
        shards = self.blocks.setdefault(block, {})
        if base not in shards:
            if block not in self.tables:
                self.tables[block] = BlockTables()
            shards[base] = Shard(base, block, self.tables[block])
            family = self.families.setdefault(base, [])
            family.append(shards[base])
            family.sort(key=lambda each: each.block)
        return shards[base]

    def shards_in(self, block: int) -> Iterable[Shard]:
        """The shards of one block."""
        return self.blocks[block].values() if block in self.blocks else ()

    def remove(self, shard: Shard, nodes: Positions) -> list[Group]:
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
    ) -> int:
        """Add a grant to nodes, or subtract it, and return how many distinct loads they had.

        Ranks that are not here are passed over.
        """
        groups = 0
        for shard in self.shards_in(block):
            if nodes & shard.members:
                for same, load in shard.by_load(nodes & shard.members):
                    groups, new = groups + 1, how(load, grant)
                    if new != load:
                        shard.move(same, load, new, how is subtract)
        return groups

    def parts_of(self, ranks: RankSet) -> list[tuple[Shard, Positions]]:
        """The shards that have any of some ranks, each with those nodes."""
        return [
            (shard, some)
            for block, nodes in ranks.blocks.items()
            for shard in self.shards_in(block)
            if (some := nodes & shard.members)
        ]

    def types_of(
        self, shard: Shard, nodes: Positions, with_equipment: bool
    ) -> list[tuple[NodeType, Positions]]:
        """Some nodes of a shard by their whole types, or all by their base type."""
        if not with_equipment:
            return [(shard.node_type, nodes)]
        variants = self.variants[shard.node_type].items()
        return [
            (it, some) for it, ranks in variants if (some := nodes & ranks.in_block(shard.block))
        ]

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
                return Node(shard, position, shard.load_of(1 << position))
        return None
