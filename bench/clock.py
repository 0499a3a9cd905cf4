"""Drive an engine as the broker does, and time it."""

from __future__ import annotations

import math
import time

from fluxsched_py.broker.collector import Collector
from fluxsched_py.config import Config
from fluxsched_py.engine import Engine, Fault, Preempt, Start, record
from fluxsched_py.sim import cluster
from rlite import rset


class Clock:
    """An engine that writes R, with its CPU seconds in all and in its longest slice."""

    def __init__(self, nodes: cluster.Nodes, config: Config, annotate: bool = True) -> None:
        self.inventory = cluster.inventory_of(nodes, config)
        self.engine = Engine(self.inventory, annotate, record.encode)
        self._collector = Collector()
        self.total = self.longest = 0.0
        self.preempted: list[int] = []  # jobs whose grace time is over
        self.settle(0.0)
        self.total = 0.0

    def hold(self, jobid: int, rank: int, cores: int, gpus: int, until: float) -> None:
        """Add a running job that holds exactly these ids."""
        held = rset.ResourceSet([rset.Group(1 << rank, cores, gpus)], expiration=until)
        self.engine.recover(record.running(jobid, 0, held))

    def settle(self, now: float) -> list[Start]:
        """Let the engine do all that is due."""
        return self.work(now, math.inf)

    def work(self, now: float, slices: float) -> list[Start]:
        """Let the engine do what is due, for at most so many slices."""
        starts: list[Start] = []
        while slices > 0 and self.engine.next_time() <= now:
            slices -= 1
            began = time.thread_time()
            decisions = self.engine.schedule(now)
            self._collector.worked(time.thread_time() - began)
            seconds = time.thread_time() - began
            self.total, self.longest = self.total + seconds, max(self.longest, seconds)
            for decision in decisions:
                if isinstance(decision, Fault):
                    raise decision.error
                if isinstance(decision, Start):
                    starts.append(decision)
                if isinstance(decision, Preempt) and decision.final:
                    self.preempted.append(decision.job)
        return starts

    def figures(self, events: int) -> dict[str, float]:
        """The time for each of some events, and the longest pause."""
        return {"us": 1e6 * self.total / events, "pause_ms": 1000 * self.longest}
