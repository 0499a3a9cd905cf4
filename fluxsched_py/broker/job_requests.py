"""What the job manager tells the scheduler about jobs (RFC 27), passed on to the engine."""

from __future__ import annotations

import json
import math
import re
import time
from collections.abc import Callable
from typing import Any

from flux.job import JobID

from fluxsched_py import values
from fluxsched_py.broker import banks, default_limits, journal, wire
from fluxsched_py.broker.admission import Admission
from fluxsched_py.broker.extensions import Extensions
from fluxsched_py.broker.lobby import Arrival
from fluxsched_py.broker.protocol import Allocations
from fluxsched_py.broker.restarts.keeper import Restarts
from fluxsched_py.broker.service import Inquiry, Service
from fluxsched_py.engine import MAX_JOB_ID, Deny, Engine, JobspecReader, report
from rlite import rset
from rlite.errors import InputError

_JOB_ID = re.compile(rb'"id":\s*([0-9]+)')
_ID_AND_PRIORITY = re.compile(rb"\[\s*([0-9]{1,20})\s*,\s*(-?[0-9]{1,20})\s*\]")


class JobRequests:
    """Takes the job manager's requests, and the events of its journal."""

    def __init__(
        self,
        handle: Any,
        engine: Engine,
        admission: Admission,
        reader: JobspecReader,
        allocations: Allocations,
        restarts: Restarts,
        extensions: Extensions,
        log: Any,
        wake: Callable[[], None],
    ) -> None:
        self._handle, self._engine, self._reader = handle, engine, reader
        self._allocations, self._log, self._wake = allocations, log, wake
        self._admission, self._extensions = admission, extensions
        self._restarts, self._dependents = restarts, restarts.dependents
        self.table: dict[str, Any] = {}  # Flux's whole config

    def listen(self, service: Service) -> None:
        """Begin to take the requests."""
        service.listen("sched.alloc", self._alloc)
        service.listen("sched.free", self._free)
        service.listen("sched.cancel", self._cancel)
        service.listen("sched.prioritize", self._prioritize)
        service.answer("sched.expiration", self._expiration)

    def watch_journal(self) -> None:
        """Begin to follow the journal, once the running jobs are known."""
        self._journal = journal.watch(self._handle, self._log, self._job_over, self._prolog_ended)

    def _alloc(self, message: Any) -> None:
        text, ticket = wire.payload(message), wire.envelope(message)
        try:
            request = wire.decode(text)
            jobid = values.integer("id", request["id"], 0, MAX_JOB_ID)
            ask, duration = self._reader.read(request.get("jobspec"))
        except InputError as error:
            found = _JOB_ID.search(text)
            if not found:
                raise
            self._allocations.deny(Deny(int(found[1]), ticket, str(error)))
            return
        may_be_cut = default_limits.may_be_default(self.table, ask, duration)
        if may_be_cut and default_limits.was_filled_in(self._handle, jobid):
            ask = ask._replace(open_ended=True)
        priority, submitted = int(request["priority"]), request["t_submit"] + 0.0
        if not math.isfinite(submitted):
            raise InputError("t_submit is not a time")
        priority = self._dependents.admit(jobid, request["jobspec"], priority)
        user, bank = request["userid"], banks.claimed(request["jobspec"])
        job = (jobid, ask, duration, priority, submitted, user, ticket, bank)
        self._admission.lobby.enter(
            Arrival(*job, self._restarts.succession(jobid), time.monotonic())
        )

    def _job_over(self, jobid: int) -> None:
        self._engine.job_over(jobid)
        self._restarts.ending(jobid)
        self._wake()

    def _prolog_ended(self, jobid: int, when: float) -> None:
        percent = self.table.get("exec", {}).get("max-start-delay-percent", 25)
        self._engine.prolog_ended(jobid, when, percent / 100)
        self._wake()

    def _free(self, message: Any) -> None:
        request = json.loads(wire.payload(message))
        final = request.get("final", "R" not in request)
        jobid = int(request["id"])
        self._restarts.ending(jobid, is_freed=final)
        self._engine.free(jobid, None if final else rset.decode(request["R"]).ranks)

    def _cancel(self, message: Any) -> None:
        jobid = int(wire.decode(wire.payload(message))["id"])
        self._admission.lobby.cancel(jobid)
        self._dependents.forget(jobid)
        self._engine.cancel(jobid, may_return=True)

    def _prioritize(self, message: Any) -> None:
        """Pass new priorities to the engine.

        The message may name every pending job, so the engine reads the pairs as it comes to them.
        """
        text = wire.payload(message)
        for queue in (self._engine, self._admission.lobby):
            pairs = ((int(it[1]), int(it[2])) for it in _ID_AND_PRIORITY.finditer(text))
            queue.prioritize(self._dependents.prioritized(pairs))

    def _expiration(self, request: dict[str, Any], _: Any) -> Inquiry | None:
        expiration = request.get("expiration")
        if not isinstance(expiration, (int, float)) or not 0 <= expiration < math.inf:
            raise InputError("expiration must be a time, or 0 for none")
        jobid = values.integer("id", request.get("id"), 0, MAX_JOB_ID)
        if self._extensions.is_ours(jobid, expiration):
            return None

        def apply(refusal: str) -> None:
            if refusal:  # the job manager does not pass the cause on
                self._log.notice(wire.printable(f"{JobID(jobid).f58} is not extended: {refusal}"))
                raise InputError(refusal)
            self._engine.set_expiration(jobid, expiration)

        return Inquiry(report.extension_refusal, (jobid, expiration), apply, urgent=True)
