"""Warn and end the jobs that the engine preempts, and let the next module go on with that."""

from __future__ import annotations

import contextlib
import time
from typing import Any

from flux.job import JobID

from fluxsched_py.broker import wire
from fluxsched_py.broker.grace.courier import Courier
from fluxsched_py.broker.grace.notice import LAPSE, Notice
from fluxsched_py.broker.service import Service
from fluxsched_py.broker.stored import Stored
from fluxsched_py.broker.tasks import Tasks, Work
from fluxsched_py.engine import Engine, Inventory, Preempt, Spare, report
from fluxsched_py.steps import Steps
from rlite import idset

KEY = "sched-topo.preempting"


class Preemptions:
    """Carries out the engine's preemptions, and stores each before its job is told of it.

    So a module that is killed leaves the next one its victims, and no further job is ended.
    """

    def __init__(
        self, handle: Any, engine: Engine, inventory: Inventory, service: Service, log: Any
    ) -> None:
        self._handle, self._engine, self._inventory = handle, engine, inventory
        self._service, self._tasks = service, Tasks(handle, service.handled)
        self.stored = Stored(handle, KEY, log)
        self._courier = Courier(handle)
        self._untold: list[Preempt | Spare] = []  # decisions that wait for the next commit
        self._stored_revision = engine.preemption_revision

    def carry_out(self, decision: Preempt | Spare) -> None:
        """Note a decision, which the job is told of after the next call of `store`."""
        self._untold.append(decision)

    def store(self) -> None:
        """Store what has changed, if anything has, and then tell the jobs."""
        if self._has_news and not self._tasks.busy:
            self._tasks.start(self._catch_up()).then(self._service.log_failure)

    @property
    def _has_news(self) -> bool:
        return bool(self._untold) or self._engine.preemption_revision != self._stored_revision

    def _catch_up(self) -> Work[None]:
        """Store the news and tell the jobs. They must make way even if a commit fails."""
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
            withdrawn = self._notice(decision.warning).unenforced()._replace(withdrawn=True)
            self._courier.amend(decision.warning.job, withdrawn)
        elif decision.final:
            self._courier.end(decision.job, self._notice(decision).note)
        else:
            self._courier.serve(decision.job, self._notice(decision))

    def _notice(self, decision: Preempt) -> Notice:
        return _notice(decision, self._inventory, self._service.private)

    def resume(self) -> None:
        """On loading, once the running jobs are known, go on with what the last module stored."""
        value = self.stored.read() or {"warned": [], "preempting": []}
        try:
            warnings = [_warning(entry) for entry in value["warned"]]
            preemptors = {int(jobid): idset.decode(ranks) for jobid, ranks in value["preempting"]}
        except (ValueError, KeyError, TypeError) as error:
            self.stored.lock(f"is damaged: {error!r}")
            return
        # A job whose notice has lapsed, as under another scheduler, is owed a new grace time.
        warnings = [it for it in warnings if time.time() < it.ends_at + LAPSE]
        asks = [b'{"id":%d,"attrs":["jobspec"]}' % jobid for jobid in preemptors]
        active = wire.calls(self._handle, b"job-manager.getattr", asks)
        self._engine.resume(warnings, dict(it for it, ok in zip(preemptors.items(), active) if ok))
        self._tasks.start(self._serve_missed(warnings)).then(self._service.log_failure)

    def _serve_missed(self, warnings: list[Preempt]) -> Work[None]:
        """Serve the notices that the last module had stored, but not yet given, when it ended."""
        for warning in warnings:
            if time.time() < warning.ends_at:
                self._courier.serve(warning.job, self._notice(warning), unless_served=True)
            yield None
        yield from self._catch_up()


def let_lapse(handle: Any, inventory: Inventory, log: Any) -> None:
    """At unloading, let the warned jobs complete if they outlast their grace. This blocks.

    Another scheduler will not end them. If sched-topo is loaded again in time, it still does.
    """
    courier = Courier(handle)
    with contextlib.suppress(ValueError, KeyError, TypeError):  # `resume` has reported the damage
        for warning in map(_warning, Stored(handle, KEY, log).read_list("warned")):
            courier.amend(warning.job, _notice(warning, inventory, True).unenforced())
    if courier.is_amending:
        handle.reactor_run()


def _notice(decision: Preempt, inventory: Inventory, is_private: bool) -> Notice:
    other = "another job" if is_private else f"job {JobID(decision.for_job).f58}"
    cause = other if decision.for_job else f"reservation {decision.reservation}"
    return Notice.of(f"preempted for {cause}", inventory.config.preempt_signal, decision.ends_at)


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
