"""See to it that the job shells of every rank load our plugins, before that rank gets a job.

Without them a task could not open a shared GPU, and would lose its binding. A job's shells would
also number its tasks differently if only some had them. A broker that was started with our
modprobe files is ready. Any other is sent the plugins, so it needs no installation.
"""

from __future__ import annotations

import errno
import itertools
import runpy
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Any

from flux.constants import FLUX_RPC_STREAMING

from fluxsched_py.broker import futures, wire
from rlite import idset

_HOOK = "lib/flux/fluxsched/hook.py"
_IN_FLIGHT = 64
_LONGEST_CAUSE = 400
_LONGEST_PAUSE = 60.0  # seconds between two tries
_STDERR = 2  # RFC 42's flag that asks for that stream


class ShellPlugins:
    """Gives the plugins to the ranks that lack them, and tells `checked` of each that is done."""

    def __init__(self, handle: Any, checked: Callable[[int], None]) -> None:
        self._handle, self._checked = handle, checked
        prefix = next(p for p in Path(__file__).resolve().parents if (p / _HOOK).exists())
        script = prefix / _HOOK
        hook = runpy.run_path(str(script))
        files = hook["files_of"](str(prefix))
        self._attribute, self._mark = hook["ATTRIBUTE"], hook["mark_of"](files)
        words = ["flux", "python", "-c", script.read_text("utf-8")]
        words += itertools.chain(*files.items())
        self._command = {"cmdline": words, "cwd": "/", "env": {}, "opts": {}, "channels": []}
        self._queue: deque[int] = deque()
        self._in_flight = 0
        self.asking = 0  # the ranks that are queued or in flight
        self.failures: dict[str, int] = {}  # the ranks that could not be given them, by the cause
        self._retry = handle.timer_watcher_create(0.0, self._try_again)
        self._pause = 1.0  # it grows, so that a lasting fault costs little

    @property
    def unready(self) -> int:
        """The ranks that must not be given a job now."""
        return self.asking | sum(self.failures.values())

    def check(self, ranks: int) -> None:
        """Ask ranks whether they have the plugins, which a restart of their brokers may lose."""
        self._queue.extend(idset.members(ranks & ~self.asking))
        self.asking |= ranks
        while self._queue and self._in_flight < _IN_FLIGHT:
            self._in_flight += 1
            rank = self._queue.popleft()
            self._handle.rpc("attr.get", {"name": self._attribute}, nodeid=rank).then(
                self._on_attribute, rank, timeout=futures.TIMEOUT
            )

    def _try_again(self, *_: object) -> None:
        self._pause = min(2 * self._pause, _LONGEST_PAUSE)
        self.check(sum(self.failures.values()))

    def _on_attribute(self, future: Any, rank: int) -> None:
        try:
            is_ready = self._mark in futures.result(future, future.get)["value"]
        except OSError as error:
            self._on_error(rank, error)
            return
        if is_ready:
            self._finish(rank)
        else:
            request = {"cmd": self._command, "flags": _STDERR}
            self._handle.rpc("rexec.exec", request, nodeid=rank, flags=FLUX_RPC_STREAMING).then(
                self._on_process, rank, {"status": None, "said": ""}, timeout=futures.TIMEOUT
            )

    def _on_process(self, future: Any, rank: int, process: dict[str, Any]) -> None:
        """Follow the stream of an RFC 42 process, which ends with ENODATA."""
        try:
            event = futures.next_of(future)
        except OSError as error:
            if error.errno != errno.ENODATA:
                self._on_error(rank, error)
            elif process["status"] == 0:
                self._finish(rank)
            else:
                lines = process["said"].strip().splitlines()
                # A path is left out, since it differs from rank to rank and from try to try.
                cause = lines[-1].partition(": '")[0] if lines else f"status {process['status']}"
                self._finish(rank, cause)
            return
        if event["type"] == "finished":
            process["status"] = event["status"]
        elif event["type"] == "output":
            process["said"] = (process["said"] + event["io"].get("data", ""))[-_LONGEST_CAUSE:]

    def _on_error(self, rank: int, error: OSError) -> None:
        """Ask a slow rank again. Pass one that has no broker, as in a test: it starts no shell."""
        if isinstance(error, TimeoutError):
            self._in_flight -= 1
            self._queue.append(rank)
            self.check(0)
        else:
            self._finish(rank, "" if error.errno == errno.EHOSTUNREACH else str(error))

    def _finish(self, rank: int, cause: str = "") -> None:
        bit = 1 << rank
        self.failures = {
            text: rest for text, ranks in self.failures.items() if (rest := ranks & ~bit)
        }
        if cause:
            text = f"it gets no jobs until its job shells can be given our plugins: {cause}"
            wire.arm(self._retry, self._pause)
            self.failures[text] = self.failures.get(text, 0) | bit
        self.asking &= ~bit
        self._in_flight -= 1
        self.check(0)
        self._checked(rank)
