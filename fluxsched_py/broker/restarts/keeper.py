"""Follow each run of a restartable job to its end, and submit the next.

A module may be killed at any moment, so each step is stored before the next is taken:

1. A run is among the open runs before it starts.
2. Its ending is stored before a copy is submitted. A module that finds an ending therefore looks
   for a copy first.
3. The copy is stored as the next run while it is still held.
4. The copy is released, the run's record is completed, and the run is no longer open.
"""

from __future__ import annotations

import errno
import json
import math
import time
from collections.abc import Callable
from typing import Any

from flux.job import JobID

from fluxsched_py import options
from fluxsched_py.broker import wire
from fluxsched_py.broker.drains import Drains
from fluxsched_py.broker.lobby import Lobby
from fluxsched_py.broker.restarts import endings, run_record
from fluxsched_py.broker.restarts.dependents import Dependents
from fluxsched_py.broker.restarts.endings import Ending
from fluxsched_py.broker.restarts.faults import Faults
from fluxsched_py.broker.restarts.jobs import Job, Jobs
from fluxsched_py.broker.restarts.open_runs import PARTS, OpenRuns, Run
from fluxsched_py.broker.restarts.run_record import RunRecord
from fluxsched_py.broker.restarts.submission import Submissions
from fluxsched_py.broker.service import Service
from fluxsched_py.broker.tasks import Tasks, Work, result_of
from fluxsched_py.engine import Engine, Inventory, Start, Succession
from rlite import idset, jobspec, rset
from rlite.errors import InputError
from rlite.rset import ResourceSet

_LOOK_AGAIN = 0.5  # seconds
_SETTLE = (
    3.0  # seconds after a failed job's release in which its node's fault may yet come to light
)
_LONGEST_CHECK = 60.0  # seconds after its end for which housekeeping may still drain the node
_INGEST = 10.0  # seconds for which a copy may still be on its way into Flux
_KEEP = 30.0  # seconds for which its nodes are kept for its next run, at most


class _NotYet(Exception):
    """A run must be looked at again in a moment."""


