"""Run the cluster forward in time for one blocked job.

Running jobs are ended one at a time, in the order of their limits, until the real matcher
places the job. Jobs without a limit end last, oldest first, so even behind them a job holds
particular cores and cannot be starved. Nodes that an advance reservation closes to it at that
time are left out.

A tally of each node's room keeps the matcher from being asked before it could succeed. The tally
is by count at first, and exact once the matcher has failed. If that takes too long, the matcher
is asked at ever longer strides, and the start that it finds may not be the earliest.
"""

from __future__ import annotations

import enum
import heapq
import itertools
import math
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence

from fluxsched_py.engine.backfill.promise import Promise, load_with_claims, pool_in_use
from fluxsched_py.engine.calendar.calendar import Calendar
from fluxsched_py.engine.calendar.closures import Closures
from fluxsched_py.engine.matching import counting
from fluxsched_py.engine.matching.matcher import Matcher
from fluxsched_py.engine.matching.network.tally import NetworkTally
from fluxsched_py.engine.matching.placement import Placement
from fluxsched_py.engine.model.load import IDLE, Load, add, combine, subtract
from fluxsched_py.engine.model.node_type import NodeType
from fluxsched_py.engine.model.ranks import RankSet
from fluxsched_py.engine.model.work import WorkMeter
from fluxsched_py.engine.pending.queue import PendingJob
from fluxsched_py.engine.state.cluster import Cluster
from fluxsched_py.engine.state.index import Node
from fluxsched_py.engine.state.ledger import ExpectedEnd, Ledger, ranks_held
from fluxsched_py.engine.state.view import View
from fluxsched_py.steps import Steps

_FEW_NODES = 64
_MAX_EXACT_ROOMS = 4096
_MAX_FAILURES = 24
_MAX_OPENINGS = 2048
_NO_JOB = -1


class _Tally(enum.Enum):
    BY_COUNT = enum.auto()
    EXACT = enum.auto()
    GIVEN_UP = enum.auto()


class _FutureNode:
    """A node as the forecast has come to see it."""

    __slots__ = ("claimants", "load", "node", "node_type", "seen")

    def __init__(self, node: Node, node_type: NodeType) -> None:
        self.node, self.node_type = node, node_type
        self.load = node.load  # of the jobs that still run
        self.claimants: list[Promise] = []  # that the job would run beside
        self.seen = node.load  # with their claims on top


