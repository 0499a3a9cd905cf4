"""Choose the fewest domains that meet some demands, and among those the closest together.

Few candidates are simply listed. Otherwise twins, which no distance tells apart, are taken
richest first, and the two halves of the machine meet in the middle: all choices for one half
are packed into the lanes of one big int, so that one addition scores them all against a
choice for the other half. Past a size where that is too slow, sets are grown greedily.
"""

from __future__ import annotations

import itertools
import math
import struct
from collections.abc import Sequence
from typing import NamedTuple

from fluxsched_py.engine.model.geometry import Geometry
from rlite import idset

MAX_LISTED = 600
MAX_HALF = 800  # choices in one half, on a machine that is larger than:
ALWAYS_EXACT = 24  # domains
_SEEDS = 6
_LANE = 64

# What each domain would contribute, and how much the chosen ones must add up to.
Demand = tuple[Sequence[int], int]


class Chosen(NamedTuple):
    """Sets of optional domains, all of one size."""

    sets: list[tuple[int, ...]]
    complete: bool  # these are all the smallest sets that meet the demands
    exact: bool  # the smallest and closest set is among them
    time: int  # in units of the work meter


def smallest(geometry: Geometry, fixed: int, optional: list[int], demands: list[Demand]) -> Chosen:
    """The smallest sets of `optional` that meet the demands; `fixed` counts for closeness."""
    least = 0
    for weights, need in demands:
        sums = itertools.accumulate(sorted([weights[d] for d in optional], reverse=True))
        enough = next((n for n, total in enumerate(sums, 1) if total >= need), 0)
        if not enough:
            return Chosen([], True, True, 0)
        least = max(least, enough)
    size, time = least, 0
    while True:
        if math.comb(len(optional), size) <= MAX_LISTED:
            sets = list(itertools.combinations(optional, size))
            for weights, need in demands:
                sets = [s for s in sets if sum([weights[d] for d in s]) >= need]
            found = Chosen(sets, True, True, math.comb(len(optional), size))
        else:
            found = closest(geometry, fixed, optional, demands, size)
        time += found.time
        if found.sets:
            return found._replace(time=time)
        size += 1


def closest(
    geometry: Geometry, fixed: int, optional: list[int], demands: list[Demand], size: int
) -> Chosen:
    """The closest set of exactly `size` optional domains that meets the demands, if any does."""
    left: list[list[int]] = []
    right: list[list[int]] = []
    for chain in sorted(_chains(geometry, optional, demands), key=len, reverse=True):
        min(left, right, key=lambda half: _choices(half, size)).append(chain)
    largest = max(_choices(left, size), _choices(right, size))
    if len(optional) > ALWAYS_EXACT and largest > MAX_HALF:
        time = _SEEDS * size * len(optional)
        return Chosen([_greedy(geometry, fixed, optional, demands)], False, False, time)
    rows, anchors = geometry.distance, idset.members(fixed)
    own = {d: rows[d][d] + sum(rows[d][f] + rows[f][d] for f in anchors) for d in optional}
    halves = [_Half(rows, own, half, left, demands, size) for half in (left, right)]
    best = _meet(halves[0], halves[1], demands, size)
    return Chosen([best] if best else [], False, True, 100 + 8 * largest)


def _chains(geometry: Geometry, optional: list[int], demands: list[Demand]) -> list[list[int]]:
    """Runs of twins in which each offers at least as much as the next, for every demand."""
    chains: list[list[int]] = []
    for d in sorted(optional, key=lambda d: [-weights[d] for weights, _ in demands]):
        for chain in chains:
            last = chain[-1]
            if geometry.twins[last] == geometry.twins[d] and all(
                weights[last] >= weights[d] for weights, _ in demands
            ):
                chain.append(d)
                break
        else:
            chains.append([d])
    return chains


def _choices(chains: list[list[int]], size: int) -> int:
    """In how many ways up to `size` domains can be taken from the heads of these chains."""
    ways = [1] + [0] * size
    for chain in chains:
        ways = [sum(ways[max(0, n - len(chain)) : n + 1]) for n in range(size + 1)]
    return sum(ways)


