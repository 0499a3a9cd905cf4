"""The fewest branches for a job whose segments may span the leaves of a block.

A block then gives a multiple of the segment from all its leaves together, so the room of a branch
is not the sum of its leaves' rooms, which `fewest` relies on. Instead, each branch lists the ways
to get nodes out of it that no other way beats in amount, weight and limited branches. Those of a
parent are combinations of its children's, and a block rounds its own down. So the best way is never
dropped.
"""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Iterator
from typing import NamedTuple

from fluxsched_py.engine.matching.network.limits import Limits
from fluxsched_py.engine.model.work import WorkMeter
from fluxsched_py.engine.state.fabric import Branch, Fabric
from fluxsched_py.steps import Steps

_LEVEL_BITS = 32
_MAX_STEPS = 40_000


class _Way(NamedTuple):
    """A way to get nodes out of a branch. The better of two ways sorts first."""

    weight: int  # the branches of each level, as one number
    lacks: int  # the nodes by which it falls short of the job
    free: int  # the nodes that its leaves have; the tightest wins a tie
    counted: int  # the branches whose number the job limits
    leaves: _Leaves | None


class _Leaves(NamedTuple):
    """Some leaves as a tree, so that joining two sets copies neither."""

    one: _Leaves | int | None
    other: _Leaves | None


class _OutOfStepsError(Exception):
    pass


def fewest(
    fabric: Fabric, by_leaf: list[int], wanted: int, limits: Limits, meter: WorkMeter
) -> Steps[tuple[dict[int, int], bool]]:
    """What to take from each leaf, if the limits allow any choice, and whether none is better."""
    rooms = limits.usable(fabric, by_leaf)
    # A limit multiplies the work, and the best choice without it usually keeps to it.
    found = yield from _Search(fabric, rooms, wanted, limits._replace(most=0), meter).best()
    if not (found and 0 < limits.most < fabric.spread(found)[limits.counted]):
        return found, True
    if limits.spread and fabric.spread(found) > limits.spread:
        return {}, True
    found = yield from _Search(fabric, rooms, wanted, limits, meter).best()
    if found:
        try:
            return (yield from _Search(fabric, rooms, wanted, limits, meter, True).best()), True
        except _OutOfStepsError:
            return found, False
    return {}, True


def room(
    fabric: Fabric, by_leaf: list[int], most: int, limits: Limits, meter: WorkMeter
) -> Steps[int]:
    """Exactly how many nodes the job can have, up to `most`, which is in whole segments."""
    search = _Search(fabric, limits.usable(fabric, by_leaf), most, limits, meter)
    return most - min([way.lacks for way in (yield from search.ways(fabric.root))])


