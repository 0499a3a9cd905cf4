"""What a placement takes from later jobs. It only breaks ties between equal costs.

Harm is the fall in a node's *worth*, which is counted in GPUs. A free GPU is *served* as far as
its fair share of local cores is free too. Worth is the sum of:

- the served GPUs, in each home and, at a lower weight, in each socket;
- the free cores of each home, even if its GPUs are busy, because those will come back;
- the squares of the served GPUs, of the free cores, and of each home's free GPUs. A square falls
  least where little is left, so small jobs gather and room for large ones stays in one piece.

The weights come from a search over simulated workloads on regular machines of 2 to 8 NUMA nodes.
The optimum is flat: halving or doubling any one of them changes little.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from fluxsched_py.engine.model.geometry import Geometry
from fluxsched_py.engine.model.node_type import NodeType
from fluxsched_py.engine.model.request import Shape
from fluxsched_py.engine.solver.problem import Plan, Problem
from rlite import idset

_GPU = 1024  # the unit in which served GPUs and fair shares of cores are counted
_HOME, _SOCKET = 20, 5  # the weights of a served GPU
_SERVED_SQUARED, _CORES_SQUARED = 8, 4


class Harm(NamedTuple):
    """Lower is better. The first two fields also rank nodes; the rest rank plans on one node."""

    wasted: int  # GPUs newly opened for shares, or taken along with a whole node or cell
    lost: int  # the fall in worth, not counting the service of the GPUs taken
    cut_links: int  # bandwidth between the GPUs taken and those left
    remote_memory: int
    gpus_left: int  # in the homes and sockets touched, so that used ones fill first
    cores_left: int  # in the domains touched
    starves: bool  # whether the GPUs that stay free are left shorter of cores


class _GpuGroup(NamedTuple):
    """A home, or a socket that is more than a home."""

    domains: list[int]
    classes: list[int]
    gpus: int
    cores: int
    fair: int  # the cores that each of its GPUs deserves
    weight: int


class HarmModel:
    """Weighs plans for one type of node."""

    def __init__(self, node_type: NodeType, geometry: Geometry) -> None:
        self.node_type, self.geometry = node_type, geometry
        self.cores, self.gpus = (
            max(1, idset.count(node_type.cores)),
            idset.count(node_type.any_gpus),
        )
        self.gpu_groups: list[_GpuGroup] = []
        gpu_groups = [
            (local, gpus, _HOME) for local, gpus in zip(geometry.local, geometry.home_gpus)
        ]
        for cell in geometry.packages:
            if cell not in geometry.local:
                gpu_groups.append((cell, geometry.contents(cell)[1], _SOCKET))
        for domains, ids, weight in gpu_groups:
            if ids:
                classes = [c for c, alike in enumerate(geometry.class_gpus) if alike & ids]
                gpus, cores = idset.count(ids), max(1, idset.count(geometry.contents(domains)[0]))
                fair = max(1, min(self.cores // self.gpus, cores // gpus))
                self.gpu_groups.append(
                    _GpuGroup(idset.members(domains), classes, gpus, cores, fair, weight)
                )

    def harm(self, problem: Problem, plan: Plan, shape: Shape, opened: Sequence[int]) -> Harm:
        """`opened` is, by class, how many shares fit on GPUs that are already partly used."""
        free, stock, geometry = problem.free_cores, problem.free_gpus, self.geometry
        wasted = starved = lost = cut = remote = gpus_left = had = has = 0
        for domains, classes, all_gpus, all_cores, fair, weight in self.gpu_groups:
            gpus, taken = sum([stock[c] for c in classes]), sum([plan.gpus[c] for c in classes])
            gpus_left += gpus - taken if taken else 0
            if shape.gpu_share:
                continue
            cores, used = sum([free[d] for d in domains]), sum([plan.cores[d] for d in domains])
            before = min(gpus * _GPU, cores * _GPU // fair)
            after = min((gpus - taken) * _GPU, (cores - used) * _GPU // fair)
            starved += weight * (before - after - taken * _GPU)
            if weight == _HOME:
                had, has = had + before, has + after
                lost += _HOME * _GPU * used * all_gpus // all_cores
                lost += _HOME * _GPU * (gpus**2 - (gpus - taken) ** 2) // all_gpus
        if shape.gpu_share:
            wasted = sum([max(0, n - room) for n, room in zip(plan.gpus, opened)])
        elif shape.exclusive or shape.whole_cell:
            gpus = self.node_type.gpus if shape.exclusive else geometry.contents(plan.domains)[1]
            wasted, lost, starved = idset.count(gpus) - sum(plan.gpus), 0, 0
        else:
            before = sum(free) * self.gpus * _GPU // self.cores
            after = before - sum(plan.cores) * self.gpus * _GPU // self.cores
            squares = _SERVED_SQUARED * (had**2 - has**2) + _CORES_SQUARED * (before**2 - after**2)
            lost += starved + squares // _GPU
        if not geometry.uniform_links and not shape.gpu_share:
            left = [a - b for a, b in zip(stock, plan.gpus)]
            for row, n in zip(geometry.link, plan.gpus):
                cut += n and n * sum([a * b for a, b in zip(row, left)])
        if problem.memory:
            for cores, memory in zip(plan.cores, problem.free_memory):
                remote += max(0, cores * problem.memory // problem.cores - memory)
        cores_left = sum([a - b for a, b in zip(free, plan.cores) if b])
        return Harm(wasted, lost, cut, remote, gpus_left, cores_left, starved > 0)
