"""The figures that follow from when each job ran, in a replay or as it was recorded."""

from __future__ import annotations

import bisect
import itertools
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from fluxsched_py.sim.workload import Job, Recorded
from rlite import idset
from rlite.rset import ResourceSet

SLOWDOWN_FLOOR = 10.0  # seconds; keeps very short jobs from dominating the slowdown
HOUR = 3600
PREEMPTED, FAILED = "preempted", "failed"
CUT = "cut"  # by a limit that `topo.min-time` allowed to be less than it asked for


class Run(NamedTuple):
    """One stretch of a job's time on the cluster. The runs of one job share its `Job` object."""

    job: Job
    start: float
    end: float
    cores: int | None  # None if the record lacks them
    gpus: float | None
    cut_by: str = ""  # one of those three, if it was cut short
    number: int = 0  # of the job's runs before it
    resubmitted: float | None = None  # for any but the first
    ranks: str | None = None  # an idset, if it is known and was asked for
    borrowed_until: float = 0.0  # it was over its quota from its start; infinity is to its end

    @property
    def submit(self) -> float:
        """When the job was submitted for this run."""
        return self.job.submit if self.resubmitted is None else self.resubmitted

    @property
    def wait(self) -> float:
        """The seconds from the submission to the start."""
        return self.start - self.submit

    @property
    def saved(self) -> float:
        """The seconds of work that its checkpoints hold."""
        return self.job.saved_in(self.end - self.start)


class Size(NamedTuple):
    """The cores and GPUs of the whole cluster."""

    cores: int
    gpus: int
    cores_per_gpu: float = 0.0  # on the nodes that have GPUs


def cores_per_gpu(resources: ResourceSet) -> float:
    """The cores that go with each GPU, on the nodes that have any."""
    groups = [group for group in resources.groups if group.gpus]
    cores = sum(idset.count(group.ranks) * idset.count(group.cores) for group in groups)
    return cores / max(1, resources.ngpus)


def recorded(jobs: Sequence[Job]) -> list[Run]:
    """The runs of those jobs that have a record of one."""
    return [
        _recorded(job, number, past)
        for job in jobs
        if job.recorded
        for number, past in enumerate((job.recorded, *job.recorded.restarts))
    ]


def _recorded(job: Job, number: int, past: Recorded) -> Run:
    start = (job.submit if past.submit is None else past.submit) + past.wait
    end = start + (job.startup + job.runtime if past.runtime is None else past.runtime)
    cut_by = FAILED if past.failed else PREEMPTED * past.preempted
    return Run(job, start, end, past.cores, past.gpus, cut_by, number, past.submit, past.ranks)


def mean(total: float | None, over: float, digits: int) -> float | None:
    """A rounded mean, or None if there is nothing to average over."""
    return round(total / over, digits) if over and total is not None else None


def counted(runs: Sequence[Run]) -> int:
    """How many jobs some runs are of."""
    return sum(not run.number for run in runs)


def waiting(runs: Sequence[Run], size: Size) -> dict[str, Any]:
    """The figures of how long some jobs waited, each for all its runs together.

    A job's weight is its time by its cores, or by those that go with its GPUs if they are more.
    For whole nodes of one kind, that is as its node-hours.
    """
    waited, ran, weight = (defaultdict[int, float](float) for _ in range(3))  # by job
    for run in runs:
        job, seconds = id(run.job), run.end - run.start
        waited[job] += run.wait
        ran[job] += seconds
        weight[job] += seconds * max(run.cores or 0, (run.gpus or 0) * size.cores_per_gpu)
    waits = sorted(waited.values())
    slowdown = sum(max(1.0, (waited[j] + ran[j]) / max(ran[j], SLOWDOWN_FLOOR)) for j in waited)
    weighted = sum(waited[job] * weight[job] for job in waited)
    is_sized = all(run.cores is not None for run in runs)
    return {
        "mean_wait": mean(sum(waits), len(waits), 1),
        "p95_wait": round(waits[(len(waits) - 1) * 95 // 100], 1) if waits else None,
        "worst_wait": round(waits[-1], 1) if waits else None,
        "weighted_wait": mean(weighted if is_sized else None, sum(weight.values()), 1),
        "mean_slowdown": mean(slowdown, len(waits), 3),
    }


def work(runs: Sequence[Run]) -> dict[str, Any]:
    """What some runs held in all, and the part of it that was cut short and not saved."""
    lost = [run._replace(start=run.start + run.saved) for run in runs if run.cut_by]
    causes = [run.cut_by for run in lost]
    return {
        "core_hours": mean(_held(runs, "cores"), HOUR, 6),
        "gpu_hours": mean(_held(runs, "gpus"), HOUR, 6),
        **{cause: causes.count(cause) for cause in (PREEMPTED, FAILED, CUT)},
        "restarts": len(runs) - counted(runs),
        "lost_core_hours": mean(_held(lost, "cores"), HOUR, 6),
        "lost_gpu_hours": mean(_held(lost, "gpus"), HOUR, 6),
    }


def borrowing(runs: Sequence[Run]) -> dict[str, Any]:
    """What some runs held while they were over their quotas."""
    lent = [
        run._replace(end=min(run.end, run.borrowed_until)) for run in runs if run.borrowed_until
    ]
    return {"borrowed_gpu_hours": mean(_held(lent, "gpus"), HOUR, 6)}


def summary(runs: Sequence[Run], began: float, size: Size) -> dict[str, Any]:
    """All figures of some runs.

    Standby jobs are meant to wait, so the waits are those of the other jobs, if there are any.
    """
    return {
        "jobs": counted(runs),
        "makespan": round(max((run.end for run in runs), default=began) - began, 1),
        **waiting(_regular(runs), size),
        **utilisation(runs, began, busy_until(runs, began), size),
        **work(runs),
    }


def busy_until(runs: Sequence[Run], began: float) -> float:
    """The last start. After it the cluster only empties, which says nothing of the policy."""
    last_start = max((run.start for run in _regular(runs)), default=began)
    return last_start if last_start > began else max((run.end for run in runs), default=began)


def utilisation(runs: Sequence[Run], began: float, until: float, size: Size) -> dict[str, Any]:
    """The shares of the cluster that some runs held between two times."""
    return {
        "core_utilisation": mean(_held(runs, "cores", until), (until - began) * size.cores, 4),
        "gpu_utilisation": mean(_held(runs, "gpus", until), (until - began) * size.gpus, 4),
    }


def _regular(runs: Sequence[Run]) -> Sequence[Run]:
    return [run for run in runs if not run.job.standby] or runs


def _held(runs: Sequence[Run], kind: str, until: float = math.inf) -> float | None:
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
        spans = [(run.submit, run.start, 1) for run in runs]
    else:
        spans = [(run.start, run.end, getattr(run, kind)) for run in runs]
    changes = [0.0] * (len(times) + 1)
    for first, last, amount in spans:
        if amount is None:
            return None
        changes[bisect.bisect_left(times, first)] += amount
        changes[bisect.bisect_left(times, last)] -= amount
    return [max(0.0, level) for level in itertools.accumulate(changes[:-1])]
