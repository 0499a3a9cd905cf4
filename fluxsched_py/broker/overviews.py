"""What `flux topo status`, `metrics` and `plan` ask about the whole instance."""

from __future__ import annotations

import math
from typing import Any

from fluxsched_py import values
from fluxsched_py.broker.service import Inquiry, Service
from fluxsched_py.broker.stats import Stats
from fluxsched_py.engine import MAX_JOB_ID, Engine, Question, report
from fluxsched_py.values import Json
from rlite import idset
from rlite.errors import InputError


class Overviews:
    """Answers about all nodes and all jobs, most of them a page at a time."""

    def __init__(self, service: Service, engine: Engine, stats: Stats) -> None:
        self._service, self._engine, self._stats = service, engine, stats

    def listen(self) -> None:
        """Begin to answer the requests about the whole instance."""
        for name, answerer in (
            ("nodes", self._nodes),
            ("activity", self._activity),
            ("running", self._running),
            ("promises", self._promises),
        ):
            self._service.answer(f"sched.topo-{name}", answerer)

    def _nodes(self, request: Json, _: Any) -> Inquiry:
        block = values.integer("after", request.get("after", 0), 0, idset.MAX_ID)
        return Inquiry(report.node_page, (block,))

    def _activity(self, *_: object) -> Inquiry:
        """Ask for the pools, the drains and the waits, and add the module's statistics."""

        def with_stats(answer: Json) -> Json:
            stats = self._stats.report(self._engine)
            return {**answer, "stats": stats, "private": self._service.private}

        return Inquiry(report.activity, (), with_stats)

    def _running(self, request: Json, message: Any) -> Inquiry:
        after = request.get("after")
        if after is not None:
            end, jobid = after if isinstance(after, list) and len(after) == 2 else ("", None)
            if not isinstance(end, (int, float, type(None))):
                raise InputError("after must be a time and a job id")
            after = (math.inf if end is None else end, values.integer("id", jobid, 0, MAX_JOB_ID))
        return self._page(report.running_page, after, message)

    def _promises(self, request: Json, message: Any) -> Inquiry:
        after = values.integer("after", request.get("after", 0), 0)
        return self._page(report.promises, after, message)

    def _page(self, question: Question[Json], after: object, message: Any) -> Inquiry:
        """Ask for a page of jobs.

        In private mode a guest pages through only their own, so that `next` tells of no other job.
        """
        user = self._service.confined_to(message)
        return Inquiry(question, (after, user), lambda page: {**page, "only_own": user is not None})
