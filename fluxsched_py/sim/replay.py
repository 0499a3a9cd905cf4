"""Replay a workload through the real engine. Runtimes do not depend on placement.

A job that is preempted is not submitted again, as in Flux. It uses all of its grace, unless it is
on record as having left sooner.
"""

from __future__ import annotations

import heapq
import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

from fluxsched_py.config import Config
from fluxsched_py.engine import REPEATS, Decision, Deny, Engine, Fault, Preempt, Start
from fluxsched_py.sim import surplus
from fluxsched_py.sim.metrics import Metrics
from fluxsched_py.sim.scenario import Scenario
from fluxsched_py.sim.timetable import Timetable
from fluxsched_py.sim.workload import Job, Surplus

_PROGRESS_EVERY = 256
# A job that an idle cluster keeps waiting through all its repeating reservations never starts.
_PATIENCE = 2 * max(REPEATS.values())

Progress = Callable[[int], None]  # is told now and then how many more jobs have started


class _End(NamedTuple):
    """The end of a job's tasks, or of the overhead after them."""

    time: float
    job: int
    overhead: float  # that is still to come


def under(config: Config, scenario: Scenario, progress: Progress = lambda _: None) -> Metrics:
    """Replay a scenario under one policy."""
    inventory = scenario.cluster.inventory(config)
    inventory.owner = scenario.owner
    engine = Engine(inventory, annotate=False)
    timetable = Timetable(engine, inventory, scenario.outages, scenario.bookings)
    return _Replay(engine, scenario.jobs, progress, timetable, scenario.users).run()


def replay(engine: Engine, jobs: list[Job], progress: Progress = lambda _: None) -> Metrics:
    """Replay jobs on an engine whose cluster does not change."""
    return _Replay(engine, jobs, progress, None, {}).run()


class _Replay:
    """One replay under way. Jobs are in order of submission, and their ids count from 1."""

    def __init__(
        self,
        engine: Engine,
        jobs: list[Job],
        progress: Progress,
        timetable: Timetable | None,
        users: Mapping[str, int],
    ) -> None:
        self._engine, self._jobs, self._progress = engine, jobs, progress
        self._timetable, self._users = timetable, users
        self._metrics = Metrics(engine, jobs)
        self._now = self._last_event = jobs[0].submit  # the engine's own timers are no events
        self._submitted = self._settled = 0  # the latter have started or been refused
        self._ends: list[_End] = []  # a heap
        self._next_end: dict[int, _End] = {}  # by job; a preemption outdates the one in the heap

    def run(self) -> Metrics:
        """Replay until nothing more can happen."""
        while (following := self._next_time()) < math.inf:
            self._now = max(self._now, following)
            self._metrics.advance(self._now)
            if self._timetable:
                self._timetable.apply(self._now)
            self._end_jobs()
            self._submit_jobs()
            for decision in self._engine.schedule(self._now, math.inf):
                self._carry_out(decision)
        return self._metrics

    def _next_time(self) -> float:
        ends, jobs, timetable = self._ends, self._jobs, self._timetable
        while ends and self._next_end.get(ends[0].job) is not ends[0]:
            heapq.heappop(ends)
        arrival = jobs[self._submitted].submit if self._submitted < len(jobs) else math.inf
        if self._settled == self._submitted and not ends:
            return (
                min(arrival, timetable.next_time) if timetable and arrival < math.inf else arrival
            )
        event = min(arrival, ends[0].time if ends else math.inf)
        timer = self._engine.next_time()
        if timetable:
            event = min(event, timetable.next_time)
            if not ends and timer > max(self._last_event, timetable.settles_at) + _PATIENCE:
                timer = math.inf
        if event <= timer:
            self._last_event = event
        return min(event, timer)

    def _end_jobs(self) -> None:
        ends = self._ends
        while ends and ends[0].time <= self._now:
            end = heapq.heappop(ends)
            if self._next_end.get(end.job) is not end:
                continue
            if end.overhead:
                self._engine.job_over(end.job)
                self._expect(_End(self._now + end.overhead, end.job, 0))
            else:
                del self._next_end[end.job]
                self._engine.free(end.job)

    def _expect(self, end: _End) -> None:
        self._next_end[end.job] = end
        heapq.heappush(self._ends, end)

    def _submit_jobs(self) -> None:
        jobs = self._jobs
        while self._submitted < len(jobs) and jobs[self._submitted].submit <= self._now:
            job, self._submitted = jobs[self._submitted], self._submitted + 1
            user = self._users.get(job.user, 0)
            self._engine.submit(
                self._submitted, job.ask, job.limit, job.priority, job.submit, user, ticket=job
            )

    def _carry_out(self, decision: Decision) -> None:
        if isinstance(decision, Start):
            job, returned = decision.ticket, Surplus()
            if any(job.surplus):
                returned = surplus.take_back(self._engine, decision, job.surplus)
            runtime = _runtime(job, decision)
            self._expect(_End(self._now + runtime, decision.job, job.overhead))
            self._metrics.started(job, decision, runtime, returned)
            self._settle()
        elif isinstance(decision, Deny):
            self._metrics.refused.append(decision.reason)
            self._settle()
        elif isinstance(decision, Preempt):
            self._preempt(decision)
        elif isinstance(decision, Fault):
            raise decision.error

    def _preempt(self, decision: Preempt) -> None:
        job = self._jobs[decision.job - 1]
        after = 0.0 if decision.final else job.recorded and job.recorded.left_after
        if after is not None and self._metrics.preempted(decision.job, self._now + after):
            self._expect(_End(self._now + after, decision.job, job.overhead))

    def _settle(self) -> None:
        self._settled += 1
        if self._settled % _PROGRESS_EVERY == 0:
            self._progress(_PROGRESS_EVERY)


def _runtime(job: Job, start: Start) -> float:
    """How long a job runs.

    It is ended when it expires, unless it is on record as having run past its own limit.
    """
    runtime = job.runtime if job.would_run is None else job.would_run
    if not start.expiration or start.expiration == start.time + job.limit:
        return runtime if job.recorded else min(runtime, job.limit or math.inf)
    return min(runtime, start.expiration - start.time)
