"""The promises of one lane, kept true as jobs start and end and nodes come and go.

A job may start if it ends before an earlier job's promise begins, or fits beside its claims. These
hold throughout:

- Only the book changes a promise that it has entered, and only it says what is in a job's way.
- The claims of a promise that is not `broken` will be free by its start, if jobs keep their limits.
- An event only marks the promises that rest on it. The next pass renews those.

| event                                              | mark                                  |
|----------------------------------------------------|---------------------------------------|
| a job starts in its claims, or is to end later     | `broken`                              |
| one of its nodes is lost, retyped or reserved      | `broken`                              |
| an earlier job is promised some of its claims      | `broken`                              |
| the policy, the network or the clock is changed    | `broken`                              |
| the last job that it waits for ends early          | `improvable`                          |
| a node comes up or is opened, or a rival is gone   | `improvable`                          |
| new priorities change the order of the promises    | `improvable`                          |
| a job that it does not wait for ends early         | `freed_early` (see `mending`)         |
"""

from __future__ import annotations

import bisect
import math
from collections.abc import Sequence
from typing import NamedTuple

from fluxsched_py.engine.backfill import marks
from fluxsched_py.engine.backfill.forecast import Forecast
from fluxsched_py.engine.backfill.freed import FreedSinceLastPass
from fluxsched_py.engine.backfill.keeping import Keeper
from fluxsched_py.engine.backfill.mending import Mender
from fluxsched_py.engine.backfill.promise import Promise
from fluxsched_py.engine.backfill.tier import Tier, Tiers
from fluxsched_py.engine.calendar.calendar import Calendar, CalendarChange, Stay
from fluxsched_py.engine.matching.matcher import Matcher
from fluxsched_py.engine.matching.placement import Placement
from fluxsched_py.engine.matching.target import Target
from fluxsched_py.engine.model.node_loads import Holding, ranks_held
from fluxsched_py.engine.model.ranks import NO_RANKS, RankSet
from fluxsched_py.engine.model.request import Request
from fluxsched_py.engine.model.work import WorkMeter
from fluxsched_py.engine.pending.jobs import PendingJob
from fluxsched_py.engine.pending.lanes import LaneLines
from fluxsched_py.engine.pending.terms import Lane
from fluxsched_py.engine.state.cluster import Change, Cluster
from fluxsched_py.engine.state.ledger import ExpectedEnd, Ledger, RunningJob
from fluxsched_py.steps import Steps


class Obstacles(NamedTuple):
    """What stands between a job and a start now."""

    keep_clear_of: tuple[Promise, ...] = ()
    earlier: tuple[Promise, ...] = ()  # those, and the others that it would start ahead of
    behind: Promise | None = None  # under fcfs, a job that it may not pass at all
    closed: RankSet = NO_RANKS  # by reservations

    def of_calendar(self) -> Obstacles:
        """Only the nodes that are closed, and no promise."""
        return Obstacles(closed=self.closed)


NO_OBSTACLES = Obstacles()


