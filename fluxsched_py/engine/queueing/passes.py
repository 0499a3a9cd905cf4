"""One pass over the queue: start what may start, and reserve for what may not.

Jobs are visited in priority order, but only a few of each group: the first, those that get a
reservation, and the first that is short enough to pass the reservations that stopped another.
The reservations of the last pass are kept unless something that they rest on has changed.
"""

from __future__ import annotations

import heapq
import math
import operator
from collections.abc import Callable

from fluxsched_py.engine.matching.matcher import Placement
from fluxsched_py.engine.queueing.forecast import Forecast, Reservation
from fluxsched_py.engine.queueing.queue import Group, Job
from fluxsched_py.engine.queueing.reservations import ReservationBook
from fluxsched_py.engine.state.index import Ranks, overlap, unite

MAX_PARTITIONS = 64  # how many disjoint sets of nodes get reservations of their own
_FOREVER = 1e308  # any job with a limit ends by then
_NEVER = -math.inf
_BY_KEY = operator.attrgetter("key")


class Pass:
    """The state of one pass."""

    def __init__(
        self,
        book: ReservationBook,
        now: float,
        start: Callable[[Job, Placement, list[Reservation]], None],
    ) -> None:
        self.book, self.now, self.start = book, now, start
        config = book.cluster.config
        self.fcfs, self.queue_depth = config.queue_policy == "fcfs", config.queue_depth
        self.depth = config.reservation_depth if config.queue_policy == "conservative" else 1
        self.made: list[Reservation] = []
        self.covered: Ranks | None = {}  # the nodes that blocked jobs so far could use
        self.closed = False  # no further job can get a reservation
        self.blocked = 0
        self.planned: dict[Group, int] = {}
        # For each group that is being tried: only a job that ends by then may yet start.
        self.deadline: dict[Group, float] = {}
        # For each group that was put off, the opening that this was decided for.
        self.put_off: dict[Group, int] = {}

    def run(self, limit: float) -> bool:
        """Go on until the work counter passes `limit`. Returns whether the pass is complete."""
        book = self.book
        opening, tally = book.opening, book.placers.tally
        opening.remeasure()
        groups = [g for g in book.queue.groups.values() if g.jobs and g.verdict.runnable]
        heap = [(g.key, g.jobs[g.key]) for g in sorted(groups, key=_BY_KEY)]
        while heap:
            if tally.work > limit:
                return False
            job = heapq.heappop(heap)[1]
            group, was_closed = job.group, self.closed
            if 0 < self.queue_depth < self.blocked or (
                self.fcfs and overlap(self.covered, group.verdict.reach)
            ):
                group.awake = True
                self._cover(group)
                continue
            book.matching = group
            following = self._visit(job, group)
            book.matching = None
            if self.closed and not was_closed:
                self._drop_others()
                heap = [e for e in heap if self._worth_a_try(e[1].group)]
                heapq.heapify(heap)
            if following:
                heapq.heappush(heap, (following.key, following))
        self._drop_others()
        # A dropped reservation, or guarded cores that a start released, may help those put off.
        if min(self.put_off.values(), default=opening.serial) < opening.serial:
            return False
        opening.close()
        return True

    def _worth_a_try(self, group: Group) -> bool:
        opening = self.book.opening
        if group.awake or group in self.deadline or opening.admits(group):
            return True
        self.put_off[group] = opening.serial
        return False

    def _limit(self, group: Group, deadline: float) -> None:
        self.deadline[group] = deadline
        if deadline < math.inf:
            self.put_off[group] = self.book.opening.serial

    def _drop_others(self) -> None:
        plan, kept = self.book.plan, {r.job.id: r for r in self.made}
        for jobid in [jobid for jobid in plan if jobid not in kept]:
            self.book.drop(jobid)
        self.book.plan = kept

    def _first_deadline(self, group: Group) -> float:
        opening = self.book.opening
        if group.awake:
            return math.inf
        if not opening.admits(group):
            return _NEVER
        if self.made and not opening.admits(group, self.made):
            return min(_FOREVER, max([r.start for r in self.made]))
        return math.inf

    def _visit(self, job: Job, group: Group) -> Job | None:
        """Deal with one job, and return the next of its group that deserves a visit."""
        book, verdict = self.book, group.verdict
        assert verdict.request
        if group not in self.deadline:
            self._limit(group, self._first_deadline(group))
        end, planned = self.now + job.duration, self.planned.get(group, 0)
        placement = None
        if end <= self.deadline[group]:
            ahead = [r for r in self.made if r.concerns(verdict.reach, verdict.request)]
            beside = [r for r in ahead if r.hindered_by(self.now, end)]
            placement = book.place(group, beside)
            if placement:
                book.drop(job.id)
                self.start(job, placement, beside + [r for r in ahead if r not in beside])
            else:
                latest = max([r.start for r in beside], default=_NEVER)
                self._limit(group, min(latest, _FOREVER))
        if not placement:
            self.blocked += 1
            if planned >= 0 and self._deserves_reservation(group):
                self._reserve(job)
                planned = self.planned[group] = planned + 1
            else:
                planned = self.planned[group] = -1
            self._cover(group)
            if self.fcfs:
                self.deadline[group] = _NEVER
        following = None
        if planned >= 0 and (not planned or self._deserves_reservation(group)):
            following = next(iter(group.first(planned + 1)[planned:]), None)
        following = following or group.first_ending_by(self.now, self.deadline[group])
        if following is None:
            group.awake, group.tried = False, self.put_off.get(group, -1)
        return following

    def _cover(self, group: Group) -> None:
        if self.covered is not None and (self.fcfs or self.planned.get(group, 0) > 0):
            if group.verdict.reach is None:
                self.covered = None
            else:
                unite(self.covered, group.verdict.reach)

    def _deserves_reservation(self, group: Group) -> bool:
        """The first few blocked jobs do, and so does the first that could use other nodes."""
        if self.closed:
            return False
        reach, covered = group.verdict.reach, self.covered
        if covered is not None and (
            reach is None or any([nodes & ~covered.get(b, 0) for b, nodes in reach.items()])
        ):
            return True
        return sum([overlap(r.reach, reach) for r in self.made]) < self.depth

    def _reserve(self, job: Job) -> None:
        book, verdict = self.book, job.group.verdict
        assert verdict.request
        earlier = tuple([r for r in self.made if r.concerns(verdict.reach, verdict.request)])
        reservation = book.plan.get(job.id)
        if reservation is None or reservation.stale or reservation.earlier != earlier:
            forecast = Forecast(job, book.cluster, book.ledger, book.placers)
            old, reservation = reservation, forecast.reserve(earlier, self.now)
            book.placers.tally.work += forecast.steps
            if old and (old.start, old.claims, old.pools) == (
                reservation.start, reservation.claims, reservation.pools
            ):  # fmt: skip
                old.moment, old.earlier, old.stale = reservation.moment, earlier, False
                reservation = old
            else:
                book.drop(job.id)
                book.plan[job.id] = reservation
        self.made.append(reservation)
        everywhere = sum([r.reach is None for r in self.made])
        self.closed = everywhere >= self.depth or len(self.made) >= max(self.depth, MAX_PARTITIONS)
