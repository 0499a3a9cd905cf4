"""Divide an exclusive node among its tasks, which get all of it, not just what they asked for."""

from __future__ import annotations

from fluxsched_py.engine.model import devices
from fluxsched_py.engine.model.allocation import NodeAllocation, Slot
from fluxsched_py.engine.model.load import NO_EXTRAS, Extras, Load, combine, extras_of
from fluxsched_py.engine.model.node_type import NodeType
from fluxsched_py.engine.model.request import Shape
from fluxsched_py.engine.node.tasks import beside_gpus, by_number, divide, in_core_order
from rlite import idset
from rlite.idset import count


def widen(allocation: NodeAllocation) -> NodeAllocation:
    """Widen an allocation to the whole node, with a slot for each task.

    Tasks beyond the node's cores and GPUs reuse slots.
    """
    node_type, shape, asked = allocation.node_type, allocation.shape, allocation.slots
    cores, gpus = node_type.cores, task_gpus(node_type, shape)
    tasks = count(cores) if shape.task_a_core else shape.tasks or shape.slots
    tasks = min(tasks, max(count(cores), count(gpus)))
    if is_confined(shape):
        slots = _within_own_domains(node_type, asked)
    elif gpus and (shape.gpus or shape.binds_gpus or tasks == count(gpus)):
        if tasks > 1 and not shape.binds_gpus:
            # Every task sees all the GPUs, and task i is taken to open the i-th.
            each = max(1, shape.units * shape.gpus // tasks)
            gpus = idset.of(by_number(node_type, gpus)[: tasks * each])
        slots = beside_gpus(node_type, cores, gpus, tasks)
    else:
        slots = in_core_order(node_type, cores, gpus, tasks)
    if allocation.grant.extras:
        slots = [
            slot._replace(extras=_inherited(asked, n, len(slots), allocation.grant.extras))
            for n, slot in enumerate(slots)
        ]
    grant = Load(node_type.cores, node_type.gpus, allocation.grant.extras, exclusive=True)
    return NodeAllocation(
        node_type, shape, grant, slots, (allocation.cost, allocation.ideal), allocation.exact
    )


def task_gpus(node_type: NodeType, shape: Shape) -> int:
    """The GPUs of a whole node that are dealt to tasks: those that pass the job's filters."""
    return node_type.gpus & devices.eligible_gpus(node_type, shape)


def is_confined(shape: Shape) -> bool:
    """Whether the job insists that each of its tasks stay within some NUMA nodes."""
    insists = shape.level or shape.max_distance
    return bool(
        insists
        and shape.tasks in (0, shape.slots)
        and not shape.task_a_core
        and (shape.gpus or shape.slots > 1)
    )


def _within_own_domains(node_type: NodeType, slots: list[Slot]) -> list[Slot]:
    """Give each slot an even part of the unused cores of the domains that it is in."""
    held = [slot.cores for slot in slots]
    for domain in node_type.geometry.cores:
        users = [n for n, slot in enumerate(slots) if slot.cores & domain]
        spare = domain & ~sum(held)
        if users and spare:
            for n, part in zip(users, divide(spare, min(len(users), count(spare)))):
                held[n] |= part
    return [Slot(cores, slot.gpus) for cores, slot in zip(held, slots)]


def _inherited(asked: list[Slot], task: int, tasks: int, held: Extras) -> Extras:
    """The extras of the requested slots that fall to one task."""
    first = task * len(asked) // tasks
    extras = NO_EXTRAS
    for slot in asked[first : max(first + 1, (task + 1) * len(asked) // tasks)]:
        extras = combine(extras, slot.extras)
    limits = dict(held)
    return extras_of({key: min(amount, limits[key]) for key, amount in extras})
