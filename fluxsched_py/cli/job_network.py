"""A job's place in the network, for `flux topo job` and `flux topo explain`."""

from __future__ import annotations

import json
from collections.abc import Sequence

from fluxsched_py.cli import shortfall
from fluxsched_py.cli.live import Instance
from fluxsched_py.cli.output import SCREENFUL, Output
from fluxsched_py.values import Json
from rlite import hostlist, idset
from rlite.rset import ResourceSet
from rlite.words import plural

_EVENTLOG = "guest.exec.eventlog"


def of_job(instance: Instance, jobid: int, resources: ResourceSet, network: Json) -> Json:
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


def _spread(numbers: Sequence[int], levels: Sequence[str]) -> str:
    return ", ".join(map(shortfall.domains, numbers, levels))


def show(out: Output, network: Json) -> None:
    """Print the domains used beside the ideal."""
    levels, groups = network["levels"], network["groups"]
    used, ideal = _spread(network["used"], levels), _spread(network["ideal"], levels)
    if not any(name for group in groups for name in group["path"]):
        out.line("network", "its nodes are in no domain", "yellow")
    elif used == ideal:
        out.line("network", f"{used}, as on an idle cluster", "green")
    else:
        out.line("network", f"{used}; on an idle cluster, {ideal}", "yellow")
    if network.get("segment"):
        out.line("segments", f"of {network['segment']} nodes")
    if any("," in (group.get("tasks") or "") for group in groups):
        out.line(
            "note",
            "tasks are not in network order: the job is an instance, has its own task map, "
            "or would need one too long for PMI (-o pmi=off lifts that)",
        )


def show_domains(out: Output, network: Json) -> None:
    """Print a row for each lowest domain."""
    groups = network["groups"]
    shown = groups if out.verbose else groups[: SCREENFUL * 2 // 3]
    rows = [{**group, "domain": _path_text(group["path"])} for group in shown]
    fields = [name for name in ("hosts", "ranks", "tasks") if groups[0].get(name)]
    out.table(rows, ("domain", *fields), "Network")
    if len(shown) < len(groups):
        out.show(f"(and {plural(len(groups) - len(shown), 'more domain')}; --verbose lists them)")


def _path_text(path: Sequence[str]) -> str:
    """A switch that stands in for a missing level is named once, as in FLUX_TOPO_NETWORK."""
    return "/".join(name for name, above in zip(path, ("", *path)) if name not in ("", above))
