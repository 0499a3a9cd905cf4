"""Find out who a job's user is before the job is judged, where a quota or a reservation asks.

A job that was accepted is never refused for what has changed since, or cannot be looked up now.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from typing import Any

from fluxsched_py.broker import access, banks, queries
from fluxsched_py.broker.banks import Banks
from fluxsched_py.broker.directory import Directory
from fluxsched_py.broker.lobby import Arrival, Delay, Lobby
from fluxsched_py.broker.protocol import Allocations
from fluxsched_py.broker.service import Inquiry, Service
from fluxsched_py.broker.tasks import Outcome
from fluxsched_py.engine import AdvanceReservation, Ask, Engine, Inventory, report
from fluxsched_py.values import Json

_ROUND = 30.0  # seconds after which what was not found is looked for again
_GLANCE = 0.01  # seconds between the tries of a request that waits
_LONGEST = 1.0  # seconds after which the first job in the lobby is tried again without news


class Admission:
    """Stands between the requests that are about a user's job and the engine."""

    def __init__(
        self,
        handle: Any,
        engine: Engine,
        inventory: Inventory,
        service: Service,
        allocations: Allocations,
        log: Any,
    ) -> None:
        self._engine, self._inventory, self._allocations = engine, inventory, allocations
        self._service, self._loaded = service, time.time()
        self._directory = Directory(handle, service.handled, self._heard_of_user)
        self._banks = Banks(handle, service.handled, self._heard_of_banks)
        self.lobby = Lobby(handle, allocations, service.handled, self._admit)
        self._requests: list[Callable[[], bool]] = []  # each tries to answer one that waits
        self._glance = handle.timer_watcher_create(_GLANCE, self._try_requests, repeat=_GLANCE)
        self._rounds = handle.timer_watcher_create(_ROUND, self._round, repeat=_ROUND).start()
        self._reservations: Mapping[str, AdvanceReservation] = {}  # as they were last seen
        self._some_have_groups = False

    def configure(self) -> None:
        """Follow the inventory's config."""

    def listen(self) -> None:
        """Begin to answer the requests about a user's job."""
        self._service.answer("sched.topo-explain", self._explain)

    def submit(
        self,
        jobid: int,
        ask: Ask,
        duration: float,
        priority: int,
        submitted: float,
        user: int,
        ticket: Any,
        bank: str,
        **more: Any,
    ) -> None:
        """As `Engine.submit`, with the bank that the jobspec claims."""
        job = (jobid, ask, duration, priority, submitted, user, ticket)
        self.lobby.enter(Arrival(*job, bank, more, time.monotonic()))

    def _admit(self, job: Arrival) -> Delay | None:
        if delay := self._delay(job.ask, job.user, job.bank, job.arrived) or self._doubt(job):
            return delay
        self._engine.submit(
            job.id, job.ask, job.duration, job.priority, job.submitted, job.user, job.ticket,
            **job.more,
        )  # fmt: skip
        return None

    def _delay(self, ask: Ask, user: int, bank: str | None, since: float) -> Delay | None:
        """Begin the lookups for a job, and say which of them it must wait for.

        The bank is None if the plugin has yet to fill it in. A bank is taken for false only on an
        answer that was asked for `since` a time.
        """
        name, known = ask.options.reservation, self._banks
        reservation = self._inventory.reservations.get(name)
        needs_user = bool(reservation and reservation.groups)
        needs_bank = bool(reservation and reservation.banks)
        # A reservation may be given groups or banks while its jobs wait, and `why` suggests one.
        seconds = self._directory.ask(user) if needs_user or name or self._has_groups() else 0.0
        if needs_user and (seconds or user not in self._directory.people):
            return Delay(f"the name service has not answered about user {user}", seconds)
        is_known = known.vouches(user, bank) if bank else bank == "" or user in known.table
        if not is_known and needs_bank and not known.ask(since):
            return Delay("flux-accounting has not answered", _LONGEST)
        if not is_known and name and bank:
            known.ask(since - _ROUND)
        return None

    def _has_groups(self) -> bool:
        """Whether any reservation is for a Unix group."""
        if self._reservations is not self._inventory.reservations:
            self._reservations = self._inventory.reservations
            self._some_have_groups = any(it.groups for it in self._reservations.values())
        return self._some_have_groups

    def _doubt(self, job: Arrival) -> Delay | None:
        """Keep back an older job that its reservation would refuse for want of an answer."""
        it = self._inventory.reservations.get(job.ask.options.reservation)
        is_new = job.submitted >= self._loaded
        if not it or is_new or self._inventory.is_for(it, job.user, job.bank):
            return None
        if it.groups and not self._directory.people[job.user].person.name:
            return Delay(f"the name service does not know user {job.user}")
        if job.bank in it.banks and self._banks.problem:
            self._banks.ask(time.monotonic() - _ROUND / 2)
            return Delay(self._banks.problem)
        return None

    def check(
        self, ask: Ask, limit: float, user: int | None, bank: str, then: Callable[[], Any]
    ) -> Any:
        """Refuse a job that is being submitted if its user may not have it, or else go on.

        With no user, only the job itself is checked. `limit` is its own time limit, or 0.
        """

        def answer() -> Any:
            if ask.options.reservation:
                likely = self._likely_bank(ask, user, bank)
                self._inventory.admit(ask.options.reservation, user, limit, time.time(), likely)
            return then()

        return self._once_known(ask, user, bank, answer)

    def _explain(self, request: Json, message: Any) -> object:
        ask, duration, priority = queries.supposed_job(request)
        guest, bank = access.guest(message), banks.claimed(request["jobspec"])
        user = (self._inventory.owner or 0) if guest is None else guest

        def answer() -> Inquiry:
            likely = self._likely_bank(ask, user, bank)
            return Inquiry(report.dry_run, (ask, duration, priority, user, likely))

        return self._once_known(ask, user, bank, answer)

    def _likely_bank(self, ask: Ask, user: int | None, bank: str) -> str:
        """A job's bank. Of one that names none, the user's bank that would suit it best.

        The plugin does not tell which is a user's default, and fills that in only later.
        """
        if bank or user is None:
            return bank
        reservation = self._inventory.reservations.get(ask.options.reservation)
        wanted = reservation.banks if reservation else ()
        return min(self._banks.in_use(user), key=lambda it: it not in wanted, default="")

    def _once_known(self, ask: Ask, user: int | None, bank: str, answer: Callable[[], Any]) -> Any:
        """Answer a request about a user's job once the lookups for it are done, or are slow."""
        since, outcome = time.monotonic() - self._banks.rest, Outcome()

        def is_ready() -> bool:
            delay = None if user is None else self._delay(ask, user, bank or None, since)
            return not (delay and delay.seconds)

        def attempt() -> bool:
            if not is_ready():
                return False
            try:
                found = answer()
            except Exception as error:
                outcome.settle(None, error)
            else:
                outcome.settle(found)
            return True

        if is_ready():
            return answer()
        self._requests.append(attempt)
        self._glance.start()
        return outcome

    def _try_requests(self, *_: object) -> None:
        began = time.perf_counter()
        self._requests = [attempt for attempt in self._requests if not attempt()]
        if not self._requests:
            self._glance.stop()
        self._service.handled(began)

    def _heard_of_user(self, user: int) -> None:
        self._inventory.set_groups(user, self._directory.people[user].person.gids)
        self.lobby.try_again(user)

    def _heard_of_banks(self) -> None:
        self._inventory.set_banks(self._banks.table)
        self.lobby.try_again()

    def _round(self, *_: object) -> None:
        self.lobby.try_again()
