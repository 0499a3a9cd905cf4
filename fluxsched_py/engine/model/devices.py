"""Which GPUs and items of a node a job may use, and how far the devices it names are."""

from __future__ import annotations

from fluxsched_py.engine.model.geometry import Geometry
from fluxsched_py.engine.model.node_type import Item, NodeType
from fluxsched_py.engine.model.request import Shape
from fluxsched_py.options import Want, matches
from fluxsched_py.topology.graph import Device
from rlite import idset

# A driver keeps a little of a GPU's memory, so an "80 GB" card reports about 79 GiB.
_SOLD_AS_PERCENT = 97


def labels(device: Device) -> list[str]:
    """Everything that a glob may call a device: its names, type, PCI address and PCI id."""
    found = [*device.names, device.kind, device.fabric, device.pci, device.pci_id]
    return [label for label in (*found, device.pci.removeprefix("0000:")) if label]


def eligible_gpus(node_type: NodeType, shape: Shape) -> int:
    """The GPUs that pass the job's filters."""
    return idset.of(
        gpu.id
        for gpu in map(node_type.graph.gpu.__getitem__, idset.members(node_type.any_gpus))
        if gpu.memory * 100 >= shape.gpu_memory * _SOLD_AS_PERCENT
        and any(matches(gpu.model, f"*{glob}*") for glob in shape.gpu_models or ["*"])
    )


def eligible_items(node_type: NodeType, want: Want) -> list[Item]:
    """The items that pass the job's filters."""
    return [
        item
        for item in node_type.equipment.items
        if item.type == want.type
        and all(test.accepts({**dict(item.attributes), "name": item.name}) for test in want.filters)
    ]


def granted_kinds(shape: Shape, glob: str) -> list[str]:
    """The kinds of the job's own resources that a glob names."""
    kinds = [want.type for want in shape.wants]
    if shape.gpus:
        kinds.append("gpu")
    return [kind for kind in kinds if matches(kind, glob)]


def homes_matching(node_type: NodeType, glob: str) -> frozenset[int]:
    """The NUMA nodes of all devices and placed items that a glob names."""
    graph = node_type.graph
    found: set[int] = set()
    for device in (*graph.gpus, *graph.devices):
        if any(matches(label, glob) for label in labels(device)):
            found |= graph.home(device.local_cores)
    for item in node_type.equipment.items:
        if matches(item.name, glob) or matches(item.type, glob):
            found |= item.home or graph.home(0)
    return frozenset(found)


def item_distances(geometry: Geometry, item: Item) -> tuple[int, ...]:
    """The distance from each domain to an item. One with no place is local everywhere."""
    return geometry.distances_to(item.home or frozenset(geometry.numa))
