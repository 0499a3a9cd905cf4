"""Work out the type of each rank from the inventory. Ranks that are alike get the same object."""

from __future__ import annotations

import weakref
from collections.abc import Iterator

from fluxsched_py.config import Declaration
from fluxsched_py.engine.model import site
from fluxsched_py.engine.model.node_type import Equipment, NodeType, NodeTypeKey
from fluxsched_py.engine.model.site import Drained, Machine
from fluxsched_py.engine.model.work import WorkMeter
from fluxsched_py.engine.state.inventory import Inventory
from fluxsched_py.steps import Steps
from fluxsched_py.topology import graph
from rlite import idset

_BASE_WORK = 300


def declarations(inventory: Inventory) -> list[Declaration]:
    """The resource declarations in force, which leave out the types of an enclosing instance."""
    inherited = inventory.enclosing.types
    return [entry for entry in inventory.config.resources if entry.type not in inherited]


class NodeTypes:
    """Makes node types, and notes what is wrong with the ranks that they are for."""

    def __init__(self, meter: WorkMeter) -> None:
        self._meter = meter
        self._bases: weakref.WeakValueDictionary[NodeTypeKey, NodeType]
        self._bases = weakref.WeakValueDictionary()
        self._equipped: weakref.WeakValueDictionary[tuple[NodeType, Equipment], NodeType]
        self._equipped = weakref.WeakValueDictionary()
        self.problems: dict[str, int] = {}  # every one seen so far, with the ranks that have it now

    def installed(self, inventory: Inventory, ranks: int) -> Steps[dict[NodeType, list[int]]]:
        """Group ranks by their types, as they would be with no device drained."""
        self.problems = {text: held & ~ranks for text, held in self.problems.items()}
        declared = declarations(inventory)
        everywhere = [number for number, entry in enumerate(declared) if entry.hosts is None]
        own = yield from self._by_rank(inventory, declared)
        found: dict[NodeType, list[int]] = {}
        for machine, key, part in self._machines(inventory, ranks):
            base = yield from self._base(key)
            alike: dict[tuple[int, ...], list[int]] = {}
            for rank in idset.members(part):
                alike.setdefault(own.get(rank, ()), []).append(rank)
                if self._meter.spend(1):
                    yield
            for numbers, same in alike.items():
                entries = [declared[number] for number in sorted((*everywhere, *numbers))]
                equipment, warnings = site.equipment(machine, entries)
                for warning in warnings:
                    self._note(f"{warning}; it gets no place", idset.of(same) & ~inventory.unknown)
                found.setdefault(self._with(base, equipment), []).extend(same)
                searches = sum(bool(entry.discover) for entry in entries)
                if self._meter.spend(20 + 4 * len(equipment.items) + 300 * searches):
                    yield
        return found

    def without(self, installed: NodeType, drained: Drained) -> Steps[NodeType]:
        """A node type without its drained devices."""
        base = yield from self._base(site.key_without(installed.key, drained))
        return self._with(base, site.equipment_without(installed.equipment, drained))

    def _by_rank(
        self, inventory: Inventory, declared: list[Declaration]
    ) -> Steps[dict[int, tuple[int, ...]]]:
        """For each rank, the numbers of the declarations that name its host."""
        own: dict[int, tuple[int, ...]] = {}
        for number, entry in enumerate(declared):
            for host in entry.hosts or ():
                for rank in inventory.ranks_of_host.get(host, ()):
                    own[rank] = (*own.get(rank, ()), number)
                if self._meter.spend(1):
                    yield
        return own

    def _machines(
        self, inventory: Inventory, ranks: int
    ) -> Iterator[tuple[Machine, NodeTypeKey, int]]:
        for everyone, cores, gpus in inventory.resources.groups:
            if not everyone & ranks:
                continue
            # Until its own is known, a rank is taken to be like others with the same R.
            known = inventory.machines.items()
            alike = next((machine for machine, held in known if machine and held & everyone), None)
            for machine, part in idset.split(
                everyone & ranks, [*known, (alike, inventory.unknown)]
            ):
                problem = machine and machine.graph.disagreement(cores, gpus)
                if problem:
                    self._note(f"{problem}; scheduling without topology", part & ~inventory.unknown)
                if problem or machine is None:
                    inherited = machine.inherited if machine else None
                    machine = Machine(graph.flat(cores, gpus), True, inherited)
                yield machine, site.type_key(machine, cores, gpus, inventory.config), part

    def _base(self, key: NodeTypeKey) -> Steps[NodeType]:
        base = self._bases.get(key)
        if base is None:
            base = self._bases[key] = NodeType(key)
        if self._meter.spend(_BASE_WORK):
            yield
        return base

    def _with(self, base: NodeType, equipment: Equipment) -> NodeType:
        if equipment == base.equipment:
            return base
        return self._equipped.setdefault((base, equipment), base.equipped(equipment))

    def _note(self, text: str, ranks: int) -> None:
        if ranks:
            self.problems[text] = self.problems.get(text, 0) | ranks