class _Search:
    """One search for the fewest branches that give a job its nodes in whole segments.

    The branches whose number is limited weigh most, which quickly finds a choice if there is one.
    A `thorough` search weighs them as usual, keeps ways for each number of them, and has a budget.
    """

    def __init__(
        self,
        fabric: Fabric,
        rooms: list[int],
        wanted: int,
        limits: Limits,
        meter: WorkMeter,
        thorough: bool = False,
    ) -> None:
        self._fabric, self._rooms, self._wanted = fabric, rooms, wanted
        self._limits, self._meter, self._thorough = limits, meter, thorough
        self._none, self._steps = _Way(0, wanted, 0, 0, None), 0

    def best(self) -> Steps[dict[int, int]]:
        """How many nodes to take from each leaf. It is empty if no way is enough."""
        ways = yield from self.ways(self._fabric.root)
        chosen = list(_flattened(next((way.leaves for way in ways if not way.lacks), None)))
        if self._meter.spend(3 * len(chosen)):
            yield
        return _amounts(chosen, self._rooms, self._wanted, self._fabric, self._limits.segment)

    def ways(self, branch: Branch, alone: bool = True) -> Steps[list[_Way]]:
        """A branch's ways that no other beats, the lightest first. The first takes nothing.

        A branch is `alone` if the job, should it use that one, can use no other of its level.
        """
        limits, wanted, ways = self._limits, self._wanted, [self._none]
        if not branch.children:
            nodes = self._rooms[branch.first]
            ways = [_Way(0, max(0, wanted - nodes), nodes, 0, _Leaves(branch.first, None))]
        takes_one = limits.within is not None and branch.level < limits.within
        passes_on = alone and (takes_one or len(branch.children) == 1)
        each = []
        for child in branch.children:
            each.append((yield from self.ways(child, passes_on)))
        needs = self._needs(each) if alone and not (takes_one or limits.most) else []
        for others in each:
            if takes_one:
                ways = self._unbeaten(ways + [self._whole_segments(way) for way in others])
            elif len(others) > 1:
                others = self._completable(others, needs, branch)
                ways = self._completable((yield from self._combined(ways, others)), needs, branch)
        if self._meter.spend(3 + len(ways)):
            yield
        if branch in self._fabric.split_blocks:
            ways = [self._whole_segments(way) for way in ways]
        if not branch.parent:
            return ways
        weight = 1 << _LEVEL_BITS * (len(self._fabric.levels) - 1 - branch.level)
        counted = int(bool(limits.most) and branch.level == limits.counted)
        if not self._thorough:
            weight += counted << _LEVEL_BITS * len(self._fabric.levels)
        used = [
            _Way(way.weight + weight, way.lacks, way.free, way.counted + counted, way.leaves)
            for way in ways
            if way.lacks < wanted
        ]
        return self._unbeaten([self._none, *used])

    def _needs(self, each: list[list[_Way]]) -> list[int]:
        """For each number of children that a way uses, the most that it may then lack.

        The best way uses as few children as can hold the job, since they outweigh all below them.
        """
        rooms = sorted([self._wanted - ways[-1].lacks for ways in each], reverse=True)
        before = [0, *itertools.accumulate(rooms)]
        return before[min(bisect.bisect_left(before, self._wanted), len(rooms)) :: -1]

    def _completable(self, ways: list[_Way], needs: list[int], branch: Branch) -> list[_Way]:
        """Those of a branch's ways that the roomiest children could complete, given `needs`."""
        if not needs:
            return ways
        shift = _LEVEL_BITS * (len(self._fabric.levels) - 2 - branch.level)
        return ways[:1] + [
            way
            for way in ways[1:]
            if (used := way.weight >> shift) < len(needs) and way.lacks <= needs[used]
        ]

    def _whole_segments(self, way: _Way) -> _Way:
        return way._replace(lacks=way.lacks + -way.lacks % self._limits.segment)

    def _combined(self, ways: list[_Way], others: list[_Way]) -> Steps[list[_Way]]:
        found, wanted, most = ways + others[1:], self._wanted, self._limits.most
        for weight, lacks, free, counted, leaves in others[1:]:
            found += [
                _Way(
                    way.weight + weight,
                    max(0, way.lacks + lacks - wanted),
                    way.free + free,
                    way.counted + counted,
                    _Leaves(way.leaves, leaves),
                )
                for way in ways[1:]
                if way.lacks and way.counted + counted <= most
            ]
            found = self._unbeaten(found)
            self._steps += len(ways)
            if self._thorough and self._steps > _MAX_STEPS:
                raise _OutOfStepsError
            if self._meter.spend(2 + len(ways)):
                yield
        return found

    def _unbeaten(self, ways: list[_Way]) -> list[_Way]:
        """Keep the ways that give more than all lighter ones.

        A thorough search compares only ways that have equally many limited branches.
        """
        kept = []
        least_lacking: dict[int, int] = {}
        for way in sorted(ways, key=lambda way: way[:4]):
            rivals = way.counted if self._thorough else 0
            if way.lacks < least_lacking.get(rivals, way.lacks + 1):
                least_lacking[rivals] = way.lacks
                kept.append(way)
        return kept


def _flattened(leaves: _Leaves | None) -> Iterator[int]:
    waiting: list[_Leaves | int | None] = [leaves]
    while waiting:
        part = waiting.pop()
        if isinstance(part, int):
            yield part
        elif part:
            waiting += part


def _amounts(
    leaves: list[int], rooms: list[int], wanted: int, fabric: Fabric, segment: int
) -> dict[int, int]:
    """Take whole segments from the chosen leaves of each block, the roomiest leaves first."""
    by_branch: dict[Branch, list[int]] = {}
    for leaf in sorted(leaves, key=lambda leaf: (-rooms[leaf], leaf)):
        by_branch.setdefault(fabric.segment_branches[leaf], []).append(leaf)
    found = {}
    for own in by_branch.values():
        left = min(wanted, sum([rooms[leaf] for leaf in own]) // segment * segment)
        wanted -= left
        for leaf in own:
            found[leaf] = min(left, rooms[leaf])
            left -= found[leaf]
    return found
