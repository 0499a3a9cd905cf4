"""What a placement lacks, where its cost does not tell. `flux topo job` puts it into words."""

from __future__ import annotations

from fluxsched_py.engine.matching.feasibility import Feasible, Verdict
from fluxsched_py.engine.matching.placement import Placement
from fluxsched_py.engine.model.allocation import NodeAllocation
from rlite import idset


def far_gpus(allocation: NodeAllocation) -> list[dict[str, int]]:
    """The GPUs that are away from cores of their slots. R outlives the job; the graph may not."""
    graph, found = allocation.node_type.graph, {}
    sockets: dict[int, int] = {}
    for number, core in enumerate(graph.cores):
        sockets[core.package] = sockets.get(core.package, 0) | 1 << number
    for slot in allocation.slots:
        for gpu in idset.members(slot.gpus):
            beside = graph.gpu[gpu].local_cores
            homes = sum([numa.cores for numa in graph.numa if numa.cores & beside])
            socket = sum([cores for cores in sockets.values() if cores & beside])
            local = slot.cores & homes
            if beside and local != slot.cores:
                found[gpu] = {
                    "gpu": gpu,
                    "cores": idset.count(slot.cores),
                    "local": idset.count(local),
                    "on-socket": idset.count(slot.cores & socket),
                    "sockets": len(sockets),
                }
    return list(found.values())


def fewer_nodes(placement: Placement, verdict: Verdict) -> int | None:
    """The nodes that a job would have on an idle cluster, if that is fewer than it has."""
    if not isinstance(verdict, Feasible) or verdict.request.needed != verdict.request.pieces.most:
        return None
    return verdict.nodes if verdict.nodes < placement.nnodes else None
