"""The network as a tree of branches, for the ranks that the instance has.

A *branch* is a switch or a block of the network, and a *leaf* is a branch of the lowest level. The
level that is named "leaf" need not be the lowest, so its branches are called *leaf switches*. A
job's *spread* is how many branches it uses at each level.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from fluxsched_py.engine.model.ranks import NO_RANKS, Positions, RankSet
from fluxsched_py.engine.model.work import WorkMeter
from fluxsched_py.network.levels import BLOCK, LEAF, OUTSIDE, Group, Network
from fluxsched_py.steps import Steps
from rlite.idset import count

Spread = tuple[int, ...]  # how many branches a job uses at each level, from the top


class Branch:
    """A switch or a block. Leaves are numbered in network order, so each branch has a range."""

    __slots__ = ("children", "first", "level", "parent", "path", "stop")

    def __init__(self, parent: Branch | None, path: tuple[str, ...]) -> None:
        self.parent, self.path = parent, path
        self.level = len(path) - 1  # the root is above all levels
        self.children: list[Branch] = []
        self.first = self.stop = 0  # its leaves are range(first, stop)


class Fabric:
    """The tree of branches. It is empty until `build` has run, and never changes after."""

    def __init__(self, levels: tuple[str, ...] = ()) -> None:
        self.levels = levels
        self.root = Branch(None, ())
        self.by_level: list[list[Branch]] = [[] for _ in levels]  # each in network order
        self.unnamed: list[list[Branch]] = [[] for _ in levels]  # gather the ranks in no branch
        self.ranks: list[RankSet] = []  # of each leaf
        self.leaf_of: dict[int, int] = {}  # by rank
        self.segment_branches: list[Branch] = []  # by leaf: its block, or else itself
        self.split_blocks: set[Branch] = set()  # the blocks that are above the lowest level
        self.unlisted = NO_RANKS  # the network does not name them
        # By block of ranks: the leaves that have nodes there, and those nodes.
        self._masks: dict[int, tuple[list[int], list[Positions]]] = {}

    def __bool__(self) -> bool:
        return bool(self.levels)

    def build(self, network: Network, ranks: int, meter: WorkMeter) -> Steps[None]:
        """Build the tree from a network's groups, for the ranks in a bitset."""
        if not self.levels:
            return
        branches: dict[tuple[str, ...], Branch] = {(): self.root}
        members: dict[Branch, int] = {}
        for path, some in (*network.groups, Group((OUTSIDE,) * len(self.levels), ranks)):
            if some & ranks:
                for depth in range(1, len(path) + 1):
                    if path[:depth] not in branches:
                        parent = branches[path[: depth - 1]]
                        branches[path[:depth]] = Branch(parent, path[:depth])
                        parent.children.append(branches[path[:depth]])
                members[branches[path]] = members.get(branches[path], 0) | some & ranks
                ranks &= ~some
            if meter.spend(5 + len(path)):
                yield
        for leaf in self._walk(self.root):
            held = RankSet.from_bits(members[leaf])
            self.ranks.append(held)
            self.leaf_of.update(dict.fromkeys(held, leaf.first))
            for block, nodes in held.blocks.items():
                leaves, masks = self._masks.setdefault(block, ([], []))
                leaves.append(leaf.first)
                masks.append(nodes)
            if not any(leaf.path):
                self.unlisted = held
            if meter.spend(10 + len(held)):
                yield
        self.segment_branches = list(self.leaves)
        for branch in self.by_level[self.levels.index(BLOCK)] if BLOCK in self.levels else ():
            if branch.path[-1] != OUTSIDE and branch.children:
                self.split_blocks.add(branch)
                first, stop = branch.first, branch.stop
                self.segment_branches[first:stop] = [branch] * (stop - first)
            if meter.spend(1):
                yield

    def _walk(self, branch: Branch) -> Iterator[Branch]:
        """List the branches under one by level, number their leaves, and yield each leaf."""
        branch.first = len(self.leaves)
        if branch.parent:
            self.by_level[branch.level].append(branch)
            if branch.path[-1] == OUTSIDE:
                self.unnamed[branch.level].append(branch)
        if branch.parent and not branch.children:
            yield branch
        for child in branch.children:
            yield from self._walk(child)
        branch.stop = len(self.leaves)

    @property
    def leaves(self) -> list[Branch]:
        """The branches of the lowest level, in network order."""
        return self.by_level[-1]

    @property
    def leaf_level(self) -> int:
        """The level of the leaf switches, which `topo.switches` counts, or else the lowest one."""
        return self.levels.index(LEAF) if LEAF in self.levels else len(self.levels) - 1

    def count(self, ranks: RankSet, meter: WorkMeter) -> Steps[list[int]]:
        """How many of some ranks each leaf has."""
        found = [0] * len(self.ranks)
        for block, nodes in ranks.blocks.items():
            leaves, masks = self._masks[block]
            for leaf, some in zip(leaves, map(nodes.__and__, masks)):
                if some:
                    found[leaf] += count(some)
            if meter.spend(2 + len(leaves) // 6):
                yield
        return found

    def spread(self, leaves: Iterable[int]) -> Spread:
        """How many branches of each level it takes to cover some leaves."""
        branches, found = {self.leaves[leaf] for leaf in leaves}, []
        for _ in self.levels:
            found.append(len(branches))
            branches = {branch.parent for branch in branches if branch.parent}
        return tuple(reversed(found))

    def split(self, ranks: Iterable[int]) -> dict[int, list[int]]:
        """Group ranks by their leaves, in network order."""
        found: dict[int, list[int]] = {}
        for rank in ranks:
            found.setdefault(self.leaf_of[rank], []).append(rank)
        return dict(sorted(found.items()))

    def ranks_under(self, branches: Iterable[Branch]) -> RankSet:
        """The ranks of some branches."""
        return RankSet.union(
            r for branch in branches for r in self.ranks[branch.first : branch.stop]
        )
