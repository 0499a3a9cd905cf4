"""What `flux topo status`, `metrics` and `plan` ask about the whole instance."""

from __future__ import annotations

import math
from typing import Any

from fluxsched_py import values
from fluxsched_py.broker import access
from fluxsched_py.broker.service import Inquiry, Service
from fluxsched_py.broker.stats import Stats
from fluxsched_py.engine import MAX_JOB_ID, Engine, report
from fluxsched_py.values import Json
from rlite import idset
from rlite.errors import InputError


class Overviews:
    """Guests see no more of others' jobs than in `flux jobs`: in private mode, nothing."""

    def __init__(self, service: Service, engine: Engine, stats: Stats) -> None:
        self._service, self._engine, self._stats = service, engine, stats

    def listen(self) -> None:
        """Begin to answer."""
        for name, answerer in (
            ("nodes", self._nodes),
            ("activity", self._activity),
            ("running", self._running),
            ("promises", self._promises),
        ):
            self._service.answer(f"sched.topo-{name}", answerer, guests=True)

    def _confined(self, message: Any) -> int | None:
        """The caller, if they may know only of their own jobs."""
        return access.guest(message) if self._service.private else None

    def _nodes(self, request: Json, _: Any) -> Inquiry:
        block = values.integer("after", request.get("after", 0), 0, idset.MAX_ID)
        return Inquiry(report.node_page, (block,))

    def _activity(self, _: Json, message: Any) -> Inquiry:
        """The pools; and the waits and the module's statistics, or nulls."""

        def with_stats(answer: Json) -> Json:
            if self._confined(message) is not None:
                return {**answer, "waits": None, "stats": None, "private": True}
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
        arguments = (after, self._confined(message))
        return Inquiry(report.running_page, arguments, lambda page: self._screened(page, message))

    def _promises(self, request: Json, message: Any) -> Inquiry:
        arguments = (values.integer("after", request.get("after", 0), 0), self._confined(message))
        return Inquiry(report.promises, arguments, lambda page: self._screened(page, message))

    def _screened(self, page: Json, message: Any) -> Json:
        guest = access.guest(message)
        for job in page["jobs"]:
            if guest in (None, job["user"]):
                continue
            if "start" in job:
                job.update(standby=None, reservation=None, parts=None)
            else:
                job.update(standby=None, preempted=None, end=job["limit"])
                for part in job["parts"]:
                    del part["shares"]
        return {**page, "only_own": self._confined(message) is not None}
