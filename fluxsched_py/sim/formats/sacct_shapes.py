"""From the totals of a Slurm job to a request, which is the same on each of its nodes."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from fractions import Fraction
from typing import Any, NamedTuple

from fluxsched_py.sim import jobspecs
from fluxsched_py.sim.workload import Surplus

Tres = Mapping[str, float]  # by Slurm's names, such as cpu, mem (in MiB), node and gres/gpu:a100

GPU, SHARD, MPS = "gres/gpu", "gres/shard", "gres/mps"

# NVIDIA names an instance by its slices and its memory. Sites put the card's name around that.
_MIG = re.compile(r"(?<![0-9])([1-7])g[._-]?([0-9]{1,3})gb", re.IGNORECASE)
# Most cards have seven slices. These are the instances of cards with four, such as the A30.
_OF_FOUR = {(1, 6), (2, 12), (4, 24), (2, 48), (4, 96)}
_LEAST_SHARE = Fraction(1, 1000)


class Request(NamedTuple):
    """What to ask for, and the totals that the job had."""

    jobspec: dict[str, Any]
    cores: int
    gpus: float
    surplus: Surplus


def amount(tres: Tres, kind: str) -> int:
    """How much of one kind of resource a job had.

    The total includes the typed amounts, but a site may account for those alone.
    """
    typed = sum(number for name, number in tres.items() if name.startswith(kind + ":"))
    return int(tres.get(kind) or typed)


def on_a_node(tres: Tres, kind: str) -> int:
    """The least that the job can have had on its fullest node."""
    return -(-amount(tres, kind) // int(tres.get("node") or 1))


def gpus_of(tres: Tres, in_a_gpu: Mapping[str, int]) -> Fraction:
    """The GPUs of a job, with parts of GPUs as fractions.

    `in_a_gpu` has how many shards, and how much MPS, make a GPU.
    """
    gpus = Fraction(amount(tres, GPU))
    for name, number in tres.items():
        if name.startswith(GPU + ":") and (instance := _MIG.search(name)):
            slices, memory = map(int, instance.groups())
            part = Fraction(slices, 4 if (slices, memory) in _OF_FOUR else 7)
            gpus -= int(number) * (1 - part)
    if gpus > 0:
        return gpus
    return sum((Fraction(amount(tres, kind), n) for kind, n in in_a_gpu.items()), Fraction(0))


def request(tres: Tres, cpus_per_core: int, in_a_gpu: Mapping[str, int], queue: str) -> Request:
    """The request for a job's totals.

    Totals that do not divide among the nodes are rounded up, and the excess is the surplus.
    """
    cores, gpus = -(-int(tres["cpu"]) // cpus_per_core), gpus_of(tres, in_a_gpu)
    nodes = int(tres.get("node") or 1)
    shape: dict[str, Any] = {"tasks": cores}
    topo, surplus = {}, Surplus()
    if tres.get("node") or gpus:
        cores_each, gpus_each, slots = -(-cores // nodes), math.ceil(gpus / nodes), 1
        spare_gpus = nodes * gpus_each - int(gpus)
        if gpus.denominator > 1 or (gpus < nodes and gpus != amount(tres, GPU)):
            slots, gpus_each, spare_gpus = gpus_each, 0, 0
            share = max(_LEAST_SHARE, gpus / (nodes * slots)).limit_denominator(1_000_000)
            topo["gpu-share"] = f"{share.numerator}/{share.denominator}"
        in_a_slot = max(1, cores_each // slots)
        shape = {"nodes": nodes, "tasks": nodes * slots, "cores": in_a_slot, "gpus": gpus_each}
        surplus = Surplus(max(0, nodes * slots * in_a_slot - max(cores, nodes)), spare_gpus)
    if memory := int(tres.get("mem", 0) // shape["tasks"]):
        topo["mem"] = f"{memory}M"
    spec = jobspecs.build(**shape, topo=topo, system={"queue": queue})
    return Request(spec, cores, float(gpus), surplus)
