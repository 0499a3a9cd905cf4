"""Replay a workload through the real engine. Runtimes do not depend on placement.

A job that is preempted uses all of its grace, unless it is on record as having left sooner. One
that is preempted or loses a node is submitted again if it asks for that, once it has given back
all that it held. It then has the work left that it had not saved.
"""

from __future__ import annotations

import heapq
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from fluxsched_py.config import Config
from fluxsched_py.engine import (
    REPEATS,
    Decision,
    Deny,
    Engine,
    Extend,
    Fault,
    Preempt,
    Promoted,
    Spare,
    Start,
    Succession,
)
from fluxsched_py.sim import runs, surplus
from fluxsched_py.sim.failures import Exposure
from fluxsched_py.sim.metrics import Metrics
from fluxsched_py.sim.people import People
from fluxsched_py.sim.runs import CUT, FAILED, PREEMPTED, Run
from fluxsched_py.sim.scenario import Scenario
from fluxsched_py.sim.timetable import Outage, Timetable
from fluxsched_py.sim.workload import Job, Surplus, Workload
from rlite import idset

_PROGRESS_EVERY = 256
# A job that an idle cluster keeps waiting through all its repeating reservations never starts.
_PATIENCE = 2 * max(REPEATS.values())
_KEPT_FOR = 1.0  # seconds for which a failed job's nodes await its restart, which comes at once

Progress = Callable[[int], None]  # is told now and then how many jobs have started


class _End(NamedTuple):
    """The end of a job's tasks, or of the overhead after them."""

    time: float
    job: int
    overhead: float  # that is still to come


class _Site(NamedTuple):
    """What a replay knows of its cluster beyond the engine."""

    config: Config
    people: People
    timetable: Timetable | None
    exposure: Exposure


@dataclass
class _Attempt:
    """One submission of a job, and how its run is going."""

    job: Job
    submit: float
    number: int = 0  # of the job's runs before it
    saved: float = 0.0  # the work that those have saved
    succession: Succession | None = None
    rest: float = 0.0  # its limit, where earlier runs have used some of it
    cut_at: float = math.inf  # when its limit ends, while that is less than it asked for
    ranks: int = 0  # worked out only if a failure or a row may need them
    is_warned: bool = False  # its nodes are wanted, so a failure wins it no claim to them
    restarts: bool = False  # it was cut short, and will be submitted again
    keeps_place: bool = False  # in that restart
    lost: int = 0  # the ranks that have failed under it

    @property
    def limit(self) -> float:
        """What it asks for; 0 is none."""
        return self.rest or self.job.limit


def under(
    config: Config,
    scenario: Scenario,
    progress: Progress = lambda _: None,
    with_ranks: bool = False,
) -> Metrics:
    """Replay a scenario under one policy. Runs have their ranks only if that is asked for."""
    inventory = scenario.cluster.inventory(config)
    scenario.people.enrol(inventory)
    engine = Engine(inventory, annotate=False)
    timetable = Timetable(engine, inventory, scenario.outages, scenario.repairs, scenario.bookings)
    site = _Site(config, scenario.people, timetable, Exposure(engine, scenario.outages))
    metrics = Metrics(engine, scenario.jobs, runs.cores_per_gpu(scenario.cluster.resources))
    return _Replay(engine, scenario.jobs, site, metrics, progress, with_ranks).run()


def replay(engine: Engine, jobs: list[Job], progress: Progress = lambda _: None) -> Metrics:
    """Replay jobs on an engine whose cluster does not change, and that has no quotas."""
    site = _Site(Config(), People(Workload(jobs), {}), None, Exposure(engine, ()))
    return _Replay(engine, jobs, site, Metrics(engine, jobs), progress).run()


