"""Keep Python's garbage collector from pausing the reactor for long."""

from __future__ import annotations

import gc

_SECONDS_BETWEEN = 0.05  # of the module's own work
_NEVER = 1 << 30


class Collector:
    """Collects only young objects, both by their number and by the time worked.

    A full collection of a large queue would take seconds, and jobs form no cycles. Python counts
    young objects as allocations less deallocations, so they pile up unseen while a cache replaces
    its entries.
    """

    def __init__(self) -> None:
        gc.freeze()
        gc.set_threshold(5000, 10, _NEVER)
        gc.enable()
        self._seconds = 0.0  # since the last collection

    def worked(self, seconds: float) -> None:
        """Count some seconds of the module's work, and collect once they add up to enough."""
        self._seconds += seconds
        if self._seconds > _SECONDS_BETWEEN:
            self._seconds = 0.0
            gc.collect(1)
