"""Why a job waits, who is before it and when it should start, as JSON values."""

from __future__ import annotations

import math
from itertools import islice

from fluxsched_py.engine.backfill.promise import Promise
from fluxsched_py.engine.backfill.takeovers import VictimChoice
from fluxsched_py.engine.matching.feasibility import Feasible
from fluxsched_py.engine.matching.outages import drained_for
from fluxsched_py.engine.model import words
from fluxsched_py.engine.model.load import collide
from fluxsched_py.engine.model.node_loads import ranks_held
from fluxsched_py.engine.model.request import Request
from fluxsched_py.engine.pending.jobs import PendingJob
from fluxsched_py.engine.report.answers import JobAhead, JobInTheWay
from fluxsched_py.engine.serving import reasons, victims
from fluxsched_py.engine.situation import Situation
from fluxsched_py.engine.state.ledger import RunningJob
from fluxsched_py.steps import Steps
from fluxsched_py.values import WHOLE_GPU, Json
from rlite import hostlist

MAX_LISTED = 20
MAX_AHEAD = 5


def held() -> Json:
    """The answer for a job whose urgency is 0."""
    return {"reason": reasons.HELD._asdict(), "estimate": None}


def quota_of(situation: Situation, job: PendingJob) -> Json:
    """The quota that a job counts against, with its limits in GPUs, and whether it borrows."""
    group = situation.gate.rules.group_of(job.job_class)
    if group is None or (job.job_class.tariff and job.job_class.tariff.is_free):
        return {}
    budgets = [
        {
            "user": account.user,
            "model": it.glob or None,
            "gpus": it.limit / WHOLE_GPU,
            "used": it.used / WHOLE_GPU,
        }
        for account in reversed(group.accounts(job.user))
        for it in account.budgets
        if it.limit < math.inf and not it.no_glob
    ]
    return {
        "quota": {"name": group.name, "borrows": job.job_class.terms.borrows, "limits": budgets}
    }


def would_preempt(situation: Situation, job: PendingJob) -> Steps[Json | None]:
    """The answer for a supposed job that would start by preempting, or None if it would not."""
    book, now = situation.book_of(job), situation.now
    if not (book.delay and situation.occupancy.ripe):
        return None
    choice = yield from victims.choose(situation, job, book.obstacles(job, now, book.delay))
    start = now + situation.cluster.config.preempt_grace
    return choice and preempting(situation, job.feasible.request, choice, start)


def preempting(
    situation: Situation, request: Request, choice: VictimChoice, start: float | None
) -> Json:
    """The answer for a job that starts when standby jobs have gone."""
    jobs, hosts = choice.victims + choice.leaving, situation.cluster.inventory.hosts
    return {
        "reason": reasons.PREEMPTING._asdict(),
        "jobs_ahead": 0,
        "ahead": [],
        "reserved": True,
        "estimate": start,
        "needs": words.needs(request),
        "hosts": hostlist.compress(hosts[n] for n in ranks_held(choice.placement.holdings)),
        "in_the_way": [
            JobInTheWay(id=job.id, user=job.user, end=start) for job in jobs[:MAX_LISTED]
        ],
        "more_in_the_way": max(0, len(jobs) - MAX_LISTED),
    }


def in_the_queue(situation: Situation, job: PendingJob) -> Steps[Json]:
    """The answer for a job that cannot start now, and is neither held nor preempting."""
    book, judged = situation.book_of(job), job.job_class.verdict
    promise = book.by_job.get(job.id)
    found: Json = {
        "reason": (yield from reasons.why(job, situation))._asdict(),
        **(yield from _jobs_ahead(situation, job)),
        "reserved": bool(promise and promise.claims),
        "standby_after": job.job_class.terms.standby_after,
        **quota_of(situation, job),
        "estimate": None,
        "in_the_way": [],
    }
    if not isinstance(judged, Feasible):
        return found
    found["needs"] = words.needs(judged.request)
    if found["reason"]["kind"] == reasons.QUOTA and not promise:
        return found  # free nodes are of no use to it, so a forecast would mislead
    totals = yield from reasons.free_totals(judged.allowed, book.ledger, situation)
    found["free"] = {**totals._asdict(), **book.free_pools(judged.request, (), book.tier)}
    found["idle_nodes"] = len(judged.allowed & situation.cluster.index.idle_ranks())
    found["drained"] = yield from drained_for(judged, situation.cluster, situation.meter)
    if not (yield from situation.judge.runnable(judged)):
        return found
    if not (promise and promise.claims and book.can_keep(job, situation.now)):
        promise = yield from book.forecast(job, situation.now)
    found["estimate"] = book.estimate(promise, situation.now)
    hosts = situation.cluster.inventory.hosts
    found["hosts"] = hostlist.compress([hosts[rank] for rank in promise.ranks])
    found["may_enter"] = yield from _may_enter(situation, job, found["estimate"] or math.inf)
    return {**found, **(yield from _in_the_way(situation, promise))}


