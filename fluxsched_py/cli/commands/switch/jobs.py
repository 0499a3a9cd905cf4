"""The instance's active jobs, as the job manager has them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

from fluxsched_py.cli.instance.live import Instance
from rlite import idset, jobspec, rset

_RUN = 16  # RFC 21; the states before it are lower
_INACTIVE = 64


class Holder(NamedTuple):
    """A job that has resources."""

    id: int
    stored: dict[str, Any]  # R in the KVS, which is what a scheduler reads when it loads
    expiration: float  # the stored one misses any `flux update`
    released: int  # ranks that housekeeping has given back
    jobspec: dict[str, Any]
    running: bool  # if not, it has ended, and only its clean-up holds the resources


class Jobs(NamedTuple):
    """The active jobs that a change of scheduler concerns."""

    holders: list[Holder]
    pending: dict[int, dict[str, Any]]  # the jobspec of each job that has yet to start


def read(instance: Instance) -> Jobs:
    """Read the active jobs.

    One that starts meanwhile is among both the pending jobs and the holders.
    """
    pending = read_pending(instance)
    return Jobs(read_holders(instance), pending)


def read_pending(instance: Instance) -> dict[int, dict[str, Any]]:
    """The jobs that have yet to start: also those that are held, or wait for another."""
    return jobspecs(instance, [job for job, state in _states(instance).items() if state < _RUN])


def read_holders(instance: Instance) -> list[Holder]:
    """The jobs that a scheduler is told of when it loads."""
    states = _states(instance)
    released = _released(instance)
    stored = instance.read_jobs(released, "R")
    current = _attributes(instance, released, "R")
    asked = jobspecs(instance, released)
    return [
        Holder(
            job,
            stored[job],
            current.get(job, stored[job])["execution"].get("expiration", 0),
            ranks,
            asked.get(job, {}),
            states.get(job, _INACTIVE) <= _RUN,
        )
        for job, ranks in released.items()
        if stored[job]
    ]


def jobspecs(instance: Instance, ids: Iterable[int]) -> dict[int, Any]:
    """The jobspecs that a scheduler is sent, with any updates. A purged job is left out."""
    return _attributes(instance, ids, "jobspec")


def queue_of(asked: object) -> str | None:
    """The queue that a jobspec names."""
    return jobspec.system_attributes(asked).get("queue")


def send_missed_frees(instance: Instance, holders: list[Holder]) -> None:
    """Tell a scheduler that has just loaded what was released between its hello and its ready.

    The job manager sends no word of that, and the scheduler would keep it from jobs for good.
    What has been given to another job since was evidently freed.
    """
    now = _released(instance)
    changed = [holder for holder in holders if now.get(holder.id) != holder.released]
    if not changed:
        return
    kept, in_use = (_allocated(instance, service) for service in ("sched", "job-manager"))
    for holder in changed:
        resources = rset.decode({**holder.stored, "scheduling": {}})
        gone = now.get(holder.id, resources.ranks) & ~holder.released
        resources.groups = [
            group._replace(ranks=ranks)
            for group in resources.groups
            if (ranks := gone & group.ranks & _holding(kept, group) & ~_holding(in_use, group))
        ]
        if resources.groups:
            free = {"id": holder.id, "R": rset.encode(resources), "final": holder.id not in now}
            instance.send("sched.free", free)


def _allocated(instance: Instance, service: str) -> list[rset.Group]:
    allocated = instance.call(f"{service}.resource-status")["allocated"]
    return rset.decode(allocated).groups if allocated and allocated["execution"]["R_lite"] else []


def _holding(groups: list[rset.Group], wanted: rset.Group) -> int:
    """The ranks on which some groups have any of the cores of another."""
    return sum(group.ranks for group in groups if group.cores & wanted.cores)


def _states(instance: Instance) -> dict[int, int]:
    listed = instance.call("job-manager.list", {"max_entries": 0})["jobs"]
    return {job["id"]: job["state"] for job in listed}


def _released(instance: Instance) -> dict[int, int]:
    """Each job that holds resources, with the ranks that it has given back.

    This sends a hello, which alone changes nothing.
    """
    answers = instance.stream("job-manager.sched-hello", {"partial-ok": True})
    return {job["id"]: idset.decode(job.get("free", "")) for job in answers}


def _attributes(instance: Instance, ids: Iterable[int], name: str) -> dict[int, Any]:
    requests: list[dict[str, Any]] = [{"id": job, "attrs": [name]} for job in ids]
    outcomes = instance.calls("job-manager.getattr", requests)
    return {
        request["id"]: outcome.answer[name]
        for request, outcome in zip(requests, outcomes)
        if outcome.error is None
    }
