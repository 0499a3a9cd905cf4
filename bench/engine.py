"""The engine alone: how its time grows with the cluster, the queue and the machine."""

from __future__ import annotations

import heapq
import os
import random
import time
from pathlib import Path

from bench.clock import Clock
from fluxsched_py.broker.collector import Collector
from fluxsched_py.config import Config
from fluxsched_py.engine import Ask, JobspecReader
from fluxsched_py.sim import cluster, generate, jobspecs
from fluxsched_py.sim.replay import replay
from fluxsched_py.topology import models
from fluxsched_py.topology.graph import Graph
from rlite import idset

_MIXED = ("gpu4", "gpu8", "apu4", "cpu8")
_FIRST_JOB = 1 << 32


def _resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")


def _asks(rng: random.Random, graphs: list[Graph], number: int, nodes: int) -> list[Ask]:
    reader = JobspecReader()
    shapes = (generate.shape(rng, rng.choice(graphs), nodes) for _ in range(number))
    return [reader.read(jobspecs.build(**shape))[0] for shape in shapes]


def _scatter(rng: random.Random, ids: int, busy: float) -> int:
    return idset.of(n for n in range(ids) if rng.random() < busy)


def match_time(nodes: int, matches: int = 6000) -> dict[str, float]:
    """One-node jobs come and go on four node types whose cores and GPUs are 90% held at random."""
    rng, graphs = random.Random(1), [models.graph(name) for name in _MIXED]
    clock = Clock([(graph, nodes // len(graphs)) for graph in graphs], Config(), annotate=False)
    for rank in range(nodes):
        graph, busy = graphs[rank * len(graphs) // nodes], rng.betavariate(4.5, 0.5)
        cores, gpus = _scatter(rng, len(graph.cores), busy), _scatter(rng, len(graph.gpus), busy)
        clock.hold(rank + 1, rank, cores, gpus, rng.uniform(1e3, 1e5))
    engine, mine, started = clock.engine, [], 0
    clock.settle(0.0)
    clock.total = 0.0
    for jobid, ask in enumerate(_asks(rng, graphs, matches, 1), _FIRST_JOB):
        engine.submit(jobid, ask, 600, 16, 0.0)
        if clock.settle(0.0):
            started += 1
            mine.append(jobid)
        engine.cancel(jobid)
        if len(mine) > 50:
            engine.free(mine.pop(rng.randrange(len(mine))))
    return {**clock.figures(matches), "started": started / matches}


def queue_time(pending: int, nodes: int = 1024, ends: int = 4000) -> dict[str, float]:
    """Jobs end one at a time on a full cluster, and the queue is kept at its length."""
    rng, graph = random.Random(1), models.graph("gpu4")
    clock = Clock([(graph, nodes)], Config())
    asks, engine, last = _asks(rng, [graph], 5000, nodes), clock.engine, 0
    running: list[tuple[float, int]] = []

    def submit(now: float) -> None:
        nonlocal last
        last += 1
        engine.submit(
            _FIRST_JOB + last, rng.choice(asks), rng.choice((900.0, 3600.0, 14400.0)), 16, now
        )

    def settle(now: float) -> None:
        while starts := clock.settle(now):
            for start in starts:
                heapq.heappush(
                    running, (now + rng.uniform(0.1, 1) * (start.expiration - now), start.job)
                )
                submit(now)

    before = _resident_bytes()
    for _ in range(pending // 1000):
        for _ in range(1000):
            submit(rng.random())
        settle(1.0)
    size = _resident_bytes() - before
    settle(60.0)
    clock.total = 0.0
    for _ in range(ends):
        now, jobid = heapq.heappop(running)
        engine.free(jobid)
        settle(max(60.0, now))
    return {**clock.figures(ends), "bytes": size / pending}


def hardest(graph: Graph, tries: int = 400) -> dict[str, float]:
    """The slowest of many random one-node requests, each on a new engine and a random load."""
    rng, cores, gpus = random.Random(1), len(graph.cores), len(graph.gpus)
    domains = [
        idset.of(n for n, core in enumerate(graph.cores) if core.numa == numa)
        for numa in sorted({core.numa for core in graph.cores})
    ]
    longest, pause, exact = 0.0, 0.0, 0
    for _ in range(tries):
        clock = Clock([(graph, 1)], Config(), annotate=False)
        rates = rng.choice([(0.0,), (0.0, 0.1, 0.3), (0.0, 0.5, 0.9, 1.0)])
        busy = sum(_scatter(rng, cores, rng.choice(rates)) & domain for domain in domains) & ~1
        busy_gpus = _scatter(rng, gpus, rng.choice((0.0, 0.2))) & ~1
        clock.hold(1, 0, busy, busy_gpus, 0)
        cores_left, gpus_left = cores - idset.count(busy), gpus - idset.count(busy_gpus)
        each = rng.randint(1, min(gpus_left, rng.choice((2, 4, 12)))) if gpus else 0
        tasks = rng.randint(1, min(cores_left, gpus_left // each)) if each else 1
        spec = jobspecs.build(1, tasks, rng.randint(1, cores_left // tasks), each)
        clock.engine.submit(2, *JobspecReader().read(spec), 16, 0.0)
        [start] = clock.settle(0.0)
        longest, exact = max(longest, clock.total), exact + start.placement.exact
        pause = max(pause, clock.longest)
    return {"ms": 1000 * longest, "pause_ms": 1000 * pause, "exact": exact / tries}


def replay_time(jobs: int, nodes: int = 1024) -> dict[str, float]:
    """A generated workload at 95% load, and the most that the caches held during it."""
    workload = generate.generate([(models.graph("gpu4"), nodes)], jobs, 1, 0.95)
    engine, sizes = cluster.engine_for(workload.nodes, Config()), [0]
    Collector()
    began = time.thread_time()
    replay(engine, workload.jobs, lambda _: sizes.append(engine.stats()["cache_entries"]))
    return {"s": time.thread_time() - began, "cache": max(sizes)}
