"""The graph of a whole hwloc file against the truth about its machine.

For a real machine that is what libhwloc reads, and for a made one what it was written from.
"""

import pytest
from support import REAL, TRUTH, case, every_machine, graph_of, needs_machines, truth_of

from fluxsched_py.topology import codec
from rlite.idset import members


@needs_machines
def test_no_real_machine_is_left_out():
    assert sorted(TRUTH) == REAL


def pairs(table):
    rows = zip(table["ids"], table["matrix"]) if table else ()
    return {(a, b): value for a, row in rows for b, value in zip(table["ids"], row)}


@every_machine
def test_cores_and_numa(name):
    graph, truth = graph_of(name), truth_of(name)
    assert [(members(c.cpus), c.numa, c.package, c.l3) for c in graph.cores] == [
        (
            c["cpus"],
            (c["numa"] or [-1])[0],
            -1 if c["package"] is None else c["package"],
            -1 if c["l3"] is None else c["l3"],
        )
        for c in truth["cores"]
    ]
    assert sorted((n.os_index, n.bytes, members(n.cores)) for n in graph.numa) == sorted(
        (n["os_index"], n["bytes"], n["cores"]) for n in truth["numa"]
    )
    assert {(a, b): value for a, b, value in graph.distances} == pairs(truth["distances"])


@every_machine
def test_devices(name):
    graph, truth = graph_of(name), truth_of(name)
    assert [(g.id, list(g.names), g.pci, members(g.local_cores), g.memory) for g in graph.gpus] == [
        (g["id"], g["names"], g["pci"], g["local_cores"], g["memory_bytes"] or 0)
        for g in truth["gpus"]
    ]
    models = {g["pci"]: g["model"] for g in reversed(truth["gpus"])}
    assert [g.model for g in graph.gpus] == [models[g["pci"]] or "" for g in truth["gpus"]]
    nics = [d for d in graph.devices if d.kind == "nic"]
    assert [(list(n.names), n.pci or None, members(n.local_cores)) for n in nics] == [
        (n["names"], n["pci"], n["local_cores"]) for n in truth["nics"]
    ]


# truth.json shows zeros for direct NVLinks. These are the values that `lstopo --distances` prints.
ALL_PAIRS = {(a, b): 150000 for a in range(4) for b in range(4) if a != b}
DIRECT_NVLINKS = {
    "power8": dict.fromkeys([(0, 1), (1, 0), (2, 3), (3, 2)], 40000),
    "ipa-h100": ALL_PAIRS,
    "turin-h200": ALL_PAIRS,
}


@every_machine
def test_links(name):
    stored = pairs(truth_of(name)["gpu_links"])
    expected = {(a, b): value for (a, b), value in stored.items() if value and a != b}
    links = {(a, b): value for a, b, value in graph_of(name).links}
    assert links == DIRECT_NVLINKS.get(name, expected)


@every_machine
def test_codec_round_trip(name):
    graph = graph_of(name)
    assert codec.decode(codec.encode(graph)) == graph


@pytest.mark.parametrize(
    ("name", "tree_ids"),
    [
        case("made-nvidia", [1, 0, 3, 2]),
        case("made-amd", [4, 5, 6, 7, 2, 3, 0, 1]),
        case("ipa-h100", [1, 0, 3, 2]),
        case("tioga", [6, 7, 2, 3, 0, 1, 4, 5]),
        case("corona", [3, 2, 0, 1, 7, 6, 4, 5]),
        case("corona-dup", [3, 2, 0, 1, 7, 6, 4, 5]),
    ],
)
def test_ids_are_in_the_order_of_the_runtime(name, tree_ids):
    graph = graph_of(name)
    assert [gpu.pci for gpu in graph.in_bus_order().gpus] == [graph.gpu[n].pci for n in tree_ids]


@pytest.mark.parametrize(
    ("name", "nics"),
    [
        case("made-nvidia", ["mlx5_0", "mlx5_0", "mlx5_1", "mlx5_1"]),
        case("made-amd", ["cxi0", "cxi0", "cxi1", "cxi1", "cxi2", "cxi2", "cxi3", "cxi3"]),
        case("made-power-v1", ["mlx5_0", "mlx5_0", "mlx5_1", "mlx5_1"]),
        case("tioga", ["cxi0", "cxi0", "cxi1", "cxi1", "cxi2", "cxi2", "cxi3", "cxi3"]),
        case("corona", ["mlx5_0"] * 8),
        case("ipa-h100", ["mlx5_0"] * 4),
        case("turin-h200", ["mlx5_4", "mlx5_4", "mlx5_4", "mlx5_5"]),
    ],
)
def test_nearest_nic_is_on_the_fabric(name, nics):
    graph = graph_of(name).in_bus_order()
    assert [graph.nearest_nic(0, 1 << gpu.id).fabric for gpu in graph.gpus] == nics
