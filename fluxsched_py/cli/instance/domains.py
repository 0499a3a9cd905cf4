"""The network's report as a tree, in which each domain sums up those below it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from fluxsched_py.network.formats import names
from fluxsched_py.network.levels import OUTSIDE
from fluxsched_py.values import Json
from rlite import hostlist


@dataclass
class Domain:
    """A switch or a block, or the whole network."""

    level: str
    path: tuple[str, ...]
    groups: list[Json]
    children: list[Domain] = field(default_factory=list)

    @property
    def name(self) -> str:
        """The name to show for the domain."""
        return f"(no {self.level})" if self.path[-1] == OUTSIDE else self.path[-1]

    @property
    def hosts(self) -> str:
        """The hostlist of all nodes in the domain."""
        found = {host for group in self.groups for host in hostlist.expand(group["hosts"])}
        return hostlist.compress(sorted(found, key=names.natural))

    def count(self, key: str) -> int | None:
        """The number of the domain's nodes, of those up or of those idle.

        It is None if only an instance would know.
        """
        if all(key in group for group in self.groups):
            return sum(group[key] for group in self.groups)
        return None

    def amount(self, kind: str, part: str) -> int | None:
        """The domain's free or total number of cores or GPUs."""
        if all(kind in group for group in self.groups):
            return sum(group[kind][part] for group in self.groups)
        return None

    def ratio(self, kind: str) -> str:
        """The domain's cores or GPUs as free/total, or nothing if it has none."""
        total = self.amount(kind, "total")
        return f"{self.amount(kind, 'free')}/{total}" if total else ""

    def below(self, depth: int = 0) -> Iterator[tuple[int, Domain]]:
        """All domains under this one, each after its parent, with their depths."""
        for child in self.children:
            yield depth, child
            yield from child.below(depth + 1)


def tree(levels: list[str], groups: list[Json]) -> Domain:
    """The whole network, down to the last of these levels."""
    return Domain("", (), groups, _children(levels, groups, 0))


def _children(levels: list[str], groups: list[Json], depth: int) -> list[Domain]:
    if depth == len(levels):
        return []
    by_path: dict[tuple[str, ...], list[Json]] = {}
    for group in groups:
        by_path.setdefault(tuple(group["path"][: depth + 1]), []).append(group)
    found = []
    for path, own in by_path.items():
        children = _children(levels, own, depth + 1)
        stands_in = len(children) == 1 and children[0].path[-1] == path[-1]
        found.append(children[0] if stands_in else Domain(levels[depth], path, own, children))
    return found
