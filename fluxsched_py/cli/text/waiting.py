"""Why a job waits, in words, for `flux topo why` and `flux topo explain`."""

from __future__ import annotations

import time

from fluxsched_py.cli.text.output import Output, job_name, some_hosts, user_name
from fluxsched_py.cli.text.times import clock, moment
from fluxsched_py.engine import Reason, answers
from fluxsched_py.values import Json
from rlite.words import length, plural

# These reasons are only a verb and a job, as `flux jobs` shows them.
_GLOSSES = {
    "would delay": "it fits now, but would not end before that job is due to start",
    "behind": "it fits now, but the queue's policy lets no job pass another",
}
_MOST_IN_THE_WAY = 8


def show_standby(out: Output, after: float | None, proviso: str = "") -> None:
    """Say that a job can be preempted, if it can."""
    if after is not None:
        when = f"once it has run for {length(after)}" if after else "at any time"
        out.line("standby", f"{proviso}it may be preempted {when}")


def show_quota(out: Output, answer: Json) -> None:
    """Say which quota a job counts against, and how much of that is in use."""
    if quota := answer.get("quota"):
        uses = ", ".join(map(_use, quota["limits"]))
        out.line("quota", quota["name"] + (uses and f", with {uses} in use"))
        if quota["borrows"]:
            out.line("borrows", "it is over that, and is a standby job until there is room")


def _use(limit: Json) -> str:
    whose = "" if limit["user"] is None else "your "
    return f"{limit['used']:g} of {whose}{limit['gpus']:g} {limit['model'] or 'GPUs'}"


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
    show_quota(out, answer)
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
        is_promised = answer.get("reserved", True)
        soonest = "" if is_promised else ", if no job ahead takes its place"
        out.line("start", moment(answer["estimate"]) + where + soonest, "green")
    elif window and not answer.get("in_the_way", True):
        out.line("start", "unknown: no time that it would fit into is in sight")
    elif where:
        out.line("start", f"unknown: jobs{where} have no time limit, or are past it")
    running: list[answers.JobInTheWay] = answer.get("in_the_way", [])
    shown = running if out.verbose else running[:_MOST_IN_THE_WAY]
    rows = [_row(job, ends=_moment(job["end"])) for job in shown]
    more = answer.get("more_in_the_way") or 0
    preempts = answer["reason"].startswith("preempting")
    title = "Standby jobs that make way" if preempts else "Running jobs in the way"
    _show_jobs(out, title, rows, len(running) + more)
    pending: list[answers.JobAhead] = answer.get("ahead", [])
    rows = [_row(job, starts=_moment(job["start"])) for job in pending]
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


def _moment(when: float | None) -> str | None:
    return moment(when) if when else None


def _row(job: answers.NamedJob, **times: str | None) -> dict[str, str | None]:
    return {"job": job_name(job["id"]), "user": user_name(job["user"]), **times}


def _show_jobs(out: Output, title: str, rows: list[dict[str, str | None]], total: int) -> None:
    if rows:
        part = f" ({len(rows)} of {total})" if total > len(rows) else ""
        out.table(rows, list(rows[0]), title + part)
