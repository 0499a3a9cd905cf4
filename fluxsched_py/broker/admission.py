"""Judge a job by who sent it, where a quota or a reservation asks.

A job that was accepted is never refused for what has changed since, or cannot be looked up now.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

from fluxsched_py.broker import access, banks, queries
from fluxsched_py.broker.identities import ROUND, Identities
from fluxsched_py.broker.lobby import Arrival, Delay, Lobby
from fluxsched_py.broker.promotions import Promotions
from fluxsched_py.broker.protocol import Allocations
from fluxsched_py.broker.service import Inquiry, Service
from fluxsched_py.engine import Ask, Deny, Engine, Inventory, Member, report
from fluxsched_py.values import Json
from rlite.errors import InputError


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
        self.lobby = Lobby(handle, allocations, service.handled, self._admit)
        self._identities = Identities(handle, inventory, service, log, self.lobby.try_again)
        self._banks, self.quotas = self._identities.banks, self._identities.quotas
        self.promotions = Promotions(handle, service)

    def configure(self) -> None:
        """Follow the inventory's config."""
        self.quotas.configure()
        self.lobby.try_again()

    def listen(self) -> None:
        """Begin to answer the requests that depend on who asks."""
        self._service.answer("sched.topo-explain", self._explain)
        self._service.answer("sched.topo-quotas", self._list)

    def _admit(self, job: Arrival) -> Delay | None:
        delay = self._identities.delay(job.user, job.bank, job.ask.options.reservation, job.arrived)
        if delay := delay or self._doubt(job):
            return delay
        bank = job.bank
        if self.quotas:
            member = self._member(job.ask, job.user, bank)
            bank, choice = member.bank, self.quotas.choose(member)
            if choice.refusal and self.quotas.is_new(job.user, job.submitted):
                self._allocations.deny(Deny(job.id, job.ticket, choice.refusal))
                return None
            self.quotas.say(member, choice.quota)
        self._engine.submit(
            job.id, job.ask, job.duration, job.priority, job.submitted, job.user, job.ticket,
            job.succession, bank,
        )  # fmt: skip
        return None

    def _member(self, ask: Ask, user: int, bank: str) -> Member:
        """Whose a job is. A bank that may be vouched for later is kept, but no made-up one."""
        reservation = self._inventory.reservations.get(ask.options.reservation)
        is_named = bank in self.quotas.roll.banks or (reservation and bank in reservation.banks)
        is_kept = is_named or self._banks.vouches(user, bank)
        return Member(user, bank if is_kept else "", ask.options.quota)

    def _doubt(self, job: Arrival) -> Delay | None:
        """Keep back an older job that its reservation would refuse for want of an answer."""
        it = self._inventory.reservations.get(job.ask.options.reservation)
        is_new = job.submitted >= self._loaded
        if not it or is_new or self._inventory.is_for(it, job.user, job.bank):
            return None
        if it.groups and not self._identities.directory.knows(job.user):
            return Delay(f"the name service does not know user {job.user}")
        if job.bank in it.banks and self._banks.problem:
            self._banks.ask(time.monotonic() - ROUND / 2)
            return Delay(self._banks.problem)
        return None

    def check(
        self, ask: Ask, limit: float, user: int | None, bank: str, then: Callable[[], Any]
    ) -> Any:
        """Refuse a job that is being submitted if its user may not have it, or else go on.

        With no user, only the job itself is checked. `limit` is its own time limit, or 0.
        """
        inside = ask.options.reservation

        def check_reservation(who: int | None, its_bank: str = "") -> None:
            if inside:
                self._inventory.admit(inside, who, limit, time.time(), its_bank)

        def refuse_or_go_on(refusal: str) -> Any:
            if refusal:
                raise InputError(refusal)
            return then()

        def answer(is_known: bool) -> Any:
            if user is None or not is_known:
                check_reservation(None)
                return then()
            member = self._likely_member(ask, user, bank)
            check_reservation(user, member.bank)
            if not self.quotas or not self._is_certain(user, bank):
                return then()
            self._say(member)
            return Inquiry(report.quota_refusal, (ask, member), refuse_or_go_on, True, user)

        if user is None:
            return answer(False)
        return self._identities.once_known(user, bank, inside, answer)

    def _likely_member(self, ask: Ask, user: int, bank: str) -> Member:
        """Whose a job would be. For one that names no bank, the bank that suits it best is taken.

        flux-accounting does not tell which is a user's default, and fills that in only later.
        """
        reservation = self._inventory.reservations.get(ask.options.reservation)
        wanted, quota_of = reservation.banks if reservation else (), self.quotas.roll.banks

        def misfit(it: str) -> tuple[bool, bool]:
            return it not in wanted, quota_of.get(it) != ask.options.quota

        return self._member(
            ask, user, bank or min(self._banks.in_use(user), key=misfit, default="")
        )

    def _is_certain(self, user: int, bank: str) -> bool:
        """Whether a job has the same quota whichever bank it gets."""
        return bool(bank) or len(set(map(self.quotas.roll.banks.get, self._banks.in_use(user)))) < 2

    def _say(self, member: Member) -> None:
        """Tell the engine the quota of a job that is yet to come, or raise InputError."""
        quota, refusal = self.quotas.choose(member)
        if refusal:
            raise InputError(refusal)
        self.quotas.say(member, quota)

    def _explain(self, request: Json, message: Any) -> object:
        ask, duration, priority = queries.supposed_job(request)
        guest, bank = access.guest(message), banks.claimed(request["jobspec"])
        user = (self._inventory.owner or 0) if guest is None else guest

        def answer(is_known: bool) -> object:
            member = self._likely_member(ask, user, bank)
            try:
                if self.quotas and is_known:
                    self._say(member)
            except InputError as error:
                return {"outcome": "never", "reason": str(error)}
            return Inquiry(report.dry_run, (ask, duration, priority, user, member.bank))

        return self._identities.once_known(user, bank, ask.options.reservation, answer)

    def _list(self, _: Json, message: Any) -> object:
        """Answer with the quotas. In private mode a guest gets their own, and no problems."""
        guest = self._service.confined_to(message)

        def answer(entries: list[Json]) -> Json:
            if guest is None:
                return {"quotas": entries, "problems": self.quotas.problems()}
            own = self.quotas.own(guest)
            return {"quotas": [it for it in entries if it["name"] in own], "problems": []}

        inquiry = Inquiry(report.quotas, (), answer)
        if guest is None:
            return self._identities.once_checked(lambda _: inquiry)
        return self._identities.once_known(guest, "", "", lambda _: inquiry)
