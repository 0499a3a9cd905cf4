"""The rank-bitset index: which nodes have at least so much free, without looking at any node.

A *shard* is the nodes of one base type in one block. For each count of a node (free cores, free
GPUs, free cores of each domain, free GPUs of each class) and each n, a shard keeps the set of
nodes with at least n. Nodes with equal loads move between those sets together.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from fluxsched_py.engine.model.cost import Cost
from fluxsched_py.engine.model.load import IDLE, SHARE, Load
from fluxsched_py.engine.model.node_type import (
    FIRST_DOMAIN,
    FREE_CORES,
    FREE_GPUS,
    MEMORY_STEPS,
    Counts,
    NodeType,
)
from fluxsched_py.engine.model.ranks import Positions, RankSet, locate
from fluxsched_py.engine.node.placer import NodePlacer, Pattern
from fluxsched_py.values import WHOLE_GPU
from rlite import idset

_MAX_FLOORS = 512
_MAX_LOG = 1024


class Shard:
    """The nodes of one base type in one block."""

    def __init__(self, node_type: NodeType, block: int) -> None:
        self.node_type, self.block = node_type, block
        self.members = self.up = self.idle = 0
        self.sharing = 0  # nodes with a GPU that is partly, but not fully, shared out
        self.loads: dict[int, Load] = {}  # by position; idle nodes are left out
        self.alike: dict[Load, tuple[Positions, Counts]] = {}
        size = max(idset.count(node_type.cores), idset.count(node_type.gpus)) + 2
        self.at_least = [[0] * size for _ in node_type.idle_counts]
        # For each step, the nodes with less free memory. It is kept apart from the counts, which
        # key the memos of jobs that ask for no memory.
        self.lacking_memory = [0] * (MEMORY_STEPS + 1)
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

    def move(self, nodes: Positions, old: Load, new: Load) -> None:
        """Change the load of nodes that all have `old`."""
        before, after = self._leave(nodes, old), self._enter(nodes, new)
        rose = bool(old.extras)
        for row, a, b in zip(self.at_least, before, after):
            if a != b:
                if a < b:
                    a, b, rose = b, a, True
                for n in range(b + 1, a + 1):
                    row[n] ^= nodes
        if rose:
            self.note_improved(nodes)

    def _flip(self, nodes: Positions, counts: Counts) -> None:
        for row, most in zip(self.at_least, counts):
            row[: most + 1] = [able ^ nodes for able in row[: most + 1]]

    def _enter(self, nodes: Positions, load: Load) -> Counts:
        others, counts = self.alike.get(load) or (0, self.node_type.counts(load))
        self.alike[load] = (others | nodes, counts)
        if load == IDLE:
            self.idle |= nodes
            return counts
        for position in idset.members(nodes):
            self.loads[position] = load
        if load.extras:
            self._flip_memory(nodes, load)
            if any([key.kind == SHARE and n < WHOLE_GPU for key, n in load.extras]):
                self.sharing |= nodes
        return counts

    def _leave(self, nodes: Positions, load: Load) -> Counts:
        members, counts = self.alike.pop(load)
        if members != nodes:
            self.alike[load] = (members ^ nodes, counts)
        if load == IDLE:
            self.idle ^= nodes
            return counts
        for position in idset.members(nodes):
            del self.loads[position]
        if load.extras:
            self._flip_memory(nodes, load)
            self.sharing &= ~nodes
        return counts

    def _flip_memory(self, nodes: Positions, load: Load) -> None:
        node_type, row = self.node_type, self.lacking_memory
        if node_type.total_memory:
            above = node_type.memory_step(node_type.free_memory(load)) + 1
            row[above:] = [lacking ^ nodes for lacking in row[above:]]

    def by_load(self, nodes: Positions) -> Iterator[tuple[Positions, Load]]:
        """These nodes, grouped by load."""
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

    def with_memory(self, mib: int) -> Positions:
        """The nodes that have this much memory free, and some that have a little less."""
        if mib > self.node_type.total_memory:
            return 0
        return self.members & ~self.lacking_memory[self.node_type.memory_step(mib)]

    def with_room(self, placer: NodePlacer) -> Positions:
        """The nodes that have enough free by count. The placer must have an ideal."""
        if placer.shape.exclusive:
            return self.idle
        rows = self.at_least
        nodes = rows[placer.counts_offset + FREE_CORES][placer.need_cores]
        if placer.need_memory:
            nodes &= self.with_memory(placer.need_memory)
        return nodes & rows[FREE_GPUS][placer.need_gpus] if placer.need_gpus else nodes

    def meeting(self, patterns: Iterable[Pattern], nodes: Positions) -> Positions:
        """The nodes on which one of these plans would work as it is."""
        found, rows = 0, self.at_least
        for pattern in patterns:
            able = nodes
            for which, least in pattern:
                able &= rows[which][least]
            found |= able
        return found

    def richer_than(self, placer: NodePlacer, counts: Counts) -> Positions:
        """The nodes with more than `counts` of something that the placer could use."""
        geometry, rows, found = placer.geometry, self.at_least, 0
        first_class = FIRST_DOMAIN + len(geometry.cores)
        for at in range(placer.counts_offset + FIRST_DOMAIN, placer.counts_offset + first_class):
            if counts[at] < placer.need_cores:
                found |= rows[at][counts[at] + 1]
        for at in range(first_class, first_class + len(geometry.class_gpus)):
            if counts[at] < placer.need_gpus:
                found |= rows[at][counts[at] + 1]
        return found

    def extreme(self, nodes: Positions, fullest: bool) -> tuple[Positions, Load, Counts]:
        """The fullest or emptiest of these nodes, with the others of them that have its load."""
        best = nodes
        for which in (FREE_GPUS, FREE_CORES) if fullest else (FREE_CORES, FREE_GPUS):
            if not best & (best - 1):
                break
            row = self.at_least[which]
            low, high = 0, self.node_type.idle_counts[which]
            while low < high:
                middle = (low + high + 1) >> 1
                able = best & row[middle]
                if able == best if fullest else able:
                    low = middle
                else:
                    high = middle - 1
            best &= ~row[low + 1] if fullest else row[low]
        load = self.loads.get((best & -best).bit_length() - 1, IDLE)
        same, counts = self.alike[load]
        return same & nodes, load, counts

    def note_improved(self, nodes: Positions) -> None:
        """These nodes may now beat the floors."""
        if not self._floors:
            return
        if len(self._improved) == _MAX_LOG:
            self._floors = {placer: (*self.floor(placer), 0) for placer in self._floors}
            self._improved.clear()
        self._improved.append(nodes)

    def floor(self, placer: NodePlacer) -> tuple[Positions, Cost | None]:
        """Some nodes, and a cost that none of them beats; None if none of them can serve."""
        nodes, cost, seen = self._floors.get(placer) or (0, None, len(self._improved))
        improved = 0
        for changed in self._improved[seen:]:
            improved |= changed
        return nodes & ~improved, cost

    def set_floor(self, placer: NodePlacer, nodes: Positions, cost: Cost | None) -> None:
        """Remember what a scan proved."""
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
    """Shards by base type and by block."""

    def __init__(self) -> None:
        self.families: dict[NodeType, list[Shard]] = {}  # each in the order of its blocks
        self.blocks: dict[int, dict[NodeType, Shard]] = {}
        # For each base, its ranks by their whole type, for the jobs that see equipment.
        self.variants: dict[NodeType, dict[NodeType, RankSet]] = {}

    def shard(self, base: NodeType, block: int) -> Shard:
        """The shard for a base type and block, made if need be."""
        shards = self.blocks.setdefault(block, {})
        if base not in shards:
            shards[base] = Shard(base, block)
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
                    shard.move(same, load, how(load, grant))

    def find(self, rank: int) -> Node | None:
        """One rank, if it is here."""
        block, position = locate(rank)
        for shard in self.shards_in(block):
            if shard.members >> position & 1:
                return Node(shard, position, shard.loads.get(position, IDLE))
        return None
