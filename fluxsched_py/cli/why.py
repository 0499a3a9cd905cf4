"""flux topo why."""

from __future__ import annotations

import argparse
import errno
import time

from fluxsched_py.cli import reserve
from fluxsched_py.cli.live import Instance
from fluxsched_py.cli.output import Output, clock, job_name, moment, some_hosts, user_name
from fluxsched_py.engine import Reason
from fluxsched_py.values import Json
from rlite.errors import InputError
from rlite.words import length, plural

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
# These reasons are only a verb and a job, as `flux jobs` shows them.
_GLOSSES = {
    "would delay": "it fits now, but would not end before that job is due to start",
    "behind": "it fits now, but the queue's policy lets no job pass another",
}
_MOST_IN_THE_WAY = 8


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


def listed(instance: Instance, jobid: int) -> Json:
    """What `flux jobs` knows of a job, with its state as a word."""
    try:
        job = instance.call("job-list.list-id", {"id": jobid, "attrs": ["all"]})["job"]
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.EPERM):
            raise
        raise InputError(f"there is no job {job_name(jobid)}") from None
    return {**job, "state": _STATES[job["state"]]}


def run(args: argparse.Namespace, out: Output) -> None:
    """Explain one job."""
    with Instance() as instance:
        jobid = instance.jobid(args.id)
        job = listed(instance, jobid)
        state = job["state"]
        reason = _outside_the_scheduler(instance, job, state)
        answer = {} if reason else with_window(instance, instance.scheduler("why", {"id": jobid}))
    if not answer.pop("queued", False):
        answer = {"reason": reason or "it has not reached the scheduler yet"}
    answer = {"id": jobid, "jobid": job_name(jobid), "state": state, **worded(answer)}
    if out.as_json:
        out.json(answer)
        return
    out.line("job", job_name(jobid))
    show_wait(out, answer)


def with_window(instance: Instance, answer: Json) -> Json:
    """An answer of the scheduler, with the hosts and times of a reservation that it blames."""
    reason = answer.get("reason")
    if isinstance(reason, dict) and reason["kind"] == "reservation":
        first, *_, last = reason["detail"].split()
        # The name is the subject of the reason, or else its last word.
        name = first if " has " in reason["detail"] else last
        for entry in reserve.listed(instance):
            if entry["name"] == name:
                window = {"start": entry["next_start"], "end": entry["next_end"]}
                return {**answer, "window": {"name": name, "hosts": entry["hosts"], **window}}
    return answer


def show_standby(out: Output, after: float | None, proviso: str = "") -> None:
    """Say that a job can be preempted, if it can."""
    if after is not None:
        when = f"once it has run for {length(after)}" if after else "at any time"
        out.line("standby", f"{proviso}it may be preempted {when}")


def worded(answer: Json) -> Json:
    """An answer of the scheduler, with its reason as a line of text."""
    if not isinstance(answer.get("reason"), dict):
        return answer
    reason = Reason(**answer["reason"])
    return {**answer, "reason": reason.text(job_name(reason.job))}


def show_wait(out: Output, answer: Json) -> None:
    """Print why a job waits."""
    out.line("why", answer["reason"], "yellow")
    for kind, gloss in _GLOSSES.items():
        if answer["reason"].startswith(kind):
            out.line("", gloss)
    if window := answer.get("window"):
        out.line("reserved", _window(window))
    if name := answer.get("may_enter"):
        out.line("yours", f"--topo-reservation={name} lets a job use the nodes of {name}")
    if "needs" in answer:
        out.line("needs", answer["needs"])
    show_standby(out, answer.get("standby_after"))
    if "free" in answer:
        out.line("free", _free(answer))
        if answer.get("drained"):
            out.line("drained", answer["drained"])
        ahead = answer["jobs_ahead"]
        out.line("ahead", "(private)" if ahead is None else plural(ahead, "pending job"))
    hosts = answer.get("hosts") or ""
    where = hosts and f" on {hosts if out.verbose else some_hosts(hosts)}"
    if answer.get("estimate"):
        soonest = "" if answer.get("reserved", True) else ", if no job ahead takes its place"
        out.line("start", moment(answer["estimate"]) + where + soonest, "green")
    elif window and not answer.get("in_the_way", True):
        out.line("start", "unknown: no time that it would fit into is in sight")
    elif where:
        out.line("start", f"unknown: jobs{where} have no time limit, or are past it")
    running = answer.get("in_the_way", [])
    shown = running if out.verbose else running[:_MOST_IN_THE_WAY]
    rows = [_row(job, ends=job["end"] and moment(job["end"])) for job in shown]
    more = answer.get("more_in_the_way") or 0
    preempts = answer["reason"].startswith("preempting")
    title = "Standby jobs that make way" if preempts else "Running jobs in the way"
    _show_jobs(out, title, rows, len(running) + more)
    ahead = answer.get("ahead", ())
    rows = [_row(job, starts=job["start"] and moment(job["start"])) for job in ahead]
    _show_jobs(out, "Pending jobs ahead", rows, answer.get("jobs_ahead") or 0)


def _window(window: Json) -> str:
    until = f"until {clock(window['end'])}"
    when = f"from {moment(window['start'])} {until}" if window["start"] > time.time() else until
    return f"{some_hosts(window['hosts']) or 'no nodes'} for {window['name']}, {when}"


def _free(answer: Json) -> str:
    pools = dict(answer["free"])
    words = [plural(answer["idle_nodes"], "idle node")] if "idle_nodes" in answer else []
    words += [plural(pools.pop("cores"), "core"), plural(pools.pop("gpus"), "GPU")]
    return ", ".join(words + [f"{amount} {kind}" for kind, amount in pools.items()])


def _row(job: Json, **times: str | None) -> dict[str, str | None]:
    return {"job": job_name(job["id"]), "user": user_name(job["user"]), **times}


def _show_jobs(out: Output, title: str, rows: list[dict[str, str | None]], total: int) -> None:
    if rows:
        part = f" ({len(rows)} of {total})" if total > len(rows) else ""
        out.table(rows, list(rows[0]), title + part)
