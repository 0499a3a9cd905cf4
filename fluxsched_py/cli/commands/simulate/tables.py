"""The results of `flux topo simulate`, as rows."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from fluxsched_py.cli.text.times import span
from fluxsched_py.sim import runs
from fluxsched_py.sim.people import People
from fluxsched_py.sim.runs import Run, Size
from fluxsched_py.sim.workload import Job

Row = dict[str, Any]

RECORDED = "recorded"
BY = ("queue", "user", "quota", "job")


def _hours(hours: float) -> str:
    return f"{hours:.0f}" if hours >= 100 else f"{hours:.3g}"


# Each column's key in a summary, and how it is shown.
_COLUMNS: dict[str, tuple[str, Callable[[Any], object]]] = {
    "policy": ("policy", str),
    **{by: (by, str) for by in BY},
    "run": ("run", int),
    "jobs": ("jobs", int),
    "refused": ("refused", int),
    "start": ("start", span),
    "end": ("end", span),
    "ranks": ("ranks", str),
    "wait": ("mean_wait", span),
    "p95_wait": ("p95_wait", span),
    "worst_wait": ("worst_wait", span),
    "weighted_wait": ("weighted_wait", span),
    "slowdown": ("mean_slowdown", "{:.2f}".format),
    "cores": ("core_utilisation", "{:.1%}".format),
    "gpus": ("gpu_utilisation", "{:.1%}".format),
    "gpu_hours": ("gpu_hours", _hours),
    "borrowed_gpu_hours": ("borrowed_gpu_hours", _hours),
    "preempted": ("preempted", int),
    "failed": ("failed", int),
    "cut": ("cut", int),
    "restarts": ("restarts", int),
    "lost_core_hours": ("lost_core_hours", _hours),
    "lost_gpu_hours": ("lost_gpu_hours", _hours),
    "reach": ("mean_reach", "{:.2f}".format),
    "ideal": ("ideal_share", "{:.1%}".format),
    "stranded": ("stranded_gpus", "{:.1f}".format),
    "unusable": ("unusable_gpus", "{:.1f}".format),
    "leaves": ("mean_leaves", "{:.2f}".format),
    "least": ("mean_least_leaves", "{:.2f}".format),
}
FIELDS = tuple(_COLUMNS)


def shown(summaries: Sequence[Row], every_field: bool) -> list[Row]:
    """The rows of the table. Unless the user names fields, those that say nothing are empty."""
    quiet = set() if every_field else _saying_nothing(summaries)
    return [
        {
            name: None if name in quiet or summary.get(key) is None else form(summary[key])
            for name, (key, form) in _COLUMNS.items()
        }
        for summary in summaries
    ]


def _saying_nothing(summaries: Sequence[Row]) -> set[str]:
    def any_has(*keys: str) -> bool:
        return any(summary.get(key) for summary in summaries for key in keys)

    events = ("run", "borrowed_gpu_hours", "preempted", "failed", "cut", "restarts")
    quiet = {key for key in events if not any_has(key)}
    has_losses, has_gpus = any_has("preempted", "failed", "cut"), any_has("gpu_hours")
    if not has_losses or has_gpus:
        quiet.add("lost_core_hours")
    if not has_losses or not has_gpus:
        quiet.add("lost_gpu_hours")
    # All policies replay the same work, so hours tell most beside a record, a loss or a quota.
    may_differ = has_losses or any_has("quota") or any(s["policy"] == RECORDED for s in summaries)
    if not (has_gpus and may_differ):
        quiet.add("gpu_hours")
    return quiet


def divided(
    by: str, results: Mapping[str, Sequence[Run]], people: People, began: float, size: Size
) -> list[Row]:
    """A row for each policy and each queue, user, quota or run of a job.

    Runs are in the order of their starts.
    """
    if by == "job":
        return [
            {"policy": policy, **_of_run(run, began), **_borrowing(policy, [run])}
            for policy, all_runs in results.items()
            for run in sorted(all_runs, key=lambda run: run.start)
        ]
    rows = []
    for policy, all_runs in results.items():
        groups: dict[str, list[Run]] = {}
        for run in all_runs:
            groups.setdefault(_name(by, run.job, people), []).append(run)
        until = runs.busy_until(all_runs, began)
        for name, some in groups.items():
            row = {"jobs": runs.counted(some), **runs.waiting(some, size), **runs.work(some)}
            if by == "quota":
                row.update(runs.utilisation(some, began, until, size))
                row.update(_borrowing(policy, some))
            rows.append({"policy": policy, by: name, **row})
    return sorted(rows, key=lambda row: str(row[by]))


def _borrowing(policy: str, some: Sequence[Run]) -> Row:
    """A history does not say when its jobs were over their quotas."""
    return {} if policy == RECORDED else runs.borrowing(some)


def _name(by: str, job: Job, people: People) -> str:
    if by == "quota":
        return people.choice_for(job).quota
    return job.user if by == "user" else job.ask.queue


def _of_run(run: Run, began: float) -> Row:
    work = runs.work([run])
    del work["restarts"]  # the run's number says it
    return {
        "queue": run.job.ask.queue,
        "user": run.job.user,
        "job": run.job.name,
        "run": run.number,
        "start": round(run.start - began, 3),
        "end": round(run.end - began, 3),
        "ranks": run.ranks,
        "mean_wait": round(run.wait, 3),
        **work,
    }
