"""Make one job of the runs that a restarted job had, each of which is a job to Flux."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from fluxsched_py.broker.restarts.run_record import RunRecord
from fluxsched_py.values import Json

_ALWAYS = 0.001  # seconds between checkpoints, for a job that loses nothing
_GOES_ON = (
    "restarted, and Flux does not know what they had saved, so each restart goes on where the "
    "last run stopped and no work counts as lost; set their `checkpoint` to change that"
)


def joined(runs: Iterable[tuple[Json, RunRecord | None]], flaws: Counter[str]) -> list[Json]:
    """An entry for each job, from the entry and the record of each run, in order."""
    jobs: list[Json] = []
    by_first: dict[int, Json] = {}
    for entry, record in runs:
        job = by_first.setdefault(record.first, entry) if record else entry
        if job is not entry:
            _add_run(job, entry, flaws)
            continue
        jobs.append(job)
        if record and "restart" in job.get("topo", {}):  # earlier runs may be left out
            job["topo"]["restart"] = max(0, int(job["topo"]["restart"]) - record.number)
    return jobs


def _add_run(job: Json, run: Json, flaws: Counter[str]) -> None:
    past = job["recorded"]
    if "restarts" not in past:
        past.update(runtime=job["runtime"], restarts=[])
        job["checkpoint"] = _ALWAYS
        flaws[_GOES_ON] += 1
    past["restarts"].append({"submit": run["submit"], "runtime": run["runtime"], **run["recorded"]})
    job["runtime"] = round(job["runtime"] + run["runtime"], 4)
    for key in run.keys() & {"limit", "spares"}:
        job[key] = max(job.get(key, 0), run[key])
