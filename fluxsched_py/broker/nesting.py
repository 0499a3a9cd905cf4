"""What a nested instance learns from the instance that encloses it."""

from __future__ import annotations

import json
from dataclasses import replace
from typing import Any

import flux
from flux.job import JobID

from fluxsched_py.broker import wire
from fluxsched_py.config import Config
from fluxsched_py.engine.model.site import Machine, NodeInheritance
from fluxsched_py.engine.report import record
from fluxsched_py.engine.state.cluster import InstanceInheritance
from rlite import idset, rset
from rlite.rset import ResourceSet

_PATIENCE = 30.0


class Parent:
    """The job that this instance is. Ranks and cores are renumbered; GPU ids are kept."""

    def __init__(self, handle: Any, jobid: int, granted: ResourceSet) -> None:
        self.handle = handle
        self.record = record.ours(jobid, granted)
        self.ranks = idset.members(granted.ranks)  # the parent's rank for each of ours
        self.ids = {rank: g[1:] for g in granted.groups for rank in idset.members(g.ranks)}
        self.enclosing = InstanceInheritance(nested=True)
        nodes: list[tuple[int, Machine | NodeInheritance]] = []
        if self.record:
            self.enclosing, nodes = record.inheritance(self.record)
        self._ours = {rank: n for n, rank in enumerate(self.ranks)}
        self.machines: list[tuple[int, Machine]] = []
        self.inherited: dict[
            int, NodeInheritance
        ] = {}  # for ranks whose topology must be asked for
        for ranks, node in nodes:
            here = self.renumber(ranks)
            if isinstance(node, Machine):
                self.machines.append((here, node))
            else:
                self.inherited.update(dict.fromkeys(idset.members(here), node))

    def renumber(self, ranks: int) -> int:
        """Our ranks among these of the parent."""
        return idset.of(self._ours[rank] for rank in idset.members(ranks) if rank in self._ours)

    def describes(self, resources: ResourceSet) -> bool:
        """Whether the instance took its R from the grant, not from discovery or its config."""
        return resources.ranks >> len(self.ranks) == 0 and all(
            ((1 << idset.count(cores)) - 1, gpus) == group[1:]
            for group in resources.groups
            for cores, gpus in {self.ids[self.ranks[rank]] for rank in idset.members(group.ranks)}
        )

    def defaults_for(self, config: Config) -> Config:
        """The parent's settings for the job shell hold here too, unless this config has its own."""
        theirs = self.record
        if config.nic_env is None:
            config = replace(config, nic_env=tuple(theirs.get("nic-env", ())))
        if config.defaults.bind is None and theirs.get("instance", {}).get("bind"):
            config = replace(config, defaults=config.defaults._replace(bind=True))
        return replace(
            config, visible_devices=config.visible_devices or theirs.get("visible-devices")
        )


def find_parent(handle: Any, resources: ResourceSet, log: Any) -> Parent | None:
    """The enclosing job, if this instance is one and runs on exactly its grant."""
    try:
        jobid, uri = int(JobID(handle.attr_get("jobid"))), handle.attr_get("parent-uri")
    except OSError:
        return None
    try:
        above = flux.Flux(uri)
        wire.share_reactor(handle, above)
        answer = above.rpc("job-info.lookup", {"id": jobid, "keys": ["R"], "flags": 0})
        parent = Parent(
            above, jobid, rset.decode(json.loads(answer.wait_for(_PATIENCE).get()["R"]))
        )
    except (OSError, ValueError, KeyError) as error:
        log.warning(f"cannot read the grant from the enclosing instance: {error}")
        return None
    return parent if parent.describes(resources) else None
