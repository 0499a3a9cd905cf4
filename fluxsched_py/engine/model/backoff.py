"""Wait ever longer before work that keeps failing is tried again."""

from __future__ import annotations

import math

_FIRST_WAIT = 0.5  # seconds
_LONGEST_WAIT = 30.0


class Backoff:
    """When one kind of work may next be tried."""

    def __init__(self) -> None:
        self.until = -math.inf
        self._wait = _FIRST_WAIT

    def failed(self, now: float) -> None:
        """Put the next try off, by twice as long as the last time."""
        self.until, self._wait = now + self._wait, min(2 * self._wait, _LONGEST_WAIT)

    def succeeded(self) -> None:
        """Let the work go on as usual."""
        self.until, self._wait = -math.inf, _FIRST_WAIT
