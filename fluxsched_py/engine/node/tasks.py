"""Divide cores and GPUs that a job already holds among its tasks.

How many each task gets is what Flux's own per-task binding would give it. Locality decides only
which: the nearest pairs of a task and some cores are settled first. That can cost a task which
Flux's ascending order happens to suit, so such a task is favoured and the deal made again. If
that does not help, the ascending order stands.
"""

from __future__ import annotations

from fluxsched_py.engine.model.allocation import Slot
from fluxsched_py.engine.model.node_type import NodeType
from fluxsched_py.topology.graph import LOCAL
from rlite import idset
from rlite.idset import count

_ROUNDS = 8

# Sets of cores, each with its distance to every GPU by id.
Places = dict[int, dict[int, int]]


def divide(ids: int, parts: int) -> list[int]:
    """Cut a set into runs of nearly equal size, as hwloc does. Too small a set is shared."""
    return _runs(idset.members(ids), parts)


def _runs(members: list[int], parts: int) -> list[int]:
    edges = [n * len(members) // parts for n in range(parts + 1)]
    return [sum([1 << n for n in members[a : max(b, a + 1)]]) for a, b in zip(edges, edges[1:])]


def places(node_type: NodeType, cores: int, gpus: int) -> Places:
    """Group cores by their distances to some GPUs. A GPU's zone is 1 nearer than its NUMA node."""
    geometry, zones = node_type.geometry, node_type.zones
    found: Places = {}
    for d, domain in enumerate(geometry.cores):
        parts = [domain & cores]
        for zone in set(zones.values()):
            parts = [some for part in parts for some in (part & zone, part & ~zone) if some]
        for part in filter(None, parts):
            found[part] = {
                gpu: distances[d] - 1 if zones.get(gpu, 0) & part else distances[d]
                for members, distances in zip(geometry.home_gpus, geometry.home_distances)
                for gpu in idset.members(members & gpus)
            }
    return found


def by_number(node_type: NodeType, gpus: int) -> list[int]:
    """GPU ids in the order in which a task that sees them all counts them."""
    return sorted(idset.members(gpus), key=lambda gpu: node_type.graph.gpu[gpu].number)


def beside_gpus(node_type: NodeType, cores: int, gpus: int, tasks: int) -> list[Slot]:
    """Give each task a slot with cores near its GPUs.

    With fewer GPUs than tasks, task i uses GPU i modulo their number.
    """
    graph, near = node_type.graph, places(node_type, cores, gpus)
    visible = by_number(node_type, gpus)
    runs = divide(cores, tasks)
    ascending = _hands(visible, tasks, spread=False)
    stock = [Slot(run, ascending[n % len(ascending)]) for n, run in enumerate(runs)]
    if tasks > count(cores):
        return stock
    by_place = sorted(visible, key=lambda gpu: idset.first(graph.gpu[gpu].local_cores))
    spread = _hands(by_place, tasks, spread=True)
    spread.sort(key=lambda hand: min(map(visible.index, idset.members(hand))))
    for hands in (spread, ascending):
        wanted = [(hands[n % len(hands)], count(run)) for n, run in enumerate(runs)]
        favoured = dict.fromkeys(hands, 0)  # by how much nearer every core counts for each
        for _ in range(_ROUNDS):
            slots = _dealt(near, cores, wanted, favoured)
            losers = [a.gpus for a, b in zip(slots, stock) if not _no_further(near, a, b)]
            # With more tasks than GPUs, Flux gives no task a GPU, so none can lose.
            if not losers or tasks > len(visible):
                return slots
            favoured.update({hand: 2 * favoured[hand] + 1 for hand in losers})
    return stock


def _hands(gpus: list[int], tasks: int, spread: bool) -> list[int]:
    """Deal GPUs into hands: equally many neighbours for each task, or one each while they last."""
    hands = min(tasks, len(gpus))
    size = len(gpus) // hands
    choices = len(gpus) // size if spread else hands
    starts = [n * choices // hands * size for n in range(hands)]
    return [idset.of(gpus[start : start + size]) for start in starts]


def _dealt(
    near: Places, cores: int, tasks: list[tuple[int, int]], favoured: dict[int, int]
) -> list[Slot]:
    """Make a slot for each (GPUs, number of cores). Tasks with the same GPUs are served as one."""
    needs: dict[int, int] = {}
    for hand, size in tasks:
        needs[hand] = needs.get(hand, 0) + size
    taken, slots = _nearest_first(near, cores, needs, favoured), []
    for hand, size in tasks:
        slots.append(Slot(idset.of(taken[hand][:size]), hand))
        del taken[hand][:size]
    return slots


def _nearest_first(
    near: Places, free: int, needs: dict[int, int], favoured: dict[int, int]
) -> dict[int, list[int]]:
    """The cores that each hand of GPUs needs. Those that several want are shared out evenly."""
    wishes: dict[float, dict[int, list[int]]] = {}  # by mean distance and place: the hands
    for place, distances in near.items():
        for hand in needs:
            mean = sum([distances[gpu] for gpu in idset.members(hand)]) / count(hand)
            wishes.setdefault(mean - favoured[hand], {}).setdefault(place, []).append(hand)
    taken: dict[int, list[int]] = {hand: [] for hand in needs}
    for distance in sorted(wishes):
        contested: dict[tuple[int, ...], int] = {}
        for place, hands in wishes[distance].items():
            contested[tuple(hands)] = contested.get(tuple(hands), 0) | place & free
        for rivals, cores in contested.items():
            amounts = {hand: needs[hand] - len(taken[hand]) for hand in rivals}
            left = count(cores)
            for n, hand in enumerate(sorted(rivals, key=amounts.__getitem__)):
                amounts[hand] = min(amounts[hand], -(-left // (len(rivals) - n)))
                left -= amounts[hand]
            for hand in sorted(rivals, key=lambda hand: taken[hand][:1]):  # to keep runs whole
                some = idset.lowest(cores & free, amounts[hand])
                taken[hand] += idset.members(some)
                free &= ~some
    return taken


def _no_further(near: Places, slot: Slot, other: Slot) -> bool:
    """Whether a slot's cores are on average no further from its GPUs. The slots are of one size."""

    def total(it: Slot) -> int:
        return sum(
            count(place & it.cores) * max(LOCAL, distances[gpu])
            for place, distances in near.items()
            for gpu in idset.members(it.gpus)
        )

    return total(slot) <= total(other)


def in_core_order(node_type: NodeType, cores: int, gpus: int, tasks: int) -> list[Slot]:
    """Give each task a run of cores and the GPUs nearest to it. Every GPU goes to some task."""
    near, runs = places(node_type, cores, gpus), divide(cores, tasks)
    ids = idset.members(gpus)
    far = [
        [min([near[place][gpu] for place in near if place & run]) for gpu in ids] for run in runs
    ]
    least = [min(column) for column in zip(*far)]
    return [
        Slot(run, idset.of(g for g, d, best in zip(ids, row, least) if d in (best, min(row))))
        for run, row in zip(runs, far)
    ]


def cut(node_type: NodeType, slot: Slot, tasks: int) -> list[Slot]:
    """Cut one slot into a part for each task. Tasks beyond its cores and GPUs reuse the parts."""
    tasks = min(tasks, max(count(slot.cores), count(slot.gpus)))
    if slot.gpus:
        parts = beside_gpus(node_type, slot.cores, slot.gpus, tasks)
    else:
        parts = [Slot(cores) for cores in divide(slot.cores, tasks)]
    return [part._replace(extras=slot.extras) for part in parts]
