"""What a placement on one node costs. docs/placement.md defines the terms.

A cost is a plain tuple, because the search builds and compares a great many:
(reach, -links, -balance, span, *nearness, closeness), lower first. Reach and nearness are sums
over cores, so that the costs of several nodes add up. *Reach* is the distance from a slot's cores
to its GPUs.
"""

from __future__ import annotations

from typing import Any

from fluxsched_py.engine.model.request import Shape

Cost = tuple[int, ...]

REACH, LINKS, BALANCE, SPAN, FIRST_NEARNESS = range(5)
CLOSENESS_SCALE = 1 << 20  # closeness is a mean, kept whole by this factor
NEARNESS_SCALE = 1000  # and so is nearness


def term_names(cost: Cost) -> list[str]:
    """The name of each term of a cost."""
    nearness = ["nearness" for _ in cost[FIRST_NEARNESS:-1]]
    return ["reach", "links", "balance", "span", *nearness, "closeness"]


def describe(cost: Cost, shape: Shape) -> dict[str, Any]:
    """A cost in the units of the manual. Terms that do not apply are left out."""
    cores = shape.units * shape.cores
    *nearness, closeness = cost[FIRST_NEARNESS:]
    terms: dict[str, Any] = {}
    if shape.gpus:
        terms["reach"] = round(cost[REACH] / (cores * shape.gpus), 3)
    if cost[LINKS]:
        terms["links"] = -cost[LINKS] // 2
    if shape.gpus > 1:
        terms["balance"] = -cost[BALANCE]
    terms["span"] = cost[SPAN]
    if nearness:
        terms["nearness"] = [round(term / (cores * NEARNESS_SCALE), 3) for term in nearness]
    terms["closeness"] = round(closeness / CLOSENESS_SCALE, 3)
    return terms