class PromiseBook:
    """The promises of one lane, and what has come free for it. `books` has those of all lanes."""

    def __init__(
        self,
        lane: Lane,
        lines: LaneLines,
        books: Sequence[PromiseBook],
        tiers: Tiers,
        cluster: Cluster,
        calendar: Calendar,
        matcher: Matcher,
        meter: WorkMeter,
    ) -> None:
        self.lane, self.lines, self._books, self._tiers = lane, lines, books, tiers
        self._cluster, self._calendar, self._matcher, self._meter = (
            cluster,
            calendar,
            matcher,
            meter,
        )
        self._above = books[lane.yields_to.number] if lane.yields_to else None
        self.by_job: dict[int, Promise] = {}
        self.in_order: list[Promise] = []
        self._keys: list[int] = []  # the order keys of their jobs
        self.freed = FreedSinceLastPass()
        self._keeper = Keeper(lambda: self.ledger, tiers, cluster, meter)

    @property
    def tier(self) -> Tier:
        """What the lane's jobs can have, be it by preempting."""
        return self._tiers.firm if self.lane.preempts else self._tiers.present

    @property
    def ledger(self) -> Ledger:
        """The running jobs that the lane's jobs must wait for."""
        return self.tier.ledger

    @property
    def delay(self) -> float:
        """How long the lane's jobs may take to start by preempting; 0 if they cannot."""
        return self._cluster.config.preempt_delay if self.lane.preempts else 0.0

    def before(self, order_key: int) -> list[Promise]:
        """The promises of the jobs ahead of an order key."""
        return self.in_order[: bisect.bisect_left(self._keys, order_key)]

    def _after(self, order_key: int) -> list[Promise]:
        return self.in_order[bisect.bisect_right(self._keys, order_key) :]

    def obstacles(self, job: PendingJob, now: float, delay: float = 0.0) -> Obstacles:
        """What a job must keep clear of to start within a delay."""
        ahead, closed, end = self.before(job.order_key), NO_RANKS, now + delay + job.duration
        if self._calendar.periods or self.lane.is_inside:
            closed = self.closed_to(job, now, delay)
            period = self._calendar.periods.get(job.job_class.ask.options.reservation)
            end = min(end, period.end) if period else end
        if not (ahead or self._above) and closed is NO_RANKS:
            return NO_OBSTACLES
        self._meter.spend(len(ahead))
        feasible, end = job.feasible, self.ledger.expected(end)
        earlier = tuple([it for it in ahead if it.overlaps_in_resources(feasible)])
        claimants = tuple([it for it in earlier if it.begins_before(end)])
        if self._above:
            firm_for = min(job.duration, job.job_class.terms.standby_after or 0)
            claimants += self._claimants_above(job, now + firm_for)
        behind = None if job.job_class.terms.policy.backfills else self.first_ahead(job)
        return Obstacles(claimants, earlier, behind, closed)

    def first_ahead(self, job: PendingJob) -> Promise | None:
        """The promise of the first job that is blocked on nodes that a later job could use."""
        ranks = job.feasible.eligible_ranks
        blockers = (it for it in self.before(job.order_key) if not it.waits_for_calendar)
        return next((it for it in blockers if ranks.overlaps(it.feasible.eligible_ranks)), None)

    def closed_to(self, job: PendingJob, now: float, delay: float = 0.0) -> RankSet:
        """The nodes that the calendar closes to a job that starts within a delay."""
        return self._calendar.closed(job.stay, now, delay)

    def closed_to_all(self, duration: float, now: float) -> RankSet:
        """The nodes that the calendar closes to every job of the lane that lasts so long."""
        if self.lane.is_inside or not self._calendar:
            return NO_RANKS
        return self._calendar.closed(Stay(duration, 0.0 if self.lane.yields_to else None), now)

    def confining(self, job: PendingJob, ranks: RankSet, now: float) -> Obstacles:
        """Obstacles that leave a job just these nodes, which were once kept for it."""
        return Obstacles(closed=self.closed_to(job, now) | (self._cluster.ranks - ranks))

    def deadline(self, job: PendingJob, obstacles: Obstacles, now: float) -> float:
        """Only a like job that ends by this time would have fewer obstacles than a job has."""
        times = [promise.start for promise in obstacles.keep_clear_of]
        if obstacles.closed:
            times.append(self.calendar_deadline(job, now))
        return max(times, default=-math.inf)

    def calendar_deadline(self, job: PendingJob, now: float) -> float:
        """Only to a like job that ends by this time would the calendar close fewer nodes."""
        return self._calendar.must_end_by(job.stay, job.feasible.eligible_ranks, now, self.delay)

    def all_had_their_chance(self) -> None:
        """Forget what has come free, since a pass has offered it to every job."""
        self.freed.clear()

    def _claimants_above(self, job: PendingJob, until: float) -> tuple[Promise, ...]:
        theirs, end = self._above.in_order if self._above else [], self.ledger.expected(until)
        self._meter.spend(len(theirs))
        return tuple(
            [
                it
                for it in theirs
                if it.begins_before(end) and it.overlaps_in_resources(job.feasible)
            ]
        )

    def free_pools(
        self, request: Request, claimed_by: Sequence[Promise], tier: Tier
    ) -> dict[str, int]:
        """What a tier has left of the pools that a request draws on, beside some promises."""
        totals = self._cluster.catalog.pools
        return {
            kind: max(0, totals.get(kind, 0) - tier.pool_in_use(kind, claimed_by))
            for kind, _ in request.pools
        }

    def target(self, wanted: Target, obstacles: Obstacles, tier: Tier) -> Target | None:
        """A job's target, cut to the nodes and pools that it may have, unless that is nothing."""
        if obstacles.behind:
            return None
        if obstacles.closed:
            wanted = wanted._replace(ranks=wanted.ranks - obstacles.closed)
        if wanted.request.pools:
            free = self.free_pools(wanted.request, obstacles.keep_clear_of, tier)
            request = wanted.request.within(free)
            if request is None:
                return None
            wanted = wanted._replace(request=request)
        return wanted if wanted.ranks else None

    def place(
        self, job: PendingJob, obstacles: Obstacles, tier: Tier | None = None
    ) -> Steps[Placement | None]:
        """Where a job would start now; by default, on what is free."""
        tier = tier or self._tiers.present
        target = self.target(job.feasible.target, obstacles, tier)
        if target is None:
            return None
        view = yield from tier.beside(obstacles.keep_clear_of)
        return (yield from self._matcher.place(view, target))

    def fits(self, job: PendingJob, obstacles: Obstacles) -> Steps[bool]:
        """Whether a job could have what its lane plans by, beside some obstacles."""
        target = self.target(job.feasible.target, obstacles, self.tier)
        if target is None:
            return False
        view = yield from self.tier.beside(obstacles.keep_clear_of)
        return bool((yield from self._matcher.fits(view, target)))

    def place_safely(
        self, job: PendingJob, obstacles: Obstacles, now: float
    ) -> Steps[Placement | None]:
        """Where a job would start now; if it can be, where nothing planned will end it early."""
        placement = yield from self.place(job, obstacles)
        if placement and (self._calendar or self._above):
            claimants = (*obstacles.keep_clear_of, *self._claimants_above(job, now + job.duration))
            safe = obstacles._replace(
                keep_clear_of=tuple(dict.fromkeys(claimants)),
                closed=obstacles.closed | self._calendar.run_into(job.stay, now),
            )
            if safe != obstacles:
                return (yield from self.place(job, safe)) or placement
        return placement

    def forecast(self, job: PendingJob, now: float) -> Steps[Promise]:
        """The earliest promise that a job could have. It is not entered."""
        return self._forecast(job).promise(self.obstacles(job, now).earlier, now)

    def _forecast(self, job: PendingJob) -> Forecast:
        return Forecast(
            job, self.delay, self._cluster, self._calendar, self.ledger, self._matcher, self._meter
        )

    def estimate(self, promise: Promise, now: float) -> float | None:
        """The start to tell users. None if it rests on an overrun, or a higher lane has jobs."""
        last = promise.after and self.ledger.jobs.get(promise.after.job)
        is_outranked = self._above and (
            self._above.in_order or self._tiers.present.takeovers.by_job
        )
        is_guess = (last and last.due <= now) or is_outranked
        if is_guess or not now < promise.start < math.inf:
            return None
        return promise.start + (self._cluster.config.preempt_grace if self.delay else 0)

    def can_keep(self, job: PendingJob, now: float) -> bool:
        """Whether a job has a promise that can still be kept."""
        promise, timeline = self.by_job.get(job.id), self.ledger.timeline
        if promise is None or promise.broken:
            return False
        verdict = job.job_class.verdict
        if promise.feasible is not verdict and promise.feasible != verdict:
            return False
        # A start that has passed is in order only while some job is overdue.
        return promise.start >= now or bool(timeline and timeline[0].time <= promise.start)

    def is_settled(self, promise: Promise, now: float) -> bool:
        """Whether nothing has happened that calls for another look at a promise."""
        marked = promise.broken or promise.improvable or promise.freed_early
        same_job = promise.feasible is promise.job.job_class.verdict
        return not (marked or promise.waits_for_calendar) and same_job and promise.start >= now

    def promise(self, job: PendingJob, earliest: bool, now: float) -> Steps[None]:
        """See that a blocked job has a promise; with `earliest`, the earliest there is.

        Any other keeps clear of later jobs' too, so that one change does not topple them all.
        """
        yield from self._renew(job, earliest, now)
        self.by_job[job.id].waits_for_calendar = False

    def promise_after_calendar(self, job: PendingJob, now: float) -> Steps[None]:
        """See that a job that waits for a reservation has a promise, which blocks nobody."""
        yield from self._renew(job, False, now)
        self.by_job[job.id].waits_for_calendar = True

    def _renew(self, job: PendingJob, earliest: bool, now: float) -> Steps[None]:
        old = self.by_job[job.id] if self.can_keep(job, now) else None
        if old and earliest and old.freed_early and old.after and not old.improvable:
            mender = Mender(old, self.ledger, self._cluster, self._matcher, self._meter)
            old.improvable = True  # and it stays so if this work is dropped half done
            old.improvable = yield from mender.may_improve()
        if old and not (earliest and old.improvable):
            return
        rivals = list(self.obstacles(job, now).earlier)
        if not earliest:
            later = self._after(job.order_key)
            rivals += [
                it for it in later if not it.broken and it.overlaps_in_resources(job.feasible)
            ]
        new = yield from self._forecast(job).promise(rivals, now)
        new.improvable = not earliest
        if old and _serves_as_well(old, new, now):
            old.after = new.after if new.start == old.start else old.after
            old.improvable, old.freed_early, old.had_rivals = False, [], new.had_rivals
            old.met_calendar, old.contested, old.profile = (
                new.met_calendar,
                new.contested,
                new.profile,
            )
            return
        self._enter(new)
        if earliest:
            for other in self._after(job.order_key):
                if other.overlaps_in_time(new.start, new.end) and (
                    other.claims_a_pool(new.pools.items())
                    or other.collides_with(new.ranks, new.claims.holdings)
                ):
                    other.broken = True

    def stand_in_line(self, job: PendingJob, now: float) -> None:
        """Keep a job's turn under fcfs, with no forecast."""
        if not self.can_keep(job, now) or self.by_job[job.id].claims:
            self._enter(Promise(job, self.delay))
            self.by_job[job.id].improvable = True
        self.by_job[job.id].waits_for_calendar = False

    def _enter(self, promise: Promise) -> None:
        job, old = promise.job, self.by_job.get(promise.job.id)
        if promise.has_no_date:
            self._keeper.keep_pools(promise)
            if old and old.kept and old.feasible == promise.feasible:
                promise.kept, old.reach = old.kept, old.ranks
                promise.reach |= old.kept.ranks
        self.drop(job)
        at = bisect.bisect_left(self._keys, job.order_key)
        self._keys.insert(at, job.order_key)
        self.in_order.insert(at, promise)
        self.by_job[job.id] = promise

    def drop(self, job: PendingJob) -> None:
        """End a job's promise, if it has one, and offer what it claimed to others."""
        promise = self.by_job.pop(job.id, None)
        if promise:
            at = self.in_order.index(promise)
            del self._keys[at], self.in_order[at]
            for book in self._books:
                if self.lane in (book.lane, book.lane.yields_to):
                    book.freed.add(promise.reach, bool(promise.pools))
            for tier in self._tiers.each:
                tier.forget(promise)
            for other in self.in_order[at:]:
                if other.had_rivals and not other.improvable:
                    other.improvable = promise.overlaps_in_resources(other.feasible)
            self._meter.spend(len(self.in_order) // 2)

    def started(
        self, ledger: Ledger, job: RunningJob, ranks: RankSet, obstacles: Obstacles
    ) -> None:
        """Take note of a start, which kept clear of some promises and ignored the others."""
        if self.in_order and ledger is self.ledger:
            for promise in self.in_order:
                if promise in obstacles.keep_clear_of:
                    marks.make_room(promise, job)
                elif marks.is_in_the_way(job, ranks, promise):
                    promise.broken = True
                if promise.kept:
                    self._keeper.keep(promise, ranks & promise.kept.ranks)
            self._meter.spend(len(self.in_order))
        # Taking a GPU releases the cores that were held back for it.
        unguarded = self._with_guards(job.holdings)
        if unguarded:
            self.freed.add(unguarded, pools=False)
            for promise in self.in_order:
                if unguarded.overlaps(promise.feasible.eligible_ranks):
                    promise.improvable = True

    def _with_guards(self, holdings: list[Holding]) -> RankSet:
        """The nodes on which some holdings keep `cores-per-gpu` from holding cores back."""
        if not self._cluster.config.cores_per_gpu:
            return NO_RANKS
        return ranks_held([held for held in holdings if held.grant.gpus or held.grant.extras])

    def released(
        self, ledger: Ledger, job: RunningJob, holdings: list[Holding], pools: bool, now: float
    ) -> None:
        """Take note that resources came back."""
        self.freed.add(ranks_held(holdings), pools)
        if self.in_order and ledger is self.ledger:
            self._ends_early(job, job.end, holdings, pools, now)
            if any([promise.has_no_date for promise in self.in_order]):
                self._keeper.came_free(self.in_order, ranks_held(holdings))

    def reorder(self, may_be_passed: bool = False) -> None:
        """Follow new priorities. Each promise can still be kept, whatever the order.

        It `may_be_passed` by jobs that have moved, and whose classes have not been woken.
        """
        in_order = sorted(self.in_order, key=lambda promise: promise.job.order_key)
        is_reordered = in_order != self.in_order
        for promise, old_key in zip(self.in_order, self._keys):
            promise.improvable |= is_reordered
            if may_be_passed or promise.job.order_key != old_key:
                self.freed.add(promise.reach, bool(promise.pools))
        self.in_order, self._keys = in_order, [promise.job.order_key for promise in in_order]
        self._meter.spend(len(in_order))

    def end_moved(self, job: RunningJob, was: ExpectedEnd, now: float) -> None:
        """Take note that a running job is expected to end at another time."""
        if job.end < was and self.in_order:
            self._ends_early(job, was, job.holdings, bool(job.pools), now)
        elif job.end > was:
            ranks = job.ranks
            for promise in self.in_order:
                waits_for_it = promise.after == was
                if waits_for_it or marks.is_in_the_way(job, ranks, promise):
                    promise.broken = True
            self._meter.spend(len(self.in_order))

    def _ends_early(
        self, job: RunningJob, was: ExpectedEnd, holdings: list[Holding], pools: bool, now: float
    ) -> None:
        ranks, guarded = ranks_held(holdings), self._with_guards(holdings)
        early = marks.EarlyEnd(job, was, holdings, ranks, guarded, pools)
        self._meter.spend(len(self.in_order))
        for promise in self.in_order:
            marks.after_early_end(promise, early, now)

    def take_in(self, change: Change) -> None:
        """Mark what rests on a change of the cluster."""
        worse, better = change.lost | change.retyped, change.gained | change.retyped
        self.freed.add(self._cluster.ranks if change.policy else better, change.policy)
        for promise in self.in_order:
            eligible = promise.feasible.eligible_ranks
            rests_on = promise.ranks or eligible
            if change.policy or worse.overlaps(rests_on) or (change.rules and promise.pools):
                promise.broken = True
            if better.overlaps(eligible):
                promise.improvable = True

    def break_all(self) -> None:
        """Have every promise made anew, and every sleeping job tried again."""
        self.freed.add(self._cluster.ranks, pools=True)
        for promise in self.in_order:
            promise.broken = True

    def calendar_changed(self, change: CalendarChange) -> None:
        """Mark what rests on the periods of some nodes."""
        self.freed.add(change.opened, pools=False)
        for promise in self.in_order:
            promise.broken |= change.closed.overlaps(promise.ranks)
            if change.opened.overlaps(promise.feasible.eligible_ranks):
                promise.improvable = True
                promise.broken |= promise.waits_for_calendar


def _serves_as_well(old: Promise, new: Promise, now: float) -> bool:
    """Whether to keep a promise that is not broken, so that those around it are not disturbed."""
    if (old.start, old.pools) == (new.start, new.pools) and old.claims.is_like(new.claims):
        return True
    shape = old.feasible.request.shape
    counts_others = old.pools or shape.wants or shape.memory or shape.gpu_share
    return not counts_others and now < old.start <= new.start and old.start < math.inf
