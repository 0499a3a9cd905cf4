"""The output of `sacct --parsable2` and its like."""

from __future__ import annotations

import contextlib
import functools
import itertools
import re
from datetime import datetime, timezone, tzinfo

from fluxsched_py.sim.formats import sacct_table
from fluxsched_py.sim.formats.fields import at_line
from fluxsched_py.sim.formats.sacct import History, Record, Units
from fluxsched_py.sim.formats.sacct_cells import MISSING
from fluxsched_py.sim.formats.sacct_shapes import GPU, MPS, SHARD, Tres
from fluxsched_py.sim.formats.sacct_table import Header, Row
from fluxsched_py.sim.formats.sacct_times import Clock
from fluxsched_py.sim.workload import Workload
from rlite.errors import InputError, quote

FORMAT = "JobID,User,Partition,Submit,Eligible,Start,End,Elapsed,Timelimit,State,AllocTRES"
# Without -D, sacct prints only the last run of a job that was requeued.
COMMAND = f"sacct -aXDP --format={FORMAT}"

_YEARS = range(1969, 9999)  # in which a local time has a number of seconds
_NO_LIMIT = ("unlimited", "partition_limit")
_DURATION = re.compile(r"(?:([0-9]{1,9})-)?(?:([0-9]{1,9}):)?([0-9]{1,9}):([0-9]{2}(?:\.[0-9]+)?)")
_AMOUNT = re.compile(r"([0-9]{1,15}(?:\.[0-9]{1,9})?)([KMGTP]?)")
_EPOCH = re.compile(r"[0-9]{9,11}(\.[0-9]{1,9})?")
# A record with no header: a job id, and later a time as sacct writes it.
_RECORD = re.compile(
    r"""\s*"?[0-9][\w.+\[\]%-]*"?[|,;\s].*?[0-9]{4}-[0-9]{2}-[0-9]{2}[T ][0-9]{2}:"""
)
_PARSABLE = re.compile(r"[\w.+\[\]%-]+(\|[^|]*){3}")

_CPUS = ("alloctres", "alloccpus", "ncpus", "reqtres", "reqcpus")
_NEEDED = {
    "Submit": ("submit",),
    "Elapsed, or Start and End": ("elapsed", "elapsedraw", "end"),
    "AllocTRES or NCPUS": _CPUS,
}
_WANTED = {
    "JobID, so a job's steps would count as jobs unless sacct had -X": ("jobid", "jobidraw"),
    "Start, so the recorded waits are not known": ("start",),
    "NNodes or AllocTRES, so a job's cores may go anywhere": (
        "alloctres", "reqtres", "nnodes", "allocnodes", "reqnodes",
    ),
}  # fmt: skip


def recognises(text: str) -> bool:
    """Whether a text begins as sacct's output does, with its header or without."""
    if sacct_table.find_header(text):
        return True
    first = (line[0][:1000] for line in itertools.islice(sacct_table.lines(text), 3))
    return any(_RECORD.match(line) or _PARSABLE.match(line) for line in first)


def read(text: str, units: Units) -> Workload:
    """Read sacct's text as a workload, without steps.

    Times are local ones, unless the jobs' lengths show that they are UTC.
    """
    header = sacct_table.find_header(text)
    if not header:
        raise InputError(
            "it looks like sacct's output with no header, so its fields are not known; "
            "save it without --noheader, or add a first line that names them"
        )
    names = set(header.names) - (set() if "start" in header.names else {"end"})
    lacking = [what for what, choices in _NEEDED.items() if names.isdisjoint(choices)]
    if lacking:
        raise InputError(f"sacct's output lacks {'; '.join(lacking)}: use {COMMAND}")
    workload, clock = _read_in(None, text, header, units)
    if clock.misfits:
        in_utc = _read_in(timezone.utc, text, header, units)
        workload, clock = (workload, clock) if in_utc[1].misfits else in_utc
    workload.flaws.update(clock.flaws)
    workload.warnings += clock.warnings()
    workload.warnings += [
        f"sacct's output lacks {what}"
        for what, choices in _WANTED.items()
        if names.isdisjoint(choices)
    ]
    return workload


