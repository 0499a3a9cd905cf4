"""Machines that the tests make up, each with traits of real ones, and the truth about them.

`hwloc_xml.py` writes them as whole files. `truth` is worked out from the description alone, in
the form of the real machines' truth.json, so no reader of XML has a part in it.
"""

import itertools
from typing import NamedTuple

GIB = 1 << 30


class Card(NamedTuple):
    """One PCI function. It is behind a switch that it shares with the others of its domain."""

    domain: int  # its place in Machine.domains
    bus: int
    kind: str  # nvidia, amd, nvswitch, infiniband, slingshot, ethernet or disk
    devices: tuple = ()  # for each GPU or NIC in it, the names that the drivers give it
    model: str = ""
    gib: int = 0

    @property
    def pci(self):
        return f"0000:{self.bus:02x}:00.0"


class Machine(NamedTuple):
    version: int  # of the XML
    packages: tuple  # for each package, the OS indexes of its NUMA nodes
    cores: int  # in each NUMA node
    threads: int = 2
    adjacent: bool = False  # a core's threads have neighbouring numbers, as on POWER
    l3: int = 0  # the cores under each L3 cache, or 0 for one cache in each package
    coreless: tuple = ()  # the OS indexes of NUMA nodes that have only memory
    cards: tuple = ()
    links: tuple = ()  # two GPUs by their place in the tree, and the MB/s between them
    barred: tuple = ()  # the cores that a cgroup disallows, by their place in the tree

    @property
    def domains(self):
        """The OS indexes of the NUMA nodes that have cores, in the order of the tree."""
        return [node for package in self.packages for node in package]

    @property
    def nodes(self):
        return [*self.domains, *self.coreless]

    def cpus(self, core):
        if self.adjacent:
            return [core * self.threads + thread for thread in range(self.threads)]
        return [core + thread * len(self.domains) * self.cores for thread in range(self.threads)]

    def memory(self, node):
        """Each node has another size, so that a mix-up shows."""
        return (16 if node in self.coreless else 64) * GIB - (node << 20)

    def distance(self, a, b):
        """The way to a higher index is longer than the way back, so that a transposition shows."""
        if a == b:
            return 10
        if a in self.coreless or b in self.coreless:
            return 80
        return (
            12 if any(a in package and b in package for package in self.packages) else 31 + (a < b)
        )

    def of_kind(self, *kinds):
        """Cards in the order of the tree."""
        return sorted(card for card in self.cards if card.kind in kinds)


def _nvidia(domain, bus, n, names=("opencl0d", "cuda", "nvml")):
    return Card(domain, bus, "nvidia", (tuple(f"{name}{n}" for name in names),), "Made N80", 80)


def _amd(domain, bus, *numbers):
    return Card(domain, bus, "amd", tuple((f"rsmi{n}",) for n in numbers), "Made A64", 64)


def _infiniband(domain, bus, n):
    return Card(domain, bus, "infiniband", ((f"ib{n}", f"mlx5_{n}"),))


def _without_gpu_drivers(machine):
    cards = [c._replace(devices=()) if c.kind == "nvidia" else c for c in machine.cards]
    return machine._replace(cards=tuple(cards), links=())


