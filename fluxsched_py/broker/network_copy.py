"""A copy in the KVS of the last good network, for a module that cannot read its file at load."""

from __future__ import annotations

from collections.abc import Mapping

from fluxsched_py import values
from fluxsched_py.broker import wire
from fluxsched_py.broker.stored import Stored
from fluxsched_py.broker.tasks import Work
from fluxsched_py.network.layout import Layout
from fluxsched_py.network.levels import MAX_LEVELS, Network
from rlite import idset

KEY = "sched-topo.network"


def store(stored: Stored, network: Network, hosts: Mapping[int, str]) -> Work[None]:
    """Store a copy of a network. It names hosts, since a restart may renumber the ranks."""
    groups = []
    for path, ranks in network.groups:
        groups.append(wire.dumps({"path": path, "hosts": [hosts[r] for r in idset.members(ranks)]}))
        yield
    yield from stored.commit(f'"levels":{wire.dumps(network.levels)},"groups":[{",".join(groups)}]')


def fetch(stored: Stored) -> Layout | None:
    """Return the stored copy of the network, or None if there is none that can be read."""
    value = stored.read()
    if value is None:
        return None
    try:
        levels, paths = _names(value["levels"]), {}
        values.integer("the number of levels", len(levels), 1, MAX_LEVELS)
        for group in value["groups"]:
            path = _names(group["path"])
            values.integer("the length of a path", len(path), len(levels), len(levels))
            paths.update(dict.fromkeys(_names(group["hosts"]), path))
    except (ValueError, KeyError, TypeError) as error:
        stored.lock(f"is damaged: {error!r}")
        return None
    return Layout("the last good network", levels, paths, [])


def _names(listed: list[object]) -> tuple[str, ...]:
    return tuple(map(str, listed))
