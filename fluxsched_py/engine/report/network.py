"""The network, and a job's place in it, as JSON values."""

from __future__ import annotations

from fluxsched_py.engine.matching.placement import Placement
from fluxsched_py.engine.model.request import Request
from fluxsched_py.engine.serving.reasons import free_totals
from fluxsched_py.engine.situation import Situation
from fluxsched_py.steps import Steps
from fluxsched_py.values import Json
from rlite import hostlist, idset


def network_status(situation: Situation) -> Steps[Json]:
    """The levels, and what is free in each leaf, in network order."""
    cluster, groups = situation.cluster, []
    fabric, hosts = cluster.fabric, cluster.inventory.hosts
    idle = cluster.index.idle_ranks()
    for number, members in enumerate(fabric.ranks):
        ranks = members & cluster.ranks
        free = yield from free_totals(ranks, situation.ledger, situation)
        types = [node_type for rank in ranks if (node_type := cluster.installed.of_rank[rank])]
        groups.append(
            {
                "path": list(fabric.leaves[number].path),
                "ranks": idset.encode(ranks.bits()),
                "hosts": hostlist.compress(hosts[rank] for rank in ranks),
                "nodes": len(types),
                "up": len(ranks & cluster.available),
                "idle": len(ranks & idle),
                "cores": {"free": free.cores, "total": sum(idset.count(t.cores) for t in types)},
                "gpus": {"free": free.gpus, "total": sum(idset.count(t.gpus) for t in types)},
            }
        )
        if situation.meter.spend(30 + 3 * len(types)):
            yield
    return {"levels": list(fabric.levels), "groups": groups}


def place_in_network(situation: Situation, placement: Placement, request: Request) -> Steps[Json]:
    """A job's ranks by leaf, in network order, and how many branches it uses."""
    fabric, groups = situation.cluster.fabric, []
    by_leaf = fabric.split(rank for part in placement.parts for rank in part.ranks)
    for leaf, ranks in by_leaf.items():
        encoded = idset.encode_joined(zip(ranks, ranks))
        groups.append({"path": list(fabric.leaves[leaf].path), "ranks": encoded})
        if situation.meter.spend(3 + len(ranks)):
            yield
    found: Json = {
        "levels": list(fabric.levels),
        "groups": groups,
        "used": list(placement.spread),
        "ideal": list(placement.ideal_spread),
    }
    if request.network.segment:
        found["segment"] = request.network.segment
    return found
