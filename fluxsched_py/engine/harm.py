"""What a placement takes from later jobs. It only breaks ties between equal costs.

A free GPU is *served* as far as its fair share of local cores is free too. A node is worth its
served GPUs, plus a term in their square, because a job with several GPUs needs them on one node.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from fluxsched_py.engine.geometry import Geometry
from fluxsched_py.engine.layout import Layout
from fluxsched_py.engine.problem import Plan, Problem
from fluxsched_py.engine.request import Shape
from rlite import idset

_GPU = 1024  # the unit in which served GPUs are counted
_HOME, _SOCKET, _TOGETHER = 20, 5, 4  # the weights of the terms of a node's worth


class Harm(NamedTuple):
    """Lower is better. The first two fields also rank nodes; the rest rank plans on one node."""

    wasted: int  # GPUs newly opened for shares, or taken along with a whole node or cell
    lost: int  # the node's worth, less that of the GPUs taken if they were fully served
    cut_links: int  # bandwidth between the GPUs taken and those left
    remote_memory: int
    gpus_left: int  # in the homes and sockets touched, so that used ones fill first
    cores_left: int  # in the domains touched
    starves: bool  # whether the GPUs that stay free are left shorter of cores


class Judge:
    """Weighs plans for one type of node."""

    def __init__(self, layout: Layout, geometry: Geometry) -> None:
        self.layout, self.geometry = layout, geometry
        average = idset.count(layout.cores) // max(1, idset.count(layout.any_gpus))
        # Each home, then each socket that is more than a home: its domains, its GPU classes,
        # the cores there that each GPU deserves, and how much a shortage of them matters.
        self.rings: list[tuple[list[int], list[int], int, int]] = []
        rings = [(local, gpus, _HOME) for local, gpus in zip(geometry.local, geometry.home_gpus)]
        for cell in geometry.packages:
            if cell not in geometry.local:
                rings.append((cell, geometry.contents(cell)[1], _SOCKET))
        for domains, gpus, weight in rings:
            if gpus:
                classes = [c for c, alike in enumerate(geometry.class_gpus) if alike & gpus]
                each = idset.count(geometry.contents(domains)[0]) // idset.count(gpus)
                self.rings.append(
                    (idset.members(domains), classes, max(1, min(average, each)), weight)
                )

    def harm(self, problem: Problem, plan: Plan, shape: Shape, opened: Sequence[int]) -> Harm:
        """`opened` is, by class, how many shares fit on GPUs that are already partly used."""
        free, stock, geometry = problem.free, problem.stock, self.geometry
        wasted = starved = cut = remote = gpus_left = had = has = 0
        for domains, classes, fair, weight in self.rings:
            gpus, taken = sum([stock[c] for c in classes]), sum([plan.gpus[c] for c in classes])
            gpus_left += gpus - taken if taken else 0
            if gpus and not shape.share:
                cores, used = sum([free[d] for d in domains]), sum([plan.cores[d] for d in domains])
                before = min(gpus * _GPU, cores * _GPU // fair)
                after = min((gpus - taken) * _GPU, (cores - used) * _GPU // fair)
                starved += weight * (before - after - taken * _GPU)
                if weight == _HOME:
                    had, has = had + before, has + after
        lost = starved + _TOGETHER * (had**2 - has**2) // _GPU
        if shape.share:
            wasted = sum([max(0, n - room) for n, room in zip(plan.gpus, opened)])
        elif shape.exclusive or shape.whole_cell:
            gpus = self.layout.gpus if shape.exclusive else geometry.contents(plan.span)[1]
            wasted, lost, starved = idset.count(gpus) - sum(plan.gpus), 0, 0
        if not geometry.uniform_links and not shape.share:
            left = [a - b for a, b in zip(stock, plan.gpus)]
            for row, n in zip(geometry.link, plan.gpus):
                cut += n and n * sum([a * b for a, b in zip(row, left)])
        if problem.memory:
            for cores, memory in zip(plan.cores, problem.free_memory):
                remote += max(0, cores * problem.memory // problem.cores - memory)
        cores_left = sum([a - b for a, b in zip(free, plan.cores) if b])
        return Harm(wasted, lost, cut, remote, gpus_left, cores_left, starved > 0)
