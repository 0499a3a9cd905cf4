"""Look for a way to start one job, beside what it must keep clear of. Nothing here commits."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import TypeVar

from fluxsched_py.engine.backfill.book import Obstacles
from fluxsched_py.engine.backfill.takeovers import Takeover
from fluxsched_py.engine.matching import counting
from fluxsched_py.engine.matching.feasibility import Feasible
from fluxsched_py.engine.matching.placement import Placement
from fluxsched_py.engine.pending.jobs import JobClass, PendingJob
from fluxsched_py.engine.serving import victims
from fluxsched_py.engine.serving.actions import StartNow, TakeOver
from fluxsched_py.engine.situation import Situation
from fluxsched_py.steps import Steps

T = TypeVar("T")
_MAX_GAPS_TRIED = 4


def to_start(
    situation: Situation, job: PendingJob
) -> Steps[tuple[Obstacles, StartNow | TakeOver | None]]:
    """How a job could start, on what is free or else by preempting, and what was in its way."""
    obstacles, placement = yield from _attempt(situation, job, 0.0, _place)
    if placement:
        start = StartNow(job, placement, obstacles)
        return obstacles, (
            yield from _longest(situation, start)
        ) if job.duration < job.limit else start
    delay = situation.book_of(job).delay
    if obstacles.behind or not (delay and situation.occupancy.ripe):
        return obstacles, None
    obstacles, choice = yield from _attempt(situation, job, delay, victims.choose)
    return obstacles, choice and TakeOver(job, choice, obstacles)


def _longest(situation: Situation, start: StartNow) -> Steps[StartNow]:
    """Move a job with `topo.min-time` to where it has its whole limit, or else the longest gap."""
    job, book, now = start.job, situation.book_of(start.job), situation.now
    longer = copy.copy(job)
    longer.duration = job.limit
    obstacles, placement = yield from _attempt(situation, longer, 0.0, _place)
    if placement:
        return StartNow(job, placement, obstacles, job.limit)
    for _ in range(_MAX_GAPS_TRIED):
        shorter = book.deadline(longer, obstacles, now) - now
        if not job.duration < shorter < longer.duration:
            break
        longer.duration = shorter
        obstacles, placement = yield from _attempt(situation, longer, 0.0, _place)
        if placement:
            return StartNow(job, placement, obstacles, shorter - (situation.now - now))
    return start


def _attempt(
    situation: Situation,
    job: PendingJob,
    delay: float,
    how: Callable[[Situation, PendingJob, Obstacles], Steps[T | None]],
) -> Steps[tuple[Obstacles, T | None]]:
    """The clock moves during pauses, so the job may come to run into something further."""
    book, began = situation.book_of(job), situation.now
    obstacles = book.obstacles(job, began, delay)
    found = yield from how(situation, job, obstacles)
    while found and began != situation.now:
        before, began = obstacles, situation.now
        obstacles = book.obstacles(job, began, delay)
        if obstacles != before:
            found = yield from how(situation, job, obstacles)
    return obstacles, found


def _place(situation: Situation, job: PendingJob, obstacles: Obstacles) -> Steps[Placement | None]:
    book = situation.book_of(job)
    if situation.calendar or book.lane.yields_to:
        return book.place_safely(job, obstacles, situation.now)
    return book.place(job, obstacles)


class Openings:
    """Finds places that have come free for jobs that are waiting for their victims.

    It serves for one look at all such jobs, and remembers the classes for which nothing is left.
    """

    def __init__(self, situation: Situation) -> None:
        self._situation = situation
        self._without_room: set[JobClass] = set()

    def find(self, takeover: Takeover) -> Steps[StartNow | None]:
        """Where a job could start now. What is free of its own placement counts too."""
        situation = self._situation
        if situation.meter.spend(2):
            yield
        if not (yield from self._is_worth_a_try(takeover)):
            return None
        with situation.present.without(takeover):
            obstacles, placement = yield from _attempt(situation, takeover.job, 0.0, _place)
        return placement and StartNow(takeover.job, placement, obstacles)

    def _is_worth_a_try(self, takeover: Takeover) -> Steps[bool]:
        situation, job_class = self._situation, takeover.job.job_class
        freed, verdict = situation.book_of(takeover.job).freed, job_class.verdict
        if not isinstance(verdict, Feasible):
            return False
        if freed.ranks.overlaps(takeover.ranks) or (freed.pools and verdict.request.pools):
            return True
        if job_class in self._without_room:
            return False
        target = verdict.least_target._replace(ranks=verdict.eligible_ranks & freed.ranks)
        view = yield from situation.present.beside(())
        if counting.total((yield from situation.matcher.rooms(view, target))):
            return True
        self._without_room.add(job_class)
        return False
