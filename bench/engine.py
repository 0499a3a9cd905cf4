"""The engine alone: how its time grows with the cluster, the queue and the machine."""

from __future__ import annotations

import gc
import heapq
import os
import random
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fluxsched_py.config import Config
from fluxsched_py.engine.core import Engine
from fluxsched_py.engine.decisions import Decision, Start
from fluxsched_py.engine.model.load import Load
from fluxsched_py.engine.model.request import Ask, JobspecReader
from fluxsched_py.engine.queueing.annotations import Annotator
from fluxsched_py.engine.report import record
from fluxsched_py.engine.state.index import BLOCK, BLOCK_BITS
from fluxsched_py.engine.state.ledger import Holding, RunningJob
from fluxsched_py.sim import cluster, generate, jobspecs
from fluxsched_py.sim.replay import replay
from fluxsched_py.topology import models
from fluxsched_py.topology.graph import Graph
from rlite import idset

_MIXED = ("gpu4", "gpu8", "apu4", "cpu8")
_FIRST_JOB = 1 << 32


class Clock:
    """Drives an engine as the broker does, R included, and times it."""

    def __init__(self, engine: Engine) -> None:
        self.engine, self.total, self.longest = engine, 0.0, 0.0

    @contextmanager
    def timing(self) -> Iterator[None]:
        """Count a stretch in which a broker's reactor would be busy."""
        began = time.thread_time()
        yield
        seconds = time.thread_time() - began
        self.total, self.longest = self.total + seconds, max(self.longest, seconds)

    def settle(self, now: float) -> list[Start]:
        """Let the engine do all that is due."""
        starts: list[Start] = []
        while self.engine.next_time() <= now:
            with self.timing():
                decisions: list[Decision] = self.engine.schedule(now)
                fresh = [decision for decision in decisions if isinstance(decision, Start)]
                for start in fresh:
                    record.encode(start, self.engine.cluster)
            starts += fresh
        return starts


@contextmanager
def _collecting_as_the_broker_does() -> Iterator[None]:
    before = gc.get_threshold()
    gc.collect()
    gc.set_threshold(5000, 10, 1 << 30)
    try:
        yield
    finally:
        gc.set_threshold(*before)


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
    engine = cluster.engine_for([(graph, nodes // len(graphs)) for graph in graphs], Config())
    for rank in range(nodes):
        graph, busy = graphs[rank * len(graphs) // nodes], rng.betavariate(4.5, 0.5)
        held = Load(_scatter(rng, len(graph.cores), busy), _scatter(rng, len(graph.gpus), busy))
        holding = Holding(rank >> BLOCK_BITS, 1 << rank % BLOCK, held)
        engine.recover(RunningJob(rank + 1, 0, [holding], ()), rng.uniform(1e3, 1e5))
    clock, mine, started = Clock(engine), [], 0
    with _collecting_as_the_broker_does():
        for jobid, ask in enumerate(_asks(rng, graphs, matches, 1), _FIRST_JOB):
            engine.submit(jobid, ask, 600, 16, 0.0)
            if clock.settle(0.0):
                started += 1
                mine.append(jobid)
            engine.cancel(jobid)
            if len(mine) > 50:
                engine.free(mine.pop(rng.randrange(len(mine))))
    return {
        "us": 1e6 * clock.total / matches,
        "pause_ms": 1000 * clock.longest,
        "started": started / matches,
    }


def queue_time(pending: int, nodes: int = 1024, ends: int = 4000) -> dict[str, float]:
    """Jobs end one at a time on a full cluster, and the queue is kept at its length."""
    rng, graph = random.Random(1), models.graph("gpu4")
    engine = cluster.engine_for([(graph, nodes)], Config())
    engine.annotator = Annotator(engine.book)
    asks, clock, last = _asks(rng, [graph], 5000, nodes), Clock(engine), 0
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

    with _collecting_as_the_broker_does():
        before = _resident_bytes()
        for _ in range(pending):
            submit(rng.random())
        size = _resident_bytes() - before
        gc.collect()
        settle(1.0)
        settle(60.0)
        clock.total = 0.0
        for _ in range(ends):
            now, jobid = heapq.heappop(running)
            with clock.timing():
                engine.free(jobid)
            settle(max(60.0, now))
    return {
        "us": 1e6 * clock.total / ends,
        "pause_ms": 1000 * clock.longest,
        "bytes": size / pending,
    }


def hardest(graph: Graph, tries: int = 400) -> dict[str, float]:
    """The slowest of many random one-node requests, each on a new engine and a random load."""
    rng, cores, gpus = random.Random(1), len(graph.cores), len(graph.gpus)
    longest, exact = 0.0, 0
    for _ in range(tries):
        engine = cluster.engine_for([(graph, 1)], Config())
        [node_type] = engine.cluster.installed
        rates = rng.choice([(0.0,), (0.0, 0.1, 0.3), (0.0, 0.5, 0.9, 1.0)])
        busy = sum(
            _scatter(rng, cores, rng.choice(rates)) & domain for domain in node_type.geometry.cores
        )
        held = Load(busy & ~1, _scatter(rng, gpus, rng.choice((0.0, 0.2))) & ~1)
        engine.recover(RunningJob(1, 0, [Holding(0, 1, held)], ()), 0)
        cores_left, gpus_left = cores - idset.count(held.cores), gpus - idset.count(held.gpus)
        each = rng.randint(1, min(gpus_left, rng.choice((2, 4, 12)))) if gpus else 0
        tasks = rng.randint(1, min(cores_left, gpus_left // each)) if each else 1
        spec = jobspecs.build(1, tasks, rng.randint(1, cores_left // tasks), each)
        engine.submit(2, *JobspecReader().read(spec), 16, 0.0)
        clock = Clock(engine)
        gc.disable()
        [start] = clock.settle(0.0)
        gc.enable()
        longest, exact = max(longest, clock.total), exact + start.placement.exact
    return {"ms": 1000 * longest, "exact": exact / tries}


def replay_time(jobs: int, nodes: int = 1024) -> dict[str, float]:
    """A generated workload at 95% load, and the most that the caches held during it."""
    workload = generate.generate([(models.graph("gpu4"), nodes)], jobs, 1, 0.95)
    engine, sizes = cluster.engine_for(workload.nodes, Config()), [0]
    with _collecting_as_the_broker_does():
        began = time.thread_time()
        replay(engine, workload.jobs, lambda _: sizes.append(len(engine.placers)))
    return {"s": time.thread_time() - began, "cache": max(sizes)}
