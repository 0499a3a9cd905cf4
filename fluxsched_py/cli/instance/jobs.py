"""What an instance knows of one job."""

from __future__ import annotations

import errno
import json

from fluxsched_py.cli.instance.live import Instance
from fluxsched_py.cli.text.output import job_name
from fluxsched_py.values import Json
from rlite import hostlist, idset
from rlite.errors import InputError
from rlite.rset import ResourceSet

_EVENTLOG = "guest.exec.eventlog"
_STATES = {
    1: "new",
    2: "depend",
    4: "priority",
    8: "sched",
    16: "run",
    32: "cleanup",
    64: "inactive",
}


def listed(instance: Instance, jobid: int) -> Json:
    """What `flux jobs` knows of a job, with its state as a word."""
    try:
        job = instance.call("job-list.list-id", {"id": jobid, "attrs": ["all"]})["job"]
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.EPERM):
            raise
        raise InputError(f"there is no job {job_name(jobid)}") from None
    return {**job, "state": _STATES[job["state"]]}


def network_of(instance: Instance, jobid: int, resources: ResourceSet, network: Json) -> Json:
    """The network in a job's record, with each group's hosts and, where known, its tasks."""
    ranks, groups = idset.members(resources.ranks), []
    tasks = dict(zip(ranks, _tasks_of_nodes(instance, jobid, len(ranks))))
    for group in network["groups"]:
        members = idset.members(idset.decode(group["ranks"]))
        hosts = hostlist.compress(resources.hosts[rank] for rank in members)
        ids = _joined([tasks[rank] for rank in members]) if tasks else None
        groups.append({**group, "hosts": hosts, "tasks": ids})
    return {**network, "groups": groups}


def _tasks_of_nodes(instance: Instance, jobid: int, nnodes: int) -> list[range]:
    """Each node's tasks, if the shells have started and gave each node one run of them."""
    try:
        found = instance.call("job-info.lookup", {"id": jobid, "keys": [_EVENTLOG], "flags": 0})
        events = {event["name"]: event for event in map(json.loads, found[_EVENTLOG].splitlines())}
        blocks = events["shell.start"]["context"]["taskmap"]["map"]
        if sum(size for _, size, _, _ in blocks) != nnodes:
            return []
        tasks, start = {}, 0
        for first, size, each, repeat in blocks:
            if repeat != 1 or each < 1 or not 0 < size <= nnodes:
                return []
            for node in range(first, first + size):
                tasks[node], start = range(start, start + each), start + each
        return [tasks[node] for node in range(nnodes)]
    except (OSError, KeyError, TypeError, ValueError):  # the job's user can write to this log
        return []


def _joined(tasks: list[range]) -> str:
    return idset.encode_joined((some.start, some.stop - 1) for some in tasks)
