"""The runs of restartable jobs for which it has yet to be settled what follows them.

A job that ends while no module is loaded is in no handshake, so the next module finds it here.
There is one entry for each restartable job that has started and is not over for good.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from fluxsched_py.broker import wire
from fluxsched_py.broker.restarts.endings import Ending
from fluxsched_py.broker.restarts.run_record import RunRecord
from fluxsched_py.broker.service import Service
from fluxsched_py.broker.stored import Stored
from fluxsched_py.broker.tasks import Outcome, Tasks, Work
from fluxsched_py.engine import Succession
from rlite import idset

KEY = "sched-topo.restarts"  # a directory
PARTS = 31  # a prime spreads Flux's ids over them


class Run(NamedTuple):
    """One run of a job."""

    job: int
    earlier: tuple[int, ...] = ()  # the runs before it, in order
    succession: Succession | None = None  # what it keeps of the run before it
    # These two are set before its next run is submitted, which may thus exist already.
    ending: Ending | None = None
    resubmitted: float = 0.0

    @property
    def record(self) -> RunRecord:
        """Its record, until it has ended."""
        first, previous = (self.earlier[0], self.earlier[-1]) if self.earlier else (self.job, None)
        return RunRecord(first, len(self.earlier), previous)

    @property
    def part(self) -> int:
        """A number below `PARTS` that all runs of one job share."""
        return self.record.first % PARTS


class _Part:
    """The runs under one key. The changes that gather during a commit share the next one."""

    def __init__(self, handle: Any, key: str, service: Service, log: Any) -> None:
        self.stored = Stored(handle, key, log)
        self._service, self._tasks = service, Tasks(handle, service.handled)
        self.texts: dict[int, str] = {}  # each run as JSON, so that a commit is quick
        self._waiting: list[Outcome] = []  # for the next commit

    def read(self) -> list[Run]:
        try:
            return [_decode(entry) for entry in self.stored.read_list("runs")]
        except (ValueError, KeyError, TypeError, IndexError, OverflowError) as error:
            self.stored.lock(f"is damaged: {error!r}")
            return []

    def save(self) -> Outcome:
        if not self._waiting:
            self._tasks.start(self._commit()).then(self._service.log_failure)
        self._waiting.append(Outcome())
        return self._waiting[-1]

    def _commit(self) -> Work[None]:
        waiting, self._waiting, is_stored = self._waiting, [], True
        try:
            yield from self.stored.commit(f'"runs":[{",".join(self.texts.values())}]')
        except OSError as error:
            self.stored.report(f"cannot be written: {error.strerror}")
            is_stored = False
        for outcome in waiting:
            outcome.settle(is_stored)
            yield None


class OpenRuns:
    """Keeps the runs in the KVS, in parts, since a commit costs by its size."""

    def __init__(self, handle: Any, service: Service, log: Any) -> None:
        self._parts = [_Part(handle, f"{KEY}.{n}", service, log) for n in range(PARTS)]
        self.stored = [part.stored for part in self._parts]
        self.by_id: dict[int, Run] = {}
        self.latest: dict[int, int] = {}  # a job's last open run, by the id of any of its runs
        runs = [run for part in self._parts for run in part.read()]
        # Whether this instance has ever started a restartable job.
        self.is_in_use = any(it.text is not None for it in self.stored)
        for run in sorted(runs, key=lambda run: len(run.earlier)):
            self.put(run)

    def put(self, run: Run) -> None:
        """Add a run or replace it, in memory."""
        self.is_in_use = True
        self.by_id[run.job], self._parts[run.part].texts[run.job] = run, _encode(run)
        self.latest.update(dict.fromkeys((*run.earlier, run.job), run.job))

    def remove(self, run: Run) -> None:
        """Forget a run, in memory."""
        del self.by_id[run.job], self._parts[run.part].texts[run.job]
        for jobid in (*run.earlier, run.job):
            if self.latest.get(jobid) == run.job:
                del self.latest[jobid]

    def save(self, run: Run) -> Outcome:
        """Store the runs of one job as they are now. The outcome is whether that has succeeded."""
        return self._parts[run.part].save()


def _encode(run: Run) -> str:
    entry: dict[str, Any] = {"job": run.job, "earlier": run.earlier}
    if kept := run.succession:
        entry["keeps"] = {"place": kept.place, "submitted": kept.submitted}
        entry["keeps"].update(survivors=idset.encode(kept.survivors), lost=idset.encode(kept.lost))
    if run.ending:
        entry.update(ending=run.ending._asdict(), resubmitted=run.resubmitted)
    return wire.dumps(entry)


def _decode(entry: dict[str, Any]) -> Run:
    run = Run(int(entry["job"]), tuple(map(int, entry["earlier"])))
    if kept := entry.get("keeps"):
        place = run.earlier[-1], int(kept["place"]), float(kept["submitted"])
        ranks = idset.decode(kept["survivors"]), idset.decode(kept["lost"])
        run = run._replace(succession=Succession(*place, *ranks))
    if "ending" in entry:
        ending = Ending(**entry["ending"])
        idset.decode(ending.ranks)
        run = run._replace(ending=ending, resubmitted=float(entry["resubmitted"]))
    return run
