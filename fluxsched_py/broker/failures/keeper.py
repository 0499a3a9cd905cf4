"""Keep the nodes' failures in the KVS, and tell the engine of their repairs."""

from __future__ import annotations

import json
import time
from collections.abc import Mapping
from typing import Any

from flux.constants import FLUX_RPC_STREAMING

from fluxsched_py.broker import wire
from fluxsched_py.broker.drains import Drains, Entry
from fluxsched_py.broker.failures import answers, node, parts
from fluxsched_py.broker.failures.history import History
from fluxsched_py.broker.failures.parts import Part
from fluxsched_py.broker.nesting import Parent
from fluxsched_py.broker.service import Service
from fluxsched_py.broker.stored import Stored
from fluxsched_py.broker.tasks import Outcome, Tasks, Work, result_of
from fluxsched_py.engine import Inventory
from fluxsched_py.steps import Steps, finish
from fluxsched_py.values import Json
from rlite import idset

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
        self._history = history = History(inventory)
        self._inherited: dict[int, float] = {}  # by rank: its last repair before this instance
        members: list[list[int]] = [[] for _ in range(parts.PARTS)]
        for rank, host in inventory.hosts.items():
            members[parts.number_of(host)].append(rank)
        self._parts = [Part(handle, n, idset.of(ranks), log) for n, ranks in enumerate(members)]
        for part in self._parts:
            part.load(history)
        finish(self._put_in_force(list(history.nodes)))
        self._stale: set[Part] = set()  # they lack a change
        self._is_saving = False  # that is waiting for its turn
        self._is_live = False  # the journal's old events have all been read
        # By rank, the last repair of each node that is up, and is out of service by the record.
        self._mended_meanwhile = {
            rank: record.repaired
            for rank, record in history.nodes.items()
            if record.marks & {node.LOST, node.DRAINED} and inventory.up >> rank & 1
        }

    @property
    def stored(self) -> Stored:
        """A key of the record; one that has a problem, if any has."""
        return max((part.stored for part in self._parts), key=lambda it: bool(it.problem))

    def listen(self, parent: Parent | None) -> None:
        """Catch up with what has happened since the record was stored, and begin to answer."""
        history = self._history
        marked = [rank for rank, it in history.nodes.items() if node.DEVICE in it.marks]
        drained = {rank: self._drains.on(rank) for rank in (*marked, *self._inventory.drained)}

        def is_new(rank: int, when: float) -> bool:
            return when > self._part_of(rank).devices_seen

        self._take(history.devices_are(drained, is_new, time.time()))
        self._drains.changed = self._devices_changed
        self._journal = self._handle.rpc("resource.journal", flags=FLUX_RPC_STREAMING)
        self._journal.then(self._heard)
        if parent and parent.record and len(parent.ranks) > 1:
            request = {"ranks": idset.encode(idset.of(parent.ranks.values()))}
            # It joins the line only once answered, since the parent's scheduler may never answer.
            self._asked = parent.handle.rpc("sched.topo-repairs", request)
            self._asked.then(lambda answer: self._take(self._inherit(answer, parent.ranks)))
        self._service.answer("sched.topo-clear-failures", self._clear)
        answers.Answers(self._handle, self._inventory, self._service, history).listen()

    def _take(self, work: Work[None]) -> None:
        self._tasks.start(work).then(self._taken)

    def _taken(self, outcome: Outcome) -> None:
        """Save what has changed, once for all the work that is in line by now."""
        self._service.log_failure(outcome)
        if self._history.changed and not self._is_saving:
            self._is_saving = True
            self._tasks.start(self._save()).then(self._service.log_failure)

    def _devices_changed(self, drained: Mapping[int, list[Entry]], now: float) -> None:
        self._take(self._history.devices_are(drained, lambda _, when: when == now, now))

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
            stored = () if self._is_live else self._parts
            known = sum([part.ranks for part in stored if event["timestamp"] <= part.seen])
            yield from self._history.apply(event, known)
            yield

    def _caught_up(self) -> Steps[None]:
        """End the failures whose ends the journal has lost, as it does when it grows too long."""
        self._is_live, nodes = True, self._history.nodes
        before, self._mended_meanwhile = self._mended_meanwhile.items(), {}
        ranks = idset.of(r for r, last in before if r in nodes and nodes[r].repaired == last)
        yield from self._history.mend(ranks, time.time(), node.LOST, node.DRAINED)

    def _inherit(self, answer: Any, parents_ranks: Mapping[int, int]) -> Steps[None]:
        try:
            theirs = dict(answer.get()["repairs"])
        except OSError as error:
            self._log.info(f"the enclosing instance tells of no repairs: {error}")
            return
        self._inherited = {rank: theirs[up] for rank, up in parents_ranks.items() if up in theirs}
        yield from self._put_in_force(list(self._inherited))

    def _clear(self, request: Json, _: Any) -> Outcome:
        ranks = answers.ranks_named(self._inventory, request.get("target"))
        for part in self._parts:
            part.stored.check_writable()

        def work() -> Work[None]:
            yield from self._history.clear(ranks)
            yield from self._save()

        return self._tasks.start(work())

    def _part_of(self, rank: int) -> Part:
        return self._parts[parts.number_of(self._inventory.hosts[rank])]

    def _save(self) -> Work[None]:
        """Put the changes in force, and store them. After an error, the next change tries again."""
        self._is_saving, history = False, self._history
        changed, history.changed = list(history.changed), set()
        yield from self._put_in_force(changed)
        self._stale.update(map(self._part_of, changed))
        for part in list(self._stale):
            yield from part.commit(history)
            self._stale.remove(part)

    def _put_in_force(self, ranks: list[int]) -> Steps[None]:
        """Bound the records of some ranks, make their texts, and give the engine their repairs."""
        history, inventory, now, repairs = self._history, self._inventory, time.time(), {}
        for done, rank in enumerate(ranks, 1):
            record, texts = history.nodes.get(rank) or node.Node(), self._part_of(rank).texts
            record.trim(history.most_each, now)
            if record.failures or record.marks:
                texts[rank] = wire.dumps(node.write(record, inventory.hosts[rank], rank))
            else:
                texts.pop(rank, None)
                history.nodes.pop(rank, None)
            repaired = record.repaired or self._inherited.get(rank)
            if repaired != inventory.repairs.get(rank):
                repairs[rank] = repaired
            if not done % _NODES_A_STEP:
                yield
        if repairs:
            inventory.set_repairs(repairs)
