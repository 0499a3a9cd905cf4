"""Combine R, a topology and site policy into a node type's key and equipment."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from fluxsched_py.config import Config, Declaration, ItemSpec
from fluxsched_py.engine.model import devices
from fluxsched_py.engine.model.node_type import Equipment, Item, NodeTypeKey
from fluxsched_py.options import matches
from fluxsched_py.topology.graph import Graph, usable_mib
from rlite import idset

Drained = frozenset[tuple[str, str]]  # (type, name); a GPU's name is its id


class NodeInheritance(NamedTuple):
    """What an enclosing sched-topo granted on one node, besides the cores and GPUs in R."""

    items: tuple[Item, ...] = ()
    counters: tuple[tuple[str, int], ...] = ()
    memory: tuple[tuple[int, int], ...] = ()
    partial_gpus: tuple[tuple[int, int], ...] = ()


class Machine(NamedTuple):
    """What is known of a rank."""

    graph: Graph
    numbered: bool = False  # its GPU ids are those of R already, whatever `gpu-order` says
    inherited: NodeInheritance | None = None


def type_key(machine: Machine, cores: int, gpus: int, config: Config) -> NodeTypeKey:
    """The key of a machine of which R has these cores and GPUs."""
    graph, inherited = machine.graph, machine.inherited
    if config.gpu_order == "pci" and not machine.numbered:
        graph = graph.in_bus_order()
    gpus &= ~graph.shut_gpus
    if inherited is None:
        cores &= ~_reserved(graph, cores, gpus, config.reserve_cores)
        inherited = NodeInheritance(
            memory=tuple((n.os_index, usable_mib(n.bytes)) for n in graph.numa)
        )
    partial_gpus = tuple((gpu, n) for gpu, n in inherited.partial_gpus if gpu in graph.gpu)
    own = _own_cores(graph, cores, gpus | idset.of(gpu for gpu, _ in partial_gpus))
    return NodeTypeKey(
        graph, cores, gpus, inherited.memory, partial_gpus, config.cores_per_gpu, own
    )


def equipment(machine: Machine, declared: Sequence[Declaration]) -> tuple[Equipment, list[str]]:
    """A machine's equipment, and warnings about declarations that do not suit it."""
    graph, inherited = machine.graph, machine.inherited or NodeInheritance()
    items, counters, warnings = list(inherited.items), dict(inherited.counters), []
    for entry in declared:
        if entry.amount:
            counters[entry.type] = counters.get(entry.type, 0) + entry.amount
        names = {item.name for item in items if item.type == entry.type}
        numbers = (str(n) for n in range(len(names) + len(entry.items)) if str(n) not in names)
        for spec in entry.items or _discover(graph, entry):
            home = _home(graph, spec)
            if home is None:
                where = spec.pci or f"NUMA node {spec.numa}"
                warnings.append(f"{entry.type} {spec.name}: the topology has no {where}")
            if spec.name not in names:
                name = spec.name or next(numbers)
                items.append(Item(entry.type, name, home or frozenset(), spec.attributes))
    return Equipment(tuple(items), tuple(sorted(counters.items()))), warnings


def key_without(key: NodeTypeKey, drained: Drained) -> NodeTypeKey:
    """The key of a node type without its drained GPUs."""
    gpus = idset.of(int(name) for kind, name in drained if kind == "gpu")
    partial_gpus = tuple((gpu, n) for gpu, n in key.partial_gpus if not gpus >> gpu & 1)
    is_short = bool(key.gpus & gpus) or partial_gpus != key.partial_gpus
    return key._replace(gpus=key.gpus & ~gpus, partial_gpus=partial_gpus, short_of_gpus=is_short)


def equipment_without(whole: Equipment, drained: Drained) -> Equipment:
    """A node's equipment without its drained items."""
    return whole._replace(items=tuple(i for i in whole.items if (i.type, i.name) not in drained))


def _own_cores(graph: Graph, cores: int, gpus: int) -> int:
    """The most cores that each GPU can have in its home, while all the others have as many."""
    if not gpus:
        return 0
    alike = Counter(graph.gpu[gpu].local_cores for gpu in idset.members(gpus))
    users: Counter[frozenset[int]] = Counter()
    for local_cores, number in alike.items():
        users[graph.home(local_cores)] += number
    sizes = Counter(graph.cores[core].numa for core in idset.members(cores))
    each = [idset.count(cores) // idset.count(gpus)]
    for home in users:
        rivals = sum([number for other, number in users.items() if other <= home])
        local = sum([sizes[numa] for numa in home])
        if local:  # a GPU with no local core at all should not shrink the others' part
            each.append(local // rivals)
    return max(1, min(each))


def _reserved(graph: Graph, cores: int, gpus: int, setting: int | str) -> int:
    """The cores that `reserve-cores` keeps from jobs.

    A count is taken from the top, in turn, of the domains that have the most cores to spare.
    """
    if isinstance(setting, str):
        return idset.decode(setting)
    if not setting:
        return 0
    domains: dict[int, list[int]] = {}
    for core in idset.members(cores):
        domains.setdefault(graph.cores[core].numa, []).append(core)
    homes = [graph.home(graph.gpu[gpu].local_cores) for gpu in idset.members(gpus)]
    users = {numa: sum(numa in home for home in homes) for numa in domains}
    reserved = 0
    for _ in range(min(setting, idset.count(cores))):
        numa = max(
            (n for n in domains if domains[n]),
            key=lambda n: (not users[n], len(domains[n]) / max(1, users[n]), n),
        )
        reserved |= 1 << domains[numa].pop()
    return reserved


def _discover(graph: Graph, entry: Declaration) -> list[ItemSpec]:
    if not entry.discover:
        return []
    found = []
    for device in graph.devices:
        if any(matches(label, entry.discover) for label in devices.labels(device)):
            named = [name for name in device.names if matches(name, entry.discover)]
            name = next(iter((*named, *device.names, device.pci)))
            attributes = {"pci": device.pci, "pci-id": device.pci_id, **dict(entry.attributes)}
            numa = None if device.pci else min(graph.home(device.local_cores))
            found.append(ItemSpec(name, numa, device.pci, tuple(sorted(attributes.items()))))
    return found


def _home(graph: Graph, spec: ItemSpec) -> frozenset[int] | None:
    """Where an item is: empty if the site gave no place, None if that place does not exist."""
    if spec.pci:
        found = [d for d in (*graph.devices, *graph.gpus) if d.pci == spec.pci]
        return graph.home(found[0].local_cores) if found else None
    if spec.numa is None:
        return frozenset()
    for node in graph.numa:
        if node.os_index == spec.numa:
            return graph.home(node.cores) if node.cores else frozenset([spec.numa])
    return None
