"""What the start or the early end of a running job means for one promise. Only books call this."""

from __future__ import annotations

from typing import NamedTuple

from fluxsched_py.engine.backfill.promise import Promise
from fluxsched_py.engine.model.load import Load, combine
from fluxsched_py.engine.model.node_loads import Holding
from fluxsched_py.engine.model.ranks import RankSet
from fluxsched_py.engine.state.ledger import ExpectedEnd, RunningJob

_MAX_FREED_EARLY = 64  # holdings; past this, a new forecast is quicker than a look at each


class EarlyEnd(NamedTuple):
    """A job gives back some holdings sooner than it was expected to."""

    job: RunningJob
    was: ExpectedEnd
    holdings: list[Holding]
    ranks: RankSet  # of the holdings
    guarded: RankSet  # those on which `cores-per-gpu` will now hold cores back
    pools: bool  # it gives back its part of the pools too


def after_early_end(promise: Promise, early: EarlyEnd, now: float) -> None:
    """Mark a promise if an early end may have broken it, or may let it move up."""
    job, was, holdings, ranks, guarded, pools = early
    after, wanted = promise.after, promise.feasible
    if after and was > after and guarded.overlaps(promise.ranks):
        promise.broken = True
    if promise.improvable or after is None:
        return
    same_pool = pools and promise.claims_a_pool(job.pools)
    if not (same_pool or after == was or ranks.overlaps(wanted.eligible_ranks)):
        return
    is_contested = promise.had_rivals and (pools or promise.contested.overlaps(ranks))
    if after == was or (is_contested and was.time > now):
        promise.improvable = True
    # Where nothing is closed or claimed meanwhile, only the last moment before its start matters.
    elif was > after or ((promise.met_calendar or promise.had_rivals) and was.time > now):
        # Its claims count what the job would have held of a pool or a shared resource.
        counted = was > after and ranks.overlaps(promise.ranks)
        counted = counted and any([holding.grant.extras for holding in holdings])
        too_many = len(promise.freed_early) + len(holdings) > _MAX_FREED_EARLY
        promise.improvable = same_pool or counted or too_many
        if not promise.improvable:
            promise.freed_early += [(was, holding) for holding in holdings]


def is_in_the_way(job: RunningJob, ranks: RankSet, promise: Promise) -> bool:
    """Whether a running job will still hold something that is claimed when a promise begins."""
    if not promise.begins_before(job.end.time):
        return False
    if promise.after and job.end < promise.after:  # behind jobs that have no limit
        return False
    return promise.claims_a_pool(job.pools) or promise.collides_with(ranks, job.holdings)


def make_room(promise: Promise, job: RunningJob) -> None:
    """Count a job that starts now and will still run when the promise begins."""
    for kind, amount in job.pools:
        if kind in promise.pools:
            promise.pools[kind] += amount
    for block, nodes, grant in job.holdings:
        if grant.extras and (both := nodes & promise.ranks.in_block(block)):
            promise.claims.change(Holding(block, both, grant), with_shared_amounts)


def with_shared_amounts(claim: Load, other: Load) -> Load:
    """A claim, with what another load has of the amounts that the claim draws on."""
    keys = dict(claim.extras).keys()
    shared = frozenset((key, n) for key, n in other.extras if key in keys)
    return claim._replace(extras=combine(claim.extras, shared))
