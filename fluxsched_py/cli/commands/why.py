"""flux topo why: say why a job waits, who is in its way and when it should start."""

from __future__ import annotations

import argparse

from fluxsched_py.cli.instance import runs
from fluxsched_py.cli.instance.jobs import listed
from fluxsched_py.cli.instance.live import Instance
from fluxsched_py.cli.instance.reservations import with_window
from fluxsched_py.cli.text.output import Output, job_name
from fluxsched_py.cli.text.waiting import show_wait, worded
from fluxsched_py.values import Json

_PLAIN = {
    "new": "it has only just been submitted",
    "priority": "it is waiting to be given a priority",
    "run": "it is running; `flux topo job` shows where",
    "cleanup": "it has ended, and is being cleaned up",
    "inactive": "it has ended",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the options."""
    parser.add_argument("id", help="a job id")
    parser.add_argument("-v", "--verbose", action="store_true", help="list more jobs in the way")


def _outside_the_scheduler(instance: Instance, job: Json, state: str) -> str | None:
    """A reason that the job manager has, for a job that the scheduler has not been given."""
    if state == "depend":
        return (
            f"dependency: it waits for {', '.join(job.get('dependencies', ())) or 'a dependency'}"
        )
    if state == "inactive" and job.get("exception_occurred"):
        return (
            f"it has ended: {job.get('exception_type')}: {job.get('exception_note') or 'no note'}"
        )
    if state != "sched":
        return _PLAIN[state]
    if job.get("urgency") == 0 or job.get("priority") == 0:
        return f"held: `flux job urgency {job_name(job['id'])} default` releases it"
    queue = instance.call(
        "job-manager.queue-status", {"name": job["queue"]} if job.get("queue") else {}
    )
    if not queue["start"]:
        name = f"queue {job['queue']}" if job.get("queue") else "the queue"
        return f"{name} is stopped" + (
            f": {queue['stop_reason']}" if queue.get("stop_reason") else ""
        )
    return None


def run(args: argparse.Namespace, out: Output) -> None:
    """Explain one job."""
    with Instance() as instance:
        jobid = instance.jobid(args.id)
        job = listed(instance, jobid)
        state = job["state"]
        reason = _outside_the_scheduler(instance, job, state)
        ended = runs.records(instance, [jobid]).get(jobid) if state == "inactive" else None
        if ended and ended.next:
            reason = f"it has ended: {ended.detail}; it was restarted as {job_name(ended.next)}"
        elif ended and ended.refusal:
            reason = f"it has ended: {ended.detail}; it was not restarted: {ended.refusal}"
        answer = {} if reason else with_window(instance, instance.scheduler("why", {"id": jobid}))
    answer.pop("user", None)
    if not answer.pop("queued", False):
        # A job whose user is still being looked up is not in the queue, but has an annotation.
        noted = job.get("annotations", {}).get("sched", {}).get("reason_pending")
        answer = {"reason": reason or noted or "it has not reached the scheduler yet"}
    answer = {"id": jobid, "jobid": job_name(jobid), "state": state, **worded(answer)}
    if out.as_json:
        out.json(answer)
        return
    out.line("job", job_name(jobid))
    show_wait(out, answer)
