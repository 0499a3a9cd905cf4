"""Stand in for the job shell's `exit-timeout` and `exit-on-error`, but not during a grace time.

The shell's own timer cannot be stopped, and would end the tasks that are still saving their state
soon after the first one has left. This runs beside the job's first shell, as the job's user.
"""

from __future__ import annotations

import math
import os
import time
from typing import Any

import flux
import flux.job
import flux.kvs
from flux.util import parse_fsd

from fluxsched_py.broker.grace import notice


def main(job: str, timeout: str, on_error: str) -> None:
    """Wait for the job's first task to exit, and fail the job when Flux's shell would have."""
    handle, jobid = flux.Flux(), int(flux.job.JobID(job))
    first = flux.job.event_wait(handle, jobid, "shell.task-exit", "guest.exec.eventlog").context
    status = first["wait_status"]
    if status and on_error == "true":
        seconds, cause = 0.0, "failed and exit-on-error is set"
    else:
        seconds = math.inf if timeout == "none" else parse_fsd(timeout)
        cause = f"exited and exit-timeout={timeout} has expired"
    if seconds == math.inf:
        return
    time.sleep(seconds)
    while _is_in_grace(handle, jobid):
        time.sleep(1)
    note = f"task rank {first['rank']} (status {os.waitstatus_to_exitcode(status)}) {cause}"
    request = {"id": jobid, "type": "exec", "severity": 0, "note": note, "wait_status": status}
    handle.rpc("job-manager.raise", request).get()


def _is_in_grace(handle: Any, jobid: int) -> bool:
    """Whether the job is under a notice, so that ending it is left to the scheduler."""
    try:
        served = notice.Notice(**flux.kvs.get(handle, notice.KEY, f"job-{jobid}"))
    except OSError:
        return False
    return time.time() < served.lapses_at
