"""An engine for an imagined cluster."""

from __future__ import annotations

import os
from collections.abc import Sequence

from fluxsched_py.config import Config
from fluxsched_py.engine.core import Engine
from fluxsched_py.engine.model.site import Machine
from fluxsched_py.topology import files, models
from fluxsched_py.topology.graph import Graph
from rlite import idset
from rlite.errors import InputError
from rlite.rset import Group, ResourceSet

MAX_NODES = 1 << 20

Nodes = Sequence[tuple[Graph, int]]


def machine(name: str, folder: str = "") -> Graph:
    """A built-in model, or else the machine in an hwloc XML file."""
    path = os.path.join(folder, name)
    if name in models.MODELS and not os.path.isfile(path):
        return models.graph(name)
    if name != "-" and not os.path.exists(path):
        raise InputError(
            f"{path}: no such file; the built-in models are {', '.join(models.MODELS)}"
        )
    return files.read_graph("/dev/stdin" if name == "-" else path, pipes=True)


def engine_for(nodes: Nodes, config: Config) -> Engine:
    """Hosts are node0, node1 and so on, and all are up."""
    total = sum(number for _, number in nodes)
    if total > MAX_NODES:
        raise InputError(f"{total} nodes are more than the limit of {MAX_NODES}")
    groups, first = [], 0
    for graph, number in nodes:
        ranks = (1 << number) - 1 << first
        groups.append(Group(ranks, (1 << len(graph.cores)) - 1, idset.of(graph.gpu)))
        first += number
    resources = ResourceSet(groups, {rank: f"node{rank}" for rank in range(total)})
    engine = Engine(resources, config, annotate=False)
    for group, (graph, _) in zip(groups, nodes):
        engine.cluster.set_machine(group.ranks, Machine(graph))
    engine.cluster.set_up(resources.ranks, True)
    engine.sync()
    return engine
