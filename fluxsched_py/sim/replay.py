"""Replay a workload through the real engine. Runtimes do not depend on placement."""

from __future__ import annotations

import heapq
import math
from collections.abc import Callable

from fluxsched_py.engine import Deny, Engine, Fault, Start
from fluxsched_py.sim.metrics import Metrics
from fluxsched_py.sim.workload import Job

_PROGRESS_EVERY = 256


def replay(
    engine: Engine, jobs: list[Job], progress: Callable[[int], None] = lambda _: None
) -> Metrics:
    """Run jobs, which are in order of submission, until all have ended or been refused.

    `progress` is told now and then how many more have started.
    """
    metrics = Metrics(engine, jobs)
    ends: list[tuple[float, int]] = []
    now, submitted, settled = jobs[0].submit, 0, 0
    while True:
        arrival = jobs[submitted].submit if submitted < len(jobs) else math.inf
        wake = engine.next_time() if submitted > settled else math.inf
        following = min(arrival, ends[0][0] if ends else math.inf, wake)
        if following == math.inf:
            return metrics
        now = max(now, following)
        metrics.advance(now, pending=submitted - settled)
        while ends and ends[0][0] <= now:
            jobid = heapq.heappop(ends)[1]
            engine.free(jobid)
            metrics.finished(jobid, now)
        while submitted < len(jobs) and jobs[submitted].submit <= now:
            job, submitted = jobs[submitted], submitted + 1
            engine.submit(submitted, job.ask, job.limit, job.urgency, job.submit, ticket=job)
        for decision in engine.schedule(now, math.inf):
            if isinstance(decision, Start):
                job = decision.ticket
                runtime = min(job.runtime, job.limit or math.inf)
                heapq.heappush(ends, (now + runtime, decision.job))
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
