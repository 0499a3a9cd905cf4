"""The output of `sacct --json`."""

from __future__ import annotations

from typing import Any

from fluxsched_py.sim.formats.fields import number
from fluxsched_py.sim.formats.sacct import History, Record, Units
from fluxsched_py.sim.formats.sacct_shapes import Tres
from fluxsched_py.sim.workload import Workload
from rlite.errors import InputError, quote

_NO_VALUE = 0xFFFFFFFD  # Slurm's marks for "none" and "unlimited" are from here up


def read(jobs: list[Any], units: Units) -> Workload:
    """Read the jobs of `sacct --json` as a workload.

    Steps are inside their jobs, and are left out.
    """
    history = History(units)
    for place, job in enumerate(jobs):
        try:
            history.add(_record(job))
        except InputError as error:
            raise InputError(f"jobs[{place}]: {error}") from None
    return history.workload()


def check_for_errors(periods: list[Any]) -> None:
    """Refuse the output of a query that failed. It is still a document, with no jobs in it."""
    for period in periods:
        errors = _at(period, "errors")
        if isinstance(errors, list) and errors and not _at(period, "jobs"):
            cause = _at(errors[0], "description") or _at(errors[0], "error") or errors[0]
            raise InputError(f"sacct gave no jobs, but the error {quote(cause)}")


def _at(value: object, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _amount(value: object) -> float | None:
    """A number of sacct's, or None if it is not set.

    Since Slurm 23.02, a number that may be missing is an object with flags.
    """
    if isinstance(value, dict):
        value = value.get("number") if value.get("set") and not value.get("infinite") else None
    found = None if value is None else number(value)
    return found if found is not None and 0 <= found < _NO_VALUE else None


def _tres(entries: object) -> Tres:
    found = {}
    for entry in entries if isinstance(entries, list) else ():
        kind = "/".join(str(part) for part in (_at(entry, "type"), _at(entry, "name")) if part)
        found[kind] = _amount(_at(entry, "count")) or 0
    return found


def _record(job: object) -> Record:
    submit, eligible, start, end, elapsed, limit = (
        _amount(_at(job, "time", key))
        for key in ("submission", "eligible", "start", "end", "elapsed", "limit")
    )
    if submit is None:
        raise InputError("it has no time.submission, as the jobs of `sacct --json` have")
    state = _at(job, "state", "current")
    return Record(
        name=str(_at(job, "job_id") or ""),
        user=str(_at(job, "user") or ""),
        partition=str(_at(job, "partition") or ""),
        state=str(state[0] if isinstance(state, list) and state else state or ""),
        submit=submit,
        eligible=eligible,
        start=start or None,
        end=end or None,
        elapsed=elapsed,
        limit=60 * (limit or 0),
        tres=_tres(_at(job, "tres", "allocated")) or _tres(_at(job, "tres", "requested")),
        features=str(_at(job, "constraints") or ""),
    )
