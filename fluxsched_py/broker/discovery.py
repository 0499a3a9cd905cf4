"""Find each rank's topology. The first source that knows a rank wins:

files in the config, the enclosing instance's grant, the file that fake resources were made
from, `resource.topo-get`, and RFC 49 trees in R. A rank that none of them knows is flat.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from typing import Any

from fluxsched_py.broker.nesting import Parent
from fluxsched_py.config import Config
from fluxsched_py.engine.model.site import Machine
from fluxsched_py.engine.state.cluster import Cluster
from fluxsched_py.topology import codec, files, hwloc, xmltree
from fluxsched_py.topology.graph import Graph, flat
from rlite import idset
from rlite.errors import InputError

IN_FLIGHT = 16
TIMEOUT = 15.0


class Discovery:
    """Feeds the cluster with machines."""

    def __init__(
        self,
        handle: Any,
        cluster: Cluster,
        parent: Parent | None,
        log: Any,
        changed: Callable[[], None],
    ) -> None:
        self.handle, self.cluster, self.parent, self.log = handle, cluster, parent, log
        self._changed = changed
        self._settled = 0  # ranks that need not be asked
        self._queue: deque[int] = deque()
        self._asking: set[int] = set()
        self._in_flight = 0
        self._graphs: dict[bytes, Graph | InputError] = {}
        self._cuts: dict[tuple[Graph, int, int], Graph] = {}
        self.problems: dict[str, int] = {}  # the ranks that each one left without topology
        self._trees: list[tuple[int, Graph]] = []
        try:
            # A nested instance has its parent's trees, with the parent's ranks and cores.
            self._trees = [] if parent else codec.trees(cluster.resources.scheduling)
        except InputError as error:
            log.warning(f"{error}; ignoring it")

    @property
    def busy(self) -> bool:
        """Whether some rank that is up has yet to give its first answer."""
        return bool(self._asking) and bool(self.cluster.unknown & self.cluster.up)

    def configure(self, config: Config, fake: dict[str, Any] | None) -> None:
        """Apply the sources that need no RPC."""
        cluster, before = self.cluster, self._settled
        self._settled = 0
        for hosts, path in () if self.parent and self.parent.record else config.topology:
            ranks = cluster.ranks_of(hosts) & cluster.ranks & ~self._settled
            if ranks:
                self._settle(ranks, self._from_file(ranks, path))
        for ranks, machine in self.parent.machines if self.parent else ():
            self._settle(ranks, machine)
        if fake and cluster.ranks & ~self._settled:
            ranks, path = cluster.ranks & ~self._settled, str(fake.get("hwloc-xml-path", ""))
            if path:
                self._settle(ranks, self._from_file(ranks, path))
            else:
                self._last_resort(ranks, "fake resources without an XML file")
                self._settled |= ranks
        self.came_up(before & cluster.up)

    def _settle(self, ranks: int, machine: Machine | None) -> None:
        self.cluster.set_machine(ranks & ~self._settled, machine)
        self._settled |= ranks

    def _from_file(self, ranks: int, path: str) -> Machine | None:
        try:
            return Machine(files.read_graph(path))
        except InputError as error:
            self._complain(ranks, str(error))
            return None

    def came_up(self, ranks: int) -> None:
        """Ask ranks that have come up. One that was away may have been rebuilt."""
        for rank in idset.members(ranks & self.cluster.ranks & ~self._settled):
            if rank not in self._asking:
                self._asking.add(rank)
                self._queue.append(rank)
        while self._queue and self._in_flight < IN_FLIGHT:
            self._in_flight += 1
            self._ask(self._queue.popleft(), self.parent)

    def _ask(self, rank: int, parent: Parent | None) -> None:
        """A child's own XML is cut to its CPU binding, so its parent's is preferred."""
        handle, target = (parent.handle, parent.ranks[rank]) if parent else (self.handle, rank)
        handle.rpc("resource.topo-get", nodeid=target).then(
            self._answered, rank, parent, timeout=TIMEOUT
        )

    def _answered(self, future: Any, rank: int, parent: Parent | None) -> None:
        try:
            if not future.is_ready():
                raise OSError(f"no answer in {TIMEOUT:g} s")
            machine = self._machine(rank, self._graph(future.get_str() or ""), parent)
            if not self._settled >> rank & 1:
                self.cluster.set_machine(1 << rank, machine)
        except (OSError, ValueError) as error:
            if parent:
                self._ask(rank, None)
                return
            if self.cluster.unknown >> rank & 1:
                self._last_resort(1 << rank, f"resource.topo-get: {error}")
        finally:
            future.stop()
            future.cb_handle = None  # it refers to the future, and would keep the XML alive
        self._asking.discard(rank)
        self._in_flight -= 1
        self.came_up(0)
        self._changed()

    def _graph(self, text: str) -> Graph:
        key = xmltree.fingerprint(text[: xmltree.MAX_BYTES + 1])
        if key not in self._graphs:
            try:
                self._graphs[key] = hwloc.read(text)
            except InputError as error:
                self._graphs[key] = error
        found = self._graphs[key]
        if isinstance(found, InputError):
            raise InputError(str(found))
        return found

    def _machine(self, rank: int, graph: Graph, parent: Parent | None) -> Machine:
        inherited = self.parent.inherited.get(rank) if self.parent else None
        if parent:
            key = (graph, *parent.ids[parent.ranks[rank]])
            if key not in self._cuts:
                problem = graph.disagreement(*key[1:])
                if problem:
                    raise InputError(problem)
                whole = graph.in_bus_order() if self.cluster.config.gpu_order == "pci" else graph
                self._cuts[key] = whole.cut(*key[1:])
            return Machine(self._cuts[key], True, inherited)
        _, cores, gpus = next(g for g in self.cluster.resources.groups if g.ranks >> rank & 1)
        tree = next((tree for ranks, tree in self._trees if ranks >> rank & 1), None)
        if not tree or not graph.disagreement(cores, gpus):
            return Machine(graph, False, inherited)
        if graph.disagreement(cores, 0):
            return Machine(tree, numbered=True)
        # hwloc has only missed GPUs. It still knows the CPU numbers, distances and NICs.
        return Machine(graph.with_gpus(tree.gpus), numbered=True)

    def _last_resort(self, ranks: int, reason: str) -> None:
        for members, graph in self._trees:
            self.cluster.set_machine(ranks & members, Machine(graph, numbered=True))
            ranks &= ~members
        self._complain(ranks, reason)
        self.cluster.set_machine(ranks, None)
        for members, cores, gpus in self.cluster.resources.groups if self.parent else ():
            for rank in idset.members(members & ranks):
                grant = self.parent and self.parent.inherited.get(rank)
                self.cluster.set_machine(1 << rank, Machine(flat(cores, gpus), True, grant or None))

    def _complain(self, ranks: int, reason: str) -> None:
        if ranks and reason not in self.problems:
            self.log.warning(f"rank {idset.encode(ranks)}: {reason}; scheduling without topology")
        if ranks:
            self.problems[reason] = self.problems.get(reason, 0) | ranks
