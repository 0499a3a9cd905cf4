"""The jobs that run, and those that have been promised a start, with what each takes where."""

from __future__ import annotations

import bisect
import math
from typing import Any

from fluxsched_py.engine.model.load import SHARE, Load
from fluxsched_py.engine.model.ranks import runs_at
from fluxsched_py.engine.queueing.reservation import Reservation
from fluxsched_py.engine.queueing.situation import Situation
from fluxsched_py.engine.state.ledger import ExpectedEnd, RunningJob
from fluxsched_py.steps import Steps
from fluxsched_py.values import WHOLE_GPU
from rlite import idset
from rlite.idset import count

PAGE = 2000  # a page ends with the job that brings it to this many parts

Json = dict[str, Any]


def running_page(situation: Situation, after: ExpectedEnd | None, user: int | None) -> Steps[Json]:
    """Running jobs in the order of their ends; with a user, only theirs.

    `next` is what to give as `after` for the rest, so that jobs can start between two pages.
    """
    ledger, jobs, parts = situation.ledger, [], 0
    timeline = ledger.timeline
    for at in range(bisect.bisect_right(timeline, after) if after else 0, len(timeline)):
        job = ledger.jobs[timeline[at].job]
        if user is None or job.user == user:
            jobs.append((yield from _running(situation, job)))
            parts += 1 + len(job.holdings)
            if parts >= PAGE:
                return {"jobs": jobs, "next": [_finite(job.end.time), job.id]}
        if situation.meter.spend(1):
            yield
    return {"jobs": jobs, "next": None}


def _running(situation: Situation, job: RunningJob) -> Steps[Json]:
    parts = []
    for block, nodes, grant in job.holdings:
        runs = runs_at(block, nodes)
        parts.append({"ranks": idset.encode_runs(runs), **_amounts(grant)})
        if situation.meter.spend(8 + len(runs)):
            yield
    return {"id": job.id, "user": job.user, "end": _finite(job.due), "parts": parts}


def promises(situation: Situation, after: int, user: int | None) -> Steps[Json]:
    """Pending jobs for which backfill holds nodes, less the first few; with a user, only theirs."""
    everyone = [reservation for book in situation.books for reservation in book.in_order]
    held = [r for r in everyone if r.claims and user in (None, r.job.user)]
    jobs, size = [], 0
    for reservation in held[after:]:
        jobs.append((yield from _promise(situation, reservation)))
        size += len(reservation.claims)
        if size >= PAGE:
            return {"jobs": jobs, "next": after + len(jobs)}
    return {"jobs": jobs, "next": None}


def _promise(situation: Situation, reservation: Reservation) -> Steps[Json]:
    alike: dict[tuple[int, int], list[int]] = {}
    for rank, claim in reservation.claims.items():
        # Its shares and other amounts include those of other jobs, so they are left out.
        alike.setdefault((count(claim.cores), count(claim.gpus)), []).append(rank)
        if situation.meter.spend(2):
            yield
    job = reservation.job
    firm = situation.book_of(job).estimate(reservation, situation.now) is not None
    return {
        "id": job.id,
        "user": job.user,
        "start": reservation.start if firm else None,
        "end": _finite(reservation.end) if firm else None,
        "parts": [
            {"ranks": idset.encode(idset.of(ranks)), "cores": cores, "gpus": gpus}
            for (cores, gpus), ranks in alike.items()
        ],
    }


def _amounts(grant: Load) -> Json:
    shares = sum([amount for key, amount in grant.extras if key.kind == SHARE])
    return {"cores": count(grant.cores), "gpus": count(grant.gpus), "shares": shares / WHOLE_GPU}


def _finite(time: float) -> float | None:
    return time if time < math.inf else None
