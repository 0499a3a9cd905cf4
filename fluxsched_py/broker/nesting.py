"""What a nested instance learns from the instance that encloses it."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import flux
from flux.job import JobID

from fluxsched_py.broker import containment, wire
from fluxsched_py.config import Config
from fluxsched_py.engine import InstanceInheritance, Machine, NodeInheritance, record
from fluxsched_py.network.levels import MAX_LEVELS, Group, Network
from fluxsched_py.topology.graph import Graph
from rlite import idset, rset
from rlite.rset import ResourceSet

_PATIENCE = 30.0


class Grant(NamedTuple):
    """What the enclosing job holds on the node of one of our ranks."""

    cores: int  # by the parent's ids
    gpus: int
    is_our_r: bool  # our R for the rank is this renumbered, not something discovered or configured
    graph: Graph | None  # cut to the grant, if the parent knew the job for an instance
    inherited: NodeInheritance | None  # None if the parent is not sched-topo


class Parent:
    """The job that this instance is. Its ranks and cores are renumbered; its GPUs may be."""

    def __init__(
        self, handle: Any, jobid: int, granted: ResourceSet, own: ResourceSet, contained: bool
    ) -> None:
        self.handle = handle
        self.record = record.ours(jobid, granted)
        self.contained = contained  # this instance can open only the GPUs of its grant
        self.ranks = _ranks_by_host(granted, own)  # the parent's rank for each of ours
        self.enclosing = InstanceInheritance(nested=True)
        nodes: Sequence[tuple[int, Machine | NodeInheritance | None]] = [(granted.ranks, None)]
        if self.record:
            self.enclosing, nodes = record.inheritance(self.record)
        self.grants: dict[Grant, int] = {}  # with our ranks
        self._brokers: dict[int, list[int]] = {}  # our ranks for each of the parent's
        for rank, above in self.ranks.items():
            self._brokers.setdefault(above, []).append(rank)
        network = _network(self.record)
        groups = (Group(path, self.renumber(ranks)) for path, ranks in network.groups)
        self.network = network._replace(groups=tuple(group for group in groups if group.ranks))
        first = idset.of(ranks[0] for ranks in self._brokers.values())
        alone = idset.of(ranks[0] for ranks in self._brokers.values() if len(ranks) == 1)
        for theirs in granted.groups:
            for members, node in nodes:
                here = self.renumber(theirs.ranks & members)
                if not here:
                    continue
                for ours in own.groups:
                    ranks, same = here & ours.ranks, _same_size(theirs, ours)
                    self._add(ranks & alone, _grant(theirs, node, same))
                    grant = _grant(theirs, node, False)
                    self._add(ranks & first & ~alone, grant)
                    # A node's items go to its first broker, so that none is given out twice.
                    nothing = None if node is None else NodeInheritance()
                    self._add(ranks & ~first, grant._replace(inherited=nothing))

    def _add(self, ranks: int, grant: Grant) -> None:
        if ranks:
            self.grants[grant] = self.grants.get(grant, 0) | ranks

    def renumber(self, ranks: int) -> int:
        """Turn some of the parent's ranks into this instance's ranks on the same nodes."""
        return idset.of(n for rank in idset.members(ranks) for n in self._brokers.get(rank, ()))

    def defaults_for(self, config: Config) -> Config:
        """Add the parent's settings for the job shell to a config, where it has none itself."""
        theirs = self.record
        if config.nic_env is None:
            config = replace(config, nic_env=tuple(theirs.get("nic-env", ())))
        if config.defaults.bind is None and theirs.get("instance", {}).get("bind"):
            config = replace(config, defaults=config.defaults._replace(bind=True))
        return replace(
            config, visible_devices=config.visible_devices or theirs.get("visible-devices")
        )


def _network(ours: dict[str, Any]) -> Network:
    """Read the network of a grant, by the parent's ranks. A damaged one counts as none."""
    try:
        levels, seen = _names(ours["network"]["levels"]), 0
        groups = tuple(
            Group(_names(group["path"]), idset.decode(group["ranks"]))
            for group in ours["network"]["groups"]
        )
    except (KeyError, TypeError, ValueError):
        return Network()
    for path, ranks in groups:
        if len(path) != len(levels) or ranks & seen:
            return Network()
        seen |= ranks
    return Network(levels, groups) if 0 < len(levels) <= MAX_LEVELS else Network()


def _names(value: object) -> tuple[str, ...]:
    if not isinstance(value, list) or not all(isinstance(name, str) for name in value):
        raise TypeError("not a list of names")
    return tuple(value)


def _same_size(theirs: rset.Group, ours: rset.Group) -> bool:
    cores = (1 << idset.count(theirs.cores)) - 1
    return ours.cores == cores and ours.gpus in (theirs.gpus, (1 << idset.count(theirs.gpus)) - 1)


def _grant(held: rset.Group, node: Machine | NodeInheritance | None, is_our_r: bool) -> Grant:
    graph, inherited = (node.graph, node.inherited) if isinstance(node, Machine) else (None, node)
    if is_our_r:
        return Grant(held.cores, held.gpus, True, graph, inherited)
    # A share names its GPU by an id that need not be ours.
    inherited = inherited and inherited._replace(partial_gpus=())
    return Grant(held.cores, held.gpus, False, None, inherited)


def _ranks_by_host(granted: ResourceSet, own: ResourceSet) -> dict[int, int]:
    """Match our ranks to the parent's by host, as their order and their number may differ.

    Where names do not tell nodes apart, as in a test instance, position does.
    """
    theirs: dict[str, list[int]] = {}
    for rank in idset.members(granted.ranks):
        theirs.setdefault(granted.hosts.get(rank, ""), []).append(rank)
    ours: dict[str, list[int]] = {}
    for rank in idset.members(own.ranks):
        ours.setdefault(own.hosts.get(rank, ""), []).append(rank)
    if not ours.keys() <= theirs.keys():
        theirs, ours = {"": idset.members(granted.ranks)}, {"": idset.members(own.ranks)}
    return {
        rank: theirs[host][n * len(theirs[host]) // len(ranks)]
        for host, ranks in ours.items()
        for n, rank in enumerate(ranks)
    }


def find_parent(handle: Any, resources: ResourceSet, log: Any) -> Parent | None:
    """Return the job that this instance runs as, or None if it is not a job."""
    try:
        jobid, uri = int(JobID(handle.attr_get("jobid"))), handle.attr_get("parent-uri")
    except OSError:
        return None
    try:
        above = flux.Flux(uri)
        wire.share_reactor(handle, above)
        answer = above.rpc("job-info.lookup", {"id": jobid, "keys": ["R"], "flags": 0})
        granted = rset.decode(json.loads(answer.wait_for(_PATIENCE).get()["R"]))
        ours = record.ours(jobid, granted)
        if ours:  # it says how the job was started, whatever the config has become since
            contained = bool(ours.get("contained"))
        else:
            contained = containment.is_on(above.rpc("config.get").wait_for(_PATIENCE).get())
        return Parent(above, jobid, granted, resources, contained)
    except (OSError, ValueError, KeyError) as error:
        log.warning(f"cannot read the grant from the enclosing instance: {error}")
        return None
