"""Break ties by the nodes' last repairs. A failure costs a wide job most, so it gets sound nodes.

Among like nodes, the picker goes by the order of repairs. Between leaves or loads it cannot,
so the job is placed again on fewer nodes, and moves there if that costs nothing.
"""

from __future__ import annotations

from collections.abc import Callable

from fluxsched_py.engine.matching.division import Division
from fluxsched_py.engine.matching.order import BEST
from fluxsched_py.engine.matching.picker import NodeChoice
from fluxsched_py.engine.matching.picks import ranks_of
from fluxsched_py.engine.matching.target import Target
from fluxsched_py.engine.model.load import IDLE
from fluxsched_py.engine.state.cluster import Cluster
from fluxsched_py.steps import Steps

_WIDE = 8  # nodes
_WIDE_PART = 1 / 16  # of a cluster that is too small for that


def _is_wide(target: Target, cluster: Cluster) -> bool:
    return target.width >= _WIDE or target.width >= max(2, _WIDE_PART * len(cluster.ranks))


def among_like_nodes(target: Target, cluster: Cluster) -> NodeChoice:
    """How the picker chooses for a job among nodes that are alike in all else."""
    return cluster.repairs.soundest if _is_wide(target, cluster) else cluster.repairs.riskiest


def improved(
    found: Division, target: Target, cluster: Cluster, best_of: Callable[[Target], Steps[Division]]
) -> Steps[Division]:
    """A choice of nodes that is as good as one that was found, and suits the job's width better."""
    held, is_wide = ranks_of(found.picks), _is_wide(target, cluster)
    if target.request.shape.packs or not (is_wide or all(it.load == IDLE for it in found.picks)):
        return found
    for lately in cluster.repairs.lately if is_wide else reversed(cluster.repairs.lately):
        suited = target.ranks - lately if is_wide else target.ranks & lately
        if not held - suited:
            break
        other = yield from best_of(target._replace(ranks=suited))
        if other.picks and _worth(other) <= _worth(found):
            return other._replace(exact=found.exact)
    return found


def _worth(division: Division) -> tuple[object, ...]:
    """All that counts before the order of repairs: the size, the cost and the packing."""
    slots = sum([it.placer.shape.bundles * len(ranks_of([it])) for it in division.picks])
    return (-slots, *BEST.of_all(division.picks, division.spread)[:-1])
