"""Workloads: our YAML, the Standard Workload Format, and the output of `flux jobs --json`."""

from __future__ import annotations

import functools
import json
import math
import os
import re
from dataclasses import dataclass, field
from importlib import resources
from typing import Any, NamedTuple

from fluxsched_py import config, values
from fluxsched_py.engine import Ask, JobspecReader
from fluxsched_py.sim import cluster, documents, jobspecs
from rlite import idset
from rlite.errors import InputError, quote

MAX_JOBS = 10_000_000
MAX_SECONDS = 1e12
URGENCY = 16

_SWF_LINE = re.compile(r";|-?[0-9]{1,19}(\.[0-9]{0,19})?[ \t,;]+-?[0-9]")
_SWF_SIZE = re.compile(r";\s*(MaxProcs|MaxNodes):\s*([0-9]{1,9})")
_LINE = re.compile(r"\S.*")  # from its first word on, so blank lines cost next to nothing
_SWF_FIELDS = 18
_SUMMARY = re.compile(r"rank(\[[0-9,-]+\]|[0-9]+)/[^\s/]*?gpu(\[[0-9,-]+\]|[0-9]+)")


class Job(NamedTuple):
    """One job of a workload. Times are in seconds."""

    submit: float
    runtime: float
    limit: float  # 0 is none
    ask: Ask
    urgency: int = URGENCY


@dataclass
class Workload:
    """Jobs, and whatever the file says about the cluster that they are for."""

    jobs: list[Job] = field(default_factory=list)
    nodes: cluster.Nodes = ()
    table: dict[str, Any] = field(default_factory=dict)  # its [sched-topo]
    processors: int = 0
    skipped: int = 0  # records of jobs that never ran

    def __post_init__(self) -> None:
        self._reader = JobspecReader()

    def add(self, submit: float, runtime: float, limit: float, urgency: int, **shape: Any) -> None:
        """Append a job; `shape` is as for `jobspecs.build`."""
        if len(self.jobs) == MAX_JOBS:
            raise InputError(f"more than {MAX_JOBS} jobs")
        self.jobs.append(self.job(submit, runtime, limit, urgency, **shape))

    def job(self, submit: float, runtime: float, limit: float, urgency: int, **shape: Any) -> Job:
        """Check a job without adding it."""
        _check_times(submit, runtime, limit)
        return Job(submit, runtime, limit, self._reader.read(jobspecs.build(**shape))[0], urgency)


def _check_times(*times: float) -> None:
    if not all(0 <= time <= MAX_SECONDS for time in times):
        raise InputError(f"times must be from 0 to {MAX_SECONDS:g} seconds")


def read(path: str) -> Workload:
    """Read a workload, telling its format from its content."""
    document = documents.read(path)
    lines = (line[0] for line in _LINE.finditer(document.text))
    is_swf = _SWF_LINE.match(next((line for line in lines if not line.startswith("#")), ""))
    data = None if is_swf else documents.value_of(document)
    records = data.get("jobs", [data]) if isinstance(data, dict) else data
    try:
        if is_swf:
            workload = _from_swf(document.text)
        elif isinstance(records, list) and any(
            isinstance(r, dict) and "t_submit" in r for r in records[:1]
        ):
            workload = _from_flux(records)
        elif isinstance(data, dict) and "jobs" in data:
            workload = _from_yaml(data, os.path.dirname(path))
        else:
            raise InputError("not a workload: expected YAML with `jobs`, SWF or `flux jobs --json`")
        if not workload.jobs:
            raise InputError("it has no jobs that ran" if workload.skipped else "it has no jobs")
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    workload.jobs.sort(key=lambda job: job.submit)
    return workload


def schema() -> dict[str, Any]:
    """The JSON Schema of our workload files."""
    return dict(
        json.loads(resources.files(__package__).joinpath("workload.schema.json").read_text())
    )


