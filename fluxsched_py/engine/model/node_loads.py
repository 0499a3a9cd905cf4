"""A load for each of some nodes, kept as sets, so that nodes with one load cost as much as one."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

from fluxsched_py.engine.model.load import IDLE, Load, peak
from fluxsched_py.engine.model.ranks import NO_RANKS, Positions, RankSet, locate, ranks_at

Group = tuple[Positions, Load]


class Holding(NamedTuple):
    """Nodes of one block on which a job has the same grant."""

    block: int
    positions: Positions
    grant: Load

    @property
    def ranks(self) -> list[int]:
        """The ranks of these nodes, ascending."""
        return ranks_at(self.block, self.positions)


def ranks_held(holdings: list[Holding]) -> RankSet:
    """The ranks of some holdings."""
    if len(holdings) == 1:
        return RankSet({holdings[0].block: holdings[0].positions})
    return RankSet.from_blocks([(holding.block, holding.positions) for holding in holdings])


class BlockLoads:
    """Some nodes of one block, in groups by their loads."""

    def __init__(self) -> None:
        self.members: Positions = 0
        self.alike: dict[Load, Positions] = {}
        # A node's load is guessed from the last one that it was seen with alone. Failing that, it
        # is among those that several nodes were given at once.
        self._guesses: dict[int, Load] = {}
        self._shared: dict[Load, None] = {}

    def enter(self, nodes: Positions, load: Load) -> None:
        """Give a load to members that have none."""
        self.alike[load] = self.alike.get(load, 0) | nodes
        if nodes & (nodes - 1):
            self._shared[load] = None
        else:
            self._guesses[nodes.bit_length()] = load

    def leave(self, nodes: Positions, load: Load) -> bool:
        """Take their load from some members. Returns whether no node has it any more."""
        rest = self.alike[load] ^ nodes
        if rest:
            self.alike[load] = rest
            return False
        del self.alike[load]
        self._shared.pop(load, None)
        return True

    def load_of(self, node: Positions) -> Load:
        """The load of one member."""
        alike, load = self.alike, self._guesses.get(node.bit_length())
        if load is not None and alike.get(load, 0) & node:
            return load
        for load in self._shared:
            if alike[load] & node:
                self._guesses[node.bit_length()] = load
                return load
        raise KeyError(node.bit_length() - 1)

    def by_load(self, nodes: Positions) -> list[Group]:
        """Some members in groups that have one load, in the order of their first nodes."""
        groups = []
        while nodes:
            load = self.load_of(nodes & -nodes)
            same = self.alike[load] & nodes
            nodes ^= same
            groups.append((same, load))
        return groups

    def put(self, nodes: Positions, load: Load) -> None:
        """Give some nodes a load, in place of any that they have."""
        if nodes & self.members:
            for same, old in self.by_load(nodes & self.members):
                self.leave(same, old)
        self.members |= nodes
        self.enter(nodes, load)


class NodeLoads(Mapping[int, Load]):
    """Loads by rank, for any number of blocks."""

    def __init__(self, holdings: Iterable[Holding] = ()) -> None:
        self.blocks: dict[int, BlockLoads] = {}
        self._ranks: RankSet | None = NO_RANKS  # None if outdated
        for holding in holdings:
            self.put(*holding)

    def put(self, block: int, nodes: Positions, load: Load) -> None:
        """Give some nodes a load, in place of any that they have."""
        if block not in self.blocks:
            self.blocks[block] = BlockLoads()
        self.blocks[block].put(nodes, load)
        self._ranks = None

    def change(self, holding: Holding, how: Callable[[Load, Load], Load]) -> None:
        """Work a grant into the loads of its nodes. One that has none counts as idle."""
        block, nodes, grant = holding
        for same, load in self.split(block, nodes):
            self.put(block, same, how(load, grant))

    def split(self, block: int, nodes: Positions) -> list[Group]:
        """Any nodes of a block in groups that have one load. Those that have none are idle."""
        loads = self.blocks.get(block)
        known = nodes & loads.members if loads else 0
        groups = loads.by_load(known) if loads and known else []
        return groups if known == nodes else [*groups, (nodes ^ known, IDLE)]

    def in_block(self, block: int) -> Positions:
        """The nodes of a block that have a load."""
        return self.blocks[block].members if block in self.blocks else 0

    @property
    def ranks(self) -> RankSet:
        """The ranks that have a load."""
        if self._ranks is None:
            self._ranks = RankSet({block: it.members for block, it in self.blocks.items()})
        return self._ranks

    @property
    def holdings(self) -> list[Holding]:
        """All groups."""
        blocks = self.blocks.items()
        return [Holding(at, nodes, load) for at, it in blocks for load, nodes in it.alike.items()]

    def __getitem__(self, rank: int) -> Load:
        block, position = locate(rank)
        if not self.in_block(block) >> position & 1:
            raise KeyError(rank)
        return self.blocks[block].load_of(1 << position)

    def __contains__(self, rank: object) -> bool:
        return isinstance(rank, int) and rank in self.ranks

    def __iter__(self) -> Iterator[int]:
        return iter(self.ranks)

    def __len__(self) -> int:
        return len(self.ranks)

    def __bool__(self) -> bool:
        return bool(self.blocks)

    def is_like(self, other: NodeLoads) -> bool:
        """Whether another has the same loads on the same nodes."""
        return self.ranks == other.ranks and all(
            [loads.alike == other.blocks[block].alike for block, loads in self.blocks.items()]
        )


def under_all(layers: Iterable[NodeLoads], block: int, groups: list[Group]) -> list[Group]:
    """Split groups of nodes so that each has the `peak` of its load and of all the layers."""
    for layer in layers:
        if members := layer.in_block(block):
            groups = [
                part
                for nodes, load in groups
                for part in (
                    [(same, peak(load, more)) for same, more in layer.split(block, nodes)]
                    if nodes & members
                    else [(nodes, load)]
                )
            ]
    return groups
