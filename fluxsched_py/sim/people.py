"""The users of a workload, with their Unix groups, banks and quotas. No name service is asked."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping

from fluxsched_py.config.quotas import Choice, Quota, Roll
from fluxsched_py.engine import AdvanceReservation, Inventory, Member
from fluxsched_py.sim.workload import Job, Reservation, Workload


class People:
    """Gives each name an id. A user is in all the groups that any of their jobs names."""

    def __init__(self, workload: Workload, quotas: Mapping[str, Quota]) -> None:
        self._users: dict[str, int] = {}
        self._groups: dict[str, int] = {}
        self._groups_of: defaultdict[str, set[str]] = defaultdict(set)
        whose: dict[tuple[str, str, str], None] = {}  # each has a user, a bank and a chosen quota
        for job in workload.jobs:
            whose[job.user, job.bank, job.ask.options.quota] = None
            self._groups_of[job.user].update(job.groups)
        self._owner, roll = workload.owner, Roll(quotas)
        self._choices = {
            Member(_id(self._users, user), bank, chosen): (
                roll.choose([user], self._groups_of[user], bank, chosen) if quotas else Choice("")
            )
            for user, bank, chosen in whose
        }

    def id_of(self, job: Job) -> int:
        """The id of a job's user."""
        return self._users[job.user]

    def choice_for(self, job: Job) -> Choice:
        """The quota that a job counts against, and why it is refused if it has no clear one."""
        return self._choices[Member(self._users[job.user], job.bank, job.ask.options.quota)]

    def quotas_used(self) -> set[str]:
        """The quotas that some job counts against."""
        return {choice.quota for choice in self._choices.values()}

    def terms_of(self, reservation: Reservation) -> AdvanceReservation:
        """A reservation's terms with the ids of its users and groups."""
        users, groups = _ids(self._users, reservation.users), _ids(self._groups, reservation.groups)
        return reservation.terms._replace(users=users, groups=groups)

    def enrol(self, inventory: Inventory) -> None:
        """Tell an inventory all that a driver would find out. Every bank is vouched for."""
        if self._owner is not None:
            inventory.owner = self._users.get(self._owner)
        for user, groups in self._groups_of.items():
            if wanted := groups & self._groups.keys():
                inventory.set_groups(self._users[user], frozenset(_ids(self._groups, wanted)))
        banks: defaultdict[int, set[str]] = defaultdict(set)
        for member in self._choices:
            banks[member.user].add(member.bank)
        inventory.set_banks(banks)
        if inventory.config.quotas:
            inventory.set_members({member: it.quota for member, it in self._choices.items()})


def _id(known: dict[str, int], name: str) -> int:
    return known.setdefault(name, len(known) + 1)


def _ids(known: dict[str, int], names: Iterable[str]) -> tuple[int, ...]:
    return tuple(_id(known, name) for name in names)
