"""What a driver knows of the instance: its ranks, their topologies, what is up, and the config."""

from __future__ import annotations

import copy
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from fluxsched_py.config import Config
from fluxsched_py.engine.model.advance import AdvanceReservation
from fluxsched_py.engine.model.member import Member
from fluxsched_py.engine.model.site import Drained, Machine
from fluxsched_py.network.levels import Network
from rlite import hostlist, idset
from rlite.errors import InputError, quote, unknown
from rlite.rset import ResourceSet
from rlite.words import length


class InstanceInheritance(NamedTuple):
    """The site-defined types of an enclosing sched-topo, and this instance's part of its pools."""

    types: frozenset[str] = frozenset()
    pools: Mapping[str, int] = {}
    nested: bool = False  # core ids have been renumbered, so Flux's own view of them may be off


class Inventory:
    """The ranks, their state and the config, as the driver last wrote them.

    The driver writes it at any time. The engine works from a snapshot, which it renews between
    its steps, so many changes cost no more than one, and a node that flaps may cost nothing.

    Sets of ranks are the bitsets of `rlite`. Dicts are replaced and never changed, so that a
    snapshot can share them.
    """

    def __init__(
        self, resources: ResourceSet, config: Config, enclosing: InstanceInheritance | None = None
    ) -> None:
        self.resources, self.config = resources, config
        self.enclosing = enclosing or InstanceInheritance()
        self.ranks, self.expiration = resources.ranks, resources.expiration
        self.hosts = resources.hosts or {rank: str(rank) for rank in idset.members(self.ranks)}
        self.ranks_of_host: dict[str, list[int]] = {}
        for rank, host in self.hosts.items():
            self.ranks_of_host.setdefault(host, []).append(rank)
        self.hostlist = hostlist.compress(self.ranks_of_host)  # for messages
        self.properties = resources.properties
        self.up = 0
        self.unknown = self.ranks  # no topology yet; these are never given to jobs
        self.machines: dict[Machine | None, int] = {}  # None is a flat rank
        self.drained: dict[int, Drained] = {}
        self.repairs: dict[int, float] = {}  # by rank: when it was last repaired
        self.members: dict[Member, str] = {}  # the name of each one's quota; "" is none
        self.network = Network()
        self.reservations: dict[str, AdvanceReservation] = {}  # by name
        # Stored reservations that cannot be read, by name. None is when not even the names can be.
        self.unread_reservations: frozenset[str] | None = frozenset()
        self.owner: int | None = None  # the user who may enter any of them
        self.groups_of: dict[int, frozenset[int]] = {}  # the Unix groups of users
        self.banks_of: Mapping[int, Collection[str]] = {}  # those that flux-accounting vouches for
        self.revision = 0  # counts the changes

    def snapshot(self) -> Inventory:
        """A copy that later changes do not reach."""
        return copy.copy(self)

    @property
    def available(self) -> int:
        """The ranks on which jobs may start."""
        return self.up & self.ranks & ~self.unknown

    def ranks_of(self, hosts: Iterable[str] | None) -> int:
        """The ranks of some hosts, or with None all ranks."""
        if hosts is None:
            return self.ranks
        return idset.of(rank for host in hosts for rank in self.ranks_of_host.get(host, ()))

    def configure(self, config: Config) -> None:
        """Use new site policy."""
        self.config = config
        self.revision += 1

    def set_network(self, network: Network) -> None:
        """Use another network; an empty one is none."""
        if network != self.network:
            self.network = network
            self.revision += 1

    def set_up(self, ranks: int, up: bool) -> None:
        """Mark ranks as up or down."""
        if ranks & (~self.up if up else self.up):
            self.up = self.up | ranks if up else self.up & ~ranks
            self.revision += 1

    def set_machine(self, ranks: int, machine: Machine | None) -> None:
        """Record the topology of ranks; None makes them flat."""
        ranks &= self.ranks & (~self.machines.get(machine, 0) | self.unknown)
        if ranks:
            machines = {m: rest for m, held in self.machines.items() if (rest := held & ~ranks)}
            self.machines = {**machines, machine: machines.get(machine, 0) | ranks}
            self.unknown &= ~ranks
            self.revision += 1

    def doubt_machine(self, ranks: int) -> None:
        """Give no job these ranks until `set_machine` confirms or corrects their topology."""
        if ranks & self.ranks & ~self.unknown:
            self.unknown |= ranks & self.ranks
            self.revision += 1

    def set_drained(self, devices: Mapping[int, Drained]) -> None:
        """For some ranks, replace the set of drained devices."""
        self.drained = {rank: some for rank, some in {**self.drained, **devices}.items() if some}
        self.revision += 1

    def set_repairs(self, times: Mapping[int, float | None]) -> None:
        """For some ranks, say when they were last repaired; None is never."""
        merged = {**self.repairs, **times}
        self.repairs = {rank: time for rank, time in merged.items() if time is not None}
        self.revision += 1

    def set_members(self, quotas: Mapping[Member, str | None]) -> None:
        """Say which quota some members' jobs count against. "" is none, and None forgets one."""
        merged = {**self.members, **quotas}
        self.members = {member: name for member, name in merged.items() if name is not None}
        self.revision += 1

    def set_reservations(self, reservations: Iterable[AdvanceReservation]) -> None:
        """Replace all advance reservations."""
        self.reservations = {reservation.name: reservation for reservation in reservations}
        self.revision += 1

    def set_unread_reservations(self, names: frozenset[str] | None) -> None:
        """Name the stored reservations that cannot be read. With None, any name may be one."""
        self.unread_reservations = names
        self.revision += 1

    def set_groups(self, user: int, groups: frozenset[int]) -> None:
        """Say which Unix groups a user is in."""
        if groups != self.groups_of.get(user):
            self.groups_of = {**self.groups_of, user: groups}
            self.revision += 1

    def set_banks(self, banks_of: Mapping[int, Collection[str]]) -> None:
        """Say which banks each user has."""
        if banks_of is not self.banks_of:
            self.banks_of = banks_of
            self.revision += 1

    def is_for(self, reservation: AdvanceReservation, user: int, bank: str) -> bool:
        """Whether a reservation names a job's user, a group of theirs or their job's bank."""
        return (
            user in reservation.users
            or not self.groups_of.get(user, frozenset()).isdisjoint(reservation.groups)
            or (bank in reservation.banks and bank in self.banks_of.get(user, ()))
        )

    def admit(
        self, name: str, user: int | None, duration: float, now: float, bank: str = ""
    ) -> None:
        """Raise InputError unless a job may enter a reservation. A duration of 0 is no limit.

        A job may wait for one that cannot be read. It is admitted again once that can be.
        """
        reservation = self.reservations.get(name)
        if reservation is None:
            if self.unread_reservations is None or name in self.unread_reservations:
                return
            raise InputError(f"topo.reservation: {unknown('reservation', name, self.reservations)}")
        if user is not None and user != self.owner and not self.is_for(reservation, user, bank):
            whom = "maintenance" if reservation.maintenance else "other users"
            if bank in reservation.banks:
                whom += f": flux-accounting does not vouch for your bank {quote(bank)}"
            raise InputError(f"reservation {quote(name)} is for {whom}")
        if reservation.is_over(now):
            raise InputError(f"reservation {quote(name)} has ended")
        if duration > reservation.duration:
            raise InputError(
                f"the job's time limit of {length(duration)} is longer than reservation "
                f"{quote(name)}, which lasts {length(reservation.duration)}"
            )

    def shrink(self, ranks: int) -> None:
        """Remove ranks for good."""
        self.ranks &= ~ranks
        self.unknown &= ~ranks
        self.revision += 1

    def change_property(self, name: str, ranks: int, present: bool) -> None:
        """Add a property to ranks, or remove it."""
        held = self.properties.get(name, 0)
        self.properties = {**self.properties, name: held | ranks if present else held & ~ranks}
        self.revision += 1

    def set_expiration(self, expiration: float) -> None:
        """Change when the instance ends. As in R, 0 is never."""
        self.expiration = expiration
        self.revision += 1
