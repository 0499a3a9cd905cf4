"""Read a workload in any of its formats, which are told apart by their content."""

from __future__ import annotations

import os
from typing import Any

from fluxsched_py.files import documents
from fluxsched_py.sim.formats import flux_jobs, native, sacct_json, sacct_text, swf
from fluxsched_py.sim.formats.sacct import Units
from fluxsched_py.sim.workload import Workload
from rlite.errors import InputError

NAMES = "our YAML or JSON, `sacct -P`, `sacct --json`, SWF or `flux jobs --json`"


def read(path: str, cpus_per_core: int = 1, shards_per_gpu: int = 0) -> Workload:
    """Read a workload, with its jobs in order of submission.

    The two numbers are for Slurm's histories.
    """
    document, units = documents.read(path), Units(cpus_per_core, shards_per_gpu)
    is_sacct = sacct_text.recognises(document.text)
    is_swf = not is_sacct and swf.recognises(document.text)
    data = None if is_sacct or is_swf else documents.value_of(document)
    periods = data if isinstance(data, list) else [data]
    records = [record for period in periods for record in _records_in(period)]
    first = records[0] if records else None
    keys = first.keys() if isinstance(first, dict) else set()
    is_slurm = is_sacct or "job_id" in keys
    try:
        sacct_json.check_for_errors(periods)
        if is_sacct:
            workload = sacct_text.read(document.text, units)
        elif is_swf:
            workload = swf.read(document.text)
        elif is_slurm:
            workload = sacct_json.read(records, units)
        elif "t_submit" in keys:
            workload = flux_jobs.read(records)
        elif periods and not records:
            workload = Workload()
        elif isinstance(data, dict) and "jobs" in data:
            workload = native.read(data, os.path.dirname(path))
        elif all(isinstance(period, dict) and "jobs" in period for period in periods or [None]):
            raise InputError("it has several workloads in a row; only histories may be joined")
        else:
            raise InputError(f"not a workload: expected {NAMES}")
        if not workload.jobs:
            raise InputError("it has no jobs that ran" if workload.skipped else "it has no jobs")
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    if cpus_per_core > 1 and not is_slurm:
        workload.warnings.append("--cpus-per-core is not used: it is for sacct's output")
    if shards_per_gpu and not is_slurm:
        workload.warnings.append("--shards-per-gpu is not used: it is for sacct's output")
    workload.jobs.sort(key=lambda job: job.submit)
    return workload


def _records_in(period: object) -> list[Any]:
    """The jobs in one document of a history.

    A history may be saved in several documents, each with a list of jobs or just one job.
    """
    jobs = period.get("jobs") if isinstance(period, dict) else None
    return jobs if isinstance(jobs, list) else [period]
