"""Keep jobs from starting while the scheduler changes. Submission goes on."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterable, Iterator

from fluxsched_py.cli.live import Instance
from fluxsched_py.cli.switching import jobs
from rlite.errors import InputError

_REASON = "flux topo switch is changing the scheduler"
_POLL = 0.02
_SCHED = 8  # RFC 21


@contextlib.contextmanager
def paused(instance: Instance, scheduler_loaded: bool) -> Iterator[None]:
    """Stop the queues that are started, and wait until the scheduler has given up their jobs."""
    if scheduler_loaded:
        started = {name for name in _names(instance) if _status(instance, name)["start"]}
    else:
        started = _with_queued_jobs(instance)
    try:
        for name in started:
            _set(instance, name, start=False, reason=_REASON)
        deadline = time.monotonic() + instance.patience
        while instance.call("job-manager.alloc-query")["alloc_pending"]:
            if time.monotonic() > deadline:
                raise InputError("the scheduler does not give up its pending jobs")
            time.sleep(_POLL)
        yield
    finally:
        start(instance, {*started, *abandoned(instance)})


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


def start(instance: Instance, names: Iterable[str | None]) -> None:
    """Let the jobs of these queues start again."""
    for name in names:
        _set(instance, name, start=True)


def _names(instance: Instance) -> list[str | None]:
    return instance.call("job-manager.queue-list")["queues"] or [None]


def _status(instance: Instance, name: str | None) -> dict[str, object]:
    return dict(instance.call("job-manager.queue-status", {"name": name} if name else {}))


def _set(instance: Instance, name: str | None, **state: object) -> None:
    """With `nocheckpoint`, a restart of the broker forgets the change."""
    named = {"name": name} if name else {}
    instance.call("job-manager.queue-start", {**named, **state, "all": False, "nocheckpoint": True})


def _with_queued_jobs(instance: Instance) -> set[str | None]:
    """With no scheduler every queue is said to be stopped, but only a started one queues jobs."""
    length = instance.call("job-manager.alloc-query")["queue_length"]
    if not length:
        return set()
    first = instance.call("job-manager.list", {"max_entries": length})["jobs"]
    asked = jobs.jobspecs(instance, [job["id"] for job in first])
    names = _names(instance)
    return {None} if names == [None] else {*map(jobs.queue_of, asked.values())} & {*names}
