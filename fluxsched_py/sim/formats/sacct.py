"""Slurm's accounting records as a workload, whichever form sacct printed them in."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from fluxsched_py.sim import jobspecs
from fluxsched_py.sim.formats.fields import STILL_RUNNING
from fluxsched_py.sim.workload import Job, Recorded, Workload

Tres = Mapping[str, float]  # by Slurm's names, such as cpu, mem (in MiB), node and gres/gpu:a100

_GPU = "gres/gpu"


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


class History:
    """Takes records one by one."""

    def __init__(self, cpus_per_core: int) -> None:
        self._workload = Workload(is_history=True)
        self._cpus_per_core = cpus_per_core
        self._seen: set[tuple[str, float, float | None]] = set()
        self._unfinished: list[Record] = []  # their end is the last time in the file
        self._latest = 0.0
        self._has_gpus = False

    def add(self, record: Record) -> None:
        """A job that runs across two saved periods is in both, and counts once."""
        self._latest = max(self._latest, record.submit, record.start or 0, record.end or 0)
        ran_for = record.elapsed
        if ran_for is None and record.start is not None and record.end is not None:
            ran_for = max(0, record.end - record.start)
        # Some releases give a job that was cancelled in the queue its end as its start.
        withdrawn = not ran_for and record.state.upper().startswith(("CA", "PENDING", "PD"))
        if withdrawn or not record.tres.get("cpu") or (record.start is None and not ran_for):
            self._workload.skipped += 1
        elif ran_for is None or (record.end is None and record.state.upper() in ("RUNNING", "R")):
            self._unfinished.append(record)
        else:
            self._add_run(record, ran_for)

    def workload(self) -> Workload:
        """Call it after the last record."""
        for record in reversed(self._unfinished):  # of two copies, the later has run for longer
            ran_for = record.elapsed or self._latest - (record.start or 0)
            if self._add_run(record, ran_for):
                self._workload.flaws[STILL_RUNNING] += 1
        if not self._has_gpus:
            self._workload.warnings.append(
                "no job has a GPU count; if some used GPUs, sacct needs the field AllocTRES, "
                "and Slurm needs gres/gpu in AccountingStorageTRES"
            )
        return self._workload

    def _add_run(self, record: Record, ran_for: float) -> bool:
        identity = (record.name, record.submit, record.start)
        if record.name and identity in self._seen:
            return False
        self._seen.add(identity)
        workload, tres = self._workload, record.tres
        # The total has the typed ones in it, but a site may account for those alone.
        typed = sum(amount for kind, amount in tres.items() if kind.startswith(_GPU + ":"))
        gpus, cores = int(tres.get(_GPU) or typed), -(-int(tres["cpu"]) // self._cpus_per_core)
        self._has_gpus |= bool(gpus)
        shape: dict[str, Any] = {"tasks": cores}
        if tres.get("node") or gpus:
            shape = jobspecs.shape_of(int(tres.get("node") or 1), cores, gpus)
        memory = int(tres.get("mem", 0) // shape["tasks"])
        topo = {"mem": f"{memory}M"} if memory else None
        if record.features:
            workload.flaws["their --constraint is not replayed"] += 1
        submit = max(record.submit, record.eligible or 0)
        recorded = None
        if record.start is not None:
            submit = min(submit, record.start)
            preempted = record.state.upper().startswith("PR")
            recorded = Recorded(record.start - submit, cores, gpus, preempted)
        ask = workload.ask(jobspecs.build(**shape, topo=topo, system={"queue": record.partition}))
        workload.add(
            Job(
                submit, ran_for, record.limit, ask,
                user=record.user, name=record.name, recorded=recorded,
            )
        )  # fmt: skip
        return True
