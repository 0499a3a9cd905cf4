"""What the start or the early end of a running job means for one promise. Only books call this."""

from __future__ import annotations

from typing import NamedTuple

from fluxsched_py.engine.backfill.promise import Promise
from fluxsched_py.engine.model.load import IDLE, add, combine
from fluxsched_py.engine.model.ranks import RankSet
from fluxsched_py.engine.state.ledger import ExpectedEnd, Holding, RunningJob

_MAX_FREED_EARLY = 64  # nodes; past this, a new forecast is quicker than a look at each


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
    if after == was or (promise.had_rivals and was.time > now):
        promise.improvable = True
    elif was > after:
        # Its claims count what the job would have held of a pool or a shared resource.
        counted = ranks.overlaps(promise.ranks) and any(h.grant.extras for h in holdings)
        too_many = len(promise.freed_early) + len(ranks) > _MAX_FREED_EARLY
        promise.improvable = same_pool or counted or too_many
        if not promise.improvable:
            _note_freed_early(promise, holdings)


def is_in_the_way(job: RunningJob, ranks: RankSet, promise: Promise) -> bool:
    """Whether a running job will still hold something that is claimed when a promise begins."""
    if not promise.begins_before(job.end.time):
        return False
    if promise.after and job.end < promise.after:  # behind jobs that have no limit
        return False
    return promise.claims_a_pool(job.pools) or promise.collides_with(ranks, job.grants)


def make_room(promise: Promise, job: RunningJob, ranks: RankSet) -> None:
    """Count a job that starts now and will still run when the promise begins."""
    for kind, amount in job.pools:
        if kind in promise.pools:
            promise.pools[kind] += amount
    if any([holding.grant.extras for holding in job.holdings]):
        for rank in promise.ranks & ranks:
            claim = promise.claims[rank]
            keys = dict(claim.extras).keys()
            shared = frozenset((key, n) for key, n in job.grants[rank].extras if key in keys)
            promise.claims[rank] = claim._replace(extras=combine(claim.extras, shared))


def _note_freed_early(promise: Promise, holdings: list[Holding]) -> None:
    freed = promise.freed_early
    for holding in holdings:
        for rank in holding.ranks:
            freed[rank] = add(freed.get(rank, IDLE), holding.grant)
