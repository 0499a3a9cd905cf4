"""flux topo why."""

from __future__ import annotations

import argparse
import errno
from typing import Any

from fluxsched_py.cli.live import Instance
from fluxsched_py.cli.output import Output, job_name, moment
from fluxsched_py.engine import Reason
from rlite.errors import InputError

_STATES = {
    1: "new",
    2: "depend",
    4: "priority",
    8: "sched",
    16: "run",
    32: "cleanup",
    64: "inactive",
}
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


def _outside_the_scheduler(instance: Instance, job: dict[str, Any], state: str) -> str | None:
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
        try:
            job = instance.call("job-list.list-id", {"id": jobid, "attrs": ["all"]})["job"]
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.EPERM):
                raise
            raise InputError(f"there is no job {job_name(jobid)}") from None
        state = _STATES[job["state"]]
        reason = _outside_the_scheduler(instance, job, state)
        answer = {} if reason else instance.scheduler("why", {"id": jobid})
    if not answer.pop("queued", False):
        answer = {"reason": reason or "it has not reached the scheduler yet"}
    answer = {"id": jobid, "jobid": job_name(jobid), "state": state, **worded(answer)}
    if out.as_json:
        out.json(answer)
        return
    out.line("job", job_name(jobid))
    show_wait(out, answer)


def worded(answer: dict[str, Any]) -> dict[str, Any]:
    """An answer of the scheduler, with its reason as a line of text."""
    if not isinstance(answer.get("reason"), dict):
        return answer
    reason = Reason(**answer["reason"])
    return {**answer, "reason": reason.text(job_name(reason.job))}


def show_wait(out: Output, answer: dict[str, Any]) -> None:
    """Print why a job waits."""
    out.line("why", answer["reason"], "yellow")
    if "needs" in answer:
        out.line("needs", answer["needs"])
        out.line("free", ", ".join(f"{n} {kind}" for kind, n in answer["free"].items()))
        ahead = answer["jobs_ahead"]
        out.line("ahead", "(private)" if ahead is None else f"{ahead} pending")
    where = f" on {answer['hosts']}" if answer.get("hosts") else ""
    if answer.get("estimate"):
        soonest = "" if answer.get("reserved", True) else ", if no job ahead takes its place"
        out.line("start", moment(answer["estimate"]) + where + soonest, "green")
    elif where:
        out.line("start", f"unknown: jobs{where} have no time limit, or are past it")
    rows = [
        {"job": job_name(job["id"]), "user": job["user"], "ends": job["end"] and moment(job["end"])}
        for job in answer.get("in_the_way", ())
    ]
    if rows:
        more = f" (and {answer['more_in_the_way']} more)" if answer["more_in_the_way"] else ""
        out.table(rows, ("job", "user", "ends"), f"In the way{more}")
