"""Hand running jobs to Fluxion, and take them back."""

from __future__ import annotations

import errno
import json
from typing import Any

from fluxsched_py.broker import aside
from fluxsched_py.cli.commands.switch.jobs import Holder, queue_of
from fluxsched_py.cli.instance.live import Instance
from fluxsched_py.config.fluxion import QMANAGER, RESOURCE

FEASIBILITY = "sched-fluxion-feasibility"

_BESIDE = "R_scheduling"  # a key beside R, in which a job's `scheduling` may also have been stored
_UNNAMED_QUEUE = "default"
_DENIALS: dict[int | None, str | None] = {
    errno.EBUSY: None,
    errno.ENODEV: "unsatisfiable, at least with the nodes that are up",
}


def set_aside(instance: Instance, holders: list[Holder]) -> None:
    """Make each job's R one that Fluxion can read."""
    pairs = zip(holders, _readable(instance, holders))
    instance.write_jobs([(job.id, "R", new) for job, new in pairs if new != job.stored])


def put_back(instance: Instance, holders: list[Holder]) -> None:
    """Give each job that still runs the R that it had before `set_aside`."""
    beside = instance.read_jobs([holder.id for holder in holders], _BESIDE)
    entries: list[tuple[int, str, object]] = []
    for holder in holders:
        whole = aside.restored(holder.stored, holder.expiration)
        if beside[holder.id] is not None:
            whole["scheduling"] = beside[holder.id]
            entries.append((holder.id, _BESIDE, None))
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
    graph = instance.call("resource.get")["R"].get("scheduling", {}).get("graph")
    return [aside.for_fluxion(holder.stored, holder.expiration, graph) for holder in holders]
