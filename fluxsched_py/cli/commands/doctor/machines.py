"""Check what Flux can see of a machine's GPUs."""

from __future__ import annotations

from collections.abc import Iterator

from fluxsched_py.cli.commands.doctor.finding import Finding
from fluxsched_py.topology.graph import CUDA_NAME, OPENCL_NAME, SYSTEM_NAME, Device, Graph
from rlite import idset

_GPU_VENDORS = ("10de", "1002")
_GPU_CLASSES = ("03", "12")  # display controllers and accelerators


def check(name: str, graph: Graph, gpu_order: str, contained: bool = False) -> Iterator[Finding]:
    """Check the order of a machine's GPUs, and that hwloc knows each of them."""
    order = [gpu.tree_id for gpu in graph.in_bus_order().gpus]
    if order != sorted(order):
        message = f"{name}: hwloc's GPU order differs from bus order: {order}"
        if contained:
            yield Finding(
                "GPU order", "note", message, "none: ids go by hwloc, as containment does"
            )
        elif gpu_order == "pci":
            yield Finding("GPU order", "note", message, "none: ids go by the bus, as jobs do")
        else:
            yield Finding("GPU order", "warning", message, 'set gpu-order = "pci"')
    elif any(map(_has_backend, graph.gpus)):
        yield Finding("GPU order", "ok", f"{name}: hwloc's GPU order is bus order")
    unseen = [
        device.pci
        for device in graph.devices
        if device.pci_id.startswith(_GPU_VENDORS) and device.pci_class.startswith(_GPU_CLASSES)
    ]
    # The scheduler gives R's GPUs a place even where hwloc has only the bus, or nothing.
    assumed = [gpu for gpu in graph.gpus if not _has_backend(gpu)]
    unseen += dict.fromkeys(gpu.pci for gpu in assumed if gpu.pci)
    fix = "install hwloc's CUDA, NVML, RSMI or OpenCL plugin, and the driver"
    if unseen:
        message = f"{name}: Flux cannot see the GPU at {', '.join(unseen)}"
        yield Finding("GPUs", "warning", message, fix)
    elif assumed:
        message = (
            f"{name}: Flux cannot see GPU {idset.encode(idset.of(g.id for g in assumed))} of R"
        )
        yield Finding("GPUs", "warning", message, fix)
    elif not graph.gpus:
        yield Finding("GPUs", "ok", f"{name}: there is no GPU on the bus")
    else:
        yield Finding("GPUs", "ok", f"{name}: Flux sees every GPU on the bus ({len(graph.gpus)})")


def _has_backend(gpu: Device) -> bool:
    forms = (CUDA_NAME, OPENCL_NAME, SYSTEM_NAME)
    return any(form.fullmatch(name) for form in forms for name in gpu.names)
