"""How long work is cut into slices.

A function whose time depends on jobs, nodes or input is a generator. It charges the meter as it
goes, and yields when the slice is used up:

    if meter.spend(work):
        yield

Nothing changes while it is paused, so where it pauses never changes what it returns.
"""

from __future__ import annotations

SLICE = 6000  # the usual work between two pauses; a unit is a microsecond or two


class WorkMeter:
    """Counts the work of one engine."""

    def __init__(self) -> None:
        self.done = 0
        self._slice_ends = 0.0

    def begin_slice(self, work: float) -> None:
        """Allow this much more work before the next pause."""
        self._slice_ends = self.done + work

    def spend(self, work: int) -> bool:
        """Count some work. Returns whether it is time to pause."""
        self.done += work
        return self.done > self._slice_ends
