"""A copy in the KVS of the last good network, for a module that finds its file bad at load."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from flux.future import Future

from fluxsched_py import values
from fluxsched_py.broker import wire
from fluxsched_py.steps import Steps
from fluxsched_py.topology.network import MAX_LEVELS, Network
from fluxsched_py.topology.wiring.layout import Layout
from rlite import idset

KEY = b"sched-topo.network"
VERSION = 1


def store(handle: Any, network: Network, hosts: Mapping[int, str]) -> Steps[Any]:
    """Start the commit, and return its future. A restart may renumber ranks, so hosts are kept."""
    groups = []
    for path, ranks in network.groups:
        groups.append(wire.dumps({"path": path, "hosts": [hosts[r] for r in idset.members(ranks)]}))
        yield
    levels = wire.dumps(network.levels)
    stored = f'{{"version":{VERSION},"levels":{levels},"groups":[{",".join(groups)}]}}'
    return Future(wire.commit(handle, [(KEY, stored)]))


def fetch(handle: Any) -> Layout | None:
    """The copy, unless there is none or it is damaged."""
    [text] = wire.lookups(handle, [KEY])
    try:
        stored = json.loads(text or "")
        levels, paths = _names(stored["levels"]), {}
        for group in stored["groups"]:
            paths.update(dict.fromkeys(_names(group["hosts"]), _names(group["path"])))
        values.integer("levels", len(levels), 1, MAX_LEVELS)
    except (ValueError, KeyError, TypeError):
        return None
    if any(len(path) != len(levels) for path in paths.values()):
        return None
    return Layout("the last good network", levels, paths, [])


def _names(listed: list[object]) -> tuple[str, ...]:
    return tuple(map(str, listed))
