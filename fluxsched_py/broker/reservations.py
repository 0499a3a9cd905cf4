"""Advance reservations. They are kept in the KVS, so they outlast a reload and a restart."""

from __future__ import annotations

import itertools
import time
from typing import Any, NamedTuple

from fluxsched_py import values
from fluxsched_py.broker import queries, wire
from fluxsched_py.broker.service import Inquiry, Service
from fluxsched_py.broker.stored import Stored
from fluxsched_py.broker.tasks import Outcome, Tasks, Work
from fluxsched_py.engine import AdvanceReservation, Inventory, booking, report
from fluxsched_py.values import Json
from rlite import idset
from rlite.errors import InputError, quote, unknown
from rlite.words import plural

KEY = "sched-topo.reservations"
MAX_RESERVATIONS = 10_000
_PAGE = 250
_BOOT_TIME = 300.0  # seconds after loading for which a node that has not come up is not replaced
_SAME_START = 60.0  # seconds; a start is listed, and so typed again, without its fraction


class _Booked(NamedTuple):
    """A reservation, and what is stored of it."""

    reservation: AdvanceReservation
    entry: Json
    text: str  # the entry as JSON, so that a commit is quick

    @classmethod
    def of(cls, reservation: AdvanceReservation, entry: Json) -> _Booked:
        return cls(reservation, entry, wire.dumps(entry))


