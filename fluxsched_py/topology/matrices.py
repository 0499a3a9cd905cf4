"""The matrices of hwloc XML: NUMA distances and GPU links."""

from __future__ import annotations

from xml.etree.ElementTree import Element

from rlite.errors import InputError

MAX_DISTANCE = 65535

_LATENCY = 4
_LINK_MATRICES = ("NVLinkBandwidth", "XGMIBandwidth")

Entries = tuple[tuple[int, int, int], ...]


def _words(matrix: Element, tag: str) -> list[str]:
    return [word for element in matrix.iterfind(tag) for word in (element.text or "").split()]


def _rows(values: list[int], size: int) -> list[list[int]]:
    if len(values) != size * size or min(values, default=0) < 0:
        raise InputError(f"hwloc XML has a bad matrix: {len(values)} values for {size} objects")
    return [values[n * size : (n + 1) * size] for n in range(size)]


def numa_distances(root: Element, nodes: list[int]) -> Entries:
    """Distances among `nodes`, which are OS indexes in tree order; none unless all are known."""
    ids: list[int] = []
    values: list[int] = []
    for matrix in root.iter("distances2"):
        # A matrix converted from version 1 has no name, so go by its kind.
        if matrix.get("type") == "NUMANode" and int(matrix.get("kind", "0")) & _LATENCY:
            ids = [int(word) for word in _words(matrix, "indexes")]
            values = [int(word) for word in _words(matrix, "u64values")]
            break
    for matrix in root.iter("distances"):
        if not ids and int(matrix.get("nbobjs", "0")) == len(nodes):
            base = float(matrix.get("latency_base", "1"))
            latencies = [base * float(e.get("value", "")) for e in matrix.iterfind("latency")]
            # Some files hold ratios, in which local is 1.
            scale = 10 if min(latencies, default=10) < 2 else 1
            ids, values = nodes, [round(scale * latency) for latency in latencies]
    rows, known = _rows(values, len(ids)), set(nodes)
    if max(values, default=0) > MAX_DISTANCE:
        raise InputError(f"hwloc XML has a NUMA distance over {MAX_DISTANCE}")
    if not known <= set(ids):
        return ()
    entries = ((a, b, value) for a, row in zip(ids, rows) for b, value in zip(ids, row))
    return tuple(sorted(entry for entry in entries if entry[0] in known and entry[1] in known))


def gpu_links(root: Element, gpu_of_object: dict[str, int], switches: set[str]) -> Entries:
    """GPU-to-GPU bandwidth: direct links, plus what both ends have to the switches."""
    links = {}
    for matrix in (*root.iter("distances2"), *root.iter("distances2hetero")):
        if matrix.get("name") not in _LINK_MATRICES:
            continue
        objects = [word.rpartition(":")[2] for word in _words(matrix, "indexes")]
        rows = _rows([int(word) for word in _words(matrix, "u64values")], len(objects))
        gpus = [(n, gpu_of_object[key]) for n, key in enumerate(objects) if key in gpu_of_object]
        hubs = [n for n, key in enumerate(objects) if key in switches]
        to_hubs = {i: sum(rows[i][n] for n in hubs) for i, _ in gpus}
        from_hubs = {j: sum(rows[n][j] for n in hubs) for j, _ in gpus}
        for i, source in gpus:
            for j, target in gpus:
                switched = min(to_hubs[i], from_hubs[j])
                if source != target and rows[i][j] + switched:
                    links[source, target] = rows[i][j] + switched
    return tuple(sorted((a, b, value) for (a, b), value in links.items()))
