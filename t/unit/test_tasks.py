"""Dividing what a job holds among its tasks, against Flux's ascending order."""

import random
from dataclasses import replace

import pytest
from rig import machine
from support import every_machine, graph_of

from fluxsched_py.engine.model.node_type import NodeType, NodeTypeKey
from fluxsched_py.engine.node import tasks
from rlite import idset


def distances(graph, cores, gpus):
    homes = [graph.home(graph.gpu[gpu].local_cores) for gpu in gpus]
    return [
        min(graph.distance(graph.cores[c].numa, n) for n in home) for c in cores for home in homes
    ]


def check(graph, ntasks):
    size, ngpus = len(graph.cores), len(graph.gpus)
    node_type = NodeType(NodeTypeKey(graph, (1 << size) - 1, idset.of(graph.gpu)))
    slots = tasks.beside_gpus(node_type, node_type.cores, node_type.gpus, ntasks)
    assert sorted(core for slot in slots for core in idset.members(slot.cores)) == [*range(size)]
    used = [gpu for slot in slots for gpu in idset.members(slot.gpus)]
    each, visible = ngpus // ntasks, tasks.by_number(node_type, node_type.gpus)
    if each:
        assert len(set(used)) == len(used) == each * ntasks
    else:
        assert used == [visible[n % ngpus] for n in range(ntasks)]
    for n, slot in enumerate(slots):
        stock = range(n * size // ntasks, (n + 1) * size // ntasks)
        assert idset.count(slot.cores) == len(stock)
        if each:
            ours = distances(graph, idset.members(slot.cores), idset.members(slot.gpus))
            assert sum(ours) <= sum(distances(graph, stock, visible[n * each : (n + 1) * each]))
    return slots


@every_machine
def test_every_count_on_whole_machines(name):
    graph = graph_of(name).in_bus_order()
    if not graph.gpus:  # any machine will do, once it has GPUs
        graph = replace(graph, gpus=machine([1], gpus=[0, 0]).gpus)
    for ntasks in [*range(1, min(len(graph.gpus) + 4, len(graph.cores))), len(graph.cores)]:
        check(graph, ntasks)


@pytest.mark.parametrize("seed", range(100))
def test_random_machines(seed):
    rng = random.Random(seed)
    nodes = range(rng.randint(1, 6))
    far = [[10 if a == b else rng.choice([12, 20, 32]) for a in nodes] for b in nodes]
    graph = machine(
        [rng.randint(1, 6) for _ in nodes], rng.choices(nodes, k=rng.randint(1, 6)), far
    )
    check(graph, rng.randint(1, len(graph.cores)))


def test_gpus_that_share_a_numa_node_share_its_cores():
    slots = check(machine([4] * 4, gpus=[3, 3]), 4)
    assert [idset.count(slot.cores & 0xF000) for slot in slots] == [2, 2, 0, 0]


def test_a_task_that_ascending_order_suits_keeps_its_cores():
    assert [slot.cores for slot in check(machine([4, 4], gpus=[0, 0]), 2)] == [0x0F, 0xF0]
