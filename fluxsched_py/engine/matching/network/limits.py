"""What a job insists on in the network, and how much room that leaves it."""

from __future__ import annotations

import heapq
import itertools
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from fluxsched_py.engine.matching.target import Target
from fluxsched_py.engine.state.fabric import Branch, Fabric, Spread

_PARTS = 16  # prices are in parts of a node


class Sums:
    """An amount for each leaf, which can be summed over any branch at once."""

    def __init__(self, by_leaf: list[int]) -> None:
        self.by_leaf = by_leaf
        self._before = [0, *itertools.accumulate(by_leaf)]

    def of(self, branch: Branch) -> int:
        """The sum over the leaves of one branch."""
        return self._before[branch.stop] - self._before[branch.first]


class Limits(NamedTuple):
    """What a job insists on in the network. Levels are numbered from the top."""

    within: int | None  # the level of which one branch must hold the job
    counted: int  # the level whose branches `most` limits
    most: int  # how many branches of that level it may use; 0 is any number
    segment: int  # each block, and each leaf in none, gives it a multiple of this many nodes
    named: tuple[int, ...]  # the levels at which it cannot use ranks that are in no branch
    spread: Spread  # the most that it accepts; empty is any

    @classmethod
    def of(cls, target: Target, fabric: Fabric) -> Limits:
        """The limits that follow from a job's network rule, and from an ideal locality."""
        rule, lowest = target.request.network, len(fabric.levels) - 1
        within = fabric.levels.index(rule.within) if rule.within else None
        counted, most = fabric.leaf_level, rule.switches
        asked = ((within, rule.within), (counted, most))
        named = tuple([level for level, value in asked if value and level is not None])
        spread = target.ideal_spread if target.request.shape.ideal else ()
        if spread and spread[0] == 1:
            within = max(within or 0, spread.count(1) - 1)
        if spread and not most:
            counted, most = lowest, spread[-1]
        return cls(within, counted, most, rule.segment or 1, named, spread)

    @property
    def any(self) -> bool:
        """Whether the job insists on anything."""
        return bool(self.named or self.spread or self.segment > 1)

    def allow(self, spread: Spread) -> bool:
        """Whether the job accepts a placement with this spread."""
        return not (
            (self.within is not None and spread[self.within] > 1)
            or 0 < self.most < spread[self.counted]
            or (self.spread and spread > self.spread)
        )

    def spans_leaves(self, fabric: Fabric) -> bool:
        """Whether one of the job's segments may lie in several leaves."""
        return self.segment > 1 and bool(fabric.split_blocks)

    def usable(self, fabric: Fabric, by_leaf: list[int]) -> list[int]:
        """The room in each leaf that the job can make use of, perhaps with others of its block."""
        if self.segment > 1:
            by_leaf = [
                room if branch.children else room - room % self.segment if branch.path[-1] else 0
                for room, branch in zip(by_leaf, fabric.segment_branches)
            ]
        for branch in [b for level in self.named for b in fabric.unnamed[level]]:
            by_leaf = by_leaf.copy()
            by_leaf[branch.first : branch.stop] = [0] * (branch.stop - branch.first)
        return by_leaf

    def areas(self, fabric: Fabric) -> list[Branch]:
        """The *areas* of the job: the branches of which one must hold all of it."""
        return [fabric.root] if self.within is None else fabric.by_level[self.within]

    def roomiest(self, area: Branch, sums: Sums) -> list[Branch]:
        """The branches of an area that give the job the most room."""
        if not self.most or area.level >= self.counted:
            return [area]
        return heapq.nlargest(self.most, _below(area, self.counted), key=sums.of)

    def room_in(self, area: Branch, sums: Sums) -> int:
        """The most that the job can have in an area, if no block of it has nodes left over."""
        return sum(map(sums.of, self.roomiest(area, sums))) // self.segment * self.segment

    def room(self, fabric: Fabric, by_leaf: list[int]) -> int:
        """The most pieces that the job can have within its limits.

        It is only an upper bound if its segments span leaves and `most` limits its branches.
        """
        sums = Sums(self.usable(fabric, by_leaf))
        rooms = {area: self.room_in(area, sums) for area in self.areas(fabric)}
        if self.spans_leaves(fabric):
            left_over = [0] * len(by_leaf)
            for block in fabric.split_blocks:
                if self.within is None or self.within <= block.level:
                    left_over[block.first] = sums.of(block) % self.segment
            waste = Sums(left_over)
            rooms = {area: min(n, sums.of(area) - waste.of(area)) for area, n in rooms.items()}
            if self.most and self.counted == len(fabric.levels) - 1:
                rooms = {a: min(n, self._bound(a, fabric, sums)) for a, n in rooms.items() if n}
        return max(rooms.values(), default=0)

    def _bound(self, area: Branch, fabric: Fabric, sums: Sums) -> int:
        """A close upper bound on what `most` leaves of an area give in whole segments.

        At any price for a leaf, they give no more than their price and what each block can give
        over the price of the leaves that it uses. That sum is convex in the price.
        """
        by_branch: dict[Branch, list[int]] = {}
        for leaf in range(area.first, area.stop):
            by_branch.setdefault(fabric.segment_branches[leaf], []).append(sums.by_leaf[leaf])
        alike = Counter(tuple(sorted(rooms, reverse=True)) for rooms in by_branch.values())
        gives = [
            (times, [_PARTS * (n - n % self.segment) for n in (0, *itertools.accumulate(rooms))])
            for rooms, times in alike.items()
        ]

        def at(price: int) -> int:
            over = [t * max([n - price * used for used, n in enumerate(ns)]) for t, ns in gives]
            return price * self.most + sum(over)

        low, high = 0, _PARTS * max([rooms[0] for rooms in alike])
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if at(middle + 1) < at(middle) else (low, middle)
        return at(low) // _PARTS // self.segment * self.segment


def _below(branch: Branch, level: int) -> Iterator[Branch]:
    if branch.level + 1 == level:
        return iter(branch.children)
    return itertools.chain.from_iterable(_below(child, level) for child in branch.children)
