"""Serve notices on an instance's jobs, without blocking its reactor."""

from __future__ import annotations

import re
import time
from collections.abc import Generator
from typing import Any, TypeVar

from flux.constants import FLUX_RPC_NORESPONSE, FLUX_RPC_STREAMING
from flux.future import Future

from fluxsched_py.broker import wire
from fluxsched_py.broker.grace.notice import KEY, PLUGIN_KEY, RELAY_KEY, RUNS_UNTIL, Notice
from fluxsched_py.broker.tasks import Outcome, result_of

SETTLE = 1.0  # seconds that a program is given after its start, to set up its handler
_FATAL, _NOT_FATAL = 0, 5  # severities of an exception
_SHELL_START = re.compile(rb'"name\\":\s*\\"shell\.start\\"')
_HEAD = 200  # bytes of an event that are looked at; the job's user could make it huge

T = TypeVar("T")
Errand = Generator[Any, None, T]  # it yields each future that it waits for


class Courier:
    """Tells jobs to leave, spares them or ends them. Each call returns at once."""

    def __init__(self, handle: Any) -> None:
        self._handle = handle
        # The notices of jobs that have yet to get their signal. One that is taken out gives none.
        self._unsignalled: dict[int, Notice] = {}
        self._amending = 0  # the amendments that are under way

    @property
    def is_amending(self) -> bool:
        """Whether the reactor must run on for some call of `amend` to take effect."""
        return bool(self._amending)

    def serve(self, jobid: int, notice: Notice, unless_served: bool = False) -> None:
        """Store a notice and then signal the job, as soon as its tasks have started."""

        def errand() -> Errand[None]:
            if unless_served and (yield from self._has(jobid, KEY)):
                if self._is_due(jobid, notice):
                    yield from self._store(jobid, notice)
            else:
                yield from self._deliver(jobid, notice)
            if self._is_due(jobid, notice):
                del self._unsignalled[jobid]

        self._unsignalled[jobid] = notice
        _run(errand())

    def amend(self, jobid: int, notice: Notice) -> None:
        """Replace the notice that a job was served, and send no further signal."""
        if notice.withdrawn and jobid in self._unsignalled:
            del self._unsignalled[jobid]
            notice = notice._replace(lapses_at=0.0)  # nothing has disturbed the job

        def errand() -> Errand[None]:
            # If a later notice is on its way to the job, that one holds.
            if (yield from self._has(jobid, KEY)) and jobid not in self._unsignalled:
                yield from self._store(jobid, notice)
            self._amending -= 1

        self._amending += 1
        _run(errand())

    def end(self, jobid: int, note: str) -> None:
        """Fail a job, which ends its tasks."""
        self._unsignalled.pop(jobid, None)
        self._raise(jobid, _FATAL, note)

    def _is_due(self, jobid: int, notice: Notice) -> bool:
        return self._unsignalled.get(jobid) is notice

    def _deliver(self, jobid: int, notice: Notice) -> Errand[None]:
        is_stored = yield from self._store(jobid, notice)
        left = max(0.0, notice.ends_at - time.time())
        self._raise(jobid, _NOT_FATAL, f"{notice.note}: it will be ended in {left:.0f}s")
        has_plugin = is_stored and (yield from self._has(jobid, PLUGIN_KEY))
        if not has_plugin:
            if not (yield from self._tasks_start(jobid)):
                return
            # Tasks that ran all along without the plugin have had their time to settle.
            if not is_stored or (yield from self._has(jobid, PLUGIN_KEY)):
                yield self._pause(min(SETTLE, (notice.ends_at - time.time()) / 2))
            if not (self._is_due(jobid, notice) and (yield from self._store(jobid, notice))):
                return
            has_plugin = yield from self._has(jobid, PLUGIN_KEY)
        has_relay = yield from self._has(jobid, RELAY_KEY)
        if self._is_due(jobid, notice):
            if not has_plugin:
                self._fail_in_advance(jobid, notice)
            if not has_relay:
                self._send("job-manager.kill", {"id": jobid, "signum": notice.signal})

    def _fail_in_advance(self, jobid: int, notice: Notice) -> None:
        """Fail a job whose shell will not do so, since it is too late once the job has exited.

        The execution system hears only of exceptions that are raised, so the tasks run on.
        """
        context = {"type": "preempt", "severity": _FATAL, "note": notice.note}
        event = {"name": "exception", "context": {**context, RUNS_UNTIL: notice.ends_at}}
        self._send("job-manager.post-event.post", {"id": jobid, **event})

    def _tasks_start(self, jobid: int) -> Errand[bool]:
        """Wait until a job has started its tasks, or has ended. Returns whether it started them."""
        request = {"id": jobid, "path": "guest.exec.eventlog", "flags": 0}
        events = self._handle.rpc("job-info.eventlog-watch", request, flags=FLUX_RPC_STREAMING)
        outcome, seen = Outcome(), False

        def heard(_: object) -> None:
            nonlocal seen
            try:
                text = wire.next_answer(events)
            except OSError:
                events.cb_handle = None  # it refers to the future, and would keep it alive
                outcome.settle(seen)
                return
            if not seen and _SHELL_START.search(text, 0, _HEAD):
                seen = True
                self._send(
                    "job-info.eventlog-watch-cancel", {"matchtag": events.pimpl.get_matchtag()}
                )

        events.then(heard)
        return bool((yield from result_of(outcome)))

    def _pause(self, seconds: float) -> Outcome:
        def wake(*_: object) -> None:
            timer.stop()
            timer.destroy()
            outcome.settle(None)

        outcome = Outcome()
        timer = self._handle.timer_watcher_create(max(0.0, seconds), wake).start()
        return outcome

    def _raise(self, jobid: int, severity: int, note: str) -> None:
        request = {"id": jobid, "type": "preempt", "severity": severity, "note": note}
        self._send("job-manager.raise", request)

    def _send(self, topic: str, request: dict[str, Any]) -> None:
        """Send a request that can fail only because its job has ended."""
        self._handle.rpc(topic, request, flags=FLUX_RPC_NORESPONSE)

    def _store(self, jobid: int, notice: Notice) -> Errand[bool]:
        """Store a notice. That fails before the job's prolog is over, and after the job's end."""
        entry = (KEY.encode(), wire.dumps(notice._asdict()))
        return _succeeds(wire.commit(self._handle, [entry], b"job-%d" % jobid))

    def _has(self, jobid: int, key: str) -> Errand[bool]:
        return _succeeds(wire.probe(self._handle, key.encode(), b"job-%d" % jobid))


def _succeeds(pending: Any) -> Errand[bool]:
    """Wait for a C future, and return whether it has succeeded."""
    try:
        yield from result_of(Future(pending))
    except OSError:
        return False
    return True


def _run(errand: Errand[None]) -> None:
    """Take an errand to its next future, and go on from there when that is ready."""
    awaited = next(errand, None)
    if awaited is not None:
        awaited.then(lambda _: _run(errand))
