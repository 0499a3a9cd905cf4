"""Which nodes the advance reservations close to a job.

A job may not start on a node if it would run into a period there, unless it can be ended in time:
the reservation preempts, or the job is a standby job that will be preemptible by then.

Maintenance may lie over other reservations. To a job inside one of those, a window closes its nodes
as it does to a job from outside. Among windows, one that happens once lies over those that repeat.
"""

from __future__ import annotations

import bisect
import math
from collections.abc import Iterator
from typing import NamedTuple

from fluxsched_py.engine.model.advance import AdvanceReservation, Period
from fluxsched_py.engine.model.ranks import NO_RANKS, RankSet
from fluxsched_py.engine.model.work import WorkMeter
from fluxsched_py.engine.state.cluster import Cluster
from fluxsched_py.engine.state.ledger import RunningJob
from fluxsched_py.steps import Steps

_INSTANT = 0.001
_MOST_SLACK = 60.0  # seconds by which a job as long as its reservation may start late


class Stay(NamedTuple):
    """A job, as far as the calendar cares."""

    duration: float
    standby_after: float | None = None  # the run time after which it can be preempted
    reservation: str = ""  # that it runs inside
    open_ended: bool = False  # it has no limit of its own, so it may be cut to that reservation


class CalendarChange(NamedTuple):
    """The nodes whose periods have begun, ended or been changed."""

    opened: RankSet  # perhaps, to some job
    closed: RankSet  # likewise


class _ClosingRule(NamedTuple):
    """What decides which jobs a reservation keeps off."""

    maintenance: bool
    preempts: bool
    precedence: int

    @classmethod
    def of(cls, reservation: AdvanceReservation) -> _ClosingRule:
        return cls(reservation.maintenance, reservation.preempts, reservation.precedence)


class _Closings:
    """The next periods of one rule, without those whose nodes are all in earlier ones."""

    def __init__(self) -> None:
        self.periods: list[Period] = []
        self.starts: list[float] = []
        self.closed: list[RankSet] = []  # by each period and those before it
        self._bits = 0  # the last of those

    def append(self, period: Period) -> None:
        if period.reservation.ranks & ~self._bits:
            self._bits |= period.reservation.ranks
            self.periods.append(period)
            self.starts.append(period.start)
            self.closed.append(RankSet.from_bits(self._bits))

    def first_with(self, ranks: RankSet, before: float) -> Period | None:
        """The first period that has any of some nodes."""
        low, high = 0, bisect.bisect_left(self.starts, before)
        if not high or not ranks.overlaps(self.closed[high - 1]):
            return None
        while low < high:
            middle = (low + high) // 2
            low, high = (low, middle) if ranks.overlaps(self.closed[middle]) else (middle + 1, high)
        return self.periods[low]

    def last_with(self, ranks: RankSet, before: float) -> Period | None:
        """The last period that closes more of some nodes."""
        number = bisect.bisect_left(self.starts, before)
        low, high = 0, number - 1
        if not number or not (closed := ranks & self.closed[high]):
            return None
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if closed - self.closed[middle] else (low, middle)
        return self.periods[low]


