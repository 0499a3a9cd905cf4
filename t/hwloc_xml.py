"""Write a made machine as a whole hwloc XML file, of version 1, 2 or 3.

As a program, `hwloc_xml.py NAME` prints that file, and `hwloc_xml.py --truth` the truth about all.
It shares no code with the product, whose reader it tests.
"""

import hashlib
import itertools
import json
import sys
import uuid
from xml.etree import ElementTree

from made_machines import GIB, MACHINES, truth

PCI_TYPES = {
    "nvidia": "0302 [10de:2330]",
    "nvswitch": "0680 [10de:1ac2]",
    "amd": "0380 [1002:7408]",
    "infiniband": "0207 [15b3:101b]",
    "slingshot": "0200 [17db:0501]",
    "ethernet": "0200 [8086:1521]",
    "disk": "0108 [144d:a824]",
    "bridge": "0604 [10b5:8747]",
}
# By a name's start: the backend, the type before version 3, the type since, and the size's key.
OS_DEVICES = {
    "cuda": ("CUDA", 5, 12, "CUDAGlobalMemorySize"),
    "opencl": ("OpenCL", 5, 12, "OpenCLGlobalMemorySize"),
    "nvml": ("NVML", 1, 12, None),
    "rsmi": ("RSMI", 1, 12, "RSMIVRAMSize"),
    "card": (None, 1, 4, None),
    "mlx5": (None, 3, 48, None),
    "nvme": (None, 0, 1, None),
    "": (None, 2, 16, None),
}


def bitmap(members):
    """32-bit words, highest first. As hwloc does, it leaves a zero word in the middle empty."""
    bits = sum(1 << n for n in set(members))
    words = [bits >> shift & 0xFFFFFFFF for shift in range(0, bits.bit_length(), 32)] or [0]
    texts = [f"0x{word:08x}" if word else "" if n else "0x0" for n, word in enumerate(words)]
    return ",".join(reversed(texts))


def element(parent, tag, **attributes):
    return ElementTree.SubElement(parent, tag, {k: str(v) for k, v in attributes.items()})