# Neither its NUMA nodes nor its GPUs are numbered in the order of the tree.
_NVIDIA = Machine(
    2, ((0, 2), (1, 3)), 10,
    cards=(
        _nvidia(0, 0x54, 1), _nvidia(1, 0x24, 0), _nvidia(2, 0xD4, 3), _nvidia(3, 0x94, 2),
        _infiniband(1, 0x25, 0), _infiniband(2, 0xD5, 1),
        Card(0, 0x55, "ethernet", (("eno1",),)), Card(3, 0x95, "disk", (("nvme0n1",),)),
    ),
    links=((0, 1, 75_000), (2, 3, 50_000)),
)  # fmt: skip
_AMD_BUSES = (0xC4, 0x84, 0x14, 0x44)
_POWER = Machine(
    1, ((0,), (8,)), 12, threads=4, adjacent=True, l3=2, coreless=(254, 255),
    cards=(
        *(_nvidia(n // 2, bus, n, ("cuda", "nvml")) for n, bus in enumerate((4, 5, 0x34, 0x35))),
        _infiniband(0, 6, 0), _infiniband(1, 0x36, 1),
    ),
)  # fmt: skip

MACHINES = {
    "made-nvidia": _NVIDIA,
    "made-nvidia-v1": _NVIDIA._replace(version=1, links=()),
    "made-nvidia-v3": _NVIDIA._replace(version=3),
    "made-nvidia-bare": _without_gpu_drivers(_NVIDIA),
    "made-cgroup": _NVIDIA._replace(barred=(0, 1, 13, 39)),
    "made-amd": Machine(
        2, ((0, 1, 2, 3),), 8, l3=4,
        cards=tuple(
            card
            for domain, (bus, n) in enumerate(zip(_AMD_BUSES, (3, 2, 0, 1)))
            for card in (
                _amd(domain, bus, 2 * n), _amd(domain, bus + 1, 2 * n + 1),
                Card(domain, bus + 2, "slingshot", ((f"hsn{n}",),)),
            )
        ),
        links=tuple((a, b, 100_000) for a, b in itertools.combinations(range(8), 2)),
    ),
    "made-partitions": Machine(
        2, ((0,), (1,)), 6, l3=3, cards=(_amd(0, 4, 0, 1, 2), _amd(1, 0x84, 3, 4, 5))
    ),
    "made-nvswitch": Machine(
        2, ((0,), (1,)), 8, threads=1,
        cards=(
            *(_nvidia(n // 2, bus, n, ("nvml",)) for n, bus in enumerate((4, 5, 0x84, 0x85))),
            Card(0, 6, "nvswitch"), Card(1, 0x86, "nvswitch"),
        ),
        links=tuple((a, b, 50_000) for a, b in itertools.combinations(range(4), 2)),
    ),
    "made-power-v1": _POWER,
    "made-power-bare": _without_gpu_drivers(_POWER),
    "made-power": _POWER._replace(version=2),
    "made-wide": Machine(2, tuple((2 * n, 2 * n + 1) for n in range(18)), 2),
    "made-laptop": Machine(2, ((0,),), 4),
}  # fmt: skip


def truth(machine):
    """What a reader should find: cores and GPUs numbered in the order of the tree, as Flux does."""
    package_of = {node: n for n, package in enumerate(machine.packages) for node in package}
    cores = []
    for place in range(len(machine.domains) * machine.cores):
        node = machine.domains[place // machine.cores]
        cache = place // machine.l3 if machine.l3 else package_of[node]
        if place not in machine.barred:
            cores.append(
                {
                    "cpus": machine.cpus(place),
                    "numa": [node],
                    "package": package_of[node],
                    "l3": cache,
                }
            )

    def cores_of(node):
        return [n for n, core in enumerate(cores) if core["numa"] == [node]]

    def devices(*kinds):
        for card in machine.of_kind(*kinds):
            near = cores_of(machine.domains[card.domain])
            for names in card.devices:
                yield card, {"names": list(names), "pci": card.pci, "local_cores": near}

    gpus = [
        # NVML alone does not tell a GPU's size.
        {**gpu, "id": n, "model": card.model, "memory_bytes": card.gib * GIB * sized}
        for n, (card, gpu) in enumerate(devices("nvidia", "amd"))
        for sized in [any(not name.startswith("nvml") for name in gpu["names"])]
    ]
    speeds = {pair: speed for a, b, speed in machine.links for pair in ((a, b), (b, a))}
    nodes = machine.nodes
    return {
        "cores": cores,
        "numa": [{"os_index": n, "bytes": machine.memory(n), "cores": cores_of(n)} for n in nodes],
        "distances": _table(nodes, machine.distance) if len(nodes) > 1 else None,
        "gpus": gpus,
        "nics": [nic for _, nic in devices("infiniband", "slingshot", "ethernet")],
        "gpu_links": _table(range(len(gpus)), lambda a, b: speeds.get((a, b), 0)),
    }


def _table(ids, value):
    return {"ids": list(ids), "matrix": [[value(a, b) for b in ids] for a in ids]}
