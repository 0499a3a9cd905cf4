"""The broker module: RFC 27 towards the job manager, RFC 28 towards the resource module."""

from __future__ import annotations

import errno
import gc
import math
import time
from typing import Any, NoReturn

from flux.brokermod import BrokerModule

from fluxsched_py import config
from fluxsched_py.broker import (
    containment,
    nesting,
    queries,
    recovery,
    site,
    startup,
    unloading,
    wire,
)
from fluxsched_py.broker.admission import Admission
from fluxsched_py.broker.clock import LONGEST_SLEEP, Clock
from fluxsched_py.broker.collector import Collector
from fluxsched_py.broker.discovery import Discovery
from fluxsched_py.broker.drains import Drains
from fluxsched_py.broker.extensions import Extensions
from fluxsched_py.broker.failures.keeper import FailureKeeper
from fluxsched_py.broker.feasibility import Feasibility
from fluxsched_py.broker.job_requests import JobRequests
from fluxsched_py.broker.network import NetworkKeeper
from fluxsched_py.broker.overviews import Overviews
from fluxsched_py.broker.preemption import Preemptions
from fluxsched_py.broker.protocol import Allocations, Batch
from fluxsched_py.broker.reservations import Reservations
from fluxsched_py.broker.restarts.keeper import Restarts
from fluxsched_py.broker.service import Answerer, Inquiry, Service
from fluxsched_py.broker.stats import Stats
from fluxsched_py.broker.tasks import Outcome
from fluxsched_py.engine import (
    Annotate,
    Answer,
    Cancelled,
    Decision,
    Deny,
    Engine,
    Extend,
    Fault,
    Inventory,
    JobspecReader,
    Preempt,
    Promoted,
    Spare,
    Start,
    Warn,
    record,
    report,
)
from rlite import idset, rset
from rlite.errors import InputError
from rlite.words import shorten

_GATHER = 0.002  # seconds for which requests gather between passes while a commit is under way


