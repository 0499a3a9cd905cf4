"""Bring a graph into line with R and with the broker, and lose only what they disagree on."""

from __future__ import annotations

from dataclasses import replace

from fluxsched_py.topology import visible
from fluxsched_py.topology.devices import MAX_GPUS, VENDORS
from fluxsched_py.topology.graph import Device, Graph
from rlite import idset

_VGA = "0300"
_GPU_CLASSES = {
    "nvidia": (_VGA, "0302"),
    "amd": (_VGA, "0380", "1200"),
    "intel": ("0380",),  # its VGA devices are mostly part of the processor
}


def file_as_seen(file: Graph, own: Graph, cores: int, gpus: int) -> Graph | None:
    """A file's machine, numbered as the broker that sees `own` numbers it; None if it is another.

    A broker that is bound to some CPUs counts only their cores, and may miss or reorder GPUs.
    """
    if file.disagreement(cores, 0) or any(
        file.cores[n].cpus != own.cores[n].cpus for n in idset.members(cores)
    ):
        core_of = {cpu: n for n, core in enumerate(file.cores) for cpu in idset.members(core.cpus)}
        firsts = [idset.first(core.cpus) for core in own.cores]
        kept = [core_of[cpu] for cpu in firsts if cpu in core_of]
        if len(set(kept)) < len(own.cores):
            return None
        file = file.part(kept, idset.of(file.gpu))
        seen = [core._replace(cpus=real.cpus) for core, real in zip(file.cores, own.cores)]
        file = replace(file, cores=(*seen, *file.cores[len(seen) :]))
    listed = {(gpu.pci, gpu.partition): gpu for gpu in file.gpus}
    same = [listed.get((gpu.pci, gpu.partition)) for gpu in own.gpus]
    if gpus and not own.disagreement(0, gpus) and all(same) and len(listed) == len(file.gpus):
        file = file.replacing_gpus(
            {gpu.id: gpu._replace(id=n, tree_id=n) for n, gpu in enumerate(same) if gpu}
        )
    return file


def with_gpus_of_r(
    graph: Graph, gpus: int, order: str, contained: bool, tree: Graph | None = None
) -> tuple[Graph, str]:
    """A graph, fresh from hwloc, with a GPU for each id in R; and what could not be placed."""
    problem = graph.disagreement(0, gpus)
    if not problem:
        return _in_order(graph, order), ""
    if contained:
        counted = _in_order(graph, order)
        rest = [Device("gpu", (), 0, id=n) for n in idset.members(gpus & ~idset.of(graph.gpu))]
        reason = "hwloc does not list it, so exec.sdexec-constrain-resources cannot admit a job"
        return visible.shut(replace(counted, gpus=(*counted.gpus, *rest)), rest, reason), ""
    if tree and not tree.disagreement(0, gpus):
        return graph.with_gpus(tree.gpus), ""
    promoted = _with_bus_gpus(graph, gpus.bit_length())
    if promoted:
        return promoted.in_bus_order(), ""
    vendors = {gpu.vendor for gpu in graph.gpus or _bus_gpus(graph)}
    vendor = vendors.pop() if len(vendors) == 1 else ""
    placeless = [Device("gpu", (), 0, id=n, vendor=vendor) for n in idset.members(gpus)]
    return graph.with_gpus(placeless), f"{problem}; its GPUs get no place"


def _in_order(graph: Graph, order: str) -> Graph:
    """The graph with GPU ids in the site's order.

    In either order, each GPU knows its number in its runtime.
    """
    counted = graph.in_bus_order()
    if order == "pci":
        return counted
    return counted.replacing_gpus(
        {gpu.id: gpu.numbered(gpu.tree_id, gpu.number) for gpu in counted.gpus}
    )


def _bus_gpus(graph: Graph) -> list[Device]:
    """The PCI devices that are GPUs by their make and class, but that Flux does not count."""
    found = []
    for device in graph.devices:
        vendor = VENDORS.get(device.pci_id[:4], "")
        if device.pci_class in _GPU_CLASSES.get(vendor, ()):
            found.append(device._replace(kind="gpu", vendor=vendor))
    return found


def _with_bus_gpus(graph: Graph, wanted: int) -> Graph | None:
    """The graph with GPUs from the bus added, if that gives it enough.

    R may leave out a display adapter or another vendor's GPU, so an exact count is preferred.
    """
    on_bus = _bus_gpus(graph)
    by_vendor = {name: [gpu for gpu in on_bus if gpu.vendor == name] for name in _GPU_CLASSES}
    choices = [[gpu for gpu in on_bus if gpu.pci_class != _VGA], *by_vendor.values(), on_bus]
    missing, cards = wanted - len(graph.gpus), by_vendor["intel"]
    enough = [some for some in choices if len(some) >= missing]
    added = min(enough, key=lambda some: len(some) != missing, default=[])
    if not added and not graph.gpus and missing == 2 * len(cards):
        # Intel's runtime counts the two tiles of a card one after the other.
        added = [card._replace(partition=tile) for card in cards for tile in range(2)]
    if not added or len(graph.gpus) + len(added) > MAX_GPUS:
        return None
    first, addresses = len(graph.gpus), {gpu.pci for gpu in added}
    return replace(
        graph,
        gpus=(*graph.gpus, *(g._replace(id=n, tree_id=n) for n, g in enumerate(added, first))),
        devices=tuple(device for device in graph.devices if device.pci not in addresses),
    )


def with_ids(graph: Graph, granted: int, gpus: int) -> Graph:
    """A nested instance's graph, where its R has other ids for the GPUs of its grant."""
    if granted == gpus:
        return graph
    pairs = zip(idset.members(granted), idset.members(gpus))
    return graph.replacing_gpus(
        {old: graph.gpu[old].numbered(new, graph.gpu[old].number) for old, new in pairs}
    )


def as_contained(graph: Graph) -> Graph:
    """The graph as seen from where only its GPUs can be opened: each runtime counts from 0."""
    new: dict[int, Device] = {}
    for gpu in sorted(graph.gpus, key=lambda gpu: gpu.number):
        new[gpu.id] = gpu.numbered(gpu.id, sum(it.vendor == gpu.vendor for it in new.values()))
    return graph.replacing_gpus(new)
