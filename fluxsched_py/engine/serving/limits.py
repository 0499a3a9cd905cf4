"""How long a job with `topo.min-time` may run on its nodes. Nothing here changes anything."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple, Union

from fluxsched_py.engine.backfill.promise import Promise
from fluxsched_py.engine.calendar.calendar import Stay
from fluxsched_py.engine.model.advance import Period
from fluxsched_py.engine.model.member import Member
from fluxsched_py.engine.model.ranks import RankSet
from fluxsched_py.engine.pending.jobs import PendingJob
from fluxsched_py.engine.pending.terms import INSIDE, REGULAR, STANDBY
from fluxsched_py.engine.quota import charges
from fluxsched_py.engine.situation import Situation
from fluxsched_py.engine.state.ledger import RunningJob

Cause = Union[Promise, Period, PendingJob]  # the last is one for which a quota keeps room


class Bound(NamedTuple):
    """The latest that a job may end. Without a cause, that gives it all that it asked for."""

    end: float  # infinity is no limit
    cause: Cause | None = None


def latest_end(
    situation: Situation, job: RunningJob, safe_until: float, before: int | None = None
) -> Bound:
    """How far a job's limit can go beyond a time until which it is known to delay nothing.

    With an order key, only the promises of its lane that are `before` that count.
    """
    wanted = job.terms.started + job.terms.limit
    if wanted == math.inf:
        wanted = situation.ledger.horizon
    ranks, best = job.ranks, Bound(wanted)
    for end, cause in _bounds(situation, job, ranks, safe_until, wanted, before):
        # Behind a job without a limit, any limit will do, but none is not a limit.
        end = max(end, safe_until) if end < math.inf or wanted < math.inf else safe_until
        if end < best.end:
            best = Bound(end, cause)
    situation.meter.spend(20 + len(ranks) // 4)
    return best


def _bounds(
    situation: Situation,
    job: RunningJob,
    ranks: RankSet,
    safe_until: float,
    wanted: float,
    before: int | None,
) -> Iterator[tuple[float, Cause]]:
    now, terms, calendar = situation.now, job.terms, situation.calendar
    ripe_at = terms.preemptible_at if situation.cluster.config.preempt else math.inf
    after = None if ripe_at == math.inf else max(0.0, ripe_at - now)
    if own := calendar.periods.get(terms.reservation):
        yield own.end, own
    if period := calendar.in_the_way(Stay(wanted - now, after, terms.reservation), ranks, now):
        yield period.start, period
    lane = INSIDE if terms.reservation else REGULAR if after is None else STANDBY
    book = situation.books[lane.number]
    promises = list(book.in_order if before is None else book.before(before))
    if lane.yields_to:
        above = situation.books[lane.yields_to.number].in_order
        promises += [promise for promise in above if promise.begins_before(ripe_at)]
    for promise in promises:
        if not promise.begins_before(safe_until) and (
            promise.claims_a_pool(job.pools)
            or promise.collides_with(ranks, job.holdings)
            or promise.kept.ranks.overlaps(ranks)
        ):
            yield promise.start, promise
    group = situation.usage.group_of(Member(job.user, terms.bank, terms.chosen))
    if group and lane is not INSIDE and charges.of_holdings(job.holdings, situation.cluster):
        for time, first in situation.gate.rules.turns(group.accounts(job.user)):
            if safe_until <= time < ripe_at or time == ripe_at == math.inf:
                yield time, first


def still_stands(cause: Cause, situation: Situation) -> bool:
    """Whether the cause of a bound is as it was."""
    if isinstance(cause, Promise):
        return any([book.by_job.get(cause.job.id) is cause for book in situation.books])
    if isinstance(cause, PendingJob):
        return situation.queue.jobs.get(cause.id) is cause and cause.job_class.is_over_quota
    return situation.calendar.periods.get(cause.reservation.name) is cause
