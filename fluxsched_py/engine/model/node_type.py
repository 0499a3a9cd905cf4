"""Everything that can be scheduled on one type of node."""

from __future__ import annotations

import copy
from functools import cached_property
from typing import NamedTuple

from fluxsched_py.engine.model.geometry import Geometry
from fluxsched_py.engine.model.load import IDLE, MEMORY, SHARE, CoreSet, GpuSet, Load, shared_gpus
from fluxsched_py.engine.model.request import Shape
from fluxsched_py.topology.graph import Graph
from fluxsched_py.values import WHOLE_GPU
from rlite import idset
from rlite.idset import count

# Positions in a node's counts. The domains' free cores and the classes' free GPUs follow.
FREE_CORES, FREE_GPUS, FIRST_DOMAIN = 0, 1, 2
_MAX_REMEMBERED = 4096
_MOST_QUARTERS = 255

Counts = tuple[int, ...]


class Free(NamedTuple):
    """How much is free on a node, without the ids."""

    counts: Counts
    memory: tuple[int, ...]  # MiB by domain
    parts: tuple[tuple[int, ...], ...]  # by class: the units left of partly used GPUs, ascending
    all_parts: tuple[int, ...]
    gpu: int  # whole GPUs and parts together, in thousandths
    cores_per_gpu: int  # in quarters, up to a limit
    idle: bool


def thousandths(units: int) -> int:
    """Convert share units to thousandths of a GPU, rounded down."""
    return units // (WHOLE_GPU // 1000)


class Item(NamedTuple):
    """One named item of a site-defined resource."""

    type: str
    name: str
    home: frozenset[int] = frozenset()  # NUMA nodes; empty if it has no place
    attributes: tuple[tuple[str, str], ...] = ()


class Equipment(NamedTuple):
    """A node's site-defined resources."""

    items: tuple[Item, ...] = ()
    counters: tuple[tuple[str, int], ...] = ()


class NodeTypeKey(NamedTuple):
    """All that makes a node type but its equipment. Ranks with equal keys share their tables."""

    graph: Graph
    cores: CoreSet
    gpus: GpuSet
    memory: tuple[tuple[int, int], ...] = ()  # (NUMA index, MiB)
    partial_gpus: tuple[tuple[int, int], ...] = ()  # (GPU id, share units), if held only in part
    cores_per_gpu: int = 0
    own_cores: int = 0  # the local cores that all GPUs can have each; a drain does not add to them
    short_of_gpus: bool = False  # some GPU is drained


