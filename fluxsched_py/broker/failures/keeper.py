"""Keep the nodes' failures in the KVS, and tell the engine of their repairs."""

from __future__ import annotations

import json
import math
import time
from collections.abc import Mapping
from typing import Any

from flux.constants import FLUX_RPC_STREAMING

from fluxsched_py.broker import queries, wire
from fluxsched_py.broker.drains import Drains, Entry
from fluxsched_py.broker.failures import node
from fluxsched_py.broker.failures.answers import Answers
from fluxsched_py.broker.failures.history import History
from fluxsched_py.broker.nesting import Parent
from fluxsched_py.broker.service import Service
from fluxsched_py.broker.stored import Stored
from fluxsched_py.broker.tasks import Outcome, Tasks, Work, result_of
from fluxsched_py.engine import Inventory
from fluxsched_py.steps import Steps, finish
from fluxsched_py.values import Json
from rlite import idset
from rlite.errors import InputError

KEY = "sched-topo.failures"
_MOST_ABSENT = 4096  # hosts that the instance lacks now, and whose records are kept
_NODES_A_STEP = 64
_SERVING = ("init", "quorum", "run")  # the lead broker's states before it sends the others away
_WITH_R = b'"name":"resource-define"'  # comes alone, with an R that may be too large to parse


class FailureKeeper:
    """Takes in what happens to the nodes, one thing at a time and in order.

    A change is in force before it is stored. If the module dies in between, the journal and the
    stored drains of devices tell the next one of it again.
    """

    def __init__(
        self, handle: Any, inventory: Inventory, service: Service, log: Any, drains: Drains
    ) -> None:
        self._handle, self._inventory, self._service, self._log = handle, inventory, service, log
        self._drains, self._tasks = drains, Tasks(handle, service.handled)
        self.stored = Stored(handle, KEY, log)
        self._history = History(inventory)
        self._texts: dict[int, str] = {}  # each rank's entry as JSON, so that a commit is quick
        self._unused: list[str] = []  # entries of absent hosts and damaged ones, to store again
        self._inherited: dict[int, float] = {}  # by rank: its last repair before this instance
        self._is_saving = False  # that is waiting for its turn
        self._is_stale = False  # the stored record lacks a change
        self._load()
        # Up to this time the journal's events are in the record. None once its backlog is read.
        self._known_until: float | None = self._history.seen
        self._stored_times = self._times()
        self._up_at_load = inventory.up

    def _load(self) -> None:
        history, now, absent = self._history, time.time(), []
        value = self.stored.read() or {"seen": 0, "devices_seen": 0, "nodes": []}
        try:
            times = [node.read_time(value.get(key)) for key in ("seen", "devices_seen")]
            if not isinstance(value.get("nodes"), list):
                raise InputError("it has no list of nodes")
        except InputError as error:
            self.stored.lock(f"is damaged: {error}")
            return
        history.seen, history.devices_seen = times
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
            elif (repaired := record.repaired or 0) > now - node.KEPT_FOR:
                absent.append((repaired, wire.dumps(entry)))
        self._unused += [text for _, text in sorted(absent)[-_MOST_ABSENT:]]
        finish(self._put_in_force(list(history.nodes)))

    def listen(self, parent: Parent | None) -> None:
        """Catch up with what has happened since the record was stored, and begin to answer."""
        history = self._history
        marked = [rank for rank, it in history.nodes.items() if node.DEVICE in it.marks]
        drained = {rank: self._drains.on(rank) for rank in (*marked, *self._inventory.drained)}
        new_from = math.nextafter(history.devices_seen, math.inf)
        self._take(history.devices_are(drained, new_from, time.time()))
        self._drains.changed = self._devices_changed
        self._journal = self._handle.rpc("resource.journal", flags=FLUX_RPC_STREAMING)
        self._journal.then(self._heard)
        if parent and parent.record and len(parent.ranks) > 1:
            self._take(self._inherit(parent))
        self._service.answer("sched.topo-clear-failures", self._clear)
        Answers(self._handle, self._inventory, self._service, history).listen()

    def _take(self, work: Work[None]) -> None:
        self._tasks.start(work).then(self._service.log_failure)
        if not self._is_saving:
            self._is_saving = True
            self._tasks.start(self._save()).then(self._service.log_failure)

    def _devices_changed(self, drained: Mapping[int, list[Entry]], now: float) -> None:
        self._take(self._history.devices_are(drained, now, now))

    def _heard(self, journal: Any) -> None:
        try:
            text = wire.next_answer(journal)
        except OSError as error:
            self._log.debug(f"the resource journal has ended: {error}")
            return
        if _WITH_R not in text[:200]:
            self._take(self._apply(text))

    def _apply(self, text: bytes) -> Work[None]:
        events = json.loads(text)["events"]
        if not events:
            yield from self._caught_up()
        elif any(event["name"] == "offline" for event in events):
            broker = yield from result_of(self._handle.rpc("state-machine.get"))
            if broker["state"] not in _SERVING:
                events = [event for event in events if event["name"] != "offline"]
        for event in events:
            is_known = self._known_until is not None and event["timestamp"] <= self._known_until
            yield from self._history.apply(event, is_known)
            yield

    def _caught_up(self) -> Steps[None]:
        """End the stored failures of nodes that were up at the load, if the journal lost that."""
        known_until, self._known_until = self._known_until or 0.0, None
        records = list(self._history.nodes.items())
        stale = (rank for rank, it in records if it.marks and (it.repaired or 0) <= known_until)
        ranks = idset.of(stale) & self._up_at_load
        yield from self._history.mend(ranks, time.time(), node.LOST, node.DRAINED)

    def _inherit(self, parent: Parent) -> Work[None]:
        request = {"ranks": idset.encode(idset.of(parent.ranks.values()))}
        try:
            answer = yield from result_of(parent.handle.rpc("sched.topo-repairs", request))
        except OSError as error:
            self._log.info(f"the enclosing instance tells of no repairs: {error}")
            return
        theirs = dict(answer["repairs"])
        self._inherited = {rank: theirs[up] for rank, up in parent.ranks.items() if up in theirs}
        yield from self._put_in_force(list(self._inherited))

    def _clear(self, request: Json, _: Any) -> Outcome:
        ranks = queries.ranks_named(self._inventory, request.get("target"))
        self.stored.check_writable()

        def work() -> Work[None]:
            yield from self._history.clear(ranks)
            yield from self._save()

        return self._tasks.start(work())

    def _times(self) -> str:
        return f'"seen":{self._history.seen!r},"devices_seen":{self._history.devices_seen!r}'

    def _save(self) -> Work[None]:
        """Put the changes in force, and store them. After an error, the next change tries again."""
        self._is_saving, history = False, self._history
        changed, history.changed = list(history.changed), set()
        yield from self._put_in_force(changed)
        self._is_stale |= bool(changed) or self._times() != self._stored_times
        if self._is_stale and not self.stored.is_locked:
            entries = ",".join([*self._unused, *self._texts.values()])
            yield from self.stored.commit(f'{self._times()},"nodes":[{entries}]')
            self._is_stale, self._stored_times = False, self._times()

    def _put_in_force(self, ranks: list[int]) -> Steps[None]:
        """Bound the records of some ranks, make their texts, and give the engine their repairs."""
        history, inventory, now, repairs = self._history, self._inventory, time.time(), {}
        for done, rank in enumerate(ranks, 1):
            record = history.nodes.get(rank) or node.Node()
            record.trim(history.most_each, now)
            if record.failures or record.marks:
                self._texts[rank] = wire.dumps(node.write(record, inventory.hosts[rank], rank))
            else:
                self._texts.pop(rank, None)
                history.nodes.pop(rank, None)
            repaired = record.repaired or self._inherited.get(rank)
            if repaired != inventory.repairs.get(rank):
                repairs[rank] = repaired
            if not done % _NODES_A_STEP:
                yield
        if repairs:
            inventory.set_repairs(repairs)
