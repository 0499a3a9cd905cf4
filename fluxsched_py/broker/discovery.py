"""Read topology files and ask ranks about themselves, and tell the inventory what comes of it."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from fluxsched_py.broker import futures
from fluxsched_py.broker.nesting import Parent
from fluxsched_py.broker.shell_plugins import ShellPlugins
from fluxsched_py.broker.sources import Answer, GpuRules, Reading, Sources, machine_of
from fluxsched_py.broker.tasks import Work
from fluxsched_py.broker.topology_files import TopologyFiles
from fluxsched_py.config import Config
from fluxsched_py.engine import Inventory, Machine
from fluxsched_py.topology import codec, devices, hwloc, uuids, visible, xmltree
from fluxsched_py.topology.graph import Graph
from rlite import idset
from rlite.errors import InputError

IN_FLIGHT = 16

T = TypeVar("T")


class Discovery:
    """Feeds the inventory with machines. Each dict of sources gives the ranks that each is for."""

    def __init__(
        self,
        handle: Any,
        inventory: Inventory,
        parent: Parent | None,
        log: Any,
        changed: Callable[[], None],
    ) -> None:
        self.handle, self.inventory, self.parent, self.log = handle, inventory, parent, log
        self._changed = changed
        self._rules = GpuRules("pci", False, False)
        self._grants = parent.grants if parent else {}
        self._config, self._fake_path = inventory.config, ""
        self._topologies = TopologyFiles(handle, self._on_files)
        self._files: dict[Reading, int] = {}
        self._unread = 0  # ranks whose file has not answered; what they say themselves holds
        self._answers: dict[Answer, int] = {}
        self._trees: dict[Graph, int] = {}
        self._settled = 0  # ranks that need not be asked
        self._queue: deque[int] = deque()
        self._asking: set[int] = set()  # queued or in flight
        self._in_flight = 0
        self._plugins = ShellPlugins(handle, self._on_plugins)
        self._fake = False  # the ranks have no brokers, so they start no job shells
        # Like ranks are many, so their XML is read, and their machine made, once.
        self._readings: dict[tuple[bytes, str], Reading] = {}
        self._machines: dict[Sources, tuple[Machine | None, list[str]]] = {}
        self.uuids: dict[int, str] = {}  # by rank, the listing of its GPUs, for draining them
        self.problems: dict[str, int] = {}  # the ranks that each holds for; kept to log it once
        # A nested instance has its parent's trees, with the parent's ranks and cores.
        if not self._copied():
            self._read_trees()

    def _read_trees(self) -> None:
        try:
            for ranks, tree in codec.trees(self.inventory.resources.scheduling):
                self._trees[tree] = self._trees.get(tree, 0) | ranks
        except InputError as error:
            self.log.warning(f"{error}; ignoring it")

    @property
    def busy(self) -> bool:
        """Whether some rank that is up has yet to give its first answer."""
        is_asking = self._asking or self._plugins.asking
        return bool(is_asking and self.inventory.unknown & self.inventory.up)

    def _copied(self) -> int:
        """Return the ranks whose R is a copy of the enclosing instance's grant."""
        return sum(ranks for grant, ranks in self._grants.items() if grant.is_our_r)

    def configure(self, config: Config, fake: dict[str, Any] | None) -> None:
        """Take a config, and describe the ranks anew from the sources that need no RPC."""
        self._config, self._fake = config, bool(fake)
        self._fake_path = str(fake.get("hwloc-xml-path", "")) if fake else ""
        self._topologies.adopt(config, self._fake_path)
        self._apply()

    def read_ahead(self, config: Config) -> Work[None]:
        """Read a new config's files, so that `configure` need not wait. It may be refused here."""
        return self._topologies.read_ahead(config, self._fake_path)

    def _on_files(self) -> None:
        self._apply()
        self._changed()

    def _apply(self) -> None:
        inventory, parent, config, before = self.inventory, self.parent, self._config, self._settled
        self._rules = GpuRules(
            config.gpu_order, config.contained, bool(parent and parent.contained)
        )
        self._files, self._machines, self._unread = {}, {}, 0
        if not (parent and parent.record):  # a file shows whole nodes, and a grant is a part
            for hosts, path in config.topology:
                self._add_file(inventory.ranks_of(hosts), path)
        self._settled = sum(ranks for grant, ranks in self._grants.items() if grant.graph)
        if self._fake:
            self._add_file(inventory.ranks, self._fake_path)
            self._settled = inventory.ranks
        self._describe(self._known())
        inventory.doubt_machine(idset.of(self._asking) & self._unchecked())
        self._ask(before & inventory.up)

    def _known(self) -> int:
        """Return the ranks that some source describes."""
        return self._settled | sum(self._files.values()) | sum(self._answers.values())

    def _add_file(self, ranks: int, path: str) -> None:
        ranks &= self.inventory.ranks & ~sum(self._files.values()) & ~self._unread
        reading = self._topologies.readings.get(path)
        if self._fake and not reading:  # such ranks have no brokers to ask
            cause = self._topologies.error if path else "fake resources without an XML file"
            reading = Reading(None, cause)
        if not reading:
            self._unread |= ranks
        elif ranks:
            self._files[reading] = self._files.get(reading, 0) | ranks

    def _unchecked(self) -> int:
        """Return the ranks that only a file describes, whose brokers may count cores otherwise."""
        return sum(self._files.values()) & ~sum(self._answers.values()) & ~self._settled

    def came_up(self, ranks: int) -> None:
        """Ask ranks that have come up for their topology, since they may have been rebuilt."""
        if ranks and not self._fake:
            self._plugins.check(ranks & self.inventory.ranks)
            self.inventory.doubt_machine(ranks)
        self._ask(ranks)

    def _on_plugins(self, rank: int) -> None:
        if rank not in self._asking or not self._unchecked() >> rank & 1:
            self._describe(1 << rank & self._known())
        self._changed()

    def _ask(self, ranks: int) -> None:
        ranks &= self.inventory.ranks & ~self._settled
        if ranks and ranks & self._unchecked():
            self.inventory.doubt_machine(ranks & self._unchecked())
        for rank in idset.members(ranks):
            if rank not in self._asking:
                self._asking.add(rank)
                self._queue.append(rank)
        while self._queue and self._in_flight < IN_FLIGHT:
            self._in_flight += 1
            rank = self._queue.popleft()
            # A child's own XML is cut to its CPU binding, so its parent's is preferred.
            uncut = self._copied() & ~sum(self._files.values())
            self._ask_topology(rank, self.parent if uncut >> rank & 1 else None)

    def _ask_topology(self, rank: int, parent: Parent | None) -> None:
        handle, target = (parent.handle, parent.ranks[rank]) if parent else (self.handle, rank)
        handle.rpc("resource.topo-get", nodeid=target).then(
            self._on_topology, rank, parent, timeout=futures.TIMEOUT
        )

    def _on_topology(self, future: Any, rank: int, parent: Parent | None) -> None:
        try:
            text = futures.result(future, lambda: future.get_str() or "")
            reading = self._reading(text)
            if reading.graph and reading.graph.gpus:
                self.uuids[rank] = uuids.listing(text)
        except (OSError, ValueError) as error:
            reading = Reading(None, f"resource.topo-get: {error}")
        answer = Answer(reading, bool(parent))
        if parent and not reading.graph:
            self._ask_topology(rank, None)
        elif any(
            group.gpus and group.ranks >> rank & 1 for group in self.inventory.resources.groups
        ):
            self.handle.rpc("broker.getenv", {"names": visible.VARIABLES}, nodeid=rank).then(
                self._on_environment, rank, answer, timeout=futures.TIMEOUT
            )
        else:
            self._finish(rank, answer)

    def _on_environment(self, future: Any, rank: int, answer: Answer) -> None:
        try:
            environment = futures.result(future, future.get)["env"]
        except (OSError, ValueError) as error:
            self.log.debug(f"rank {rank}: broker.getenv: {error}")
            environment = {}
        self._finish(rank, answer._replace(environment=tuple(sorted(environment.items()))))

    def _finish(self, rank: int, answer: Answer) -> None:
        bit = 1 << rank
        # What a rank said before is better than its silence now.
        if answer.reading.graph or not sum(self._answers.values()) & bit:
            self._answers = {
                a: rest for a, ranks in self._answers.items() if (rest := ranks & ~bit)
            }
            self._answers[answer] = self._answers.get(answer, 0) | bit
        self._describe(bit)
        self._asking.discard(rank)
        self._in_flight -= 1
        self._ask(0)
        self._changed()

    def _reading(self, text: str) -> Reading:
        head = text[: xmltree.MAX_BYTES + 1]
        key = (xmltree.fingerprint(head), devices.port_states(head))
        if key not in self._readings:
            try:
                self._readings[key] = Reading(hwloc.read(text))
            except InputError as error:
                self._readings[key] = Reading(None, f"resource.topo-get: {error}")
        return self._readings[key]

    def _describe(self, ranks: int) -> None:
        """Make the machines of some ranks anew from their sources, and note what is wrong."""
        self.problems = {text: held & ~ranks for text, held in self.problems.items()}
        for alike, sources in self._sources(ranks):
            if sources not in self._machines:
                self._machines[sources] = machine_of(sources, self._rules)
            machine, problems = self._machines[sources]
            self.inventory.set_machine(alike, machine)
            for text in problems:
                self._note(text, alike)
        for text, failed in self._plugins.failures.items():
            if failed & ranks:
                self._note(text, failed & ranks)
        if ranks & self._unread:
            self._note(f"{self._topologies.error}; it is used once it does", ranks & self._unread)
        self.inventory.doubt_machine(ranks & self._plugins.unready)

    def _note(self, problem: str, ranks: int) -> None:
        if problem not in self.problems:
            self.log.warning(f"rank {idset.encode(ranks)}: {problem}")
        self.problems[problem] = self.problems.get(problem, 0) | ranks

    def _sources(self, ranks: int) -> Iterable[tuple[int, Sources]]:
        return (
            (alike, Sources(group.cores, group.gpus, file, grant, answer, tree))
            for group in self.inventory.resources.groups
            for file, with_file in _by_source(ranks & group.ranks, self._files)
            for grant, with_grant in _by_source(with_file, self._grants)
            for answer, with_answer in _by_source(with_grant, self._answers)
            for tree, alike in _by_source(with_answer, self._trees)
        )


def _by_source(ranks: int, sources: dict[T, int]) -> Iterator[tuple[T | None, int]]:
    """Divide ranks by their source. Those with none come last."""
    return idset.split(ranks, itertools.chain(sources.items(), [(None, ranks)]))
