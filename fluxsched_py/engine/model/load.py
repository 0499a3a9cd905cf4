"""What is in use on one node. A grant, a node's state and a reservation are all loads."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

MEMORY, SHARE, COUNT, ITEM = "memory", "share", "count", "item"

# (MEMORY, "", NUMA index) in MiB, (SHARE, "", GPU id) in share units, (COUNT, type, "") and
# (ITEM, type, name). Keys hold names, not positions, so a load outlives a change of config.
Key = tuple[str, str, str]
Extras = frozenset[tuple[Key, int]]
NO_EXTRAS: Extras = frozenset()


class Load(NamedTuple):
    """Cores, whole GPUs, and amounts of everything else."""

    cores: int = 0
    gpus: int = 0
    extras: Extras = NO_EXTRAS


IDLE = Load()


def extras_of(amounts: Mapping[Key, int]) -> Extras:
    """The non-zero amounts."""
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
    return Load(load[0] | grant[0], load[1] | grant[1], combine(load[2], grant[2]))


def subtract(load: Load, grant: Load) -> Load:
    """The load after a grant is returned."""
    return Load(load[0] & ~grant[0], load[1] & ~grant[1], combine(load[2], grant[2], -1))


def peak(one: Load, other: Load) -> Load:
    """What is unavailable to a job that must fit beside each of two loads in turn."""
    extras = one[2]
    if other[2]:
        amounts = dict(extras)
        amounts.update({key: max(n, amounts.get(key, 0)) for key, n in other[2]})
        extras = extras_of(amounts)
    return Load(one[0] | other[0], one[1] | other[1], extras)


def shared_gpus(extras: Extras) -> int:
    """The GPUs of which some share is held."""
    return sum([1 << int(key[2]) for key, _ in extras if key[0] == SHARE])
