"""The scheduler's answers as Prometheus metrics. No label names a job or a user."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily

from fluxsched_py.cli.instance import census
from fluxsched_py.cli.instance.census import Census
from fluxsched_py.values import Json
from rlite.errors import printable

Samples = Iterable[tuple[Sequence[str], float]]  # label values, and a number

_PREFIX = "flux_topo_"
_MIB = 1 << 20
_CONDITIONS = ("idle", "partial", "full", "down")
# By their keys in the module's statistics.
_GAUGES = {
    "running_jobs": ("running_jobs", "Jobs that hold resources"),
    "reservations": ("promised_jobs", "Pending jobs whose place backfill protects"),
    "advance_reservations": ("reservations", "Reservations made with flux topo reserve"),
}
_COUNTERS = {
    "backfilled": ("jobs_backfilled", "Jobs that started ahead of one with a promised start"),
    "denied": ("jobs_denied", "Jobs refused because they could never run"),
    "inexact": ("jobs_inexact", "Jobs whose search for a placement stopped at its budget"),
    "preempted": ("jobs_preempted", "Jobs ended for another job or for a reservation"),
}
# By their keys in a quota's entry.
_QUOTA_GPUS = {
    "gpus": ("gpus", "GPUs that regular jobs may hold, where there is a limit"),
    "used": ("used_gpus", "GPUs that regular jobs hold"),
    "borrowed": ("borrowed_gpus", "GPUs that borrowers and standby jobs hold"),
}


def read(nodes: Census, activity: Json) -> list[Metric]:
    """All metrics of an instance.

    The metrics of jobs are left out if Flux hides them from the caller.
    """
    everything, queues = {(): list(nodes.hosts)}, {(q.name,): q.ranks for q in nodes.queues()}
    families = [
        up(True),
        *_use(nodes, "", (), everything),
        *_use(nodes, "queue_", ("queue",), queues),
        *_equipment(nodes, activity),
    ]
    if activity["stats"] is not None:
        families += [*_waits(activity["waits"]), *_work(activity["stats"])]
    return families


def failures(record: Json) -> list[Metric]:
    """The metrics of the nodes' record. Only the worst repeat offenders have a series each."""
    period, by_host = f"in the last {record['days']} days", Counter[tuple[str]]()
    for it in record["worst"]:  # a host may have several ranks
        by_host[it["host"],] += it["failures"]
    return [
        _gauge("recent_failures", f"Failures of nodes {period}", (), [((), record["failures"])]),
        _gauge(
            "repeat_offenders", f"Nodes that failed often {period}", (), [((), record["offenders"])]
        ),
        _gauge(
            "node_failures", f"A repeat offender's failures {period}", ["host"], by_host.items()
        ),
    ]


def quotas(answer: Json, sees_all: bool) -> Iterator[Metric]:
    """The metrics of the quotas that the caller may see. There are none without a quota."""
    groups = answer["quotas"]
    if not groups:
        return
    whole = [((it["name"],), it) for it in groups]
    models = [((it["name"], model["model"]), model) for it in groups for model in it["models"]]
    for scope, labels, entries in (
        ("quota", ["quota"], whole),
        ("quota_model", ["quota", "model"], models),
    ):
        for key, (name, text) in _QUOTA_GPUS.items():
            samples = [(names, it[key]) for names, it in entries if it[key] is not None]
            yield _gauge(f"{scope}_{name}", f"{text}, by {' and '.join(labels)}", labels, samples)
    jobs = [
        ((it["name"], state), number)
        for it in groups
        for state, number in (
            ("running", it["running"]),
            ("waiting", it["waiting"] - it["over_quota"]),
            ("over_quota", it["over_quota"]),
        )
    ]
    text = "Jobs that run, wait within their quota, or wait for room in it"
    yield _gauge("quota_jobs", text, ("quota", "state"), jobs)
    if sees_all:
        text = "What keeps jobs from their quotas, as flux topo doctor lists it"
        yield _gauge("quota_problems", text, (), [((), len(answer["problems"]))])


def up(answers: bool) -> Metric:
    """The metric that says whether the scheduler answers. It is always there."""
    return _gauge("up", "Whether sched-topo answered", (), [((), answers)])


