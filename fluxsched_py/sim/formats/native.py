"""Our own workloads, in YAML or JSON, as people write them and `flux topo export` saves them."""

from __future__ import annotations

import contextlib
import functools
import json
import math
from collections.abc import Iterator
from importlib import resources
from typing import Any

from fluxsched_py import config, options, values
from fluxsched_py.engine import MAX_PRIORITY, Ask, booking
from fluxsched_py.network.levels import Group, Network
from fluxsched_py.sim import cluster, jobspecs
from fluxsched_py.sim.cluster import NodeGroup
from fluxsched_py.sim.formats.fields import whole
from fluxsched_py.sim.workload import (
    MAX_JOBS,
    MAX_SECONDS,
    URGENCY,
    Drain,
    Job,
    Recorded,
    Repair,
    Reservation,
    Workload,
    check_times,
    priority_of,
)
from fluxsched_py.topology import codec
from fluxsched_py.topology.graph import Graph
from rlite import hostlist, idset
from rlite.errors import InputError
from rlite.words import shorten

Entry = dict[str, Any]

SHAPE_KEYS = ("nodes", "tasks", "cores", "gpus", "exclusive")
SYSTEM_KEYS = ("queue", "constraints", "topo", "preemptible-after")

_VARYING = (
    "submit", "runtime", "limit", "overhead", "startup", "checkpoint", "wait", "left-after",
    "priority",
)  # fmt: skip


def schema() -> dict[str, Any]:
    """The JSON Schema of the format."""
    text = resources.files("fluxsched_py.sim").joinpath("workload.schema.json").read_text()
    return dict(json.loads(text))


def read(data: Entry, folder: str) -> Workload:
    """Read a workload in our own format. The XML files that it names are looked for in `folder`."""
    kinds = _validate(data)
    workload = Workload(table=data.get("config", {}), queues=data.get("queues", {}))
    workload.skipped, workload.warnings = data.get("skipped", 0), list(data.get("warnings", ()))
    config.parse(workload.table)
    machines = data.get("machines", {})

    @functools.cache
    def machine(name: str) -> Graph:
        return _graph(machines[name]) if name in machines else cluster.machine(name, folder)

    for place, entry in enumerate(data.get("cluster", ())):
        name = values.text("cluster.machine", entry["machine"])
        with _inside(f"cluster[{place}]"):
            workload.nodes.append(_group(entry, machine(name), numbered=name in machines))
    if "network" in data:
        with _inside("network"):
            workload.network = _network(data["network"])
    for key in ("drained", "failures"):
        for place, entry in enumerate(data.get(key, ())):
            with _inside(f"{key}[{place}]"):
                workload.drains.append(_drain(entry)._replace(is_failure=key == "failures"))
    for place, entry in enumerate(data.get("repairs", ())):
        with _inside(f"repairs[{place}]"):
            workload.repairs.append(_repair(entry))
    for place, entry in enumerate(data.get("reservations", ())):
        with _inside(f"reservations[{place}]"):
            workload.reservations.append(_reservation(entry))
    if len({it.terms.name for it in workload.reservations}) < len(workload.reservations):
        raise InputError("two reservations have the same name")
    workload.owner = str(data["owner"]) if "owner" in data else None
    _read_jobs(data["jobs"], kinds, workload)
    return workload


def _jobspec(entry: Entry) -> Entry:
    """The jobspec that an entry of `jobs` stands for."""
    system = {key: entry[key] for key in SYSTEM_KEYS if key in entry}
    system["duration"] = _seconds(entry, "limit")
    shape: Entry = {key: int(entry[key]) for key in SHAPE_KEYS if key in entry}
    if "exclusive" in shape:
        shape["exclusive"] = bool(shape["exclusive"])
    if "resources" in entry and shape:
        raise InputError(f"give either resources or {', '.join(shape)}")
    spec = jobspecs.build(**shape, system={**entry.get("attributes", {}), **system})
    return {**spec, "resources": entry.get("resources", spec["resources"])}


