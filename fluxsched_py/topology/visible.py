"""Count GPUs inside the *_VISIBLE_DEVICES list with which an instance was started.

Whether hwloc saw through that list depends on its plugins: CUDA and OpenCL find only the listed
GPUs, while NVML, RSMI and the PCI bus show all. R, made from hwloc or by hand, follows either.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from fluxsched_py.topology.graph import CUDA_NAME, OPENCL_NAME, SYSTEM_NAME, Device, Graph, by_name
from rlite import idset
from rlite.words import shorten

_CUDA, _HIP = "CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"
_ROCR, _ZE = "ROCR_VISIBLE_DEVICES", "ZE_AFFINITY_MASK"
VARIABLES = (_CUDA, _HIP, _ROCR, _ZE)


def inside(graph: Graph, gpus: int, environment: Mapping[str, str]) -> Graph:
    """The graph in which R's GPUs stand for the listed ones, and any others are shut."""
    held = sorted((graph.gpu[gpu] for gpu in idset.members(gpus)), key=lambda gpu: gpu.number)
    closed = {gpu: name for gpu in held if (name := _closed_by(gpu.vendor, environment))}
    if closed:
        names = " and ".join(sorted(set(closed.values())))
        return shut(graph, list(closed), f"the instance was started with no GPU in {names}")
    vendors = {gpu.vendor for gpu in held}
    variable, listed = _inherited(vendors.pop(), environment) if len(vendors) == 1 else ("", [])
    if not listed:
        return graph
    numeric = all(map(_is_number, listed))
    known = {str(gpu.number): gpu for gpu in graph.gpus if gpu.vendor == held[0].vendor}
    saw_all = len(known) > len(listed) and known.keys() >= set(listed)
    numbers = {str(gpu.number) for gpu in held}
    same = numbers == set(listed) and all(gpu.id == gpu.number for gpu in held)
    # hwloc saw past the list, and the broker's CPU binding then dropped some GPUs.
    dropped = by_name(held, SYSTEM_NAME) and held[-1].number >= len(known)
    saw_some = dropped and numbers != set(listed) and not numbers.isdisjoint(listed)
    if variable == _ROCR and (same or saw_all or saw_some):
        # The numbers are the machine's own, and must not be counted inside ROCr's list again.
        graph = replace(graph, visible=tuple(map(str, range(max(map(int, known)) + 1))))
    if same:
        return graph
    reason = f"the instance was started with {variable}={shorten(','.join(listed), 200)}"
    if saw_all and len(held) == len(listed):
        chosen = sorted((known[entry] for entry in listed), key=lambda gpu: gpu.number)
        return graph.replacing_gpus(
            {real.id: real.numbered(gpu.id, real.number) for gpu, real in zip(held, chosen)}
        )
    if saw_all or saw_some:
        return shut(graph, [gpu for gpu in held if str(gpu.number) not in listed], reason)
    if len(listed) > len(held) and held[-1].number < len(listed):
        return replace(graph, visible=tuple(sorted(listed, key=int) if numeric else listed))
    # A name that came through the filter gives a GPU's place in the list. CUDA's numbers are
    # in bus order, as the ids are, so there it is enough to sort them.
    if not numeric or held[0].vendor == "amd":
        filtered = by_name(held, CUDA_NAME) or by_name(held, OPENCL_NAME)
    else:
        filtered = []
    if numeric and not filtered:
        listed.sort(key=int)
    new = {gpu.id: gpu.numbered(gpu.id, n) for n, gpu in enumerate(filtered or held)}
    if len(listed) < len(held) or (not numeric and len(listed) != len(known)):
        # Nothing says which of the machine's GPUs the listed ones are.
        new = {old: gpu._replace(local_cores=0) for old, gpu in new.items()}
    graph = replace(graph.replacing_gpus(new), visible=tuple(listed))
    return shut(graph, [gpu for gpu in new.values() if gpu.number >= len(listed)], reason)


def shut(graph: Graph, gpus: list[Device], reason: str) -> Graph:
    """The graph in which no job is given these GPUs."""
    ids = idset.of(gpu.id for gpu in gpus)
    text = f"no task could open GPU {idset.encode(ids)}: {reason}"
    return replace(graph, shut_gpus=ids, shut_reason=text) if ids else graph


def _closed_by(vendor: str, environment: Mapping[str, str]) -> str:
    """The variable, if any, that is set and leaves a vendor's runtime no GPU."""
    if vendor == "intel":  # Level Zero defines an empty mask as all devices
        names = [_ZE] if environment.get(_ZE) else []
    elif vendor == "amd":
        names = [_ROCR, _HIP if _HIP in environment else _CUDA]
    else:
        names = [_CUDA]
    return next((n for n in names if n in environment and not _entries(environment[n])), "")


def _inherited(vendor: str, environment: Mapping[str, str]) -> tuple[str, list[str]]:
    """The variable that limits a vendor's runtime, and its entries."""
    lists = {name: _entries(environment.get(name, "")) for name in VARIABLES}
    if vendor == "intel":
        return _ZE, lists[_ZE]
    outer = lists[_ROCR]
    if vendor != "amd":
        # On a GPU of unknown make, Flux's own variable already counts inside AMD's.
        return _CUDA, [] if outer and not vendor else lists[_CUDA]
    name = _HIP if lists[_HIP] else _CUDA
    inner = lists[name]
    if not outer:
        return name, inner
    # HIP counts inside ROCr's list. Some schedulers write the same list into both.
    if inner and inner != outer and all(_is_number(n) and int(n) < len(outer) for n in inner):
        return _ROCR, [outer[int(n)] for n in inner]
    return _ROCR, outer


def _entries(text: str) -> list[str]:
    """The entries of a visible list: numbers, Intel's CARD.TILE, and UUIDs.

    A runtime stops at anything else, such as -1.
    """
    entries = []
    for entry in map(str.strip, text.split(",")):
        tile = all(map(_is_number, entry.split(".")))
        if not tile and not entry.startswith(("GPU-", "MIG-")):
            break
        entries.append(entry)
    return list(dict.fromkeys(entries))


def _is_number(text: str) -> bool:
    return text.isascii() and text.isdigit() and len(text) < 10
