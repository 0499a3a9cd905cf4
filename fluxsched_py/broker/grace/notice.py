"""The notice that tells a running job to leave, and how it is served."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from flux.constants import FLUX_RPC_NORESPONSE
from flux.future import Future

from fluxsched_py.broker import wire

# Keys in the job's namespace. sched-topo-grace.lua and the relay's rc1 task name them too.
KEY = "sched-topo.notice"
RELAY_KEY = "sched-topo.relay"

_FATAL, _NOT_FATAL = 0, 5  # severities of an exception


class Notice(NamedTuple):
    """What a job is told. It is stored as a JSON object with these keys."""

    note: str  # for the job's exceptions
    signal: int
    ends_at: float
    withdrawn: bool = False  # the job may run on. It counts as cut short only until `ends_at`


def serve(handle: Any, jobid: int, notice: Notice, unless_served: bool = False) -> None:
    """Store a notice, and only then signal the job. A job that has not begun is left alone."""

    def store(is_served: bool) -> None:
        if not is_served:
            _then(_store(handle, jobid, notice), announce)

    def announce(is_stored: bool) -> None:
        left = max(0.0, notice.ends_at - time.time())
        _raise(handle, jobid, _NOT_FATAL, f"{notice.note}: it will be ended in {left:.0f}s")
        if is_stored:
            _then(_look_for(handle, jobid, RELAY_KEY), signal)

    def signal(has_relay: bool) -> None:
        if not has_relay:
            request = {"id": jobid, "signum": notice.signal}
            handle.rpc("job-manager.kill", request, flags=FLUX_RPC_NORESPONSE)

    if unless_served:
        _then(_look_for(handle, jobid, KEY), store)
    else:
        store(False)


def withdraw(handle: Any, jobid: int, notice: Notice) -> None:
    """Let a job that outlasts its grace time complete after all."""
    _then(_store(handle, jobid, notice._replace(withdrawn=True)), lambda _: None)


def end(handle: Any, jobid: int, note: str) -> None:
    """Fail a job, which ends its tasks."""
    _raise(handle, jobid, _FATAL, note)


def _raise(handle: Any, jobid: int, severity: int, note: str) -> None:
    """The request fails only for a job that has ended."""
    request = {"id": jobid, "type": "preempt", "severity": severity, "note": note}
    handle.rpc("job-manager.raise", request, flags=FLUX_RPC_NORESPONSE)


def _store(handle: Any, jobid: int, notice: Notice) -> Any:
    entry = (KEY.encode(), wire.dumps(notice._asdict()))
    return wire.commit(handle, [entry], b"job-%d" % jobid)


def _look_for(handle: Any, jobid: int, key: str) -> Any:
    return wire.probe(handle, key.encode(), b"job-%d" % jobid)


def _then(pending: Any, callback: Callable[[bool], None]) -> None:
    """Tell a callback whether a C future has succeeded."""

    def done(future: Any) -> None:
        future.cb_handle, succeeded = None, False  # the handle refers to the future
        with contextlib.suppress(OSError):
            future.get()
            succeeded = True
        callback(succeeded)

    Future(pending).then(done)
