"""The I/O objects of hwloc XML: GPUs as flux-core counts them, NICs and the rest."""

from __future__ import annotations

import re
from xml.etree.ElementTree import Element

from fluxsched_py.topology.graph import Device
from rlite.errors import InputError

MAX_GPUS = 512

_GPU_BACKENDS = ("CUDA", "NVML", "OpenCL", "RSMI")
_GPU_MEMORY = ("CUDAGlobalMemorySize", "RSMIVRAMSize", "OpenCLGlobalMemorySize")
_VENDORS = {"10de": "nvidia", "1002": "amd", "8086": "intel"}
_BACKEND_VENDORS = {"CUDA": "nvidia", "NVML": "nvidia", "RSMI": "amd"}
_PCI_TYPE = re.compile(r"(\w{4}) \[(\w{4}:\w{4})\]")
_SLINGSHOT = re.compile(r"hsi([0-9]+)")
# Classes that every machine has dozens of and no job cares about: bridges and system parts.
_DULL_CLASSES = ("06", "08", "0c", "11", "13")
_NETWORK, _OPENFABRICS, _BLOCK = "network", "openfabrics", "block"


def _infos(element: Element) -> dict[str, str]:
    return {info.get("name", ""): info.get("value", "") for info in element.iterfind("info")}


def _backend(osdev: Element) -> str:
    """Version 3 files may name the backend only in the subtype."""
    return _infos(osdev).get("Backend") or osdev.get("subtype") or ""


def _role(osdev: Element) -> str:
    """Version 3 objects have an `id`, and there the type is a bitmask."""
    code = int(osdev.get("osdev_type", "-1"))
    if osdev.get("id") is None:
        return {0: _BLOCK, 2: _NETWORK, 3: _OPENFABRICS}.get(code, "")
    return _OPENFABRICS if code & 32 else _NETWORK if code & 16 else _BLOCK if code & 1 else ""


class DeviceReader:
    """Collects devices from I/O subtrees, in tree order."""

    def __init__(self) -> None:
        self.gpus: list[Device] = []
        self.others: list[Device] = []
        self.gpu_of_object: dict[str, int] = {}  # by gp_index, which link matrices use
        self.switches: set[str] = set()

    def add(self, element: Element, local_cores: int, bridges: tuple[str, ...] = ()) -> None:
        """Read one I/O object and all below it."""
        kind = element.get("type")
        if kind == "Bridge":
            name = element.get("pci_busid") or element.get("bridge_pci") or ""
            for child in element.iterfind("object"):
                self.add(child, local_cores, (*bridges, name))
        elif kind == "OSDev":
            self._add_function(Device("pci", (), local_cores, bridges=bridges), [element])
        elif kind == "PCIDev":
            match = _PCI_TYPE.match(element.get("pci_type", ""))
            pci_class, pci_id = match.groups() if match else ("", "")
            if element.get("subtype") == "NVSwitch":
                self.switches.add(element.get("gp_index", ""))
            pci = element.get("pci_busid", "")
            self._add_function(
                Device("pci", (), local_cores, pci, pci_id, pci_class, bridges),
                [child for child in element.iter("object") if child.get("type") == "OSDev"],
            )

    def _add_function(self, device: Device, osdevs: list[Element]) -> None:
        compute = [osdev for osdev in osdevs if _backend(osdev) in _GPU_BACKENDS]
        if compute:
            self._add_gpus(device, compute)
            return
        roles = {osdev.get("name", ""): _role(osdev) for osdev in osdevs}
        ports = tuple(name for name, role in roles.items() if role in (_NETWORK, _OPENFABRICS))
        if ports:
            verbs = [name for name in ports if roles[name] == _OPENFABRICS]
            cassini = [f"cxi{m[1]}" for m in map(_SLINGSHOT.fullmatch, ports) if m]
            # An RDMA-capable port whose netdev is the on-board Ethernet is a management port.
            onboard = any(name.startswith("eno") for name in ports)
            fabric = "" if onboard else next(iter(verbs + cassini), "")
            self.others.append(device._replace(kind="nic", names=ports, fabric=fabric))
        elif roles or not device.pci_class.startswith(_DULL_CLASSES):
            kind = "block" if _BLOCK in roles.values() else "pci"
            self.others.append(device._replace(kind=kind, names=tuple(roles)))

    def _add_gpus(self, device: Device, osdevs: list[Element]) -> None:
        """The first backend on a PCI device counts; others name the same GPUs again."""
        by_backend: dict[str, list[Element]] = {}
        for osdev in osdevs:
            by_backend.setdefault(_backend(osdev), []).append(osdev)
        counted = len(by_backend[_backend(osdevs[0])])
        if len(self.gpus) + counted > MAX_GPUS:
            raise InputError(f"hwloc XML has more than {MAX_GPUS} GPUs")
        vendor = _VENDORS.get(device.pci_id[:4]) or _BACKEND_VENDORS.get(_backend(osdevs[0]), "")
        model = ""
        for n in range(counted):
            aliases = [alike[n] for alike in by_backend.values() if n < len(alike)]
            infos = [_infos(osdev) for osdev in aliases]
            # Partitions after the first have no model of their own.
            model = next((info["GPUModel"] for info in infos if info.get("GPUModel")), model)
            sizes = [info[key] for key in _GPU_MEMORY for info in infos if info.get(key)]
            for osdev in aliases:
                self.gpu_of_object[osdev.get("gp_index", "")] = len(self.gpus)
            self.gpus.append(
                device._replace(
                    kind="gpu",
                    names=tuple(osdev.get("name", "") for osdev in aliases),
                    id=len(self.gpus),
                    tree_id=len(self.gpus),
                    vendor=vendor,
                    model=model,
                    memory=1024 * int(sizes[0].removesuffix("KiB")) if sizes else 0,
                    partition=n if counted > 1 else -1,
                )
            )
