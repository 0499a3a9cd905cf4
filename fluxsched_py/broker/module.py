"""The broker module: RFC 27 towards the job manager, RFC 28 towards the resource module."""

from __future__ import annotations

import errno
import functools
import gc
import json
import math
import os
import re
import time
import traceback
from collections.abc import Callable
from typing import Any, NoReturn

from flux.brokermod import BrokerModule
from flux.constants import FLUX_MSGTYPE_REQUEST, FLUX_ROLE_OWNER, FLUX_ROLE_USER

from fluxsched_py import config, values
from fluxsched_py.broker import access, containment, nesting, queries, recovery, startup, wire
from fluxsched_py.broker.discovery import Discovery
from fluxsched_py.broker.drains import Drains
from fluxsched_py.broker.protocol import Allocations, Batch
from fluxsched_py.broker.stats import Stats
from fluxsched_py.engine.core import Engine
from fluxsched_py.engine.decisions import Deny, Start
from fluxsched_py.engine.model.request import JobspecReader
from fluxsched_py.engine.report import status
from rlite import idset, rset
from rlite.errors import InputError

_JOB_ID = re.compile(rb'"id":\s*([0-9]+)')
_LONGEST_SLEEP = 3600.0
_GATHER = 0.002  # seconds for which requests gather between passes while a commit is under way

Handler = Callable[[Any], None]
Answerer = Callable[[dict[str, Any], Any], Any]


def _decode(text: bytes) -> dict[str, Any]:
    if len(text) > wire.MAX_PAYLOAD:
        raise InputError(f"the request is larger than the limit of {wire.MAX_PAYLOAD >> 20} MiB")
    try:
        request = json.loads(text)
    except RecursionError:
        raise InputError("the request is nested too deep") from None
    except ValueError as error:
        raise InputError(f"the request is not JSON: {error}") from None
    if not isinstance(request, dict):
        raise InputError("the request is not a JSON object")
    return request


