"""Graphs to and from JSON: our own form, and the RFC 49 trees that R may carry."""

from __future__ import annotations

from typing import Any

from fluxsched_py.topology.graph import NO_NUMA, Core, Device, Graph, Numa
from fluxsched_py.topology.hwloc import MAX_CORES
from rlite import idset
from rlite.errors import InputError

MAX_TREE_DEPTH = 16


def encode(graph: Graph) -> dict[str, Any]:
    """A graph as JSON values."""

    def device(it: Device) -> dict[str, Any]:
        fields = {**it._asdict(), "local_cores": idset.encode(it.local_cores)}
        return {
            key: list(value) if isinstance(value, tuple) else value
            for key, value in fields.items()
            if value != Device._field_defaults.get(key)
        }

    return {
        "cores": [[idset.encode(core.cpus), *core[1:]] for core in graph.cores],
        "numa": [[node.os_index, node.bytes, idset.encode(node.cores)] for node in graph.numa],
        "distances": [list(entry) for entry in graph.distances],
        "gpus": [device(gpu) for gpu in graph.gpus],
        "links": [list(entry) for entry in graph.links],
        "devices": [device(other) for other in graph.devices],
        **({"visible": list(graph.visible)} if graph.visible else {}),
    }


def decode(document: dict[str, Any]) -> Graph:
    """Read a graph from the JSON values that `encode` makes. Unknown keys are ignored."""

    def device(fields: dict[str, Any]) -> Device:
        known: dict[str, Any] = {
            key: tuple(value) if isinstance(value, list) else value
            for key, value in fields.items()
            if key in Device._fields
        }
        return Device(**{**known, "local_cores": idset.decode(fields["local_cores"])})

    try:
        return Graph(
            tuple(Core(idset.decode(core[0]), *core[1:4]) for core in document["cores"]),
            tuple(Numa(node[0], node[1], idset.decode(node[2])) for node in document["numa"]),
            tuple((a, b, value) for a, b, value in document["distances"]),
            tuple(map(device, document["gpus"])),
            tuple((a, b, value) for a, b, value in document["links"]),
            tuple(map(device, document["devices"])),
            tuple(map(str, document.get("visible", ()))),
        )
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise InputError(f"bad topology record: {error}") from None


def trees(scheduling: dict[str, Any]) -> list[tuple[int, Graph]]:
    """The ranks and the graph of each RFC 49 tree in R's `scheduling` object."""
    entries = scheduling.get("children")
    if not isinstance(entries, list):
        return []
    try:
        return [(idset.decode(entry["ranks"]), _from_tree(entry["topo"])) for entry in entries]
    except (KeyError, TypeError, AttributeError, OverflowError, ValueError) as error:
        raise InputError(f"bad RFC 49 topology in R: {error}") from None


def _from_tree(tree: dict[str, Any]) -> Graph:
    """The graph of an RFC 49 tree.

    A socket that holds cores but no `numa` level counts as one NUMA node.
    """
    cores: dict[int, Core] = {}
    numa: list[Numa] = []
    gpus: list[Device] = []
    packages = 0

    def walk(vertex: dict[str, Any], kind: str, place: Core, depth: int) -> int:
        nonlocal packages
        if depth > MAX_TREE_DEPTH:
            raise InputError(f"nested more than {MAX_TREE_DEPTH} deep")
        if kind == "socket":
            place, packages = place._replace(package=packages), packages + 1
        own = idset.decode(vertex.get("cores", ""))
        if own >> MAX_CORES:
            raise InputError(f"more than {MAX_CORES} cores")
        is_node = kind == "numa" or bool(own and place.numa == NO_NUMA and "numa" not in vertex)
        if is_node:
            place = place._replace(numa=len(numa))
            numa.append(Numa(len(numa), int(float(vertex.get("memory", 0)) * (1 << 30)), 0))
        cores.update(dict.fromkeys(idset.members(own), place))
        for key, children in vertex.items():
            if isinstance(children, list) and key != "storage":
                for child in children:
                    own |= walk(child, key, place, depth + 1)
        if is_node:
            numa[place.numa] = numa[place.numa]._replace(cores=own)
        ids = idset.decode(vertex.get("gpus", ""), below=MAX_CORES)
        gpus.extend(Device("gpu", (), own, id=gpu) for gpu in idset.members(ids))
        return own

    size = walk(tree, "node", Core(0), 0).bit_length()
    return Graph(
        tuple(cores.get(n, Core(0)) for n in range(size)),
        tuple(numa),
        gpus=tuple(sorted(gpus, key=lambda gpu: gpu.id)),
    )
