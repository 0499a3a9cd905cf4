"""Find the next job that a pass must visit.

The cursor goes through a lane in order, but stops at few jobs: the first of each class that is new
or might use what came free, those that the pass asks for, and those that deserve a promise.
"""

from __future__ import annotations

import enum
import functools
import heapq
from typing import NamedTuple

from fluxsched_py.engine.backfill.book import PromiseBook
from fluxsched_py.engine.model.ranks import NO_RANKS, RankSet
from fluxsched_py.engine.pending.jobs import JobClass, PendingJob
from fluxsched_py.engine.situation import Situation
from fluxsched_py.steps import Steps

VISIT_WORK = 6
_MAX_PARTITIONS = 64  # how many disjoint sets of nodes get promises of their own


class Purpose(enum.IntEnum):
    """The visits that one job may get, in their order."""

    JUDGE = 0
    WAKE = 1  # look for a sleeper to wake, from this one on
    WAKE_SHORT = 2  # wake a sleeper for this job, which is shorter than those before it
    TRY = 3
    PROMISE = 4


class Visit(NamedTuple):
    """One stop of the cursor. Visits sort in the order in which they are made."""

    order_key: int
    purpose: Purpose
    job: PendingJob


class Coverage:
    """For how many blocked jobs each node is wanted, so far in one pass.

    A job deserves a promise if it could use a node that is wanted by fewer than its depth.
    """

    def __init__(self, ranks: RankSet, depth: int) -> None:
        self._depth = depth  # the greatest of any job
        self._open = {0: ranks}  # the ranks under that depth, by their number of jobs

    def __bool__(self) -> bool:
        return bool(self._open)

    def is_open_to(self, depth: int, ranks: RankSet) -> bool:
        """Whether any of these ranks is wanted by fewer than so many jobs."""
        if depth >= self._depth:
            return any(map(ranks.overlaps, self._open.values()))
        return any([jobs < depth and ranks.overlaps(cell) for jobs, cell in self._open.items()])

    def cover(self, ranks: RankSet) -> None:
        """Count one more job that wants these ranks."""
        cells = self._open
        for jobs in sorted(cells, reverse=True):
            if jobs + 1 < self._depth and cells[jobs].overlaps(ranks):
                cells[jobs + 1] = cells.get(jobs + 1, NO_RANKS) | cells[jobs] & ranks
            cells[jobs] -= ranks
            if not cells[jobs]:
                del cells[jobs]

    def close(self) -> None:
        """Let no further job deserve a promise."""
        self._open.clear()


class Cursor:
    """A pass's position in one lane. It never goes back."""

    def __init__(self, situation: Situation, book: PromiseBook) -> None:
        self._situation, self._book, self._lines = situation, book, book.lines
        policies = self._lines.by_policy
        depth = max([policy.depth for policy in policies], default=1)
        self.all_backfill = all([policy.backfills for policy in policies])
        self.most_promises = max(depth, _MAX_PARTITIONS)  # that get a forecast
        self.coverage = Coverage(situation.cluster.available, depth)
        self.confirmed = 0  # the book's first so many promises are this pass's
        self._is_plain = depth == 1 and self.all_backfill
        self._by_policy = [
            (lines, policy.backfills, functools.partial(self.coverage.is_open_to, policy.depth))
            for policy, lines in policies.items()
        ]
        self._last: Visit | None = None
        self._follow_ups: list[Visit] = []  # a heap, of jobs that are not first in their class
        self._bookmarks: list[Visit] = []  # a heap, of how far each line of sleepers is searched

    def peek(self) -> Steps[Visit | None]:
        """The next visit. Promises that need none are confirmed on the way."""
        meter, visits = self._situation.meter, self._follow_ups[:1] + self._bookmarks[:1]
        job_class = self._lines.unjudged.first()
        if job_class:
            visits.append(Visit(job_class.head_key, Purpose.JUDGE, job_class.head))
        start = self._from(Purpose.TRY)
        for lines, backfills, is_open in self._by_policy:
            if backfills:
                job_class = lines.awake.first_from(start)
            else:
                job_class = yield from lines.awake.find(is_open, start, None, meter)
            if job_class:
                visits.append(Visit(job_class.head_key, Purpose.TRY, job_class.head))
        first = min(visits) if visits else None
        start = self._from(Purpose.PROMISE)
        while self.coverage:
            job_class, stop = None, first.order_key if first else None
            for lines, _, is_open in self._by_policy:
                found = yield from lines.in_turn.find(is_open, start, stop, meter)
                if found:
                    job_class, stop = found, found.head_key
            if job_class is None:
                break
            visit = Visit(job_class.head_key, Purpose.PROMISE, job_class.head)
            if not self._needs_no_visit(visit.job):
                return visit
            self.confirm(job_class)
            self._last, start = visit, visit.order_key + 1
            meter.spend(VISIT_WORK)
        return first

    def _from(self, purpose: Purpose) -> int:
        """The first order key that may still get a visit with this purpose."""
        last = self._last
        if last is None:
            return 0
        return last.order_key if purpose > last.purpose else last.order_key + 1

    def _needs_no_visit(self, job: PendingJob) -> bool:
        """The usual case under easy: the job's promise is the book's next, and as good as ever."""
        promises = self._book.in_order
        return (
            self._is_plain
            and not (self._situation.cluster.config.queue_depth or job.job_class.member)
            and len(promises) > self.confirmed
            and promises[self.confirmed].job is job
            and self._book.is_settled(promises[self.confirmed], self._situation.now)
        )

    def move_to(self, visit: Visit) -> None:
        """Go on to the visit that `peek` has given."""
        self._last = visit
        for heap in (self._follow_ups, self._bookmarks):
            if heap and heap[0] is visit:
                heapq.heappop(heap)

    def follow_up(self, job: PendingJob, purpose: Purpose) -> None:
        """Stop at a later job too, which is not the first of its class."""
        heapq.heappush(self._follow_ups, Visit(job.order_key, purpose, job))

    def bookmark(self, sleeper: JobClass | None) -> None:
        """Go on with the search of a line of sleepers when this one's turn comes."""
        if sleeper:
            heapq.heappush(self._bookmarks, Visit(sleeper.head_key, Purpose.WAKE, sleeper.head))

    def search_sleepers(self) -> bool:
        """Search all sleepers again, from here on. Returns whether some lie behind the cursor."""
        self._bookmarks, start, has_passed = [], self._from(Purpose.WAKE), False
        for line in self._lines.asleep.values():
            job_class = line.first_from(start)
            has_passed |= job_class is not line.first()
            self.bookmark(job_class)
        return has_passed

    def confirm(self, job_class: JobClass | None) -> None:
        """Count the book's next promise as this pass's. With its class, it covers their nodes."""
        self.confirmed += 1
        if job_class:
            self.coverage.cover(job_class.eligible_ranks)
            if self.all_backfill and self.confirmed >= self.most_promises:
                self.coverage.close()

    def stop_trying(self) -> None:
        """Let no further job be tried or get a promise."""
        self._by_policy, self._follow_ups = [], []
        self.coverage.close()
