"""The lookups that a job needs: of its user's groups, and of its bank."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from typing import Any

from fluxsched_py.broker.banks import Banks
from fluxsched_py.broker.directory import Directory
from fluxsched_py.broker.lobby import Delay
from fluxsched_py.broker.quotas import Quotas
from fluxsched_py.broker.service import Service
from fluxsched_py.broker.tasks import Outcome
from fluxsched_py.engine import AdvanceReservation, Inventory

ROUND = 30.0  # seconds after which what was not found is looked for again
_GLANCE = 0.01  # seconds between the tries of a job or a request that waits
_BANKS = Delay("flux-accounting has not answered", _GLANCE)


class Identities:
    """Begins the lookups, and passes their answers on to the inventory and the quotas."""

    def __init__(
        self,
        handle: Any,
        inventory: Inventory,
        service: Service,
        log: Any,
        heard: Callable[[int | None], None],
    ) -> None:
        self._inventory, self._handled = inventory, service.handled
        self._heard = heard  # is told of an answer about one user, or about any
        self.directory = Directory(handle, self._handled, self._of_user, self._of_names, log)
        self.banks = Banks(handle, self._handled, self._of_banks)
        self.quotas = Quotas(handle, inventory, service, self.directory, self.banks)
        self._requests: list[Callable[[], bool]] = []  # each tries to answer one that waits
        self._glance = handle.timer_watcher_create(_GLANCE, self._try_requests, repeat=_GLANCE)
        self._rounds = handle.timer_watcher_create(ROUND, self._round, repeat=ROUND).start()
        self._reservations: Mapping[str, AdvanceReservation] = {}  # as they were last seen
        self._some_have_groups = False

    def delay(self, user: int, bank: str | None, inside: str, since: float) -> Delay | None:
        """Begin the lookups for a job, and say which of them it must wait for.

        The bank is None if flux-accounting has yet to fill it in. It is taken for false only on an
        answer that was asked for `since` a time. `inside` is the job's reservation.
        """
        quotas, banks, reservation = (
            self.quotas,
            self.banks,
            self._inventory.reservations.get(inside),
        )
        if quotas.unsettled:
            return Delay("the quotas are being worked out", _GLANCE)
        needs_user = quotas.needs_names or bool(reservation and reservation.groups)
        # A reservation may be given groups or banks while its jobs wait, and `why` suggests one.
        if needs_user or inside or self._has_groups():
            seconds = self.directory.ask(user)
            if needs_user and (seconds or user not in self.directory.people):
                return Delay(f"the name service has not answered about user {user}", seconds)
        if bank is None:
            is_needed = quotas.roll.banks or (reservation and reservation.banks)
            must_ask = bool(is_needed) and user not in banks.table
        else:
            must_ask = bool(bank and (quotas or inside)) and not banks.vouches(user, bank)
        return _BANKS if must_ask and not banks.ask(since) else None

    def _has_groups(self) -> bool:
        """Whether any reservation is for a Unix group."""
        if self._reservations is not self._inventory.reservations:
            self._reservations = self._inventory.reservations
            self._some_have_groups = any(it.groups for it in self._reservations.values())
        return self._some_have_groups

    def once_known(self, user: int, bank: str, inside: str, answer: Callable[[bool], Any]) -> Any:
        """Answer a request about a user once the lookups are done, or are slow.

        `answer` is told whether they are done. The result is as that of an answerer.
        """
        since = time.monotonic() - self.banks.rest
        return self._after(lambda: self.delay(user, bank or None, inside, since), answer)

    def once_checked(self, answer: Callable[[bool], Any]) -> Any:
        """Answer a request once it is sure that a problem with flux-accounting is still there."""
        since, banks = time.monotonic() - self.banks.rest, self.banks
        is_in_doubt = self.quotas.roll.banks and banks.problem
        return self._after(lambda: _BANKS if is_in_doubt and not banks.ask(since) else None, answer)

    def _after(self, delay_now: Callable[[], Delay | None], answer: Callable[[bool], Any]) -> Any:
        delay, outcome = delay_now(), Outcome()
        if not (delay and delay.seconds):
            return answer(not delay)

        def attempt() -> bool:
            delay = delay_now()
            if delay and delay.seconds:
                return False
            try:
                found = answer(not delay)
            except Exception as error:
                outcome.settle(None, error)
            else:
                outcome.settle(found)
            return True

        self._requests.append(attempt)
        self._glance.start()
        return outcome

    def _try_requests(self, *_: object) -> None:
        began = time.perf_counter()
        self._requests = [attempt for attempt in self._requests if not attempt()]
        if not self._requests:
            self._glance.stop()
        self._handled(began)

    def _of_user(self, user: int) -> None:
        self._inventory.set_groups(user, self.directory.people[user].person.gids)
        self._heard(user)

    def _of_names(self) -> None:
        self.quotas.review_soon()

    def _of_banks(self) -> None:
        if self.banks.table != self._inventory.banks_of:
            self._inventory.set_banks(self.banks.table)
            self.quotas.review_soon()
        self._heard(None)

    def _round(self, *_: object) -> None:
        self.directory.check_again()
        self.quotas.review_soon()
        self._heard(None)
