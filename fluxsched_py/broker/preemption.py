"""Warn and end the jobs that the engine preempts, and let the next module go on with that."""

from __future__ import annotations

import time
from typing import Any

from flux.job import JobID

from fluxsched_py.broker import wire
from fluxsched_py.broker.grace import notice
from fluxsched_py.broker.service import Service
from fluxsched_py.broker.stored import Stored
from fluxsched_py.broker.tasks import Tasks, Work
from fluxsched_py.engine import Engine, Inventory, Preempt, Spare, report
from fluxsched_py.steps import Steps
from rlite import idset


class Preemptions:
    """What is under way is stored before any job is told of it.

    So a module that is killed leaves the next one its victims, and no further job is ended.
    """

    def __init__(
        self, handle: Any, engine: Engine, inventory: Inventory, service: Service, log: Any
    ) -> None:
        self._handle, self._engine, self._inventory = handle, engine, inventory
        self._service, self._tasks = service, Tasks(handle, service.handled)
        self.stored = Stored(handle, "sched-topo.preempting", log)
        self._untold: list[Preempt | Spare] = []  # decisions that wait for the next commit
        self._stored_revision = engine.preemption_revision

    def carry_out(self, decision: Preempt | Spare) -> None:
        """Take a decision. `store` must follow."""
        self._untold.append(decision)

    def store(self) -> None:
        """Store what has changed, if anything has, and then tell the jobs."""
        if self._has_news and not self._tasks.busy:
            self._tasks.start(self._catch_up()).then(self._service.log_failure)

    @property
    def _has_news(self) -> bool:
        return bool(self._untold) or self._engine.preemption_revision != self._stored_revision

    def _catch_up(self) -> Work[None]:
        """The jobs are told even if a commit fails, since they must make way in any case."""
        while self._has_news:
            self._stored_revision, decisions = self._engine.preemption_revision, self._untold
            self._untold = []
            warnings, preemptors = yield from self._service.ask(report.preemptions)
            try:
                yield from self.stored.commit((yield from _encoded(warnings, preemptors)))
            except OSError as error:
                self.stored.report(f"cannot be written: {error.strerror}")
            for decision in decisions:
                self._tell(decision)
                yield None

    def _tell(self, decision: Preempt | Spare) -> None:
        if isinstance(decision, Spare):
            notice.withdraw(self._handle, decision.warning.job, self._notice(decision.warning))
        elif decision.final:
            notice.end(self._handle, decision.job, self._notice(decision).note)
        else:
            notice.serve(self._handle, decision.job, self._notice(decision))

    def _notice(self, decision: Preempt) -> notice.Notice:
        other = "another job" if self._service.private else f"job {JobID(decision.for_job).f58}"
        cause = other if decision.for_job else f"reservation {decision.reservation}"
        signal = self._inventory.config.preempt_signal
        return notice.Notice(f"preempted for {cause}", signal, decision.ends_at)

    def resume(self) -> None:
        """On loading, once the running jobs are known, go on with what the last module stored."""
        value = self.stored.read() or {"warned": [], "preempting": []}
        try:
            warnings = [_warning(entry) for entry in value["warned"]]
            preemptors = {int(jobid): idset.decode(ranks) for jobid, ranks in value["preempting"]}
        except (ValueError, KeyError, TypeError) as error:
            self.stored.lock(f"is damaged: {error!r}")
            return
        asks = [b'{"id":%d,"attrs":["jobspec"]}' % jobid for jobid in preemptors]
        active = wire.calls(self._handle, b"job-manager.getattr", asks)
        self._engine.resume(warnings, dict(it for it, ok in zip(preemptors.items(), active) if ok))
        self._tasks.start(self._serve_missed(warnings)).then(self._service.log_failure)

    def _serve_missed(self, warnings: list[Preempt]) -> Work[None]:
        """The last module may have been killed between its commit and its notices."""
        for warning in warnings:
            if time.time() < warning.ends_at:
                notice.serve(self._handle, warning.job, self._notice(warning), unless_served=True)
            yield None
        yield from self._catch_up()


def _encoded(warnings: list[Preempt], preemptors: dict[int, int]) -> Steps[str]:
    warned, preempting = [], []
    for warning in warnings:
        warned.append(wire.dumps(warning._asdict()))
        yield
    for jobid, ranks in preemptors.items():
        preempting.append(wire.dumps([jobid, idset.encode(ranks)]))
        yield
    return f'"warned":[{",".join(warned)}],"preempting":[{",".join(preempting)}]'


def _warning(entry: dict[str, Any]) -> Preempt:
    job, for_job = int(entry["job"]), int(entry["for_job"])
    return Preempt(job, entry["ends_at"] + 0.0, False, for_job, str(entry["reservation"]))
