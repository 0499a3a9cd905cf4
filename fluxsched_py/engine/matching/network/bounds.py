"""Choose a number of spines so that few of their leaves hold an amount, and bound how few can.

A *spine* is here any branch just above the leaves, whatever its level is named.

Charge a price for each leaf, and call what a spine's leaves have over that price its *worth*. Then
n leaves under k spines hold at most n times the price plus the k highest worths. That bound nearly
always proves the best choice by worth to be the best of all, and else it settles most spines.
"""

from __future__ import annotations

import bisect
import itertools
from typing import NamedTuple

_SCALE = 16  # prices are in parts of a node
_ROUNDS = 8


class Guess(NamedTuple):
    """A good choice of spines, and what a better one must have. Each spine is a list index."""

    spines: list[int]
    leaves: int
    # A choice with fewer leaves has all `certain` spines, and only `possible` ones.
    certain: set[int]
    possible: list[int]


def guess(spines: list[list[int]], number: int, wanted: int) -> Guess:
    """Choose `number` spines so that few of their leaves hold the amount `wanted`.

    `spines` has the rooms of each spine's leaves. Its first `number` must hold the amount.
    """
    ascending = [sorted(room * _SCALE for room in rooms) for rooms in spines]
    sums = [[0, *itertools.accumulate(rooms)] for rooms in ascending]
    best, wanted = list(range(number)), wanted * _SCALE
    leaves, price = _leaves(ascending, best, wanted)
    low, high = 0, max([rooms[-1] for rooms in ascending])
    bounds: list[tuple[int, list[int], list[int]]] = []
    for _ in range(_ROUNDS):
        cuts = [bisect.bisect_right(rooms, price) for rooms in ascending]
        worths = [
            total[-1] - total[cut] - price * (len(total) - 1 - cut)
            for total, cut in zip(sums, cuts)
        ]
        order = sorted(range(len(spines)), key=worths.__getitem__, reverse=True)
        needed, last = _leaves(ascending, order[:number], wanted)
        if last and needed < leaves:
            best, leaves = order[:number], needed
        bounds.append((price, worths, order))
        gaps = [p * (leaves - 1) + sum([w[n] for n in o[:number]]) - wanted for p, w, o in bounds]
        if min(gaps) < 0:
            return Guess(best, leaves, set(), [])
        low, high = (price, high) if last > price else (low, price)
        price = last if low < last < high else (low + high) // 2
    gap, (_, worths, order) = min(zip(gaps, bounds))
    last_in, first_out = (
        worths[order[number - 1]],
        max(map(worths.__getitem__, order[number:]), default=0),
    )
    certain = {n for n in order[:number] if worths[n] - first_out > gap}
    return Guess(best, leaves, certain, [n for n, it in enumerate(worths) if last_in - it <= gap])


def _leaves(spines: list[list[int]], chosen: list[int], wanted: int) -> tuple[int, int]:
    """How many leaves of some spines hold an amount, and the last one's room; 0 if all do not."""
    rooms = sorted(itertools.chain.from_iterable(spines[n] for n in chosen), reverse=True)
    last = bisect.bisect_left(list(itertools.accumulate(rooms)), wanted)
    return last + 1, rooms[last] if last < len(rooms) else 0
