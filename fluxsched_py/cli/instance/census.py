"""Every node of an instance with its state, and the ways to group them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from fluxsched_py.cli.instance.live import Instance
from fluxsched_py.engine.report import NodeState, Sums
from fluxsched_py.network.levels import LEAF, OUTSIDE
from fluxsched_py.values import Json
from rlite import constraint, hostlist, idset
from rlite.errors import InputError, unknown

NO_QUEUE = "(no queue)"


class Group(NamedTuple):
    """Some nodes that are shown together."""

    name: str
    ranks: list[int]
    within: str = ""  # of a domain of the network: the one above it


def pages(instance: Instance, method: str, **request: object) -> Iterator[Json]:
    """Yield every page of an answer that the scheduler gives in pages."""
    page = instance.scheduler(method, request)
    yield page
    while page["next"] is not None:
        page = instance.scheduler(method, {**request, "after": page["next"]})
        yield page


def take(instance: Instance) -> Census:
    """Read the state of every node from the scheduler."""
    return Census(pages(instance, "nodes"), instance.call("config.get").get("queues", {}))


class Census:
    """Every node of an instance, from the scheduler's pages and Flux's `[queues]` table."""

    def __init__(self, node_pages: Iterable[Json], queues: Json) -> None:
        self.hosts: dict[int, str] = {}  # by rank, ascending
        self.states: dict[int, NodeState] = {}
        self.levels: list[str] = []
        self._queues: dict[str, Json] = queues
        self._properties: dict[str, int] = {}
        self._domains: list[Json] = []
        for page in node_pages:
            self.hosts.update(zip(ranks_in(page["ranks"]), page["hosts"]))
            for alike in page["states"]:
                state = NodeState(*alike["state"])
                state = state._replace(equipment=tuple((a, b, c) for a, b, c in state.equipment))
                self.states.update(dict.fromkeys(ranks_in(alike["ranks"]), state))
            for name, ranks in page["properties"].items():
                self._properties[name] = self._properties.get(name, 0) | idset.decode(ranks)
            if self.levels != list(page["levels"]):  # the network may change between two pages
                self.levels, self._domains = list(page["levels"]), []
            self._domains += page["domains"]

    def hostlist(self, ranks: Iterable[int]) -> str:
        """The names of some nodes."""
        return hostlist.compress(self.hosts[rank] for rank in ranks)

    def sums(self, ranks: Iterable[int]) -> Json:
        """The amounts of some nodes."""
        sums = Sums()
        for state, nodes in Counter(self.states[rank] for rank in ranks).items():
            sums.add(state, nodes)
        return sums.as_json()

    def by(self, what: str) -> list[Group]:
        """The nodes by queue, switch, node, or a level of the network."""
        if what == "queue":
            return self.queues()
        if what == "node":
            return [Group(host, [rank]) for rank, host in self.hosts.items()]
        if what == "switch" and not self.levels:
            raise InputError("no network is described; name a file in [[sched-topo.network]]")
        if what not in ("switch", *self.levels):
            known = ("queue", "switch", "node", *self.levels)
            raise InputError(unknown("grouping", what, known))
        return self.domains(what)

    def queues(self) -> list[Group]:
        """The nodes of each queue.

        A node may be in several, and a virtual queue has the nodes of its parent.
        """
        found, left = [], idset.of(self.hosts)
        everything = left
        for name, table in self._queues.items():
            parent = self._queues[table["parent"]] if "parent" in table else table
            requires = parent.get("requires", [])
            wanted = constraint.Constraint("properties", tuple(requires))
            ranks = constraint.evaluate(wanted, everything, self._properties, {})
            found.append(Group(name, idset.members(ranks)))
            left &= ~ranks
        return [*found, Group(NO_QUEUE, idset.members(left))] if left else found

    def domains(self, level: str = "switch") -> list[Group]:
        """The nodes of each domain of a level, in network order.

        Unless a level has that name, "switch" means the leaves, or else the lowest level.
        """
        if not self.levels:
            return []
        if level not in self.levels:
            level = LEAF if LEAF in self.levels else self.levels[-1]
        depth = self.levels.index(level) + 1
        members: dict[tuple[str, ...], list[int]] = {}
        for domain in sorted(self._domains, key=lambda domain: domain["order"]):
            members.setdefault(tuple(domain["path"][:depth]), []).extend(ranks_in(domain["ranks"]))
        return [
            Group(
                f"(no {level})" if path[-1] == OUTSIDE else path[-1],
                sorted(ranks),
                path[-2] if depth > 1 and path[-2] != path[-1] else "",
            )
            for path, ranks in members.items()
        ]


def ranks_in(text: str) -> list[int]:
    """The members of an idset."""
    return [rank for first, last in idset.ranges(text) for rank in range(first, last + 1)]


def condition(state: NodeState) -> str:
    """One word for a node's state. Flux's drained nodes count as down."""
    if not state.up:
        return "down"
    if state.idle:
        return "idle"
    return "partial" if state.free_cores else "full"


def some_of(hosts: str, limit: int = 200) -> str:
    """A hostlist for a table's cell: if it is long, its first hosts and a count of the rest."""
    if len(hosts) <= limit:
        return hosts
    names = hostlist.expand(hosts)
    shown = len(names)
    while shown > 1 and len(hostlist.compress(names[:shown])) > limit:
        shown = shown * 3 // 4
    rest = f" and {len(names) - shown} more" if shown < len(names) else ""
    return hostlist.compress(names[:shown]) + rest