class Calendar:
    """Each reservation's current or next period. A calendar without any is false."""

    def __init__(self, cluster: Cluster, meter: WorkMeter) -> None:
        self._cluster, self._meter = cluster, meter
        self.periods: dict[str, Period] = {}  # by name
        self.next_change = math.inf  # when one of them next begins or ends
        self._under_way: set[str] = set()
        self._closings: dict[_ClosingRule, _Closings] = {}

    def __bool__(self) -> bool:
        return bool(self.periods)

    @property
    def preempts(self) -> bool:
        """Whether some reservation ends the jobs that run into it."""
        return any([rule.preempts for rule in self._closings])

    def forget_periods(self) -> None:
        """Have `renew` work them all out again, as the clock may have gone back into one."""
        self.periods = {name: it._replace(end=-math.inf) for name, it in self.periods.items()}

    def renew(self, now: float) -> Steps[CalendarChange]:
        """Catch up with the time and the inventory."""
        periods, opened, closed = {}, 0, 0
        for name, reservation in self._cluster.inventory.reservations.items():
            period = self.periods.get(name)
            if period is None or period.reservation is not reservation or period.end <= now:
                period = reservation.period_at(now)
            if period:
                periods[name] = period
            if self._meter.spend(2):
                yield
        under_way = {name for name, period in periods.items() if period.start <= now}
        for name in {**self.periods, **periods}:
            old, new = self.periods.get(name), periods.get(name)
            if old is not new or (name in under_way) != (name in self._under_way):
                opened |= old.reservation.ranks if old else 0
                closed |= new.reservation.ranks if new else 0
            if self._meter.spend(1):
                yield
        closings: dict[_ClosingRule, _Closings] = {}
        for period in sorted(periods.values()):
            closings.setdefault(_ClosingRule.of(period.reservation), _Closings()).append(period)
            if self._meter.spend(4):
                yield
        self.periods, self._under_way, self._closings = periods, under_way, closings
        changes = (p.end if name in under_way else p.start for name, p in periods.items())
        self.next_change = min(changes, default=math.inf)
        return CalendarChange(RankSet.from_bits(opened), RankSet.from_bits(closed))

    def lead(self, reservation: AdvanceReservation, job: Stay) -> float:
        """A period is closed to a job from outside that starts less than this long before it."""
        return self._lead(_ClosingRule.of(reservation), job)

    def _lead(self, rule: _ClosingRule, job: Stay) -> float:
        grace, after = self._cluster.config.preempt_grace, job.standby_after
        notice = grace if rule.preempts else math.inf
        if after is not None:
            notice = min(notice, after + grace if rule.maintenance else after or -math.inf)
        return min(job.duration, notice + _INSTANT)

    def _in_reach(self, job: Stay, start: float) -> Iterator[tuple[_Closings, float]]:
        """The periods of each rule, and before when those start that are closed to a job."""
        for rule, closings, until in self._over(job.reservation):
            yield closings, min(start + self._lead(rule, job), until)

    def _over(self, name: str) -> Iterator[tuple[_ClosingRule, _Closings, float]]:
        """The rules that a job inside a reservation must heed, and when its own period ends.

        A job from outside, whose reservation has no name, heeds all rules for ever.
        """
        own = self.periods.get(name)
        for rule, closings in self._closings.items():
            if own is None or rule.precedence > own.reservation.precedence:
                yield rule, closings, own.end if own else math.inf

    def closed(self, job: Stay, now: float, delay: float = 0.0) -> RankSet:
        """The nodes that a job cannot have if it starts now, or up to `delay` from now."""
        if job.reservation:
            period = self.periods.get(job.reservation)
            is_open = period and period.start <= now and now + delay <= self.last_start(job, period)
            if not is_open:
                return self._cluster.ranks
        return self._closed_before(self._in_reach(job, now + delay))

    def run_into(self, job: Stay, now: float) -> RankSet:
        """The nodes on which a job would meet a period if nothing ended it."""
        end = now + job.duration
        return self._closed_before(
            (closings, min(end, until)) for _, closings, until in self._over(job.reservation)
        )

    def _closed_before(self, limits: Iterator[tuple[_Closings, float]]) -> RankSet:
        found = []
        for closings, before in limits:
            number = bisect.bisect_left(closings.starts, before)
            found += closings.closed[number - 1 : number] if number else []
        return RankSet.union(found) if found else NO_RANKS

    def last_start(self, job: Stay, period: Period) -> float:
        """When a job may last start inside a period. One as long as that may be a little late."""
        length = period.end - period.start
        slack = min(_MOST_SLACK, length / 10)
        if job.open_ended:
            return period.end - slack
        slack = min(slack + self._cluster.config.preempt_delay, length / 2)
        return max(period.end - job.duration, period.start + slack)

    def must_end_by(self, job: Stay, ranks: RankSet, now: float, delay: float) -> float:
        """Only a like job that ends by then could have more of some nodes than this one."""
        if job.reservation:
            period = self.periods.get(job.reservation)
            if period is None or now < period.start:
                return -math.inf
            return period.end + _MOST_SLACK + self._cluster.config.preempt_delay
        last = self.last_in_the_way(job, ranks, now + delay)
        return last.start if last else -math.inf

    def in_the_way(self, job: Stay, ranks: RankSet, start: float) -> Period | None:
        """The first period that closes any of some nodes to a job, other than its own."""
        firsts = [it.first_with(ranks, before) for it, before in self._in_reach(job, start)]
        return min(filter(None, firsts), default=None)

    def last_in_the_way(self, job: Stay, ranks: RankSet, start: float) -> Period | None:
        """The last period that closes more of some nodes to a job."""
        lasts = [it.last_with(ranks, before) for it, before in self._in_reach(job, start)]
        return max(filter(None, lasts), default=None)

    def cut_off(self, job: RunningJob, ranks: RankSet, now: float) -> tuple[float, str] | None:
        """When a job that has some nodes must be ended, and for which reservation."""
        config, found = self._cluster.config, []
        ripe_at = job.terms.preemptible_at if config.preempt or job.terms.standby else math.inf
        own = self.periods.get(job.terms.reservation)
        for rule, closings in self._closings.items():
            period = closings.first_with(ranks, job.expiration or math.inf)
            if period is None or period.reservation.name == job.terms.reservation:
                continue
            is_inside = own and own.start <= now and period.start < own.end
            if own and is_inside and rule.maintenance and not period.lies_over(own):
                continue
            # Those who may enter a reservation end standby jobs as they need to, if they can.
            if rule.maintenance or not config.preempt:
                warning = now if rule.preempts else max(now, ripe_at)
            else:
                warning = now if rule.preempts and ripe_at > period.start else math.inf
            time = max(period.start, warning + config.preempt_grace)
            if time < min(period.end, job.expiration or math.inf):
                found.append((time, period.reservation.name))
        return min(found, default=None)
