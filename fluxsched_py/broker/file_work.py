"""Work with files in a thread of its own, so that a hanging file server cannot stall the module.

The work must touch nothing that the module uses. It is given up once it has gone without a step
for `PATIENCE`. Its thread cannot be stopped, and stays until the server answers.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Hashable
from typing import Any

from fluxsched_py.broker.tasks import Work, result_of
from fluxsched_py.steps import Steps
from rlite.errors import InputError

PATIENCE = 5.0  # seconds
_POLL = 0.01
_TURN = 0.002  # seconds for which the thread runs, and then leaves the interpreter to the module


class NoAnswer(InputError):
    """The file server has not answered in time."""


class FileWork:
    """One piece of work, which starts at once. It has the `then` and `get` of Flux's futures."""

    def __init__(self, handle: Any, work: Callable[[FileWork], Steps[Any]]) -> None:
        self._handle = handle
        self.path = ""  # the work names here the file that it is at, for the error
        self._value: Any = None
        self._error: Exception | None = None
        self._last_step = time.monotonic()
        self._has_priority = False  # the module does nothing but wait for it
        self._is_given_up = False  # it stays so, lest `get` wait again for a server that flaps
        self._thread = threading.Thread(target=self._run, args=(work(self),), daemon=True)
        self._thread.start()

    def _run(self, steps: Steps[Any]) -> None:
        turn_ends = time.monotonic() + _TURN
        try:
            while True:
                next(steps)
                self._last_step = time.monotonic()
                if self._last_step > turn_ends and not self._has_priority:
                    time.sleep(_TURN)
                    turn_ends = time.monotonic() + _TURN
        except StopIteration as stop:
            self._value = stop.value
        except Exception as error:
            self._error = error

    @property
    def is_running(self) -> bool:
        """Whether the thread has yet to end, even if the work has been given up."""
        return self._thread.is_alive()

    @property
    def hangs(self) -> bool:
        """Whether the work has gone without a step for too long, and still does."""
        return self.is_running and time.monotonic() > self._last_step + PATIENCE

    @property
    def is_ready(self) -> bool:
        """Whether `get` would return at once."""
        self._is_given_up |= self.hangs
        return self._is_given_up or not self.is_running

    def then(self, callback: Callable[[FileWork], object]) -> None:
        """Have the reactor call this once the work is ready."""

        def look(*_: object) -> None:
            if self.is_ready:
                timer.stop()
                timer.destroy()
                callback(self)

        timer = self._handle.timer_watcher_create(_POLL, look, repeat=_POLL).start()

    def get(self) -> Any:
        """Wait for the result. Raises what the work raised, or `NoAnswer`."""
        self._has_priority = True
        while not self.is_ready:
            self._thread.join(_POLL)
        self._has_priority = False
        if self.is_running:
            raise NoAnswer(f"{self.path}: its file system has not answered for {PATIENCE:g} s")
        if self._error:
            raise self._error
        return self._value


class Worker:
    """Begins `FileWork`, but not the same again while that hangs, so threads do not pile up."""

    def __init__(self, handle: Any) -> None:
        self._handle = handle
        self._begun: dict[Hashable, FileWork] = {}  # by what each was for

    def begin(self, key: Hashable, work: Callable[[FileWork], Steps[Any]]) -> FileWork:
        """Begin some work, or return the earlier work with that key if it still hangs."""
        self._begun = {other: it for other, it in self._begun.items() if it.is_running}
        if not (key in self._begun and self._begun[key].hangs):
            self._begun[key] = FileWork(self._handle, work)
        return self._begun[key]

    def do(self, key: Hashable, work: Callable[[FileWork], Steps[Any]]) -> Work[Any]:
        """Begin some work from a task, and wait for its result. Raises as `FileWork.get` does."""
        return (yield from result_of(self.begin(key, work)))
