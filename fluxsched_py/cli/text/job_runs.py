"""The runs of a restartable job, for `flux topo job`."""

from __future__ import annotations

from fluxsched_py.broker.restarts.run_record import RunRecord
from fluxsched_py.cli.text.output import Output, job_name, some_hosts
from fluxsched_py.cli.text.times import clock
from fluxsched_py.values import Json
from rlite.words import length

_FIELDS = ("run", "jobid", "started", "ran", "hosts", "outcome")
_STATES = {"run": "running", "cleanup": "ending", "inactive": "ended; a restart is not decided"}


def described(job: Json, record: RunRecord) -> Json:
    """One run as JSON, given what `flux jobs` knows of it."""
    return {
        "run": record.number,
        "id": job["id"],
        "jobid": job_name(job["id"]),
        "state": job["state"],
        "start": job.get("t_run"),
        "end": job.get("t_cleanup"),
        "hosts": job.get("nodelist"),
        "cause": record.cause or None,
        "detail": record.detail or None,
        "not_restarted": record.refusal or None,
    }


def show(out: Output, runs: list[Json], placed: int | None) -> None:
    """Print a job's runs, and say that the placement of one of them follows, if it does."""
    out.table([_row(run) for run in runs], _FIELDS)
    if runs[-1]["not_restarted"]:
        out.show()
        out.line("no restart", runs[-1]["not_restarted"], "yellow")
    if placed:
        out.show()
        out.line("job", job_name(placed))


def _row(run: Json) -> Json:
    start, end, cause, detail = run["start"], run["end"], run["cause"], run["detail"]
    return {
        **run,
        "started": start and clock(start),
        "ran": start and end and length(end - start),
        "hosts": run["hosts"] and some_hosts(run["hosts"]),
        "outcome": detail or cause or _STATES.get(run["state"], "waiting"),
    }