def _from_yaml(data: dict[str, Any], folder: str) -> Workload:
    import jsonschema  # slow to import, and only this format needs it

    error = next(jsonschema.Draft7Validator(schema()).iter_errors(data), None)
    if error:
        where = "".join(f"[{p}]" if isinstance(p, int) else f".{p}" for p in error.absolute_path)
        raise InputError(f"{where.lstrip('.') or 'top level'}: {error.message[:200]}")
    machine = functools.cache(functools.partial(cluster.machine, folder=folder))
    nodes = [
        (machine(values.text("cluster.machine", group["machine"])), int(group["nodes"]))
        for group in data.get("cluster", ())
    ]
    workload = Workload(nodes=nodes, table=data.get("config", {}))
    config.parse(workload.table)
    if sum(entry.get("count", 1) for entry in data["jobs"]) > MAX_JOBS:
        raise InputError(f"more than {MAX_JOBS} jobs")
    # Every entry is checked before any is repeated, so that a bad one is refused at once.
    series = []
    for number, entry in enumerate(data["jobs"]):
        shape = {k: int(entry[k]) for k in ("nodes", "tasks", "cores", "gpus") if k in entry}
        other = {"exclusive": entry.get("exclusive", False), "topo": entry.get("topo")}
        try:
            submit, runtime, limit, every = (
                values.duration(key, entry.get(key, 0))
                for key in ("submit", "runtime", "limit", "every")
            )
            count, urgency = int(entry.get("count", 1)), int(entry.get("urgency", URGENCY))
            first = workload.job(submit, runtime, limit, urgency, **shape, **other)
            _check_times(submit + (count - 1) * every)
        except InputError as problem:
            raise InputError(f"jobs[{number}]: {problem}") from None
        series.append((first, count, every))
    for first, count, every in series:
        workload.jobs += [first._replace(submit=first.submit + n * every) for n in range(count)]
    return workload


def _from_swf(text: str) -> Workload:
    """A processor of SWF is a core. Old logs, of one processor a node, give only `MaxNodes`."""
    workload = Workload()
    sizes: dict[str, int] = {}
    for line in _LINE.finditer(text):
        if size := _SWF_SIZE.match(line[0]):
            sizes[size[1]] = int(size[2])
        words = line[0].partition(";")[0].partition("#")[0].split(None, _SWF_FIELDS)
        if not words:
            continue
        try:
            if len(words) < _SWF_FIELDS:
                raise InputError(
                    f"{len(words)} fields, but SWF has {_SWF_FIELDS} separated by blanks"
                )
            submit, _, runtime, used, _, _, asked, limit = (_number(word) for word in words[1:9])
            tasks = int(asked if asked > 0 else used)
            if runtime < 0 or tasks <= 0 or submit < 0:
                workload.skipped += 1
            else:
                workload.add(submit, runtime, max(0, limit), URGENCY, tasks=tasks)
        except InputError as error:
            number = text.count("\n", 0, line.start()) + 1
            raise InputError(f"line {number}: {error}") from None
    workload.processors = sizes.get("MaxProcs") or sizes.get("MaxNodes", 0)
    return workload


def _number(word: object) -> float:
    try:
        if isinstance(word, (str, int, float)) and math.isfinite(float(word)):
            return float(word)
    except (ValueError, OverflowError):
        pass
    raise InputError(f"{quote(word)} is not a number")


def _whole(name: str, value: object, most: int = values.MAX_AMOUNT) -> int:
    """A list that has been through a data frame has 2.0 for 2."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return values.integer(name, value, 1, most)


def _how_many(ids: str) -> int:
    return sum(last - first + 1 for first, last in idset.ranges(ids))


def _from_flux(records: list[Any]) -> Workload:
    """The list has no count of GPUs, so that is taken from each job's resource summary."""
    workload = Workload()
    for number, job in enumerate(records):
        try:
            if not isinstance(job, dict) or "t_submit" not in job:
                raise InputError("not a job record")
            if not job.get("t_run") or not job.get("ncores"):
                workload.skipped += 1
                continue
            nodes = _whole("nnodes", job.get("nnodes", 1))
            tasks = max(nodes, _whole("ntasks", job.get("ntasks", 1)))
            cores = _whole("ncores", job["ncores"])
            summary = _SUMMARY.findall(json.dumps(job.get("annotations"), default=str))
            gpus = sum(_how_many(ranks) * _how_many(ids) for ranks, ids in summary)
            if tasks % nodes or cores % tasks or gpus % tasks:
                tasks = nodes
            workload.add(
                _number(job["t_submit"]),
                _number(job.get("runtime", 0)),
                _number(job.get("duration", 0)),
                _whole("urgency", job.get("urgency") or URGENCY, 31),
                nodes=nodes, tasks=tasks, cores=max(1, cores // tasks), gpus=-(-gpus // tasks),
            )  # fmt: skip
        except InputError as error:
            raise InputError(f"jobs[{number}]: {error}") from None
    return workload
