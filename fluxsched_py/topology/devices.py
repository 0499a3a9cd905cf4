"""The I/O objects of hwloc XML: GPUs as flux-core counts them, NICs and the rest."""

from __future__ import annotations

import re
from xml.etree.ElementTree import Element

from fluxsched_py.topology.graph import Device
from rlite.errors import InputError

MAX_GPUS = 512

_GPU_BACKENDS = ("CUDA", "NVML", "OpenCL", "RSMI")
_GPU_MEMORY = ("CUDAGlobalMemorySize", "RSMIVRAMSize", "OpenCLGlobalMemorySize")
VENDORS = {"10de": "nvidia", "1002": "amd", "8086": "intel"}
_BACKEND_VENDORS = {"CUDA": "nvidia", "NVML": "nvidia", "RSMI": "amd"}
_PCI_TYPE = re.compile(r"(\w{4}) \[(\w{4}:\w{4})\]")
_SLINGSHOT_INTERFACE = re.compile(r"hs[in]([0-9]+)")
_SLINGSHOT_DEVICE = re.compile(r"cxi[0-9]+")
_MELLANOX = "15b3"  # sites give its interfaces the same names as Slingshot's
_PORT_STATE = re.compile(r"Port([0-9]{1,3})State")
_PORT_STATE_INFO = re.compile(r'<info [^>]*name="Port[0-9]+State"[^>]*>')
_ACTIVE = ("4", "5")  # ACTIVE and ACTIVE_DEFER
# Classes that every machine has dozens of and no job cares about: bridges and system parts.
_DULL_CLASSES = ("06", "08", "0c", "11", "13")
_NETWORK, _OPENFABRICS, _BLOCK = "network", "openfabrics", "block"


def _infos(element: Element) -> dict[str, str]:
    return {info.get("name", ""): info.get("value", "") for info in element.iterfind("info")}


def _backend(osdev: Element) -> str:
    """The backend of an OS device. Version 3 files may name it only in the subtype."""
    return _infos(osdev).get("Backend") or osdev.get("subtype") or ""


def _role(osdev: Element) -> str:
    """Whether an OS device is a disk, a network interface or a fabric port.

    Version 3 objects have an `id`, and there the type is a bitmask.
    """
    if "osdev_type" not in osdev.attrib:
        return ""
    code = int(osdev.attrib["osdev_type"])
    if osdev.get("id") is None:
        return {0: _BLOCK, 2: _NETWORK, 3: _OPENFABRICS}.get(code, "")
    return _OPENFABRICS if code & 32 else _NETWORK if code & 16 else _BLOCK if code & 1 else ""


def port_states(text: str) -> str:
    """The part of hwloc XML that says which ports are up. Like machines can differ in it."""
    return "".join(_PORT_STATE_INFO.findall(text))


def _active_port(osdev: Element) -> int:
    """The lowest active port of a NIC. It is 0 if all are down, and 1 if the XML does not say."""
    infos = _infos(osdev)
    states = {int(m[1]): infos[m[0]] for m in map(_PORT_STATE.fullmatch, infos) if m}
    return min((n for n in states if states[n] in _ACTIVE), default=0 if states else 1)


def _on_fabric(nic: Device, osdevs: list[Element]) -> Device:
    """The NIC with the name and port by which libraries reach it, if they can."""
    # An RDMA-capable port whose netdev is the on-board Ethernet is a management port.
    if any(name.startswith("eno") for name in nic.names):
        return nic
    listed = [name for name in nic.names if _SLINGSHOT_DEVICE.fullmatch(name)]
    if listed:
        return nic._replace(fabric=listed[0])
    verbs = [osdev for osdev in osdevs if _role(osdev) == _OPENFABRICS]
    for osdev in verbs:
        if port := _active_port(osdev):
            return nic._replace(fabric=osdev.get("name", ""), port=port)
    # Older hwloc lists only the interface, whose number is usually that of the device.
    guessed = [f"cxi{m[1]}" for m in map(_SLINGSHOT_INTERFACE.fullmatch, nic.names) if m]
    if guessed and not verbs and not nic.pci_id.startswith(_MELLANOX):
        return nic._replace(fabric=guessed[0])
    return nic._replace(down=bool(verbs))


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
            self.others.append(_on_fabric(device._replace(kind="nic", names=ports), osdevs))
        elif roles or not device.pci_class.startswith(_DULL_CLASSES):
            kind = "block" if _BLOCK in roles.values() else "pci"
            self.others.append(device._replace(kind=kind, names=tuple(roles)))

    def _add_gpus(self, device: Device, osdevs: list[Element]) -> None:
        """Add the GPUs of one PCI device.

        Its first backend counts them, and other backends name the same GPUs again.
        """
        by_backend: dict[str, list[Element]] = {}
        for osdev in osdevs:
            by_backend.setdefault(_backend(osdev), []).append(osdev)
        counted = len(by_backend[_backend(osdevs[0])])
        if len(self.gpus) + counted > MAX_GPUS:
            raise InputError(f"hwloc XML has more than {MAX_GPUS} GPUs")
        vendor = VENDORS.get(device.pci_id[:4]) or _BACKEND_VENDORS.get(_backend(osdevs[0]), "")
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
