"""The inventory: which ranks exist, what type each is, and which are up."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple, TypeVar

from fluxsched_py.config import Config, Declaration
from fluxsched_py.engine.model import site
from fluxsched_py.engine.model.load import IDLE
from fluxsched_py.engine.model.node_type import NodeType, NodeTypeKey
from fluxsched_py.engine.model.request import Catalog
from fluxsched_py.engine.model.site import Drained, Machine
from fluxsched_py.engine.state.index import Index, Ranks, View, to_blocks
from fluxsched_py.topology import graph
from rlite import constraint, idset
from rlite.constraint import Constraint
from rlite.rset import ResourceSet

_MAX_CONSTRAINTS = 4096
T = TypeVar("T")


class InstanceInheritance(NamedTuple):
    """The site-defined types of an enclosing sched-topo, and this instance's part of its pools."""

    types: frozenset[str] = frozenset()
    pools: Mapping[str, int] = {}
    nested: bool = False  # core ids have been renumbered, so Flux's own view of them may be off


class Cluster:
    """Keeps the index in step with R, topologies, config and drains.

    Changes are noted at once and applied by `refresh`, so that many cost no more than one.
    """

    def __init__(
        self, resources: ResourceSet, config: Config, enclosing: InstanceInheritance
    ) -> None:
        self.resources, self.config, self.enclosing = resources, config, enclosing
        self.ranks = resources.ranks
        if not resources.hosts:
            resources.hosts = {rank: str(rank) for rank in idset.members(self.ranks)}
        self.ranks_of_host: dict[str, list[int]] = {}
        for rank, host in resources.hosts.items():
            self.ranks_of_host.setdefault(host, []).append(rank)
        self.up = 0
        self.unknown = self.ranks  # no topology yet; these are never given to jobs
        self.machines: dict[Machine | None, int] = {}  # None is a flat rank
        self.drained: dict[int, Drained] = {}
        self.index = Index()
        self.view = View(self.index)
        self.installed: dict[NodeType, int] = {}  # ranks by layout, drained devices included
        self.catalog = Catalog()
        self.problems: dict[str, int] = {}  # the ranks that each holds for
        self.warnings: list[str] = []  # new problems, for the driver to log
        self._node_types: dict[NodeTypeKey, NodeType] = {}
        self._allowed: dict[Constraint, Ranks] = {}
        self._idle_views: dict[bool, View] = {}
        self._stale = self._usable = 0
        self.changed = False
        self.configure(config)

    def configure(self, config: Config) -> None:
        """Use new site policy. A nested instance has its grant instead of its parent's types."""
        self.config, inherited = config, self.enclosing
        self._declared = [
            (entry, self.ranks_of(entry.hosts))
            for entry in config.resources
            if entry.type not in inherited.types
        ]
        pools = {kind: n for kind, n in config.pools if kind not in inherited.types}
        pools.update(inherited.pools)
        on_nodes = {entry.type for entry, _ in self._declared} | inherited.types - pools.keys()
        self.catalog = Catalog(frozenset(on_nodes), pools)
        self._outdate(self.ranks)

    def _outdate(self, ranks: int) -> None:
        self._stale |= ranks
        self.changed = True

    def declares(self, rank: int, resource: str, name: str) -> bool:
        """Whether a rank has an item, or with no name a counter, or may turn out to have it."""
        node_type = self.type_of(rank)
        if node_type and (
            resource in node_type.counters
            or (resource, name) in [u[:2] for u in node_type.key.items]
        ):
            return True
        searching = self.unknown >> rank & 1
        return bool(searching) and any(d.type == resource and d.discover for d, _ in self._declared)

    def ranks_of(self, hosts: Iterable[str] | None) -> int:
        """The ranks of some hosts; with None, all."""
        if hosts is None:
            return -1
        return idset.of(rank for host in hosts for rank in self.ranks_of_host.get(host, ()))

    def set_machine(self, ranks: int, machine: Machine | None) -> None:
        """Record the topology of ranks; None makes them flat."""
        ranks &= self.ranks & (~self.machines.get(machine, 0) | self.unknown)
        if not ranks:
            return
        first_of_its_kind = machine not in self.machines
        self.machines = {m: rest for m, held in self.machines.items() if (rest := held & ~ranks)}
        self.machines[machine] = self.machines.get(machine, 0) | ranks
        self.unknown &= ~ranks
        self._outdate(ranks | (self.unknown if first_of_its_kind else 0))

    def doubt_machine(self, ranks: int) -> None:
        """Give no job these ranks until `set_machine` confirms or corrects their topology."""
        self.unknown |= ranks & self.ranks
        self.changed = True

    def set_drained(self, rank: int, devices: Drained) -> None:
        """Replace the set of a rank's drained devices."""
        self.drained[rank] = devices
        if not devices:
            del self.drained[rank]
        self._outdate(1 << rank)

    def shrink(self, ranks: int) -> None:
        """Remove ranks for good."""
        self._outdate(ranks & self.ranks)
        self.ranks &= ~ranks
        self.unknown &= ~ranks
        self._allowed.clear()

    def change_property(self, name: str, ranks: int, present: bool) -> None:
        """Add a property to ranks, or remove it."""
        properties = self.resources.properties
        held = properties.get(name, 0)
        properties[name] = held | ranks if present else held & ~ranks
        self._outdate(0)
        self._allowed.clear()

    def allowed(self, wanted: Constraint | None) -> Ranks | None:
        """The ranks that meet a constraint; None for all."""
        if wanted is None:
            return None
        if wanted not in self._allowed:
            if len(self._allowed) >= _MAX_CONSTRAINTS:
                self._allowed.clear()
            properties = self.resources.properties
            ranks = constraint.evaluate(wanted, self.ranks, properties, self.ranks_of_host)
            self._allowed[wanted] = to_blocks(ranks)
        return self._allowed[wanted]

    def set_up(self, ranks: int, up: bool) -> None:
        """Mark ranks as up or down."""
        self.changed |= bool(ranks & (~self.up if up else self.up))
        self.up = self.up | ranks if up else self.up & ~ranks

    def refresh(self) -> bool:
        """Bring the index up to date. Returns whether anything had changed."""
        if not self.changed:
            return False
        stale, usable = self._stale, self.up & self.ranks & ~self.unknown
        if stale:
            self._rebuild(stale)
        self._stale, self._usable, self.changed = 0, usable, False
        blocks = to_blocks(usable)
        for block, shards in self.index.blocks.items():
            for shard in shards:
                shard.up = shard.members & blocks.get(block, 0)
        self._idle_views.clear()
        return True

    def _rebuild(self, stale: int) -> None:
        loads = {b: self.index.remove(b, nodes) for b, nodes in to_blocks(stale).items()}
        self.installed = {k: rest for k, held in self.installed.items() if (rest := held & ~stale)}
        self.problems = {text: ranks & ~stale for text, ranks in self.problems.items()}
        drains: dict[Drained, int] = {}
        for rank, devices in self.drained.items():
            drains[devices] = drains.get(devices, 0) | 1 << rank
        for full, ranks in self._type_keys(stale & self.ranks):
            node_type = self._node_type(full)
            self.installed[node_type] = self.installed.get(node_type, 0) | ranks
            for devices_, part in _split(ranks, drains.items()):
                usable = self._node_type(site.without(full, devices_)) if devices_ else node_type
                for block, nodes in to_blocks(part).items():
                    shard = self.index.shard(usable, block)
                    for load, same in _split(nodes, [(load, n) for n, load in loads[block]]):
                        shard.insert(same, load or IDLE)
        used = {*self.installed, *self.index.families}
        self._node_types = {
            key: node_type for key, node_type in self._node_types.items() if node_type in used
        }

    def _node_type(self, key: NodeTypeKey) -> NodeType:
        if key not in self._node_types:
            self._node_types[key] = NodeType(key)
        return self._node_types[key]

    def _type_keys(self, ranks: int) -> Iterable[tuple[NodeTypeKey, int]]:
        for everyone, cores, gpus in self.resources.groups:
            # Until its own is known, a rank is taken to be like others with the same R.
            alike = next((m for m, held in self.machines.items() if m and held & everyone), None)
            machines = [*self.machines.items(), (alike, self.unknown)]
            for machine, part in _split(everyone & ranks, machines):
                problem = machine and machine.graph.disagreement(cores, gpus)
                if problem:
                    self._warn(f"{problem}; scheduling without topology", part & ~self.unknown)
                if problem or machine is None:
                    inherited = machine.inherited if machine else None
                    machine = Machine(graph.flat(cores, gpus), True, inherited)
                groups: list[tuple[list[Declaration], int]] = [([], part)]
                for entry, hosts in self._declared:
                    inside = [([*ds, entry], r & hosts) for ds, r in groups if r & hosts]
                    groups = inside + [(ds, r & ~hosts) for ds, r in groups if r & ~hosts]
                for declared, same in groups:
                    made, warnings = site.type_key(machine, cores, gpus, self.config, declared)
                    for warning in warnings:
                        self._warn(f"{warning}; it gets no place", same & ~self.unknown)
                    yield made, same

    def _warn(self, text: str, ranks: int) -> None:
        if ranks and text not in self.problems:
            self.warnings.append(f"rank {idset.encode(ranks)}: {text}")
        if ranks:
            self.problems[text] = self.problems.get(text, 0) | ranks

    @property
    def all_usable(self) -> bool:
        """Whether every rank is up and no device is drained."""
        return not self.drained and self._usable == self.ranks

    def idle_view(self, only_usable: bool) -> View:
        """The cluster with no jobs: all of it, or only what is up and not drained."""
        if only_usable not in self._idle_views:
            index = Index()
            if only_usable:
                parts = [
                    (s.node_type, s.block, s.up) for f in self.index.families.values() for s in f
                ]
            else:
                parts = [(k, *at) for k, r in self.installed.items() for at in to_blocks(r).items()]
            for node_type, block, nodes in parts:
                if nodes:
                    shard = index.shard(node_type, block)
                    shard.insert(nodes, IDLE)
                    shard.up = shard.members
            self._idle_views[only_usable] = View(index)
        return self._idle_views[only_usable]

    def type_of(self, rank: int) -> NodeType | None:
        """A rank's layout, drained devices included."""
        return next(
            (node_type for node_type, ranks in self.installed.items() if ranks >> rank & 1), None
        )


def _split(ranks: int, owners: Iterable[tuple[T, int]]) -> Iterable[tuple[T | None, int]]:
    """Divide ranks among owners. What nobody owns goes to None."""
    for owner, held in owners:
        if ranks & held:
            yield owner, ranks & held
            ranks &= ~held
    if ranks:
        yield None, ranks
