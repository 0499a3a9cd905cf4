"""The jobs that run, and those that have been promised a start, with what each takes where."""

from __future__ import annotations

import bisect
import math
from collections.abc import Mapping

from fluxsched_py.engine.backfill.promise import Promise
from fluxsched_py.engine.backfill.takeovers import Takeover
from fluxsched_py.engine.model.load import SHARE, Load
from fluxsched_py.engine.model.node_loads import Holding
from fluxsched_py.engine.model.ranks import runs_at
from fluxsched_py.engine.pending.jobs import PendingJob
from fluxsched_py.engine.report.answers import JobPart, PlannedRun, PlannedStart
from fluxsched_py.engine.report.outlook import foresee
from fluxsched_py.engine.situation import Situation
from fluxsched_py.engine.state.ledger import ExpectedEnd, RunningJob
from fluxsched_py.steps import Steps
from fluxsched_py.values import WHOLE_GPU, Json
from rlite import idset
from rlite.idset import count

PAGE = 2000  # a page ends with the job that brings it to this many parts


def running_page(situation: Situation, after: ExpectedEnd | None, user: int | None) -> Steps[Json]:
    """Running jobs in the order of their ends; with a user, only theirs.

    `next` is what to give as `after` for the rest, so that jobs can start between two pages.
    """
    ledger, jobs, parts = situation.ledger, [], 0
    timeline = ledger.timeline
    ends: dict[int, float] | None = None  # worked out at the first standby job
    for at in range(bisect.bisect_right(timeline, after) if after else 0, len(timeline)):
        job = ledger.jobs[timeline[at].job]
        if user is None or job.user == user:
            if ends is None and job.terms.preemptible_at < math.inf:
                ends = (yield from foresee(situation)).ends
            jobs.append((yield from _running(situation, job, (ends or {}).get(job.id, math.inf))))
            parts += 1 + len(job.holdings)
            if parts >= PAGE:
                return {"jobs": jobs, "next": [_finite(job.end.time), job.id]}
        if situation.meter.spend(1):
            yield
    return {"jobs": jobs, "next": None}


def _running(situation: Situation, job: RunningJob, taken_at: float) -> Steps[PlannedRun]:
    """A running job's entry in the plan.

    `taken_at` is the promised start that needs its resources.
    """
    end = min(job.due, taken_at)
    return {
        "id": job.id,
        "user": job.user,
        "limit": job.expiration or None,
        "end": _finite(end),
        "standby": situation.cluster.config.preempt and job.terms.preemptible_at < math.inf,
        "borrowed": job.terms.borrowed,
        "preempted": min(job.cut_off, taken_at) == end < math.inf,
        "parts": (yield from _parts(situation, job.holdings)),
    }


def _parts(situation: Situation, holdings: list[Holding]) -> Steps[list[JobPart]]:
    parts = []
    for block, nodes, grant in holdings:
        runs = runs_at(block, nodes)
        shares = sum([amount for key, amount in grant.extras if key.kind == SHARE]) / WHOLE_GPU
        cores, gpus = count(grant.cores), count(grant.gpus)
        parts.append(JobPart(ranks=idset.encode_runs(runs), cores=cores, gpus=gpus, shares=shares))
        if situation.meter.spend(8 + len(runs)):
            yield
    return parts


def promises(situation: Situation, after: int, user: int | None) -> Steps[Json]:
    """Pending jobs that have their nodes, by preempting or from backfill; with a user, only theirs.

    A page leaves out the first `after` of them, and `next` is what to give for the rest.
    """
    everyone: list[Takeover | Promise] = [*situation.takeovers.by_job.values()]
    everyone += [it for book in situation.books for it in book.in_order if it.claims]
    jobs, size, loads = [], 0, (yield from foresee(situation)).loads
    for it in [it for it in everyone if user in (None, it.job.user)][after:]:
        if isinstance(it, Takeover):
            start, parts = (
                it.job.takeover_due,
                (yield from _parts(situation, it.placement.holdings)),
            )
        else:
            start = situation.book_of(it.job).estimate(it, situation.now)
            parts = yield from _claimed(situation, loads.get(it.job.id, it.claims))
        jobs.append(_promise(it.job, start, parts))
        size += len(it.ranks)
        if size >= PAGE:
            return {"jobs": jobs, "next": after + len(jobs)}
    return {"jobs": jobs, "next": None}


def _promise(job: PendingJob, start: float | None, parts: list[JobPart]) -> PlannedStart:
    return {
        "id": job.id,
        "user": job.user,
        "start": start,
        "end": None if start is None else _finite(start + job.duration),
        "standby": job.job_class.terms.standby_after is not None,
        "reservation": job.job_class.ask.options.reservation or None,
        "parts": parts,
    }


def _claimed(situation: Situation, claims: Mapping[int, Load]) -> Steps[list[JobPart]]:
    alike: dict[tuple[int, int], list[int]] = {}
    for rank, claim in claims.items():
        # Its shares and other amounts include those of other jobs, so they are left out.
        alike.setdefault((count(claim.cores), count(claim.gpus)), []).append(rank)
        if situation.meter.spend(2):
            yield
    return [
        {"ranks": idset.encode(idset.of(ranks)), "cores": cores, "gpus": gpus}
        for (cores, gpus), ranks in alike.items()
    ]


def _finite(time: float) -> float | None:
    return time if time < math.inf else None