class _Replay:
    """One replay under way. Jobs are in order of submission, and each one takes the next id."""

    def __init__(
        self,
        engine: Engine,
        jobs: list[Job],
        site: _Site,
        metrics: Metrics,
        progress: Progress,
        with_ranks: bool = False,
    ) -> None:
        self._engine, self._jobs, self._progress = engine, jobs, progress
        self._site, self._metrics, self._with_ranks = site, metrics, with_ranks
        self._now = self._last_event = jobs[0].submit  # the engine's own timers are no events
        self._arrived = 0  # of `jobs`
        self._settled = 0  # submissions that have started or been refused
        self._running: dict[int, _Attempt] = {}  # by id, until they are freed
        self._ends: list[_End] = []  # a heap
        self._next_end: dict[int, _End] = {}  # by job; a cut outdates the one in the heap

    def run(self) -> Metrics:
        """Replay until nothing more can happen."""
        while (following := self._next_time()) < math.inf:
            self._now = max(self._now, following)
            self._metrics.advance(self._now)
            failures = self._site.timetable and self._site.timetable.apply(self._now)
            self._end_jobs()  # a job whose work is done at the moment of a failure escapes it
            if failures:
                self._strike(failures)
                self._end_jobs()
            self._submit_jobs()
            for decision in self._engine.schedule(self._now, math.inf):
                self._carry_out(decision)
        return self._metrics

    def _next_time(self) -> float:
        ends, jobs, timetable = self._ends, self._jobs, self._site.timetable
        while ends and self._next_end.get(ends[0].job) is not ends[0]:
            heapq.heappop(ends)
        arrival = jobs[self._arrived].submit if self._arrived < len(jobs) else math.inf
        if self._settled == self._metrics.submitted and not ends:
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
            attempt = self._running[end.job]
            if end.time == attempt.cut_at:
                self._cut_short(end.job, end.time, CUT)
                attempt.cut_at = math.inf
                self._expect(end)
            elif end.overhead:
                self._engine.job_over(end.job)
                self._expect(_End(self._now + end.overhead, end.job, 0))
            else:
                del self._next_end[end.job]
                self._free(end.job)

    def _free(self, jobid: int) -> None:
        attempt = self._running.pop(jobid)
        self._engine.free(jobid)
        if attempt.ranks:
            self._site.exposure.leave(jobid, attempt.ranks)
        if attempt.restarts:
            run = self._metrics.runs[jobid]
            saved = attempt.saved + run.saved
            succession = _succession(jobid, attempt) if attempt.keeps_place else None
            rest = _rest(attempt, run) if run.cut_by == CUT else attempt.rest
            self._submit(_Attempt(run.job, self._now, attempt.number + 1, saved, succession, rest))

    def _expect(self, end: _End) -> None:
        self._next_end[end.job] = end
        heapq.heappush(self._ends, end)

    def _submit_jobs(self) -> None:
        jobs = self._jobs
        while self._arrived < len(jobs) and jobs[self._arrived].submit <= self._now:
            job, self._arrived = jobs[self._arrived], self._arrived + 1
            self._submit(_Attempt(job, job.submit))

    def _submit(self, attempt: _Attempt) -> None:
        job, people = attempt.job, self._site.people
        self._metrics.submitted += 1
        if self._site.config.quotas and (refusal := people.choice_for(job).refusal):
            self._refuse(f"user {job.user}: {refusal}")
            return
        self._engine.submit(
            self._metrics.submitted, job.ask, attempt.limit, job.priority, attempt.submit,
            people.id_of(job), attempt, attempt.succession, job.bank,
        )  # fmt: skip

    def _carry_out(self, decision: Decision) -> None:
        if isinstance(decision, Start):
            self._start(decision.ticket, decision)
            self._settle()
        elif isinstance(decision, Deny):
            self._refuse(decision.reason)
        elif isinstance(decision, Promoted):
            self._metrics.promoted(decision.job, self._now)
        elif isinstance(decision, Extend):
            self._extend(decision)
        elif isinstance(decision, Preempt):
            self._preempt(decision)
        elif isinstance(decision, Spare) and decision.warning.job in self._running:
            self._running[decision.warning.job].is_warned = False
        elif isinstance(decision, Fault):
            raise decision.error

    def _start(self, attempt: _Attempt, start: Start) -> None:
        job, returned = attempt.job, Surplus()
        if any(job.surplus):
            returned = surplus.take_back(self._engine, start, job.surplus)
        if self._site.exposure.at_risk or self._with_ranks:
            attempt.ranks = start.placement.ranks.bits()
            self._site.exposure.enter(start.job, attempt.ranks)
        self._running[start.job] = attempt
        cores, gpus, reach = start.placement.usage
        run = Run(
            job, start.time, start.time + _length(attempt, start),
            cores - returned.cores, gpus - returned.gpus,
            _fate(job), attempt.number, attempt.submit,
            idset.encode(attempt.ranks) if self._with_ranks else None,
            math.inf if start.borrowed else 0.0,
        )  # fmt: skip
        attempt.cut_at = start.expiration if start.asked_limit else math.inf
        self._expect(_End(min(run.end, attempt.cut_at), start.job, job.overhead))
        self._metrics.started(start, run, reach)

    def _extend(self, longer: Extend) -> None:
        attempt, run = self._running[longer.job], self._metrics.runs[longer.job]
        attempt.cut_at = longer.expiration or math.inf
        self._expect(_End(min(run.end, attempt.cut_at), longer.job, attempt.job.overhead))

    def _preempt(self, decision: Preempt) -> None:
        attempt = self._running.get(decision.job)
        if attempt is None:
            return
        attempt.is_warned, past = True, attempt.job.recorded
        if past:
            past = (past, *past.restarts)[min(attempt.number, len(past.restarts))]
        after = 0.0 if decision.final else past and past.left_after
        if after is not None:
            self._cut_short(decision.job, self._now + after, PREEMPTED)

    def _strike(self, failures: list[Outage]) -> None:
        for jobid, lost in self._site.exposure.struck(failures, self._now).items():
            attempt = self._running[jobid]
            attempt.lost |= lost
            has_head = not attempt.lost >> idset.first(attempt.ranks) & 1
            if has_head and idset.count(attempt.lost) <= attempt.job.spares:
                continue
            is_cut = self._cut_short(jobid, self._now, FAILED)
            if is_cut and attempt.restarts and not attempt.is_warned:
                attempt.keeps_place = True
                self._engine.keep_for_restart(jobid, _KEPT_FOR)

    def _cut_short(self, jobid: int, time: float, cause: str) -> bool:
        """End a job's tasks at a time, unless they are over by then. Returns whether it did."""
        attempt = self._running[jobid]
        if time > attempt.cut_at or not self._metrics.cut_short(jobid, time, cause):
            return False
        allowed = min(attempt.job.ask.options.restart or 0, self._site.config.max_restarts)
        attempt.restarts = attempt.number < allowed
        self._expect(_End(time, jobid, attempt.job.overhead))
        return True

    def _refuse(self, reason: str) -> None:
        self._metrics.refused.append(reason)
        self._settle()

    def _settle(self) -> None:
        self._settled += 1
        if self._settled % _PROGRESS_EVERY == 0:
            self._progress(self._settled)


