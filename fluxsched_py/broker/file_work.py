"""Work with files in a thread of its own, so that a hanging file server cannot stall the module.

The work must touch nothing that the module uses. It is given up once it has gone without a step
for `PATIENCE`. Its thread cannot be stopped, and stays until the server answers.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from typing import Any

from fluxsched_py.steps import Steps
from rlite.errors import InputError

PATIENCE = 5.0  # seconds
_POLL = 0.01
_TURN = 0.002  # seconds for which the thread runs, and then leaves the interpreter to the module


class NoAnswer(InputError):
    """The file server has not answered in time."""


class FileWork:
    """It starts at once. It has the `then` and `get` of Flux's futures."""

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
    def hangs(self) -> bool:
        """Whether it has gone without a step for too long, and still does."""
        return self._thread.is_alive() and time.monotonic() > self._last_step + PATIENCE

    @property
    def is_ready(self) -> bool:
        """Whether `get` would return at once."""
        self._is_given_up |= self.hangs
        return self._is_given_up or not self._thread.is_alive()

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
        if self._thread.is_alive():
            raise NoAnswer(f"{self.path}: its file system has not answered for {PATIENCE:g} s")
        if self._error:
            raise self._error
        return self._value
