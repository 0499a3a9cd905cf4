"""The cheapest subset that suffices, by branch and bound."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import TypeVar

from fluxsched_py.steps import Steps

T = TypeVar("T")


def cheapest(
    costs: Mapping[T, float],
    suffices: Callable[[tuple[T, ...]], Steps[bool]],
    tries: int,
    bound: float = math.inf,
) -> Steps[tuple[T, ...] | None]:
    """The cheapest under a bound. All items together must suffice, and more must never hurt.

    It first leaves out what it can, dearest first. Past that it makes only so many tries.
    """
    items = sorted(costs, key=costs.__getitem__, reverse=True)
    best, tries = None, tries + len(items)
    open_ends: list[tuple[int, float, tuple[T, ...]]] = [(0, 0.0, ())]
    while open_ends:
        decided, cost, taken = open_ends.pop()
        if cost >= bound:
            continue
        if decided == len(items):
            best, bound = taken, cost
            continue
        if not tries:
            break
        item, tries = items[decided], tries - 1
        open_ends.append((decided + 1, cost + costs[item], (*taken, item)))
        if (yield from suffices((*taken, *items[decided + 1 :]))):
            open_ends.append((decided + 1, cost, taken))
    return best
