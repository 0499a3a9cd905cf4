"""The engine alone: what a network of 1,024 leaves over 16,384 nodes adds to a job."""

from __future__ import annotations

import itertools
import random

from bench.clock import Clock
from fluxsched_py.config import Config
from fluxsched_py.engine import JobspecReader
from fluxsched_py.network.levels import Group, Network
from fluxsched_py.sim import jobspecs
from fluxsched_py.topology import models

NODES, _LEAF, _SPINE = 16_384, 16, 16
_BUSY = 0.85
_FIRST_JOB = 1 << 32


def tree(nodes: int) -> Network:
    """Leaves of 16 nodes, and spines of 16 leaves."""
    groups = [
        Group(("top", f"spine{n // _SPINE}", f"leaf{n}"), (1 << _LEAF) - 1 << n * _LEAF)
        for n in range(nodes // _LEAF)
    ]
    return Network(("level3", "spine", "leaf"), tuple(groups))


def job_time(widest: int, has_network: int) -> dict[str, float]:
    """Jobs of 1 to `widest` nodes start and end, with 85% of the nodes held at random.

    A half take whole nodes, a quarter parts of nodes, and a quarter name only their tasks.
    """
    rng, graph = random.Random(1), models.graph("gpu4")
    clock, reader = Clock([(graph, NODES)], Config()), JobspecReader()
    if has_network:
        clock.inventory.set_network(tree(NODES))
    for rank in range(NODES):
        if rng.random() < _BUSY:
            domains = rng.sample(range(8), rng.randint(1, 8))
            cores = sum(0xFF << 8 * domain for domain in domains)
            clock.hold(rank + 1, rank, cores, rng.getrandbits(4), rng.uniform(1e3, 1e5))
    clock.settle(0.0)
    clock.total, running = 0.0, []
    jobs = 2000 if widest == 1 else 300
    for jobid in itertools.islice(itertools.count(_FIRST_JOB), jobs):
        nodes = round(widest ** rng.random())
        spec = rng.choice(
            [
                jobspecs.build(nodes),
                jobspecs.build(nodes),
                jobspecs.build(nodes, nodes, 4, 1),
                jobspecs.build(None, 64 * nodes - rng.randrange(32)),
            ]
        )
        clock.engine.submit(jobid, reader.read(spec)[0], 600, 16, 0.0)
        running += [start.job for start in clock.settle(0.0)]
        clock.engine.cancel(jobid)
        if len(running) > 4:
            clock.engine.free(running.pop(rng.randrange(len(running))))
    return {**clock.figures(jobs), "inexact": clock.engine.stats()["inexact"] / jobs}
