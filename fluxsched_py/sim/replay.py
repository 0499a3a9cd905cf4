"""Replay a workload through the real engine. Runtimes do not depend on placement."""

from __future__ import annotations

import heapq
import math
from collections.abc import Callable

from fluxsched_py.config import Config
from fluxsched_py.engine import Deny, Engine, Fault, Start
from fluxsched_py.sim.metrics import Metrics
from fluxsched_py.sim.outages import Outages
from fluxsched_py.sim.scenario import Scenario
from fluxsched_py.sim.workload import Job

_PROGRESS_EVERY = 256

Progress = Callable[[int], None]  # is told now and then how many more jobs have started


def under(config: Config, scenario: Scenario, progress: Progress = lambda _: None) -> Metrics:
    """Replay a scenario under one policy."""
    inventory = scenario.cluster.inventory(config)
    outages = Outages(inventory, scenario.outages)
    return replay(Engine(inventory, annotate=False), scenario.jobs, progress, outages)


def replay(
    engine: Engine,
    jobs: list[Job],
    progress: Progress = lambda _: None,
    outages: Outages | None = None,
) -> Metrics:
    """Run jobs, which are in order of submission, until nothing more can happen."""
    metrics = Metrics(engine, jobs)
    ends: list[tuple[float, int, float]] = []  # time, job id, and the overhead that then follows
    now, submitted, settled = jobs[0].submit, 0, 0
    while settled < len(jobs) or ends:
        following = min(
            jobs[submitted].submit if submitted < len(jobs) else math.inf,
            ends[0][0] if ends else math.inf,
            engine.next_time() if submitted > settled else math.inf,
            outages.next_time if outages else math.inf,
        )
        if following == math.inf:
            break
        now = max(now, following)
        metrics.advance(now)
        if outages:
            outages.apply(now)
        while ends and ends[0][0] <= now:
            _, jobid, overhead = heapq.heappop(ends)
            if overhead:
                engine.job_over(jobid)
                heapq.heappush(ends, (now + overhead, jobid, 0))
            else:
                engine.free(jobid)
        while submitted < len(jobs) and jobs[submitted].submit <= now:
            job, submitted = jobs[submitted], submitted + 1
            engine.submit(submitted, job.ask, job.limit, job.priority, job.submit, ticket=job)
        for decision in engine.schedule(now, math.inf):
            if isinstance(decision, Start):
                job = decision.ticket
                runtime = _runtime(job)
                heapq.heappush(ends, (now + runtime, decision.job, job.overhead))
                metrics.started(job, decision, runtime)
            elif isinstance(decision, Deny):
                metrics.refused.append(decision.reason)
            elif isinstance(decision, Fault):
                raise decision.error
            else:
                continue
            settled += 1
            if settled % _PROGRESS_EVERY == 0:
                progress(_PROGRESS_EVERY)
    return metrics


def _runtime(job: Job) -> float:
    """A job is ended at its limit, unless it is on record as having run past that."""
    return job.runtime if job.recorded else min(job.runtime, job.limit or math.inf)
