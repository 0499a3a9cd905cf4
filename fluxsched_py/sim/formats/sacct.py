"""Slurm's accounting records as a workload, whichever form sacct printed them in."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from fluxsched_py.sim.formats import sacct_shapes
from fluxsched_py.sim.formats.fields import STILL_RUNNING
from fluxsched_py.sim.formats.sacct_shapes import MPS, SHARD, Tres
from fluxsched_py.sim.workload import Job, Recorded, Workload
from rlite.errors import InputError, quote
from rlite.words import plural

_PERCENT = 100
_MAY_RUN_AGAIN = ("PR", "REQ", "RQ", "NODE_FAIL", "NF", "RESIZ", "RS")  # how states begin


class Units(NamedTuple):
    """How Slurm counted, which its records do not say."""

    cpus_per_core: int = 1
    shards_per_gpu: int = 0  # 0 if it is not known


class Record(NamedTuple):
    """One run of a job. Times are in seconds, and None where sacct has none."""

    name: str
    user: str
    partition: str
    state: str
    submit: float
    eligible: float | None
    start: float | None
    end: float | None
    elapsed: float | None
    limit: float  # 0 is none
    tres: Tres
    features: str  # of --constraint


class _Run(NamedTuple):
    record: Record
    seconds: float


class History:
    """Builds a workload from sacct's records, which it takes one by one."""

    def __init__(self, units: Units) -> None:
        self._workload, self._units = Workload(is_history=True), units
        # By job, submission and start: a job that runs across two saved periods is in both.
        self._runs: dict[object, _Run] = {}
        self._unfinished: list[Record] = []  # their end is the last time in the file
        self._latest = 0.0
        self._without_cpus = 0  # jobs that ran

    def add(self, record: Record) -> None:
        """Take one record. Each run of a job that was requeued counts as a job."""
        self._latest = max(self._latest, record.submit, record.start or 0, record.end or 0)
        ran_for = record.elapsed
        if ran_for is None and record.start is not None and record.end is not None:
            ran_for = max(0, record.end - record.start)
        # Some releases give a job that was cancelled in the queue its end as its start.
        withdrawn = not ran_for and record.state.upper().startswith(("CA", "PENDING", "PD"))
        if withdrawn or not record.tres.get("cpu") or (record.start is None and not ran_for):
            self._workload.skipped += 1
            self._without_cpus += bool(ran_for)
        elif ran_for is None or (record.end is None and record.state.upper() in ("RUNNING", "R")):
            self._unfinished.append(record)
        else:
            self._add_run(record, ran_for)

    def workload(self) -> Workload:
        """Finish the workload. Call this after the last record."""
        workload = self._workload
        for record in reversed(self._unfinished):  # of two copies, the later has run for longer
            ran_for = record.elapsed or self._latest - (record.start or 0)
            if self._add_run(record, ran_for):
                workload.flaws[STILL_RUNNING] += 1
        if self._without_cpus:
            lack = f"{plural(self._without_cpus, 'job')} ran with no count of CPUs on record"
            if not self._runs:
                raise InputError(f"{lack}; sacct needs the field AllocTRES or NCPUS filled in")
            workload.warnings.append(f"{lack}, and cannot be replayed")
        in_a_gpu = self._parts_in_a_gpu()
        earlier = dict(self._reruns())
        ran_again = {id(run) for run in earlier.values()}
        for run in self._runs.values():
            try:
                workload.add(self._job(run, in_a_gpu, earlier.get(id(run)), id(run) in ran_again))
            except InputError as error:
                raise InputError(f"job {quote(run.record.name)}: {error}") from None
        if not any(job.ask.resources.gpus or job.ask.options.gpu_share for job in workload.jobs):
            workload.warnings.append(
                "no job has a GPU count; if some used GPUs, sacct needs the field AllocTRES, "
                "and Slurm needs gres/gpu in AccountingStorageTRES"
            )
        return workload

    def _add_run(self, record: Record, ran_for: float) -> bool:
        identity = (record.name, record.submit, record.start) if record.name else len(self._runs)
        return self._runs.setdefault(identity, _Run(record, ran_for)).record is record

    def _reruns(self) -> Iterator[tuple[int, _Run]]:
        """Yield the `id` of each run that follows another run of its job, with that earlier run."""
        last: dict[str, _Run] = {}
        named = [run for run in self._runs.values() if run.record.name]
        for run in sorted(named, key=lambda run: run.record.start or run.record.submit):
            before, last[run.record.name] = last.get(run.record.name), run
            # Slurm uses an id again after a while, for a job that has nothing to do with this.
            if before and before.record.state.upper().startswith(_MAY_RUN_AGAIN):
                yield id(run), before

    def _parts_in_a_gpu(self) -> dict[str, int]:
        """How many shards, and how much MPS, make a GPU.

        A job's shards or MPS on a node are of one GPU, so no GPU has fewer than a job had.
        """
        shards, mps = (
            max(
                (sacct_shapes.on_a_node(r.record.tres, kind) for r in self._runs.values()),
                default=0,
            )
            for kind in (SHARD, MPS)
        )
        warnings = self._workload.warnings
        if shards and not self._units.shards_per_gpu:
            warnings.append(
                f"a GPU is taken to have {plural(shards, 'shard')}, the most that a job had on a "
                "node; give the real number with --shards-per-gpu"
            )
        if self._units.shards_per_gpu and not shards:
            warnings.append("--shards-per-gpu is not used: no job has gres/shard")
        if mps > _PERCENT:
            warnings.append(f"a GPU is taken to have {mps} of gres/mps, the most that a job had")
        return {SHARD: self._units.shards_per_gpu or shards or 1, MPS: max(_PERCENT, mps)}

    def _job(self, run: _Run, in_a_gpu: dict[str, int], before: _Run | None, again: bool) -> Job:
        workload, record = self._workload, run.record
        asked = sacct_shapes.request(
            record.tres, self._units.cpus_per_core, in_a_gpu, record.partition
        )
        if record.features:
            workload.flaws["their --constraint is not replayed"] += 1
        submit = max(record.submit, record.eligible or 0)
        if before and before.record.start is not None:
            submit = max(submit, before.record.start + before.seconds)
        recorded = None
        if record.start is not None:
            submit = min(submit, record.start)
            preempted = record.state.upper().startswith("PR")
            wait = record.start - submit
            recorded = Recorded(wait, asked.cores, asked.gpus, preempted, ran_again=again)
        return Job(
            submit, run.seconds, record.limit, workload.ask(asked.jobspec),
            user=record.user, name=record.name, recorded=recorded, surplus=asked.surplus,
        )  # fmt: skip
