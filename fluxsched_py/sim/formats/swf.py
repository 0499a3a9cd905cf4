"""The Standard Workload Format of the Parallel Workloads Archive. A processor is a core."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from fluxsched_py.sim import jobspecs
from fluxsched_py.sim.formats.fields import LINE, at_line, number
from fluxsched_py.sim.workload import Job, Recorded, Workload
from rlite.errors import InputError

_FIELDS = 18
_FIRST_LINE = re.compile(r";|-?[0-9]{1,19}(\.[0-9]{0,19})?[ \t,;]+-?[0-9]")
_SIZE = re.compile(r";\s*(MaxProcs|MaxNodes)\s*:\s*([0-9]{1,9})", re.IGNORECASE)
_PARTIAL = (2, 3, 4)  # statuses of one stretch of a job that was checkpointed or swapped out


class _Line(NamedTuple):
    """One line of a log, in which -1 stands for a value that is not known."""

    where: re.Match[str]
    job: float
    submit: float
    wait: float
    runtime: float
    used: float  # processors
    asked: float
    limit: float
    status: float
    user: float
    queue: float


def recognises(text: str) -> bool:
    """Whether the first line is a header comment or a row of numbers."""
    lines = (line[0] for line in LINE.finditer(text) if not line[0].startswith("#"))
    return bool(_FIRST_LINE.match(next(lines, "")))


def read(text: str) -> Workload:
    """Read a log as a workload. Logs of machines with one processor a node give only `MaxNodes`."""
    workload = Workload(is_history=True)
    sizes: dict[str, int] = {}
    for line in _whole_jobs(_lines(text, sizes)):
        tasks = int(line.asked if line.asked > 0 else line.used)
        if line.runtime < 0 or tasks <= 0 or line.submit < 0 or not (line.runtime or line.used > 0):
            workload.skipped += 1
            continue
        got = int(line.used) if line.used > 0 else tasks
        try:
            spec = jobspecs.build(tasks=tasks, system={"queue": _label(line.queue)})
            job = Job(
                line.submit, line.runtime, max(0, line.limit), workload.ask(spec),
                user=_label(line.user), name=_label(line.job),
                recorded=Recorded(line.wait, got) if line.wait >= 0 else None,
            )  # fmt: skip
            workload.add(job)
        except InputError as error:
            raise at_line(text, line.where, error) from None
    workload.processors = sizes.get("maxprocs") or sizes.get("maxnodes", 0)
    workload.warnings.append("SWF has no GPU counts, so no job asks for a GPU")
    return workload


def _label(value: float) -> str:
    return str(int(value)) if value >= 0 else ""


def _lines(text: str, sizes: dict[str, int]) -> Iterator[_Line]:
    """The lines of jobs. The header's sizes are put in `sizes`."""
    for line in LINE.finditer(text):
        if size := _SIZE.match(line[0]):
            sizes[size[1].lower()] = int(size[2])
        words = line[0].partition(";")[0].partition("#")[0].split(None, _FIELDS)
        if not words:
            continue
        try:
            if len(words) < _FIELDS:
                raise InputError(f"{len(words)} fields, but SWF has {_FIELDS} separated by blanks")
            found = _Line(line, *[number(words[n]) for n in (0, 1, 2, 3, 4, 7, 8, 10, 11, 14)])
        except InputError as error:
            raise at_line(text, line, error) from None
        yield found


def _whole_jobs(lines: Iterator[_Line]) -> Iterator[_Line]:
    """Reduce a log to one line for each job.

    A job that ran in stretches has a line for each, all with its number, and only the first
    need have a submit time. It may also have a line that sums them up, which then stands for it.
    """
    summed_up: set[float] = set()
    stretches: dict[float, _Line] = {}  # each job's sum so far
    for line in lines:
        if line.status not in _PARTIAL:
            summed_up.add(line.job)
            yield line
        elif earlier := stretches.get(line.job):
            runtime = max(0, earlier.runtime) + max(0, line.runtime)
            stretches[line.job] = earlier._replace(runtime=runtime)
        else:
            stretches[line.job] = line
    yield from (line for job, line in stretches.items() if job not in summed_up)
