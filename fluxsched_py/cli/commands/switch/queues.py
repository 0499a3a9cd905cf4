"""Keep jobs from starting while the scheduler changes. Submission goes on."""

from __future__ import annotations

import time
from collections.abc import Iterable

from fluxsched_py.cli.commands.switch import jobs
from fluxsched_py.cli.instance.live import Instance
from rlite.errors import InputError

_REASON = "flux topo switch is changing the scheduler"
_POLL = 0.02
_SCHED = 8  # RFC 21


def started(instance: Instance, scheduler_loaded: bool) -> set[str | None]:
    """The queues whose jobs may start."""
    if not scheduler_loaded:
        return _with_queued_jobs(instance)
    return {name for name in _names(instance) if _status(instance, name)["start"]}


def stop(instance: Instance, names: Iterable[str | None]) -> None:
    """Stop queues, and wait until the job manager has seen that the scheduler is gone."""
    for name in names:
        _set(instance, name, start=False, reason=_REASON)
    deadline = time.monotonic() + instance.patience
    while instance.call("job-manager.alloc-query")["alloc_pending"]:
        if time.monotonic() > deadline:
            raise InputError("the job manager does not take back the pending jobs")
        time.sleep(_POLL)


def unstoppable(instance: Instance) -> list[int]:
    """The waiting jobs whose queue has left the config: no stop takes them from the scheduler."""
    names = _names(instance)
    if names == [None]:  # stopping the unnamed queue stops every job
        return []
    listed = instance.call("job-manager.list", {"max_entries": 0})["jobs"]
    waiting = [job["id"] for job in listed if job["state"] == _SCHED and job["priority"]]
    asked = jobs.jobspecs(instance, waiting)
    return sorted(job for job in asked if jobs.queue_of(asked[job]) not in names)


def abandoned(instance: Instance) -> list[str | None]:
    """The queues that a switch left stopped when it was killed."""
    return [n for n in _names(instance) if _status(instance, n).get("stop_reason") == _REASON]


def can_start_at_once(instance: Instance, names: set[str | None]) -> bool:
    """Flux starts one queue or all of them in a request."""
    return len(names) <= 1 or names == set(_names(instance))


def start(instance: Instance, names: set[str | None]) -> None:
    """Let the jobs of these queues start again."""
    if names == set(_names(instance)):
        _set(instance, None, start=True)
        return
    for name in names & set(_names(instance)):
        _set(instance, name, start=True)


def _names(instance: Instance) -> list[str | None]:
    return instance.call("job-manager.queue-list")["queues"] or [None]


def _status(instance: Instance, name: str | None) -> dict[str, object]:
    return dict(instance.call("job-manager.queue-status", {"name": name} if name else {}))


def _set(instance: Instance, name: str | None, **state: object) -> None:
    """Start or stop a queue, or with no name all queues.

    With `nocheckpoint`, a restart of the broker forgets the change.
    """
    which = {"name": name, "all": False} if name else {"all": True}
    instance.call("job-manager.queue-start", {**which, **state, "nocheckpoint": True})


def _with_queued_jobs(instance: Instance) -> set[str | None]:
    """The queues that have jobs waiting for a scheduler.

    With no scheduler every queue is said to be stopped, but only a started one has such jobs.
    """
    length = instance.call("job-manager.alloc-query")["queue_length"]
    if not length:
        return set()
    first = instance.call("job-manager.list", {"max_entries": length})["jobs"]
    asked = jobs.jobspecs(instance, [job["id"] for job in first])
    names = _names(instance)
    return {None} if names == [None] else {*map(jobs.queue_of, asked.values())} & {*names}