class Reservations:
    """Keeps the advance reservations, and makes one change at a time.

    A change is stored first, and only then put in force.
    """

    def __init__(self, handle: Any, inventory: Inventory, service: Service, log: Any) -> None:
        self._inventory, self._service, self._log = inventory, service, log
        self._tasks = Tasks(handle, service.handled)
        self.stored = Stored(handle, KEY, log)
        self._booked: dict[str, _Booked] = {}  # by name
        self._unread: list[str] = []  # damaged entries, which are stored again as they were
        self._unread_names: set[str] = set()  # of those that have one
        self._lost = 0  # ranks that have gone down, and are to be replaced
        self._mending = False  # that is waiting for its turn
        self._load()
        self._booted = handle.timer_watcher_create(_BOOT_TIME, self._after_boot).start()

    def listen(self) -> None:
        """Begin to answer the requests about reservations."""
        self._service.answer("sched.topo-reserve", self._reserve)
        self._service.answer("sched.topo-unreserve", self._unreserve)
        self._service.answer("sched.topo-overlapping", self._overlapping)
        self._service.answer("sched.topo-reservations", self._list)

    def _load(self) -> None:
        inventory = self._inventory
        for entry in self.stored.read_list("reservations"):
            try:
                if not isinstance(entry, dict):
                    raise InputError(f"{quote(entry)} is not an object")
                reservation = booking.read(entry, booking.ranks_of(entry, inventory))
                self._among(entry)
                if reservation.name in self._booked:
                    raise InputError(f"there are two named {quote(reservation.name)}")
                self._booked[reservation.name] = _Booked.of(reservation, entry)
            except InputError as error:
                self._unread.append(wire.dumps(entry))
                self.stored.report(f"has a damaged entry: {error}")
                if isinstance(entry, dict) and booking.is_name(entry.get("name")):
                    self._unread_names.add(entry["name"])
        all_named = len(self._unread_names) == len(self._unread) and not self.stored.is_locked
        inventory.set_unread_reservations(frozenset(self._unread_names) if all_named else None)
        inventory.set_reservations(it.reservation for it in self._booked.values())

    def _among(self, entry: Json) -> int:
        """The ranks from which an entry by count may take its nodes."""
        if "among" not in entry:
            return self._inventory.ranks
        if not isinstance(entry["among"], dict):
            raise InputError("among must have hosts and ranks")
        return booking.ranks_of(entry["among"], self._inventory) & self._inventory.ranks

    def _put(self, changed: dict[str, _Booked | None]) -> Work[None]:
        """Store and apply changes to reservations, where None removes one.

        Reservations that are over are forgotten.
        """
        now, booked = time.time(), {**self._booked, **changed}
        kept = {name: it for name, it in booked.items() if it and not it.reservation.is_over(now)}
        texts = ",".join([*[it.text for it in kept.values()], *self._unread])
        yield from self.stored.commit(f'"reservations":[{texts}]')
        self._booked = kept
        self._inventory.set_reservations([it.reservation for it in kept.values()])

    def _check_changeable(self, name: str) -> None:
        self.stored.check_writable()
        if name in self._unread_names and name not in self._booked:
            raise InputError(f"the stored entry of {quote(name)} is damaged; see flux topo doctor")

    def _reserve(self, request: Json, _: Any) -> Outcome:
        wanted = booking.read(request, 0)
        if bool(wanted.nnodes) == ("hosts" in request):
            raise InputError("a reservation needs either hosts or a number of nodes")
        ranks = self._inventory.ranks
        for key in ("hosts", "among"):
            if key in request:
                ranks = idset.of(queries.ranks_named(self._inventory, request[key]))
        replace = values.flag("replace", request.get("replace", False))
        return self._tasks.start(self._add(wanted, ranks, replace, time.time()))

    def _add(self, wanted: AdvanceReservation, ranks: int, replace: bool, now: float) -> Work[Json]:
        """Make or replace a reservation.

        `ranks` are its nodes, or if it is by count the nodes to choose from.
        """
        inventory, name = self._inventory, wanted.name
        self._check_changeable(name)
        others = [it for it in inventory.reservations.values() if not it.is_over(now)]
        old = next((it for it in others if it.name == name), None)
        if old and not replace:
            raise InputError(f"there is a reservation {quote(name)} already; --replace changes it")
        if not old and len(others) >= MAX_RESERVATIONS:
            raise InputError(f"there may be at most {MAX_RESERVATIONS} reservations")
        if wanted.start < now - booking.JUST_PAST and not _keeps_start(wanted, old, now):
            raise InputError("the start is in the past")
        entry = {**booking.write(wanted), "made": now}
        if wanted.nnodes and ranks != inventory.ranks:
            entry["among"] = booking.nodes(ranks, inventory)
        fit = yield from self._service.ask(report.fit_in, wanted, ranks, old, others)
        if idset.count(fit.ranks) < wanted.nnodes:
            raise InputError(
                f"need {plural(wanted.nnodes, 'node')}, but only {idset.count(fit.ranks)} "
                "are up and in no other reservation at that time"
            )
        for other, when in fit.refused[:1]:
            shared = booking.nodes(other.ranks & fit.ranks, inventory)["hosts"]
            local = time.strftime("%Y-%m-%d %H:%M %Z", time.localtime(when))
            raise InputError(f"it overlaps reservation {quote(other.name)} at {local} on {shared}")
        entry.update(booking.nodes(fit.ranks, inventory))
        yield from self._put({name: _Booked.of(wanted._replace(ranks=fit.ranks), entry)})
        if old:
            self.nodes_changed(0)  # it may have kept a node that is down
        return {"shares": [{"name": other.name, "time": when} for other, when in fit.shared]}

    def _unreserve(self, request: Json, _: Any) -> Outcome:
        name = values.text("the name", request.get("name"))
        force = values.flag("force", request.get("force", False))
        return self._tasks.start(self._remove(name, force))

    def _remove(self, name: str, force: bool) -> Work[None]:
        self._check_changeable(name)
        if name not in self._booked:
            raise InputError(unknown("reservation", name, self._booked))
        waiting = (yield from self._service.ask(report.jobs_inside)).get(name)
        if waiting and not force:
            raise booking.still_awaited(name, waiting)
        yield from self._put({name: None})

    def _overlapping(self, request: Json, _: Any) -> Inquiry:
        return Inquiry(
            report.overlapping, (values.text("the name", request.get("name")),), urgent=True
        )

    def _list(self, request: Json, _: Any) -> Inquiry:
        """List a page of the reservations, in the order of their names."""
        after, only = str(request.get("after") or ""), request.get("name")

        def page(waiting: dict[str, int]) -> Json:
            now, known, found = time.time(), self._inventory.reservations, []
            names = sorted(name for name in known if name > after and only in (None, name))
            for name in itertools.islice(names, _PAGE):
                period = known[name].period_at(now)
                if period:
                    found.append(
                        {
                            "hosts": "",
                            **self._booked[name].entry,
                            **booking.write(known[name]),
                            "ranks": idset.encode(known[name].ranks),
                            "maintenance": known[name].maintenance,
                            "next_start": period.start,
                            "next_end": period.end,
                            "pending": waiting.get(name, 0),
                        }
                    )
            return {"reservations": found, "next": names[_PAGE - 1] if names[_PAGE:] else None}

        return Inquiry(report.jobs_inside, (), page)

    def nodes_changed(self, lost: int) -> None:
        """Mend the reservations after the `lost` ranks have gone, or others have come up."""
        inventory = self._inventory
        self._lost = (self._lost | lost) & ~(inventory.up & inventory.ranks)
        if self._lost and self._booked and not (self._mending or self.stored.is_locked):
            self._mending = True
            self._tasks.start(self._mend()).then(self._service.log_failure)

    def _after_boot(self, *_: object) -> None:
        self.nodes_changed(self._inventory.resources.ranks)

    def _mend(self) -> Work[None]:
        """Replace the lost nodes of reservations by count, where there are others."""
        self._mending, lost, inventory, among = False, self._lost, self._inventory, {}
        for name, booked in self._booked.items():
            if booked.reservation.lacks_nodes(lost):
                among[name] = self._among(booked.entry)
            yield
        if not among:
            return
        mended = yield from self._service.ask(report.mended, inventory.reservations, among, lost)
        changed: dict[str, _Booked | None] = {}
        for it in mended:
            entry = {**self._booked[it.name].entry, **booking.nodes(it.ranks, inventory)}
            changed[it.name] = _Booked.of(it, entry)
            yield
        if changed:
            yield from self._put(changed)
        for name in changed.keys() & self._booked.keys():
            hosts = self._booked[name].entry["hosts"]
            self._log.info(wire.printable(f"reservation {name} now has {hosts}"))
            yield


def _keeps_start(wanted: AdvanceReservation, old: AdvanceReservation | None, now: float) -> bool:
    """Whether a replacement begins as the reservation that it replaces did, and is not over."""
    period = old.period_at(now) if old else None
    starts = (period.start, period.reservation.start) if period else ()
    return not wanted.is_over(now) and any(abs(wanted.start - it) < _SAME_START for it in starts)
