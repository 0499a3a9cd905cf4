"""Make the jobs that depend on a restartable job wait for its last run.

Flux knows only the run that a dependency names, and releases `afterany`, `afternotok` and
`afterexcept` at its end. Such a job is then held in the engine until the last run is over. Flux
would fail an `afterok` for good, so our CLI plugin submits it as an `afterany` with a mark.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from flux.job import JobID

from fluxsched_py.broker.lobby import Lobby
from fluxsched_py.broker.restarts import run_record
from fluxsched_py.broker.restarts.jobs import Jobs
from fluxsched_py.broker.restarts.life import Life
from fluxsched_py.broker.restarts.open_runs import OpenRuns
from fluxsched_py.broker.restarts.run_record import COMPLETED, MARK
from fluxsched_py.broker.service import Service
from fluxsched_py.broker.tasks import Tasks, Work
from fluxsched_py.engine import Engine, Reason
from rlite import jobspec
from rlite.errors import InputError

_MET_KEY = "topo-dependencies-met"  # in a job's directory, as Flux may purge what it waited for
_IS_MET: dict[str, Callable[[Life], bool]] = {
    "afterany": lambda _: True,
    "afterok": lambda life: life.result == COMPLETED,
    "afternotok": lambda life: life.result != COMPLETED,
    "afterexcept": lambda life: bool(life.exception),
}


@dataclass(eq=False)
class _Dependent:
    job: int
    priority: int  # that it gets when it is released
    unmet: list[tuple[str, int]]  # (scheme, job)


class Dependents:
    """The jobs that are held for their dependencies."""

    def __init__(
        self, jobs: Jobs, engine: Engine, lobby: Lobby, runs: OpenRuns, service: Service
    ) -> None:
        self._jobs, self._engine, self._lobby, self._runs = jobs, engine, lobby, runs
        self._service, self._tasks = service, Tasks(jobs.handle, service.handled)
        self._held: dict[int, _Dependent] = {}
        self._waiting: dict[int, dict[int, _Dependent]] = {}  # by the open run, and by their ids

    def admit(self, jobid: int, spec: object, priority: int) -> int:
        """Take note of a job that comes to the scheduler. Returns its priority, or 0 to hold it."""
        listed = jobspec.system_attributes(spec).get("dependencies")
        unmet = list(self._in_doubt(listed)) if isinstance(listed, list) else []
        if not unmet:
            return priority
        self._held[jobid] = _Dependent(jobid, priority, unmet)
        self._check_later(self._held[jobid])
        return 0

    def _in_doubt(self, dependencies: list[Any]) -> Iterator[tuple[str, int]]:
        """Those dependencies that Flux may have taken for met too soon.

        For these schemes, Flux has checked that the value is a job of the same user.
        """
        for entry in dependencies:
            scheme = entry["scheme"]
            if scheme == "afterany":
                target = int(JobID(entry["value"]))
                if entry.get(MARK) == "afterok":
                    yield "afterok", target
                elif target in self._runs.latest:
                    yield scheme, target
            elif scheme in ("afternotok", "afterexcept") and self._runs.is_in_use:
                yield scheme, int(JobID(entry["value"]))

    def forget(self, jobid: int) -> None:
        """Note that a job has left the scheduler."""
        self._held.pop(jobid, None)

    def prioritized(self, priorities: Iterable[tuple[int, int]]) -> Iterator[tuple[int, int]]:
        """Pass on new priorities, but keep back those of held jobs."""
        for jobid, priority in priorities:
            if jobid in self._held:
                self._held[jobid].priority = priority
            else:
                yield jobid, priority

    def reason(self, jobid: int) -> Reason | None:
        """Why a job waits, if it is held here."""
        if jobid not in self._held:
            return None
        return Reason("dependency", "it waits for the last run of a job that may be restarted")

    def settled(self, run: int) -> None:
        """Go on with the jobs that waited for a run, which is no longer open."""
        for dependent in self._waiting.pop(run, {}).values():
            self._check_later(dependent)

    def _check_later(self, dependent: _Dependent) -> None:
        self._tasks.start(self._check(dependent)).then(self._service.log_failure)

    def _check(self, dependent: _Dependent) -> Work[None]:
        while dependent.unmet and self._held.get(dependent.job) is dependent:
            scheme, target = dependent.unmet[-1]
            if run := self._runs.latest.get(target):
                dependent.unmet[-1] = scheme, run
                self._waiting.setdefault(run, {})[dependent.job] = dependent
                return
            try:
                text = yield from self._jobs.read(target, run_record.KEY)
                if text and (following := run_record.decode(text).next):
                    dependent.unmet[-1] = scheme, following
                    continue
                yield from self._insist(dependent.job, scheme, target)
            except InputError as error:
                note = f"dependency {scheme}={JobID(target).f58} can never be satisfied: {error}"
                yield from self._jobs.end(dependent.job, "dependency", note)
                return
            dependent.unmet.pop()
        if self._held.get(dependent.job) is dependent:
            yield from self._jobs.write(dependent.job, _MET_KEY, "true")
            queue = self._lobby if dependent.job in self._lobby.jobs else self._engine
            queue.prioritize(self._released(dependent))

    def _insist(self, jobid: int, scheme: str, last: int) -> Work[None]:
        """Raise `InputError` unless a job's last run ended as a dependency asks."""
        found = yield from self._jobs.find(last)
        if found and not _IS_MET[scheme](found.life):
            raise InputError(f"its result is {found.life.result}")
        if not found and scheme == "afterok" and not (yield from self._jobs.read(jobid, _MET_KEY)):
            raise InputError("Flux has purged that job")

    def _released(self, dependent: _Dependent) -> Iterator[tuple[int, int]]:
        """This is read after the priorities that came earlier, so it has the latest."""
        if self._held.get(dependent.job) is dependent:
            del self._held[dependent.job]
            yield dependent.job, dependent.priority
