"""Tell the engine which quota each job counts against, and keep that true as the answers change."""

from __future__ import annotations

import heapq
import time
from collections.abc import Collection
from typing import Any

from fluxsched_py.broker import name_service, wire
from fluxsched_py.broker.banks import Banks
from fluxsched_py.broker.directory import PATIENCE, Directory
from fluxsched_py.broker.name_service import GROUP, USER
from fluxsched_py.broker.service import Service
from fluxsched_py.broker.tasks import Outcome, Tasks, Work
from fluxsched_py.config.quotas import DEFAULT, Choice, Quota, Roll
from fluxsched_py.engine import Inventory, Member, report
from rlite.errors import quote

_GATHER = 0.5  # seconds for which news gathers before a review
_GLANCE = 0.01  # seconds between looks at lookups that are awaited
_BANKS_FRESH = 600.0  # seconds for which flux-accounting's table holds
_MOST_LISTED = 20  # problems of one kind


class Quotas:
    """Applies the config's rule to what the name service and flux-accounting have said.

    While either cannot answer, a member keeps the quota that it had through that one.
    """

    def __init__(
        self,
        handle: Any,
        inventory: Inventory,
        service: Service,
        directory: Directory,
        banks: Banks,
    ) -> None:
        self._inventory, self._service = inventory, service
        self._directory, self._banks = directory, banks
        self._tasks = Tasks(handle, service.handled)
        self._soon = handle.timer_watcher_create(0.0, self._begin_review)
        self._glanced = Outcome()
        self._glance = handle.timer_watcher_create(0.0, lambda *_: self._glanced.settle(None))
        self._quotas: dict[str, Quota] = {}
        self.roll = Roll({})
        self._by_name: set[str] = set()  # the quotas that name a group, or a user other than by id
        self._edited: set[str] = set()  # whose users or groups a new config has changed
        self._changed = 0.0  # when the quotas last did; as a job's submit time
        self._is_due = False  # a review is about to begin
        self.unsettled = 0  # reviews for a new config that are not over; new jobs wait for them
        self._recent: set[Member] = set()  # said since the review began, perhaps with no job yet
        self._strangers: set[int] = set()  # users with jobs whom the name service does not know

    def __bool__(self) -> bool:
        return bool(self._quotas)

    @property
    def needs_names(self) -> bool:
        """Whether a job's quota may depend on the name service."""
        return bool(self._by_name)

    def configure(self) -> None:
        """Follow the inventory's config."""
        if self._inventory.config.quotas == self._quotas:
            return
        old, self._changed = self._quotas, time.time()
        self._quotas = dict(self._inventory.config.quotas)
        self._edited |= {
            name
            for name, it in self._quotas.items()
            if name in old and (it.users, it.groups) != (old[name].users, old[name].groups)
        }
        self.roll = roll = Roll(self._quotas)
        self._by_name = {
            name
            for name, quota in self._quotas.items()
            if quota.groups or not all(map(name_service.is_id, quota.users))
        }
        self._directory.check(
            [*((USER, it) for it in roll.users), *((GROUP, it) for it in roll.groups)]
        )
        self.unsettled += 1
        self._tasks.start(self._settle()).then(self._service.log_failure)

    def recovered(self, member: Member, quota: str) -> None:
        """Count a running job against the quota in its record, until more is known."""
        if quota in self._quotas:
            self.say(member, quota)

    def say(self, member: Member, quota: str) -> None:
        """Tell the engine a member's quota."""
        self._recent.add(member)
        if self._inventory.members.get(member) != quota:
            self._inventory.set_members({member: quota})

    def choose(self, member: Member) -> Choice:
        """A member's quota, by what is known now."""
        user, bank, had = member.user, member.bank, self._inventory.members.get(member, "")
        keeps_bank = self._banks.problem and self.roll.banks.get(bank) == had
        bank = bank if keeps_bank or self._banks.vouches(user, bank) else ""
        choice = self.roll.choose(*self._directory.names_of(user), bank, member.chosen)
        may_be_outage = choice.quota in ("", DEFAULT) and not self._directory.knows(user)
        keeps = may_be_outage and had in self._by_name and had not in self._edited
        return Choice(had) if keeps else choice

    def is_new(self, user: int, submitted: float) -> bool:
        """Whether a job was submitted under today's quotas and its user's present groups."""
        entry = self._directory.people.get(user)
        return submitted >= max(self._changed, entry.changed if entry else 0.0)

    def own(self, user: int) -> set[str]:
        """The quotas that a user's jobs can count against."""
        by_bank = {self.roll.banks.get(bank) for bank in self._banks.in_use(user)}
        by_name = set(self.roll.own(*self._directory.names_of(user)))
        if by_bank and None not in by_bank:
            by_name.discard(DEFAULT)
        return by_name | {name for name in by_bank if name}

    def review_soon(self) -> None:
        """Work out the quotas of all jobs again, as there is news or the answers may be old."""
        if self._quotas and not self._is_due:
            self._is_due = True
            wire.arm(self._soon, _GATHER)

    def _begin_review(self, *_: object) -> None:
        def review() -> Work[None]:
            self._is_due = False
            yield from self._review()

        self._tasks.start(review()).then(self._service.log_failure)

    def _settle(self) -> Work[None]:
        try:
            yield from self._review()
        finally:
            self.unsettled -= 1
            self._edited = self._edited if self.unsettled else set()

    def _review(self) -> Work[None]:
        """Say all quotas at once, so that no job starts beside one that is not yet counted."""
        self._recent, began = set(), time.monotonic()
        members = yield from self._service.ask(report.members)
        users = {member.user for member in members} if self.needs_names else set()
        yield from self._look_up(users, began)
        changes: dict[Member, str | None] = {}
        for member in members:
            if member.user in self._directory.people or member.user not in users:
                changes[member] = self.choose(member).quota
            yield
        known, people = self._inventory.members, self._directory.people
        self._strangers = {it for it in users if it in people and not self._directory.knows(it)}
        changes.update(dict.fromkeys(known.keys() - members - self._recent))
        if changes := {it: name for it, name in changes.items() if known.get(it) != name}:
            self._inventory.set_members(changes)

    def _look_up(self, users: set[int], began: float) -> Work[None]:
        """Renew old answers, and wait for them unless they are slow."""
        for user in users:
            self._directory.ask(user)
            yield
        since = began if self._banks.problem else began - _BANKS_FRESH
        while self.roll.banks and not self._banks.ask(since):
            yield self._after_a_glance()
        for user in users:
            while self._directory.ask(user):
                yield self._after_a_glance()
            yield

    def _after_a_glance(self) -> Outcome:
        self._glanced = Outcome()
        wire.arm(self._glance, _GLANCE)
        return self._glanced

    def problems(self) -> list[str]:
        """What keeps jobs from being counted as the config means them to be."""
        directory, roll, now = self._directory, self.roll, time.monotonic()
        slow = [user for user, since in directory.asked.items() if now > since + PATIENCE]
        found = [
            *_some("the name service has not answered about user", slow),
            *_some(
                "jobs count as in no group, as the name service does not know user", self._strangers
            ),
        ]
        for kind, name in heapq.nsmallest(_MOST_LISTED, directory.unknown):
            quota = (roll.users if kind == USER else roll.groups)[name][0]
            found.append(f"quota {quote(quota)}: unknown {kind} {quote(name)}")
        if len(directory.unknown) > _MOST_LISTED:
            found.append(f"and {len(directory.unknown) - _MOST_LISTED} more unknown names")
        if roll.banks and self._banks.problem:
            found.append(f"quotas name banks, but {self._banks.problem}")
        elif self._banks.table:
            unknown = roll.banks.keys() - self._banks.names
            found += _some("flux-accounting has no user in bank", unknown)
        return found


def _some(text: str, items: Collection[Any]) -> list[str]:
    """A text with the first of some items after it, or nothing if there is none."""
    listed = ", ".join(map(quote, heapq.nsmallest(_MOST_LISTED, items)))
    more = f" and {len(items) - _MOST_LISTED} more" if len(items) > _MOST_LISTED else ""
    return [f"{text} {listed}{more}"] if items else []