class NodeType:
    """A key and some equipment, with the tables derived from them.

    Its `base` is the same type without equipment. The index and most jobs know only bases, so
    nodes that differ in a serial number or a counter cost them nothing.
    """

    def __init__(self, key: NodeTypeKey) -> None:
        self.key, self.base = key, self
        self.graph, self.cores, self.gpus = key.graph, key.cores, key.gpus
        self.equipment = Equipment()
        self.counters: dict[str, int] = {}
        self.memory = dict(key.memory)
        self.partial_gpus = dict(key.partial_gpus)
        self.any_gpus = self.gpus | idset.of(self.partial_gpus)
        self.gpu_models = frozenset(self.graph.gpu[n].model for n in idset.members(self.any_gpus))
        self.geometry = Geometry(self.graph, self.cores, self.any_gpus)
        # By the name in a load's keys; memory is granted only where there are cores.
        self._memory = {str(numa): self.memory.get(numa, 0) for numa in self.geometry.numa}
        self.total_memory = sum(self._memory.values())
        self.guards = self._guards(key.cores_per_gpu)
        self._counted = self.geometry.cores, self.geometry.class_gpus
        # Jobs without GPUs see fewer cores where some are guarded, so they get their own counts.
        size = FIRST_DOMAIN + sum(map(len, self._counted))
        self.guarded_counts = size if self.guards else 0
        self._all_memory = tuple(self._memory.values())
        self._domain_of = {name: domain for domain, name in enumerate(self._memory)}
        classes = list(enumerate(self.geometry.class_gpus))
        self._class_of = {gpu: n for n, alike in classes for gpu in idset.members(alike)}
        self._no_parts: tuple[tuple[int, ...], ...] = ((),) * len(classes)
        self.when_idle = self.free(IDLE)
        self.idle_counts = self.when_idle.counts
        nothing = (0,) * len(self.idle_counts), (0,) * len(self._all_memory)
        self.nothing = Free(*nothing, self._no_parts, (), 0, 0, False)
        self._nics: dict[tuple[int, int], str] = {}
        self._foreign = idset.of(
            gpu.id
            for gpu in self.graph.gpus
            if gpu.vendor not in ("", "nvidia") or gpu.ordinal >= 0
        )

    def equipped(self, equipment: Equipment) -> NodeType:
        """A copy of this type that has some equipment."""
        other = copy.copy(self)
        other.equipment, other.counters = equipment, dict(equipment.counters)
        return other

    def _guards(self, each: int) -> dict[int, int]:
        """For each GPU, the cores that jobs without a GPU must leave to it."""
        if not each:
            return {}
        guards = dict.fromkeys(idset.members(self.gpus), 0)
        geometry, left = self.geometry, self.cores
        for _ in range(min(each, count(self.cores))):
            for home, members in enumerate(geometry.home_gpus):
                order = sorted(
                    range(len(geometry.cores)), key=geometry.home_distances[home].__getitem__
                )
                for gpu in idset.members(members & self.gpus):
                    choices = [self.graph.gpu[gpu].local_cores] + [geometry.cores[d] for d in order]
                    core = idset.lowest(next((c & left for c in choices if c & left), 0), 1)
                    guards[gpu] |= core
                    left &= ~core
        return guards

    @property
    def fair_cores(self) -> int:
        """The node's cores divided by its GPUs, and at least 1. The node must have a GPU."""
        return max(1, count(self.cores) // count(self.any_gpus))

    def disappoints(self, shape: Shape) -> bool:
        """Whether a GPU is drained here, and the job takes whole nodes without a count of GPUs."""
        names_none = not shape.gpus or shape.gpus_implied
        return self.key.short_of_gpus and shape.exclusive and names_none

    def free_cores(self, load: Load) -> CoreSet:
        """The cores that nobody holds."""
        return 0 if load.exclusive else self.cores & ~load.cores

    def free_memory(self, load: Load) -> int:
        """The MiB that nobody holds."""
        sizes = self._memory
        held = [min(n, sizes.get(key.name, 0)) for key, n in load.extras if key.kind == MEMORY]
        return self.total_memory - sum(held)

    def free_gpus(self, load: Load) -> GpuSet:
        """The GPUs of which nothing is held."""
        free = 0 if load.exclusive else self.gpus & ~load.gpus
        return free & ~shared_gpus(load.extras) if load.extras else free

    def guarded(self, free_gpus: int) -> int:
        """The cores held back for these GPUs."""
        return sum([cores for gpu, cores in self.guards.items() if free_gpus >> gpu & 1])

    def free(self, load: Load) -> Free:
        """The amounts of everything that is free under a load."""
        counts, memory, left = self._counts(load), self._all_memory, self.partial_gpus
        if load.extras:
            mib, left = list(memory), dict(left)
            for (kind, _, name), amount in load.extras:
                if kind == MEMORY and name in self._domain_of:
                    domain = self._domain_of[name]
                    mib[domain] = max(0, mib[domain] - amount)
                elif kind == SHARE and (gpu := int(name)) in self._class_of:
                    left[gpu] = left.get(gpu, WHOLE_GPU) - amount
            memory = tuple(mib)
        parts, units = self._no_parts, []
        if left and not load.exclusive:
            by_class = list(parts)
            for amount, gpu in sorted(zip(left.values(), left)):
                if amount > 0 and not load.gpus >> gpu & 1:
                    by_class[self._class_of[gpu]] += (amount,)
                    units.append(amount)
            parts = tuple(by_class)
        gpu = 1000 * counts[FREE_GPUS] + thousandths(sum(units))
        each = min(4000 * counts[FREE_CORES] // gpu, _MOST_QUARTERS) if gpu else _MOST_QUARTERS
        return Free(counts, memory, parts, tuple(units), gpu, each, load == IDLE)

    def _counts(self, load: Load) -> Counts:
        """The free cores and whole GPUs: in all, in each domain and in each GPU class."""
        cores, gpus = self.free_cores(load), self.free_gpus(load)
        domains, classes = self._counted
        found = [count(cores), count(gpus)]
        found += [count(cores & domain) for domain in domains]
        found += [count(gpus & alike) for alike in classes]
        if self.guards:
            cores &= ~self.guarded(gpus)
            found += [count(cores), 0] + [count(cores & domain) for domain in domains]
        return tuple(found)

    @cached_property
    def by_package(self) -> Geometry:
        """A geometry in which no domain spans two packages."""
        split = Geometry(self.graph, self.cores, self.any_gpus, by_package=True)
        return self.geometry if split.cores == self.geometry.cores else split

    @cached_property
    def zones(self) -> dict[int, int]:
        """The local cores of each GPU that is attached below its NUMA node, as to an L3."""
        geometry, found = self.geometry, {}
        for members, domains in zip(geometry.home_gpus, geometry.local):
            whole = sum(geometry.cores[d] for d in idset.members(domains))
            for gpu in idset.members(members):
                near = self.graph.gpu[gpu].local_cores & self.cores
                if near and near != whole:
                    found[gpu] = near
        return found

    @cached_property
    def nic_hops(self) -> dict[int, int]:
        """For each GPU, how far its nearest fabric NIC is."""
        graph = self.graph
        nics = {gpu: graph.nearest_nic(0, 1 << gpu) for gpu in idset.members(self.any_gpus)}
        return {gpu: graph.hops(graph.gpu[gpu], nic) if nic else 0 for gpu, nic in nics.items()}

    def nics_for(self, cores: int, gpus: int) -> str:
        """The fabric NICs nearest to each of a slot's GPUs, or else to its first core."""
        key = (0 if gpus else cores & -cores, gpus)
        if key not in self._nics:
            if len(self._nics) > _MAX_REMEMBERED:
                self._nics.clear()
            each = [1 << gpu for gpu in idset.members(gpus)] or [0]
            nics = [nic for gpu in each for nic in self.graph.nearest_nics(key[0], gpu)]
            self._nics[key] = ",".join(dict.fromkeys(nic.fabric for nic in nics))
        return self._nics[key]

    def runtime_names(self, gpus: int) -> dict[str, str]:
        """What a task must be told besides the ids, unless they are NVIDIA's own.

        Each vendor's runtime counts only its own GPUs, so on a node with two vendors the
        numbers that it knows differ from the ids in R.
        """
        if not self._foreign & gpus:
            return {}
        mine = [self.graph.gpu[gpu] for gpu in idset.members(gpus)]
        found = {"vendor": mine[0].vendor} if len({gpu.vendor for gpu in mine}) == 1 else {}
        if found and any(gpu.number != gpu.id for gpu in mine):
            found["ordinals"] = idset.encode(idset.of(gpu.number for gpu in mine))
        return found
