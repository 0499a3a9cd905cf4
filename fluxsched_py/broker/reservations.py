"""Advance reservations. They are kept in the KVS, so they outlast a reload and a restart."""

from __future__ import annotations

import errno
import itertools
import json
import time
from typing import Any

from flux.future import Future

from fluxsched_py import values
from fluxsched_py.broker import access, queries, wire
from fluxsched_py.broker.service import Inquiry, Service
from fluxsched_py.engine import AdvanceReservation, Inventory, booking, report
from fluxsched_py.steps import Steps
from rlite import idset
from rlite.errors import InputError, quote, unknown
from rlite.words import plural

KEY = b"sched-topo.reservations"
VERSION = 1
MAX_RESERVATIONS = 10_000
_PAGE = 250
_BOOT_TIME = 300.0  # seconds after loading for which a node that has not come up is not replaced

Json = dict[str, Any]


class Reservations:
    """Keeps the entries, the KVS and the inventory in step.

    The engine runs each change as a question, so it is done in slices, and one at a time.
    """

    def __init__(self, handle: Any, inventory: Inventory, service: Service, log: Any) -> None:
        self._handle, self._inventory, self._service, self._log = handle, inventory, service, log
        self._entries: dict[str, Json] = {}
        self._texts: dict[str, str] = {}  # each entry as JSON, so that a commit is quick
        self._unread: list[str] = []  # damaged entries, which are stored again as they were
        self._is_newer = False  # a later release wrote the KVS, so it is left alone
        self._lost = 0  # ranks that have gone down, and are to be replaced
        self._mending = False  # that is waiting for its turn
        self._load()
        self._booted = handle.timer_watcher_create(_BOOT_TIME, self._after_boot).start()

    def listen(self) -> None:
        """Begin to answer."""
        self._service.answer("sched.topo-reserve", self._reserve)
        self._service.answer("sched.topo-unreserve", self._unreserve)
        self._service.answer("sched.topo-overlapping", self._overlapping)
        self._service.answer("sched.topo-reservations", self._list, guests=True)

    def _load(self) -> None:
        [text] = wire.lookups(self._handle, [KEY])
        entries, found = [], []
        try:
            stored = json.loads(text or b'{"version":1,"reservations":[]}')
            self._is_newer = stored["version"] > VERSION
            entries = [] if self._is_newer else list(stored["reservations"])
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            self._log.error(f"{KEY.decode()} in the KVS is damaged, so none is in force: {error!r}")
        if self._is_newer:
            self._log.error(f"{KEY.decode()} in the KVS is of a later release, so none is in force")
        for entry in entries:
            try:
                found.append(booking.read(entry, booking.ranks_of(entry, self._inventory)))
                self._keep(entry)
            except (InputError, AttributeError) as error:
                self._unread.append(wire.dumps(entry))
                self._log.error(wire.printable(f"{KEY.decode()} has a damaged entry: {error}"))
        if found:
            self._inventory.set_reservations(found)

    def _keep(self, entry: Json) -> None:
        self._entries[entry["name"]], self._texts[entry["name"]] = entry, wire.dumps(entry)

    def _commit(self, _: object = None) -> Any:
        texts = ",".join([*self._texts.values(), *self._unread])
        stored = f'{{"version":{VERSION},"reservations":[{texts}]}}'
        return Future(wire.commit(self._handle, [(KEY, stored)]))

    def _put(self, changed: dict[str, AdvanceReservation | None], now: float) -> None:
        """Change or remove some, and forget those that are over."""
        kept = []
        for name, it in {**self._inventory.reservations, **changed}.items():
            if it and not it.is_over(now):
                kept.append(it)
            else:
                del self._entries[name], self._texts[name]
        self._inventory.set_reservations(kept)

    def _check_writable(self) -> None:
        if self._is_newer:
            raise OSError(errno.EPROTO, f"{KEY.decode()} in the KVS is of a later release")

    def _reserve(self, request: Json, _: Any) -> Inquiry:
        self._check_writable()
        wanted, now = booking.read(request, 0), time.time()
        if wanted.start < now - booking.JUST_PAST:
            raise InputError("the start is in the past")
        if bool(wanted.nnodes) == ("hosts" in request):
            raise InputError("a reservation needs either hosts or a number of nodes")
        ranks = self._inventory.ranks
        for key in ("hosts", "among"):
            if key in request:
                ranks = idset.of(queries.ranks_named(self._inventory, request[key]))
        replace = values.flag("replace", request.get("replace", False))
        return Inquiry(self._add, (wanted, ranks, replace), self._commit)

    def _add(
        self, situation: Any, wanted: AdvanceReservation, ranks: int, replace: bool
    ) -> Steps[None]:
        """`ranks` are its nodes, or if it is by count those to choose from."""
        inventory, name, among = self._inventory, wanted.name, {}
        others, now = list(inventory.reservations.values()), time.time()
        old = inventory.reservations.get(name)
        if old and not (old.is_over(now) or replace):
            raise InputError(f"there is a reservation {quote(name)} already; --replace changes it")
        if not old and sum([not it.is_over(now) for it in others]) >= MAX_RESERVATIONS:
            raise InputError(f"there may be at most {MAX_RESERVATIONS} reservations")
        clashes = yield from report.clashes(situation, wanted, others)
        if wanted.nnodes:
            among = {"among": booking.nodes(ranks, inventory)} if ranks != inventory.ranks else {}
            ranks = yield from report.choose_nodes(situation, wanted, ranks, clashes)
            if idset.count(ranks) < wanted.nnodes:
                raise InputError(
                    f"need {plural(wanted.nnodes, 'node')}, but only {idset.count(ranks)} "
                    "are up and in no other reservation at that time"
                )
        for other, when in clashes:
            if other.ranks & ranks and wanted.users:
                shared = booking.nodes(other.ranks & ranks, inventory)["hosts"]
                local = time.strftime("%Y-%m-%d %H:%M %Z", time.localtime(when))
                raise InputError(
                    f"it overlaps reservation {quote(other.name)} at {local} on {shared}"
                )
        self._keep(
            {**booking.write(wanted), **booking.nodes(ranks, inventory), **among, "made": now}
        )
        self._put({name: wanted._replace(ranks=ranks)}, now)

    def _unreserve(self, request: Json, _: Any) -> Inquiry:
        self._check_writable()
        name = values.text("the name", request.get("name"))
        force = values.flag("force", request.get("force", False))
        return Inquiry(self._remove, (name, force), self._commit)

    def _remove(self, situation: Any, name: str, force: bool) -> Steps[None]:
        waiting = (yield from report.jobs_inside(situation)).get(name)
        if name not in self._entries:
            raise InputError(unknown("reservation", name, self._entries))
        if waiting and not force:
            raise InputError(
                f"{quote(name)} has {plural(waiting, 'pending job')}, which would fail; "
                "--force removes it all the same"
            )
        self._put({name: None}, time.time())

    def _overlapping(self, request: Json, _: Any) -> Inquiry:
        return Inquiry(report.overlapping, (values.text("the name", request.get("name")),))

    def _list(self, request: Json, message: Any) -> Inquiry:
        """A page, by name. In private mode a guest learns of no other user or job."""
        after, only = str(request.get("after") or ""), request.get("name")
        guest = access.guest(message) if self._service.private else None

        def page(waiting: dict[str, int]) -> Json:
            now, known, found = time.time(), self._inventory.reservations, []
            names = sorted(name for name in known if name > after and only in (None, name))
            for name in itertools.islice(names, _PAGE):
                period, users = known[name].period_at(now), known[name].users
                if period:
                    found.append(
                        {
                            **self._entries[name],
                            "ranks": idset.encode(known[name].ranks),
                            "maintenance": not users,
                            "users": [user for user in users if guest in (None, user)],
                            "next_start": period.start,
                            "next_end": period.end,
                            "pending": waiting.get(name, 0) if guest is None else None,
                        }
                    )
            return {"reservations": found, "next": names[_PAGE - 1] if names[_PAGE:] else None}

        return Inquiry(report.jobs_inside, (), page)

    def nodes_changed(self, lost: int) -> None:
        """Some ranks have gone down or left. Any others may have come up."""
        inventory = self._inventory
        self._lost = (self._lost | lost) & ~(inventory.up & inventory.ranks)
        if self._lost and self._entries and not self._mending:
            self._mending = True
            self._service.inquire(Inquiry(self._mend, (), self._mended))

    def _after_boot(self, *_: object) -> None:
        self.nodes_changed(self._inventory.resources.ranks)

    def _mend(self, situation: Any) -> Steps[bool]:
        """Replace the lost nodes of reservations by count, where there are others."""
        self._mending, inventory, changed = False, self._inventory, False
        for old in list(inventory.reservations.values()):
            lacks = old.ranks & self._lost or idset.count(old.ranks) < old.nnodes
            if not (old.nnodes and lacks) or old.is_over(time.time()):
                continue
            entry, others = self._entries[old.name], list(inventory.reservations.values())
            among = booking.ranks_of(entry["among"], inventory) if "among" in entry else -1
            clashes = yield from report.clashes(situation, old, others)
            kept = old._replace(ranks=old.ranks & ~self._lost)
            ranks = yield from report.choose_nodes(
                situation, kept, among & inventory.ranks, clashes
            )
            if ranks & ~old.ranks:
                # A lost node for which there is no other stays, since it may come back.
                missing = old.nnodes - idset.count(ranks)
                ranks |= idset.of(idset.members(old.ranks & ~ranks)[:missing])
                self._keep({**entry, **booking.nodes(ranks, inventory)})
                self._put({old.name: old._replace(ranks=ranks)}, time.time())
                hosts = self._entries[old.name]["hosts"]
                self._log.info(wire.printable(f"reservation {old.name} now has {hosts}"))
                changed = True
        return changed

    def _mended(self, changed: bool) -> Any:
        return self._commit() if changed else None
