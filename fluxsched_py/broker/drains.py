"""Drained devices. They are kept in the KVS, so they outlast a reload and a restart."""

from __future__ import annotations

import json
from typing import Any

from flux.future import Future

from fluxsched_py.broker import wire
from fluxsched_py.engine.state.cluster import Cluster
from rlite import idset
from rlite.errors import InputError, unknown

KEY = b"sched-topo.drained"
VERSION = 1


class Drains:
    """Entries are objects with host, rank, type, name, reason and time."""

    def __init__(self, handle: Any, cluster: Cluster, log: Any) -> None:
        self.handle, self.cluster = handle, cluster
        self.entries: list[dict[str, Any]] = []
        [text] = wire.lookups(handle, [KEY])
        try:
            self.entries = (
                [_checked(entry) for entry in json.loads(text)["devices"]] if text else []
            )
        except (ValueError, KeyError, TypeError) as error:
            log.error(f"{KEY.decode()} in the KVS is damaged, so no device is drained: {error!r}")
        self._apply()

    def _rank(self, entry: dict[str, Any]) -> int | None:
        """Ranks may be renumbered by a restart, so the host decides."""
        ranks = self.cluster.ranks_of_host.get(entry["host"], ())
        return int(entry["rank"]) if entry["rank"] in ranks else next(iter(ranks), None)

    def on(self, rank: int) -> list[dict[str, Any]]:
        """The entries that are in force on a rank."""
        return [entry for entry in self.entries if self._rank(entry) == rank]

    def _apply(self) -> None:
        drained: dict[int, set[tuple[str, str]]] = {rank: set() for rank in self.cluster.drained}
        for entry in self.entries:
            rank = self._rank(entry)
            if rank is not None:
                drained.setdefault(rank, set()).add((entry["type"], entry["name"]))
        for rank, devices in drained.items():
            if frozenset(devices) != self.cluster.drained.get(rank):
                self.cluster.set_drained(rank, frozenset(devices))

    def change(self, ranks: list[int], device: str, reason: str | None, now: float) -> Any:
        """Drain a device on some ranks, or with no reason undrain it. Returns the commit."""
        known = {(self._rank(e), e["type"], e["name"]): e for e in self.entries}
        absent = [e for e in self.entries if self._rank(e) is None]
        for rank in ranks:
            host = self.cluster.resources.hosts[rank]
            names = {f"{kind}:{name}": (kind, name) for at, kind, name in known if at == rank}
            spelled = self._spellings(rank)
            if reason is None:
                key = names.get(device) or spelled.get(device)
                if not key or not known.pop((rank, key[0], key[1]), None):
                    raise InputError(f"{host}: {unknown('drained device', device, names)}")
            elif device in spelled:
                kind, name = spelled[device]
                entry = {"host": host, "rank": rank, "type": kind, "name": name}
                known[rank, kind, name] = {**entry, "reason": reason, "time": now}
            else:
                proper = [f"{kind}:{name}" for kind, name in spelled.values()]
                raise InputError(f"{host}: {unknown('device', device, proper)}")
        self.entries = absent + [entry for key, entry in known.items() if key[0] is not None]
        self._apply()
        text = wire.dumps({"version": VERSION, "devices": self.entries})
        return Future(wire.commit(self.handle, [(KEY, text)]))

    def _spellings(self, rank: int) -> dict[str, tuple[str, str]]:
        node_type = self.cluster.type_of(rank)
        assert node_type
        devices = [("gpu", str(gpu)) for gpu in idset.members(node_type.any_gpus)]
        devices += [(unit.type, unit.name) for unit in node_type.key.items]
        return {
            f"{kind}{glue}{name}": (kind, name) for glue in ("", "=", ":") for kind, name in devices
        }


def _checked(entry: dict[str, Any]) -> dict[str, Any]:
    if not all(isinstance(entry[key], str) for key in ("host", "type", "name", "reason")):
        raise TypeError("a name is not a string")
    if entry["type"] == "gpu":
        idset.decode(str(int(entry["name"])))
    return {**entry, "rank": int(entry["rank"])}
