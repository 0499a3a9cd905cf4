"""Drive an engine as the broker does, and time it."""

from __future__ import annotations

import gc
import time
from collections.abc import Iterator
from contextlib import contextmanager

from fluxsched_py.config import Config
from fluxsched_py.engine import Engine, Fault, Start, record
from fluxsched_py.sim import cluster
from rlite import rset


class Clock:
    """An engine that writes R, with its CPU seconds in all and in its longest slice."""

    def __init__(self, nodes: cluster.Nodes, config: Config, annotate: bool = True) -> None:
        self.inventory = cluster.inventory_of(nodes, config)
        self.engine = Engine(self.inventory, annotate, record.encode)
        self.total = self.longest = 0.0
        self.settle(0.0)
        self.total = 0.0

    def hold(self, jobid: int, rank: int, cores: int, gpus: int, until: float) -> None:
        """Add a running job that holds exactly these ids."""
        held = rset.ResourceSet([rset.Group(1 << rank, cores, gpus)], expiration=until)
        self.engine.recover(record.running(jobid, 0, held))

    def settle(self, now: float) -> list[Start]:
        """Let the engine do all that is due."""
        starts: list[Start] = []
        while self.engine.next_time() <= now:
            began = time.thread_time()
            decisions = self.engine.schedule(now)
            seconds = time.thread_time() - began
            self.total, self.longest = self.total + seconds, max(self.longest, seconds)
            for decision in decisions:
                if isinstance(decision, Fault):
                    raise decision.error
                if isinstance(decision, Start):
                    starts.append(decision)
        return starts

    def figures(self, events: int) -> dict[str, float]:
        """The time for each of some events, and the longest pause."""
        return {"us": 1e6 * self.total / events, "pause_ms": 1000 * self.longest}


@contextmanager
def collecting_as_the_broker_does() -> Iterator[None]:
    """The module never runs a full collection."""
    before = gc.get_threshold()
    gc.collect()
    gc.set_threshold(5000, 10, 1 << 30)
    try:
        yield
    finally:
        gc.set_threshold(*before)
