"""Built-in synthetic machines, written as hwloc XML so that real brokers can pose as them."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement, tostring

from fluxsched_py.topology import hwloc
from fluxsched_py.topology.graph import Graph
from rlite import idset
from rlite.errors import InputError, unknown


class Model(NamedTuple):
    """The shape of a synthetic machine, whose sockets are all alike."""

    about: str
    sockets: int
    numa_per_socket: int
    cores_per_numa: int
    gpus: tuple[int, ...] = ()  # the NUMA node of each GPU, in bus order
    nics: tuple[int, ...] = ()
    threads: int = 2
    gpu_gib: int = 80
    numa_gib: int = 64
    linked: int = 1  # GPUs are linked in groups of this many


MODELS = {
    "gpu4": Model(
        "2 sockets, 8 NUMA nodes, 64 cores, 4 GPUs out of order", 2, 4, 8, (3, 1, 7, 5), (1, 5)
    ),
    "gpu8": Model(
        "2 sockets, 2 NUMA nodes, 48 cores, 8 GPUs linked in fours",
        2, 1, 24, (0, 0, 0, 0, 1, 1, 1, 1), (0, 1), gpu_gib=40, numa_gib=256, linked=4,
    ),
    "apu4": Model(
        "4 sockets, 96 cores, each socket with a GPU and a NIC",
        4, 1, 24, (0, 1, 2, 3), (0, 1, 2, 3), gpu_gib=128, numa_gib=128, linked=4,
    ),
    "cpu8": Model("2 sockets, 8 NUMA nodes, 128 cores, no GPUs", 2, 4, 16, nics=(2,)),
    "numa64": Model("16 sockets, 64 NUMA nodes, 256 cores, no GPUs", 16, 4, 4, threads=1),
}  # fmt: skip


@cache
def graph(name: str) -> Graph:
    """The graph of a built-in machine, with GPU ids in tree order like any other."""
    if name not in MODELS:
        raise InputError(unknown("machine model", name, MODELS))
    return hwloc.read(xml(MODELS[name]))


def _bitmap(bits: int) -> str:
    shifts = range(0, max(1, bits.bit_length()), 32)
    return ",".join(f"0x{bits >> shift & 0xFFFFFFFF:08x}" for shift in reversed(shifts))


def xml(model: Model) -> str:
    """hwloc XML version 2 for a model. Sibling threads are numbered as Linux does on x86."""
    nodes = model.sockets * model.numa_per_socket
    total = nodes * model.cores_per_numa
    serial: Iterator[int] = itertools.count(1)

    def add(parent: Element, kind: str, **attributes: object) -> Element:
        values = {key: str(value) for key, value in attributes.items()}
        return SubElement(parent, "object", {"type": kind, "gp_index": str(next(serial)), **values})

    def span(first: int, cores: int, threads: range) -> dict[str, str]:
        ids = range(first, first + cores)
        cpus = _bitmap(idset.of(core + total * thread for core in ids for thread in threads))
        numa = _bitmap(idset.of(core // model.cores_per_numa for core in ids))
        return {"cpuset": cpus, "complete_cpuset": cpus, "nodeset": numa, "complete_nodeset": numa}

    def function(parent: Element, bus: int, pci_type: str) -> Element:
        host = add(
            parent, "Bridge", bridge_type="0-1", depth=0, bridge_pci=f"0000:[{bus:02x}-{bus:02x}]"
        )
        pci_type += " [0000:0000] 00"
        return add(host, "PCIDev", pci_busid=f"0000:{bus:02x}:00.0", pci_type=pci_type)

    threads, size = range(model.threads), model.cores_per_numa
    root = Element("topology", version="2.0")
    whole = span(0, total, threads)
    allowed = {"allowed_cpuset": whole["cpuset"], "allowed_nodeset": whole["nodeset"]}
    machine = package = add(root, "Machine", os_index=0, **whole, **allowed)
    gpu_objects = {}
    for node in range(nodes):
        if node % model.numa_per_socket == 0:
            sets = span(node * size, size * model.numa_per_socket, threads)
            package = add(machine, "Package", os_index=node // model.numa_per_socket, **sets)
        sets = span(node * size, size, threads)
        cache = add(package, "L3Cache", cache_size=32 << 20, depth=3, cache_type=0, **sets)
        add(cache, "NUMANode", os_index=node, local_memory=model.numa_gib << 30, **sets)
        for n in range(node * size, (node + 1) * size):
            core = add(cache, "Core", os_index=n, **span(n, 1, threads))
            for t in threads:
                add(core, "PU", os_index=n + total * t, **span(n, 1, range(t, t + 1)))
        for n in (n for n, home in enumerate(model.gpus) if home == node):
            card = function(cache, 0x10 + n, "0302 [10de:0001]")
            osdev = add(card, "OSDev", name=f"cuda{n}", subtype="CUDA", osdev_type=5)
            gpu_objects[n] = osdev.get("gp_index")
            SubElement(osdev, "info", name="Backend", value="CUDA")
            SubElement(osdev, "info", name="GPUModel", value=f"Model GPU {model.gpu_gib}GB")
            SubElement(osdev, "info", name="CUDAGlobalMemorySize", value=str(model.gpu_gib << 20))
        for n in (n for n, home in enumerate(model.nics) if home == node):
            card = function(cache, 0x80 + n, "0207 [15b3:0001]")
            add(card, "OSDev", name=f"ib{n}", osdev_type=2)
            add(card, "OSDev", name=f"mlx5_{n}", osdev_type=3)

    def distance(a: int, b: int) -> int:
        one, other = a // model.numa_per_socket, b // model.numa_per_socket
        return 10 if a == b else 12 if one == other else 32 if one // 4 == other // 4 else 50

    if nodes > 1:
        values = [distance(a, b) for a in range(nodes) for b in range(nodes)]
        _matrix(root, "NUMANode", "NUMALatency", "5", "os", list(range(nodes)), values)
    if model.linked > 1:
        groups = [n // model.linked for n in sorted(gpu_objects)]
        values = [100_000 * (a == b) for a in groups for b in groups]
        objects = [int(gpu_objects[n] or 0) for n in sorted(gpu_objects)]
        _matrix(root, "OSDev", "NVLinkBandwidth", "9", "gp", objects, values)
    head = '<?xml version="1.0" encoding="UTF-8"?>\n<!DOCTYPE topology SYSTEM "hwloc2.dtd">\n'
    return head + tostring(root, "unicode").replace(" />", "/>").replace("><", ">\n<") + "\n"


def _matrix(
    root: Element, of: str, name: str, kind: str, indexing: str, ids: list[int], values: list[int]
) -> None:
    matrix = SubElement(
        root, "distances2", type=of, nbobjs=str(len(ids)), kind=kind, name=name, indexing=indexing
    )
    for tag, numbers in (("indexes", ids), ("u64values", values)):
        text = "".join(f"{number} " for number in numbers)
        SubElement(matrix, tag, length=str(len(text))).text = text
