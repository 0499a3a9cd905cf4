"""What a replay measures."""

from __future__ import annotations

from collections import Counter
from typing import Any, NamedTuple

from fluxsched_py.engine import Engine, Start, report
from fluxsched_py.sim.workload import Job
from fluxsched_py.topology.network import LEAF

SLOWDOWN_FLOOR = 10.0  # seconds; keeps very short jobs from dominating the slowdown
_SAMPLES = 400


class Sample(NamedTuple):
    """The cluster at one time."""

    time: float
    cores: float  # share in use
    gpus: float
    pending: int
    stranded: int
    unusable: float


class Usage(NamedTuple):
    """What has been used over some time from the first submission."""

    seconds: float
    core_seconds: float
    gpu_seconds: float


class Metrics:
    """Accumulates over one replay."""

    def __init__(self, engine: Engine, jobs: list[Job]) -> None:
        self.engine = engine
        totals = engine.answer(jobs[0].submit, report.totals)
        self.cores, self.gpus = totals.cores, totals.gpus
        self.began = self.ended = self._next_sample = jobs[0].submit
        self._interval = max(jobs[-1].submit - self.began, 1.0) / _SAMPLES
        self.samples: list[Sample] = []
        self.waits: list[float] = []
        self.refused: list[str] = []
        self._in_use: dict[int, tuple[int, float]] = {}
        self._busy = [0.0, 0.0]
        self._used = Usage(0.0, 0.0, 0.0)
        self._used_by_last_start = self._used
        self._slowdown = self._reach = 0.0
        self._gpu_jobs = self._ideal = 0
        self._levels: list[str] = engine.answer(self.began, report.network_status)["levels"]
        self._wide_jobs = 0  # of several nodes, in a network
        self._domains_used: Counter[str] = Counter()  # by level
        self._domains_least: Counter[str] = Counter()

    def started(self, job: Job, start: Start, runtime: float) -> None:
        """Count a start."""
        cores, gpus, reach = start.placement.usage
        wait = start.time - job.submit
        self.waits.append(wait)
        self._slowdown += max(1.0, (wait + runtime) / max(runtime, SLOWDOWN_FLOOR))
        self._used_by_last_start = self._used
        self._ideal += start.placement.ideal
        if reach is not None:
            self._gpu_jobs += 1
            self._reach += reach
        if self._levels and start.placement.nnodes > 1:
            self._wide_jobs += 1
            self._domains_used.update(dict(zip(self._levels, start.placement.spread)))
            self._domains_least.update(dict(zip(self._levels, start.placement.ideal_spread)))
        self._in_use[start.job] = (cores, gpus)
        self._busy = [self._busy[0] + cores, self._busy[1] + gpus]

    def finished(self, jobid: int, now: float) -> None:
        """Count an end."""
        cores, gpus = self._in_use.pop(jobid)
        self._busy = [self._busy[0] - cores, self._busy[1] - gpus]
        self.ended = now

    def advance(self, until: float, pending: int) -> None:
        """Count the time up to the next event, and take the evenly spaced samples in it."""
        seconds, cores, gpus = self._used
        last_event = self.began + seconds
        step = until - last_event
        self._used = Usage(
            seconds + step, cores + step * self._busy[0], gpus + step * self._busy[1]
        )
        if until <= self._next_sample:
            return
        totals = self.engine.answer(last_event, report.totals)
        idle_gpus = totals.stranded_gpus, totals.unusable_gpus
        shares = self._busy[0] / max(1, self.cores), self._busy[1] / max(1, self.gpus)
        while self._next_sample < until:
            time = self._next_sample - self.began
            self.samples.append(Sample(time, *shares, pending, *idle_gpus))
            if len(self.samples) > 2 * _SAMPLES:
                self.samples, self._interval = self.samples[::2], 2 * self._interval
            self._next_sample += self._interval

    def summary(self) -> dict[str, Any]:
        """The figures. One that has nothing to average over is None."""
        waits, span = sorted(self.waits), self.ended - self.began
        # After the last start the cluster only empties, which says nothing of the policy.
        used = self._used_by_last_start if self._used_by_last_start.seconds else self._used

        def mean(total: float, over: float, digits: int) -> float | None:
            return round(total / over, digits) if over else None

        domains = {
            level: {
                "used": mean(self._domains_used[level], self._wide_jobs, 3),
                "least": mean(self._domains_least[level], self._wide_jobs, 3),
            }
            for level in self._levels
        }
        leaves = domains.get(LEAF) or next(reversed(domains.values()), {})
        return {
            "jobs": len(waits),
            "refused": len(self.refused),
            "first_refusal": self.refused[0] if self.refused else None,
            "makespan": round(span, 1),
            "mean_wait": mean(sum(waits), len(waits), 1),
            "p95_wait": round(waits[(len(waits) - 1) * 95 // 100], 1) if waits else None,
            "mean_slowdown": mean(self._slowdown, len(waits), 3),
            "core_utilisation": mean(used.core_seconds, used.seconds * self.cores, 4),
            "gpu_utilisation": mean(used.gpu_seconds, used.seconds * self.gpus, 4),
            "mean_reach": mean(self._reach, self._gpu_jobs, 3),
            "ideal_share": mean(self._ideal, len(waits), 4),
            "stranded_gpus": mean(sum(s.stranded for s in self.samples), len(self.samples), 2),
            "unusable_gpus": mean(sum(s.unusable for s in self.samples), len(self.samples), 2),
            "mean_leaves": leaves.get("used"),
            "mean_least_leaves": leaves.get("least"),
            "mean_domains": domains,
        }
