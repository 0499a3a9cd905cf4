"""Drained devices. They are kept in the KVS, so they outlast a reload and a restart."""

from __future__ import annotations

import contextlib
import json
import re
import time
from collections.abc import Callable, Generator, Iterator, Mapping
from typing import Any

from fluxsched_py import values
from fluxsched_py.broker import device_names, queries, wire
from fluxsched_py.broker.device_names import Device
from fluxsched_py.broker.service import Inquiry, Service
from fluxsched_py.broker.stored import Stored
from fluxsched_py.broker.tasks import Outcome, Tasks, Work
from fluxsched_py.engine import Inventory, booking, report
from fluxsched_py.topology import uuids
from rlite import hostlist, idset
from rlite.errors import InputError, quote
from rlite.words import shorten

KEY = "sched-topo.drained"
_RANKS_A_SLICE = 256
_OBJECT = re.compile(r'\{\s*"')

# host, rank, type, name, reason and time; and if it was damaged, `as_stored` has it as it was
Entry = dict[str, Any]


class Drains:
    """Keeps the drained devices, and makes one change at a time.

    A change is stored first, and only then put in force.
    """

    def __init__(
        self,
        handle: Any,
        inventory: Inventory,
        service: Service,
        log: Any,
        listed: Mapping[int, str],
    ) -> None:
        self._inventory, self._service = inventory, service
        self._tasks = Tasks(handle, service.handled)
        self.stored = Stored(handle, KEY, log)
        self._uuids = listed  # by rank; discovery adds to it
        self._on_rank: dict[int, dict[Device, Entry]] = {}
        self._texts: dict[int, str] = {}  # each rank's entries as JSON, so that a commit is quick
        self._absent: list[Entry] = []  # for hosts that the instance lacks now
        self._unused = ""  # those and the entries that name no device, as JSON to store again
        # Is told the time of each change, and all the entries of the ranks that it touched.
        self.changed: Callable[[Mapping[int, list[Entry]], float], None] = lambda *_: None
        self._load()

    def _load(self) -> None:
        """Put the stored drains in force.

        A broken device must stay out of use, so even a damaged entry counts if it names one.
        """
        inventory, unread = self._inventory, []
        found = self.stored.read_list("devices")
        for stored in _objects_in(self.stored.text or b"") if self.stored.is_locked else found:
            entry = _read(stored)
            if entry is None or "as_stored" in entry:
                self.stored.report(f"has a damaged entry: {quote(stored)}")
            if entry is None:
                unread.append(stored)
            # Ranks may be renumbered by a restart, so the host decides.
            elif ranks := inventory.ranks_of_host.get(entry["host"]):
                rank = entry["rank"] if entry["rank"] in ranks else ranks[0]
                self._on_rank.setdefault(rank, {})[entry["type"], entry["name"]] = entry
            else:
                self._absent.append(entry)
        self._unused = wire.dumps([*map(_as_stored, self._absent), *unread])[1:-1]
        self._texts = {rank: _text(some) for rank, some in self._on_rank.items()}
        inventory.set_drained({rank: frozenset(some) for rank, some in self._on_rank.items()})

    def listen(self) -> None:
        """Begin to answer the requests about drained devices."""
        self._service.answer("sched.topo-drain", self._drain)
        self._service.answer("sched.topo-holders", self._holders)

    @property
    def entries(self) -> list[Entry]:
        """The entries of all hosts, also of those that the instance lacks."""
        return self._absent + [entry for some in self._on_rank.values() for entry in some.values()]

    def on(self, rank: int) -> list[Entry]:
        """The entries that are in force on a rank."""
        return list(self._on_rank.get(rank, {}).values())

    def _holders(self, _: dict[str, Any], message: Any) -> Inquiry:
        user = self._service.confined_to(message)
        return Inquiry(report.drained_holders, (None, user), lambda found: {"holders": found})

    def _drain(self, request: dict[str, Any], _: Any) -> Outcome:
        ranks = queries.ranks_named(self._inventory, request.get("target"))
        device = values.text("the device", request.get("device"))
        reason = values.text("the reason", request["reason"]) if request.get("reason") else ""
        drain = values.flag("drain", request.get("drain", True))
        return self._tasks.start(self._change(ranks, device, reason if drain else None))

    def _change(self, ranks: list[int], device: str, reason: str | None) -> Work[dict[str, Any]]:
        """Drain devices on all of some ranks or on none; with no reason, undrain them."""
        self.stored.check_writable()
        names = yield from self._name_on_each(device, ranks)
        present = yield from self._service.ask(report.devices_by_rank, list(names))
        entries, texts, drained, now = {}, {}, {}, time.time()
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
        texts = {**self._texts, **texts}
        listed = ",".join(filter(None, (self._unused, *texts.values())))
        yield from self.stored.commit(f'"devices":[{listed}]')
        self._on_rank.update(entries)
        self._texts = texts
        self._inventory.set_drained(drained)
        self.changed({rank: list(some.values()) for rank, some in entries.items()}, now)
        changed = [] if reason is None else list(names)
        return {"holders": (yield from self._service.ask(report.drained_holders, changed))}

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


def _text(entries: dict[Device, Entry]) -> str:
    return wire.dumps(list(map(_as_stored, entries.values())))[1:-1]


def _as_stored(entry: Entry) -> Any:
    return entry.get("as_stored", entry)


def _objects_in(data: bytes) -> Iterator[Any]:
    """Each whole JSON object at any depth of a value that may be cut short or garbled."""
    text, decoder = data.decode(errors="replace"), json.JSONDecoder()
    for opening in _OBJECT.finditer(text):
        with contextlib.suppress(ValueError, RecursionError):
            yield decoder.raw_decode(text, opening.start())[0]


def _read(stored: Any) -> Entry | None:
    """An entry with every field fit for use; None if it does not name a host and a device."""
    try:
        host, kind, name = (values.text(key, stored[key]) for key in ("host", "type", "name"))
        if kind == "gpu":
            name = str(values.integer("a GPU's id", name, 0, idset.MAX_ID))
    except (InputError, KeyError, TypeError):
        return None
    rank, reason, when = stored.get("rank"), stored.get("reason"), stored.get("time")
    entry = {
        "host": host,
        "rank": rank if isinstance(rank, int) else -1,
        "type": kind,
        "name": name,
        "reason": reason if isinstance(reason, str) else "",
        "time": when if isinstance(when, (int, float)) and 0 <= when < booking.LAST_TIME else 0,
    }
    return stored if entry.items() <= stored.items() else {**entry, "as_stored": stored}
