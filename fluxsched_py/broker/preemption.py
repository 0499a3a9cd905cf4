"""Warn and end the jobs that the engine preempts, and hand unfinished preemptions over a reload."""

from __future__ import annotations

import json
import time
from collections.abc import Callable
from typing import Any

from flux.constants import FLUX_RPC_NORESPONSE
from flux.future import Future
from flux.job import JobID

from fluxsched_py.broker import wire
from fluxsched_py.engine import Engine, Preempt, report
from rlite import idset

KEY = b"sched-topo.preempting"
VERSION = 1
_FATAL, _NOTICE = 0, 5  # severities of an exception


def carry_out(handle: Any, decision: Preempt, signal: int, private: bool) -> None:
    """A job that exits at the signal gets no fatal exception, so the warning says why as well."""
    other = "another job" if private else f"job {JobID(decision.for_job).f58}"
    cause = other if decision.for_job else f"reservation {decision.reservation}"
    left = max(0.0, decision.ends_at - time.time())
    severity, note = _FATAL, f"preempted for {cause}"
    if not decision.final:
        severity, note = _NOTICE, f"{note}: it will be ended in {left:.0f}s"
    # Either request fails only for a job that has ended or not yet begun.
    request = {"id": decision.job, "type": "preempt", "severity": severity, "note": note}
    handle.rpc("job-manager.raise", request, flags=FLUX_RPC_NORESPONSE)
    if not decision.final:
        request = {"id": decision.job, "signum": signal}
        handle.rpc("job-manager.kill", request, flags=FLUX_RPC_NORESPONSE)


def save(handle: Any, engine: Engine, carry: Callable[[Preempt], None]) -> None:
    """On unloading. What the engine has decided by then is carried out first."""
    warnings, preemptors = engine.answer(time.time(), report.preemptions)
    for decision in engine.decided():
        if isinstance(decision, Preempt):
            carry(decision)
    if warnings or preemptors:
        stored = {
            "version": VERSION,
            "warned": [warning._asdict() for warning in warnings],
            "preempting": [[jobid, idset.encode(ranks)] for jobid, ranks in preemptors.items()],
        }
        Future(wire.commit(handle, [(KEY, wire.dumps(stored))])).get()


def resume(handle: Any, engine: Engine, log: Any) -> None:
    """On loading, once the running jobs are known. What was saved serves only once."""
    [text] = wire.lookups(handle, [KEY])
    if text in (None, b"{}"):
        return
    Future(wire.commit(handle, [(KEY, "{}")])).get()
    try:
        stored = json.loads(text or b"")
        warnings = [
            Preempt(int(it["job"]), it["ends_at"] + 0.0, False, int(it["for_job"]), "")
            for it in stored["warned"]
        ]
        preemptors = {int(jobid): idset.decode(ranks) for jobid, ranks in stored["preempting"]}
    except (ValueError, KeyError, TypeError) as error:
        log.error(f"{KEY.decode()} in the KVS is damaged, so preemption begins anew: {error!r}")
        return
    asks = [b'{"id":%d,"attrs":["jobspec"]}' % jobid for jobid in preemptors]
    active = wire.calls(handle, b"job-manager.getattr", asks)
    engine.resume(warnings, dict(job for job, found in zip(preemptors.items(), active) if found))
