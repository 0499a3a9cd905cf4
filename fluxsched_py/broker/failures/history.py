"""The failures of all nodes, worked out from the resource journal and from drains of devices."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping

from fluxsched_py.broker.failures import planned
from fluxsched_py.broker.failures.node import DEVICE, DRAINED, LOST, PLANNED, Node
from fluxsched_py.engine import Inventory
from fluxsched_py.steps import Steps
from fluxsched_py.values import Json
from rlite import hostlist, idset

_NODES_A_STEP = 128
_WAVE_GAP = 600.0  # seconds without a loss after which the next one begins a new wave
_MOST_FAILURES = 100_000  # shared out among the nodes, within the next two bounds
_FEWEST_EACH, _MOST_EACH = 6, 64
_LEAD = 1  # the rank that reports the losses, and so is never among them


class History:
    """The records of the nodes that have one."""

    def __init__(self, inventory: Inventory) -> None:
        self._inventory = inventory
        self.nodes: dict[int, Node] = {}  # by rank
        self.changed: set[int] = set()  # ranks whose records may have changed since it was emptied
        self.seen = 0.0  # the time of the journal's last event
        self.devices_seen = 0.0  # and of the last drain of a device
        share = _MOST_FAILURES // max(1, len(inventory.hosts))
        self.most_each = min(max(share, _FEWEST_EACH), _MOST_EACH)  # failures that a node keeps
        self._online = 0
        self._is_this_run = False  # events before the instance's start may have other ranks
        # The ranks that were lost in quick succession, as in a reboot, and when that was.
        self._wave, self._wave_start, self._wave_end = 0, 0.0, -math.inf

    def rank_of(self, host: str, before: int) -> int | None:
        """The rank that a host has now. It had another `before`, and may have several."""
        ranks = self._inventory.ranks_of_host.get(host)
        return None if not ranks else before if before in ranks else ranks[0]

    def apply(self, event: Json, known: int = 0) -> Steps[None]:
        """Take in an event of the journal, which the records of the `known` ranks have already."""
        name, time, context = event["name"], event["timestamp"], event.get("context", {})
        if name == "restart":
            self._is_this_run, self._online = True, 0
        if name in ("restart", "online"):
            ranks = self._ranks(context["idset" if name == "online" else "online"])
            self._online |= ranks
            yield from self.mend(ranks & ~known, time, LOST)
        elif name == "offline":
            yield from self._went_offline(self._ranks(context["idset"]), time, known)
        elif name == "drain":
            ranks = yield from self._drained_ranks(context)
            yield from self._drained(ranks, time, context.get("reason", ""), known)
        elif name == "undrain":
            ranks = yield from self._drained_ranks(context)
            yield from self.mend(ranks & ~known, time, DRAINED, PLANNED)
        self.seen = max(self.seen, time)

    def mend(self, ranks: int, time: float, *marks: str) -> Steps[None]:
        """Take marks away from those of some ranks that have them."""
        for done, rank in enumerate(idset.members(ranks) if self.nodes else (), 1):
            for mark in self.nodes[rank].marks.intersection(marks) if rank in self.nodes else ():
                if mark == PLANNED:
                    self._changing(rank).marks.discard(mark)
                else:
                    self._changing(rank).mend(mark, time)
            if not done % _NODES_A_STEP:
                yield

    def devices_are(
        self,
        drained: Mapping[int, Iterable[Json]],
        is_new: Callable[[int, float], bool],
        now: float,
    ) -> Steps[None]:
        """Take in all the drained devices of some ranks. `is_new` takes a rank and a time."""
        reservations = self._inventory.reservations.values()
        windows: dict[float, int] = {}  # by time
        for done, (rank, entries) in enumerate(drained.items(), 1):
            faults = [it for it in entries if not planned.by_reason(it["reason"])]
            for it in sorted(faults, key=lambda it: it["time"]):
                time = it["time"]
                if is_new(rank, time):
                    if time not in windows:
                        windows[time] = planned.in_windows(reservations, -1, time)
                        yield
                    if not windows[time] >> rank & 1:
                        reason = f"{it['type']}:{it['name']} {it['reason']}".strip()
                        self._changing(rank).fail(DEVICE, time, reason)
                    self.changed.add(rank)
                    self.devices_seen = max(self.devices_seen, time)
            if not faults and rank in self.nodes and DEVICE in self.nodes[rank].marks:
                self._changing(rank).mend(DEVICE, now)
            if not done % _NODES_A_STEP:
                yield

    def clear(self, ranks: Iterable[int]) -> Steps[None]:
        """Forget the failures of some ranks."""
        for done, rank in enumerate(ranks, 1):
            if rank in self.nodes:
                self._changing(rank).clear()
            if not done % _NODES_A_STEP:
                yield

    def _changing(self, rank: int) -> Node:
        self.changed.add(rank)
        return self.nodes.setdefault(rank, Node())

    def _ranks(self, text: str) -> int:
        return idset.decode(text) & self._inventory.resources.ranks

    def _drained_ranks(self, context: Json) -> Steps[int]:
        if self._is_this_run or "nodelist" not in context:
            return self._ranks(context["idset"])
        found, before = [], idset.members(idset.decode(context["idset"]))
        for done, (host, rank) in enumerate(zip(hostlist.expand(context["nodelist"]), before), 1):
            found.append(self.rank_of(host, rank))
            if not done % _NODES_A_STEP:
                yield
        return idset.of(rank for rank in found if rank is not None)

    def _went_offline(self, ranks: int, time: float, known: int) -> Steps[None]:
        if time > self._wave_end + _WAVE_GAP:
            self._wave, self._wave_start = 0, time
        self._online &= ~ranks
        self._wave, self._wave_end = self._wave | ranks, time
        gone = self._wave & ~self._online
        is_reboot = planned.is_whole_cluster(gone, self._online & ~_LEAD)
        ranks &= ~known
        self.changed.update(idset.members(ranks))  # so that an excuse outlasts its reservation
        excused = planned.in_windows(self._inventory.reservations.values(), ranks, time)
        concerned = gone & ~known if is_reboot else ranks & ~excused
        for done, rank in enumerate(idset.members(concerned), 1):
            marks = self.nodes[rank].marks if rank in self.nodes else ()
            if is_reboot and LOST in marks:
                self._changing(rank).excuse_loss(self._wave_start)
            elif not is_reboot and PLANNED not in marks:
                self._changing(rank).fail(LOST, time)
            if not done % _NODES_A_STEP:
                yield

    def _drained(self, ranks: int, time: float, reason: str, known: int) -> Steps[None]:
        inventory = self._inventory
        if planned.by_reason(reason) or planned.is_whole_cluster(ranks, inventory.ranks & ~ranks):
            excused = ranks
        else:
            excused = planned.in_windows(inventory.reservations.values(), ranks, time)
        for done, rank in enumerate(idset.members(ranks & ~known), 1):
            if excused >> rank & 1:
                self._changing(rank).marks.add(PLANNED)
            else:
                self._changing(rank).fail(DRAINED, time, reason)
            if not done % _NODES_A_STEP:
                yield
