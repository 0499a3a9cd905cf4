"""An instance's nodes, network and outages, as the keys of a workload."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from fluxsched_py.broker import containment
from fluxsched_py.cli.commands.export import drains, failures
from fluxsched_py.cli.instance.failures import listed as failures_of
from fluxsched_py.cli.instance.live import Instance
from fluxsched_py.config import Config
from fluxsched_py.engine import Inventory
from fluxsched_py.network import assembly
from fluxsched_py.network.layout import some_of
from fluxsched_py.steps import finish
from fluxsched_py.topology import codec, devices, files, hwloc, reconcile, xmltree
from fluxsched_py.topology.graph import Graph, flat
from fluxsched_py.values import Json
from rlite import hostlist, idset, rset
from rlite.errors import InputError

_RANKS_AT_ONCE = 32  # each answer may be megabytes


class Nodes:
    """Reads an instance's nodes.

    If sched-topo is loaded, it is asked. Otherwise the sources that it would read are read here.
    """

    def __init__(
        self, instance: Instance, tables: Json, config: Config, ours: Json | None, notes: list[str]
    ) -> None:
        self._instance, self._tables, self._config = instance, tables, config
        self._ours, self._notes = ours, notes  # sched-topo's status, and warnings to add to
        self._status = instance.call("resource.status")
        self._inventory = Inventory(rset.decode(self._status["R"]), config)
        self._inventory.shrink(idset.decode(self._status["exclude"]))

    @property
    def hosts(self) -> dict[int, str]:
        """The host of each rank."""
        return self._inventory.hosts

    def cluster(self) -> Json:
        """The workload's keys `cluster` and `machines`."""
        names: dict[Graph, str] = {}
        groups = []
        graphs = self._of_scheduler(self._ours) if self._ours else self._of_sources()
        for group, graph in self._with_stand_ins(graphs):
            name = names.setdefault(graph, f"machine{len(names) + 1}")
            for ranks, properties in self._by_properties(group.ranks):
                groups.append(
                    {
                        "machine": name,
                        "hosts": hostlist.compress(self.hosts[r] for r in idset.members(ranks)),
                        "ranks": idset.encode(ranks),
                        "cores": idset.encode(group.cores),
                        "gpus": idset.encode(group.gpus),
                        **({"properties": properties} if properties else {}),
                    }
                )
        groups.sort(key=lambda group: idset.ranges(group["ranks"])[0])
        return {"cluster": groups, "machines": {n: codec.encode(g) for g, n in names.items()}}

    def network(self) -> Json | None:
        """The workload's key `network`, if the instance has a network."""
        if self._ours:
            found = self._instance.scheduler("network")
            levels, groups = found["levels"], [(g["path"], g["ranks"]) for g in found["groups"]]
        else:
            known = self._inventory
            nodes = assembly.Nodes(known.hosts, known.ranks_of_host, known.properties)
            try:
                descriptions = finish(assembly.read(self._config.network))
            except InputError as error:
                self._notes.append(f"the network is left out: {error}")
                return None
            network, _ = finish(assembly.network(descriptions, nodes))
            levels = list(network.levels)
            groups = [(list(path), idset.encode(ranks)) for path, ranks in network.groups]
        listed = [{"path": path, "ranks": ranks} for path, ranks in groups if any(path) and ranks]
        return {"levels": levels, "groups": listed} if levels else None

    def outages(self, began: float, casualties: list[failures.Casualty]) -> Json:
        """The workload's keys `drained`, `failures` and `repairs`."""
        try:
            recorded = failures_of(self._instance) if self._ours else []
        except InputError as error:
            self._notes.append(f"the nodes' failures are left out: {error}")
            recorded = []
        present = self._inventory.ranks
        return failures.saved(
            [it for it in recorded if present >> it.rank & 1],
            [it._replace(ranks=it.ranks & present) for it in casualties],
            self._drained(began),
            began,
        )

    def _drained(self, began: float) -> list[Json]:
        """What is drained now and since when, and the drains of nodes that are over."""
        found = []
        for ranks, drain in self._status["drain"].items():
            if present := idset.decode(ranks) & self._inventory.ranks:
                found.append({"hosts": idset.encode(present), "start": drain["timestamp"]})
        for drain in self._ours["drained"] if self._ours else ():
            if self.hosts.get(drain["rank"]) == drain["host"]:
                device = f"{drain['type']}:{drain['name']}"
                found.append(
                    {"hosts": str(drain["rank"]), "device": device, "start": drain["time"]}
                )
        present_hosts = {rank: self.hosts[rank] for rank in idset.members(self._inventory.ranks)}
        return [
            *({**entry, "start": round(max(0, entry["start"] - began), 3)} for entry in found),
            *drains.past(drains.events(self._instance), present_hosts, began),
        ]

    def _of_scheduler(self, status: Json) -> dict[Graph, int]:
        graphs: dict[Graph, int] = {}
        for group in status["groups"]:
            if ranks := idset.decode(group["ranks"]) & ~idset.decode(status["undiscovered"]):
                node = self._instance.scheduler("node", {"target": str(idset.first(ranks))})
                graph = codec.decode(node["graph"])
                graphs[graph] = graphs.get(graph, 0) | ranks
        return graphs

    def _of_sources(self) -> dict[Graph, int]:
        """The ranks of each graph, found without sched-topo.

        Files come first, since they also stand for the ranks that are down.
        """
        known, contained = self._inventory, containment.is_on(self._tables)
        paths = [(known.ranks_of(hosts), path) for hosts, path in self._config.topology]
        fake = self._tables.get("fake-resources")
        if fake and fake.get("hwloc-xml-path"):
            paths.append((known.ranks, fake["hwloc-xml-path"]))
        read, rest = [], known.ranks
        for ranks, path in paths:
            try:
                read.append((files.read_graph(path), ranks & rest))
                rest &= ~ranks
            except InputError as error:
                self._notes.append(f"a topology file is not used: {error}")
        if not fake:
            read += self._asked(rest & idset.decode(self._status["online"]))
        graphs: dict[Graph, int] = {}
        order = "hwloc" if contained else self._config.gpu_order
        for graph, ranks in read:
            for group in known.resources.groups:
                if ranks & group.ranks and not graph.disagreement(group.cores, 0):
                    fitted, _ = reconcile.with_gpus_of_r(graph, group.gpus, order, contained)
                    graphs[fitted] = graphs.get(fitted, 0) | ranks & group.ranks
        return graphs

    def _asked(self, ranks: int) -> list[tuple[Graph, int]]:
        """Ask brokers for their hwloc XML, and return each graph with its ranks.

        Like ranks are many, so their XML is parsed once.
        """
        alike: dict[object, tuple[str, list[int]]] = {}
        members = idset.members(ranks)
        for first in range(0, len(members), _RANKS_AT_ONCE):
            some = members[first : first + _RANKS_AT_ONCE]
            for rank, (text, _) in zip(some, self._instance.texts("resource.topo-get", some)):
                if text:
                    key = xmltree.fingerprint(text), devices.port_states(text)
                    alike.setdefault(key, (text, []))[1].append(rank)
        found = []
        for text, same in alike.values():
            with contextlib.suppress(InputError):  # they get stand-ins, with a warning
                found.append((hwloc.read(text), idset.of(same)))
        return found

    def _with_stand_ins(self, graphs: dict[Graph, int]) -> Iterator[tuple[rset.Group, Graph]]:
        """Give every rank a graph.

        A rank that told nothing is taken to be like another with the same ids in R.
        """
        for group in self._inventory.resources.groups:
            ranks = group.ranks & self._inventory.ranks
            own = {graph: held & ranks for graph, held in graphs.items() if held & ranks}
            if silent := ranks & ~sum(own.values()):
                fate = "like that of their peers" if own else "as one NUMA node"
                hosts = some_of(self.hosts[rank] for rank in idset.members(silent))
                self._notes.append(f"the topology of {hosts} is not known, and is saved {fate}")
                stand_in = next(iter(own), None) or flat(group.cores, group.gpus)
                own[stand_in] = own.get(stand_in, 0) | silent
            for graph, held in own.items():
                yield rset.Group(held, group.cores, group.gpus & ~graph.shut_gpus), graph

    def _by_properties(self, ranks: int) -> list[tuple[int, list[str]]]:
        of_rank: dict[int, list[str]] = {rank: [] for rank in idset.members(ranks)}
        for name, holders in sorted(self._inventory.properties.items()):
            for rank in idset.members(holders & ranks):
                of_rank[rank].append(name)
        alike: dict[tuple[str, ...], list[int]] = {}
        for rank, names in of_rank.items():
            alike.setdefault(tuple(names), []).append(rank)
        return [(idset.of(members), list(names)) for names, members in alike.items()]
