"""What `flux topo` and nested instances ask about the nodes' failures."""

from __future__ import annotations

import heapq
import time
from typing import Any

from fluxsched_py import values
from fluxsched_py.broker import queries
from fluxsched_py.broker.failures.history import History
from fluxsched_py.broker.failures.node import DAY
from fluxsched_py.broker.service import Service
from fluxsched_py.broker.tasks import Tasks
from fluxsched_py.engine import Inventory
from fluxsched_py.steps import Steps
from fluxsched_py.values import Json
from rlite import idset

RECENT_DAYS = 30
REPEATED = 3  # recent failures that make a node a repeat offender
_NAMED = 100  # of those, in one answer
_PAGE = 128  # nodes


def ranks_named(inventory: Inventory, target: object) -> list[int]:
    """The ranks of an idset or a hostlist, also those that the instance has given up as lost."""
    whole = inventory.snapshot()
    whole.ranks = inventory.resources.ranks
    return queries.ranks_named(whole, target)


class Answers:
    """Answers in a line of its own, so that no question delays the record."""

    def __init__(
        self, handle: Any, inventory: Inventory, service: Service, history: History
    ) -> None:
        self._inventory, self._service, self._history = inventory, service, history
        self._tasks = Tasks(handle, service.handled)

    def listen(self) -> None:
        """Begin to answer the requests about failures."""
        self._service.answer("sched.topo-failures", self._page)
        self._service.answer(
            "sched.topo-offenders", lambda *_: self._tasks.start(self._offenders())
        )
        self._service.answer("sched.topo-repairs", self._repairs)

    def _page(self, request: Json, _: Any) -> Json:
        """The failures of the next nodes that have a record, by rank."""
        after = values.integer("after", request.get("after", -1), -1, idset.MAX_ID)
        nodes, hosts = self._history.nodes, self._inventory.hosts
        target = request.get("target")
        wanted = nodes if target is None else ranks_named(self._inventory, target)
        ranks = sorted([rank for rank in wanted if rank > after and rank in nodes])
        failures = [
            {"host": hosts[rank], "rank": rank, **failure._asdict()}
            for rank in ranks[:_PAGE]
            for failure in nodes[rank].failures
        ]
        return {"failures": failures, "next": ranks[_PAGE - 1] if ranks[_PAGE:] else None}

    def _offenders(self) -> Steps[Json]:
        """Count the recent failures and the repeat offenders, and name the worst of these."""
        since, total, found = time.time() - RECENT_DAYS * DAY, 0, []
        nodes = self._history.nodes
        for done, rank in enumerate(list(nodes), 1):
            failures = nodes[rank].count(since) if rank in nodes else 0
            total += failures
            if failures >= REPEATED:
                found.append((failures, nodes[rank].failures[-1], rank))
            if not done % _PAGE:
                yield
        hosts = self._inventory.hosts
        worst = [
            {"host": hosts[rank], "rank": rank, "failures": failures, "last": last._asdict()}
            for failures, last, rank in heapq.nlargest(
                _NAMED, found, key=lambda it: (it[0], it[1].start)
            )
        ]
        return {"days": RECENT_DAYS, "failures": total, "offenders": len(found), "worst": worst}

    def _repairs(self, request: Json, _: Any) -> Json:
        """When those of some ranks that have failed were last repaired."""
        known = self._inventory.repairs
        ranks = idset.members(idset.decode(request.get("ranks")) & self._inventory.ranks)
        return {"repairs": [(rank, known[rank]) for rank in ranks if rank in known]}