class Scheduler(BrokerModule):  # type: ignore[misc]
    """Feeds the engine with the broker's messages, and carries out what it decides."""

    def __init__(self, handle: Any, *arguments: str) -> None:
        super().__init__(handle, *arguments)
        self._table = handle.conf_get()
        try:
            self.config = config.parse(self._table.get(config.NAME), arguments)
        except InputError as error:
            self._refuse_to_load(str(error))
        self.log.level = self.config.log_level
        self.reader, self.stats = JobspecReader(), Stats()
        self._timer = handle.timer_watcher_create(0.0, self._tick)
        self._armed_for = math.inf

    def _refuse_to_load(self, reason: str) -> NoReturn:
        """Flux prints the error only on the broker's stderr, so it is logged as well."""
        self.log.error(wire.printable(reason))
        raise InputError(reason) from None

    def run(self) -> None:
        """Go through the handshakes, then serve until unloaded."""
        try:
            updates = startup.take_over(self.handle, self.set_running)
        except InputError as error:
            self._refuse_to_load(str(error))
        # A full collection of a large queue would pause the reactor, and jobs form no cycles.
        gc.disable()
        self._acquire(updates)
        recovery.hello(self.handle, self.engine, self.log)
        self._listen()
        self.handle.rpc("job-manager.sched-ready", {"mode": "unlimited"}).get()
        recovery.catch_up(self.handle, self.engine)
        gc.freeze()
        gc.set_threshold(5000, 10, 1 << 30)
        gc.enable()
        self._wake()
        super().run()

    def _acquire(self, updates: Any) -> None:
        handle = self.handle
        first = updates.get()
        resources = rset.decode(first)
        summary = rset.summary(rset.encode(resources)["execution"]["R_lite"])
        self.log.info(f"resources ready: queue-policy={self.config.queue_policy} {summary[:400]}")
        fake = self._table.get("fake-resources")
        self.parent = None if fake else nesting.find_parent(handle, resources, self.log)
        self.engine = Engine(resources, self.config, self.parent.enclosing if self.parent else None)
        cluster = self.engine.cluster
        self.allocations = Allocations(handle, cluster, self.parent, self._committed)
        self.discovery = Discovery(handle, cluster, self.parent, self.log, self._wake)
        self.drains = Drains(handle, cluster, self.log)
        self._configure(self._table, self.config)
        self._update(first)
        updates.reset()
        updates.then(self._on_update)

    def _configure(self, table: dict[str, Any], settings: config.Config) -> None:
        self._table, self.config = table, settings
        self.log.level = settings.log_level
        settings = containment.applied(settings, table, self.log)
        self.allocations.private = bool(table.get("access", {}).get("private-mode"))
        self.engine.cluster.configure(
            self.parent.defaults_for(settings) if self.parent else settings
        )
        self.discovery.configure(settings, table.get("fake-resources"))

    def _on_update(self, updates: Any) -> None:
        try:
            update = updates.get()
        except OSError as error:
            self.log.error(f"exiting, as the resource module has gone: {error}")
            self.stop()
            return
        updates.reset()
        self._update(update)
        self._wake()

    def _update(self, update: dict[str, Any]) -> None:
        cluster = self.engine.cluster
        up = idset.decode(update.get("up", ""))
        cluster.set_up(up, True)
        cluster.set_up(idset.decode(update.get("down", "")), False)
        if "shrink" in update:
            cluster.shrink(idset.decode(update["shrink"]))
        for key, present in (("property-add", True), ("property-remove", False)):
            for name, ranks in update.get(key, {}).items():
                cluster.change_property(name, idset.decode(ranks), present)
        if update.get("expiration", -1) >= 0:
            self.engine.expiration = update["expiration"]
        self.discovery.came_up(up)

    def _listen(self) -> None:
        """Register handlers. Those that answer go through `_answer`; the rest get no reply."""
        silent: dict[str, Handler] = {
            "sched.alloc": self._alloc,
            "sched.free": self._free,
            "sched.cancel": self._cancel,
            "sched.prioritize": self._prioritize,
        }
        owner: dict[str, Answerer] = {
            "sched.expiration": self._expiration,
            "sched.topo-drain": self._drain,
            f"{self.name}.config-reload": self._reload,
            f"{self.name}.stats-clear": lambda *_: self.stats.clear(self.engine),
        }
        anyone: dict[str, Answerer] = {
            "feasibility.check": self._check,
            "sched.resource-status": lambda *_: status.resource_status(self.engine),
            "sched.topo-status": self._status,
            "sched.topo-node": self._node,
            "sched.topo-why": lambda request, message: self._queries(message).why(request),
            "sched.topo-explain": lambda request, message: self._queries(message).explain(request),
            f"{self.name}.stats-get": lambda *_: self.stats.report(self.engine),
        }
        anyone = {
            t: access.screened(h, lambda: self.allocations.private) for t, h in anyone.items()
        }
        silent.update({t: functools.partial(self._answer, h) for t, h in (owner | anyone).items()})
        for topic, handler in silent.items():
            roles = FLUX_ROLE_OWNER | FLUX_ROLE_USER if topic in anyone else None
            self.handle.msg_watcher_create(
                self._dispatch, FLUX_MSGTYPE_REQUEST, topic, (topic, handler), rolemask=roles
            ).start()

    def _dispatch(
        self, _handle: Any, _watcher: Any, message: Any, route: tuple[str, Handler]
    ) -> None:
        began = time.perf_counter()
        try:
            route[1](message)
        except (ValueError, KeyError, TypeError) as error:
            self.log.error(f"{route[0]}: malformed request: {error!r}")
        self._wake()
        self.stats.paused(time.perf_counter() - began)

    def _answer(self, handler: Answerer, message: Any) -> None:
        """A handler returns its answer, or a future to answer after. No error ends the module."""
        try:
            answer = handler(_decode(wire.payload(message)), message)
            if hasattr(answer, "then"):
                answer.then(lambda future: self._answer(lambda *_: future.get(), message))
            else:
                self.handle.respond(message, answer)
        except InputError as error:
            self.handle.respond_error(message, errno.EINVAL, wire.printable(error))
        except OSError as error:
            self.handle.respond_error(
                message, error.errno or errno.EIO, wire.printable(error.strerror)
            )
        except Exception as error:
            self._log_bug()
            self.handle.respond_error(
                message, errno.EIO, wire.printable(f"internal error: {error!r}")
            )

    def _log_bug(self) -> None:
        for line in traceback.format_exc().splitlines():
            self.log.error(line)

    def _wake(self) -> None:
        """Arm the timer for the engine's next work. During a commit, jobs gather into a batch."""
        when = min(self.engine.next_time(), self.allocations.due)
        if when < self._armed_for and not self.allocations.full:
            self._armed_for = when
            least = _GATHER if self.allocations.busy else 0.0
            wire.arm(self._timer, min(max(least, when - time.time()), _LONGEST_SLEEP))

    def _tick(self, *_: object) -> None:
        began = time.perf_counter()
        self._armed_for = math.inf
        engine, allocations = self.engine, self.allocations
        try:
            decisions = engine.schedule(time.time())
        except Exception as error:
            self._log_bug()
            decisions = engine.recover_from_error(error)
        matched, starts = time.perf_counter(), 0
        for decision in decisions:
            if isinstance(decision, Start):
                starts += 1
                allocations.grant(decision)
            elif isinstance(decision, Deny):
                allocations.deny(*decision)
            else:
                allocations.annotate(decision)
        allocations.flush(time.time())
        while engine.cluster.warnings:
            self.log.warning(engine.cluster.warnings.pop(0))
        self._wake()
        self.stats.matched(starts, matched - began)
        self.stats.paused(time.perf_counter() - began)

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
        self._wake()
        self.stats.paused(time.perf_counter() - began)

    def _alloc(self, message: Any) -> None:
        text = wire.payload(message)
        try:
            request = _decode(text)
            jobid = values.integer("id", request["id"], 0, 1 << 64)
            ask, duration = self.reader.read(request.get("jobspec"))
        except InputError as error:
            found = _JOB_ID.search(text)
            if not found:
                raise
            self.allocations.open(int(found[1]), message)
            self.allocations.deny(int(found[1]), str(error))
            return
        if jobid in self.engine.ledger.jobs:
            raise InputError(f"job {jobid} already has resources")
        self.engine.submit(
            jobid,
            ask,
            duration,
            int(request["priority"]),
            request["t_submit"] + 0.0,
            request["userid"],
        )
        self.allocations.open(jobid, message)

    def _free(self, message: Any) -> None:
        request = json.loads(wire.payload(message))
        final = request.get("final", "R" not in request)
        self.engine.free(request["id"], None if final else rset.decode(request["R"]).ranks)

    def _cancel(self, message: Any) -> None:
        jobid = _decode(wire.payload(message))["id"]
        if self.engine.cancel(jobid):
            self.allocations.cancel(jobid)

    def _prioritize(self, message: Any) -> None:
        for jobid, priority in json.loads(wire.payload(message))["jobs"]:
            self.engine.prioritize(jobid, priority)

    def _expiration(self, request: dict[str, Any], _: Any) -> None:
        expiration = request.get("expiration")
        if not isinstance(expiration, (int, float)) or not 0 <= expiration < math.inf:
            raise InputError("expiration must be a time, or 0 for none")
        self.engine.set_expiration(values.integer("id", request.get("id"), 0, 1 << 64), expiration)

    def _check(self, request: dict[str, Any], _: Any) -> None:
        verdict = self.engine.verdict(self.reader.read(request.get("jobspec"))[0])
        # While topologies are coming in, a job gets the benefit of the doubt.
        if verdict.refusal and not (verdict.doubtful and self._in_doubt()):
            raise OSError(errno.EOVERFLOW if verdict.request else errno.EINVAL, verdict.refusal)

    def _in_doubt(self) -> bool:
        cluster = self.engine.cluster
        return self.discovery.busy or any(
            not group.ranks & cluster.ranks & ~cluster.unknown and group.ranks & cluster.unknown
            for group in cluster.resources.groups
        )

    def _reload(self, request: dict[str, Any], _: Any) -> None:
        settings = config.parse(request.get(config.NAME), self.args)
        for number, (_, path) in enumerate(settings.topology):
            if not os.access(path, os.R_OK):
                raise InputError(f"{config.NAME}.topology[{number}].path: cannot read {path}")
        self._configure(request, settings)

    def _queries(self, message: Any) -> queries.Queries:
        user = access.guest(message)
        return queries.Queries(self.engine, user, self.allocations.private, time.time())

    def _node(self, request: dict[str, Any], message: Any) -> dict[str, Any]:
        node = self._queries(message).node(request)
        return {**node, "drained": self.drains.on(node["rank"])}

    def _status(self, *_: object) -> dict[str, Any]:
        cluster = self.engine.cluster
        answer = status.cluster_status(self.engine)
        problems = {**self.discovery.problems, **cluster.problems}
        return {
            **answer,
            "drained": self.drains.entries,
            "options": self.args,
            "gpu_order": cluster.config.gpu_order,
            "undiscovered": idset.encode(cluster.unknown),
            "problems": [
                {"ranks": idset.encode(r), "text": text} for text, r in problems.items() if r
            ],
        }

    def _drain(self, request: dict[str, Any], _: Any) -> Any:
        self.engine.sync()
        ranks = queries.ranks_named(self.engine.cluster, request.get("target"))
        device = values.text("the device", request.get("device"))
        reason = request.get("reason") and values.text("the reason", request["reason"])
        drain = values.flag("drain", request.get("drain", True))
        return self.drains.change(ranks, device, (reason or "") if drain else None, time.time())