class Forecast:
    """It changes nothing but itself, and serves for one question."""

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
        self._eligible = job.feasible.eligible_ranks
        self._target = job.feasible.least_target  # without the nodes that are closed
        self._closed = 0  # those, as a bitset of `rlite`
        self._closures: Closures | None = None
        if calendar or job.stay.reservation:
            self._closures = Closures(calendar, job.stay, self._eligible, delay, meter)
        self._fewest = job.feasible.fewest_on_a_node
        self._counter = self._target.counter()
        self._nodes: dict[int, _FutureNode | None] = {}  # None if the job cannot use it
        self._pools = dict(ledger.pools_in_use)
        self._coming: deque[Promise] = deque()  # rivals that begin after the job would end
        self._beside: list[Promise] = []  # rivals that it would run beside
        self._view = View(ledger.view.index)
        self._unshown: dict[int, _FutureNode] = {}  # changed since the view was last used
        self._tally = _Tally.BY_COUNT
        self._rooms: counting.Rooms = Counter()
        self._room = 0  # their total
        self._network: NetworkTally
        self._exact_rooms = self._failures = 0

    def promise(self, rivals: Sequence[Promise], now: float) -> Steps[Promise]:
        """The first moment at which the job fits beside some other promises."""
        promise = Promise(self._job, self._delay)
        promise.had_rivals = bool(rivals)
        self._coming.extend(sorted(rivals, key=lambda rival: rival.start))
        yield from self._count_afresh(self._ledger.view)
        moments = self._moments(rivals)
        if self._closures:
            yield from self._closures.begin(now)
            promise.had_rivals |= bool(self._closures.closed)
            moments = self._with_openings(moments, self._closures, now)
        placement, stride = None, 1
        skipped: list[ExpectedEnd] = []
        for moment in moments:
            yield from self._advance(moment, max(now, moment.time))
            if self._closures:
                yield from self._follow(self._closures, max(now, moment.time))
                promise.had_rivals |= bool(self._closed)
            if not self._may_fit():
                continue
            skipped.append(moment)
            if len(skipped) >= stride:
                placement = yield from self._try()
                if placement:
                    break
                skipped, stride = [], 2 * stride if self._tally is _Tally.GIVEN_UP else 1
        if skipped and not placement and self._may_fit():
            placement = yield from self._try()
        if placement:
            promise.after, promise.start = moment, moment.time
            yield from self._claim(promise, placement)
        return promise

    def helped_by(self, freed: dict[int, Load], after: ExpectedEnd) -> Steps[bool]:
        """Whether the early return of some loads might let the job start before an end."""
        shape = self._target.request.shape
        by_count = not (shape.picky or self._cluster.config.cores_per_gpu)
        for rank, grant in freed.items():
            future = self._node(rank)
            if future is None:
                continue
            load, node_type = IDLE, future.node_type
            for job in self._ledger.on_rank.get(rank, ()):
                if job.end >= after:
                    load = add(load, job.grants[rank])
            before, room = add(load, grant), self._counter.on_node(node_type, load)
            if by_count:
                if room > self._counter.on_node(node_type, before):
                    return True
                continue
            accepts, request = self._matcher.accepts, self._target.request
            for pieces in range(room, self._fewest - 1, -1):
                if (yield from accepts(node_type, load, request, pieces)) and not (
                    yield from accepts(node_type, before, request, pieces)
                ):
                    return True
        return False

    def _moments(self, rivals: Sequence[Promise]) -> Iterable[ExpectedEnd]:
        ledger, ranks = self._ledger, self._eligible
        ends = ledger.timeline
        if not self._target.request.pools and len(ranks) <= _FEW_NODES:
            ends = sorted({job.end for rank in ranks for job in ledger.on_rank.get(rank, ())})
        theirs = sorted(ExpectedEnd(r.end, r.job.id) for r in rivals if r.end < math.inf)
        return heapq.merge(ends, theirs) if theirs else ends

    def _with_openings(
        self, moments: Iterable[ExpectedEnd], closures: Closures, now: float
    ) -> Iterator[ExpectedEnd]:
        """Also the times at which the calendar opens nodes. Each is known once it is next."""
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
            ranks = self._eligible - RankSet.from_bits(self._closed)
            self._target = self._target._replace(ranks=ranks)
            yield from self._show()
            yield from self._count_afresh(self._view)

    def _count_afresh(self, view: View) -> Steps[None]:
        if self._tally is _Tally.EXACT:
            self._tally = _Tally.BY_COUNT
        self._set_rooms((yield from self._matcher.rooms(view, self._target)))
        self._network = NetworkTally(self._cluster.fabric, self._target, self._meter)
        yield from self._network.begin(view)

    def _node(self, rank: int) -> _FutureNode | None:
        if rank not in self._nodes:
            node = self._ledger.view.index.find(rank) if rank in self._eligible else None
            node_type = node and node.up and self._cluster.usable.of_rank[rank]
            self._nodes[rank] = _FutureNode(node, node_type) if node and node_type else None
        return self._nodes[rank]

    def _advance(self, moment: ExpectedEnd, time: float) -> Steps[None]:
        """End one job, and let the rivals come and go that a start at this time would meet."""
        if self._coming or self._beside:
            end = self._ledger.expected(time + self._delay + self._job.duration)
            for rival in [r for r in self._beside if r.end <= time and r.end < math.inf]:
                self._beside.remove(rival)
                yield from self._recount(rival, beside=False)
            while self._coming and self._coming[0].begins_before(end):
                rival = self._coming.popleft()
                if rival.overlaps_in_time(time, end):
                    self._beside.append(rival)
                    yield from self._recount(rival, beside=True)
        ended = self._ledger.jobs.get(moment.job)
        if ended:
            for kind, amount in ended.pools:
                self._pools[kind] -= amount
            for rank, grant in ended.grants.items():
                future = self._node(rank)
                if future:
                    future.load = subtract(future.load, grant)
                    yield from self._update(rank, future)
                elif self._meter.spend(1):
                    yield
        if self._meter.spend(2 + len(self._beside) // 8):
            yield

    def _recount(self, rival: Promise, beside: bool) -> Steps[None]:
        for rank in rival.claims:
            future = self._node(rank)
            if future is None:
                continue
            if beside:
                future.claimants.append(rival)
            else:
                future.claimants.remove(rival)
            yield from self._update(rank, future)

    def _update(self, rank: int, future: _FutureNode) -> Steps[None]:
        old, new = future.seen, load_with_claims(future.load, rank, future.claimants)
        if self._meter.spend(5):
            yield
        if new == old:
            return
        future.seen, self._unshown[rank] = new, future
        if self._closed and rank not in self._target.ranks:
            return
        node_type, counter = future.node_type, self._counter
        before, after = counter.on_node(node_type, old), counter.on_node(node_type, new)
        self._network.add(rank, after - before)
        if self._tally is _Tally.EXACT and max(before, after) >= self._fewest:
            before = yield from self._matcher.exact_room(node_type, old, self._target, self._fewest)
            after = yield from self._matcher.exact_room(node_type, new, self._target, self._fewest)
            self._exact_rooms += 1
            if self._exact_rooms > _MAX_EXACT_ROOMS:
                self._tally = _Tally.GIVEN_UP
        elif self._tally is _Tally.EXACT:
            return
        self._rooms[before] -= 1
        self._rooms[after] += 1
        self._room += after - before

    def _set_rooms(self, rooms: counting.Rooms) -> None:
        self._rooms, self._room = rooms, counting.total(rooms)

    def _may_fit(self) -> bool:
        request, most_nodes = self._target.request, self._target.most_nodes
        if self._tally is not _Tally.GIVEN_UP:
            room = self._room
            if most_nodes and room >= request.needed:
                room = counting.on_roomiest(self._rooms, most_nodes)
            if room < request.needed:
                return False
        if not self._network.may_fit():
            return False
        totals = self._cluster.catalog.pools
        return all(
            pool_in_use(kind, self._pools, self._beside) + amount <= totals[kind]
            for kind, amount in request.pools
        )

    def _show(self) -> Steps[None]:
        counter = self._counter
        loads = (
            (future.node, future.seen if counter.on_node(future.node_type, future.seen) else None)
            for future in self._unshown.values()
        )
        yield from self._view.overlay(loads, self._meter)
        self._unshown = {}

    def _try(self) -> Steps[Placement | None]:
        yield from self._show()
        target = self._target
        placement = yield from self._matcher.place(self._view, target)
        if placement:
            return placement
        self._failures += 1
        if self._failures > _MAX_FAILURES:
            self._tally = _Tally.GIVEN_UP
        elif self._tally is _Tally.BY_COUNT:
            self._tally = _Tally.EXACT
            if self._fewest == target.request.needed:  # any node with room would have served
                self._set_rooms(Counter())
            else:
                rooms = yield from self._matcher.exact_rooms(self._view, target, self._fewest)
                self._set_rooms(rooms)
        return None

    def _claim(self, promise: Promise, placement: Placement) -> Steps[None]:
        for part in placement.parts:
            grant, ranks = part.allocation.grant, part.ranks
            promise.claims.update(dict.fromkeys(ranks, grant))
            if grant.extras:
                keys = dict(grant.extras).keys()
                for rank in ranks:
                    future = self._node(rank)
                    assert future
                    others = frozenset((key, n) for key, n in future.seen.extras if key in keys)
                    promise.claims[rank] = grant._replace(extras=combine(others, grant.extras))
            if self._meter.spend(2 + len(ranks) * (1 + len(grant.extras))):
                yield
        promise.ranks = ranks_held(placement.holdings)
        for kind, amount in placement.pools:
            promise.pools[kind] = pool_in_use(kind, self._pools, self._beside) + amount
