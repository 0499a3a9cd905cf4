"""Keep Python's garbage collector from pausing the reactor for long."""

from __future__ import annotations

import gc

_SECONDS_BETWEEN = 0.05  # of the module's own work
_NEVER = 1 << 30


class Collector:
    """A full collection of a large queue would take seconds, and jobs form no cycles, so only
    young objects are collected. Python counts those as allocations less deallocations, so while
    a cache replaces its entries they pile up unseen. Hence they are also collected by the clock.
    """

    def __init__(self) -> None:
        gc.freeze()
        gc.set_threshold(5000, 10, _NEVER)
        gc.enable()
        self._seconds = 0.0  # since the last collection

    def worked(self, seconds: float) -> None:
        """Count some work, and collect if it is time to."""
        self._seconds += seconds
        if self._seconds > _SECONDS_BETWEEN:
            self._seconds = 0.0
            gc.collect(1)
