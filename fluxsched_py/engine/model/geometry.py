"""A node type reduced to the small tables that the search works on."""

from __future__ import annotations

from functools import cached_property

from fluxsched_py.topology.graph import Graph
from rlite import idset

DomainSet = int


class Geometry:
    """The domains, GPU homes and GPU classes of a node type, each numbered from 0.

    A *domain* is the schedulable cores of one NUMA node. A *home* is the NUMA nodes where a device
    sits. A *class* is GPUs that no cost can tell apart: one home, and equal links to all others.
    A *cell* is the domains of one socket or one NUMA node, where a job keeps each unit inside one.
    """

    def __init__(self, graph: Graph, cores: int, gpus: int, by_package: bool = False) -> None:
        self.graph = graph
        found: dict[tuple[int, int], int] = {}
        for n in idset.members(cores):
            core = graph.cores[n]
            key = (core.numa, core.package if by_package else 0)
            found[key] = found.get(key, 0) | 1 << n
        keys = sorted(found)
        self.numa = [numa for numa, _ in keys]
        self.cores = [found[key] for key in keys]
        self.everywhere = (1 << len(keys)) - 1
        self.distance = [[graph.distance(a, b) for b in self.numa] for a in self.numa]

        ids = idset.members(gpus)
        homes: dict[frozenset[int], int] = {}
        for gpu in ids:
            home = graph.home(graph.gpu[gpu].local_cores)
            homes[home] = homes.get(home, 0) | 1 << gpu
        self.home_gpus = list(homes.values())
        self.home_distances = [self.distances_to(home) for home in homes]
        self.local = [self.domains_of(home) for home in homes]
        self.local_gpus = [0] * len(keys)  # by domain
        for members, local in zip(self.home_gpus, self.local):
            for domain in idset.members(local):
                self.local_gpus[domain] += idset.count(members)

        bandwidths = {graph.link(a, b) for a in ids for b in ids if a != b}
        self.uniform_links = len(bandwidths) <= 1
        self.class_gpus: list[int] = []
        self.class_home: list[int] = []
        for number, members in enumerate(self.home_gpus):
            for alike in [members] if self.uniform_links else self._link_twins(members, ids):
                self.class_gpus.append(alike)
                self.class_home.append(number)
        self.link = [
            [graph.link(idset.first(a), b.bit_length() - 1) for b in self.class_gpus]
            for a in self.class_gpus
        ]
        self.pair_bandwidth = max(bandwidths, default=0)

    def _link_twins(self, members: int, everyone: list[int]) -> list[int]:
        link = self.graph.link
        classes: list[int] = []
        for gpu in idset.members(members):
            for n, alike in enumerate(classes):
                twin = idset.first(alike)
                if link(gpu, twin) == link(twin, gpu) and all(
                    link(gpu, x) == link(twin, x) and link(x, gpu) == link(x, twin)
                    for x in everyone
                    if x not in (gpu, twin)
                ):
                    classes[n] |= 1 << gpu
                    break
            else:
                classes.append(1 << gpu)
        return classes

    def distances_to(self, home: frozenset[int]) -> tuple[int, ...]:
        """For each domain, the distance to the nearest of these NUMA nodes."""
        return tuple(min(self.graph.distance(numa, b) for b in home) for numa in self.numa)

    def domains_of(self, home: frozenset[int]) -> int:
        """The domains that lie in these NUMA nodes."""
        return idset.of(d for d, numa in enumerate(self.numa) if numa in home)

    def cells(self, level: str) -> tuple[DomainSet, ...]:
        """The domains of each "socket", or of each "numa" node."""
        if level == "socket":
            return self.packages
        return tuple(1 << domain for domain in range(len(self.cores)))

    def contents(self, domains: int) -> tuple[int, int]:
        """The cores of these domains, and the GPUs that are local to no others."""
        gpus = [g for g, local in zip(self.home_gpus, self.local) if local and not local & ~domains]
        return sum([self.cores[d] for d in idset.members(domains)]), sum(gpus)

    def closeness(self, domains: list[int]) -> int:
        """The sum of the distances between all ordered pairs of domains, each with itself too."""
        return sum([self.distance[a][b] for a in domains for b in domains])

    @cached_property
    def packages(self) -> tuple[int, ...]:
        """The domains of each package. It is exact only where no domain spans two packages."""
        found: dict[int, int] = {}
        for d, cores in enumerate(self.cores):
            package = self.graph.cores[idset.first(cores)].package
            found[package] = found.get(package, 0) | 1 << d
        return tuple(found.values())

    @cached_property
    def twins(self) -> list[int]:
        """For each domain, the lowest one that it can swap with and change no distance."""
        rows = self.distance
        lowest: list[int] = []
        for a, row in enumerate(rows):
            for b in sorted(set(lowest)):
                if (row[a], row[b]) == (rows[b][b], rows[b][a]) and all(
                    row[x] == rows[b][x] and other[a] == other[b]
                    for x, other in enumerate(rows)
                    if x not in (a, b)
                ):
                    lowest.append(b)
                    break
            else:
                lowest.append(a)
        return lowest

    @cached_property
    def least_reach(self) -> tuple[int, int]:
        """The lowest distance from a core to one GPU, and to two GPUs with different homes."""
        singles = [min(row, default=0) for row in self.home_distances]
        pairs = [
            a + b for n, row in enumerate(self.home_distances) for other in self.home_distances[:n]
            for a, b in zip(row, other)
        ]  # fmt: skip
        return min(singles, default=0), min(pairs, default=0)

    def neighbourhoods(self, limit: int, most: int) -> list[int]:
        """Up to `most` maximal sets of domains in which no two are over `limit` apart."""
        rows, size = self.distance, range(len(self.distance))
        close = [
            idset.of(b for b in size if a != b and max(rows[a][b], rows[b][a]) <= limit)
            for a in size
        ]
        found: list[int] = []
        # Bron-Kerbosch, with a pivot.
        stack = [(0, idset.of(d for d in size if rows[d][d] <= limit), 0)]
        while stack and len(found) < most:
            chosen, open_, closed = stack.pop()
            if not open_ | closed:
                found.append(chosen)
                continue
            for d in idset.members(open_ & ~close[idset.first(open_ | closed)]):
                stack.append((chosen | 1 << d, open_ & close[d], closed & close[d]))
                open_, closed = open_ & ~(1 << d), closed | 1 << d
        return sorted(found)
