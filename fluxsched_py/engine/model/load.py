"""What is in use on one node. A grant, a node's state and a promise's claim are all loads."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

MEMORY, SHARE, COUNT, ITEM = "memory", "share", "count", "item"

CoreSet = int
GpuSet = int


class Key(NamedTuple):
    """What an amount is of. It holds names, not positions, so a load outlives a change of config.

    The four kinds: (MEMORY, "", NUMA index) in MiB, (SHARE, "", GPU id) in share units,
    (COUNT, type, "") and (ITEM, type, name).
    """

    kind: str
    type: str
    name: str


Extras = frozenset[tuple[Key, int]]
NO_EXTRAS: Extras = frozenset()


class Load(NamedTuple):
    """What is in use on a node: cores, whole GPUs, and amounts of everything else."""

    cores: CoreSet = 0
    gpus: GpuSet = 0
    extras: Extras = NO_EXTRAS
    exclusive: bool = False  # a job has the whole node, even what the node gains while it runs


IDLE = Load()


def extras_of(amounts: Mapping[Key, int]) -> Extras:
    """Make extras of the amounts that are over zero."""
    return frozenset([entry for entry in amounts.items() if entry[1] > 0]) or NO_EXTRAS


def combine(one: Extras, other: Extras, sign: int = 1) -> Extras:
    """The sum of two sets of amounts, or with sign -1 their difference."""
    if not other:
        return one
    amounts = dict(one)
    for key, amount in other:
        amounts[key] = amounts.get(key, 0) + sign * amount
    return extras_of(amounts)


def add(load: Load, grant: Load) -> Load:
    """The load after a grant is made."""
    return Load(
        load.cores | grant.cores,
        load.gpus | grant.gpus,
        combine(load.extras, grant.extras),
        load.exclusive or grant.exclusive,
    )


def subtract(load: Load, grant: Load) -> Load:
    """The load after a grant is returned."""
    return Load(
        load.cores & ~grant.cores,
        load.gpus & ~grant.gpus,
        combine(load.extras, grant.extras, -1),
        load.exclusive and not grant.exclusive,
    )


def peak(one: Load, other: Load) -> Load:
    """What is unavailable to a job that must fit beside each of two loads in turn."""
    extras = one.extras
    if other.extras:
        amounts = dict(extras)
        amounts.update({key: max(n, amounts.get(key, 0)) for key, n in other.extras})
        extras = extras_of(amounts)
    exclusive = one.exclusive or other.exclusive
    return Load(one.cores | other.cores, one.gpus | other.gpus, extras, exclusive)


def shared_gpus(extras: Extras) -> GpuSet:
    """The GPUs of which some share is held."""
    return sum([1 << int(key.name) for key, _ in extras if key.kind == SHARE])


def collide(one: Load, other: Load) -> bool:
    """Whether two grants on one node draw on anything in common."""
    if one.cores & other.cores or one.gpus & other.gpus or one.exclusive or other.exclusive:
        return True
    if not one.extras and not other.extras:
        return False
    return bool(
        one.gpus & shared_gpus(other.extras)
        or other.gpus & shared_gpus(one.extras)
        or dict(one.extras).keys() & dict(other.extras).keys()
    )
