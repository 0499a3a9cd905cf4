"""The time of day for the engine, and word of it being set."""

from __future__ import annotations

import time
from collections.abc import Callable

LONGEST_SLEEP = 1.0  # seconds; a timer does not follow the clock, so a jump is noticed only awake
_LEAST_JUMP = 1.0


class Clock:
    """Compares the time of day with a clock that nobody can set."""

    def __init__(self, jumped: Callable[[float], None]) -> None:
        self._jumped = jumped
        self._offset = time.time() - time.monotonic()

    def read(self) -> float:
        """Return the time of day. If it has jumped since the last call, `jumped` is told first."""
        before, now, after = time.monotonic(), time.time(), time.monotonic()
        if after - before < _LEAST_JUMP / 2:  # else the process was stopped in between
            jump, self._offset = now - before - self._offset, now - before
            if abs(jump) >= _LEAST_JUMP:
                self._jumped(jump)
        return now
