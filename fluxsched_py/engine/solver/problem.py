"""One node's placement problem, stated in counts, and the form of its answer."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from fluxsched_py.engine.model.cost import Cost
from fluxsched_py.engine.model.geometry import DomainSet, Geometry

# The GPUs of one slot, as (home, how many) pairs.
GpuMix = tuple[tuple[int, int], ...]


class Problem(NamedTuple):
    """The problem of placing `slots` slots on a node, each of `cores` cores and `gpus` GPUs."""

    geometry: Geometry
    slots: int
    cores: int
    gpus: int
    free_cores: Sequence[int]  # cores by domain
    free_gpus: Sequence[int]  # GPUs by class
    links: bool = True  # whether GPU links count; shares have none
    max_distance: int = 0  # from a core to its GPUs; 0 is no limit
    near: tuple[Sequence[int], ...] = ()  # each a distance by domain
    memory: int = 0  # MiB for each slot
    free_memory: Sequence[int] = ()  # by domain
    cells: tuple[DomainSet, ...] = ()  # if given, each slot lies inside one of them
    cell_slots: Sequence[int] = ()  # the most slots that each cell may take


class Batch(NamedTuple):
    """Slots whose GPUs have the same homes, and the domains that their cores come from."""

    gpu_mix: GpuMix
    slots: int
    # Each slot takes the first number of cores out of the (domain, cores) pairs after it.
    parts: tuple[tuple[int, tuple[tuple[int, int], ...]], ...]


class Plan(NamedTuple):
    """How many cores to take from each domain, and GPUs from each class. Ids are chosen later."""

    batches: tuple[Batch, ...]
    cores: tuple[int, ...]  # by domain
    gpus: tuple[int, ...]  # by class
    domains: DomainSet  # those that give cores or memory


class Solution(NamedTuple):
    """The lowest cost, and plans that reach it."""

    cost: Cost
    plans: list[Plan]
    exact: bool


class Search(NamedTuple):
    """The solution that a search found, if any, and the work that it took."""

    solution: Solution | None
    work: int  # as counted against its budget
    time: int  # in units of the work meter; large sets of domains take more than they count


def splits(total: int, limits: Sequence[int]) -> Iterator[tuple[int, ...]]:
    """Every way to write `total` as one amount for each limit, the earliest filled first."""
    if total > sum(limits):
        return
    amounts = [0] * len(limits)
    start, left = 0, total
    while True:
        for n in range(start, len(limits)):
            amounts[n] = min(left, limits[n])
            left -= amounts[n]
        yield tuple(amounts)
        room = 0
        for n in reversed(range(len(limits))):
            if amounts[n] and room > left:
                amounts[n] -= 1
                start, left = n + 1, left + 1
                break
            room, left = room + limits[n], left + amounts[n]
        else:
            return
