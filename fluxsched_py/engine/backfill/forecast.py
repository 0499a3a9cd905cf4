"""Run the cluster forward in time for one blocked job.

Running jobs leave a trial one at a time, in the order of their limits, until the real matcher
places the job. Jobs without a limit leave last, oldest first. Nodes that a reservation closes to
the job at that time are left out.

The trial's tally is made exact once the matcher has failed. If that takes too long, the matcher is
asked at ever longer strides, and the start that it finds may not be the earliest.
"""

from __future__ import annotations

import heapq
import itertools
import math
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence

from fluxsched_py.engine.backfill import marks
from fluxsched_py.engine.backfill.promise import Lack, Promise
from fluxsched_py.engine.backfill.trial import Tally, Trial
from fluxsched_py.engine.calendar.calendar import Calendar
from fluxsched_py.engine.calendar.closures import Closures
from fluxsched_py.engine.matching.matcher import Matcher
from fluxsched_py.engine.matching.placement import Placement
from fluxsched_py.engine.model.node_loads import Holding
from fluxsched_py.engine.model.ranks import RankSet, locate
from fluxsched_py.engine.model.work import WorkMeter
from fluxsched_py.engine.pending.jobs import PendingJob
from fluxsched_py.engine.state.cluster import Cluster
from fluxsched_py.engine.state.ledger import ExpectedEnd, Ledger
from fluxsched_py.steps import Steps

_FEW_NODES = 64
_MAX_FAILURES = 24
_MAX_OPENINGS = 2048
_MOST_PASSED = 256
_NO_JOB = -1


