"""flux topo status: show what is free in the cluster."""

from __future__ import annotations

import argparse
import errno
from pathlib import Path

from fluxsched_py import values
from fluxsched_py.cli.drawing import cluster as cluster_drawing
from fluxsched_py.cli.instance import census, failures
from fluxsched_py.cli.instance.census import Census, Group
from fluxsched_py.cli.instance.live import Instance
from fluxsched_py.cli.text.output import SCREENFUL, Output, add_table_options
from fluxsched_py.cli.text.times import clock
from fluxsched_py.values import Json
from rlite import hostlist, idset

_COUNTS = ("nodes", "up", "idle")
_AMOUNTS = ("cores", "gpus", "shares", "stranded", "unusable", "memory", "resources")
_SHOWN = {
    "type": ("hosts", *_COUNTS, *_AMOUNTS),
    "queue": ("queue", "running", "pending", *_COUNTS, *_AMOUNTS, "hosts"),
    "switch": ("switch", *_COUNTS, *_AMOUNTS, "hosts"),
    "node": ("host", "state", "queue", "switch", *_AMOUNTS),
}
_FIELDS = (
    *dict.fromkeys(field for shown in _SHOWN.values() for field in shown),
    *("ranks", "free_cores", "total_cores", "free_gpus", "total_gpus", "stranded_hosts"),
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the options."""
    parser.add_argument(
        "--by", metavar="WHAT",
        help="a row for each type of node (the default), queue, switch, node, "
        "or domain of a level of the network",
    )  # fmt: skip
    parser.add_argument("--svg", metavar="FILE", help="also draw every node into an SVG file")
    add_table_options(parser, _FIELDS)


def run(args: argparse.Namespace, out: Output) -> None:
    """Print what is free, as free/total."""
    by = "type" if args.by is None else args.by
    with Instance() as instance:
        status = {**instance.scheduler("status"), "failures": instance.scheduler("offenders")}
        nodes = census.take(instance) if args.svg or by != "type" else None
        if nodes and by != "type":
            status.update(by=by, rows=_entries(instance, nodes, by))
    if nodes and args.svg:
        picture = cluster_drawing.draw(nodes, _drawn_groups(nodes, args.by, status["groups"]))
        Path(args.svg).write_text(picture, encoding="utf-8")
    if out.as_json:
        out.json(status)
        return
    rows = [_row(entry, out.format is None) for entry in status.get("rows", status["groups"])]
    out.listing(rows, _FIELDS if out.format else _SHOWN.get(by, _SHOWN["switch"]))
    if out.chatty:
        _show_the_rest(out, status)
        _show_offenders(out, status["failures"])


def _entries(instance: Instance, nodes: Census, by: str) -> list[Json]:
    """An entry for each queue, switch or node, with its name and its amounts."""
    groups = nodes.by(by)
    if by == "queue":
        jobs = _jobs_by_queue(instance, [group.name for group in groups])
        names = [{"queue": group.name, **jobs[group.name]} for group in groups]
    elif by == "node":
        names = _node_names(nodes)
    else:
        names = [{"switch": group.name} for group in groups]
    return [
        {
            **name,
            "ranks": idset.encode_joined(zip(group.ranks, group.ranks)),
            "hosts": nodes.hostlist(group.ranks),
            **nodes.sums(group.ranks),
            "stranded_hosts": nodes.hostlist(
                rank for rank in group.ranks if nodes.states[rank].stranded_gpus
            ),
        }
        for name, group in zip(names, groups)
    ]


def _jobs_by_queue(instance: Instance, queues: list[str]) -> dict[str, Json]:
    """The running and pending jobs of each queue, as `flux jobs --stats` counts them.

    In private mode, Flux tells a guest no numbers.
    """
    try:
        stats = instance.call("job-list.job-stats")
    except OSError as error:
        if error.errno not in (errno.EPERM, errno.ENOSYS):
            raise
        return {queue: {"running": None, "pending": None} for queue in queues}
    counted = {entry["name"]: entry["job_states"] for entry in stats["queues"]}
    if queues == [census.NO_QUEUE]:
        counted[census.NO_QUEUE] = stats["job_states"]
    phases = {"running": ("run", "cleanup"), "pending": ("depend", "priority", "sched")}
    return {
        queue: {
            phase: sum(counted.get(queue, {}).get(state, 0) for state in states)
            for phase, states in phases.items()
        }
        for queue in queues
    }


def _node_names(nodes: Census) -> list[Json]:
    queues: dict[int, list[str]] = {rank: [] for rank in nodes.hosts}
    for queue in nodes.queues():
        for rank in queue.ranks if queue.name != census.NO_QUEUE else ():
            queues[rank].append(queue.name)
    switch = {rank: domain.name for domain in nodes.domains() for rank in domain.ranks}
    return [
        {
            "host": host,
            "state": census.condition(nodes.states[rank]),
            "queue": ",".join(queues[rank]) or None,
            "switch": switch.get(rank),
        }
        for rank, host in nodes.hosts.items()
    ]


def _drawn_groups(nodes: Census, by: str | None, types: list[Json]) -> list[Group]:
    if by not in (None, "type", "node"):
        return nodes.by(by)
    if by != "type" and nodes.levels:
        return nodes.domains()
    members = ([r for r in census.ranks_in(it["ranks"]) if r in nodes.hosts] for it in types)
    return [Group(it["hosts"], ranks) for it, ranks in zip(types, members)]


def _row(entry: Json, brief: bool) -> Json:
    def ratio(amount: dict[str, int]) -> str:
        return f"{amount['free']}/{amount['total']}" if amount["total"] else ""

    memory = [values.format_size(entry["memory_mib"][key] << 20) for key in ("free", "total")]
    return {
        **dict.fromkeys(_FIELDS),
        **entry,
        **{
            f"{part}_{kind}": entry[kind][part]
            for part in ("free", "total")
            for kind in ("cores", "gpus")
        },
        "hosts": census.some_of(entry["hosts"]) if brief else entry["hosts"],
        "cores": ratio(entry["cores"]),
        "gpus": ratio(entry["gpus"]),
        "shares": entry["free_gpu_shares"] or None,
        "stranded": entry["stranded_gpus"],
        "unusable": entry.get("unusable_gpus") if entry["gpus"]["total"] else None,
        "memory": "/".join(memory) if entry["memory_mib"]["total"] else "",
        "resources": " ".join(f"{kind}={ratio(n)}" for kind, n in entry["resources"].items()),
    }


def _show_the_rest(out: Output, status: Json) -> None:
    stranded = [
        {"gpus": group["stranded_gpus"], "hosts": census.some_of(group["stranded_hosts"])}
        for group in status["groups"]
        if group.get("stranded_hosts")
    ]
    if stranded:
        out.table(stranded, ("gpus", "hosts"), "Stranded GPUs: free, but with no free local core")
    if status["pools"]:
        rows = [{"pool": kind, **amount} for kind, amount in status["pools"].items()]
        out.table(rows, ("pool", "free", "total"), "Pools")
    alike: dict[tuple[str, str, str], list[Json]] = {}
    for it in status["drained"]:
        key = (f"{it['type']}:{it['name']}", clock(it["time"]), it["reason"])
        alike.setdefault(key, []).append(it)
    rows = [
        {
            "hosts": census.some_of(hostlist.compress(it["host"] for it in entries)),
            **dict(zip(("device", "since", "reason"), key)),
        }
        for key, entries in alike.items()
    ]
    if rows:
        out.table(rows, ("hosts", "device", "since", "reason"), "Drained devices")


def _show_offenders(out: Output, record: Json) -> None:
    rows = [
        {**it, "last": clock(it["last"]["start"]), "cause": failures.described(it["last"])}
        for it in record["worst"][:SCREENFUL]
    ]
    if rows:
        title = f"Repeat offenders in the last {record['days']} days"
        out.table(rows, ("host", "failures", "last", "cause"), title)
    if record["offenders"] > len(rows):
        out.show(f"and {record['offenders'] - len(rows)} more; see flux topo failures")
