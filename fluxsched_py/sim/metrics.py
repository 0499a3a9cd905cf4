"""What a replay measures."""

from __future__ import annotations

from collections import Counter
from typing import Any, NamedTuple

from fluxsched_py.engine import Engine, Start, report
from fluxsched_py.network.levels import LEAF
from fluxsched_py.sim import runs
from fluxsched_py.sim.runs import Run, Size, mean
from fluxsched_py.sim.workload import Job

_SAMPLES = 400


class IdleGpus(NamedTuple):
    """The free GPUs that are stranded or unusable at one time."""

    stranded: int
    unusable: float


class Metrics:
    """Gathers the figures of one replay."""

    def __init__(self, engine: Engine, jobs: list[Job], cores_per_gpu: float = 0.0) -> None:
        self._engine = engine
        self.began = self._next_sample = self._last_event = jobs[0].submit
        totals = engine.answer(self.began, report.totals)
        self.size = Size(totals.cores, totals.gpus, cores_per_gpu)
        self._interval = max(jobs[-1].submit - self.began, 1.0) / _SAMPLES
        self._samples: list[IdleGpus] = []  # evenly spaced
        self.submitted = 0  # restarts count too
        self.runs: dict[int, Run] = {}  # by job id, in the order of their starts
        self.refused: list[str] = []
        self._reach = 0.0
        self._gpu_jobs = self._ideal = 0
        self._levels: list[str] = engine.answer(self.began, report.network_status)["levels"]
        self._wide_jobs = 0  # of several nodes, in a network
        self._domains_used: Counter[str] = Counter()  # by level
        self._domains_least: Counter[str] = Counter()

    def started(self, start: Start, run: Run, reach: float | None) -> None:
        """Count a start. The run has the end that is expected of it."""
        self.runs[start.job] = run
        self._ideal += start.placement.ideal
        if reach is not None:
            self._gpu_jobs += 1
            self._reach += reach
        if self._levels and start.placement.nnodes > 1:
            self._wide_jobs += 1
            self._domains_used.update(dict(zip(self._levels, start.placement.spread)))
            self._domains_least.update(dict(zip(self._levels, start.placement.ideal_spread)))

    def cut_short(self, jobid: int, time: float, cause: str) -> bool:
        """End a job's run at a time, unless it is over by then. Returns whether it did."""
        run = self.runs[jobid]
        if time < run.end:
            self.runs[jobid] = run._replace(end=time, cut_by=cause)
        return time < run.end

    def promoted(self, jobid: int, now: float) -> None:
        """Count a borrower's time from now on as within its quota."""
        self.runs[jobid] = self.runs[jobid]._replace(borrowed_until=now)

    def advance(self, until: float) -> None:
        """Take the samples that fall before the next event."""
        last_event, self._last_event = self._last_event, until
        if until <= self._next_sample:
            return
        totals = self._engine.answer(last_event, report.totals)
        while self._next_sample < until:
            self._samples.append(IdleGpus(totals.stranded_gpus, totals.unusable_gpus))
            if len(self._samples) > 2 * _SAMPLES:
                self._samples, self._interval = self._samples[::2], 2 * self._interval
            self._next_sample += self._interval

    def summary(self) -> dict[str, Any]:
        """The figures of the replay. One that has nothing to average over is None."""
        domains = {
            level: {
                "used": mean(self._domains_used[level], self._wide_jobs, 3),
                "least": mean(self._domains_least[level], self._wide_jobs, 3),
            }
            for level in self._levels
        }
        leaves, samples = domains.get(LEAF) or next(reversed(domains.values()), {}), self._samples
        return {
            **runs.summary(list(self.runs.values()), self.began, self.size),
            "refused": len(self.refused),
            "first_refusal": self.refused[0] if self.refused else None,
            "never_started": self.submitted - len(self.runs) - len(self.refused),
            "mean_reach": mean(self._reach, self._gpu_jobs, 3),
            "ideal_share": mean(self._ideal, len(self.runs), 4),
            "stranded_gpus": mean(sum(s.stranded for s in samples), len(samples), 2),
            "unusable_gpus": mean(sum(s.unusable for s in samples), len(samples), 2),
            "mean_leaves": leaves.get("used"),
            "mean_least_leaves": leaves.get("least"),
            "mean_domains": domains,
        }
