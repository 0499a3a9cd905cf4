"""A node as plain JSON values: what `flux topo show --json` prints, and the drawings start from."""

from __future__ import annotations

from typing import Any

from fluxsched_py import values
from fluxsched_py.engine import answers
from fluxsched_py.topology.graph import NO_NUMA, Device, Graph
from rlite import idset
from rlite.idset import members


def describe(name: str, graph: Graph, state: dict[str, Any]) -> dict[str, Any]:
    """A node as JSON values. `state` has the keys that a live scheduler adds."""

    def device(it: Device) -> dict[str, Any]:
        return {
            "names": list(it.names),
            "pci": it.pci or None,
            "numa": sorted(graph.home(it.local_cores) - {NO_NUMA}),
            "local_cores": members(it.local_cores),
        }

    def gpu(it: Device) -> dict[str, Any]:
        nics = [nic.fabric for nic in graph.nearest_nics(0, 1 << it.id)]
        return {
            "id": it.id,
            "hwloc_id": None if it.tree_id < 0 else it.tree_id,
            **device(it),
            "vendor": it.vendor or None,
            "model": it.model or None,
            "memory_bytes": it.memory or None,
            "parent": None if it.partition < 0 else it.pci,
            "partition": None if it.partition < 0 else it.partition,
            "nic": ",".join(nics) or None,
        }

    def known(number: int) -> int | None:
        return None if number < 0 else number

    nodes, gpus = sorted(node.os_index for node in graph.numa), sorted(graph.gpu)
    distances = [[graph.distance(a, b) for b in nodes] for a in nodes]
    links = [[graph.link(a, b) for b in gpus] for a in gpus]
    return {
        "name": name,
        "cores": [
            {
                "id": n,
                "cpus": members(c.cpus),
                "numa": known(c.numa),
                "package": known(c.package),
                "l3": known(c.l3),
            }
            for n, c in enumerate(graph.cores)
        ],
        "numa": [
            {"os_index": n.os_index, "bytes": n.bytes, "cores": members(n.cores)}
            for n in graph.numa
        ],
        "distances": {"ids": nodes, "matrix": distances} if graph.distances else None,
        "gpus": [gpu(graph.gpu[n]) for n in gpus],
        "gpu_links": {"ids": gpus, "matrix": links} if graph.links else None,
        "nics": [
            {**device(d), "fabric": d.fabric or None, "down": d.down}
            for d in graph.devices
            if d.kind == "nic"
        ],
        "devices": [
            {**device(d), "type": d.kind, "pci_id": d.pci_id}
            for d in graph.devices
            if d.kind != "nic"
        ],
        **state,
    }


def ids(numbers: list[int]) -> str:
    """A list of ids as an idset."""
    return idset.encode(idset.of(numbers))


def sections(node: dict[str, Any]) -> dict[int | None, dict[int | None, dict[str, Any]]]:
    """A node's cores, memory and devices, by package and then by NUMA node.

    A device that is local to several domains is listed under the first.
    """
    found: dict[int | None, dict[int | None, dict[str, Any]]] = {}
    sizes = {entry["os_index"]: entry["bytes"] for entry in node["numa"]}
    of_core, outside = [], idset.decode(node.get("outside", ""))
    for core in node["cores"]:
        empty: dict[str, Any] = {
            "cores": [],
            "gpus": [],
            "nics": [],
            "items": [],
            "bytes": sizes.get(core["numa"]),
        }
        of_core.append(found.setdefault(core["package"], {}).setdefault(core["numa"], empty))
        if not outside >> core["id"] & 1:
            of_core[-1]["cores"].append(core)
    for kind in ("gpus", "nics"):
        for device in node[kind]:
            of_core[min(device["local_cores"], default=0)][kind].append(device)
    for item in node.get("items", ()):
        near = (c["id"] for c in node["cores"] if c["numa"] in item["numa"])
        of_core[next(near, 0)]["items"].append(item)
    return found


def domain_title(numa: int | None, domain: dict[str, Any]) -> str:
    """A NUMA node's name and size."""
    size = f" ({values.format_size(domain['bytes'])})" if domain["bytes"] else ""
    return "no NUMA node" if numa is None else f"NUMA {numa}{size}"


def holders(node: dict[str, Any], kind: str, number: int) -> list[answers.JobOnNode]:
    """The jobs that hold a core or a GPU, or a share of it."""
    return [
        job
        for job in node.get("jobs", ())
        if idset.decode(job[kind]) >> number & 1
        or (kind == "gpus" and str(number) in job.get("held", {}).get("shares", ()))
    ]


def nic_role(nic: dict[str, Any]) -> str:
    """Why no task is given a NIC, to put after its address.

    It is empty if tasks may be given the NIC.
    """
    return "" if nic["fabric"] else "  port down" if nic["down"] else "  management"


def grants(held: dict[str, Any]) -> str:
    """Items, counters, memory and shares on one line."""
    words = [f"{kind}={','.join(names)}" for kind, names in held.get("items", {}).items()]
    words += [f"{kind}={amount}" for kind, amount in held.get("counts", {}).items()]
    words += [
        f"gpu{gpu}={values.format_share(units)}" for gpu, units in held.get("shares", {}).items()
    ]
    words += [
        f"mem{n}={values.format_size(mib << 20)}" for n, mib in held.get("memory", {}).items()
    ]
    return " ".join(words)