def _succession(jobid: int, failed: _Attempt) -> Succession:
    """The claim of a failed job's restart to its place in the queue and its surviving nodes."""
    before = failed.succession
    place = (before.place, before.submitted) if before else (jobid, failed.submit)
    return Succession(jobid, *place, failed.ranks & ~failed.lost, failed.lost)


def _rest(attempt: _Attempt, run: Run) -> float:
    """The limit with which a job that was cut short comes back."""
    least = attempt.job.ask.options.min_time or 0.0
    return attempt.limit and max(least, attempt.limit - (run.end - run.start))


def _fate(job: Job) -> str:
    """What cuts a job's last run short under any policy, as its record ends there."""
    past = job.recorded and job.recorded.last
    if past and past.failed:
        return FAILED
    return PREEMPTED if past and past.preempted and past.for_reservation else ""


def _length(attempt: _Attempt, start: Start) -> float:
    """How long a run lasts, if nothing cuts it short.

    It is ended when the limit that it asked for expires,
    unless its only run is on record as having gone past its own limit.
    """
    job = attempt.job
    work = job.runtime if job.would_run is None else job.would_run
    runtime = job.startup + max(0.0, work - attempt.saved)
    if start.asked_limit or not start.expiration or start.expiration == start.time + attempt.limit:
        is_one_run = job.recorded and not job.recorded.restarts
        return runtime if is_one_run else min(runtime, attempt.limit or math.inf)
    return min(runtime, start.expiration - start.time)
