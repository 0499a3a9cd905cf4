"""Why a job that could run some day does not run now."""

from __future__ import annotations

import math
from typing import NamedTuple

from fluxsched_py.engine.backfill.book import NO_OBSTACLES
from fluxsched_py.engine.backfill.promise import Promise
from fluxsched_py.engine.decisions import Reason
from fluxsched_py.engine.matching.feasibility import Feasible, Refusal
from fluxsched_py.engine.matching.placement import Placement
from fluxsched_py.engine.matching.target import Target
from fluxsched_py.engine.model.node_type import FREE_CORES, FREE_GPUS
from fluxsched_py.engine.model.ranks import RankSet
from fluxsched_py.engine.model.request import NetworkRule, Shape
from fluxsched_py.engine.model.words import network_rule
from fluxsched_py.engine.model.work import TooDear
from fluxsched_py.engine.pending.jobs import PendingJob
from fluxsched_py.engine.quota import wording
from fluxsched_py.engine.quota.rules import Bar
from fluxsched_py.engine.situation import Situation
from fluxsched_py.engine.state.ledger import Ledger
from fluxsched_py.steps import Steps

TOO_FEW = "too few resources"
QUEUED = Reason("queued", "behind jobs that ask for the same")
HELD = Reason("held", "its urgency is 0")
PREEMPTING = Reason("preempting", "it starts when standby jobs have made way")
RESERVATION, QUOTA = "reservation", "quota"
DOWN = Reason("down nodes", "it needs nodes or devices that are down or drained")


class FreeTotals(NamedTuple):
    """What is free on those of some nodes that are up."""

    cores: int
    gpus: int


def why(job: PendingJob, situation: Situation) -> Steps[Reason]:
    """The reason for one job. The matcher is asked again with less and less."""
    book, verdict = situation.book_of(job), job.job_class.verdict
    if job.job_class.member and (reason := (yield from _by_quota(job, situation))):
        return reason
    if isinstance(verdict, Refusal) and not verdict.doubtful:
        return Reason("config", f"as the site is set up now, it cannot run: {verdict.reason}")
    if not isinstance(verdict, Feasible) or not (yield from situation.judge.runnable(verdict)):
        return DOWN
    closed = book.closed_to(job, situation.now)
    if closed and not (yield from situation.judge.runnable(verdict, closed)):
        return (yield from _reserved(job, verdict.eligible_ranks, situation))
    request, view = verdict.smallest, (yield from book.tier.beside(()))
    free_pools = book.free_pools(request, (), book.tier)
    for kind, amount in request.pools:
        if amount > free_pools[kind]:
            return Reason(TOO_FEW, kind)
    placement = yield from book.place(job, NO_OBSTACLES, book.tier)
    if placement:
        return (yield from _in_the_queue(job, placement, situation))
    rule, request = request.network, request._replace(network=NetworkRule())
    if rule.insists or (request.shape.ideal and verdict.nodes > 1 and verdict.spread):
        anywhere = Target(request, verdict.eligible_ranks, verdict.most_nodes)
        if (yield from situation.matcher.fits(view, anywhere)):
            how = network_rule(rule) or "under as few switches as on an idle cluster"
            return Reason("network", f"enough is free, but not {how}")

    def fails(shape: Shape) -> Steps[bool]:
        target = Target(request._replace(shape=shape), verdict.allowed)
        return not (yield from situation.matcher.fits(view, target))

    full = request.shape
    shape = full.bare()
    if not full.picky or (yield from fails(shape)):
        return (yield from _by_count(verdict, book.ledger, situation))
    if full.gpu_share or full.gpu_memory or full.gpu_models:
        shape = shape._replace(gpus=full.gpus, gpu_share=full.gpu_share)
        shape = shape._replace(gpu_memory=full.gpu_memory, gpu_models=full.gpu_models)
        if (yield from fails(shape)):
            return Reason(TOO_FEW, "GPU shares" if full.gpu_share else "GPUs of that kind")
    for want in full.wants:
        shape = shape._replace(wants=(*shape.wants, want))
        if (yield from fails(shape)):
            return Reason(TOO_FEW, want.type)
    if full.memory and (not full.strict or (yield from fails(shape._replace(memory=full.memory)))):
        return Reason(TOO_FEW, "memory")
    how = f"whole {full.level}" if full.whole_cell else full.locality or "max-distance"
    return Reason("locality", f"enough is free, but not {how}")


def why_if_quick(job: PendingJob, situation: Situation) -> Steps[Reason | None]:
    """A job's reason, unless working it out would keep events waiting."""
    try:
        return (yield from situation.turns.patiently(why(job, situation)))
    except TooDear:
        return None


