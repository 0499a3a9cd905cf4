"""The runs of jobs that were submitted with --topo-restart."""

from __future__ import annotations

from collections.abc import Iterable

from fluxsched_py.broker.restarts import run_record
from fluxsched_py.broker.restarts.run_record import RunRecord
from fluxsched_py.cli.instance.live import Instance


def records(instance: Instance, jobs: Iterable[int]) -> dict[int, RunRecord]:
    """The records of those jobs that are runs of a restartable job, by id.

    Another user's job has none for a guest, and a first run has none until it starts.
    """
    ids = list(jobs)
    asks = [{"id": jobid, "keys": [run_record.KEY], "flags": 0} for jobid in ids]
    return {
        jobid: run_record.decode(outcome.answer[run_record.KEY])
        for jobid, outcome in zip(ids, instance.calls("job-info.lookup", asks))
        if outcome.answer
    }


def all_of(instance: Instance, jobid: int) -> dict[int, RunRecord]:
    """The runs of a job that Flux has not purged, in order, given the id of any of them."""
    found = new = records(instance, [jobid])
    while new:
        linked = {other for it in new.values() for other in (it.first, it.previous, it.next)}
        new = records(instance, [other for other in linked if other and other not in found])
        found = {**found, **new}
    return dict(sorted(found.items(), key=lambda entry: entry[1].number))
