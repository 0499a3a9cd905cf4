"""The stored record. It is in parts, since a commit pauses the module for as long as it is large.

A host's name decides its part. Each part says up to when it has taken in the events of its hosts,
so the parts need not be stored together.
"""

from __future__ import annotations

import time
import zlib
from typing import Any

from fluxsched_py.broker import wire
from fluxsched_py.broker.failures import node
from fluxsched_py.broker.failures.history import History
from fluxsched_py.broker.stored import Stored
from fluxsched_py.broker.tasks import Work
from rlite.errors import InputError

KEY = "sched-topo.failures"
PARTS = 32
_MOST_ABSENT = 128  # hosts of one part that the instance lacks now, and whose records are kept


def number_of(host: str) -> int:
    """The part that has a host's record."""
    return zlib.crc32(host.encode()) % PARTS


class Part:
    """One key of the KVS, with the records of some hosts."""

    def __init__(self, handle: Any, number: int, ranks: int, log: Any) -> None:
        self.stored, self.ranks = Stored(handle, f"{KEY}.{number}", log), ranks
        self.seen = self.devices_seen = 0.0  # as in `History`, when the part was loaded
        self.texts: dict[int, str] = {}  # each rank's entry as JSON, so that a commit is quick
        self._unused: list[str] = []  # entries of absent hosts and damaged ones, to store again

    def load(self, history: History) -> None:
        """Read the part, and add its nodes to a history."""
        value, absent = self.stored.read(), []
        if value is None:
            return
        try:
            times = [node.read_time(value.get(key)) for key in ("seen", "devices_seen")]
            if not isinstance(value.get("nodes"), list):
                raise InputError("it has no list of nodes")
        except InputError as error:
            self.stored.lock(f"is damaged: {error}")
            return
        self.seen, self.devices_seen = times
        for entry in value["nodes"]:
            try:
                record, host, before = node.read(entry)
            except InputError as error:
                self.stored.report(f"has a damaged entry: {error}")
                self._unused.append(wire.dumps(entry))
                continue
            rank = history.rank_of(host, before)
            if rank is not None and rank not in history.nodes:
                history.nodes[rank] = record
            elif (repaired := record.repaired or 0) > time.time() - node.KEPT_FOR:
                absent.append((repaired, wire.dumps(entry)))
        self._unused += [text for _, text in sorted(absent)[-_MOST_ABSENT:]]

    def commit(self, history: History) -> Work[None]:
        """Store the part, which has all that a history has taken in. A locked one is left alone."""
        if not self.stored.is_locked:
            seen = max(self.seen, history.seen)
            devices_seen = max(self.devices_seen, history.devices_seen)
            entries = ",".join([*self._unused, *self.texts.values()])
            yield from self.stored.commit(
                f'"seen":{seen!r},"devices_seen":{devices_seen!r},"nodes":[{entries}]'
            )
