"""Drained devices. They are kept in the KVS, so they outlast a reload and a restart."""

from __future__ import annotations

import json
from collections.abc import Generator, Mapping
from typing import Any

from flux.future import Future

from fluxsched_py.broker import device_names, wire
from fluxsched_py.broker.device_names import Device
from fluxsched_py.engine import Inventory, report
from fluxsched_py.topology import uuids
from rlite import hostlist, idset
from rlite.errors import InputError
from rlite.words import shorten

KEY = b"sched-topo.drained"
VERSION = 1
_RANKS_A_SLICE = 256

Entry = dict[str, Any]  # host, rank, type, name, reason and time


class Drains:
    """Keeps the entries, the KVS and the inventory in step."""

    def __init__(
        self, handle: Any, inventory: Inventory, log: Any, listed: Mapping[int, str]
    ) -> None:
        self._handle, self._inventory = handle, inventory
        self._uuids = listed  # by rank; discovery adds to it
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
        """Drain devices on all of some ranks or on none; with no reason, undrain them.

        The engine runs it as a question, so it is done in slices, and one change at a time.
        """
        names = yield from self._name_on_each(device, ranks)
        present = yield from report.devices_by_rank(situation, list(names))
        entries, texts, drained = {}, {}, {}
        for done, rank in enumerate(names, 1):
            host, mine = self._inventory.hosts[rank], dict(self._on_rank.get(rank, {}))
            if reason is None:
                for each in self._named(names[rank], list(mine), rank, "drained device"):
                    del mine[each]
            else:
                for kind, name in self._named(names[rank], present[rank], rank, "device"):
                    entry = {"host": host, "rank": rank, "type": kind, "name": name}
                    mine[kind, name] = {**entry, "reason": reason, "time": now}
            entries[rank], texts[rank], drained[rank] = mine, _text(mine), frozenset(mine)
            if not done % _RANKS_A_SLICE:
                yield
        self._on_rank.update(entries)
        self._texts.update(texts)
        self._inventory.set_drained(drained)

    def _name_on_each(self, text: str, ranks: list[int]) -> Generator[None, None, dict[int, str]]:
        """What a text names on each rank. A UUID is a PCI address on the rank that has it."""
        uuid = device_names.uuid_in(text)
        if uuid is None:
            return dict.fromkeys(ranks, text)
        found = {}
        for done, rank in enumerate(ranks, 1):
            if address := uuids.address_of(uuid, self._uuids.get(rank, "")):
                found[rank] = address
            if not done % _RANKS_A_SLICE:
                yield
        if not found:
            hosts = hostlist.compress(dict.fromkeys(self._inventory.hosts[rank] for rank in ranks))
            raise InputError(
                f"{shorten(hosts, 200)}: no GPU is known to have the UUID {text}; hwloc reports "
                "UUIDs only with its NVML or RSMI plugin, so give the PCI address instead"
            )
        return found

    def _named(self, text: str, devices: list[Device], rank: int, noun: str) -> list[Device]:
        machines = self._inventory.machines.items()
        machine = next((machine for machine, ranks in machines if ranks >> rank & 1), None)
        addresses = {gpu.id: gpu.pci for gpu in machine.graph.gpus} if machine else {}
        try:
            return device_names.named(text, devices, addresses, noun)
        except InputError as error:
            raise InputError(f"{self._inventory.hosts[rank]}: {error}") from None

    def commit(self) -> Any:
        """Store the entries. Returns the future."""
        texts = filter(None, (wire.dumps(self._absent)[1:-1], *self._texts.values()))
        stored = f'{{"version":{VERSION},"devices":[{",".join(texts)}]}}'
        return Future(wire.commit(self._handle, [(KEY, stored)]))


def _text(entries: dict[Device, Entry]) -> str:
    return wire.dumps(list(entries.values()))[1:-1]


def _checked(entry: Entry) -> Entry:
    if not all(isinstance(entry[key], str) for key in ("host", "type", "name", "reason")):
        raise TypeError("a name is not a string")
    if entry["type"] == "gpu":
        idset.decode(str(int(entry["name"])))
    return {**entry, "rank": int(entry["rank"])}
