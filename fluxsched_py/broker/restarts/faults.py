"""Which nodes were lost, and which nodes and devices were drained, and when.

The scheduler's own updates tell neither a drain from a loss, nor the loss of a drained node. The
resource module's journal does.
"""

from __future__ import annotations

import json
import math
from collections import deque
from collections.abc import Iterator
from typing import Any

from flux.constants import FLUX_RPC_STREAMING

from fluxsched_py.broker import wire
from fluxsched_py.broker.drains import Drains
from fluxsched_py.broker.failures import planned
from fluxsched_py.broker.restarts.endings import Fault
from fluxsched_py.broker.restarts.life import Life
from fluxsched_py.broker.restarts.run_record import DRAINED, NODE_LOST
from fluxsched_py.engine import record
from fluxsched_py.values import Json
from rlite import idset
from rlite.rset import ResourceSet

_REMEMBERED = 10_000  # events
_MARKS = {"offline": NODE_LOST, "drain": DRAINED}


class Faults:
    """Follows the journal from the first call of `watch` on, which also brings its past."""

    def __init__(self, handle: Any, drains: Drains) -> None:
        self._handle, self._drains = handle, drains
        self._journal: Any = None
        self._events: deque[tuple[str, float, int]] = deque(maxlen=_REMEMBERED)
        self._began = math.inf  # the journal has no losses from before the instance's last start
        self.is_current = False  # the past has been read

    def watch(self) -> None:
        """Begin to follow the journal, unless that has been done."""
        if not self._journal:
            self._journal = self._handle.rpc("resource.journal", flags=FLUX_RPC_STREAMING)
            self._journal.then(self._heard)

    def _heard(self, future: Any) -> None:
        try:
            events = json.loads(wire.next_answer(future))["events"]
        except OSError:  # the resource module has gone, and this one goes with it
            return
        self.is_current |= not events
        for event in events:
            name, context = event["name"], event.get("context", {})
            if name == "restart":
                self._began = event["timestamp"]
            elif name == "undrain" or (name in _MARKS and not _is_planned(context)):
                self._events.append((name, event["timestamp"], idset.decode(context["idset"])))

    def of(self, jobid: int, life: Life, resources: ResourceSet, until: float) -> Iterator[Fault]:
        """The faults from a job's start until some time, but no drain that it outlasted."""
        undrained = 0
        for name, time, ranks in reversed(self._events):
            if time < life.started:
                break
            if name == "undrain":
                undrained |= ranks if time < life.ended else 0
            elif time <= until:
                yield Fault(_MARKS[name], time, ranks & ~undrained if name == "drain" else ranks)
        for rank in idset.members(resources.ranks):
            reported = life.lost_hosts.get(resources.hosts[rank], math.inf)
            if reported < self._began:
                yield Fault(NODE_LOST, reported, 1 << rank)
            for entry in self._drains.on(rank):
                is_fault = life.started <= entry["time"] <= until and not _is_planned(entry)
                if is_fault and _holds(jobid, resources, rank, entry["type"], entry["name"]):
                    yield Fault(DRAINED, entry["time"], 1 << rank)


def _is_planned(drain: Json) -> bool:
    return planned.by_reason(drain.get("reason", ""))


def _holds(jobid: int, resources: ResourceSet, rank: int, kind: str, name: str) -> bool:
    """Whether a job had a device of a node, or a share of it."""
    groups = record.ours(jobid, resources).get("groups", ())
    held: Json = next(
        (it.get("held", {}) for it in groups if idset.decode(it["ranks"]) >> rank & 1), {}
    )
    if kind != "gpu":
        return name in held.get("items", {}).get(kind, ())
    whole = next(group.gpus for group in resources.groups if group.ranks >> rank & 1)
    return bool(whole >> int(name) & 1) or name in held.get("shares", {})
