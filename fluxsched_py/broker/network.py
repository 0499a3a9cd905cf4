"""Keep the inventory's network in step with the config, its files and the ranks' properties."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

from fluxsched_py import config
from fluxsched_py.broker import wire
from fluxsched_py.broker.nesting import Parent
from fluxsched_py.config import NetworkEntry
from fluxsched_py.engine import Inventory
from fluxsched_py.topology.wiring import assembly
from fluxsched_py.topology.wiring.assembly import Description, Nodes, PropertyLevels
from fluxsched_py.topology.wiring.steps import Steps, finish
from rlite.errors import InputError

_SLICE = 0.005  # seconds of work between two turns of the reactor
_PATIENCE = 30.0


class Task:
    """Work that goes on between the reactor's turns. It looks like a future to `Service`."""

    def __init__(self, steps: Steps[None]) -> None:
        self._steps = steps
        self._error: Exception | None = None
        self._callback: Callable[[Task], None] = Task.get

    def then(self, callback: Callable[[Task], None]) -> None:
        """Have this called at the end."""
        self._callback = callback

    def get(self) -> None:
        """Raise what the work raised."""
        if self._error:
            raise self._error

    def advance(self, deadline: float) -> bool:
        """Work until then at most. Returns whether it is done."""
        try:
            for _ in self._steps:
                if time.perf_counter() > deadline:
                    return False
        except Exception as error:
            self._error = error
        self._callback(self)
        return True


class Networks:
    """Reads the network, and reads it again in slices when something changes."""

    def __init__(
        self,
        handle: Any,
        inventory: Inventory,
        parent: Parent | None,
        log: Any,
        handled: Callable[[float], None],
    ) -> None:
        self._inventory, self._parent, self._log = inventory, parent, log
        self._handled = handled  # is told when each slice began
        self._timer = handle.timer_watcher_create(0.0, self._tick)
        self._tasks: deque[Task] = deque()
        self._inherited: Sequence[NetworkEntry] = ()
        self._descriptions: list[Description] = []
        self._stale = False  # properties have changed, and a task will see to it
        self.notes: list[str] = []
        self.error = ""  # why the files were last refused

    def load(self, entries: Sequence[NetworkEntry]) -> None:
        """Read the network at once, before any job is matched. A bad file is only logged."""
        if entries and self._parent and self._parent.network.levels:
            self._inherited = _entries_of(self._parent)
        try:
            finish(self._read(entries, lambda: None))
        except InputError as error:
            self._log.error(wire.printable(f"{error}; scheduling without the network"))

    def reload(self, entries: Sequence[NetworkEntry], accepted: Callable[[], None]) -> Task:
        """Read the files again. `accepted` is called unless one is refused."""
        return self._start(self._read(entries, accepted))

    def properties_changed(self) -> None:
        """Follow the change, if some level is made of properties."""
        if not self._stale:
            self._stale = True
            self._start(self._follow())

    def _read(self, entries: Sequence[NetworkEntry], accepted: Callable[[], None]) -> Steps[None]:
        own = () if entries == self._inherited else entries
        try:
            self._descriptions = yield from assembly.read(own)
        except InputError as error:
            self.error = str(error)
            raise
        self.error = ""
        yield from self._assemble()
        accepted()

    def _follow(self) -> Steps[None]:
        self._stale = False
        if any(isinstance(description, PropertyLevels) for description in self._descriptions):
            yield from self._assemble()

    def _assemble(self) -> Steps[None]:
        inventory = self._inventory
        nodes = Nodes(inventory.hosts, inventory.ranks_of_host, inventory.properties)
        network, self.notes = yield from assembly.network(self._descriptions, nodes)
        if self._parent and not self._descriptions:
            network = self._parent.network
        inventory.set_network(network)

    def _start(self, steps: Steps[None]) -> Task:
        self._tasks.append(Task(steps))
        wire.arm(self._timer, 0.0)
        return self._tasks[-1]

    def _tick(self, *_: object) -> None:
        began = time.perf_counter()
        if self._tasks[0].advance(began + _SLICE):
            self._tasks.popleft()
        if self._tasks:
            wire.arm(self._timer, 0.0)
        self._handled(began)


def _entries_of(parent: Parent) -> Sequence[NetworkEntry]:
    """The enclosing instance's entries, which a child has too if it reads the same config."""
    try:
        table = parent.handle.rpc("config.get").wait_for(_PATIENCE).get()
        return config.network.entries("network", table[config.NAME]["network"])
    except (OSError, ValueError, KeyError):
        return ()
