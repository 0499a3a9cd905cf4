"""The hello protocol: take on the jobs that hold resources, whoever started them."""

from __future__ import annotations

import json
from typing import Any

from flux.job import JobID, job_raise_async

from fluxsched_py.broker import wire
from fluxsched_py.engine.core import Engine
from fluxsched_py.engine.model.load import COUNT, ITEM
from fluxsched_py.engine.report import record
from fluxsched_py.engine.state.ledger import RunningJob
from rlite import idset, rset
from rlite.errors import InputError


def hello(handle: Any, engine: Engine, log: Any) -> None:
    """Rebuild the ledger. The KVS has our record; only the job manager knows of updates."""
    jobs = list(_holders(handle).values())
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
        ranks = resources.ranks & ~idset.decode(job.get("free", ""))
        if ranks & ~engine.cluster.ranks:
            missing = idset.encode(ranks & ~engine.cluster.ranks)
            _abandon(handle, log, jobid, f"rank {missing} is no longer in the instance")
        try:
            running = record.running(jobid, job["userid"], resources, ranks)
        except InputError as error:
            log.error(f"hello: {JobID(jobid).f58}: {error}; it keeps its cores and GPUs")
            running = record.running(jobid, job["userid"], resources, ranks, extras=False)
        for problem in _mismatches(running, engine):
            log.warning(f"hello: {JobID(jobid).f58} holds {problem}")
        expiration = current["execution"].get("expiration", 0) if current else resources.expiration
        engine.recover(running, expiration)


def catch_up(handle: Any, engine: Engine) -> None:
    """Free what was released between hello and ready: the job manager sends no word of it."""
    holders = _holders(handle) if engine.ledger.jobs else {}
    for jobid in list(engine.ledger.jobs):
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


def _mismatches(job: RunningJob, engine: Engine) -> list[str]:
    cluster = engine.cluster
    engine.sync()
    found = [
        f"{kind}, which is no longer a pool"
        for kind, _ in job.pools
        if kind not in cluster.catalog.pools
    ]
    for holding in job.holdings:
        rank, grant = holding.ranks[0], holding.grant
        node = cluster.index.find(rank)
        if node is None:
            continue
        if grant.cores & node[1].cores or grant.gpus & node[1].gpus:
            found.append(f"cores or GPUs of rank {rank} that another job holds too")
        for (kind, resource, name), _ in grant.extras:
            if kind in (ITEM, COUNT) and not cluster.declares(rank, resource, name):
                found.append(f"{resource} {name} on rank {rank}, which is no longer configured")
    return found
