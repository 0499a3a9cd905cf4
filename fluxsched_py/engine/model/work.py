"""How long work is cut into slices.

A function whose time depends on jobs, nodes or input is a generator. It charges the meter as it
goes, and yields when the slice is used up:

    if meter.spend(work):
        yield

Nothing changes while it is paused, so where it pauses never changes what it returns.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from fluxsched_py.steps import Steps

T = TypeVar("T")

SLICE = 6000  # the usual work between two pauses; a unit is a microsecond or two


class TooDear(Exception):
    """Raised when some work is dropped because it took more than it was allowed."""


class WorkMeter:
    """Counts the work of one engine."""

    def __init__(self) -> None:
        self.done = 0
        self.slice = 0.0  # the work that the current slice began with
        self._slice_ends = 0.0

    def begin_slice(self, work: float) -> None:
        """Allow this much more work before the next pause."""
        self.slice, self._slice_ends = work, self.done + work

    def spend(self, work: int) -> bool:
        """Count some work. Returns whether it is time to pause."""
        self.done += work
        return self.done > self._slice_ends

    def within(self, work: float, steps: Steps[T], gives_up: Callable[[], bool]) -> Steps[T]:
        """Run steps that change nothing. Past `work`, raise `TooDear` once `gives_up` says so."""
        deadline = self.done + work
        try:  # `contextlib.closing` would cost as much as a short try of a job
            while True:
                slice_ends = self._slice_ends
                if self.done <= deadline:
                    self._slice_ends = min(slice_ends, deadline)
                try:
                    next(steps)
                except StopIteration as stop:
                    found: T = stop.value
                    return found
                finally:
                    self._slice_ends = slice_ends
                if self.done > deadline and gives_up():
                    raise TooDear
                if self.done > slice_ends:
                    yield
        finally:
            steps.close()
