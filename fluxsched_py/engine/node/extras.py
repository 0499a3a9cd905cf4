"""Give each slot its items, counters, memory and GPU share."""

from __future__ import annotations

from collections import Counter

from fluxsched_py.engine.model import devices
from fluxsched_py.engine.model.allocation import Slot
from fluxsched_py.engine.model.load import COUNT, ITEM, MEMORY, SHARE, Extras, Key, Load, extras_of
from fluxsched_py.engine.model.node_type import Item
from fluxsched_py.engine.node.placer import NodePlacer
from rlite import idset


def hand_out(
    placer: NodePlacer, load: Load, slots: list[Slot], items: tuple[Item, ...], spanned: int
) -> tuple[list[Slot], Extras]:
    """Give slots their extras. Returns the new slots, and the extras of the whole grant."""
    shape = placer.shape
    cores = [
        [idset.count(slot.cores & domain) for domain in placer.geometry.cores] for slot in slots
    ]
    own: list[Counter[Key]] = [Counter() for _ in slots]
    common: Counter[Key] = Counter()
    for want in shape.wants:
        of_type = [item for item in items if item.type == want.type]
        if not of_type:
            for holder in own if want.per_slot else [common]:
                holder[Key(COUNT, want.type, "")] = want.amount
        elif not want.per_slot:
            common.update(Key(ITEM, item.type, item.name) for item in of_type)
        else:
            for holder, mine in zip(own, _nearest_items(placer, cores, of_type, want.amount)):
                holder.update(Key(ITEM, item.type, item.name) for item in mine)
    if shape.gpu_share:
        for holder, slot in zip(own, slots):
            holder[Key(SHARE, "", str(idset.first(slot.gpus)))] = shape.gpu_share
    if shape.memory:
        _charge_memory(placer, load, cores, spanned, own)
    held = Counter(common)
    for holder in own:
        held.update(holder)
    given = [slot._replace(extras=extras_of(holder + common)) for slot, holder in zip(slots, own)]
    return given, extras_of(held)


def _nearest_items(
    placer: NodePlacer, cores: list[list[int]], items: list[Item], each: int
) -> list[list[Item]]:
    """Pair slots with items, the closest pairs first and the least flexible items before others."""
    homes: dict[frozenset[int], list[Item]] = {}
    for item in items:
        homes.setdefault(item.home, []).append(item)
    groups = list(homes.values())
    pairs = []
    for g, group in enumerate(groups):
        row = devices.item_distances(placer.geometry, group[0])
        choices = len(group[0].home) or len(row) + 1
        for s, mine in enumerate(cores):
            pairs.append((sum(a * b for a, b in zip(mine, row)) / sum(mine), choices, s, g))
    given: list[list[Item]] = [[] for _ in cores]
    for _, _, s, g in sorted(pairs):
        short = each - len(given[s])
        given[s] += groups[g][:short]
        del groups[g][:short]
    return given


def _charge_memory(
    placer: NodePlacer, load: Load, cores: list[list[int]], spanned: int, own: list[Counter[Key]]
) -> None:
    """Charge each slot's memory beside its cores, then to the nearest domains of the plan."""
    geometry, each = placer.geometry, placer.shape.memory
    free = placer.free_memory(load)
    short = [each] * len(cores)

    def take(slot: int, domain: int, most: int) -> None:
        amount = min(most, short[slot], free[domain])
        own[slot][Key(MEMORY, "", str(geometry.numa[domain]))] += amount
        free[domain] -= amount
        short[slot] -= amount

    for s, mine in enumerate(cores):
        for d, n in enumerate(mine):
            take(s, d, -(-each * n // sum(mine)))
    for s, mine in enumerate(cores):
        if short[s]:
            row = geometry.distance[mine.index(max(mine))]
            for d in sorted(idset.members(spanned), key=row.__getitem__):
                take(s, d, each)
