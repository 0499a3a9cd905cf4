"""Seeded synthetic workloads: mostly small jobs, some on several nodes, with Poisson arrivals."""

from __future__ import annotations

import itertools
import random
from collections.abc import Iterator
from typing import Any, NamedTuple

from fluxsched_py.sim import jobspecs
from fluxsched_py.sim.cluster import NodeGroup, Nodes
from fluxsched_py.sim.workload import Job, Workload
from fluxsched_py.topology.graph import Graph

_LIMITS = (300, 900, 1800, 3600, 7200, 14400, 28800)  # the round numbers that users ask for
_MEDIAN_RUNTIME = 900.0
_STANDBY = {"queue": "standby", "preemptible-after": 0}


class _Drawn(NamedTuple):
    gap: float  # since the job before; 1 on average
    runtime: float
    limit: float
    shape: dict[str, Any]
    core_seconds: float
    gpu_seconds: float


def shape(rng: random.Random, graph: Graph, nodes: int) -> dict[str, Any]:
    """The resources of one job, sized to a machine."""
    cores, gpus = len(graph.cores), len(graph.gpus)
    domain = cores // len({core.numa for core in graph.cores})
    kind = rng.random()
    if kind < 0.04 and nodes > 1:
        return {"nodes": min(nodes, rng.choice((2, 2, 4, 4, 8, 16)))}
    if kind < 0.3 or not gpus:
        return {"tasks": 1, "cores": _size(rng, min(cores, 2 * domain))}
    each = _size(rng, max(1, cores // gpus))
    if kind < 0.7 or gpus == 1 or cores < gpus:
        return {"tasks": 1, "cores": each, "gpus": 1}
    if kind < 0.9:
        return {"nodes": 1, "tasks": rng.randint(2, min(4, gpus)), "cores": each, "gpus": 1}
    return {"tasks": 1, "cores": 2 * each, "gpus": 2}


def _size(rng: random.Random, most: int) -> int:
    return rng.choice([n for n in (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64) if n <= most])


def _draw(rng: random.Random, groups: list[NodeGroup], jobs: int) -> Iterator[_Drawn]:
    for graph, number, *_ in rng.choices(groups, [group.number for group in groups], k=jobs):
        wanted = shape(rng, graph, number)
        runtime = min(_MEDIAN_RUNTIME * rng.lognormvariate(0, 1), _LIMITS[-1])
        asked = runtime * rng.uniform(1, 3)
        limit = next((limit for limit in _LIMITS if limit >= asked), _LIMITS[-1])
        tasks = wanted.get("tasks") or wanted["nodes"]
        cores = wanted.get("cores", len(graph.cores))
        gpus = wanted.get("gpus", 0 if "tasks" in wanted else len(graph.gpus))
        work = runtime * tasks * cores, runtime * tasks * gpus
        yield _Drawn(rng.expovariate(1), runtime, limit, wanted, *work)


def generate(nodes: Nodes, jobs: int, seed: int, load: float, standby: float = 0.0) -> Workload:
    """Jobs that ask for `load` of whichever they need more of, the cores or the GPUs.

    Over the same time come standby jobs of the same mix, which ask for about `standby` more.
    The others are the same with them and without.
    """
    rng, groups = random.Random(seed), [NodeGroup(*entry) for entry in nodes]
    regular = list(_draw(rng, groups, jobs))
    extra = list(_draw(rng, groups, round(jobs * standby / load)))
    cores = sum(len(group.graph.cores) * group.number for group in groups)
    gpus = sum(len(group.graph.gpus) * group.number for group in groups)
    busy = max(
        sum(job.core_seconds for job in regular) / cores,
        sum(job.gpu_seconds for job in regular) / max(1, gpus),
    )
    workload = Workload(nodes=groups)
    for drawn, system in ((regular, None), (extra, _STANDBY)):
        arrivals = list(itertools.accumulate(job.gap for job in drawn))
        for arrival, job in zip(arrivals, drawn):
            ask = workload.ask(jobspecs.build(**job.shape, system=system))
            submit, name = arrival * (busy / load / arrivals[-1]), str(len(workload.jobs) + 1)
            workload.add(Job(submit, job.runtime, job.limit, ask, name=name))
    workload.jobs.sort(key=lambda job: job.submit)
    return workload