def _read_in(
    zone: tzinfo | None, text: str, header: Header, units: Units
) -> tuple[Workload, Clock]:
    history, clock, steps, jobs = History(units), Clock(zone), 0, 0
    for line, (row, *others) in sacct_table.Table(text, header).records():
        if _is_step(row):
            steps += 1
            continue
        try:
            record = _record(row, clock)
            for other in others:
                if _record(other, Clock(zone))._replace(features=record.features) != record:
                    raise InputError(
                        "free text holds the delimiter, and the fields can be told apart in two "
                        "ways; use a --delimiter that no field holds"
                    )
        except InputError as error:
            raise at_line(text, line, error) from None
        history.add(record)
        jobs += 1
    if steps and not jobs:
        raise InputError(f"it has only job steps, and not their jobs: use {COMMAND}")
    return history.workload(), clock


def _is_step(row: Row) -> bool:
    return "." in row.get("jobid", "") or "." in row.get("jobidraw", "")


def _first(row: Row, *names: str) -> tuple[str, str]:
    """The name and the text of the first of these fields that has a value."""
    for name in names:
        text = row.get(name, "")
        if text.lower() not in MISSING:
            return name, text
    return "", ""


def _refusal(name: str, text: str, expected: str) -> InputError:
    if text.endswith("+"):
        return InputError(f"{name} is cut short at {quote(text)}; save it with sacct -P")
    return InputError(f"{name} must be {expected}, not {quote(text)}")


def _time(row: Row, name: str) -> datetime | None:
    _, text = _first(row, name)
    if not text or _EPOCH.fullmatch(text):
        return datetime.fromtimestamp(float(text), timezone.utc) if text else None
    with contextlib.suppress(ValueError):
        time = datetime.fromisoformat(text.replace("Z", "+00:00"))
        if time.year in _YEARS:
            return time
    expected = "a time such as 2026-01-31T08:00:00 (set SLURM_TIME_FORMAT=standard)"
    raise _refusal(name, text, expected)


def _duration(row: Row, name: str, raw_unit: int) -> float | None:
    """Read a duration from a field or from its raw twin.

    The twin counts in units of `raw_unit` seconds.
    """
    field, text = _first(row, name + "raw", name)
    if not text or text.lower() in _NO_LIMIT:
        return None
    if field != name:
        return raw_unit * _count(field, text)
    match = _DURATION.fullmatch(text)
    if not match:
        raise _refusal(name, text, "a duration such as 1-02:30:00")
    return sum(float(part or 0) * unit for part, unit in zip(match.groups(), (86400, 3600, 60, 1)))


def _count(name: str, text: str) -> float:
    """Read a count, which sacct may write as 2K for 2048."""
    match = _AMOUNT.fullmatch(text)
    if not match:
        raise _refusal(name, text, "a number")
    return float(match[1]) * (1 << 10 * " KMGTP".index(match[2] or " "))


@functools.lru_cache(maxsize=4096)
def _listed_tres(name: str, text: str) -> Tres:
    found = {}
    for term in text.split(",") if text else ():
        kind, equals, amount = term.strip().partition("=")
        if not equals or text.endswith("+"):
            raise _refusal(name, text, "a list such as cpu=8,gres/gpu=1")
        if kind == "mem":
            found[kind] = _count(name, amount + "M" * amount[-1:].isdigit()) / (1 << 20)
        elif kind in ("cpu", "node") or kind.partition(":")[0] in (GPU, SHARD, MPS):
            found[kind] = round(_count(name, amount))
    return found


def _tres(row: Row) -> Tres:
    """What a job got, or else what it asked for."""
    found = dict(_listed_tres(*_first(row, "alloctres", "reqtres")))
    for kind, names in (("cpu", ("alloccpus", "ncpus")), ("node", ("allocnodes", "nnodes"))):
        name, text = _first(row, *names, f"req{kind}s")
        if text and kind not in found:
            found[kind] = round(_count(name, text))
    return found


def _record(row: Row, clock: Clock) -> Record:
    name, elapsed = _first(row, "jobid", "jobidraw")[1], _duration(row, "elapsed", 1)
    written = [_time(row, field) for field in ("submit", "eligible", "start", "end")]
    # Elapsed leaves out the time for which a job was suspended.
    whole = elapsed and elapsed + (_duration(row, "suspended", 1) or 0)
    submit, eligible, start, end = clock.seconds(name, written, whole)
    if submit is None:
        raise _refusal("submit", row["submit"], "a time")
    return Record(
        name=name,
        user=_first(row, "user", "uid")[1],
        partition=row.get("partition", ""),
        state=row.get("state", ""),
        submit=submit,
        eligible=eligible,
        start=start,
        end=end,
        elapsed=elapsed,
        limit=_duration(row, "timelimit", 60) or 0,
        tres=_tres(row),
        features=row.get("constraints", ""),
    )
