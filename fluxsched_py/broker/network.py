"""Keep the inventory's network in step with the config, its files and the ranks' properties."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import Any, Optional

from fluxsched_py import config
from fluxsched_py.broker import network_copy, wire
from fluxsched_py.broker.nesting import Parent
from fluxsched_py.broker.tasks import Task, Tasks
from fluxsched_py.config import NetworkEntry
from fluxsched_py.engine import Inventory
from fluxsched_py.steps import Steps, finish
from fluxsched_py.topology.wiring import assembly, lines
from fluxsched_py.topology.wiring.assembly import Description, Nodes, PropertyLevels
from rlite.errors import InputError

_LOOK_EVERY = 1.0  # seconds
_PATIENCE = 30.0

Stamp = Optional[tuple[int, int, int]]  # differs once a file has changed; None if it is missing


class NetworkKeeper:
    """Flux tells no module of a `flux config reload` that changes no TOML, so files are watched."""

    def __init__(
        self,
        handle: Any,
        inventory: Inventory,
        parent: Parent | None,
        log: Any,
        handled: Callable[[float], None],
    ) -> None:
        self._handle, self._inventory, self._parent, self._log = handle, inventory, parent, log
        self._tasks = Tasks(handle, handled)
        self._timer = handle.timer_watcher_create(0.0, self._look_at_files)
        self._entries: Sequence[NetworkEntry] = ()
        self._inherited: Sequence[NetworkEntry] = ()
        self._descriptions: list[Description] = []
        self._as_read: dict[str, Stamp] = {}
        self._as_last_seen: dict[str, Stamp] = {}
        self._stale = False  # properties have changed, and a task will see to it
        self.notes: list[str] = []
        self.error = ""  # why the config's files are not the network in use

    def load(self, entries: Sequence[NetworkEntry]) -> None:
        """Read the network at once, before any job is matched.

        Without its network, the engine would refuse the pending jobs that insist on one.
        """
        if entries and self._parent and self._parent.network.levels:
            self._inherited = _entries_of(self._parent)
        self._entries = entries
        try:
            finish(self._read(entries))
        except InputError as error:
            copy = network_copy.fetch(self._handle)
            self._descriptions = [copy] if copy else []
            self._log_refusal(error)
            finish(self._assemble())

    def configure(self, entries: Sequence[NetworkEntry], accepted: Callable[[], None]) -> Task:
        """Take other entries, or the same again. `accepted` is called unless a file is refused."""

        def steps() -> Steps[None]:
            yield from self._read(entries)
            accepted()

        return self._tasks.start(steps())

    def reload(self) -> Task:
        """Read the files again."""

        def steps() -> Steps[None]:
            yield from self._read(self._entries)  # as they are once earlier tasks are done

        return self._tasks.start(steps())

    def properties_changed(self) -> None:
        """Follow the change, if some level is made of properties."""
        if not self._stale:
            self._stale = True
            self._tasks.start(self._follow_properties())

    def _follow_properties(self) -> Steps[None]:
        self._stale = False
        if any(isinstance(description, PropertyLevels) for description in self._descriptions):
            yield from self._assemble()

    def _read(self, entries: Sequence[NetworkEntry]) -> Steps[None]:
        stamps: dict[str, Stamp] = {}

        def load(path: str) -> bytes:
            stamps[path] = _stamp(path)
            return lines.load(path)

        try:
            own = () if entries == self._inherited else entries
            self._descriptions = yield from assembly.read(own, load)
        except InputError as error:
            if entries == self._entries:
                self.error = str(error)
                self._watch(stamps)
            raise
        self._entries, self.error = entries, ""
        self._watch(stamps)
        yield from self._assemble()

    def _assemble(self) -> Steps[None]:
        inventory = self._inventory
        nodes = Nodes(inventory.hosts, inventory.ranks_of_host, inventory.properties)
        network, self.notes = yield from assembly.network(self._descriptions, nodes)
        if self._descriptions and network != inventory.network:
            commit = yield from network_copy.store(self._handle, network, inventory.hosts)
            commit.then(self._stored)
            self._log.info(f"network of levels {', '.join(network.levels)}")
        if self._parent and not self._descriptions:
            network = self._parent.network
        inventory.set_network(network)

    def _stored(self, commit: Any) -> None:
        try:
            commit.get()
        except OSError as error:
            self._log.warning(f"cannot keep a copy of the network in the KVS: {error}")

    def _watch(self, stamps: dict[str, Stamp]) -> None:
        self._as_read = self._as_last_seen = stamps
        if stamps:
            wire.arm(self._timer, _LOOK_EVERY)

    def _look_at_files(self, *_: object) -> None:
        """A file that is still changing may be half written, and is left until the next look."""
        stamps = {path: _stamp(path) for path in self._as_read}
        if stamps != self._as_read and stamps == self._as_last_seen and not self._tasks.busy:
            self.reload().then(self._reloaded)
        self._as_last_seen = stamps
        if stamps:
            wire.arm(self._timer, _LOOK_EVERY)

    def _reloaded(self, task: Task) -> None:
        try:
            task.get()
        except InputError as error:
            self._log_refusal(error)

    def _log_refusal(self, error: InputError) -> None:
        outcome = "the last good network stays" if self._descriptions else "it is not used"
        self._log.error(wire.printable(f"{error}; {outcome}"))


def _stamp(path: str) -> Stamp:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_ino, status.st_size, status.st_ctime_ns


def _entries_of(parent: Parent) -> Sequence[NetworkEntry]:
    """The enclosing instance's entries, which a child has too if it reads the same config."""
    try:
        table = parent.handle.rpc("config.get").wait_for(_PATIENCE).get()
        return config.network.entries("network", table[config.NAME]["network"])
    except (OSError, ValueError, KeyError):
        return ()
