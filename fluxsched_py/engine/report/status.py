"""The state of the cluster, and of one node, as JSON values."""

from __future__ import annotations

from collections import Counter
from typing import Any

from fluxsched_py.engine.core import Engine
from fluxsched_py.engine.model.load import COUNT, IDLE, ITEM, MEMORY, SHARE
from fluxsched_py.engine.model.node_type import FIRST_DOMAIN, FREE_CORES, FREE_GPUS, NodeType
from fluxsched_py.engine.report import record
from fluxsched_py.engine.state.index import BLOCK_BITS, Shard
from fluxsched_py.topology import codec
from fluxsched_py.values import WHOLE_GPU
from rlite import hostlist, idset, rset
from rlite.idset import count


def stranded_gpus(shard: Shard) -> int:
    """How many GPUs of a shard are free but have no free local core."""
    geometry, rows, found = shard.node_type.geometry, shard.at_least, 0
    for number, home in enumerate(geometry.class_home):
        starved = shard.up
        for domain in idset.members(geometry.local[home]):
            starved &= ~rows[FIRST_DOMAIN + domain][1]
        found += shard.total(FIRST_DOMAIN + len(geometry.cores) + number, starved)
    return found


def _capacity(node_type: NodeType) -> Counter[str]:
    generic = Counter(item.type for item in node_type.key.items)
    generic.update(node_type.counters)
    return generic


def _free(shard: Shard) -> Counter[str]:
    """What is free on the nodes of a shard that are up."""
    node_type, up = shard.node_type, shard.up
    free = Counter({kind: n * count(up) for kind, n in _capacity(node_type).items()})
    free["/cores"] = shard.total(FREE_CORES, up)
    free["/gpus"] = shard.total(FREE_GPUS, up)
    free["/memory"] = sum(
        node_type.memory.get(numa, 0) for numa in node_type.geometry.numa
    ) * count(up)
    free.update(
        {"/up": count(up), "/idle": count(shard.idle & up), "/stranded": stranded_gpus(shard)}
    )
    present = {(item.type, item.name) for item in node_type.key.items}
    for load, (nodes, _) in shard.alike.items():
        for (kind, resource, name), amount in load.extras:
            if kind == SHARE:
                free["/shares"] += (WHOLE_GPU - amount) * count(nodes & up)
            elif kind == MEMORY:
                free["/memory"] -= amount * count(nodes & up)
            elif kind == COUNT or (kind == ITEM and (resource, name) in present):
                free[resource] -= amount * count(nodes & up)
    return free


def cluster_status(engine: Engine) -> dict[str, Any]:
    """Free and total resources by group of like nodes, and the pools."""
    engine.sync()
    cluster = engine.cluster
    free: dict[NodeType | None, Counter[str]] = {}
    for shard in (shard for family in cluster.index.families.values() for shard in family):
        # A node with a drained device is counted with the nodes that it otherwise resembles.
        rank = idset.first(shard.members) + (shard.block << BLOCK_BITS)
        node_type = (
            shard.node_type if shard.node_type in cluster.installed else cluster.type_of(rank)
        )
        free.setdefault(node_type, Counter()).update(_free(shard))
    groups = []
    for node_type, ranks in sorted(
        cluster.installed.items(), key=lambda entry: idset.first(entry[1])
    ):
        nodes, left = count(ranks), free.get(node_type, Counter())
        memory = sum(node_type.memory.get(numa, 0) for numa in node_type.geometry.numa)
        groups.append(
            {
                "ranks": idset.encode(ranks),
                "hosts": hostlist.compress(
                    cluster.resources.hosts[r] for r in idset.members(ranks)
                ),
                "nodes": nodes,
                "up": left["/up"],
                "idle": left["/idle"],
                "numa_nodes": len(node_type.geometry.numa) if node_type.graph.numa else 0,
                "cores": {"free": left["/cores"], "total": nodes * count(node_type.cores)},
                "gpus": {"free": left["/gpus"], "total": nodes * count(node_type.gpus)},
                "free_gpu_shares": round(left["/shares"] / WHOLE_GPU, 3),
                "stranded_gpus": left["/stranded"],
                "memory_mib": {"free": max(0, left["/memory"]), "total": nodes * memory},
                "resources": {
                    kind: {"free": max(0, left[kind]), "total": nodes * n}
                    for kind, n in sorted(_capacity(node_type).items())
                },
            }
        )
    return {
        "groups": groups,
        "pools": {
            kind: {"free": max(0, total - engine.ledger.pools.get(kind, 0)), "total": total}
            for kind, total in sorted(cluster.catalog.pools.items())
        },
        "running": len(engine.ledger.jobs),
        "pending": len(engine.queue.jobs),
    }


def node_status(engine: Engine, rank: int) -> dict[str, Any]:
    """One node's graph, what may be scheduled on it, and who holds what."""
    engine.sync()
    cluster = engine.cluster
    node_type = cluster.type_of(rank)
    assert node_type
    own = next(group.cores for group in cluster.resources.groups if group.ranks >> rank & 1)
    # A nested instance's graph has a core to stand for each NUMA node that it has no part of.
    stand_ins = (1 << len(node_type.graph.cores)) - 1 & ~own if cluster.enclosing.nested else 0
    return {
        "rank": rank,
        "outside": idset.encode(stand_ins),
        "host": cluster.resources.hosts[rank],
        "up": bool(cluster.up >> rank & 1),
        "graph": codec.encode(node_type.graph),
        "cores": idset.encode(node_type.cores),
        "gpus": idset.encode(node_type.any_gpus),
        "items": [
            {
                "type": u.type,
                "name": u.name,
                "numa": sorted(u.home),
                "attributes": dict(u.attributes),
            }
            for u in node_type.key.items
        ],
        "counters": node_type.counters,
        "jobs": [
            {
                "id": job.id,
                "user": job.user,
                "cores": idset.encode(job.grants[rank].cores),
                "gpus": idset.encode(job.grants[rank].gpus),
                "held": record.describe_extras(job.grants[rank].extras),
            }
            for job in engine.ledger.on_rank.get(rank, ())
        ],
    }


def resource_status(engine: Engine) -> dict[str, Any]:
    """RFC 27's `sched.resource-status`: R for all, allocated and down."""
    engine.sync()
    cluster = engine.cluster
    source = cluster.resources

    def encode(groups: list[rset.Group]) -> dict[str, Any]:
        properties = {name.lstrip("+"): ranks for name, ranks in source.properties.items()}
        return rset.encode(rset.ResourceSet(groups, source.hosts, properties, 0, engine.expiration))

    allocated = [
        rset.Group(nodes << (shard.block << BLOCK_BITS), load.cores, load.gpus)
        for family in cluster.index.families.values()
        for shard in family
        for load, (nodes, _) in shard.alike.items()
        if load != IDLE
    ]
    return {
        "all": encode([g._replace(ranks=g.ranks & cluster.ranks) for g in source.groups]),
        "allocated": encode(allocated),
        "down": encode(
            [g._replace(ranks=g.ranks & cluster.ranks & ~cluster.up) for g in source.groups]
        ),
    }
