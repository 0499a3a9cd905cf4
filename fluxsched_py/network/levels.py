"""The network between nodes: nested levels of domains, such as spines, leaves and NVLink blocks."""

from __future__ import annotations

from typing import NamedTuple

LEAF = "leaf"  # the level that `topo.switches` counts; the lowest, if none has this name
# The level whose domains are never cut. One of them holds each segment, or else a lowest domain.
BLOCK = "block"
OUTSIDE = ""  # in a path: these ranks are in no domain of that level
MAX_LEVELS = 16


class Group(NamedTuple):
    """The ranks of one lowest domain."""

    path: tuple[str, ...]  # a name for each level, from the top
    ranks: int


class Network(NamedTuple):
    """The levels of a network and its lowest domains.

    A domain is the groups whose paths agree down to its level. No rank is in two groups. Ranks that
    are in no group can still run jobs. With no levels, there is no network.
    """

    levels: tuple[str, ...] = ()  # their names, from the top
    groups: tuple[Group, ...] = ()  # a domain's children are in the order of their first groups