def _by_quota(job: PendingJob, situation: Situation) -> Steps[Reason | None]:
    """The reason for a job that its quota holds back, or keeps off the nodes that are free."""
    job_class, rules, verdict = job.job_class, situation.gate.rules, job.job_class.verdict
    if not isinstance(verdict, Feasible):
        return Reason(QUOTA, verdict.reason) if verdict and verdict.by_quota else None
    yield from situation.gate.catch_up(situation.now)
    found, group = rules.examine(job, math.inf), rules.group_of(job_class)
    widest, book = rules.tariff(job_class).verdict, situation.book_of(job)
    if not (yield from situation.judge.runnable(widest)):
        return None
    if group and not isinstance(found, Bar):
        is_held_back = job_class.is_over_quota or (
            verdict.eligible_ranks != widest.eligible_ranks
            and (yield from situation.matcher.fits(book.ledger.view, widest.least_target))
        )
        found = Bar(group.account) if is_held_back else None
    if not isinstance(found, Bar):
        return None
    borrows = ", and it can borrow nothing now" if job_class.terms.borrows else ""
    return Reason(QUOTA, wording.barred(found, group) + borrows)


def _in_the_queue(job: PendingJob, placement: Placement, situation: Situation) -> Steps[Reason]:
    """The reason for a job that would get this placement if it were alone."""
    book = situation.book_of(job)
    obstacles = book.obstacles(job, situation.now, book.delay if situation.occupancy.ripe else 0)
    claimants, closed = obstacles.keep_clear_of, obstacles.closed
    if closed and not (yield from book.fits(job, obstacles.of_calendar())):
        return (yield from _reserved(job, placement.ranks, situation))
    if claimants and not (yield from book.fits(job, obstacles._replace(behind=None))):
        delayed = next((r for r in claimants if _delays(placement, r)), claimants[0])
        return Reason("would delay", job=delayed.job.id)
    first = book.first_ahead(job)
    return Reason("behind", job=first.job.id) if first else Reason("queued", "not yet its turn")


def _reserved(job: PendingJob, ranks: RankSet, situation: Situation) -> Steps[Reason]:
    """The reason for a job to which the calendar closes some nodes that it needs."""
    calendar, stay, now = situation.calendar, job.stay, situation.now
    if stay.reservation:
        period = calendar.periods.get(stay.reservation)
        if period is None:
            return Reason(RESERVATION, f"the record of {stay.reservation} cannot be read")
        if now < period.start:
            return Reason(RESERVATION, f"{stay.reservation} has not begun")
        window = calendar.in_the_way(stay, ranks, now + situation.book_of(job).delay)
        if window is None or calendar.last_start(stay, period) < now:
            return Reason(RESERVATION, f"too little is left of {stay.reservation}")
    start = now if calendar.in_the_way(stay, ranks, now) else now + situation.book_of(job).delay
    period = calendar.in_the_way(stay, ranks, start)
    closed = RankSet.from_bits(period.reservation.ranks if period else 0)
    if (yield from situation.judge.runnable(job.feasible, closed)):
        period = calendar.last_in_the_way(stay, ranks, start)
    name = period.reservation.name if period else "a reservation"
    if period and period.start <= now:
        return Reason(RESERVATION, f"{name} has the nodes")
    if job.duration == math.inf:
        return Reason(RESERVATION, f"with no time limit, it would run into {name}")
    return Reason(RESERVATION, f"it would run into {name}")


def _delays(placement: Placement, promise: Promise) -> bool:
    if promise.claims_a_pool(placement.pools):
        return True
    return promise.collides_with(placement.ranks, placement.holdings)


def free_totals(ranks: RankSet, ledger: Ledger, situation: Situation) -> Steps[FreeTotals]:
    """The free cores and GPUs of some nodes."""
    cores = gpus = 0
    for block, nodes in ranks.blocks.items():
        for shard in ledger.view.index.shards_in(block):
            cores += shard.total(FREE_CORES, nodes & shard.up)
            gpus += shard.total(FREE_GPUS, nodes & shard.up)
            if situation.meter.spend(8):
                yield
    return FreeTotals(cores, gpus)


def _by_count(job: Feasible, ledger: Ledger, situation: Situation) -> Steps[Reason]:
    request, piece = job.smallest, job.smallest.piece
    free = yield from free_totals(job.allowed, ledger, situation)
    if free.gpus < request.needed * piece.whole_gpus:
        return Reason(TOO_FEW, "GPUs")
    bases = [
        base
        for base, shards in situation.cluster.index.families.items()
        if any([shard.members & job.eligible_ranks.in_block(shard.block) for shard in shards])
    ]
    if any([base.disappoints(piece) for base in bases]):
        return Reason(TOO_FEW, "nodes with no drained GPU")
    each = piece.all_cores
    if piece.exclusive:
        each = min([base.idle_counts[FREE_CORES] for base in bases], default=each)
    if free.cores < request.needed * each:
        return Reason(TOO_FEW, "nodes" if piece.exclusive else "cores")
    if not (piece.whole_gpus or piece.exclusive) and any([base.guards for base in bases]):
        return Reason(TOO_FEW, "cores that are not held back for free GPUs")
    return Reason("fragmentation", "enough is free, but scattered over nodes")