class Forecast:
    """One question about one job's future. It changes nothing but itself."""

    def __init__(
        self,
        job: PendingJob,
        delay: float,
        cluster: Cluster,
        calendar: Calendar,
        ledger: Ledger,
        matcher: Matcher,
        meter: WorkMeter,
    ) -> None:
        self._job, self._delay, self._cluster, self._ledger = job, delay, cluster, ledger
        self._matcher, self._meter = matcher, meter
        self._trial = Trial(job.feasible.least_target, ledger, cluster, matcher, meter)
        self._closures: Closures | None = None
        if calendar or job.stay.reservation:
            self._closures = Closures(calendar, job.stay, job.feasible.eligible_ranks, delay, meter)
        self._closed = 0  # the nodes that the trial leaves out, as a bitset of `rlite`
        self._coming: deque[Promise] = deque()  # rivals that begin after the job would end
        self._failures = 0
        # A job for whole nodes cares only for the end of the last job on each.
        request = job.feasible.smallest
        self._needs_idle_nodes = request.shape.exclusive and not request.pools
        self._vacated: dict[int, list[Holding]] = {}  # by those jobs, until they have been removed

    def promise(self, rivals: Sequence[Promise], now: float) -> Steps[Promise]:
        """The first moment at which the job fits beside some other promises."""
        promise, trial = Promise(self._job, self._delay), self._trial
        if rivals:
            promise.had_rivals = True
            promise.contested = RankSet.union(
                rival.feasible.eligible_ranks if rival.has_no_date else rival.reach
                for rival in rivals
            )
        self._coming.extend(sorted(rivals, key=lambda rival: rival.claimed_from))
        yield from trial.begin()
        moments, succession = self._moments(rivals), self._job.succession
        keeps_nodes = bool(succession and succession.survivors)
        if self._closures:
            yield from self._closures.begin(now)
            promise.met_calendar = bool(self._closures.closed)
            keeps_nodes &= not self._closures.closed
            yield from self._follow(self._closures, now)
            moments = self._with_openings(moments, self._closures, now)
        placement, stride, skipped, last = None, 1, 0, (trial.lacking, self._closed)
        promise.profile.append(Lack(ExpectedEnd(-math.inf, _NO_JOB), *last))
        for moment in moments:
            yield from self._advance(moment, max(now, moment.time))
            if self._closures:
                yield from self._follow(self._closures, max(now, moment.time))
                promise.met_calendar |= bool(self._closed)
            if last != (lack := (trial.lacking, self._closed)):
                promise.profile.append(Lack(moment, *(last := lack)))
            if not trial.may_fit():
                continue
            skipped += 1
            if skipped >= stride:
                placement = yield from self._try()
                if placement:
                    break
                skipped, stride = 0, 2 * stride if trial.tally is Tally.GIVEN_UP else 1
        if skipped and not placement and trial.may_fit():
            placement = yield from self._try()
        if placement:
            promise.after, promise.start = moment, moment.time
            promise.claimed_from = -math.inf if keeps_nodes else moment.time
            yield from self._claim(promise, placement)
        return promise

    def _moments(self, rivals: Sequence[Promise]) -> Iterable[ExpectedEnd]:
        ledger, ranks = self._ledger, self._job.feasible.eligible_ranks
        ends: Iterable[ExpectedEnd] = ledger.timeline
        if not self._trial.target.request.pools and len(ranks) <= _FEW_NODES:
            ends = sorted([job.end for job in ledger.jobs_on(ranks)])
        if self._needs_idle_nodes:
            ends = self._last_on_a_node(ends)
        theirs = sorted(ExpectedEnd(r.end, r.job.id) for r in rivals if r.end < math.inf)
        return heapq.merge(ends, theirs) if theirs else ends

    def _last_on_a_node(self, ends: Iterable[ExpectedEnd]) -> Iterator[ExpectedEnd]:
        """Only the ends that leave a node idle, and some others so that the work can pause."""
        ledger, gone, passed = self._ledger, Counter[int](), _MOST_PASSED
        for end in ends:
            job, vacated = ledger.jobs[end.job], []
            for holding in job.holdings:
                if holding.grant.exclusive:
                    vacated.append(holding)
                    continue
                on_rank = ledger.on_rank
                for rank in holding.ranks:
                    gone[rank] = so_far = gone.get(rank, 0) + 1
                    if so_far == len(on_rank[rank]):
                        vacated.append(Holding(holding.block, 1 << locate(rank)[1], holding.grant))
                    passed += 1
            if vacated or passed >= _MOST_PASSED:
                self._meter.spend(passed)
                self._vacated[end.job], passed = vacated, 0
                yield end

    def _with_openings(
        self, moments: Iterable[ExpectedEnd], closures: Closures, now: float
    ) -> Iterator[ExpectedEnd]:
        """Add the times at which the calendar opens nodes. Each is known once it is next."""
        last, left = now, _MAX_OPENINGS
        for moment in itertools.chain(moments, [None]):
            time = moment.time if moment else math.inf
            until = time if time < math.inf else closures.repeats_after(last)
            while closures.next_opening < until and left:
                left -= 1
                yield ExpectedEnd(closures.next_opening, _NO_JOB)
            if moment:
                last = max(last, time) if time < math.inf else last
                yield moment

    def _follow(self, closures: Closures, time: float) -> Steps[None]:
        yield from closures.advance(time)
        if closures.closed != self._closed:
            self._closed = closures.closed
            yield from self._trial.close(RankSet.from_bits(self._closed))

    def _advance(self, moment: ExpectedEnd, time: float) -> Steps[None]:
        """End one job, and let the rivals come and go that a start at this time would meet."""
        trial = self._trial
        if self._coming or trial.beside:
            end = self._ledger.expected(time + self._delay + self._job.limit)
            for rival in [it for it in trial.beside if it.end <= time and it.end < math.inf]:
                yield from trial.keep_clear_of(rival, False)
            while self._coming and self._coming[0].begins_before(end):
                rival = self._coming.popleft()
                if rival.overlaps_in_time(time, end):
                    yield from trial.keep_clear_of(rival)
        if moment.job in self._vacated:
            yield from trial.vacate(self._vacated.pop(moment.job))
        elif moment.job in self._ledger.jobs:
            yield from trial.remove(self._ledger.jobs[moment.job])
        if self._meter.spend(2 + len(trial.beside) // 8):
            yield

    def _try(self) -> Steps[Placement | None]:
        trial = self._trial
        placement = None
        if spare := trial.spare_idle_nodes():
            placement = yield from trial.place(
                trial.target._replace(ranks=trial.target.ranks - spare)
            )
        placement = placement or (yield from trial.place(trial.target))
        if placement is None:
            self._failures += 1
            if self._failures > _MAX_FAILURES:
                trial.tally = Tally.GIVEN_UP
            elif trial.tally is Tally.BY_COUNT:
                yield from trial.count_exactly(self._job.feasible.fewest_on_a_node)
        return placement

    def _claim(self, promise: Promise, placement: Placement) -> Steps[None]:
        for block, positions, grant in placement.holdings:
            if not grant.extras:
                promise.claims.put(block, positions, grant)
            for shard, nodes in self._trial.usable(block, positions) if grant.extras else ():
                for same, seen in self._trial.seen(shard, nodes):
                    promise.claims.put(block, same, marks.with_shared_amounts(grant, seen))
                    self._meter.spend(4)
            if self._meter.spend(4):
                yield
        promise.ranks = promise.reach = promise.claims.ranks
        for kind, amount in placement.pools:
            promise.pools[kind] = self._trial.pool_in_use(kind) + amount
