"""What befalls the cluster during a replay: drains, failures and advance reservations."""

from __future__ import annotations

import functools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple, Optional

from fluxsched_py.engine import AdvanceReservation, Engine, Inventory, report
from rlite import idset
from rlite.errors import InputError, quote
from rlite.words import plural

Device = Optional[tuple[str, str]]  # (type, name); None is the whole node


class Outage(NamedTuple):
    """Nodes, or one device of each, that are out of service for a time."""

    ranks: int
    device: Device
    start: float
    end: float
    is_failure: bool = False  # as in `Drain`


class Booking(NamedTuple):
    """A reservation. One by count has no ranks until it is made."""

    made: float
    reservation: AdvanceReservation


class Timetable:
    """Applies outages and reservations as their times come. Call `apply` at each `next_time`."""

    def __init__(
        self,
        engine: Engine,
        inventory: Inventory,
        outages: Sequence[Outage],
        repairs: Sequence[tuple[int, float]],
        bookings: Sequence[Booking],
    ) -> None:
        self._engine, self._inventory = engine, inventory
        # Drains may overlap, so each rank counts those that are in force.
        self._drains: defaultdict[int, Counter[Device]] = defaultdict(Counter)
        self._reservations: list[AdvanceReservation] = []
        self._failed: list[Outage] = []  # that `apply` has yet to return
        changes: list[tuple[float, Callable[[float], None]]] = []
        for outage in outages:
            changes.append((outage.start, functools.partial(self._begin, outage)))
            changes.append((outage.end, functools.partial(self._end, outage)))
        changes += [(time, functools.partial(self._repair, ranks, time)) for ranks, time in repairs]
        changes += [(made, functools.partial(self._reserve, it)) for made, it in bookings]
        self._to_come = sorted(changes, key=lambda change: change[0])[::-1]
        # From then on, only repeating reservations come and go.
        self.settles_at = max((it.start + it.duration for _, it in bookings), default=0.0)

    @property
    def next_time(self) -> float:
        """The time of the next change."""
        return self._to_come[-1][0] if self._to_come else math.inf

    def apply(self, now: float) -> list[Outage]:
        """Make the changes that are due, and return the failures among them."""
        known = len(self._reservations)
        while self.next_time <= now:
            self._to_come.pop()[1](now)
        if len(self._reservations) > known:
            self._inventory.set_reservations([r for r in self._reservations if not r.is_over(now)])
        failed, self._failed = self._failed, []
        return failed

    def _begin(self, outage: Outage, _: float) -> None:
        self._drain(outage, 1)
        if outage.is_failure:
            self._failed.append(outage)

    def _end(self, outage: Outage, now: float) -> None:
        self._drain(outage, -1)
        if outage.is_failure:
            self._repair(outage.ranks, outage.end, now)

    def _repair(self, ranks: int, time: float, _: float) -> None:
        self._inventory.set_repairs(dict.fromkeys(idset.members(ranks), time))

    def _drain(self, outage: Outage, step: int) -> None:
        devices = {}
        for rank in idset.members(outage.ranks):
            self._drains[rank][outage.device] += step
            devices[rank] = frozenset(filter(None, +self._drains[rank]))
        down = idset.of(rank for rank in devices if self._drains[rank][None] > 0)
        self._inventory.set_up(down, False)
        self._inventory.set_up(outage.ranks & ~down, True)
        if outage.device:
            self._inventory.set_drained(devices)

    def _reserve(self, wanted: AdvanceReservation, now: float) -> None:
        if wanted.is_over(now):
            return
        name, ranks = f"reservation {quote(wanted.name)}", wanted.ranks
        clashes = self._engine.answer(now, report.clashes, wanted, self._reservations)
        # Maintenance may lie over anything, whichever was booked first.
        rivals = [it for it in clashes if not (wanted.maintenance or it.other.maintenance)]
        if not ranks:
            everywhere = self._inventory.ranks
            ranks = self._engine.answer(now, report.choose_nodes, wanted, everywhere, clashes)
            if idset.count(ranks) < wanted.nnodes:
                ranks = self._engine.answer(now, report.choose_nodes, wanted, everywhere, rivals)
            if idset.count(ranks) < wanted.nnodes:
                raise InputError(
                    f"{name} needs {plural(wanted.nnodes, 'node')}, but only "
                    f"{idset.count(ranks)} are up and in no other reservation at that time"
                )
        for other, _ in rivals:
            if other.ranks & ranks:
                raise InputError(f"{name} overlaps reservation {quote(other.name)}")
        self._reservations.append(wanted._replace(ranks=ranks))
