"""The figures that follow from when each job ran, in a replay or as it was recorded."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

from fluxsched_py.sim.workload import Job

SLOWDOWN_FLOOR = 10.0  # seconds; keeps very short jobs from dominating the slowdown
HOUR = 3600


class Run(NamedTuple):
    """One job's time on the cluster."""

    job: Job
    start: float
    end: float
    cores: int | None  # None if the record lacks them
    gpus: float | None
    preempted: bool = False

    @property
    def wait(self) -> float:
        """The seconds from the job's submission to its start."""
        return self.start - self.job.submit


class Size(NamedTuple):
    """The cores and GPUs of the whole cluster."""

    cores: int
    gpus: int


def recorded(jobs: Sequence[Job]) -> list[Run]:
    """The runs of those jobs that have a record of one."""
    return [
        Run(job, job.submit + past.wait, job.submit + past.wait + job.runtime, *past[1:4])
        for job in jobs
        if (past := job.recorded)
    ]


def mean(total: float | None, over: float, digits: int) -> float | None:
    """A rounded mean, or None if there is nothing to average over."""
    return round(total / over, digits) if over and total is not None else None


def waiting(runs: Sequence[Run]) -> dict[str, Any]:
    """The figures of how long some runs waited."""
    waits = sorted(run.wait for run in runs)
    slowdown = sum(
        max(1.0, (run.end - run.job.submit) / max(run.end - run.start, SLOWDOWN_FLOOR))
        for run in runs
    )
    return {
        "mean_wait": mean(sum(waits), len(waits), 1),
        "p95_wait": round(waits[(len(waits) - 1) * 95 // 100], 1) if waits else None,
        "mean_slowdown": mean(slowdown, len(waits), 3),
    }


def work(runs: Sequence[Run]) -> dict[str, Any]:
    """What some runs held in all, and the part of it that went to jobs that were then preempted."""
    lost = [run for run in runs if run.preempted]
    return {
        "core_hours": mean(_held(runs, "cores"), HOUR, 6),
        "gpu_hours": mean(_held(runs, "gpus"), HOUR, 6),
        "preempted": len(lost),
        "lost_core_hours": mean(_held(lost, "cores"), HOUR, 6),
        "lost_gpu_hours": mean(_held(lost, "gpus"), HOUR, 6),
    }


def summary(runs: Sequence[Run], began: float, size: Size) -> dict[str, Any]:
    """All figures of some runs.

    Standby jobs are meant to wait, so the waits are those of the other jobs, if there are any.
    """
    regular = [run for run in runs if not run.job.standby] or runs
    ended = max((run.end for run in runs), default=began)
    # After the last start the cluster only empties, which says nothing of the policy.
    last_start = max((run.start for run in regular), default=began)
    until = last_start if last_start > began else ended
    span = until - began
    return {
        "jobs": len(runs),
        "makespan": round(ended - began, 1),
        **waiting(regular),
        "core_utilisation": mean(_held(runs, "cores", until), span * size.cores, 4),
        "gpu_utilisation": mean(_held(runs, "gpus", until), span * size.gpus, 4),
        **work(runs),
    }


def _held(runs: Sequence[Run], kind: str, until: float = float("inf")) -> float | None:
    """The core-seconds or GPU-seconds of some runs, or None unless that is known of every run."""
    total = 0.0
    for run in runs:
        amount = getattr(run, kind)
        if amount is None:
            return None
        total += amount * max(0, min(run.end, until) - run.start)
    return total


def over_time(runs: Sequence[Run], kind: str, times: Sequence[float]) -> list[float] | None:
    """The cores or GPUs in use at each time, or the jobs that are "pending"."""
    if kind == "pending":
        spans = [(run.job.submit, run.start, 1) for run in runs]
    else:
        spans = [(run.start, run.end, getattr(run, kind)) for run in runs]
    changes = [0.0] * (len(times) + 1)
    for first, last, amount in spans:
        if amount is None:
            return None
        changes[bisect.bisect_left(times, first)] += amount
        changes[bisect.bisect_left(times, last)] -= amount
    return [max(0.0, level) for level in itertools.accumulate(changes[:-1])]
