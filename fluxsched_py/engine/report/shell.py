"""What the job shell's plugin must be told of a node besides the slots."""

from __future__ import annotations

from typing import Any

from fluxsched_py.engine.model.allocation import NodeAllocation
from fluxsched_py.engine.model.node_type import NodeType
from fluxsched_py.engine.node import exclusive, tasks
from fluxsched_py.topology.graph import NO_NUMA
from rlite import idset


def beyond_slots(allocation: NodeAllocation) -> dict[str, Any]:
    """The optional keys of a group in the record. On most nodes, most jobs need none."""
    node_type, shape, graph = allocation.node_type, allocation.shape, allocation.node_type.graph
    found: dict[str, Any] = {}
    gpus = allocation.grant.gpus or sum({slot.gpus for slot in allocation.slots})
    if gpus:
        mine = map(graph.gpu.__getitem__, idset.members(gpus))
        found["numbers"] = {str(gpu.id): gpu.number for gpu in mine if gpu.number != gpu.id}
        found["gpu-list"] = list(graph.visible)
    found["ports"] = graph.other_ports
    # Unless the job says how many tasks a node has, only the shell knows.
    open_count = shape.exclusive and shape.slots > 1 and not (shape.tasks or shape.task_a_core)
    if open_count and graph.cores[0].cpus and not exclusive.is_confined(shape):
        found["layout"] = _layout(node_type, exclusive.task_gpus(node_type, shape))
        found["layout"]["asked"] = shape.units * shape.gpus // shape.slots
    return {key: value for key, value in found.items() if value}


def places(allocation: NodeAllocation) -> list[str]:
    """The OS CPUs of each granted core, for OpenMP. There are none without a topology."""
    cores = allocation.node_type.graph.cores
    every = [cores[number].cpus for number in idset.members(allocation.grant.cores)]
    return [idset.encode(cpus) for cpus in every if cpus]


def gpu_distances(allocation: NodeAllocation) -> dict[str, dict[str, int]]:
    """By GPU, its distance to each NUMA node in which the job has cores."""
    geometry, grant = allocation.node_type.geometry, allocation.grant
    used = [d for d, cores in enumerate(geometry.cores) if cores & grant.cores]
    return {
        str(gpu): {str(geometry.numa[d]): distances[d] for d in used}
        for gpus, distances in zip(geometry.home_gpus, geometry.home_distances)
        for gpu in idset.members(gpus & grant.gpus)
    }


def _layout(node_type: NodeType, gpus: int) -> dict[str, Any]:
    graph = node_type.graph
    ids = tasks.by_number(node_type, gpus)
    runs = []
    for place, distances in tasks.places(node_type, node_type.cores, gpus).items():
        for first, last in idset.runs(place):
            numa = graph.cores[first].numa
            where = ["" if numa == NO_NUMA else str(numa), node_type.nics_for(1 << first, 0)]
            far = [distances[gpu] for gpu in ids]
            while first <= last:
                size, step = _progression([core.cpus for core in graph.cores[first : last + 1]])
                runs.append(
                    (first, [size, idset.encode(graph.cores[first].cpus), step, *where, far])
                )
                first += size
    return {
        "cores": [run for _, run in sorted(runs)],
        "gpus": [[gpu, graph.gpu[gpu].vendor, node_type.nics_for(0, 1 << gpu)] for gpu in ids],
    }


def _progression(cpus: list[int]) -> tuple[int, int]:
    """Count the leading sets that are each the one before moved up by one step.

    Returns that number and the step.
    """
    step = max(0, idset.first(cpus[1]) - idset.first(cpus[0])) if len(cpus) > 1 else 0
    size = 1
    while size < len(cpus) and cpus[size] == cpus[size - 1] << step:
        size += 1
    return size, step
