"""Read a workload in any of its formats, which are told apart by their content."""

from __future__ import annotations

import os

from fluxsched_py.sim import documents
from fluxsched_py.sim.formats import flux_jobs, native, sacct_json, sacct_text, swf
from fluxsched_py.sim.workload import Workload
from rlite.errors import InputError

NAMES = "our YAML or JSON, `sacct -P`, `sacct --json`, SWF or `flux jobs --json`"


def read(path: str, cpus_per_core: int = 1) -> Workload:
    """The jobs are in order of submission. `cpus_per_core` is for Slurm, which counts threads."""
    document = documents.read(path)
    is_sacct = sacct_text.recognises(document.text)
    is_swf = not is_sacct and swf.recognises(document.text)
    data = None if is_sacct or is_swf else documents.value_of(document)
    records = data.get("jobs", [data]) if isinstance(data, dict) else data
    first = records[0] if isinstance(records, list) and records else None
    keys = first.keys() if isinstance(first, dict) else set()
    is_slurm = is_sacct or "job_id" in keys
    try:
        if is_sacct:
            workload = sacct_text.read(document.text, cpus_per_core)
        elif is_swf:
            workload = swf.read(document.text)
        elif is_slurm and isinstance(records, list):
            workload = sacct_json.read(records, cpus_per_core)
        elif "t_submit" in keys and isinstance(records, list):
            workload = flux_jobs.read(records)
        elif isinstance(data, dict) and "jobs" in data:
            workload = native.read(data, os.path.dirname(path)) if records != [] else Workload()
        else:
            raise InputError(f"not a workload: expected {NAMES}")
        if not workload.jobs:
            raise InputError("it has no jobs that ran" if workload.skipped else "it has no jobs")
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    if cpus_per_core > 1 and not is_slurm:
        workload.warnings.append("--cpus-per-core is not used: it is for sacct's output")
    workload.jobs.sort(key=lambda job: job.submit)
    return workload
