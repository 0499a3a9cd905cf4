"""The fewest branches that hold an amount, level by level from the top, by counts alone.

A branch that gives some amount does so with as few children as it can, since their number ranks
above all lower levels. So each chosen child must give nearly all that it has, and the knapsack
at each branch has few states.
"""

from __future__ import annotations

import bisect
import itertools
import math
from typing import NamedTuple

from fluxsched_py.engine.matching.network import bounds, segments
from fluxsched_py.engine.matching.network.limits import Limits, Sums
from fluxsched_py.engine.model.work import WorkMeter
from fluxsched_py.engine.state.fabric import Branch, Fabric
from fluxsched_py.steps import Steps

_LEVEL_BITS = 32
_TIE_BITS = 2 * _LEVEL_BITS

Amounts = dict[int, int]  # by leaf


class _Option(NamedTuple):
    """A way to get at least some amount. A list of them ascends in both amount and weight."""

    amount: int
    weight: int  # the branches of each level, and then the tie-break, as one number
    parents: tuple[Branch, ...]  # of the leaves that it uses


def fewest(
    fabric: Fabric, by_leaf: list[int], wanted: int, limits: Limits, meter: WorkMeter
) -> Steps[tuple[Amounts, bool]]:
    """What to take from each leaf, if the limits allow any choice, and whether none is better."""
    if limits.spans_leaves(fabric):
        return (yield from segments.fewest(fabric, by_leaf, wanted, limits, meter))
    sums = Sums(limits.usable(fabric, by_leaf))
    if meter.spend(len(by_leaf) // 8):
        yield
    if limits.within is not None or limits.most:
        areas = [area for area in limits.areas(fabric) if limits.room_in(area, sums) >= wanted]
        sums = _only(areas, sums)
    found = yield from _Search(fabric, sums, by_leaf, meter).run(wanted)
    if not (found and 0 < limits.most < fabric.spread(found)[limits.counted]):
        return found, True
    # That is over `most`. Take the roomiest counted branches of the lowest area where they suffice.
    for areas in (*reversed(fabric.by_level[: limits.counted]), [fabric.root]):
        area = next((area for area in areas if limits.room_in(area, sums) >= wanted), None)
        if meter.spend(len(by_leaf) // 4):
            yield
        if area:
            sums = _only(limits.roomiest(area, sums), sums)
            break
    return (yield from _Search(fabric, sums, by_leaf, meter).run(wanted)), False


def _only(branches: list[Branch], sums: Sums) -> Sums:
    kept = [0] * len(sums.by_leaf)
    for branch in branches:
        kept[branch.first : branch.stop] = sums.by_leaf[branch.first : branch.stop]
    return Sums(kept)


class _Search:
    def __init__(self, fabric: Fabric, sums: Sums, free: list[int], meter: WorkMeter) -> None:
        self._free = free  # by leaf, with what is left over from whole segments
        self._fabric, self._sums, self._meter = fabric, sums, meter
        self._rooms, self._lowest = sums.by_leaf, len(fabric.levels) - 1

    def run(self, wanted: int) -> Steps[Amounts]:
        fabric, rooms = self._fabric, self._rooms
        if self._sums.of(fabric.root) < wanted:
            return {}
        tightest = min([room for room in set(rooms) if room >= wanted], default=0)
        if tightest:
            parents = fabric.by_level[-2] if self._lowest else [fabric.root]
            parents = [p for p in parents if tightest in rooms[p.first : p.stop]]
            parent = min(parents, key=self._sums.of)
            leaves = [leaf for leaf in range(parent.first, parent.stop) if rooms[leaf] == tightest]
            return {min(leaves, key=self._free.__getitem__): wanted}
        [best] = yield from self._options(fabric.root, wanted, wanted)
        leaves = [leaf for p in best.parents for leaf in range(p.first, p.stop) if rooms[leaf]]
        leaves.sort(key=lambda leaf: (-rooms[leaf], self._free[leaf]))
        found = {}
        for at in _tight(list(map(rooms.__getitem__, leaves)), wanted):
            found[leaves[at]] = min(wanted, rooms[leaves[at]])
            wanted -= found[leaves[at]]
        return found

    def _weight(self, level: int) -> int:
        return 1 << _TIE_BITS + _LEVEL_BITS * (self._lowest - level)

    def _options(self, branch: Branch, least: int, most: int) -> Steps[list[_Option]]:
        """The best ways to get from `least` to `most` out of a branch that has `least`."""
        if branch.level + 1 == self._lowest:
            if self._meter.spend(4 + len(branch.children) // 4):
                yield
            return self._from_leaves(branch, least, most)
        children = sorted(branch.children, key=self._sums.of, reverse=True)
        before = [0, *itertools.accumulate(map(self._sums.of, children))]
        number = _enough(before, min(most, before[-1]))
        if number == 1:
            options, weight = [], self._weight(branch.level + 1)
            for child in itertools.takewhile(lambda it: self._sums.of(it) >= least, children):
                options += yield from self._options(child, least, most)
            return [option._replace(weight=option.weight + weight) for option in _pareto(options)]
        if least < most or branch.level + 2 < self._lowest:
            return (yield from self._knapsack(children, set(), least, most))
        leaves = [self._rooms[child.first : child.stop] for child in children]
        found = bounds.guess(leaves, number, most)
        if self._meter.spend((branch.stop - branch.first) // 2):
            yield
        weight = number * self._weight(branch.level + 1) + found.leaves * self._weight(self._lowest)
        options = [_Option(most, weight, tuple([children[n] for n in found.spines]))]
        possible = [children[n] for n in found.possible]
        if sum(map(self._sums.of, possible)) >= most:
            certain = {children[n] for n in found.certain}
            options += yield from self._knapsack(possible, certain, least, most)
        return _pareto(options)

    def _knapsack(
        self, children: list[Branch], certain: set[Branch], least: int, most: int
    ) -> Steps[list[_Option]]:
        """The best ways to get from `least` to `most` out of some children, the roomiest first.

        The children that are `certain` are always used.
        """
        rooms = list(map(self._sums.of, children))
        before = [0, *itertools.accumulate(rooms)]
        numbers = range(_enough(before, least), _enough(before, min(most, before[-1])) + 1)
        floors = {number: max(least, before[number - 1] + 1) for number in numbers}
        states: dict[int, list[_Option]] = {0: [_Option(0, 0, ())]}  # by the children used
        for at, child in enumerate(children):
            # What some children must have given, if the roomiest of the rest are to complete it.
            needs = {
                used: min(
                    [
                        floor - before[min(at + 1 + number - used, len(rooms))] + before[at + 1]
                        for number, floor in floors.items()
                        if number >= used
                    ],
                    default=math.inf,
                )
                for used in {*states, *[used + 1 for used in states]}
            }
            its_least = min([needs[used + 1] - some[-1].amount for used, some in states.items()])
            if not rooms[at] or its_least > rooms[at]:
                break
            options = yield from self._options(child, max(1, int(its_least)), most)
            without = {} if child in certain else states
            states = self._merge(states, without, options, self._weight(child.level), needs, most)
            if not states:
                break
            if self._meter.spend(3 + len(states) * len(floors)):
                yield
        return _pareto([o for n in numbers for o in states.get(n, ()) if o.amount >= least])

    def _merge(
        self,
        states: dict[int, list[_Option]],
        without: dict[int, list[_Option]],
        options: list[_Option],
        weight: int,
        needs: dict[int, float],
        most: int,
    ) -> dict[int, list[_Option]]:
        """Extend the states by one more child, and keep those that may go `without` it."""
        merged = {}
        for used, need in needs.items():
            found = [option for option in without.get(used, ()) if option.amount >= need]
            for amount, had, parents in states.get(used - 1, ()):
                found += [
                    _Option(min(most, amount + more), had + weight + its, parents + others)
                    for more, its, others in options
                    if amount + more >= need
                ]
            if found:
                merged[used] = _pareto(found)
                self._meter.spend(1 + len(found))
        return merged

    def _from_leaves(self, branch: Branch, least: int, most: int) -> list[_Option]:
        rooms = sorted(self._rooms[branch.first : branch.stop], reverse=True)
        before, each = [0, *itertools.accumulate(rooms)], self._weight(self._lowest)
        found = []
        for number in range(_enough(before, least), _enough(before, min(most, before[-1])) + 1):
            amount, tie = before[number], 0
            if amount >= most:
                used = sum([rooms[at] for at in _tight(rooms, most)])
                amount, tie = most, (used << _LEVEL_BITS) + before[-1]
            found.append(_Option(amount, number * each + tie, (branch,)))
        return found


def _enough(before: list[int], amount: int) -> int:
    """How many of the roomiest branches hold an amount, given the running sums of their rooms."""
    return bisect.bisect_left(before, amount)


def _pareto(options: list[_Option]) -> list[_Option]:
    kept: list[_Option] = []
    for option in sorted(options, key=lambda option: (option.weight, -option.amount)):
        if not kept or option.amount > kept[-1].amount:
            kept.append(option)
    return kept


def _tight(rooms: list[int], wanted: int) -> list[int]:
    """Which of some descending rooms to use: as few as can be, so that whole ones stay free.

    It takes the roomiest and then the tightest that completes them, unless a last two fit exactly.
    """
    before = [0, *itertools.accumulate(rooms)]
    number = _enough(before, wanted)
    rest = wanted - before[number - 1]
    last = number - 1
    for at in range(number, len(rooms)):
        if rest <= rooms[at] < rooms[last]:
            last = at
    if number > 1 and rooms[last] > rest:
        pair = wanted - before[number - 2]
        for at in range(number - 1, len(rooms) - 1):
            if 2 * rooms[at] < pair:
                break
            if pair - rooms[at] in rooms[at + 1 :]:
                return [*range(number - 2), at, rooms.index(pair - rooms[at], at + 1)]
    return [*range(number - 1), last]
