"""Long work outside the engine, done in slices between the reactor's turns."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable, Generator
from typing import Any, TypeVar

from fluxsched_py.broker import wire

_SLICE = 0.005  # seconds

T = TypeVar("T")
# It yields None where it may pause, or a future after which it goes on.
Work = Generator[Any, None, T]


def result_of(future: Any) -> Work[Any]:
    """Wait for a future in a task. Under `steps.finish`, this blocks until the future is ready."""
    yield future
    future.cb_handle = None  # the bindings' refers to the future, and would keep it alive
    return future.get()


class Outcome:
    """A result that is yet to come. It has the `then` and `get` of Flux's futures."""

    def __init__(self) -> None:
        self._value: Any = None
        self._error: Exception | None = None
        self._callback: Callable[[Outcome], object] = Outcome.get

    def then(self, callback: Callable[[Outcome], object]) -> None:
        """Have the callback called when the result is there."""
        self._callback = callback

    def get(self) -> Any:
        """Return the result, or raise the error that came in its place."""
        if self._error:
            raise self._error
        return self._value

    def settle(self, value: Any, error: Exception | None = None) -> None:
        """Give the outcome its result or an error, and call the callback."""
        self._value, self._error = value, error
        self._callback(self)


class Tasks:
    """Runs tasks one after the other. One that waits for a future keeps the later ones waiting."""

    def __init__(self, handle: Any, handled: Callable[[float], None]) -> None:
        self._handled = handled  # is told when each slice began
        self._timer = handle.timer_watcher_create(0.0, self._tick)
        self._line: deque[tuple[Work[Any], Outcome]] = deque()

    @property
    def busy(self) -> bool:
        """Whether any task is unfinished."""
        return bool(self._line)

    def start(self, work: Work[Any]) -> Outcome:
        """Add a task. It begins at the reactor's next turn at the soonest."""
        if not self._line:
            self._go_on()
        self._line.append((work, Outcome()))
        return self._line[-1][1]

    def _go_on(self, *_: object) -> None:
        wire.arm(self._timer, 0.0)

    def _tick(self, *_: object) -> None:
        began = time.perf_counter()
        try:
            awaited = next(self._line[0][0])
            while awaited is None and time.perf_counter() < began + _SLICE:
                awaited = next(self._line[0][0])
        except StopIteration as stop:
            self._end(stop.value, None)
        except Exception as error:
            self._end(None, error)
        else:
            if awaited is None:
                self._go_on()
            else:
                awaited.then(self._go_on)
        self._handled(began)

    def _end(self, value: Any, error: Exception | None) -> None:
        _, outcome = self._line.popleft()
        if self._line:
            self._go_on()
        outcome.settle(value, error)
