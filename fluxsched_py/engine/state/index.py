"""The rank-bitset index: which nodes have at least so much free, without looking at any node.

Ranks are cut into blocks, and a *shard* is the nodes of one type in one block, so that no
bitset is large however large the cluster. For each count of a node (free cores, free GPUs,
free cores of each domain, free GPUs of each class) and each n, a shard keeps the set of ranks
with at least n. Nodes with equal loads move between those sets together.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

from fluxsched_py.engine.model.load import IDLE, SHARE, Load
from fluxsched_py.engine.model.node_type import FIRST_DOMAIN, FREE_CORES, FREE_GPUS, NodeType
from fluxsched_py.engine.node.placer import Counts, NodePlacer, Pattern
from fluxsched_py.engine.solver.problem import Cost
from fluxsched_py.values import WHOLE_GPU
from rlite import idset

BLOCK_BITS = 11
BLOCK = 1 << BLOCK_BITS
_MAX_FLOORS = 512
_MAX_LOG = 1024

Ranks = dict[int, int]  # by block, the set of positions in it


def to_blocks(ranks: int) -> Ranks:
    """A rank bitset, cut into blocks."""
    data = ranks.to_bytes(-(-ranks.bit_length() // 8), "little")
    step = BLOCK // 8
    masks = (int.from_bytes(data[at : at + step], "little") for at in range(0, len(data), step))
    return {block: mask for block, mask in enumerate(masks) if mask}


def overlap(one: Ranks | None, other: Ranks | None) -> bool:
    """Whether two sets share a rank. None stands for all ranks."""
    if one is None or other is None:
        return one != {} and other != {}
    return any(mask & other.get(block, 0) for block, mask in one.items())


def unite(into: Ranks, other: Ranks) -> None:
    """Add ranks to a set."""
    for block, mask in other.items():
        into[block] = into.get(block, 0) | mask


class Shard:
    """The nodes of one layout in one block."""

    def __init__(self, node_type: NodeType, block: int) -> None:
        self.node_type, self.block = node_type, block
        self.members = self.up = self.idle = 0
        self.sharing = 0  # nodes with a GPU that is partly, but not fully, shared out
        self.loads: dict[int, Load] = {}  # by position; idle nodes are left out
        self.alike: dict[Load, tuple[int, Counts]] = {}
        size = max(idset.count(node_type.cores), idset.count(node_type.gpus)) + 2
        self.at_least = [[0] * size for _ in node_type.idle_counts]
        # For each fit: some nodes, and a cost that none of them could beat when last looked at.
        self._floors: dict[NodePlacer, tuple[int, Cost | None, int]] = {}
        self._improved: list[int] = []

    def insert(self, nodes: int, load: Load) -> None:
        """Add nodes that all have one load."""
        self.members |= nodes
        self._flip(nodes, self._enter(nodes, load))
        self.note_improved(nodes)

    def remove(self, nodes: int) -> list[tuple[int, Load]]:
        """Take nodes out, and return their loads."""
        found = list(self.by_load(nodes))
        for same, load in found:
            self._flip(same, self._leave(same, load))
        self.members &= ~nodes
        self.up &= ~nodes
        return found

    def move(self, nodes: int, old: Load, new: Load) -> None:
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

    def _flip(self, nodes: int, counts: Counts) -> None:
        for row, most in zip(self.at_least, counts):
            row[: most + 1] = [ranks ^ nodes for ranks in row[: most + 1]]

    def _enter(self, nodes: int, load: Load) -> Counts:
        others, counts = self.alike.get(load) or (0, self.node_type.counts(load))
        self.alike[load] = (others | nodes, counts)
        if load == IDLE:
            self.idle |= nodes
            return counts
        for position in idset.members(nodes):
            self.loads[position] = load
        if load.extras and any(key[0] == SHARE and n < WHOLE_GPU for key, n in load.extras):
            self.sharing |= nodes
        return counts

    def _leave(self, nodes: int, load: Load) -> Counts:
        members, counts = self.alike.pop(load)
        if members != nodes:
            self.alike[load] = (members ^ nodes, counts)
        if load == IDLE:
            self.idle ^= nodes
            return counts
        for position in idset.members(nodes):
            del self.loads[position]
        if self.sharing:
            self.sharing &= ~nodes
        return counts

    def by_load(self, nodes: int) -> Iterator[tuple[int, Load]]:
        """These nodes, grouped by load."""
        while nodes:
            load = self.loads.get((nodes & -nodes).bit_length() - 1, IDLE)
            same = self.alike[load][0] & nodes
            nodes ^= same
            yield same, load

    def total(self, position: int, nodes: int) -> int:
        """The sum of one count over some nodes."""
        found = 0
        for able in self.at_least[position][1:]:
            nodes &= able
            if not nodes:
                break
            found += idset.count(nodes)
        return found

    def with_room(self, placer: NodePlacer) -> int:
        """The nodes that have enough cores and GPUs by count. The fit must have an ideal."""
        if placer.shape.exclusive:
            return self.idle
        rows = self.at_least
        nodes = rows[placer.counts_offset + FREE_CORES][placer.need_cores]
        return nodes & rows[FREE_GPUS][placer.need_gpus] if placer.need_gpus else nodes

    def meeting(self, patterns: Iterable[Pattern], nodes: int) -> int:
        """The nodes on which one of these plans would work as it is."""
        found, rows = 0, self.at_least
        for pattern in patterns:
            able = nodes
            for position, least in pattern:
                able &= rows[position][least]
            found |= able
        return found

    def richer_than(self, placer: NodePlacer, counts: Counts) -> int:
        """The nodes with more than `counts` of something that the fit could use."""
        geometry, rows, found = placer.geometry, self.at_least, 0
        first_class = FIRST_DOMAIN + len(geometry.cores)
        for at in range(placer.counts_offset + FIRST_DOMAIN, placer.counts_offset + first_class):
            if counts[at] < placer.need_cores:
                found |= rows[at][counts[at] + 1]
        for at in range(first_class, first_class + len(geometry.class_gpus)):
            if counts[at] < placer.need_gpus:
                found |= rows[at][counts[at] + 1]
        return found

    def extreme(self, nodes: int, fullest: bool) -> tuple[int, Load, Counts]:
        """The fullest or emptiest of these nodes, with the others of them that have its load."""
        best = nodes
        for position in (FREE_GPUS, FREE_CORES) if fullest else (FREE_CORES, FREE_GPUS):
            if not best & (best - 1):
                break
            row = self.at_least[position]
            low, high = 0, self.node_type.idle_counts[position]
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

    def note_improved(self, nodes: int) -> None:
        """These nodes may now beat the floors."""
        if not self._floors:
            return
        if len(self._improved) == _MAX_LOG:
            self._floors = {placer: (*self.floor(placer), 0) for placer in self._floors}
            self._improved.clear()
        self._improved.append(nodes)

    def floor(self, placer: NodePlacer) -> tuple[int, Cost | None]:
        """Some nodes, and a cost that none of them beats; None if none of them can serve."""
        nodes, cost, seen = self._floors.get(placer) or (0, None, len(self._improved))
        improved = 0
        for changed in self._improved[seen:]:
            improved |= changed
        return nodes & ~improved, cost

    def set_floor(self, placer: NodePlacer, nodes: int, cost: Cost | None) -> None:
        """Remember what a scan proved."""
        if len(self._floors) >= _MAX_FLOORS and placer not in self._floors:
            del self._floors[next(iter(self._floors))]
        self._floors[placer] = (nodes, cost, len(self._improved))


class Index:
    """Shards by layout and by block."""

    def __init__(self) -> None:
        self.families: dict[NodeType, list[Shard]] = {}
        self.blocks: dict[int, list[Shard]] = {}

    def shard(self, node_type: NodeType, block: int) -> Shard:
        """The shard for a layout and block, made if need be."""
        for shard in self.blocks.setdefault(block, []):
            if shard.node_type is node_type:
                return shard
        shard = Shard(node_type, block)
        self.blocks[block].append(shard)
        family = self.families.setdefault(node_type, [])
        family.append(shard)
        family.sort(key=lambda each: each.block)
        return shard

    def remove(self, block: int, nodes: int) -> list[tuple[int, Load]]:
        """Take nodes out, and return their loads."""
        found = []
        for shard in list(self.blocks.get(block, ())):
            found += shard.remove(nodes & shard.members)
            if not shard.members:
                self.blocks[block].remove(shard)
                self.families[shard.node_type].remove(shard)
                if not self.families[shard.node_type]:
                    del self.families[shard.node_type]
        return found

    def change(
        self, block: int, nodes: int, how: Callable[[Load, Load], Load], grant: Load
    ) -> None:
        """Add a grant to nodes, or subtract it. Ranks that are not here are passed over."""
        for shard in self.blocks.get(block, ()):
            for same, load in shard.by_load(nodes & shard.members):
                shard.move(same, load, how(load, grant))

    def find(self, rank: int) -> tuple[Shard, Load] | None:
        """The shard and load of one rank."""
        position = rank & BLOCK - 1
        for shard in self.blocks.get(rank >> BLOCK_BITS, ()):
            if shard.members >> position & 1:
                return shard, shard.loads.get(position, IDLE)
        return None


class View:
    """The nodes that a match may choose from: an index, with some nodes' loads replaced."""

    def __init__(self, index: Index) -> None:
        self.index = index
        self.families = index.families
        self.hidden: dict[Shard, int] = {}
        self._overlay = Index()

    def replace(self, shard: Shard, nodes: int, load: Load) -> None:
        """Show these nodes of a real shard as having another load."""
        hidden = self.hidden.get(shard, 0)
        if hidden & nodes:
            self._overlay.remove(shard.block, nodes)
        self.hidden[shard] = hidden | nodes
        if shard.node_type.cores & ~load.cores and nodes & shard.up:
            copy = self._overlay.shard(shard.node_type, shard.block)
            copy.insert(nodes & shard.up, load)
            copy.up = copy.members
        if self._overlay.families or self.families is not self.index.families:
            self.families = dict(self.index.families)
            for node_type, shards in self._overlay.families.items():
                self.families[node_type] = shards + self.families[node_type]
