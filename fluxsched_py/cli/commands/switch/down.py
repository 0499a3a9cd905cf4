"""The resources that only Fluxion has down, as after `flux ion-resource set-status`.

Fluxion forgets them when it is unloaded.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from fluxsched_py.cli.commands.switch.modules import Scheduler
from fluxsched_py.cli.commands.switch.obstacles import Obstacle
from fluxsched_py.cli.instance.live import Instance
from fluxsched_py.config.fluxion import RESOURCE
from rlite import hostlist, idset, rset
from rlite.words import shorten

_REASON = "it was down in Fluxion"
_LONGEST_LIST = 200


class Down(NamedTuple):
    """The resources that Flux has up and Fluxion has down."""

    ranks: int = 0  # of whole nodes
    hosts: str = ""  # their names
    parts: tuple[str, ...] = ()  # the cores and GPUs of other nodes, in words

    def obstacles(self, new: str) -> list[Obstacle]:
        """An obstacle if single cores or GPUs are down, since Flux can drain only whole nodes."""
        text = f"only fluxion has {shorten(', '.join(self.parts), _LONGEST_LIST)} down"
        return [Obstacle(text, [], f"{new} may give them to jobs")] if self.parts else []

    def notes(self) -> list[str]:
        """Tell the admin which nodes the switch drains, and how to undo that."""
        text = f"only fluxion has {self.hosts} down, so the switch drains that"
        return [f"{text}; to undo it, flux resource undrain {self.hosts}"] if self.ranks else []


def find(instance: Instance, old: Scheduler) -> Down:
    """Find what only Fluxion has down.

    Flux is asked before and after Fluxion, so that a node which comes or goes meanwhile is left
    out.
    """
    if not any(module.name == RESOURCE for module in old.modules):
        return Down()
    before = instance.call("resource.sched-status")
    theirs = instance.call(f"{RESOURCE}.status")
    after = instance.call("resource.sched-status")
    known = _decoded(after["all"])
    up = known.ranks & ~_decoded(before["down"]).ranks & ~_decoded(after["down"]).ranks
    whole, parts, everything = 0, [], _decoded(theirs["all"]).groups
    for group in _decoded(theirs["down"]).groups:
        no_core_left = sum([it.ranks for it in everything if not it.cores & ~group.cores])
        whole |= group.ranks & up & no_core_left
        if others := group.ranks & up & ~no_core_left:
            kinds = (("core", group.cores), ("gpu", group.gpus))
            names = " and ".join(f"{kind}:{idset.encode(ids)}" for kind, ids in kinds if ids)
            parts.append(f"{names} on {_hosts(known, others)}")
    return Down(whole, _hosts(known, whole), tuple(parts))


def keep(instance: Instance, down: Down) -> list[Obstacle]:
    """Drain the whole nodes in Flux, which every scheduler follows.

    Returns an obstacle if that fails.
    """
    try:
        if down.ranks:
            instance.call(
                "resource.drain", {"targets": idset.encode(down.ranks), "reason": _REASON}
            )
    except OSError as error:
        text = f"only fluxion has {down.hosts} down, and Flux cannot drain that: {error.strerror}"
        return [Obstacle(text, [], "jobs may be given those nodes")]
    return []


def _decoded(document: Any) -> rset.ResourceSet:
    """Decode the R in a status.

    For an empty set Fluxion says None, and Flux gives a host with no name.
    """
    is_empty = not document or not document["execution"]["R_lite"]
    return rset.ResourceSet([]) if is_empty else rset.decode(document)


def _hosts(known: rset.ResourceSet, ranks: int) -> str:
    return hostlist.compress(dict.fromkeys(known.hosts[rank] for rank in idset.members(ranks)))
