"""The hello protocol: take on the jobs that hold resources, whoever started them."""

from __future__ import annotations

import json
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from flux.future import Future
from flux.job import JobID, job_raise_async

from fluxsched_py.broker import aside, wire
from fluxsched_py.engine import Engine, Member, record, report
from rlite import idset, rset
from rlite.errors import InputError


class Holder(NamedTuple):
    """A job that has resources."""

    listed: dict[str, Any]  # its answer to hello
    stored: Any  # R in the KVS, which has our record; None if that is missing or not JSON
    current: Any  # R as the job manager has it, with any update; None once the job is inactive


def hello(
    handle: Any, engine: Engine, instance_ranks: int, log: Any, count: Callable[[Member, str], None]
) -> list[int]:
    """Rebuild the ledger, and return the jobs in it. Each R gets back what was set aside.

    `count` is told whose each job is, and the quota in its record.
    """
    recovered = []
    for job, stored, current in rewrite(handle, log, aside.restored):
        jobid = job["id"]
        try:
            resources = _readable(stored, current)
        except InputError as error:
            _abandon(handle, log, jobid, str(error))
            continue
        freed = idset.decode(job.get("free", ""))
        missing = resources.ranks & ~freed & ~instance_ranks
        if missing:
            reason = f"rank {idset.encode(missing)} is no longer in the instance"
            _abandon(handle, log, jobid, reason)
        try:
            running = record.running(jobid, job["userid"], resources, freed)
        except InputError as error:
            log.error(f"hello: {JobID(jobid).f58}: {error}; it keeps its cores and GPUs")
            running = record.running(jobid, job["userid"], resources, freed, extras=False)
        for problem in engine.answer(time.time(), report.mismatches, running):
            log.warning(wire.printable(f"hello: {JobID(jobid).f58} holds {problem}"))
        engine.recover(running)
        if quota := record.ours(jobid, resources).get("quota"):
            count(Member(running.user, running.terms.bank, running.terms.chosen), str(quota))
        if freed or current is None:  # it is inactive, and only housekeeping holds its nodes
            engine.job_over(jobid)
        recovered.append(jobid)
    return recovered


def rewrite(handle: Any, log: Any, form: Callable[[Any, float], Any]) -> list[Holder]:
    """Store each holder's R in the form that a function makes of it and of the job's expiration."""
    found, entries = [], []
    for holder in _with_resources(handle):
        try:
            expiration = (holder.current or holder.stored)["execution"].get("expiration", 0)
            new = form(holder.stored, expiration)
        except (KeyError, TypeError, AttributeError):  # a damaged R is left as it is
            new = holder.stored
        if new != holder.stored:
            entries.append((wire.job_key(holder.listed["id"], b"R"), wire.dumps(new)))
        found.append(holder._replace(stored=new))
    try:
        if entries:
            Future(wire.commit(handle, entries)).get()
    except OSError as error:
        log.error(f"cannot rewrite the R of running jobs in the KVS: {error}")
    return found


def _with_resources(handle: Any) -> Iterator[Holder]:
    jobs = list(_holders(handle).values())
    stored = list(wire.lookups(handle, [wire.job_key(job["id"], b"R") for job in jobs]))
    asks = [b'{"id":%d,"attrs":["R"]}' % job["id"] for job in jobs]
    for job, text, answer in zip(jobs, stored, wire.calls(handle, b"job-manager.getattr", asks)):
        try:
            document = json.loads(text or b"")
        except (ValueError, RecursionError):
            document = None
        yield Holder(job, document, json.loads(answer).get("R") if answer else None)


def catch_up(handle: Any, engine: Engine, recovered: list[int]) -> None:
    """Free what was released between hello and ready: the job manager sends no word of it."""
    holders = _holders(handle) if recovered else {}
    for jobid in recovered:
        if jobid not in holders:
            engine.free(jobid)
        elif holders[jobid].get("free"):
            engine.free(jobid, idset.decode(holders[jobid]["free"]))


def _holders(handle: Any) -> dict[int, dict[str, Any]]:
    """List the jobs that hold resources. Of two entries for a job, the second is right."""
    answers = wire.stream(handle, b"job-manager.sched-hello", b'{"partial-ok":true}')
    return {job["id"]: job for job in map(json.loads, answers)}


def _readable(stored: object, current: object) -> rset.ResourceSet:
    try:
        return rset.decode(stored)
    except (ValueError, RecursionError):
        return rset.decode(current)


def _abandon(handle: Any, log: Any, jobid: int, reason: str) -> None:
    """As the stock scheduler does, end a job whose resources the instance no longer has."""
    log.error(f"hello: {JobID(jobid).f58}: {reason}; raising a fatal exception")
    try:
        job_raise_async(handle, jobid, "scheduler-restart", 0, reason).get()
    except OSError as error:  # it has ended, and only housekeeping holds its nodes
        log.debug(f"hello: {JobID(jobid).f58}: {error}")
