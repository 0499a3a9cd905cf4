"""The nodes and queues that a Flux config file describes, for a replay with no instance."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from fluxsched_py import values
from fluxsched_py.config import Config
from fluxsched_py.config.resources import HostSets, entries
from fluxsched_py.network.formats.names import natural
from fluxsched_py.sim import cluster
from fluxsched_py.sim.cluster import Cluster, NodeGroup
from rlite import idset
from rlite.errors import InputError


class Host(NamedTuple):
    """What `[[resource.config]]` gives a host. Its entries add up."""

    cores: int = 0
    gpus: int = 0
    properties: frozenset[str] = frozenset()


def hosts_in(tables: dict[str, Any]) -> dict[str, Host]:
    """The hosts of a config's `[[resource.config]]`, by name."""
    found: dict[str, Host] = {}
    resource, host_sets = _table("resource", tables.get("resource", {})), HostSets()
    for label, item in entries("resource.config", resource.get("config", [])):
        entry = values.table(label, item, ("hosts", "cores", "gpus", "properties"), ("hosts",))
        cores, gpus = (idset.decode(entry.get(key, "")) for key in ("cores", "gpus"))
        properties = _names(f"{label}.properties", entry.get("properties", []))
        for name in host_sets.read(label, entry) or ():
            was = found.get(name, Host())
            found[name] = Host(was.cores | cores, was.gpus | gpus, was.properties.union(properties))
    return found


def queues_in(tables: dict[str, Any]) -> dict[str, Any]:
    """The keys of Flux's `[queues]` table that say where each queue's jobs run."""
    found: dict[str, Any] = {}
    for name, item in _table("queues", tables.get("queues", {})).items():
        queue, found[name] = _table(f"queues.{name}", item), {}
        if "requires" in queue:
            found[name]["requires"] = _names(f"queues.{name}.requires", queue["requires"])
        if "parent" in queue:
            found[name]["parent"] = values.text(f"queues.{name}.parent", queue["parent"])
    return found


def requires(queues: dict[str, Any], name: str) -> list[str]:
    """The properties of a queue's nodes. A virtual queue has its parent's."""
    queue = queues.get(name, {})
    return list(queues.get(queue.get("parent", name), queue).get("requires", ()))


def nodes_of(config: Config, hosts: dict[str, Host], others: Sequence[str]) -> list[NodeGroup]:
    """The hosts of each topology entry. One that names none takes the rest of all that are known.

    A group's number is 0 if no host is known for it.
    """
    groups: list[NodeGroup] = []
    taken: set[str] = set()
    for place, (named, path) in enumerate(config.topology):
        own = sorted(set(hosts or others if named is None else named) - taken, key=natural)
        taken.update(own)
        alike: dict[tuple[int, int], list[str]] = {}
        for name in own:
            alike.setdefault(hosts.get(name, Host())[:2], []).append(name)
        try:
            graph = cluster.machine(path)
            for (cores, gpus), names in alike.items():
                group = NodeGroup(graph, len(names), names)
                groups.append(group.with_ids(cores, gpus) if cores else group)
        except InputError as error:
            raise InputError(f"sched-topo.topology[{place}]: {error}; or give --xml") from None
        if not groups and named is None:
            return [NodeGroup(graph, 0)]
    return groups


def with_properties(nodes: Cluster, hosts: dict[str, Host]) -> Cluster:
    """The cluster, with the properties that the config gives its hosts."""
    members: dict[str, list[int]] = {}
    for rank, name in nodes.resources.hosts.items():
        for held in hosts.get(name, Host()).properties:
            members.setdefault(held, []).append(rank)
    properties = {name: idset.of(ranks) for name, ranks in sorted(members.items())}
    resources = replace(nodes.resources, properties={**nodes.resources.properties, **properties})
    return nodes._replace(resources=resources)


def _table(name: str, value: object) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise InputError(f"{name} must be a table")
    return value


def _names(name: str, value: object) -> list[str]:
    if not isinstance(value, list):
        raise InputError(f"{name} must be a list of names")
    return [values.text(name, item) for item in value]
