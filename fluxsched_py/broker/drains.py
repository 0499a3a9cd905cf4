"""Drained devices. They are kept in the KVS, so they outlast a reload and a restart."""

from __future__ import annotations

import json
from collections.abc import Generator
from typing import Any

from flux.future import Future

from fluxsched_py.broker import wire
from fluxsched_py.engine import Inventory, report
from rlite import idset
from rlite.errors import InputError, unknown

KEY = b"sched-topo.drained"
VERSION = 1
_RANKS_A_SLICE = 512

Device = tuple[str, str]  # (type, name)
Entry = dict[str, Any]  # host, rank, type, name, reason and time


class Drains:
    """Keeps the entries, the KVS and the inventory in step."""

    def __init__(self, handle: Any, inventory: Inventory, log: Any) -> None:
        self._handle, self._inventory = handle, inventory
        self._on_rank: dict[int, dict[Device, Entry]] = {}
        self._texts: dict[int, str] = {}  # each rank's entries as JSON, so that a commit is quick
        self._absent: list[Entry] = []  # for hosts that the instance lacks now
        [text] = wire.lookups(handle, [KEY])
        entries = []
        try:
            entries = [_checked(entry) for entry in json.loads(text)["devices"]] if text else []
        except (ValueError, KeyError, TypeError) as error:
            log.error(f"{KEY.decode()} in the KVS is damaged, so no device is drained: {error!r}")
        for entry in entries:
            # Ranks may be renumbered by a restart, so the host decides.
            ranks = inventory.ranks_of_host.get(entry["host"])
            if ranks:
                rank = entry["rank"] if entry["rank"] in ranks else ranks[0]
                self._on_rank.setdefault(rank, {})[entry["type"], entry["name"]] = entry
            else:
                self._absent.append(entry)
        self._texts = {rank: _text(some) for rank, some in self._on_rank.items()}
        inventory.set_drained({rank: frozenset(some) for rank, some in self._on_rank.items()})

    @property
    def entries(self) -> list[Entry]:
        """All of them."""
        return self._absent + [entry for some in self._on_rank.values() for entry in some.values()]

    def on(self, rank: int) -> list[Entry]:
        """The entries that are in force on a rank."""
        return list(self._on_rank.get(rank, {}).values())

    def change(
        self, situation: Any, ranks: list[int], device: str, reason: str | None, now: float
    ) -> Generator[None, None, None]:
        """Drain a device on all of some ranks or on none; with no reason, undrain it.

        The engine runs it as a question, so it is done in slices, and one change at a time.
        """
        present = yield from report.devices_by_rank(situation, ranks)
        entries, texts, drained = {}, {}, {}
        for done, rank in enumerate(ranks, 1):
            host, mine = self._inventory.hosts[rank], dict(self._on_rank.get(rank, {}))
            if reason is None:
                del mine[_named(device, list(mine), host, "drained device")]
            else:
                kind, name = _named(device, present[rank], host, "device")
                entry = {"host": host, "rank": rank, "type": kind, "name": name}
                mine[kind, name] = {**entry, "reason": reason, "time": now}
            entries[rank], texts[rank], drained[rank] = mine, _text(mine), frozenset(mine)
            if not done % _RANKS_A_SLICE:
                yield
        self._on_rank.update(entries)
        self._texts.update(texts)
        self._inventory.set_drained(drained)

    def commit(self) -> Any:
        """Store the entries. Returns the future."""
        texts = filter(None, (wire.dumps(self._absent)[1:-1], *self._texts.values()))
        stored = f'{{"version":{VERSION},"devices":[{",".join(texts)}]}}'
        return Future(wire.commit(self._handle, [(KEY, stored)]))


def _text(entries: dict[Device, Entry]) -> str:
    return wire.dumps(list(entries.values()))[1:-1]


def _named(text: str, devices: list[Device], host: str, what: str) -> Device:
    for kind, name in devices:
        if text.startswith(kind) and text[len(kind) :] in (name, f":{name}", f"={name}"):
            return kind, name
    proper = [f"{kind}:{name}" for kind, name in devices]
    raise InputError(f"{host}: {unknown(what, text, proper)}")


def _checked(entry: Entry) -> Entry:
    if not all(isinstance(entry[key], str) for key in ("host", "type", "name", "reason")):
        raise TypeError("a name is not a string")
    if entry["type"] == "gpu":
        idset.decode(str(int(entry["name"])))
    return {**entry, "rank": int(entry["rank"])}
