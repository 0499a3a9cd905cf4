"""The resource graph of one type of node. It says where things are, not what is free."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from rlite import idset

LOCAL, REMOTE = 10, 20
NO_NUMA = -1
_MEMORY_GRAIN_MIB = 256
# hwloc names a GPU after its number in the library that found it.
CUDA_NAME = re.compile(r"cuda([0-9]{1,9})")
OPENCL_NAME = re.compile(r"opencl[0-9]+d([0-9]{1,9})")
SYSTEM_NAME = re.compile(r"(?:nvml|rsmi)([0-9]{1,9})")  # no *_VISIBLE_DEVICES list changes these


class Core(NamedTuple):
    """A core. Its id is its position in the graph."""

    cpus: int  # OS CPU numbers; 0 if unknown
    numa: int = NO_NUMA
    package: int = -1
    l3: int = -1


class Numa(NamedTuple):
    """A NUMA node, with or without cores."""

    os_index: int
    bytes: int
    cores: int


class Device(NamedTuple):
    """A GPU, NIC, disk or other PCI function."""

    kind: str  # "gpu", "nic", "block" or "pci"
    names: tuple[str, ...]
    local_cores: int
    pci: str = ""
    pci_id: str = ""  # vendor:device
    pci_class: str = ""
    bridges: tuple[str, ...] = ()  # from the host bridge down
    id: int = -1  # GPUs only: the id in R
    vendor: str = ""
    model: str = ""
    memory: int = 0
    partition: int = -1  # GPUs only: its number among those that share `pci`
    tree_id: int = -1  # GPUs only: its place in hwloc's tree order
    ordinal: int = -1  # GPUs only: the number that its runtime knows it by; -1 if that is its id
    fabric: str = ""  # NICs only: the name that MPI and NCCL know; empty if down or for management
    port: int = 1  # NICs only: the port of `fabric` that is active
    down: bool = False  # NICs only: it is made for a fabric, and has no active port

    @property
    def number(self) -> int:
        """What a task calls this GPU, if it can open all those of its instance's node."""
        return self.id if self.ordinal < 0 else self.ordinal

    def numbered(self, gpu_id: int, number: int) -> Device:
        """A copy of this GPU with another id in R, and another number in its runtime."""
        return self._replace(id=gpu_id, ordinal=-1 if number == gpu_id else number)