class _Half:
    """Every choice from some chains: its domains, and a vector of sums over them.

    The vector holds the choice's own closeness, what it offers to each demand, and its
    distance to one domain of each of the `facing` chains.
    """

    def __init__(
        self,
        rows: list[list[int]],
        own: dict[int, int],
        chains: list[list[int]],
        facing: list[list[int]],
        demands: list[Demand],
        size: int,
    ) -> None:
        self.position = {d: n for n, chain in enumerate(facing) for d in chain}
        choices: list[tuple[tuple[int, ...], list[int]]] = [
            ((), [0] * (1 + len(demands) + len(facing)))
        ]
        for chain in chains:
            grown = choices
            for d in chain:
                both = [a + row[d] for a, row in zip(rows[d], rows)]
                step = [own[d]] + [w[d] for w, _ in demands] + [both[c[-1]] for c in facing]
                grown = [
                    ((*chosen, d), _plus(sums, step, sum([both[e] for e in chosen])))
                    for chosen, sums in grown
                    if len(chosen) < size
                ]
                choices = choices + grown
        self.by_size: dict[int, list[tuple[tuple[int, ...], list[int]]]] = {}
        for choice in choices:
            self.by_size.setdefault(len(choice[0]), []).append(choice)


def _plus(sums: list[int], step: list[int], closeness: int) -> list[int]:
    total = [a + b for a, b in zip(sums, step)]
    total[0] += closeness
    return total


def _meet(left: _Half, right: _Half, demands: list[Demand], size: int) -> tuple[int, ...]:
    best: tuple[int, ...] = ()
    limit = (1 << _LANE - 2) - 1
    for taken, choices in left.by_size.items():
        others = right.by_size.get(size - taken)
        if not others:
            continue
        lanes = struct.Struct(f"<{len(others)}Q")
        columns = [
            int.from_bytes(lanes.pack(*column), "little")
            for column in zip(*[sums for _, sums in others])
        ]
        ones = int.from_bytes(lanes.pack(*[1] * len(others)), "little")
        # A lane's top bit survives a subtraction exactly if the lane does not go below zero.
        tops = ones << _LANE - 1
        offers, facing = columns[1 : 1 + len(demands)], columns[1 + len(demands) :]
        for chosen, sums in choices:
            good = tops
            for (_, need), have, offer in zip(demands, sums[1:], offers):
                if need > have:
                    good &= (offer | tops) - (need - have) * ones
            if not good or sums[0] > limit:
                continue
            totals = columns[0] + sum([facing[left.position[d]] for d in chosen])
            good &= ((limit - sums[0]) * ones | tops) - totals
            if good:
                scores = lanes.unpack(totals.to_bytes(lanes.size, "little"))
                flags = good.to_bytes(lanes.size, "little")[7::8]
                score, lane = min((scores[n], n) for n, flag in enumerate(flags) if flag)
                best, limit = chosen + others[lane][0], score + sums[0] - 1
    return tuple(sorted(best))


def _greedy(
    geometry: Geometry, fixed: int, optional: list[int], demands: list[Demand]
) -> tuple[int, ...]:
    """Find a good set of domains quickly, though perhaps not the best.

    The poorest domains are dropped to find a size, and then close sets of that size are grown.
    """
    offers = {d: [weights[d] for weights, _ in demands] for d in optional}
    needs = [need for _, need in demands]
    richest = sorted(optional, key=lambda d: -sum([a / b for a, b in zip(offers[d], needs)]))
    kept, spare = set(richest), _surplus(demands, richest)
    for d in reversed(richest):
        if all([a <= b for a, b in zip(offers[d], spare)]):
            kept.remove(d)
            spare = [b - a for a, b in zip(offers[d], spare)]
    rows, anchors = geometry.distance, idset.members(fixed)
    found = [sorted(kept)]
    seeds = {geometry.twins[d]: d for d in reversed(richest)}
    for seed in sorted(seeds.values(), key=richest.index)[:_SEEDS]:
        chosen, rest = [seed], [d for d in richest if d != seed]
        pull = [sum([row[e] + rows[e][d] for e in (seed, *anchors)]) for d, row in enumerate(rows)]
        while len(chosen) < len(kept):
            # The closest domain that the richest of the others could still make up for.
            sure = rest[: len(kept) - len(chosen)]
            spare = _surplus(demands, chosen + sure[:-1])
            for d in sorted(rest, key=pull.__getitem__):
                if d in sure or all([a + b >= 0 for a, b in zip(offers[d], spare)]):
                    break
            chosen.append(d)
            rest.remove(d)
            pull = [p + there + row[d] for p, there, row in zip(pull, rows[d], rows)]
        if min(_surplus(demands, chosen)) >= 0:
            found.append(chosen)
    return tuple(sorted(min(found, key=lambda chosen: geometry.closeness([*chosen, *anchors]))))


def _surplus(demands: list[Demand], chosen: list[int]) -> list[int]:
    return [sum(map(weights.__getitem__, chosen)) - need for weights, need in demands]
