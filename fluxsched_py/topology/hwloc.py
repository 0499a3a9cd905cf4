"""Read hwloc XML, versions 1 to 3, numbering cores and GPUs as flux-core does."""

from __future__ import annotations

import re
from xml.etree.ElementTree import Element

from fluxsched_py.topology import matrices, xmltree
from fluxsched_py.topology.devices import DeviceReader
from fluxsched_py.topology.graph import NO_NUMA, Core, Graph, Numa
from rlite import idset
from rlite.errors import InputError
from rlite.words import shorten

MAX_CORES = 8192
MAX_NUMA = 1024
_MAX_CPUS = 1 << 16
_MAX_COVERED = 32 * _MAX_CPUS

_IO = ("Bridge", "PCIDev", "OSDev")
_EVERYTHING = -1


def read(document: str | bytes) -> Graph:
    """Read the graph of one machine. GPU ids are in tree order."""
    root = xmltree.parse(document)
    machine = root.find("object")
    if root.tag != "topology" or machine is None:
        raise InputError(
            f"not hwloc XML: expected <topology> with objects, found <{root.tag[:40]}>"
        )
    if not re.fullmatch(r"[123](\.[0-9]+)?", root.get("version", "1")):
        raise InputError(f"hwloc XML version {root.get('version', '')[:20]} is not supported")
    try:
        return _Reader(root, machine).graph()
    except InputError:
        raise
    except (ValueError, KeyError, IndexError, OverflowError) as error:
        what = shorten(str(error), 80)
        raise InputError(f"hwloc XML has a bad or missing value: {what}") from None


def _bitmap(element: Element, name: str, default: int = 0) -> int:
    """Read a bitmap attribute.

    Bitmaps are 32-bit words, highest first, and an empty word is zero.
    """
    text = element.get(name)
    if text is None:
        return default
    words = text.split(",")
    if len(words) > _MAX_CPUS // 32:
        raise InputError(f"hwloc XML has more than {_MAX_CPUS} CPUs")
    bits = 0
    for place, word in enumerate(reversed(words)):
        if word:
            bits |= (_EVERYTHING if word == "0xf...f" else int(word, 16)) << 32 * place
    return bits


class _Reader:
    """One walk over the object tree, with disallowed objects left out."""

    def __init__(self, root: Element, machine: Element) -> None:
        self.root, self.machine = root, machine
        self.version_1 = root.get("version") is None
        self.allowed_cpus = _bitmap(machine, "allowed_cpuset", _EVERYTHING) & (1 << _MAX_CPUS) - 1
        self.allowed_nodes = _bitmap(machine, "allowed_nodeset", _EVERYTHING)
        self.cpusets: dict[str, list[int]] = {"Core": [], "PU": [], "Package": [], "L3Cache": []}
        self.nodes: list[tuple[int, int, int]] = []  # OS index, bytes, CPUs
        self.io: list[tuple[Element, int]] = []
        self.machine_cpus = _bitmap(machine, "cpuset", _EVERYTHING) & self.allowed_cpus
        self.covered = 0  # the CPUs of each object that is kept, added up; `graph` visits them all
        self._walk(machine, self.allowed_cpus)

    def _cover(self, cpus: int) -> None:
        """Count the CPUs that an object covers, and refuse too many.

        An object with no cpuset takes its parent's, so a few bytes can stand for every CPU.
        """
        self.covered += idset.count(cpus) + cpus.bit_length() // 256  # wide sets cost too
        if self.covered > _MAX_COVERED:
            raise InputError(
                f"hwloc XML has objects that cover more than {_MAX_COVERED} CPUs between them; "
                "is a cpuset missing?"
            )

    def _walk(self, element: Element, parent_cpus: int) -> None:
        kind = element.get("type", "")
        if kind in _IO:
            self._cover(parent_cpus)
            self.io.append((element, parent_cpus))
            return
        if kind == "Cache":
            kind = f"L{element.get('depth')}Cache"
        kind = "Package" if kind == "Socket" else kind
        cpus = _bitmap(element, "cpuset", parent_cpus) & self.allowed_cpus
        if kind == "NUMANode":
            self._add_node(element, cpus, parent_cpus)
        elif kind in self.cpusets and cpus:
            self._cover(cpus)
            self.cpusets[kind].append(cpus)
        for child in element.iterfind("object"):
            self._walk(child, cpus)

    def _add_node(self, element: Element, cpus: int, parent_cpus: int) -> None:
        os_index = int(element.get("os_index", "0"))
        if not 0 <= os_index < _MAX_CPUS or len(self.nodes) >= MAX_NUMA:
            raise InputError(f"hwloc XML has a bad NUMA index or more than {MAX_NUMA} NUMA nodes")
        if not self.allowed_nodes >> os_index & 1 or not _bitmap(element, "nodeset", 1):
            return
        # Version 1 gives no CPUs to memory, such as MCDRAM, that sits beside a group's own.
        if self.version_1 and not cpus and parent_cpus != self.machine_cpus:
            cpus = parent_cpus
        self._cover(cpus)
        self.nodes.append((os_index, int(element.get("local_memory", "0")), cpus))

    def graph(self) -> Graph:
        cpusets = self.cpusets["Core"] or self.cpusets["PU"]
        if not 0 < len(cpusets) <= MAX_CORES:
            raise InputError(f"hwloc XML has {len(cpusets)} cores; expected 1 to {MAX_CORES}")
        core_of_cpu = {cpu: n for n, cpus in enumerate(cpusets) for cpu in idset.members(cpus)}
        if len(core_of_cpu) != sum(map(idset.count, cpusets)):
            raise InputError("hwloc XML has cores that share a CPU")

        def cores_in(cpus: int) -> int:
            return idset.of({core_of_cpu[cpu] for cpu in idset.members(cpus) if cpu in core_of_cpu})

        def owners(sets: list[tuple[int, int]]) -> dict[int, int]:
            return {core: n for n, cores in reversed(sets) for core in idset.members(cores)}

        if self.version_1 and not self.nodes:
            size = int(self.machine.get("local_memory", "0"))
            self.nodes.append((0, size, self.machine_cpus))
        numa = tuple(Numa(index, size, cores_in(cpus)) for index, size, cpus in self.nodes)
        smallest_first = sorted(numa, key=lambda node: (idset.count(node.cores), node.os_index))
        node = owners([(node.os_index, node.cores) for node in smallest_first])
        package = owners(list(enumerate(map(cores_in, self.cpusets["Package"]))))
        l3 = owners(list(enumerate(map(cores_in, self.cpusets["L3Cache"]))))
        devices = DeviceReader()
        for element, cpus in self.io:
            devices.add(element, cores_in(cpus))
        return Graph(
            tuple(
                Core(cpus, node.get(n, NO_NUMA), package.get(n, -1), l3.get(n, -1))
                for n, cpus in enumerate(cpusets)
            ),
            numa,
            matrices.numa_distances(self.root, [node.os_index for node in numa]),
            tuple(devices.gpus),
            matrices.gpu_links(self.root, devices.gpu_of_object, devices.switches),
            tuple(devices.others),
        )
