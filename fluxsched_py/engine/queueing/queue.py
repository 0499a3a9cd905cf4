"""Pending jobs, grouped by what they ask for, so that a pass looks at groups and not at jobs."""

from __future__ import annotations

import bisect
import heapq
import math

from fluxsched_py.engine.matching.feasibility import Verdict
from fluxsched_py.engine.model.request import Ask

MAX_PRIORITY = (1 << 32) - 1
_MAX_LANES_SEARCHED = 256


class Job:
    """A pending job."""

    __slots__ = ("duration", "group", "id", "key", "note", "priority", "submitted", "user")

    def __init__(
        self, jobid: int, duration: float, priority: int, submitted: float, user: int, group: Group
    ) -> None:
        self.id, self.submitted, self.user, self.group = jobid, submitted, user, group
        self.duration = duration or math.inf
        self.priority = priority
        self.key = 0  # its place in the queue, lower first; set by its group
        self.note: object = None  # what its user was last told


class Group:
    """Jobs that differ only in priority and duration.

    One heap orders them all, and one *lane* for each duration finds the first job that is
    short enough to backfill. A job that leaves stays in the heaps until it reaches the top.
    """

    def __init__(self, ask: Ask, insists: bool) -> None:
        self.ask, self.insists = ask, insists
        self.jobs: dict[int, Job] = {}  # by key
        self.members = 0  # held jobs included
        self.key = 0  # that of its first job
        self._order: list[int] = []
        self._lanes: dict[float, list[int]] = {}
        self._durations: list[float] = []
        self._stale = 0
        self.revision = 0  # changes whenever its jobs do
        # Filled in by the engine whenever the cluster or the config changes.
        self.epoch = -1
        self.verdict = Verdict(None)
        self.need = (0, 0)  # the cores and GPUs that a node must have free to be of use
        self.awake = True  # worth a try, whatever came free
        self.tried = -1  # the last opening that it was tried for

    def add(self, job: Job) -> None:
        """Queue a job at its priority."""
        key = job.key = (MAX_PRIORITY - job.priority) << 64 | job.id
        if not self.jobs or key < self.key:
            self.key = key
        self.jobs[key] = job
        heapq.heappush(self._order, key)
        if job.duration not in self._lanes:
            self._lanes[job.duration] = []
            bisect.insort(self._durations, job.duration)
        heapq.heappush(self._lanes[job.duration], key)
        self.awake = True
        self.revision += 1

    def remove(self, job: Job) -> None:
        """Take a queued job out."""
        jobs, order, lane = self.jobs, self._order, self._lanes[job.duration]
        del jobs[job.key]
        self._stale += 2
        self.revision += 1
        for heap in (order, lane):
            while heap and heap[0] not in jobs:
                heapq.heappop(heap)
                self._stale -= 1
        if not lane:
            del self._lanes[job.duration]
            del self._durations[bisect.bisect_left(self._durations, job.duration)]
        if order:
            self.key = order[0]
        if self._stale > 64 + 4 * len(jobs):
            self._stale = 0
            for heap in (order, *self._lanes.values()):
                heap[:] = sorted({key for key in heap if key in jobs})

    def first(self, how_many: int) -> list[Job]:
        """The first jobs, in order."""
        order = self._order
        found: list[Job] = []
        frontier = [(order[0], 0)] if order else []
        previous = None
        while frontier and len(found) < how_many:
            key, at = heapq.heappop(frontier)
            if key in self.jobs and key != previous:
                found.append(self.jobs[key])
            previous = key
            for child in range(2 * at + 1, min(2 * at + 3, len(order))):
                heapq.heappush(frontier, (order[child], child))
        return found

    def first_ending_by(self, now: float, deadline: float) -> Job | None:
        """The first job that would end by the deadline if it started now."""
        durations = self._durations
        if not durations or now + durations[0] > deadline:
            return None
        if now + durations[-1] <= deadline:
            return self.jobs[self.key]
        short = [d for d in durations[:_MAX_LANES_SEARCHED] if now + d <= deadline]
        return self.jobs[min([self._lanes[d][0] for d in short])]


class Queue:
    """All pending jobs. One whose priority is 0 is held: it is here, but in no heap."""

    def __init__(self) -> None:
        self.jobs: dict[int, Job] = {}
        self.groups: dict[tuple[Ask, bool], Group] = {}

    def group(self, ask: Ask, insists: bool) -> Group:
        """The group for an ask, made if need be."""
        group = self.groups.get((ask, insists))
        if group is None:
            group = self.groups[ask, insists] = Group(ask, insists)
        return group

    def add(self, job: Job) -> None:
        """Queue a job in its group."""
        self.jobs[job.id] = job
        job.group.members += 1
        if job.priority:
            job.group.add(job)

    def remove(self, job: Job) -> None:
        """Take a job out, and its group too if it was the last."""
        group = job.group
        del self.jobs[job.id]
        if job.priority:
            group.remove(job)
        group.members -= 1
        if not group.members:
            del self.groups[group.ask, group.insists]

    def prioritize(self, job: Job, priority: int) -> None:
        """Move a job within its group."""
        if job.priority:
            job.group.remove(job)
        job.priority = priority
        if priority:
            job.group.add(job)
