"""Long work outside the engine, done in slices between the reactor's turns."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable
from typing import Any

from fluxsched_py.broker import wire
from fluxsched_py.steps import Steps

_SLICE = 0.005  # seconds


class Task:
    """One piece of work. It looks like a future to `Service`."""

    def __init__(self, steps: Steps[None]) -> None:
        self._steps = steps
        self._error: Exception | None = None
        self._callback: Callable[[Task], None] = Task.get

    def then(self, callback: Callable[[Task], None]) -> None:
        """Have this called at the end."""
        self._callback = callback

    def get(self) -> None:
        """Raise what the work raised."""
        if self._error:
            raise self._error

    def advance(self, deadline: float) -> bool:
        """Work until then at most. Returns whether it is done."""
        try:
            for _ in self._steps:
                if time.perf_counter() > deadline:
                    return False
        except Exception as error:
            self._error = error
        self._callback(self)
        return True


class Tasks:
    """Runs tasks one after the other."""

    def __init__(self, handle: Any, handled: Callable[[float], None]) -> None:
        self._handled = handled  # is told when each slice began
        self._timer = handle.timer_watcher_create(0.0, self._tick)
        self._line: deque[Task] = deque()

    @property
    def busy(self) -> bool:
        """Whether any is unfinished."""
        return bool(self._line)

    def start(self, steps: Steps[None]) -> Task:
        """Add one. It begins at the reactor's next turn at the soonest."""
        self._line.append(Task(steps))
        wire.arm(self._timer, 0.0)
        return self._line[-1]

    def _tick(self, *_: object) -> None:
        began = time.perf_counter()
        if self._line[0].advance(began + _SLICE):
            self._line.popleft()
        if self._line:
            wire.arm(self._timer, 0.0)
        self._handled(began)
