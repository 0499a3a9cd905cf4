"""The engine alone: how its time grows with job shapes, node types and reservations."""

from __future__ import annotations

import heapq
import itertools
import random
from collections.abc import Callable
from typing import Any

from bench.clock import Clock
from fluxsched_py import config
from fluxsched_py.engine import JobspecReader
from fluxsched_py.sim import jobspecs
from fluxsched_py.topology import models

NODES = 1024
PENDING = 10_000
_GRAPH = models.graph("gpu4")
CORES = len(_GRAPH.cores)
_NODE_MIB = sum(node.bytes for node in _GRAPH.numa) >> 20

Spec = dict[str, Any]


def job(
    nodes: int | None = None, tasks: int = 1, cores: int = 1, gpus: int = 0, **system: Any
) -> Spec:
    """A jobspec."""
    spec = jobspecs.build(nodes, tasks, cores, gpus)
    spec["attributes"]["system"].update(system)
    return spec


def _by_memory(shape: int) -> Spec:
    """Memory runs out before the cores do."""
    return job(cores=4, topo={"mem": f"{_NODE_MIB // 8 + 2 * shape}M"})


def _by_tasks(shape: int) -> Spec:
    return job(tasks=2 * CORES + shape)


def _by_host(shape: int) -> Spec:
    """Ten shapes for each host, which differ in a second one that does not exist."""
    hosts = [f"node{shape % NODES}", f"spare{shape // NODES}"]
    return job(cores=CORES // 4, constraints={"hostlist": hosts})


SHAPES: dict[str, Callable[[int], Spec]] = {"memory": _by_memory, "-n": _by_tasks, "host": _by_host}


class Site:
    """A full cluster with a queue. Jobs end before their limits, one a second."""

    def __init__(self, nodes: int = NODES, users: int = 1, **table: Any) -> None:
        self._users = itertools.cycle(range(users))
        self.clock, self.rng = Clock([(_GRAPH, nodes)], config.parse(table)), random.Random(1)
        self.now, self._ids, self._reader = 1.0, itertools.count(1), JobspecReader()
        self._running: list[tuple[float, int]] = []

    def submit(self, spec: Spec) -> None:
        """Queue a job with a limit of 3 to 25 hours."""
        ask, _ = self._reader.read(spec)
        limit = self.rng.uniform(10_000, 90_000)
        self.clock.engine.submit(next(self._ids), ask, limit, 16, self.now, next(self._users))

    def settle(self, seconds: float = 1.0) -> int:
        """Returns how many jobs started."""
        starts = self.clock.settle(self.now)
        self.now += seconds
        starts += self.clock.settle(self.now)
        for start in starts:
            heapq.heappush(self._running, (self.rng.uniform(0.1, 1) * start.expiration, start.job))
            self.started(start.job)
        return len(starts)

    def started(self, jobid: int) -> None:
        """Hear of a start. A site that keeps a list of its pending jobs needs this."""

    def fill(self, spec: Spec, jobs: int) -> None:
        """Start some like jobs."""
        for _ in range(jobs):
            self.submit(spec)
        self.settle()

    def end_one(self) -> None:
        """End the job that is next to."""
        _, jobid = heapq.heappop(self._running)
        self.clock.engine.free(jobid)

    def begin_timing(self) -> None:
        """Leave out all work so far."""
        self.settle(10.0)
        self.clock.total = 0.0

    def end_jobs(self, ends: int, refill: Callable[[], Spec]) -> dict[str, float]:
        """Each job that starts is replaced in the queue."""
        self.begin_timing()
        for _ in range(ends):
            self.end_one()
            for _ in range(self.settle()):
                self.submit(refill())
        return self.clock.figures(ends)


def _with_shapes(kind: str, shapes: int, pending: int) -> tuple[Site, Callable[[], Spec]]:
    site = Site()
    quarter = job(cores=CORES // 4)
    if kind == "memory":
        quarter = job(cores=4, topo={"mem": f"{_NODE_MIB * 6 // 25}M"})
    site.fill(quarter, 4 * NODES)
    numbers = list(range(shapes)) if shapes > 1 else [PENDING // 2]
    site.rng.shuffle(numbers)
    specs = (SHAPES[kind](number) for number in itertools.cycle(numbers))
    for spec in itertools.islice(specs, pending):
        site.submit(spec)
    return site, specs.__next__


def end_with_shapes(kind: str, shapes: int) -> dict[str, float]:
    """A job's end with 10,000 pending jobs of some number of shapes."""
    site, refill = _with_shapes(kind, shapes, PENDING)
    return site.end_jobs(400, refill)


def node_goes_down(shapes: int) -> dict[str, float]:
    """One node goes down and, untimed, comes back. The pending shapes are of all three kinds."""
    site, _ = _with_shapes("-n", shapes // 3, shapes // 3)
    for number in range(shapes // 3):
        site.submit(_by_memory(number))
        site.submit(_by_host(number))
    site.begin_timing()
    for _ in range(flaps := 100):
        rank = 1 << site.rng.randrange(NODES)
        site.clock.inventory.set_up(rank, False)
        site.settle()
        timed = site.clock.total
        site.clock.inventory.set_up(rank, True)
        site.settle()
        site.clock.total = timed
    return site.clock.figures(flaps)


def job_among_types(types: int) -> dict[str, float]:
    """A one-GPU job starts and ends. Each type has its own item name and its own counter."""
    step = 1000 // types
    hosts = [f"node[{first}-{first + step - 1}]" for first in range(0, 1000, step)]
    resources: list[Spec] = [
        {"type": "fpga", "hosts": h, "items": [f"sn{n}"]} for n, h in enumerate(hosts)
    ]
    resources += [{"type": "scratch", "hosts": h, "count": 1 + n} for n, h in enumerate(hosts)]
    site = Site(1000, resources=resources)
    assert site.clock.engine.stats()["node_types"] == types
    site.fill(job(cores=4, gpus=1), 2000)
    site.begin_timing()
    for _ in range(jobs := 2000):
        site.submit(job(cores=site.rng.randint(1, 10), gpus=1))
        site.settle()
        site.end_one()
    return site.clock.figures(jobs)


def end_under_conservative(depth: int) -> dict[str, float]:
    """A job's end on 128 nodes with 300 pending jobs of 1 to 16 nodes."""
    site = Site(128, 1, **{"queue-policy": "conservative", "reservation-depth": depth})
    site.fill(job(cores=CORES // 4, gpus=1), 4 * 128)

    def pending() -> Spec:
        nodes, parts = site.rng.choice((1, 2, 4, 16)), site.rng.choice((1, 2, 4))
        return job(nodes, nodes, CORES * parts // 4, site.rng.choice((0, parts)))

    for _ in range(300):
        site.submit(pending())
    return site.end_jobs(100, pending)


def start_behind_strict(waiting: int) -> dict[str, float]:
    """From a one-core job's submission to its start, while wide strict jobs wait and others end."""
    site, ids = Site(256), itertools.count(1 << 32)
    engine, rng = site.clock.engine, site.rng
    for host in range(256):
        for _ in range(4):
            mem = {"mem": f"{rng.randint(1, _NODE_MIB // 5)}M"}
            on_host = {"hostlist": [f"node{host}"]}
            cores, gpus = rng.randint(1, CORES // 4), rng.choice((0, 0, 1))
            site.submit(job(cores=cores, gpus=gpus, topo=mem, constraints=on_host))
    site.settle()
    strict = {"locality": "numa", "mem": f"{_NODE_MIB // 12}M"}
    for number in range(waiting):
        site.submit(job(tasks=1000 + number, cores=6, topo=strict))
    site.begin_timing()
    assert engine.stats()["pending_jobs"] == waiting
    small, _ = JobspecReader().read(job())
    waits = []
    for _ in range(samples := 30):
        site.end_one()
        site.clock.work(site.now, slices=rng.randrange(40))
        began, jobid = site.clock.total, next(ids)
        engine.submit(jobid, small, 60, 16, site.now)
        while not any(start.job == jobid for start in site.clock.work(site.now, slices=1)):
            assert engine.next_time() <= site.now, "the small job has not started"
        waits.append(site.clock.total - began)
        engine.free(jobid)
        site.now += 0.5
    return {
        "us": 1e6 * sum(waits) / samples,
        "worst_ms": 1000 * max(waits),
        "pause_ms": 1000 * site.clock.longest,
    }
