"""Refuse a job at submission if it could never run."""

from __future__ import annotations

import errno
from typing import Any

from fluxsched_py.broker import access, banks, default_limits
from fluxsched_py.broker.admission import Admission
from fluxsched_py.broker.discovery import Discovery
from fluxsched_py.broker.service import Inquiry
from fluxsched_py.engine import Ask, Engine, Inventory, JobspecReader, Refusal, Verdict, report
from rlite.errors import InputError


class Feasibility:
    """The service that Flux's validator and `flux update` ask."""

    def __init__(
        self,
        engine: Engine,
        inventory: Inventory,
        admission: Admission,
        reader: JobspecReader,
        discovery: Discovery,
    ) -> None:
        self._engine, self._inventory, self._admission = engine, inventory, admission
        self._reader, self._discovery = reader, discovery
        self.table: dict[str, Any] = {}  # Flux's whole config

    def check(self, request: dict[str, Any], message: Any) -> object:
        """Answer `feasibility.check`. A refusal is an error."""
        ask, duration = self._reader.read(request.get("jobspec"))
        # A job that comes back is submitted held, and an update has no urgency. A cap that was
        # lowered refuses neither, but still ends their restarts.
        cap = self._inventory.config.max_restarts
        if (ask.options.restart or 0) > cap and request.get("urgency"):
            raise InputError(f"topo.restart = {ask.options.restart} is over max-restarts = {cap}")
        limit = 0 if default_limits.may_be_default(self.table, ask, duration) else duration
        limit = ask.options.min_time or limit
        # Flux's validator asks as the owner, for whoever has submitted the job.
        user = request.get("userid") if access.guest(message) is None else message.userid
        user, bank = user if isinstance(user, int) else None, banks.claimed(request["jobspec"])
        return self._admission.check(ask, limit, user, bank, lambda: self._judge(ask, user))

    def _judge(self, ask: Ask, user: int | None) -> Inquiry | None:
        verdict = self._engine.known_verdict(ask)
        if verdict is None:
            return Inquiry(report.verdict, (ask,), self._refuse_if_infeasible, True, user)
        self._refuse_if_infeasible(verdict)
        return None

    def _refuse_if_infeasible(self, verdict: Verdict) -> None:
        # While topologies are coming in, a job gets the benefit of the doubt.
        if isinstance(verdict, Refusal) and not (verdict.doubtful and self._in_doubt()):
            raise OSError(errno.EOVERFLOW if verdict.request else errno.EINVAL, verdict.reason)

    def _in_doubt(self) -> bool:
        ranks, unknown = self._inventory.ranks, self._inventory.unknown
        return self._discovery.busy or any(
            not group.ranks & ranks & ~unknown and group.ranks & unknown
            for group in self._inventory.resources.groups
        )
