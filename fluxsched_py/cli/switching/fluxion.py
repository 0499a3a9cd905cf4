"""Hand running jobs to Fluxion, and take them back.

When it loads, Fluxion takes any `scheduling` key in a job's R for its own graph, and ends the job
if it is not one. So for as long as Fluxion runs, that key is kept beside R instead. It
also plans by the expiration in R, so that is brought up to date.
"""

from __future__ import annotations

import errno
import json
from typing import Any

from fluxsched_py.cli.live import Instance
from fluxsched_py.cli.switching.jobs import Holder, queue_of
from fluxsched_py.config.fluxion import QMANAGER, RESOURCE

FEASIBILITY = "sched-fluxion-feasibility"

_ASIDE = "R_scheduling"  # in the job's directory of the KVS
_UNNAMED_QUEUE = "default"
# Stands for no time limit. Fluxion denies a job that would not fit even at the end of time.
_CENTURY = 100 * 365 * 86400
_DENIALS: dict[int | None, str | None] = {
    errno.EBUSY: None,
    errno.ENODEV: "unsatisfiable, at least with the nodes that are up",
}


def set_aside(instance: Instance, holders: list[Holder]) -> None:
    """Make each job's R one that Fluxion can read."""
    entries: list[tuple[int, str, object]] = []
    for holder, readable in zip(holders, _readable(instance, holders)):
        if readable != holder.stored:
            entries.append((holder.id, "R", readable))
        if "scheduling" in holder.stored and "scheduling" not in readable:
            entries.append((holder.id, _ASIDE, holder.stored["scheduling"]))
    instance.write_jobs(entries)


def put_back(instance: Instance, holders: list[Holder]) -> None:
    """Undo `set_aside`, for the jobs that still run."""
    aside = instance.read_jobs([holder.id for holder in holders], _ASIDE)
    entries: list[tuple[int, str, object]] = []
    for holder in holders:
        whole = _expiring(holder.stored, holder.expiration)
        if aside[holder.id] is not None:
            whole["scheduling"] = aside[holder.id]
            entries.append((holder.id, _ASIDE, None))
        if whole != holder.stored:
            entries.append((holder.id, "R", whole))
    instance.write_jobs(entries)


def rejected(instance: Instance, holders: list[Holder]) -> list[int]:
    """The running jobs that Fluxion would end. Its resource module must be loaded, and no other.

    They are entered as its queue manager will enter them, and then taken out again.
    """
    running = [holder for holder in holders if holder.running]
    requests = [
        {"jobid": holder.id, "R": json.dumps(readable)}
        for holder, readable in zip(running, _readable(instance, running))
    ]
    outcomes = instance.calls(f"{RESOURCE}.update", requests)
    failed = {holder.id for holder, outcome in zip(running, outcomes) if outcome.error}
    entered = [{"jobid": holder.id} for holder in running if holder.id not in failed]
    instance.calls(f"{RESOURCE}.cancel", entered)
    return sorted(failed)


def denial(instance: Instance, job: int, asked: dict[str, Any]) -> str | None:
    """Why Fluxion, now loaded, would deny a pending job; None if it would start it or keep it.

    Its feasibility check is not enough: a job may also be denied for what runs, or is down.
    So the match that the queue manager will ask for is made here, and undone.
    """
    queues = instance.call(f"{QMANAGER}.params")["params"]
    fcfs = queues.get(queue_of(asked) or _UNNAMED_QUEUE, queues)["queue-policy"] == "fcfs"
    command = "allocate_with_satisfiability" if fcfs else "allocate_orelse_reserve"
    request = {"cmd": command, "jobid": job, "jobspec": json.dumps(asked)}
    try:
        instance.call(f"{RESOURCE}.match", request)
    except OSError as error:
        if error.errno == errno.ETIMEDOUT:
            raise
        return _DENIALS.get(error.errno, "it cannot read the request")
    instance.call(f"{RESOURCE}.cancel", {"jobid": job})
    return None


def without_queue(
    instance: Instance, holders: list[Holder], pending: dict[int, dict[str, Any]]
) -> list[int]:
    """The jobs that Fluxion would end because their queue is no longer configured."""
    queues = instance.call("job-manager.queue-list")["queues"] or [_UNNAMED_QUEUE]
    # For a running job, Fluxion reads the jobspec as it was submitted.
    submitted = instance.read_jobs([holder.id for holder in holders if holder.running], "jobspec")
    return [
        job
        for job, asked in {**pending, **submitted}.items()
        if asked and (queue_of(asked) or _UNNAMED_QUEUE) not in queues
    ]


def _readable(instance: Instance, holders: list[Holder]) -> list[dict[str, Any]]:
    """A graph stays if Fluxion wrote it; sched-simple copies that of the whole instance."""
    whole = instance.call("resource.get")["R"].get("scheduling", {}).get("graph")
    found = []
    for holder in holders:
        start = holder.stored["execution"].get("starttime", 0)
        # Fluxion counts whole seconds, and rejects a job of none.
        readable = _expiring(holder.stored, max(holder.expiration or start + _CENTURY, start + 1))
        scheduling = readable.get("scheduling", {})
        if "topo" in scheduling or scheduling.get("graph") in (None, whole):
            readable.pop("scheduling", None)
        found.append(readable)
    return found


def _expiring(stored: dict[str, Any], expiration: float) -> dict[str, Any]:
    return {**stored, "execution": {**stored["execution"], "expiration": expiration}}