class Scheduler(BrokerModule):  # type: ignore[misc]
    """Feeds the engine with the broker's messages, and carries out what it decides."""

    def __init__(self, handle: Any, *arguments: str) -> None:
        super().__init__(handle, *arguments)
        self._table = handle.conf_get()
        try:
            self.config = site.read(self._table, arguments)
        except InputError as error:
            self._refuse_to_load(str(error))
        self.log.level = self.config.log_level
        self.stats = Stats()
        self._timer = handle.timer_watcher_create(0.0, self._tick)
        self._armed_for = math.inf

    def _refuse_to_load(self, reason: str) -> NoReturn:
        """Log why the module cannot load, and raise.

        Flux itself prints the error only on the broker's stderr.
        """
        self.log.error(wire.printable(reason))
        raise InputError(reason) from None

    def run(self) -> None:
        """Go through the handshakes, then serve until unloaded."""
        try:
            updates = startup.take_over(self.handle, self.set_running)
        except InputError as error:
            self._refuse_to_load(str(error))
        gc.disable()  # until the collector takes over
        self._acquire(updates)
        count = self.admission.quotas.recovered
        recovered = recovery.hello(self.handle, self.engine, self.inventory.ranks, self.log, count)
        self.preemptions.resume()
        self._listen()
        self.handle.rpc("job-manager.sched-ready", {"mode": "unlimited"}).get()
        recovery.catch_up(self.handle, self.engine, recovered)
        self.jobs.watch_journal()
        self.restarts.resume()
        self._collector = Collector()
        self._wake()
        super().run()
        unloading.hand_over(self.handle, self.inventory, self.log)

    def _acquire(self, updates: Any) -> None:
        handle = self.handle
        first = updates.get()
        resources = rset.decode(first)
        summary = rset.summary(rset.encode(resources)["execution"]["R_lite"])
        self.log.info(
            f"resources ready: queue-policy={self.config.queue_policy} {shorten(summary, 400)}"
        )
        fake = self._table.get("fake-resources")
        self.parent = None if fake else nesting.find_parent(handle, resources, self.log)
        enclosing = self.parent.enclosing if self.parent else None
        self.inventory = Inventory(resources, self.config, enclosing)
        self.inventory.owner = int(handle.attr_get("security.owner"))
        self.engine = Engine(self.inventory, encode=record.encode)
        self.service = Service(handle, self.engine, self.log, self._handled)
        self._clock = Clock(self.engine.clock_jumped)
        self.preemptions = Preemptions(handle, self.engine, self.inventory, self.service, self.log)
        self.allocations = Allocations(handle, resources.scheduling, self.parent, self._committed)
        self.discovery = Discovery(handle, self.inventory, self.parent, self.log, self._wake)
        self.drains = Drains(handle, self.inventory, self.service, self.log, self.discovery.uuids)
        self.reservations = Reservations(handle, self.inventory, self.service, self.log)
        self.network = NetworkKeeper(handle, self.inventory, self.parent, self.log, self._handled)
        reader = JobspecReader()
        self.admission = Admission(
            handle, self.engine, self.inventory, self.service, self.allocations, self.log
        )
        self.restarts = Restarts(
            handle,
            self.engine,
            self.inventory,
            self.service,
            self.drains,
            self.admission.lobby,
            self.log,
        )
        self.extensions = Extensions(handle, self.engine, self.service, self.log)
        self.jobs = JobRequests(
            handle,
            self.engine,
            self.admission,
            reader,
            self.allocations,
            self.restarts,
            self.extensions,
            self.log,
            self._wake,
        )
        self.feasibility = Feasibility(
            self.engine, self.inventory, self.admission, reader, self.discovery
        )
        self._configure(self._table, self.config)
        self._update(first)
        self.failures = FailureKeeper(handle, self.inventory, self.service, self.log, self.drains)
        self.network.load(self.config.network)
        updates.reset()
        updates.then(self._on_update)

    def _configure(self, table: dict[str, Any], settings: config.Config) -> None:
        self._table, self.config = table, settings
        self.jobs.table = self.feasibility.table = table
        self.log.level = settings.log_level
        settings = containment.applied(settings, table, self.log)
        private = bool(table.get("access", {}).get("private-mode"))
        self.allocations.private = self.service.private = private
        self.inventory.configure(self.parent.defaults_for(settings) if self.parent else settings)
        self.admission.configure()
        self.discovery.configure(settings, table.get("fake-resources"))

    def _on_update(self, updates: Any) -> None:
        try:
            update = updates.get()
        except OSError as error:
            log = self.log.info if error.errno == errno.ECANCELED else self.log.error
            log(f"exiting, as the resource module has gone: {error}")
            self.stop()
            return
        updates.reset()
        self._update(update)
        lost = idset.decode(update.get("down", "")) | idset.decode(update.get("shrink", ""))
        self.reservations.nodes_changed(lost)
        if "property-add" in update or "property-remove" in update:
            self.network.properties_changed()
        self._wake()

    def _update(self, update: dict[str, Any]) -> None:
        inventory = self.inventory
        up = idset.decode(update.get("up", ""))
        inventory.set_up(up, True)
        inventory.set_up(idset.decode(update.get("down", "")), False)
        if "shrink" in update:
            inventory.shrink(idset.decode(update["shrink"]))
        for key, present in (("property-add", True), ("property-remove", False)):
            for name, ranks in update.get(key, {}).items():
                inventory.change_property(name, idset.decode(ranks), present)
        if "expiration" in update and update["expiration"] >= 0:
            inventory.set_expiration(update["expiration"])
        self.discovery.came_up(up)

    def _listen(self) -> None:
        service, engine, stats = self.service, self.engine, self.stats
        self.jobs.listen(service)
        service.answer("sched.topo-network-reload", lambda *_: self.network.reload())
        service.answer(f"{self.name}.config-reload", self._reload)
        service.answer(f"{self.name}.stats-clear", lambda *_: stats.clear(engine))
        held_for = self.restarts.dependents.reason
        questions: dict[str, Answerer] = {
            "feasibility.check": self.feasibility.check,
            "sched.resource-status": lambda *_: Inquiry(report.resource_status),
            "sched.topo-status": lambda *_: Inquiry(report.cluster_status, (), self._status),
            "sched.topo-network": lambda *_: Inquiry(report.network_status, (), self._with_notes),
            "sched.topo-node": self._node,
            "sched.topo-why": lambda request, _: queries.why(request, held_for),
            "sched.topo-slot-size": lambda request, _: queries.slot_size(request),
            f"{self.name}.stats-get": lambda *_: stats.report(engine),
        }
        for topic, answerer in questions.items():
            service.answer(topic, answerer)
        Overviews(service, engine, stats).listen()
        self.admission.listen()
        self.drains.listen()
        self.failures.listen(self.parent)
        self.reservations.listen()

    def _handled(self, began: float) -> None:
        self._wake()
        self._collector.worked(time.perf_counter() - began)
        self.stats.paused(time.perf_counter() - began)

    def _wake(self) -> None:
        """Arm the timer for the engine's next work. During a commit, jobs gather into a batch."""
        when = min(self.engine.next_time(), self.allocations.due)
        if when < self._armed_for and not self.allocations.full:
            self._armed_for = when
            least = _GATHER if self.allocations.busy else 0.0
            wire.arm(self._timer, min(max(least, when - time.time()), LONGEST_SLEEP))

    def _tick(self, *_: object) -> None:
        began = time.perf_counter()
        self._armed_for = math.inf
        decisions = self.engine.schedule(self._clock.read())
        seconds, starts = time.perf_counter() - began, 0
        for decision in decisions:
            starts += isinstance(decision, Start)
            self._carry_out(decision)
        self.allocations.flush(time.time())
        self.preemptions.store()
        self.stats.matched(starts, seconds)
        self._handled(began)

    def _carry_out(self, decision: Decision) -> None:
        if isinstance(decision, Start):
            self.restarts.start(decision, self.allocations.grant)
            self.stats.started(decision)
        elif isinstance(decision, Annotate):
            reason = self.restarts.dependents.reason(decision.job)
            self.allocations.annotate(decision._replace(reason=reason) if reason else decision)
        elif isinstance(decision, Cancelled):
            self.allocations.cancel(decision)
        elif isinstance(decision, Deny):
            self.restarts.dependents.forget(decision.job)
            self.allocations.deny(decision)
        elif isinstance(decision, (Preempt, Spare)):
            self.preemptions.carry_out(decision)
        elif isinstance(decision, Promoted):
            self.admission.promotions.store(decision.job)
        elif isinstance(decision, Extend):
            self.extensions.carry_out(decision)
        elif isinstance(decision, Answer):
            self.service.answered(decision)
        elif isinstance(decision, Warn):
            self.log.warning(wire.printable(decision.text))
        elif isinstance(decision, Fault):
            self.service.log_bug(decision.error)

    def _committed(self, commit: Any, batch: Batch) -> None:
        began = time.perf_counter()
        commit.cb_handle = None  # it refers to the future, and would keep the batch alive
        try:
            commit.get()
        except OSError as error:
            # The job manager asks again for every unanswered job when a scheduler next loads.
            self.log.error(f"exiting, as R cannot be committed to the KVS: {error}")
            self.stop_error()
            return
        self.allocations.confirm(batch)
        self.allocations.flush(time.time())
        self._handled(began)

    def _reload(self, request: dict[str, Any], _: Any) -> Outcome:
        settings = site.read(request, self.args)
        first = self.discovery.read_ahead(settings)
        return self.network.configure(settings, first, lambda: self._configure(request, settings))

    def _node(self, request: dict[str, Any], _: Any) -> Inquiry:
        rank = queries.ranks_named(self.inventory, request.get("target"))[0]
        return queries.node(rank, self.drains.on(rank))

    def _status(self, answer: dict[str, Any]) -> dict[str, Any]:
        problems = [
            {"ranks": idset.encode(ranks), "text": text}
            for text, ranks in self.discovery.problems.items()
            if ranks
        ]
        keepers = (self.drains, self.failures, self.reservations, self.network, self.preemptions)
        stored = [it.stored for it in keepers] + self.restarts.stored
        return {
            **answer,
            "drained": self.drains.entries,
            "unreadable": [{"key": it.key, "text": it.problem} for it in stored if it.problem],
            "options": self.args,
            "gpu_order": self.inventory.config.gpu_order,
            "undiscovered": idset.encode(self.inventory.unknown),
            "problems": problems + answer["problems"],
        }

    def _with_notes(self, answer: dict[str, Any]) -> dict[str, Any]:
        return {**answer, "notes": self.network.notes, "error": self.network.error}
