"""An engine for an imagined cluster."""

from __future__ import annotations

import os
from collections.abc import Sequence

from fluxsched_py.config import Config
from fluxsched_py.engine import Engine, Inventory, Machine
from fluxsched_py.sim import network_files
from fluxsched_py.sim.network_files import NetworkFiles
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


def inventory_of(nodes: Nodes, config: Config, wiring: NetworkFiles | None = None) -> Inventory:
    """All are up. Hosts are those of the network's files, or else node0, node1 and so on.

    The config's files are read, unless the caller has done that and gives them as `wiring`.
    """
    total = sum(number for _, number in nodes)
    if total > MAX_NODES:
        raise InputError(f"{total} nodes are more than the limit of {MAX_NODES}")
    groups, first = [], 0
    for graph, number in nodes:
        ranks = (1 << number) - 1 << first
        groups.append(Group(ranks, (1 << len(graph.cores)) - 1, idset.of(graph.gpu)))
        first += number
    wiring = wiring or network_files.read(config.network)
    resources = ResourceSet(groups, dict(enumerate(wiring.names_for(total))))
    inventory = Inventory(resources, config)
    if wiring.layouts:
        inventory.set_network(wiring.network(inventory.hosts))
    for group, (graph, _) in zip(groups, nodes):
        inventory.set_machine(group.ranks, Machine(graph))
    inventory.set_up(resources.ranks, True)
    return inventory


def engine_for(nodes: Nodes, config: Config, wiring: NetworkFiles | None = None) -> Engine:
    """An engine for these nodes that writes no annotations."""
    return Engine(inventory_of(nodes, config, wiring), annotate=False)