@contextlib.contextmanager
def _inside(where: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{where}: {error}") from None


def _validate(data: Entry) -> list[int]:
    """Check a workload against the schema. Returns for each job the place of the first like it.

    jsonschema is slow, and a history's jobs differ mostly in times, so like jobs are checked once.
    """
    import jsonschema  # slow to import, and only this format needs it

    places: list[int] = []
    firsts: list[int] = []
    if isinstance(data["jobs"], list):
        kinds: dict[str, int] = {}
        firsts = [kinds.setdefault(repr(_kind(it)), at) for at, it in enumerate(data["jobs"])]
        places = list(kinds.values())
        data = {**data, "jobs": [data["jobs"][place] for place in places]}
    error = next(jsonschema.Draft7Validator(schema()).iter_errors(data), None)
    if error:
        path = list(error.absolute_path)
        if path[:1] == ["jobs"] and len(path) > 1:
            path[1] = places[int(path[1])]
        where = "".join(f"[{p}]" if isinstance(p, int) else f".{p}" for p in path)
        raise InputError(f"{where.lstrip('.') or 'top level'}: {shorten(error.message, 200)}")
    return firsts


def _kind(entry: object) -> object:
    """An entry with 0 for its name, and for the ranks and numbers that differ from job to job.

    Those are checked as they are read.
    """
    if not isinstance(entry, dict):
        return entry
    found = dict(entry)
    for key, value in entry.items():
        if key == "recorded":
            found[key] = _kind(value)
        elif key == "restarts" and isinstance(value, list):
            found[key] = list(map(_kind, value))
        elif key in ("name", "ranks") or (key in _VARYING and type(value) in (int, float)):
            found[key] = 0
        elif key == "user" and isinstance(value, str):
            found[key] = "user"
    return found


def _seconds(entry: Entry, key: str) -> float:
    value = entry.get(key, 0.0)
    if type(value) is float or (type(value) is int and 0 <= value <= MAX_SECONDS):
        return float(value)
    return values.duration(key, value)


def _graph(document: Entry) -> Graph:
    # The schema takes 2.0 for an integer.
    graph = codec.decode(json.loads(json.dumps(document), parse_float=lambda n: int(float(n))))
    cores, numa = (1 << len(graph.cores)) - 1, {node.os_index for node in graph.numa}
    masks = [it.local_cores for it in (*graph.gpus, *graph.devices)] + [n.cores for n in graph.numa]
    if any(mask & ~cores for mask in masks):
        raise InputError(f"its machine has {len(graph.cores)} cores, but names others")
    if len(numa) < len(graph.numa) or len(graph.gpu) < len(graph.gpus):
        raise InputError("its machine has two NUMA nodes or two GPUs with one id")
    return graph


def _group(entry: Entry, graph: Graph, numbered: bool) -> NodeGroup:
    hosts, ranks = hostlist.expand(entry.get("hosts", "")), idset.decode(entry.get("ranks", ""))
    numbers = {int(entry.get("nodes", 0)), len(hosts), idset.count(ranks)} - {0}
    if len(numbers) != 1:
        raise InputError("give nodes, hosts or ranks, and the same number of each")
    properties = tuple(entry.get("properties", ()))
    group = NodeGroup(graph, numbers.pop(), hosts, ranks, properties, numbered=numbered)
    return group.with_ids(
        *[idset.decode(entry[k]) if k in entry else None for k in ("cores", "gpus")]
    )


def _network(entry: Entry) -> Network:
    levels, groups, taken = tuple(entry["levels"]), [], 0
    for group in entry["groups"]:
        path, ranks = tuple(group["path"]), idset.decode(group["ranks"])
        if len(path) != len(levels):
            raise InputError(f"each path must have {len(levels)} names, one for each level")
        if ranks & taken:
            raise InputError(f"rank {idset.first(ranks & taken)} is in two groups")
        groups.append(Group(path, ranks))
        taken |= ranks
    if len({group.path for group in groups}) < len(groups):
        raise InputError("two groups have the same path")
    return Network(levels, tuple(groups))


def _drain(entry: Entry) -> Drain:
    device = None
    if "device" in entry:
        kind, _, name = entry["device"].partition(":")
        device = (kind, str(values.integer("a GPU's id", name, 0, 4095)) if kind == "gpu" else name)
    start = _seconds(entry, "start")
    end = start + _seconds(entry, "duration") if "duration" in entry else math.inf
    if not start <= end or start == math.inf:
        raise InputError("start must be a time, and duration no less than 0")
    return Drain(str(entry["hosts"]), device, start, end)


def _repair(entry: Entry) -> Repair:
    time = _seconds(entry, "time") if isinstance(entry["time"], str) else entry["time"]
    if not abs(time) <= MAX_SECONDS:
        raise InputError("time must be a time")
    return Repair(str(entry["hosts"]), time)


def _reservation(entry: Entry) -> Reservation:
    if ("hosts" in entry) == ("nodes" in entry):
        raise InputError("give either hosts or nodes")
    # One that was under way before an export's first job starts before time 0.
    times = {k: _seconds(entry, k) for k in ("start", "duration") if isinstance(entry[k], str)}
    by_count = {"nnodes": int(entry.get("nodes", 0)), "users": [], "groups": []}
    terms = booking.read({**entry, **times, **by_count}, 0)
    users, groups = (tuple(map(str, entry.get(key, ()))) for key in ("users", "groups"))
    made = _seconds(entry, "made")
    if not made <= MAX_SECONDS:
        raise InputError("made must be a time")
    return Reservation(terms, str(entry.get("hosts", "")), users, groups, made)


def _read_jobs(entries: list[Entry], kinds: list[int], workload: Workload) -> None:
    if sum(entry.get("count", 1) for entry in entries) > MAX_JOBS:
        raise InputError(f"more than {MAX_JOBS} jobs")
    # Every entry is checked before any is repeated, so that a bad one is refused at once.
    series: list[tuple[Job, int, float]] = []
    asks: dict[tuple[int, bool], Ask] = {}  # by kind, and whether they have a limit
    for place, (entry, kind) in enumerate(zip(entries, kinds)):
        try:
            key = (kind, bool(_seconds(entry, "limit")))
            asks[key] = ask = asks.get(key) or workload.ask(_jobspec(entry))
            first = _job(entry, ask, workload)
            count, every = int(entry.get("count", 1)), _seconds(entry, "every")
            check_times(first)
            options.check_min_time(ask.options, first.limit)
            if count > 1:
                check_times(first._replace(submit=first.submit + (count - 1) * every))
        except InputError as error:
            raise InputError(f"jobs[{place}]: {error}") from None
        series.append((first, count, every))
    for first, count, every in series:
        workload.jobs.append(first)
        workload.jobs += [first._replace(submit=first.submit + n * every) for n in range(1, count)]


def _job(entry: Entry, ask: Ask, workload: Workload) -> Job:
    recorded, urgency = None, int(entry.get("urgency", URGENCY))
    if past := entry.get("recorded"):
        workload.is_history = True
        recorded = _recorded(past)
    return Job(
        _seconds(entry, "submit"),
        _seconds(entry, "runtime"),
        _seconds(entry, "limit"),
        ask,
        whole("priority", entry.get("priority", priority_of(urgency)), 1, MAX_PRIORITY),
        user=str(entry.get("user", "")),
        name="" if entry.get("name") is None else str(entry["name"]),
        overhead=_seconds(entry, "overhead"),
        recorded=recorded,
        startup=_seconds(entry, "startup"),
        checkpoint=_seconds(entry, "checkpoint"),
        spares=int(entry.get("spares", 0)),
        bank=entry.get("bank", ""),
        groups=tuple(map(str, entry.get("groups", ()))),
    )


def _recorded(past: Entry) -> Recorded:
    def optional(key: str) -> float | None:
        return _seconds(past, key) if key in past else None

    return Recorded(
        _seconds(past, "wait"),
        past.get("cores"),
        past.get("gpus"),
        past.get("preempted", False),
        for_reservation=past.get("for-reservation", False),
        left_after=optional("left-after"),
        failed=past.get("failed", False),
        ranks=idset.encode_runs(idset.ranges(past["ranks"])) if "ranks" in past else None,
        submit=optional("submit"),
        runtime=optional("runtime"),
        restarts=tuple(map(_recorded, past.get("restarts", ()))),
    )
