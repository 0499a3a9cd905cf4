"""Follow the nodes that the calendar closes to one job, as a forecast moves its start later."""

from __future__ import annotations

import functools
import heapq
import math
import operator

from fluxsched_py.engine.calendar.calendar import Calendar, Stay
from fluxsched_py.engine.model.advance import DAY, Period
from fluxsched_py.engine.model.ranks import RankSet
from fluxsched_py.engine.model.work import WorkMeter
from fluxsched_py.steps import Steps

_ALL_REPEATS_SEEN = 8 * DAY


class Closures:
    """The nodes closed to a job that may start up to `delay` after each time asked about."""

    def __init__(
        self, calendar: Calendar, job: Stay, ranks: RankSet, delay: float, meter: WorkMeter
    ) -> None:
        self._calendar, self._job, self._delay, self._meter = calendar, job, delay, meter
        self._ranks = ranks.bits()
        self._own = calendar.periods.get(job.reservation)  # the period that the job runs inside
        self._coming: list[tuple[float, Period]] = []  # a heap, by when each begins to close
        self._closing: list[tuple[float, Period]] = []  # a heap, by their ends
        self._for_ever = 0  # closed by periods that repeat too often for the job to fit between
        self._last_first_end = 0.0
        self.closed = 0  # a bitset of `rlite`
        self.next_opening = math.inf

    def begin(self, now: float) -> Steps[None]:
        """Start at the present."""
        own = self._own
        if own:
            self._last_first_end = own.end
        for period in self._calendar.periods.values():
            reservation = period.reservation
            if reservation.ranks & self._ranks and (own is None or period.lies_over(own)):
                lead = self._lead(period)
                heapq.heappush(self._coming, (period.start - lead, period))
                self._last_first_end = max(self._last_first_end, period.end)
                if lead > reservation.interval - reservation.duration:
                    self._for_ever |= reservation.ranks
            if self._meter.spend(2):
                yield
        yield from self.advance(now)

    def _lead(self, period: Period) -> float:
        lead = self._calendar.lead(period.reservation, self._job) + self._delay
        return min(lead, self._own.reservation.duration) if self._own else lead

    def repeats_after(self, time: float) -> float:
        """If nothing else happens after a time, no opening later than this brings anything new."""
        return max(time, self._last_first_end) + _ALL_REPEATS_SEEN

    def advance(self, time: float) -> Steps[None]:
        """Go on to a later start."""
        if self._job.reservation:
            yield from self._advance_inside(time)
        elif time == math.inf:
            self.closed, self.next_opening = self._for_ever & self._ranks, math.inf
        else:
            yield from self._advance_outside(time)

    def _advance_inside(self, time: float) -> Steps[None]:
        period = self._own
        self.closed, self.next_opening = self._ranks, math.inf
        if period and time == math.inf:
            self.closed = 0 if period.reservation.repeat else self._ranks
            return
        period = period and period.reservation.period_at(time)
        if period and period.start <= time:
            if time + self._delay <= self._calendar.last_start(self._job, period):
                yield from self._advance_outside(time)
                # The job ends with its period, so it cannot run into a window after that.
                windows = [it.reservation.ranks for _, it in self._closing if it.start < period.end]
                self.closed = functools.reduce(operator.or_, windows, 0) & self._ranks
                self._meter.spend(len(self._closing) // 4)
                return
            period = period.reservation.period_at(period.end)
        self.next_opening = period.start if period else math.inf

    def _advance_outside(self, time: float) -> Steps[None]:
        coming, closing, opened = self._coming, self._closing, False
        while True:
            if coming and coming[0][0] < time:
                period = heapq.heappop(coming)[1]
                heapq.heappush(closing, (period.end, period))
                self.closed |= period.reservation.ranks & self._ranks
            elif closing and closing[0][0] <= time:
                following = heapq.heappop(closing)[1].reservation.period_at(time)
                if following:
                    heapq.heappush(coming, (following.start - self._lead(following), following))
                opened = True
            else:
                break
            if self._meter.spend(3):
                yield
        if opened:
            ranks = [period.reservation.ranks for _, period in closing]
            self.closed = functools.reduce(operator.or_, ranks, 0) & self._ranks
            self._meter.spend(len(ranks) // 4)
        self.next_opening = closing[0][0] if closing else math.inf
