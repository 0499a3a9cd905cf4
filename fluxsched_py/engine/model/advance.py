"""Advance reservations: nodes that the owner sets aside for some users, or for maintenance."""

from __future__ import annotations

import bisect
import math
from collections.abc import Iterator
from typing import NamedTuple

from rlite import idset

DAY = 86400.0
REPEATS = {"daily": DAY, "weekly": 7 * DAY}
_LEAPS = 32  # two that have not met after so many periods never do, until the clocks change


class AdvanceReservation(NamedTuple):
    """Nodes set aside for some users for a time. One for nobody is a maintenance window."""

    name: str
    start: float  # of its first period
    duration: float
    ranks: int  # a bitset of `rlite`
    nnodes: int = 0  # if it was made by count
    users: tuple[int, ...] = ()
    repeat: str = ""  # a key of REPEATS
    preempts: bool = False  # other jobs may run up to each start, and are ended then
    # From each of these times on, periods start so many seconds later, to keep their local time.
    clock_changes: tuple[tuple[float, float], ...] = ()
    groups: tuple[int, ...] = ()  # the ids of Unix groups whose members may enter it too
    banks: tuple[str, ...] = ()  # and the banks whose jobs may

    @property
    def maintenance(self) -> bool:
        """Whether it is a maintenance window."""
        return not (self.users or self.groups or self.banks)

    @property
    def interval(self) -> float:
        """The seconds from one period's start to the next, or infinity if it does not repeat."""
        return REPEATS.get(self.repeat, math.inf)

    @property
    def precedence(self) -> int:
        """Its priority on a node that two reservations have at once.

        The one with the greater number keeps the other's jobs off the node.
        """
        return 0 if not self.maintenance else 1 if self.repeat else 2

    def is_over(self, time: float) -> bool:
        """Whether the reservation has no period left at a time."""
        return not self.repeat and self.start + self.duration <= time

    def lacks_nodes(self, lost: int) -> bool:
        """Whether it should get other nodes. A window keeps its own, which are drained for work."""
        is_short = bool(self.ranks & lost) or idset.count(self.ranks) < self.nnodes
        return bool(self.nnodes) and not self.maintenance and is_short

    def may_meet(self, other: AdvanceReservation) -> bool:
        """Whether it may be booked on a node that another has for some of the same time.

        A window may lie over anything. A reservation for users may be booked around a window, but
        not so that the window takes its start or its end, or the same hours time and again.
        """
        if self.maintenance or not other.maintenance:
            return self.maintenance
        if self.repeat:
            return not other.repeat
        end = self.start + self.duration
        first, last = other.period_at(self.start), other.period_at(end)
        return not ((first and first.start <= self.start) or (last and last.start < end))

    def period_at(self, time: float) -> Period | None:
        """The period that is under way at a time, or else the next."""
        return next(self.periods(time), None)

    def periods(self, time: float) -> Iterator[Period]:
        """Yield the periods that end after a time, in order."""
        if not self.repeat:
            if not self.is_over(time):
                yield Period(self.start, self.start + self.duration, self)
            return
        number = max(0, int((time - self.start) // self.interval) - 1)
        while True:
            start = self.start + number * self.interval
            changes = bisect.bisect_right(self.clock_changes, (start, math.inf))
            start += self.clock_changes[changes - 1][1] if changes else 0
            if time < start + self.duration:
                yield Period(start, start + self.duration, self)
            number += 1

    def keeps_clear_of(self, other: AdvanceReservation) -> bool:
        """Whether two reservations repeat so far apart that no change of clocks makes them meet."""
        if not (self.repeat and other.repeat):
            return False
        return self._misses(other, 0.0, self._largest_shift() + other._largest_shift())

    def _misses(self, other: AdvanceReservation, shift: float, drift: float = 0.0) -> bool:
        """Whether two that repeat never meet if `other` is `shift` later, give or take `drift`."""
        cycle = min(self.interval, other.interval)
        gap = (other.start + shift - self.start) % cycle
        return self.duration + drift <= gap <= cycle - other.duration - drift

    def _largest_shift(self) -> float:
        return max([abs(shift) for _, shift in self.clock_changes], default=0.0)

    def first_clash(self, other: AdvanceReservation, time: float) -> float | None:
        """When the two would first be under way at once, from a time on, on whichever nodes."""
        if not (self.repeat and other.repeat):
            return self._first_meeting(other, time)
        our_runs, their_runs = self._runs(), other._runs()
        ours, theirs = next(our_runs), next(their_runs)
        while True:
            start, end = max(time, ours.start, theirs.start), min(ours.end, theirs.end)
            if start < end and not self._misses(other, theirs.shift - ours.shift):
                found = self._first_meeting(other, start)
                if found is not None:
                    return found
            if end == math.inf:
                return None
            if ours.end == end:
                ours = next(our_runs)
            else:
                theirs = next(their_runs)

    def _runs(self) -> Iterator[_Run]:
        """Yield a repeating reservation's periods in runs, cut at each change of the clocks."""
        first, shift, interval = self.start, 0.0, self.interval
        for time, next_shift in self.clock_changes:
            following = self.start + math.ceil((time - self.start) / interval) * interval
            if following > first:
                yield _Run(first + shift, following - interval + shift + self.duration, shift)
                first = following
            shift = next_shift
        yield _Run(first + shift, math.inf, shift)

    def _first_meeting(self, other: AdvanceReservation, time: float) -> float | None:
        for _ in range(_LEAPS):
            ours, theirs = self.period_at(time), other.period_at(time)
            if ours is None or theirs is None:
                break
            time = max(ours.start, theirs.start)
            if time < min(ours.end, theirs.end):
                return time
        return None


class _Run(NamedTuple):
    """Consecutive periods that a change of the clocks has shifted by the same amount."""

    start: float  # of the first
    end: float  # of the last
    shift: float


class Period(NamedTuple):
    """One stretch of time for which a reservation has its nodes."""

    start: float
    end: float
    reservation: AdvanceReservation

    def lies_over(self, other: Period) -> bool:
        """Whether it keeps the jobs inside another period off the nodes that both have."""
        return self.reservation.precedence > other.reservation.precedence
