"""The hello protocol: take on the jobs that hold resources, whoever started them."""

from __future__ import annotations

import json
import time
from typing import Any

from flux.job import JobID, job_raise_async

from fluxsched_py.broker import wire
from fluxsched_py.engine import Engine, record, report
from rlite import idset, rset
from rlite.errors import InputError


def hello(handle: Any, engine: Engine, instance_ranks: int, log: Any) -> list[int]:
    """Rebuild the ledger, and return the jobs in it.

    The KVS has our record; only the job manager knows of updates.
    """
    jobs, recovered = list(_holders(handle).values()), []
    stored = list(wire.lookups(handle, [wire.job_key(job["id"], b"R") for job in jobs]))
    asks = [b'{"id":%d,"attrs":["R"]}' % job["id"] for job in jobs]
    for job, text, answer in zip(jobs, stored, wire.calls(handle, b"job-manager.getattr", asks)):
        jobid = job["id"]
        current = json.loads(answer).get("R") if answer else None
        try:
            resources = _readable(text, current)
        except InputError as error:
            _abandon(handle, log, jobid, str(error))
            continue
        freed = idset.decode(job.get("free", ""))
        missing = resources.ranks & ~freed & ~instance_ranks
        if missing:
            reason = f"rank {idset.encode(missing)} is no longer in the instance"
            _abandon(handle, log, jobid, reason)
        if current:
            resources.expiration = current["execution"].get("expiration", 0)
        try:
            running = record.running(jobid, job["userid"], resources, freed)
        except InputError as error:
            log.error(f"hello: {JobID(jobid).f58}: {error}; it keeps its cores and GPUs")
            running = record.running(jobid, job["userid"], resources, freed, extras=False)
        for problem in engine.answer(time.time(), report.mismatches, running):
            log.warning(wire.printable(f"hello: {JobID(jobid).f58} holds {problem}"))
        engine.recover(running)
        if freed or answer is None:  # it is inactive, and only housekeeping holds its nodes
            engine.job_over(jobid)
        recovered.append(jobid)
    return recovered


def catch_up(handle: Any, engine: Engine, recovered: list[int]) -> None:
    """Free what was released between hello and ready: the job manager sends no word of it."""
    holders = _holders(handle) if recovered else {}
    for jobid in recovered:
        if jobid not in holders:
            engine.free(jobid)
        elif holders[jobid].get("free"):
            engine.free(jobid, idset.decode(holders[jobid]["free"]))


def _holders(handle: Any) -> dict[int, dict[str, Any]]:
    """A job that is in housekeeping but not yet inactive is listed twice, the second time truly."""
    answers = wire.stream(handle, b"job-manager.sched-hello", b'{"partial-ok":true}')
    return {job["id"]: job for job in map(json.loads, answers)}


def _readable(text: bytes | None, current: object) -> rset.ResourceSet:
    try:
        return rset.decode(json.loads(text or b""))
    except (ValueError, RecursionError):
        return rset.decode(current)


def _abandon(handle: Any, log: Any, jobid: int, reason: str) -> None:
    """As the stock scheduler does, end a job whose resources the instance no longer has."""
    log.error(f"hello: {JobID(jobid).f58}: {reason}; raising a fatal exception")
    try:
        job_raise_async(handle, jobid, "scheduler-restart", 0, reason).get()
    except OSError as error:  # it has ended, and only housekeeping holds its nodes
        log.debug(f"hello: {JobID(jobid).f58}: {error}")
