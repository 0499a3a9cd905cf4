"""Which standby jobs the promised starts will end, if all other jobs run to their limits.

Backfill plans as if standby jobs were not there, and victims are chosen only when a job can start.
So a promise may claim a standby job's cores where idle ones, or those of a cheaper victim, will
serve. Each promise that meets a standby job is therefore placed again as at its start: standby
jobs go, cheapest first, until it fits, and then each that can be spared is put back. A search among
the cheapest few may improve on that. Once the work budget is spent, a promise just ends the standby
jobs in its claims.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Mapping
from typing import NamedTuple

from fluxsched_py.engine.backfill.promise import Promise
from fluxsched_py.engine.matching.placement import Placement
from fluxsched_py.engine.model.load import IDLE, SHARE, Load, add, collide, peak
from fluxsched_py.engine.model.ranks import RankSet
from fluxsched_py.engine.model.request import PoolAmounts
from fluxsched_py.engine.serving import subsets
from fluxsched_py.engine.serving.victims import EXACT_UP_TO
from fluxsched_py.engine.situation import Situation
from fluxsched_py.engine.state.ledger import RunningJob
from fluxsched_py.engine.state.view import View
from fluxsched_py.steps import Steps
from fluxsched_py.values import WHOLE_GPU
from rlite.idset import count

_BUDGET = 150_000  # on the meter, for placing promises again
_TRIES = 256  # sets of victims, for one promise


class Outlook(NamedTuple):
    """What the promised starts will bring about. Both fields go by job id."""

    ends: dict[int, float]  # of the running jobs that a promised start will end
    loads: dict[int, Mapping[int, Load]]  # of each promise that has a time, by rank


class _Booking(NamedTuple):
    """What a pending job will hold, and when."""

    start: float
    end: float
    loads: Mapping[int, Load]
    pools: PoolAmounts


def foresee(situation: Situation) -> Steps[Outlook]:
    """Work out which standby jobs the promised starts will end.

    The outlook is empty unless the site preempts.
    """
    if not situation.cluster.config.preempt:
        return Outlook({}, {})
    yield from situation.gate.catch_up(situation.now)
    bookings, promises, ends = {}, [], dict[int, float]()
    for takeover in situation.takeovers.by_job.values():
        start = takeover.job.takeover_due or situation.now
        bookings[takeover.job.id] = _Booking(
            start, start + takeover.job.duration, takeover.grants, takeover.placement.pools
        )
    for book in [it for it in situation.books if it.lane.preempts]:
        for it in book.in_order:
            if it.claims and (time := book.estimate(it, situation.now)):
                pools = it.feasible.request.pools
                bookings[it.job.id] = _Booking(time, time + it.job.duration, it.claims, pools)
                promises.append(it)
    budget_ends = situation.meter.done + _BUDGET
    for promise in sorted(promises, key=lambda it: it.start):
        booking = bookings.pop(promise.job.id)
        start_of = _Start(situation, promise, booking, bookings.values(), ends, budget_ends)
        bookings[promise.job.id], victims = yield from start_of.foresee()
        ends.update({job.id: booking.start for job in victims})
    return Outlook(ends, {jobid: booking.loads for jobid, booking in bookings.items()})


class _Start:
    """The cluster as one promised job will find it."""

    def __init__(
        self,
        situation: Situation,
        promise: Promise,
        booking: _Booking,
        others: Collection[_Booking],
        ends: dict[int, float],
        budget_ends: float,
    ) -> None:
        self._situation, self._promise, self._booking = situation, promise, booking
        self._ledger, self._meter = situation.ledger, situation.meter
        self._ends, self._budget_ends = ends, budget_ends
        self._beside = [it for it in others if it.start < booking.end and booking.start < it.end]
        self._pools = dict(booking.pools)
        self._view = View(situation.cluster.index)
        self._ended: set[RunningJob] = set()  # for this job, as the view has it
        self._target = promise.feasible.least_target

    def foresee(self) -> Steps[tuple[_Booking, list[RunningJob]]]:
        """Where the promised job will be, and which jobs it will end."""
        claims, in_the_way = self._booking.loads, {}
        for rank, claim in claims.items():
            for job in self._ledger.on_rank.get(rank, ()):
                if self._can_be_ended(job) and collide(job.grants[rank], claim):
                    in_the_way[job.id] = job
                if self._meter.spend(3):
                    yield
            if self._meter.spend(1):
                yield
        if (in_the_way or self._pools) and (placement := (yield from self._place_again())):
            loads = {rank: it.grant for it in placement.holdings for rank in it.ranks}
            return self._booking._replace(loads=loads), list(self._ended)
        return self._booking, list(in_the_way.values())

    def _is_there(self, job: RunningJob) -> bool:
        return self._ends.get(job.id, job.due) > self._booking.start

    def _can_be_ended(self, job: RunningJob) -> bool:
        return self._is_there(job) and job.terms.preemptible_at <= self._promise.start

    @property
    def _has_budget(self) -> bool:
        return self._meter.done < self._budget_ends

    def _place_again(self) -> Steps[Placement | None]:
        """Place the promised job as at its start, and leave its victims in `_ended`."""
        pending = self._promise.job
        closed = self._situation.book_of(pending).closed_to(pending, self._booking.start)
        ranks = (self._target.ranks - closed) | self._promise.ranks
        self._target = self._target._replace(ranks=ranks)
        work: dict[RunningJob, float] = {}
        changed = {rank for other in self._beside for rank in other.loads}
        weights = yield from self._situation.lending.weights(self._promise.start)
        for job in self._ledger.jobs.values():
            if not self._has_budget:
                return None
            if not self._is_there(job):
                changed.update(job.grants)
            elif self._can_be_ended(job) and self._could_help(job):
                work[job] = self._work_lost(job) * weights.get(job.id, 1)
            if self._meter.spend(2 + len(job.grants)):
                yield
        yield from self._show(changed)
        cheapest = sorted(work, key=lambda job: (work[job], -job.id))
        low, high = 0, len(cheapest)
        while low < high and self._has_budget:
            middle = (low + high) // 2
            fits = yield from self._fits_without(cheapest[:middle])
            low, high = (low, middle) if fits else (middle + 1, high)
        placement = yield from self._place_without(cheapest[:high])
        if placement is None:
            return None
        taken = {rank for holding in placement.holdings for rank in holding.ranks}
        victims = [j for j in cheapest[:high] if self._in_pool(j) or not taken.isdisjoint(j.grants)]
        for job in victims[::-1]:
            if not self._has_budget:
                break
            others = [other for other in victims if other is not job]
            if (yield from self._fits_without(others)):
                victims = others
        if victims and self._has_budget:
            costs = {job: work[job] for job in cheapest[:EXACT_UP_TO]}
            least = sum(work[job] for job in victims)
            if (yield from self._fits_without(costs)):
                better = yield from subsets.cheapest(costs, self._fits_without, _TRIES, least)
                victims = victims if better is None else list(better)
        return (yield from self._place_without(victims))

    def _in_pool(self, job: RunningJob) -> bool:
        return any(kind in self._pools for kind, _ in job.pools)

    def _could_help(self, job: RunningJob) -> bool:
        return self._in_pool(job) or self._target.ranks.overlaps(RankSet.of(job.grants))

    def _work_lost(self, job: RunningJob) -> float:
        """The node-seconds lost by ending a job, counted as when victims are chosen."""
        size = 0.0
        for rank, grant in job.grants.items():
            if node_type := self._situation.cluster.installed.of_rank[rank]:
                shares = sum([n for key, n in grant.extras if key.kind == SHARE]) / WHOLE_GPU
                gpus = (count(grant.gpus) + shares) / (count(node_type.any_gpus) or math.inf)
                size += max(count(grant.cores) / (count(node_type.cores) or 1), gpus)
        return size * (self._promise.start - job.terms.started)

    def _show(self, ranks: Collection[int]) -> Steps[None]:
        loads = []
        for rank in sorted(ranks):
            node = self._situation.cluster.index.find(rank) if rank in self._target.ranks else None
            jobs = self._ledger.on_rank.get(rank, ())
            if node:
                load = IDLE
                for job in jobs:
                    if self._is_there(job) and job not in self._ended:
                        load = add(load, job.grants[rank])
                for other in self._beside:
                    load = peak(load, other.loads.get(rank, IDLE))
                loads.append((node, load))
            if self._meter.spend(3 + 2 * len(jobs) + len(self._beside)):
                yield
        yield from self._view.overlay(loads, self._meter)

    def _end_only(self, jobs: Collection[RunningJob]) -> Steps[bool]:
        """Show the cluster with just these jobs ended.

        Returns whether the pools then have enough.
        """
        changed, self._ended = self._ended.symmetric_difference(jobs), set(jobs)
        self._meter.spend(len(jobs) // 8)
        yield from self._show({rank for job in changed for rank in job.grants})
        used = Counter(self._pools)
        for other in self._beside:
            used.update(dict(other.pools))
        for job in self._ledger.jobs.values() if self._pools else ():
            if job.pools and self._is_there(job) and job not in self._ended:
                used.update(dict(job.pools))
            if self._meter.spend(1):
                yield
        totals = self._situation.cluster.catalog.pools
        return all(used[kind] <= totals.get(kind, 0) for kind in self._pools)

    def _fits_without(self, jobs: Collection[RunningJob]) -> Steps[bool]:
        if not (yield from self._end_only(jobs)):
            return False
        return bool((yield from self._situation.matcher.fits(self._view, self._target)))

    def _place_without(self, jobs: Collection[RunningJob]) -> Steps[Placement | None]:
        if not (yield from self._end_only(jobs)):
            return None
        return (yield from self._situation.matcher.place(self._view, self._target))
