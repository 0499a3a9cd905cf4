"""The runs of jobs that were submitted with --topo-restart."""

from __future__ import annotations

import errno
import os
import time
from collections.abc import Iterable

from fluxsched_py.broker.restarts import run_record
from fluxsched_py.broker.restarts.run_record import RunRecord
from fluxsched_py.cli.instance import jobs
from fluxsched_py.cli.instance.live import Instance
from fluxsched_py.values import Json

_POLL = 0.25  # seconds; a guest cannot watch a key of the KVS
_COMPLETED = 1  # the job list's number for that result


def records(instance: Instance, jobids: Iterable[int]) -> dict[int, RunRecord]:
    """The records of those jobs that are runs of a restartable job, by id.

    Another user's job has none for a guest, and a first run has none until it starts.
    """
    ids = list(jobids)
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


def follow(instance: Instance, jobid: int, cancel: bool = False) -> Json:
    """Wait for the end of a job's last run, and return what `flux jobs` knows of that run.

    With `cancel`, that is the run that is active now, or else the next one to be submitted.
    """
    while True:
        if cancel:
            _cancel(instance, jobid)
        while (job := jobs.listed(instance, jobid))["state"] != "inactive":
            time.sleep(_POLL)
        if job["result"] == _COMPLETED:
            return job
        while (record := records(instance, [jobid]).get(jobid)) and not record.cause:
            time.sleep(_POLL)
        if not (record and record.next):
            return job
        jobid = record.next


def _cancel(instance: Instance, jobid: int) -> None:
    try:
        instance.call("job-manager.raise", {"id": jobid, "type": "cancel", "severity": 0})
    except OSError as error:
        if error.errno != errno.ENOENT:
            raise


def exit_status(job: Json) -> int:
    """The status for a job that has ended, as `flux job status` gives it."""
    code = os.waitstatus_to_exitcode(job.get("waitstatus", 0))
    return (code if code >= 0 else 128 - code) or int(job["result"] != _COMPLETED)