def _may_enter(situation: Situation, job: PendingJob, start: float) -> Steps[str | None]:
    """The first reservation that a job's user may enter.

    It must have nodes for the job before `start`.
    """
    periods, ranks = [], job.job_class.eligible_ranks.bits()
    for period in () if job.stay.reservation else situation.calendar.periods.values():
        reservation = period.reservation
        is_useful = period.start < start and reservation.ranks & ranks
        if is_useful and situation.cluster.inventory.is_for(reservation, job.user, job.bank):
            periods.append(period)
        if situation.meter.spend(1 + (len(reservation.users) + len(reservation.groups)) // 50):
            yield
    return min(periods).reservation.name if periods else None


def _jobs_ahead(situation: Situation, job: PendingJob) -> Steps[Json]:
    """Count the jobs ahead of this one that could use any of its nodes, and list the first."""
    ranks, lane, number = job.job_class.eligible_ranks, job.job_class.terms.lane, 0
    first: list[PendingJob] = []

    def turn(it: PendingJob) -> tuple[int, int, int]:
        return it.is_queued, it.job_class.terms.lane.number, it.order_key

    # A job that is preempting has left its class, and has its nodes before all others.
    for takeover in list(situation.takeovers.by_job.values()):
        if takeover.ranks.overlaps(ranks):
            number, first = number + 1, [*first, takeover.job][:MAX_AHEAD]
        if situation.meter.spend(2):
            yield
    for other in situation.queue.classes.values():
        before = other.jobs.count_before(job.order_key) if other.terms.lane is lane else 0
        if other.terms.lane is lane.yields_to:
            before = len(other.jobs)
        if before and not other.is_over_quota and other.eligible_ranks.overlaps(ranks):
            number += before
            if len(first) < MAX_AHEAD or turn(other.head) < turn(first[-1]):
                first += islice(other.jobs, min(before, MAX_AHEAD))
                first = sorted(first, key=turn)[:MAX_AHEAD]
                situation.meter.spend(MAX_AHEAD)
        if situation.meter.spend(2 + len(other.jobs) // 2000):
            yield

    def start(it: PendingJob) -> float | None:
        book = situation.book_of(it)
        promise = book.by_job.get(it.id)
        return book.estimate(promise, situation.now) if promise else it.takeover_due

    ahead = [JobAhead(id=it.id, user=it.user, start=start(it)) for it in first]
    return {"jobs_ahead": number, "ahead": ahead}


def _in_the_way(situation: Situation, promise: Promise) -> Steps[Json]:
    """The running jobs that hold some of what a promise claims."""
    ledger, meter = situation.book_of(promise.job).ledger, situation.meter
    holders: dict[int, RunningJob] = {}
    for rank, claim in promise.claims.items():
        jobs = ledger.on_rank.get(rank, ())
        holders.update({job.id: job for job in jobs if collide(job.grants[rank], claim)})
        if meter.spend(2 + len(jobs)):
            yield
    if promise.pools:
        for job in ledger.jobs.values():
            if promise.claims_a_pool(job.pools):
                holders[job.id] = job
            if meter.spend(1):
                yield
    after = promise.after
    last_first = [job for job in holders.values() if after and job.end <= after]
    last_first.sort(key=lambda job: job.end, reverse=True)
    return {
        "in_the_way": [
            JobInTheWay(id=job.id, user=job.user, end=job.due if job.end.time < math.inf else None)
            for job in last_first[:MAX_LISTED]
        ],
        "more_in_the_way": max(0, len(last_first) - MAX_LISTED),
    }
