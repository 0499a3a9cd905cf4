"""Keep the inventory's network in step with the config, its files and the ranks' properties."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import Any, Optional

from fluxsched_py import config
from fluxsched_py.broker import network_copy, wire
from fluxsched_py.broker.file_work import FileWork, NoAnswer, Worker
from fluxsched_py.broker.nesting import Parent
from fluxsched_py.broker.stored import Stored
from fluxsched_py.broker.tasks import Outcome, Tasks, Work
from fluxsched_py.config import Config, NetworkEntry
from fluxsched_py.engine import Inventory
from fluxsched_py.network import assembly
from fluxsched_py.network.assembly import Description, Nodes, PropertyLevels
from fluxsched_py.network.formats import lines
from fluxsched_py.steps import Steps, finish
from rlite.errors import InputError

_LOOK_EVERY = 0.75  # seconds
_PATIENCE = 30.0

Stamp = Optional[tuple[int, int, int]]  # differs once a file has changed; None if it is missing
_UNREAD = (0, 0, 0)  # no file has this stamp, so one that hung is read once it answers


class NetworkKeeper:
    """Reads the network's files, and watches them for changes.

    Flux tells no module of a `flux config reload` that changes no TOML, hence the watch. The files
    are touched only through `FileWork`, since they may be on a server that hangs.
    """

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
        self._look: FileWork | None = None  # the look at the files' stamps that is under way
        self._worker = Worker(handle)
        self.stored = Stored(handle, network_copy.KEY, log)
        self._stale = False  # properties have changed, and a task will see to it
        self.notes: list[str] = []
        self.error = ""  # why the config's files are not the network in use

    def load(self, entries: Sequence[NetworkEntry]) -> None:
        """Read the network at once, before any job is matched.

        Without its network, the engine would refuse the pending jobs that insist on one.
        """
        if entries and self._parent and self._parent.network.levels:
            self._inherited = _entries_of(self._parent)
        self._entries, copy = entries, network_copy.fetch(self.stored)
        try:
            finish(self._read(entries))
        except InputError as error:
            self._descriptions = [copy] if copy else []
            self._log_refusal(error)
            finish(self._assemble())

    def configure(
        self, settings: Config, first: Work[None], accepted: Callable[[], None]
    ) -> Outcome:
        """Take a config, after some other work for it. Unless either fails, call `accepted`."""

        def work() -> Work[None]:
            yield from first
            try:
                yield from self._read(settings.network)
            except NoAnswer as error:
                # Files that are in use already need not keep the rest of a config from applying.
                if settings.network != self._entries or str(error) != self.error:
                    raise
            accepted()

        return self._tasks.start(work())

    def reload(self) -> Outcome:
        """Read the network's files again, as the config in force names them."""

        def work() -> Work[None]:
            yield from self._read(self._entries)  # as they are once earlier tasks are done

        return self._tasks.start(work())

    def properties_changed(self) -> None:
        """Follow a change of the ranks' properties, if some level is made of properties."""
        if not self._stale:
            self._stale = True
            self._tasks.start(self._follow_properties())

    def _follow_properties(self) -> Work[None]:
        self._stale = False
        if any(isinstance(description, PropertyLevels) for description in self._descriptions):
            yield from self._assemble()

    def _read(self, entries: Sequence[NetworkEntry]) -> Work[None]:
        own = () if entries == self._inherited else entries
        stamps: dict[str, Stamp] = {}

        def read(work: FileWork) -> Steps[list[Description]]:
            def load(path: str) -> bytes:
                work.path = path
                stamps[path] = _stamp(path)
                return lines.load(path)

            return assembly.read(own, load)

        paths = [entry for entry in own if isinstance(entry, str)]
        try:
            if paths:
                self._descriptions = yield from self._worker.do(repr(own), read)
            else:
                self._descriptions = yield from assembly.read(own)
        except InputError as error:
            if entries == self._entries:
                self.error = str(error)
                self._watch(
                    dict.fromkeys(paths, _UNREAD) if isinstance(error, NoAnswer) else stamps
                )
            raise
        self._entries, self.error = entries, ""
        self._watch(stamps)
        yield from self._assemble()

    def _assemble(self) -> Work[None]:
        inventory = self._inventory
        nodes = Nodes(inventory.hosts, inventory.ranks_of_host, inventory.properties)
        network, self.notes = yield from assembly.network(self._descriptions, nodes)
        is_new = bool(self._descriptions) and network != inventory.network
        if self._parent and not self._descriptions:
            network = self._parent.network
        inventory.set_network(network)
        if is_new:
            self._log.info(f"network of levels {', '.join(network.levels)}")
            try:
                yield from network_copy.store(self.stored, network, inventory.hosts)
            except OSError as error:
                self._log.warning(f"cannot keep a copy of the network: {error.strerror}")

    def _watch(self, stamps: dict[str, Stamp]) -> None:
        if self._look and not (self._look.hangs and self._look.path in stamps):
            self._look = None  # what it finds may be older than these stamps
        self._as_read = self._as_last_seen = stamps
        if stamps:
            wire.arm(self._timer, _LOOK_EVERY)

    def _look_at_files(self, *_: object) -> None:
        """Take in the last look, and begin the next unless that one is still under way."""
        try:
            if self._look and self._look.is_ready:
                stamps, self._look = self._look.get(), None
                self._compare(stamps)
        except NoAnswer as error:
            if not self.error:
                self.error = str(error)
                self._as_read = dict.fromkeys(self._as_read, _UNREAD)
                self._log_refusal(error)
        if self._as_read:
            paths = list(self._as_read)
            self._look = self._look or FileWork(self._handle, lambda it: _stamps(paths, it))
            wire.arm(self._timer, _LOOK_EVERY)

    def _compare(self, stamps: dict[str, Stamp]) -> None:
        """Reload if a file has changed, but not while it still changes: it may be half written."""
        if stamps != self._as_read and stamps == self._as_last_seen and not self._tasks.busy:
            known = self.error
            self.reload().then(lambda outcome: self._reloaded(outcome, known))
        self._as_last_seen = stamps

    def _reloaded(self, outcome: Outcome, known_error: str) -> None:
        try:
            outcome.get()
        except InputError as error:
            if str(error) != known_error:
                self._log_refusal(error)

    def _log_refusal(self, error: InputError) -> None:
        outcome = "the last good network stays" if self._descriptions else "it is not used"
        self._log.error(wire.printable(f"{error}; {outcome}"))


def _stamps(paths: Sequence[str], work: FileWork) -> Steps[dict[str, Stamp]]:
    stamps = {}
    for path in paths:
        work.path = path
        stamps[path] = _stamp(path)
        yield
    return stamps


def _stamp(path: str) -> Stamp:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_ino, status.st_size, status.st_ctime_ns


def _entries_of(parent: Parent) -> Sequence[NetworkEntry]:
    """Fetch the enclosing instance's entries, which a child with the same config has too."""
    try:
        table = parent.handle.rpc("config.get").wait_for(_PATIENCE).get()
        return config.network.entries("network", table[config.NAME]["network"])
    except (OSError, ValueError, KeyError):
        return ()
