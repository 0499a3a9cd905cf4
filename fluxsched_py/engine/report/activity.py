"""What monitoring needs besides the nodes: pools, drains, and why and how long jobs wait."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

from fluxsched_py.engine.pending.jobs import JobClass, PendingJob
from fluxsched_py.engine.report.status import pools
from fluxsched_py.engine.serving import reasons
from fluxsched_py.engine.serving.annotations import Note
from fluxsched_py.engine.situation import Situation
from fluxsched_py.steps import Steps

_JOBS_A_STEP = 1024


def activity(situation: Situation) -> Steps[dict[str, Any]]:
    """The pools, the drained devices, and why and how long jobs wait."""
    known, drained = situation.cluster.inventory, []
    for rank, devices in known.drained.items():
        drained += [(known.hosts[rank], *device) for device in sorted(devices)]
        if situation.meter.spend(2 + len(devices)):
            yield
    return {"pools": pools(situation), "drained": drained, "waits": (yield from _waits(situation))}


def _waits(situation: Situation) -> Steps[list[dict[str, Any]]]:
    """For each queue and reason: the pending jobs, and the seconds that the oldest has waited."""
    found: dict[tuple[str, str], tuple[int, float]] = {}
    for job_class, reason, alike in _pending(situation):
        key, jobs = (job_class.ask.queue, reason), iter(alike)
        number, oldest = found.get(key, (0, situation.now))
        while times := [job.submitted for job in itertools.islice(jobs, _JOBS_A_STEP)]:
            number, oldest = number + len(times), min(oldest, min(times))
            found[key] = (number, oldest)
            if situation.meter.spend(len(times) // 8):
                yield
        if situation.meter.spend(5):
            yield
    return [
        {"queue": queue, "reason": reason, "jobs": number, "longest": situation.now - oldest}
        for (queue, reason), (number, oldest) in found.items()
    ]


def _pending(situation: Situation) -> Iterator[tuple[JobClass, str, Iterable[PendingJob]]]:
    """The pending jobs, in sets that have one class and one reason."""
    for job_class in situation.queue.classes.values():
        yield job_class, _reason(job_class) if job_class.jobs else "", job_class.jobs
    for takeover in situation.takeovers.by_job.values():
        yield takeover.job.job_class, reasons.PREEMPTING.kind, [takeover.job]


def _reason(job_class: JobClass) -> str:
    """Why a class waits, in words that name no job.

    It is what the class's first job was last told, since that job holds up the rest.
    """
    note = job_class.head.note
    reason = note.reason if isinstance(note, Note) else reasons.QUEUED
    return f"too few {reason.detail}" if reason.kind == reasons.TOO_FEW else reason.kind