@dataclass(frozen=True)
class Graph:
    """Cores, NUMA nodes and devices, with the distances and links between them."""

    cores: tuple[Core, ...]
    numa: tuple[Numa, ...] = ()
    distances: tuple[tuple[int, int, int], ...] = ()  # (from, to, distance) by OS index
    gpus: tuple[Device, ...] = ()
    links: tuple[tuple[int, int, int], ...] = ()  # (GPU id, GPU id, MB/s)
    devices: tuple[Device, ...] = ()
    # A *_VISIBLE_DEVICES list that the instance inherited. The GPUs' numbers count inside it.
    visible: tuple[str, ...] = ()
    shut_gpus: int = 0  # those in R that no task could open, so that no job may get them
    shut_reason: str = ""

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        return hash((self.cores, self.gpus, self.numa))

    @cached_property
    def _distances(self) -> dict[tuple[int, int], int]:
        return {(a, b): value for a, b, value in self.distances}

    @cached_property
    def _links(self) -> dict[tuple[int, int], int]:
        return {(a, b): value for a, b, value in self.links}

    @cached_property
    def gpu(self) -> dict[int, Device]:
        """The graph's GPUs, by id."""
        return {gpu.id: gpu for gpu in self.gpus}

    @cached_property
    def other_ports(self) -> dict[str, int]:
        """The active port of each fabric NIC on which that is not the first."""
        return {nic.fabric: nic.port for nic in self.devices if nic.port != 1}

    def distance(self, source: int, target: int) -> int:
        """The NUMA distance between two OS indexes."""
        return self._distances.get((source, target), LOCAL if source == target else REMOTE)

    def link(self, source: int, target: int) -> int:
        """The bandwidth from one GPU to another, in MB/s."""
        return self._links.get((source, target), 0)

    def home(self, local_cores: int) -> frozenset[int]:
        """The NUMA nodes of a device's local cores; all of them if it has none."""
        ids: Iterable[int] = idset.members(local_cores) or range(len(self.cores))
        return frozenset(self.cores[core].numa for core in ids)

    def cpus(self, cores: int) -> int:
        """The OS CPUs of a set of cores."""
        return sum([self.cores[core].cpus for core in idset.members(cores)])

    def nearest_nic(self, cores: int, gpus: int) -> Device | None:
        """The first of the fabric NICs that are nearest to some cores or a GPU, if there is any."""
        return next(iter(self.nearest_nics(cores, gpus)), None)

    def nearest_nics(self, cores: int, gpu: int) -> list[Device]:
        """The fabric NICs nearest to a set of one GPU; with none, the one nearest to the cores."""
        if gpu:
            return self._nics_of_gpus[idset.first(gpu)]
        return list(self._equally_near(Device("", (), cores))[:1])

    @cached_property
    def _nics_of_gpus(self) -> dict[int, list[Device]]:
        """The NICs of each GPU.

        Neighbours that have the same equally near NICs divide them, and leave none out.
        """
        peers: dict[tuple[int, tuple[Device, ...]], list[int]] = {}
        for gpu, device in sorted(self.gpu.items()):
            peers.setdefault((device.local_cores, self._equally_near(device)), []).append(gpu)
        found = {}
        for (_, nics), gpus in peers.items():
            for turn, gpu in enumerate(gpus):
                first, stop = (n * len(nics) // len(gpus) for n in (turn, turn + 1))
                found[gpu] = list(nics[first : max(first + 1, stop)])
        return found

    def _equally_near(self, device: Device) -> tuple[Device, ...]:
        hops = {nic: self.hops(device, nic) for nic in self.devices if nic.fabric}
        least = min(hops.values(), default=0)
        return tuple(nic for nic, n in hops.items() if n == least)

    def hops(self, one: Device, other: Device) -> int:
        """A rank order of closeness: NUMA distance, then shared cores, then shared bridges."""
        homes = self.home(other.local_cores)
        far = max(min(self.distance(a, b) for b in homes) for a in self.home(one.local_cores))
        shared = sum(a == b for a, b in zip(one.bridges, other.bridges))
        beside = 50 if one.local_cores & other.local_cores else 0
        return 100 * far - beside - min(shared, 49)

    def in_bus_order(self) -> Graph:
        """Give the GPUs their ids in the order in which their runtimes count them.

        That is bus order, under the CUDA_DEVICE_ORDER that Flux sets. AMD's runtime ignores
        it, so those GPUs swap places by their names. Each runtime counts only its own GPUs.
        """
        ordered = sorted(self.gpus, key=lambda gpu: (len(gpu.pci), gpu.pci, gpu.id))
        amd = [gpu for gpu in ordered if gpu.vendor == "amd"]
        counted = iter(by_name(amd, OPENCL_NAME) or by_name(amd, SYSTEM_NAME) or amd)
        ordered = [next(counted) if gpu.vendor == "amd" else gpu for gpu in ordered]
        new_id = {gpu.id: new for gpu, new in zip(ordered, sorted(self.gpu))}
        new = {}
        for vendor in {gpu.vendor for gpu in ordered}:
            own = [gpu for gpu in ordered if gpu.vendor == vendor]
            positions = sorted(self.gpu) if own == ordered else range(len(own))
            for gpu, number in zip(own, _named_numbers(own) or positions):
                new[gpu.id] = gpu.numbered(new_id[gpu.id], number)
        return self.replacing_gpus(new)

    def replacing_gpus(self, new: Mapping[int, Device]) -> Graph:
        """The graph with only the GPUs of these ids, each replaced.

        Their links follow them to their new ids.
        """
        links = [(new[a].id, new[b].id, mb) for a, b, mb in self.links if a in new and b in new]
        gpus = sorted(new.values(), key=lambda gpu: gpu.id)
        return replace(self, gpus=tuple(gpus), links=tuple(sorted(links)))

    def with_gpus(self, gpus: Iterable[Device]) -> Graph:
        """This machine with GPUs from another source, which may know of more cores."""
        known = (1 << len(self.cores)) - 1
        placed = tuple(gpu._replace(local_cores=gpu.local_cores & known) for gpu in gpus)
        return replace(self, gpus=placed, links=())

    def cut(self, cores: int, gpus: int) -> Graph:
        """The part that a nested instance holds: cores renumbered from 0, GPU ids kept."""
        return self.part(idset.members(cores), gpus)

    def part(self, kept: list[int], gpus: int) -> Graph:
        """The graph of some of the cores, numbered in the order given, and some of the GPUs.

        A device whose local cores are all outside the part must stay remote, so each NUMA
        node that loses all its cores keeps one, numbered after the part's own.
        """
        present = {self.cores[core].numa for core in kept}
        anchor: dict[int, int] = {}
        for n, core in enumerate(self.cores):
            if core.numa not in present:
                anchor.setdefault(core.numa, n)
        new = {old: n for n, old in enumerate(kept + list(anchor.values()))}

        def moved(ids: int) -> int:
            if not ids:
                return 0
            inside = [old for old in idset.members(ids) if old in new]
            lost = self.home(ids) - {self.cores[old].numa for old in inside}
            inside += [old for old in new if self.cores[old].numa in lost]
            return idset.of(new[old] for old in inside)

        def device(old: Device) -> Device:
            return old._replace(local_cores=moved(old.local_cores))

        return Graph(
            tuple(self.cores[old] for old in new),
            tuple(node._replace(cores=moved(node.cores)) for node in self.numa),
            self.distances,
            tuple(device(gpu) for gpu in self.gpus if gpus >> gpu.id & 1),
            tuple(link for link in self.links if gpus >> link[0] & gpus >> link[1] & 1),
            tuple(map(device, self.devices)),
            self.visible,
        )

    def disagreement(self, cores: int, gpus: int) -> str | None:
        """What R has that this graph lacks, if anything."""
        if cores >> len(self.cores):
            return f"R has cores {idset.encode(cores)} but the topology has {len(self.cores)} cores"
        if gpus & ~idset.of(self.gpu):
            return f"R has GPUs {idset.encode(gpus)} but the topology has {len(self.gpus)} GPUs"
        return None


def by_name(gpus: Sequence[Device], pattern: re.Pattern[str]) -> list[Device]:
    """GPUs in the order of the numbers in their names; empty unless each has such a name."""
    return [gpu for _, gpu in sorted(zip(_numbers_in_names(gpus, pattern), gpus))]


def _numbers_in_names(gpus: Sequence[Device], pattern: re.Pattern[str]) -> list[int]:
    numbers = []
    for gpu in gpus:
        match = next(filter(None, map(pattern.fullmatch, gpu.names)), None)
        if not match:
            return []
        numbers.append(int(match[1]))
    return numbers


def _named_numbers(gpus: Sequence[Device]) -> list[int]:
    """The numbers in the names of one vendor's GPUs, if they ascend as the GPUs do.

    They have gaps where a broker that is bound to some CPUs has dropped the GPUs of the others,
    which the runtime still counts.
    """
    for pattern in (CUDA_NAME, OPENCL_NAME, SYSTEM_NAME):
        numbers = _numbers_in_names(gpus, pattern)
        if numbers and numbers == sorted(set(numbers)):
            return numbers
    return []


def flat(cores: int, gpus: int) -> Graph:
    """A graph with one domain that holds everything, for a rank whose topology is not known."""
    return Graph(
        (Core(0),) * cores.bit_length(),
        gpus=tuple(Device("gpu", (), 0, id=gpu) for gpu in idset.members(gpus)),
    )


def usable_mib(size: int) -> int:
    """The MiB of some memory that may be scheduled.

    Like machines differ by a few pages, so it is rounded down.
    """
    return (size >> 20) // _MEMORY_GRAIN_MIB * _MEMORY_GRAIN_MIB
