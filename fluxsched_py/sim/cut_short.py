"""How long jobs run in a replay if they were preempted where they really ran.

Such a job's record ends at its preemption. Were it to end there by itself, no policy would seem
to lose its work, and none that spares it would seem to make others wait.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from fluxsched_py.sim import runs
from fluxsched_py.sim.workload import Job, flaw_lines

_RUNS_ON = (
    "preempted before they were done, so in a replay they run until they are preempted again, "
    "or else to their limit, or with none to the end of the history"
)
_NOT_STANDBY = (
    "preempted, but not standby jobs here, so they end where they did and count as completed; "
    "-p preempt=true,queues.NAME.preemptible-after=0 makes a queue's jobs standby"
)
_RAN_AGAIN = "preempted and run again, so each run lasts as long as it did and counts as completed"


def prolonged(jobs: Sequence[Job], grace: float) -> tuple[list[Job], list[str]]:
    """Set `would_run` for the jobs that were preempted, and return all jobs with warnings.

    `grace` is the longest of any policy.
    """
    # The last job to preempt may have had its nodes long before the grace was over.
    horizon = max((run.end for run in runs.recorded(jobs)), default=0.0) + grace + 1
    found, flaws = [], Counter[str]()
    for job in jobs:
        past = job.recorded and job.recorded.last
        if past and past.preempted and not (past.for_reservation or past.failed):
            may_yield = job.standby or job.ask.options.borrow
            flaw = _RAN_AGAIN if past.ran_again else _RUNS_ON if may_yield else _NOT_STANDBY
            flaws[flaw] += 1
            if flaw == _RUNS_ON:
                last = runs.recorded([job])[-1]
                more = (last.start + job.limit if job.limit else horizon) - last.end
                job = job._replace(would_run=job.runtime + max(0.0, more))
        found.append(job)
    return found, flaw_lines(flaws)
