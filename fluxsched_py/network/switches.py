"""Make nested domains of switches, which may have several parents and share nodes."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from fluxsched_py.network.formats.lines import Line
from fluxsched_py.network.layout import Layout, Path, some_of
from fluxsched_py.network.levels import LEAF, MAX_LEVELS
from fluxsched_py.steps import Steps
from rlite.errors import quote
from rlite.words import plural


class Switch(NamedTuple):
    """One switch of a file. A leaf has nodes or nothing, and any other switch has children."""

    line: Line
    nodes: list[str]
    children: list[str]


def level_name(height: int) -> str:
    """The name of the level at a height, where leaves are at height 0."""
    return {0: LEAF, 1: "spine"}.get(height, f"level{height + 1}")


def layout(source: str, switches: dict[str, Switch]) -> Steps[Layout]:
    """The layout of a file's switches. Each domain has the name of one of its switches."""
    tiers = yield from _tiers(switches)
    tree = _Tree(switches)
    yield from tree.add_leaves(tiers[0])
    for tier in tiers[1:]:
        yield from tree.add_parents(tier)
    of_leaf: dict[str, Path] = {}
    paths: dict[str, Path] = {}
    for host, leaf in tree.leaf_of.items():
        if leaf not in of_leaf:
            of_leaf[leaf] = tree.path(leaf)
        paths[host] = of_leaf[leaf]
        yield
    notes = []
    roots = dict.fromkeys(path[0] for path in of_leaf.values())
    if len(roots) > 1:
        notes.append(
            f"{source}: no switch is above all others; jobs may still span "
            f"the {len(roots)} at the top: {some_of(roots)}"
        )
    if tree.repeated:
        notes.append(
            f"{source}: {plural(len(tree.repeated), 'node')} on several leaves, "
            f"counted under the first: {some_of(tree.repeated)}"
        )
    levels = tuple(level_name(height) for height in reversed(range(len(tiers))))
    return Layout(source, levels, paths, notes)


def adopt(switch: str, children: set[str], parents: dict[str, str]) -> str:
    """Put a switch's children that have no parent yet under its domain, and return that.

    It joins the domain that has most of them already, so that a lost cable splits none.
    """
    taken = Counter(parents[child] for child in children if child in parents)
    free = [child for child in children if child not in parents]
    rival = max(sorted(taken), key=taken.__getitem__, default=switch)
    domain = rival if not free or 2 * taken[rival] > len(children) else switch
    parents.update(dict.fromkeys(free, domain))
    return domain


def _tiers(switches: dict[str, Switch]) -> Steps[list[list[str]]]:
    """The switches of each height, in the file's order. As in Slurm, the tallest child counts."""
    heights: dict[str, int] = {}
    tiers: list[list[str]] = [[] for _ in range(MAX_LEVELS)]
    for name in switches:
        if name not in heights:
            yield from _measure(name, switches, heights)
        tiers[heights[name]].append(name)
        yield
    return [tier for tier in tiers if tier]


def _measure(start: str, switches: dict[str, Switch], heights: dict[str, int]) -> Steps[None]:
    """Find the heights of a switch and of all below it."""
    trail = [(start, iter(switches[start].children))]
    so_far = {start: 0}  # of the switches on the trail
    while trail:
        name, children = trail[-1]
        line, child = switches[name].line, next(children, None)
        if child is None:
            heights[name] = so_far.pop(name)
            if heights[name] >= MAX_LEVELS:
                raise line.refusal(f"more than the limit of {MAX_LEVELS} levels")
            trail.pop()
            if trail:
                parent = trail[-1][0]
                so_far[parent] = max(so_far[parent], heights[name] + 1)
        elif child in heights:
            so_far[name] = max(so_far[name], heights[child] + 1)
        elif child in so_far:
            through = "" if child == name else f", through {quote(child)}"
            raise line.refusal(f"a cycle: switch {quote(name)} is under itself{through}")
        elif child not in switches:
            raise line.refusal(f"switch {quote(name)} has an unknown child, {quote(child)}")
        else:
            trail.append((child, iter(switches[child].children)))
            so_far[child] = 0
        yield


class _Tree:
    """A tree of domains that grows from the leaves, a tier at a time."""

    def __init__(self, switches: dict[str, Switch]) -> None:
        self._switches = switches
        self.leaf_of: dict[str, str] = {}  # by host
        self.repeated: dict[str, None] = {}  # hosts on several leaves
        self._domain_of: dict[str, str] = {}  # by switch, unless no node is below it
        self._parents: list[dict[str, str]] = []  # for each tier above the leaves, by domain

    def add_leaves(self, tier: list[str]) -> Steps[None]:
        """Add the leaf switches.

        A node stays with its first leaf, and a leaf with no node of its own joins that leaf's
        domain.
        """
        for name in tier:
            for host in self._switches[name].nodes:
                first = self.leaf_of.setdefault(host, name)
                if first == name:
                    self._domain_of[name] = name
                else:
                    self.repeated[host] = None
                    self._domain_of.setdefault(name, first)
                yield
            yield

    def add_parents(self, tier: list[str]) -> Steps[None]:
        """Add the next tier of switches, beginning with those that have the most children."""
        parents: dict[str, str] = {}
        for name in sorted(tier, key=lambda name: -len(self._switches[name].children)):
            below: set[str] = set()
            for child in self._switches[name].children:
                if child in self._domain_of:
                    below.add(self.path(self._domain_of[child])[0])
                yield
            if below:
                self._domain_of[name] = adopt(name, below, parents)
            yield
        self._parents.append(parents)

    def path(self, domain: str) -> Path:
        """The path from the top down to a domain.

        A domain with no parent in a tier stands in for itself.
        """
        upwards = [domain]
        for parents in self._parents:
            upwards.append(parents.get(upwards[-1], upwards[-1]))
        return tuple(reversed(upwards))