class Restarts:
    """Hears of jobs' starts and ends, and brings back those that may come back."""

    def __init__(
        self,
        handle: Any,
        engine: Engine,
        inventory: Inventory,
        service: Service,
        drains: Drains,
        lobby: Lobby,
        log: Any,
    ) -> None:
        self._engine, self._inventory, self._service, self._log = engine, inventory, service, log
        self._jobs = Jobs(handle, int(handle.attr_get("security.owner")))
        self._runs, self._faults = OpenRuns(handle, service, log), Faults(handle, drains)
        self._submissions = Submissions(self._jobs)
        self.stored = self._runs.stored
        self.dependents = Dependents(self._jobs, engine, lobby, self._runs, service)
        # All runs of one job share a lane, so each is done with before the next is looked at.
        self._lanes = [Tasks(handle, service.handled) for _ in range(PARTS)]
        self._queued: set[int] = set()  # the runs that wait in a lane
        self._later: set[int] = set()  # those that wait for the timer
        self._timer = handle.timer_watcher_create(0.0, self._look_again)
        self._freed: dict[int, float] = {}  # when ended runs freed their nodes; inf if not yet

    def resume(self) -> None:
        """On loading, see to the runs that ended under the last module or under none."""
        for jobid in self._runs.by_id:
            self._look_at(jobid)

    def succession(self, jobid: int) -> Succession | None:
        """What a pending job keeps of its last run."""
        run = self._runs.by_id.get(jobid)
        return run.succession if run else None

    def start(self, start: Start, grant: Callable[[Start, RunRecord | None], None]) -> None:
        """Have a job granted. A restartable one waits until a later module would know of it."""
        run = self._runs.by_id.get(start.job)
        if run or not start.ask.options.restart:
            grant(start, run.record if run else None)
        else:
            self._faults.watch()
            self._runs.put(first := Run(start.job))
            self._runs.save(first).then(lambda _: grant(start, first.record))

    def ending(self, jobid: int, is_freed: bool = False) -> None:
        """Note that a job's tasks have ended, or that it frees the last of its nodes."""
        if jobid in self._runs.by_id:
            self._freed[jobid] = time.time() if is_freed else self._freed.get(jobid, math.inf)
            self._engine.keep_for_restart(jobid, _KEEP)
            self._look_at(jobid)

    def _look_at(self, jobid: int) -> None:
        run = self._runs.by_id.get(jobid)
        if run and jobid not in self._queued:
            self._faults.watch()
            self._queued.add(jobid)
            lane = self._lanes[run.part]
            lane.start(self._attend(jobid)).then(self._service.log_failure)

    def _look_again(self, *_: object) -> None:
        later, self._later = self._later, set()
        for jobid in later:
            self._look_at(jobid)

    def _attend(self, jobid: int) -> Work[None]:
        self._queued.remove(jobid)
        try:
            if run := self._runs.by_id.get(jobid):
                yield from self._settle(run)
        except _NotYet:
            if not self._later:
                wire.arm(self._timer, _LOOK_AGAIN)
            self._later.add(jobid)

    def _settle(self, run: Run) -> Work[None]:
        """If a run is over, decide what follows it and bring that about."""
        ending, following, refusal = run.ending or Ending(run_record.FAILED), None, ""
        try:
            job = yield from self._jobs.find(run.job)
            if job is None:
                self._close(run, False)
                return
            if not job.life.ended:
                return
            # Until it is clean, its user may cancel it.
            if not job.life.cleaned or run.record.previous in self._runs.by_id:
                raise _NotYet
            ending = run.ending or (yield from self._ending_of(job))
            if ending.comes_back:
                following = yield from self._bring_back(run, job, ending)
        except OSError as error:
            if error.errno == errno.ENOSYS:  # the instance is starting, or a module is reloaded
                raise _NotYet from None
            refusal = f"Flux refused it: {error.strerror}"
        except InputError as error:
            refusal = str(error)
        record = run.record._replace(
            cause=ending.cause,
            detail=ending.detail,
            ranks=ending.ranks,
            next=following,
            refusal=wire.printable(refusal),
        )
        if following or refusal:
            sequel = (
                f"restarted as {JobID(following).f58}" if following else f"not restarted: {refusal}"
            )
            self._log.info(wire.printable(f"{JobID(run.job).f58} {ending.detail}; {sequel}"))
        yield from self._jobs.write(run.job, run_record.KEY, run_record.encode(record))
        self._close(run, bool(following) and ending.keeps_place)

    def _close(self, run: Run, is_succeeded: bool) -> None:
        if not is_succeeded:
            self._engine.give_up_restart(run.job)
        self._freed.pop(run.job, None)
        self._runs.remove(run)
        self._runs.save(run)
        self.dependents.settled(run.job)

    def _resources(self, jobid: int) -> Work[ResourceSet]:
        return rset.decode(json.loads((yield from self._jobs.read(jobid, "R")) or b"{}"))

    def _ending_of(self, job: Job) -> Work[Ending]:
        """Say why a job ended."""
        ending = yield from self._by_its_nodes(job)
        system = jobspec.system_attributes(job.jobspec)
        if job.life.started and options.parse(system.get("topo")).min_time:
            resources = yield from self._resources(job.id)
            return endings.with_limit(ending, job.id, job.life, system, resources)
        return ending

    def _by_its_nodes(self, job: Job) -> Work[Ending]:
        """A job's tasks may fail before Flux knows that their node is at fault."""
        life = job.life
        if not endings.is_in_doubt(life):
            return endings.plain(life)
        resources = yield from self._resources(job.id)
        if not self._faults.is_current:
            raise _NotYet
        freed = max(life.cleaned, self._freed.get(job.id, 0.0))
        until = min(freed + _SETTLE, life.cleaned + _LONGEST_CHECK)
        found = endings.by_fault(life, resources, self._faults.of(job.id, life, resources, until))
        if not found and time.time() < until:
            raise _NotYet
        return found or endings.plain(life)

    def _bring_back(self, run: Run, job: Job, ending: Ending) -> Work[int]:
        """Submit a run's successor, or go on with that, and return its id."""
        following = self._runs.latest[run.job]
        if following == run.job:
            kept = (yield from self._kept(run, job, ending)) if ending.keeps_place else None
            following = yield from self._copy(run, job, ending)
            self._runs.put(Run(following, (*run.earlier, run.job), kept))
        try:
            yield from self._save(run)
            text = run_record.encode(self._runs.by_id[following].record)
            yield from self._jobs.write(following, run_record.KEY, text)
            yield from self._submissions.release(job, following, ending.limit)
        except (OSError, InputError) as error:
            yield from self._jobs.end(following, "cancel", f"it cannot be as it was: {error}")
            raise
        self._look_at(following)  # it may have been cancelled before it was known here
        return following

    def _kept(self, run: Run, job: Job, ending: Ending) -> Work[Succession]:
        lost, before = idset.decode(ending.ranks), run.succession
        place = (before.place, before.submitted) if before else (job.id, job.life.submitted)
        return Succession(job.id, *place, (yield from self._resources(job.id)).ranks & ~lost, lost)

    def _copy(self, run: Run, job: Job, ending: Ending) -> Work[int]:
        """The id of a held copy of a job, which an earlier attempt may have submitted."""
        signed = yield from self._submissions.signed(job)
        if run.ending and (copy := (yield from self._earlier_copy(run, job, signed))):
            return copy
        number, cap = len(run.earlier) + 1, self._inventory.config.max_restarts
        yield from self._submissions.check(job, signed, number, cap)
        self._runs.put(run._replace(ending=ending, resubmitted=time.time()))
        yield from self._save(run)
        return (yield from self._submissions.submit(job, signed))

    def _earlier_copy(self, run: Run, job: Job, signed: bytes) -> Work[int | None]:
        """Find the copy that an earlier attempt submitted, if it came so far.

        Two unsigned jobs may have the same J, so one that looks like it may be another's next run.
        """
        for jobid in (yield from self._submissions.copies(job, signed, run.resubmitted)):
            is_claimed = yield from self._jobs.read(jobid, run_record.KEY)
            if self._submissions.is_under_way(signed):
                raise _NotYet
            if not is_claimed and jobid not in self._runs.by_id:
                return jobid
        if time.time() < run.resubmitted + _INGEST:
            raise _NotYet
        return None

    def _save(self, run: Run) -> Work[None]:
        """Store a job's runs. A restart that is not stored could be repeated without end."""
        if not (yield from result_of(self._runs.save(run))):
            raise InputError("the scheduler cannot store restarts; see flux topo doctor")
