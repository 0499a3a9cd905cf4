"""Divide an exclusive node among its tasks, which get all of it, not just what they asked for."""

from __future__ import annotations

from collections.abc import Callable

from fluxsched_py.engine.model.allocation import NodeAllocation, Slot
from fluxsched_py.engine.model.load import NO_EXTRAS, Extras, Load, combine, extras_of
from fluxsched_py.engine.model.node_type import NodeType
from fluxsched_py.engine.model.request import ONE_TASK_A_CORE, Shape
from fluxsched_py.engine.node.assign import divide
from rlite import idset
from rlite.idset import count


def widen(allocation: NodeAllocation, idle_slots: Callable[[Shape], list[Slot]]) -> NodeAllocation:
    """The whole node. `idle_slots` places a shape on an idle node of the same type."""
    node_type, shape, asked = allocation.node_type, allocation.shape, allocation.slots
    cores = count(node_type.cores)
    tasks = cores if shape.tasks == ONE_TASK_A_CORE else min(cores, shape.tasks or shape.slots)
    gpus = sum(count(slot.gpus) for slot in asked) or count(node_type.gpus)
    if shape.gpus and tasks == len(asked):
        slots = _with_local_cores(node_type, asked)
    elif gpus and (shape.gpus or (tasks > 1 and (shape.binds_gpus or tasks == gpus))):
        groups = min(tasks, gpus)
        filters = {"gpu_memory": shape.gpu_memory, "gpu_model": shape.gpu_model}
        wanted = Shape(groups, 1, gpus // groups)._replace(**filters)  # type: ignore[arg-type]
        slots = _among(_with_local_cores(node_type, idle_slots(wanted)), tasks)
    elif shape.level and tasks == len(asked) > 1:
        slots = _with_local_cores(node_type, asked)
    else:
        slots = _with_nearest_gpus(node_type, divide(node_type.cores, tasks))
    if allocation.grant.extras:
        slots = [
            slot._replace(extras=_inherited(asked, n, len(slots), allocation.grant.extras))
            for n, slot in enumerate(slots)
        ]
    grant = Load(node_type.cores, node_type.gpus, allocation.grant.extras)
    return NodeAllocation(
        node_type, shape, grant, slots, (allocation.cost, allocation.ideal), allocation.exact
    )


def _with_local_cores(node_type: NodeType, slots: list[Slot]) -> list[Slot]:
    """Deal out the unused cores of the domains in which the slots have cores or GPUs."""
    geometry = node_type.geometry
    held = [slot.cores for slot in slots]
    reach, zones = [], []
    for slot in slots:
        domains = idset.of(d for d, cores in enumerate(geometry.cores) if cores & slot.cores)
        for members, local in zip(geometry.home_gpus, geometry.local):
            domains |= local if members & slot.gpus else 0
        reach.append(geometry.contents(domains)[0])
        zones.append(sum({node_type.zones.get(gpu, 0) for gpu in idset.members(slot.gpus)}))
    # Cores that the same slots could use are shared out together, in runs.
    alike: dict[tuple[int, ...], int] = {}
    for core in idset.members(node_type.cores & ~sum(held)):
        users = [n for n, cores in enumerate(reach) if cores >> core & 1]
        key = tuple([n for n in users if zones[n] >> core & 1] or users)
        alike[key] = alike.get(key, 0) | 1 << core
    for users_, spare in alike.items():
        for n, part in zip(users_, divide(spare, len(users_)) if users_ else ()):
            held[n] |= part
    return _tidy([Slot(cores, slot.gpus) for cores, slot in zip(held, slots)], reach, zones)


def _tidy(slots: list[Slot], reach: list[int], zones: list[int]) -> list[Slot]:
    """Slots that draw on one and the same domain swap cores, so that each has one run."""
    peers: dict[tuple[int, int], list[int]] = {}
    for n, key in enumerate(zip(reach, zones)):
        peers.setdefault(key, []).append(n)
    for group in peers.values():
        if all(count(slots[n].gpus) <= 1 for n in group):
            pooled = sum(slots[n].cores for n in group)
            for n, cores in zip(group, divide(pooled, len(group))):
                slots[n] = slots[n]._replace(cores=cores)
    return slots


def _among(groups: list[Slot], tasks: int) -> list[Slot]:
    """With more tasks than GPUs, task i uses GPU i modulo their number, as MPI codes assume."""
    step = len(groups)
    parts = [divide(group.cores, len(range(n, tasks, step))) for n, group in enumerate(groups)]
    return [
        Slot(parts[n % step][n // step] or groups[n % step].cores, groups[n % step].gpus)
        for n in range(tasks)
    ]


def _with_nearest_gpus(node_type: NodeType, parts: list[int]) -> list[Slot]:
    """Each part gets the GPUs that are nearest to it, so every GPU goes to some part."""
    geometry = node_type.geometry
    gpus = [0] * len(parts)
    domains = [[d for d, cores in enumerate(geometry.cores) if cores & part] for part in parts]
    far = [[min(row[d] for d in mine) for row in geometry.home_distances] for mine in domains]
    for home, members in enumerate(geometry.home_gpus):
        least = min(row[home] for row in far)
        for n, row in enumerate(far):
            if row[home] in (least, min(row)):
                gpus[n] |= members & node_type.gpus
    return [Slot(cores, mine) for cores, mine in zip(parts, gpus)]


def _inherited(asked: list[Slot], task: int, tasks: int, held: Extras) -> Extras:
    """The extras of the requested slots that fall to one task."""
    first = task * len(asked) // tasks
    extras = NO_EXTRAS
    for slot in asked[first : max(first + 1, (task + 1) * len(asked) // tasks)]:
        extras = combine(extras, slot.extras)
    limits = dict(held)
    return extras_of({key: min(amount, limits[key]) for key, amount in extras})
