"""An engine for an imagined cluster."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import NamedTuple, Union

from fluxsched_py.config import Config
from fluxsched_py.engine import Engine, Inventory, Machine
from fluxsched_py.network.levels import Network
from fluxsched_py.sim import network_files
from fluxsched_py.sim.network_files import NetworkFiles
from fluxsched_py.topology import files, models, reconcile
from fluxsched_py.topology.devices import MAX_GPUS
from fluxsched_py.topology.graph import Graph
from rlite import idset
from rlite.errors import InputError
from rlite.rset import Group, ResourceSet

MAX_NODES = 1 << 20


class NodeGroup(NamedTuple):
    """A group of like nodes.

    What is left out follows from the graph, or from the group's place in a list.
    """

    graph: Graph
    number: int
    hosts: Sequence[str] = ()
    ranks: int = 0
    properties: tuple[str, ...] = ()
    cores: int | None = None  # the ids in R
    gpus: int | None = None
    numbered: bool = False  # as in `Machine`

    @property
    def ids(self) -> tuple[int, int]:
        """The cores and the GPUs that each node has in R."""
        cores = (1 << len(self.graph.cores)) - 1 if self.cores is None else self.cores
        return cores, idset.of(self.graph.gpu) if self.gpus is None else self.gpus

    def with_ids(self, cores: int | None, gpus: int | None) -> NodeGroup:
        """The group with these ids in R, which may name GPUs that hwloc sees only on the bus."""
        if problem := self.graph.disagreement(cores or 0, 0):
            raise InputError(problem)
        group = self._replace(cores=cores, gpus=gpus)
        if gpus and self.graph.disagreement(0, gpus):
            if gpus >> MAX_GPUS:
                raise InputError(f"a node may have at most {MAX_GPUS} GPUs")
            graph, _ = reconcile.with_gpus_of_r(self.graph, gpus, "pci", False)
            return group._replace(graph=graph, numbered=True)
        return group


Nodes = Sequence[Union[NodeGroup, tuple[Graph, int]]]


class Cluster(NamedTuple):
    """Nodes with their ranks and hosts, and the network between them."""

    resources: ResourceSet
    machines: list[Machine]  # one for each group of `resources`
    network: Network

    def inventory(self, config: Config) -> Inventory:
        """An inventory of the cluster in which all nodes are up."""
        inventory = Inventory(self.resources, config)
        inventory.set_network(self.network)
        for group, machine in zip(self.resources.groups, self.machines):
            inventory.set_machine(group.ranks, machine)
        inventory.set_up(self.resources.ranks, True)
        return inventory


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


def assemble(nodes: Nodes, wiring: NetworkFiles) -> Cluster:
    """Make a cluster of groups of nodes.

    Nodes with no names take those of the network's files, or else node0, node1 and so on.
    """
    groups = [NodeGroup(*entry) for entry in nodes]
    total = sum(group.number for group in groups)
    if total > MAX_NODES:
        raise InputError(f"{total} nodes are more than the limit of {MAX_NODES}")
    named = {host for group in groups for host in group.hosts}
    spare = (host for host in wiring.names_for(total) if host not in named)
    resources, taken = ResourceSet(), 0
    for group in groups:
        ranks = group.ranks or (1 << group.number) - 1 << taken.bit_length()
        if ranks & taken:
            raise InputError(f"rank {idset.first(ranks & taken)} is in two groups of nodes")
        taken |= ranks
        resources.groups.append(Group(ranks, *group.ids))
        resources.hosts.update(zip(idset.members(ranks), group.hosts or spare))
        for name in group.properties:
            resources.properties[name] = resources.properties.get(name, 0) | ranks
    resources.hosts = dict(sorted(resources.hosts.items()))
    network = wiring.network(resources.hosts) if wiring.layouts else Network()
    return Cluster(resources, [Machine(group.graph, group.numbered) for group in groups], network)


def inventory_of(nodes: Nodes, config: Config, wiring: NetworkFiles | None = None) -> Inventory:
    """An inventory of these nodes.

    The config's network files are read, unless the caller has done that and gives them as `wiring`.
    """
    return assemble(nodes, wiring or network_files.read(config.network)).inventory(config)


def engine_for(nodes: Nodes, config: Config, wiring: NetworkFiles | None = None) -> Engine:
    """An engine for these nodes that writes no annotations."""
    return Engine(inventory_of(nodes, config, wiring), annotate=False)
