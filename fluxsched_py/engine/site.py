"""Combine R, a topology and site policy into the blueprint of a node."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from fluxsched_py.config import Config, Declaration, Item
from fluxsched_py.engine import devices
from fluxsched_py.engine.layout import Blueprint, Unit
from fluxsched_py.options import matches
from fluxsched_py.topology.graph import Graph, usable_mib
from rlite import idset

Drained = frozenset[tuple[str, str]]  # (type, name); a GPU's name is its id


class Inheritance(NamedTuple):
    """What an enclosing sched-topo granted on one node, besides the cores and GPUs in R."""

    units: tuple[Unit, ...] = ()
    counters: tuple[tuple[str, int], ...] = ()
    memory: tuple[tuple[int, int], ...] = ()
    shares: tuple[tuple[int, int], ...] = ()


class Machine(NamedTuple):
    """What is known of a rank."""

    graph: Graph
    numbered: bool = False  # its GPU ids are those of R already, whatever `gpu-order` says
    inherited: Inheritance | None = None


def blueprint(
    machine: Machine, cores: int, gpus: int, config: Config, declared: Sequence[Declaration]
) -> tuple[Blueprint, list[str]]:
    """The blueprint, and warnings about config that does not fit this machine."""
    graph, inherited = machine.graph, machine.inherited
    if config.gpu_order == "pci" and not machine.numbered:
        graph = graph.in_bus_order()
    if inherited is None:
        cores &= ~_reserved(graph, cores, gpus, config.reserve_cores)
        inherited = Inheritance(memory=tuple((n.os_index, usable_mib(n.bytes)) for n in graph.numa))
    units, counters, warnings = list(inherited.units), dict(inherited.counters), []
    for entry in declared:
        if entry.amount:
            counters[entry.type] = counters.get(entry.type, 0) + entry.amount
        names = {unit.name for unit in units if unit.type == entry.type}
        numbers = (str(n) for n in range(len(names) + len(entry.items)) if str(n) not in names)
        for item in entry.items or _discover(graph, entry):
            home = _home(graph, item)
            if home is None:
                where = item.pci or f"NUMA node {item.numa}"
                warnings.append(f"{entry.type} {item.name}: the topology has no {where}")
            if item.name not in names:
                name = item.name or next(numbers)
                units.append(Unit(entry.type, name, home or frozenset(), item.attributes))
    shares = tuple(entry for entry in inherited.shares if entry[0] in graph.gpu)
    made = Blueprint(
        graph, cores, gpus, tuple(units), tuple(sorted(counters.items())), inherited.memory,
        shares, config.cores_per_gpu,
    )  # fmt: skip
    return made, warnings


def without(full: Blueprint, drained: Drained) -> Blueprint:
    """A blueprint less its drained devices."""
    gpus = idset.of(int(name) for kind, name in drained if kind == "gpu")
    return full._replace(
        gpus=full.gpus & ~gpus,
        shares=tuple(entry for entry in full.shares if not gpus >> entry[0] & 1),
        units=tuple(unit for unit in full.units if (unit.type, unit.name) not in drained),
    )


def _reserved(graph: Graph, cores: int, gpus: int, setting: int | str) -> int:
    """A count is taken from the top, in turn, of the domains that have the most cores to spare."""
    if isinstance(setting, str):
        return idset.decode(setting)
    domains: dict[int, list[int]] = {}
    for core in idset.members(cores) if setting else ():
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


def _discover(graph: Graph, entry: Declaration) -> list[Item]:
    found = []
    for device in graph.devices if entry.discover else ():
        if any(matches(label, entry.discover) for label in devices.labels(device)):
            named = [name for name in device.names if matches(name, entry.discover)]
            name = next(iter((*named, *device.names, device.pci)))
            attributes = {"pci": device.pci, "pci-id": device.pci_id, **dict(entry.attributes)}
            numa = None if device.pci else min(graph.home(device.local_cores))
            found.append(Item(name, numa, device.pci, tuple(sorted(attributes.items()))))
    return found


def _home(graph: Graph, item: Item) -> frozenset[int] | None:
    """Where an item is: empty if the site gave no place, None if that place does not exist."""
    if item.pci:
        found = [d for d in (*graph.devices, *graph.gpus) if d.pci == item.pci]
        return graph.home(found[0].local_cores) if found else None
    if item.numa is None:
        return frozenset()
    for node in graph.numa:
        if node.os_index == item.numa:
            return graph.home(node.cores) if node.cores else frozenset([item.numa])
    return None
