"""The network as a tree of domains, for the ranks that the instance has."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from fluxsched_py.engine.model.ranks import NO_RANKS, Positions, RankSet
from fluxsched_py.engine.model.work import WorkMeter
from fluxsched_py.network.levels import BLOCK, LEAF, OUTSIDE, Group, Network
from fluxsched_py.steps import Steps
from rlite.idset import count

Spread = tuple[int, ...]  # how many domains a job uses at each level, from the top


class Branch:
    """A switch or a block. The lowest domains are numbered in network order, and called *ends*."""

    __slots__ = ("children", "first", "level", "parent", "path", "stop")

    def __init__(self, parent: Branch | None, path: tuple[str, ...]) -> None:
        self.parent, self.path = parent, path
        self.level = len(path) - 1  # the root is above all levels
        self.children: list[Branch] = []
        self.first = self.stop = 0  # its ends are from the first up to but without the other


class Fabric:
    """It is empty until `build` has run, and never changes after."""

    def __init__(self, levels: tuple[str, ...] = ()) -> None:
        self.levels = levels
        self.root = Branch(None, ())
        self.by_level: list[list[Branch]] = [[] for _ in levels]  # each in network order
        self.unnamed: list[list[Branch]] = [[] for _ in levels]  # gather the ranks in no domain
        self.ranks: list[RankSet] = []  # of each end
        self.leaf_of: dict[int, int] = {}  # by rank
        self.segment_homes: list[Branch] = []  # of each end: its block, or else the end itself
        self.split_blocks: set[Branch] = set()  # those homes that are above the ends
        self.unlisted = NO_RANKS  # the network does not name them
        self._masks: dict[int, tuple[list[int], list[Positions]]] = {}  # by block: ends, and nodes

    def __bool__(self) -> bool:
        return bool(self.levels)

    def build(self, network: Network, ranks: int, meter: WorkMeter) -> Steps[None]:
        """Take in the groups."""
        if not self.levels:
            return
        domains: dict[tuple[str, ...], Branch] = {(): self.root}
        members: dict[Branch, int] = {}
        for path, some in (*network.groups, Group((OUTSIDE,) * len(self.levels), ranks)):
            if some & ranks:
                for depth in range(1, len(path) + 1):
                    if path[:depth] not in domains:
                        parent = domains[path[: depth - 1]]
                        domains[path[:depth]] = Branch(parent, path[:depth])
                        parent.children.append(domains[path[:depth]])
                members[domains[path]] = members.get(domains[path], 0) | some & ranks
                ranks &= ~some
            if meter.spend(5 + len(path)):
                yield
        for end in self._walk(self.root):
            held = RankSet.from_bits(members[end])
            self.ranks.append(held)
            self.leaf_of.update(dict.fromkeys(held, end.first))
            for block, nodes in held.blocks.items():
                ends, masks = self._masks.setdefault(block, ([], []))
                ends.append(end.first)
                masks.append(nodes)
            if not any(end.path):
                self.unlisted = held
            if meter.spend(10 + len(held)):
                yield
        self.segment_homes = list(self.leaves)
        for home in self.by_level[self.levels.index(BLOCK)] if BLOCK in self.levels else ():
            if home.path[-1] != OUTSIDE and home.children:
                self.split_blocks.add(home)
                self.segment_homes[home.first : home.stop] = [home] * (home.stop - home.first)
            if meter.spend(1):
                yield

    def _walk(self, domain: Branch) -> Iterator[Branch]:
        """Number the domains, and yield each end."""
        domain.first = len(self.leaves)
        if domain.parent:
            self.by_level[domain.level].append(domain)
            if domain.path[-1] == OUTSIDE:
                self.unnamed[domain.level].append(domain)
        if domain.parent and not domain.children:
            yield domain
        for child in domain.children:
            yield from self._walk(child)
        domain.stop = len(self.leaves)

    @property
    def leaves(self) -> list[Branch]:
        """The lowest domains."""
        return self.by_level[-1]

    @property
    def leaf_level(self) -> int:
        """The level that `topo.switches` counts."""
        return self.levels.index(LEAF) if LEAF in self.levels else len(self.levels) - 1

    def count(self, ranks: RankSet, meter: WorkMeter) -> Steps[list[int]]:
        """How many of some ranks each end has."""
        found = [0] * len(self.ranks)
        for block, nodes in ranks.blocks.items():
            ends, masks = self._masks[block]
            for end, some in zip(ends, map(nodes.__and__, masks)):
                if some:
                    found[end] += count(some)
            if meter.spend(2 + len(ends) // 6):
                yield
        return found

    def spread(self, ends: Iterable[int]) -> Spread:
        """How many domains of each level some ends are under."""
        domains, found = {self.leaves[end] for end in ends}, []
        for _ in self.levels:
            found.append(len(domains))
            domains = {domain.parent for domain in domains if domain.parent}
        return tuple(reversed(found))

    def split(self, ranks: Iterable[int]) -> dict[int, list[int]]:
        """Some ranks by their ends, in network order."""
        found: dict[int, list[int]] = {}
        for rank in ranks:
            found.setdefault(self.leaf_of[rank], []).append(rank)
        return dict(sorted(found.items()))

    def ranks_under(self, domains: Iterable[Branch]) -> RankSet:
        """The ranks of some domains."""
        return RankSet.union(
            r for domain in domains for r in self.ranks[domain.first : domain.stop]
        )
