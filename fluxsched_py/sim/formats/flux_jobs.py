"""The output of `flux jobs --json`, which has what jobs got and not what they asked for."""

from __future__ import annotations

import json
import re
from typing import Any

from fluxsched_py.sim import jobspecs
from fluxsched_py.sim.formats.fields import STILL_RUNNING, number, whole
from fluxsched_py.sim.workload import EXPEDITED, URGENCY, Job, Recorded, Workload, priority_of
from rlite import idset
from rlite.errors import InputError

NO_T_SCHED = "before flux-core 0.87, the job list counts time under a dependency as waiting"

_IDS = r"(\[[0-9,-]+\]|[0-9]+)"
_SUMMARY = re.compile(rf"rank{_IDS}/(?:[^\s/]*?gpu{_IDS})?")


def read(records: list[Any]) -> Workload:
    """A workload of the jobs that ran."""
    workload = Workload(is_history=True)
    for place, record in enumerate(records):
        try:
            if not isinstance(record, dict) or "t_submit" not in record:
                raise InputError("not a job record")
            if record.get("t_run") and record.get("ncores"):
                workload.add(_job(record, workload))
            else:
                workload.skipped += 1
        except InputError as error:
            raise InputError(f"jobs[{place}]: {error}") from None
    return workload


def gpus_of(record: dict[str, Any]) -> int | None:
    """The number of a job's GPUs, if its scheduler annotated it with what it got.

    The job list itself has no count of GPUs.
    """
    summary = _SUMMARY.findall(json.dumps(record.get("annotations"), default=str))
    return sum(_how_many(ranks) * _how_many(ids) for ranks, ids in summary) if summary else None


def shape_of(record: dict[str, Any]) -> dict[str, int]:
    """The arguments for `jobspecs.build` that stand for a job's record."""
    nodes, tasks = (whole(key, record.get(key, 1)) for key in ("nnodes", "ntasks"))
    return jobspecs.shape_of(nodes, whole("ncores", record["ncores"]), gpus_of(record) or 0, tasks)


def eligible_at(record: dict[str, Any]) -> float:
    """When a job's dependencies and its begin time were met, so that the scheduler first saw it.

    The list has that time only from flux-core 0.87 on.
    """
    return number(record.get("t_sched") or record["t_submit"])


def was_preempted(record: dict[str, Any]) -> bool:
    """Whether a job was preempted."""
    return _exception(record, "type") == "preempt"


def lost_a_node(record: dict[str, Any]) -> bool:
    """Whether Flux ended a job because one of its nodes was lost."""
    note = str(_exception(record, "note"))
    return _exception(record, "type") == "exec" and note.startswith("node failure")


def _exception(record: dict[str, Any], key: str) -> object:
    """A key of a job's exception. `flux jobs --json` nests it, and the job-list module does not."""
    nested = record.get("exception")
    return nested.get(key) if isinstance(nested, dict) else record.get(f"exception_{key}")


def _how_many(ids: str) -> int:
    return sum(last - first + 1 for first, last in idset.ranges(ids))


def _job(record: dict[str, Any], workload: Workload) -> Job:
    gpus, submit = gpus_of(record), eligible_at(record)
    if gpus is None:
        workload.flaws["no GPU count, so they ask for none; `flux topo export` saves it"] += 1
    if "t_sched" not in record:
        workload.flaws[NO_T_SCHED] += 1
    if record.get("state") == "RUN":
        workload.flaws[STILL_RUNNING] += 1
    shape: dict[str, Any] = shape_of(record)
    cores = whole("ncores", record["ncores"])
    return Job(
        submit,
        number(record.get("runtime", 0)),
        number(record.get("duration", 0)),
        workload.ask(jobspecs.build(**shape, system={"queue": record.get("queue")})),
        priority_of(whole("urgency", record.get("urgency") or URGENCY, 1, EXPEDITED)),
        user=str(record.get("username") or record.get("userid", "")),
        name=str(record.get("jobid") or record.get("id", "")),
        recorded=Recorded(
            max(0, number(record["t_run"]) - submit),
            cores,
            gpus,
            was_preempted(record),
            failed=lost_a_node(record),
        ),
    )