class Writer:
    def __init__(self, machine):
        self.machine, self.version = machine, machine.version
        self.serial = itertools.count(1)
        self.gpus, self.switches = [], []  # the objects that a matrix of links names
        self.root = ElementTree.Element("topology")
        if self.version > 1:
            self.root.set("version", f"{self.version}.0")

    def add(self, parent, kind, /, **attributes):
        number = next(self.serial)
        if self.version > 1:
            attributes["gp_index"] = number
        if self.version > 2:
            attributes["id"] = f"obj{number}"
        return element(parent, "object", type=kind, **attributes)

    def sets(self, cpus, nodes):
        both = {"cpuset": bitmap(cpus), "nodeset": bitmap(nodes)}
        prefixes = ["", "complete_", "allowed_"] if self.version == 1 else ["", "complete_"]
        found = {prefix + name: text for prefix in prefixes for name, text in both.items()}
        return {**found, "online_cpuset": both["cpuset"]} if self.version == 1 else found

    def over(self, cores):
        """The sets of an object that spans these cores."""
        m = self.machine
        cpus = [cpu for core in cores for cpu in m.cpus(core)]
        return self.sets(cpus, [m.domains[core // m.cores] for core in cores])

    def document(self):
        m = self.machine
        cores = range(len(m.domains) * m.cores)
        sets = self.sets([cpu for core in cores for cpu in m.cpus(core)], m.nodes)
        sets["allowed_nodeset"] = sets["nodeset"]
        sets["allowed_cpuset"] = bitmap(c for n in cores if n not in m.barred for c in m.cpus(n))
        top = self.add(self.root, "Machine", os_index=0, **sets)
        element(top, "info", name="DMIProductName", value='Made & "tested" <here>')
        if self.version == 1:
            self.ratios(top)
        for number, nodes in enumerate(m.packages):
            first = m.domains.index(nodes[0])
            sets = self.over(cores[first * m.cores :][: len(nodes) * m.cores])
            kind = "Socket" if self.version == 1 else "Package"
            package = self.add(top, kind, os_index=number, **sets)
            parent = package if m.l3 else self.cache(package, 3, sets)
            for domain in range(first, first + len(nodes)):
                self.domain(parent, domain, cores[domain * m.cores :][: m.cores])
        for node in m.coreless:
            self.numa(top, node, self.sets([], [node]))
        if self.version > 1:
            self.matrices()
        ElementTree.indent(self.root)
        dtd = "hwloc.dtd" if self.version == 1 else "hwloc2.dtd"
        head = f'<?xml version="1.0" encoding="UTF-8"?>\n<!DOCTYPE topology SYSTEM "{dtd}">\n'
        return head + ElementTree.tostring(self.root, "unicode").replace(" />", "/>") + "\n"

    def cache(self, parent, depth, sets):
        kind = "Cache" if self.version == 1 else f"L{depth}Cache"
        return self.add(
            parent, kind, **sets, cache_size=1 << 19 + 2 * depth, depth=depth, cache_type=0
        )

    def numa(self, parent, node, sets):
        """Return what the node's cores go under: in version 1 the node, and later its parent."""
        if self.version > 1:
            parent = self.add(parent, "Group", **sets, kind=1001, subkind=0)
        size = self.machine.memory(node)
        made = self.add(parent, "NUMANode", os_index=node, **sets, local_memory=size)
        element(made, "page_type", size=4096, count=size // 4096)
        return made if self.version == 1 else parent

    def domain(self, parent, domain, cores):
        m = self.machine
        node = m.domains[domain]
        parent = above = self.numa(parent, node, self.over(cores))
        for n, core in enumerate(cores):
            if m.l3 and n % m.l3 == 0:
                above = self.cache(parent, 3, self.over(cores[n : n + m.l3]))
            sets = self.over([core])
            # A core's OS index is not its id in Flux: it has gaps, and repeats.
            made = self.add(self.cache(above, 2, sets), "Core", os_index=4 * n, **sets)
            for cpu in m.cpus(core):
                self.add(made, "PU", os_index=cpu, **self.sets([cpu], [node]))
        if cards := [card for card in m.of_kind(*PCI_TYPES) if card.domain == domain]:
            self.buses(parent, cards)

    def buses(self, parent, cards):
        """A host bridge, a root port and a switch, which has a port for each card."""
        first, last = cards[0].bus - 3, cards[-1].bus

        def bridge(above, depth, slot, low, high):
            own = {"bridge_type": "0-1"}
            if depth:
                own = self.function("bridge", f"0000:{first + depth - 1:02x}:{slot:02x}.0")
                own["bridge_type"] = "1-1"
            below = f"0000:[{low:02x}-{high:02x}]"
            return self.add(above, "Bridge", depth=depth, bridge_pci=below, **own)

        for depth in range(3):
            parent = bridge(parent, depth, 0, first + depth, last)
        for slot, card in enumerate(cards):
            self.card(bridge(parent, 3, slot, card.bus, card.bus), card)

    @staticmethod
    def function(kind, address):
        return {"pci_busid": address, "pci_type": f"{PCI_TYPES[kind]} [0000:0000] a1"}

    def card(self, port, card):
        made = self.add(port, "PCIDev", **self.function(card.kind, card.pci))
        if card.kind == "nvswitch":
            made.set("subtype", "NVSwitch")
            self.switches.append(made)
        if card.model:
            self.os_device(made, f"card{card.bus}", card)
        for partition, names in enumerate(card.devices):
            for name in names:
                # Only a card's first partition tells the model.
                last = self.os_device(made, name, card._replace(model="") if partition else card)
            if card.model:
                self.gpus.append(last)

    def os_device(self, parent, name, card):
        backend, old, new, size = next(v for k, v in OS_DEVICES.items() if name.startswith(k))
        made = self.add(parent, "OSDev", name=name, osdev_type=new if self.version > 2 else old)
        if not backend:
            return made
        infos = {"GPUModel": card.model}
        if self.version > 1:
            made.set("subtype", backend)
        if self.version < 3:
            infos["Backend"] = backend
        if size:
            infos[size] = f"{card.gib * GIB // 1024}{'KiB' if self.version > 2 else ''}"
        digest = hashlib.sha256(name.encode()).digest()
        if backend == "NVML":
            infos["NVIDIAUUID"] = f"GPU-{uuid.UUID(bytes=digest[:16])}"
        if backend == "RSMI":
            infos["AMDUUID"] = digest[:8].hex()
        for key, value in infos.items():
            element(made, "info", name=key, value=value)
        return made

    def ratios(self, top):
        """Version 1 has distances as multiples of a base, in the order of the tree."""
        m = self.machine
        table = element(
            top, "distances", nbobjs=len(m.nodes), relative_depth=2, latency_base="10.000000"
        )
        for a, b in itertools.product(m.nodes, repeat=2):
            element(table, "latency", value=f"{m.distance(a, b) / 10:f}")

    def matrices(self):
        m = self.machine
        if len(nodes := sorted(m.nodes)) > 1:
            values = [m.distance(a, b) for a in nodes for b in nodes]
            self.matrix(
                "distances2",
                nodes,
                values,
                type="NUMANode",
                kind=5,
                name="NUMALatency",
                indexing="os",
            )
        if not m.links:
            return
        name = "XGMIBandwidth" if m.of_kind("amd") else "NVLinkBandwidth"
        objects = self.gpus + self.switches
        places = range(len(objects))
        if self.switches:  # each GPU's bandwidth is spread over the switches, and none is direct
            share = m.links[0][2] // len(self.switches)
            is_gpu = [n < len(self.gpus) for n in places]
            ids = [f"{it.get('type')}:{it.get('gp_index')}" for it in objects]
            values = [share * (a != b) for a in is_gpu for b in is_gpu]
            self.matrix("distances2hetero", ids, values, kind=25, name=name)
            return
        speeds = {frozenset((a, b)): speed for a, b, speed in m.links}
        values = [speeds.get(frozenset((a, b)), 10**6 * (a == b)) for a in places for b in places]
        ids = [it.get("gp_index") for it in objects]
        self.matrix("distances2", ids, values, type="OSDev", kind=9, name=name, indexing="gp")

    def matrix(self, tag, ids, values, **attributes):
        """As hwloc does, it puts ten numbers in each element."""
        table = element(self.root, tag, nbobjs=len(ids), **attributes)
        for name, numbers in (("indexes", ids), ("u64values", values)):
            for start in range(0, len(numbers), 10):
                text = "".join(f"{number} " for number in numbers[start : start + 10])
                element(table, name, length=len(text)).text = text


def write(machine):
    return Writer(machine).document()


if __name__ == "__main__":
    if sys.argv[1] == "--truth":
        print(json.dumps({name: truth(machine) for name, machine in MACHINES.items()}))
    else:
        print(write(MACHINES[sys.argv[1]]), end="")
