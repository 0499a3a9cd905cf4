"""The transportation problem: draw each row's cores from domains at the least total cost.

Rows are served one after another along shortest paths, which may move earlier rows' cores.
That keeps the partial solution optimal, so the last one is too.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

# The cost of a core in each domain that the row may use, and how many cores it needs.
Row = tuple[dict[int, int], int]


class Flow(NamedTuple):
    """An optimal solution of a transportation problem."""

    cost: int
    drawn: list[dict[int, int]]  # for each row, cores by domain


def alone(weights: dict[int, int], demand: int, free: Sequence[int]) -> int | None:
    """What a row costs when it has the node to itself; None if it does not fit."""
    cost = 0
    for domain in sorted(weights, key=weights.__getitem__):
        if free[domain] >= demand:
            return cost + demand * weights[domain]
        cost += free[domain] * weights[domain]
        demand -= free[domain]
    return None


def solve(rows: Sequence[Row], free: Sequence[int]) -> Flow | None:
    """The cheapest way to meet every demand. Among equals, the fullest domain gives first."""
    if len(rows) == 1:
        return _one_row(*rows[0], free)
    spare = list(free)
    drawn: list[dict[int, int]] = []
    cost = 0
    for weights, demand in rows:
        mine: dict[int, int] = {}
        drawn.append(mine)
        lowest = min(weights.values(), default=0)
        while demand:
            sinks = [(spare[d], d) for d, w in weights.items() if w == lowest and spare[d]]
            price = weights
            moves: dict[int, tuple[int, int]] = {}
            if not sinks:
                price, moves = _shortest_paths(weights, rows, drawn)
                reachable = [(w, spare[d], d) for d, w in price.items() if spare[d]]
                if not reachable:
                    return None
                sinks = [min(reachable)[1:]]
            amount, domain = min(sinks)
            path, start = [], domain
            while start in moves:
                row, source = moves[start]
                path.append((drawn[row], source, start))
                amount, start = min(amount, drawn[row][source]), source
            amount = min(amount, demand)
            for held, source, target in path:
                held[target] = held.get(target, 0) + amount
                held[source] -= amount
                if not held[source]:
                    del held[source]
            mine[start] = mine.get(start, 0) + amount
            spare[domain] -= amount
            demand -= amount
            cost += amount * price[domain]
    return Flow(cost, drawn)


def _one_row(weights: dict[int, int], demand: int, free: Sequence[int]) -> Flow | None:
    mine, cost = {}, 0
    for weight, spare, domain in sorted([(w, free[d], d) for d, w in weights.items() if free[d]]):
        amount = mine[domain] = min(spare, demand)
        cost, demand = cost + amount * weight, demand - amount
        if not demand:
            return Flow(cost, [mine])
    return None


def _shortest_paths(
    weights: dict[int, int], rows: Sequence[Row], drawn: list[dict[int, int]]
) -> tuple[dict[int, int], dict[int, tuple[int, int]]]:
    """The cost of one more core ending up in each domain, and the (row, source) move there."""
    price = dict(weights)
    moves: dict[int, tuple[int, int]] = {}
    changed = len(drawn) > 1
    while changed:
        changed = False
        for row in range(len(drawn) - 1):
            theirs = rows[row][0]
            for source in drawn[row]:
                if source in price:
                    base = price[source] - theirs[source]
                    for target, weight in theirs.items():
                        if target not in price or base + weight < price[target]:
                            price[target], moves[target] = base + weight, (row, source)
                            changed = True
    return price, moves


def prices(rows: Sequence[Row], flow: Flow, domains: int) -> list[int]:
    """The dual solution: what one more free core in each domain would save.

    A solution is optimal exactly if it empties every domain that has a price, and each row
    draws only where its weight plus the price is least.
    """
    price = [0] * domains
    changed = True
    while changed:
        changed = False
        for (weights, _), drawn in zip(rows, flow.drawn):
            paid = max([weights[d] + price[d] for d in drawn])
            for domain, weight in weights.items():
                if weight + price[domain] < paid:
                    price[domain], changed = paid - weight, True
    return price