def _gauge(name: str, text: str, labels: Sequence[str], samples: Samples) -> Metric:
    family = GaugeMetricFamily(_PREFIX + name, text, labels=labels)
    for names, value in samples:
        family.add_metric([printable(each) for each in names], value)
    return family


def _use(
    nodes: Census, scope: str, labels: Sequence[str], sets: Mapping[Any, list[int]]
) -> Iterator[Metric]:
    """The metrics of what is free and in use.

    `sets` has the ranks for each tuple of label values.
    """
    where = " of each queue" if labels else ""
    sums = {names: nodes.sums(ranks) for names, ranks in sets.items()}
    by_state = (*labels, "state")
    conditions = {
        names: Counter(census.condition(nodes.states[rank]) for rank in ranks)
        for names, ranks in sets.items()
    }
    samples: Samples = [((*names, c), n[c]) for names, n in conditions.items() for c in _CONDITIONS]
    yield _gauge(f"{scope}nodes", f"Nodes{where}; down includes drained", by_state, samples)
    for key, name, what, unit in (
        ("cores", "cores", "Cores", 1),
        ("gpus", "gpus", "GPUs", 1),
        ("memory_mib", "memory_bytes", "Memory", _MIB),
    ):
        samples = [
            ((*names, state), amount * unit)
            for names, of_set in sums.items()
            for state, amount in _states(of_set, key).items()
        ]
        text = f"{what}{where}: free, used by jobs, or unavailable because down or drained"
        yield _gauge(scope + name, text, by_state, samples)
    for key, text in (
        ("stranded_gpus", f"Free GPUs{where} that have no free local core"),
        ("unusable_gpus", f"Free GPUs{where} that the jobs in demand could not use"),
    ):
        yield _gauge(scope + key, text, labels, [(names, it[key]) for names, it in sums.items()])


def _states(sums: Json, kind: str) -> dict[str, float]:
    used, total = sums[kind]["used"], sums[kind]["total"]
    free = sums[kind]["free"] + (sums["free_gpu_shares"] if kind == "gpus" else 0)
    return {"free": free, "used": used, "unavailable": max(0, round(total - free - used, 3))}


def _equipment(nodes: Census, activity: Json) -> Iterator[Metric]:
    amounts = {**nodes.sums(nodes.hosts)["resources"], **activity["pools"]}
    for part, name in (("free", "free_resources"), ("total", "resources")):
        samples = [((kind,), amount[part]) for kind, amount in amounts.items()]
        yield _gauge(
            name, f"The {part} amount of the site's own types and pools", ["type"], samples
        )
    # A host may have several ranks, and a series must not come twice.
    drained = Counter((host, f"{kind}:{name}") for host, kind, name in activity["drained"])
    text = "Devices drained with flux topo drain"
    yield _gauge("drained_devices", text, ("host", "device"), drained.items())


def _waits(waits: list[Json]) -> Iterator[Metric]:
    for key, name, text in (
        ("jobs", "pending_jobs", "Jobs that wait for resources, held ones aside"),
        ("longest", "longest_wait_seconds", "The time since the oldest of them was submitted"),
    ):
        samples = [((it["queue"] or census.NO_QUEUE, it["reason"]), it[key]) for it in waits]
        yield _gauge(name, text, ("queue", "reason"), samples)


def _work(stats: Json) -> Iterator[Metric]:
    for key, (name, text) in _GAUGES.items():
        yield _gauge(name, text, (), [((), stats[key])])
    text = "Jobs started, by how their placement compares with that on an idle cluster"
    started = CounterMetricFamily(_PREFIX + "jobs_started", text, labels=["placement"])
    for placement, jobs in stats["placements"].items():
        started.add_metric([placement], jobs)
    yield started
    for key, (name, text) in _COUNTERS.items():
        yield CounterMetricFamily(_PREFIX + name, text, stats[key])
    pauses, text = stats["pauses"], "Stretches of work in which the scheduler took no message"
    bounds = [*map(str, pauses["bounds"]), "+Inf"]
    buckets = list(zip(bounds, itertools.accumulate(pauses["counts"])))
    yield HistogramMetricFamily(_PREFIX + "pause_seconds", text, buckets, pauses["seconds"])
    longest = [((), stats["longest_pause_ms"] / 1000)]
    yield _gauge(
        "longest_pause_seconds", "The longest of them since the module loaded", (), longest
    )
