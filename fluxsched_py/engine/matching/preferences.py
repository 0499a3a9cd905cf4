"""Which nodes and GPU models a job would rather have, whatever they cost."""

from __future__ import annotations

from collections.abc import Iterator

from fluxsched_py.engine.matching.target import Target
from fluxsched_py.engine.model.ranks import RankSet
from fluxsched_py.engine.model.request import Request
from fluxsched_py.engine.state.cluster import Cluster


def has_any(target: Target, cluster: Cluster) -> bool:
    """Whether a job has preferences, so that `in_turn` may yield more than its own target."""
    request = target.request
    return (
        len(request.shape.gpu_models) > 1
        or _keeps_off_gpus(request, cluster)
        or _wants_one_model(request, cluster)
    )


def in_turn(target: Target, cluster: Cluster) -> Iterator[list[Target]]:
    """Yield lists of narrower targets. The job gets the best of the first list with a fit."""
    request, ranks = target.request, target.ranks
    if _keeps_off_gpus(request, cluster) and ranks.overlaps(cluster.without_gpus):
        yield [target._replace(ranks=ranks & cluster.without_gpus)]
    by_glob = [
        target._replace(request=request._replace(shape=request.shape._replace(gpu_models=(glob,))))
        for glob in request.shape.gpu_models
    ]
    if _wants_one_model(request, cluster):
        sets = [ranks & alike for alike in cluster.by_models.values() if ranks.overlaps(alike)]
        if len(sets) > 1:
            for narrow in by_glob or [target]:
                yield [narrow._replace(ranks=alike) for alike in sets]
    if len(by_glob) > 1:
        yield from ([narrow] for narrow in by_glob)
    yield [target]


def last_resorts(request: Request, cluster: Cluster) -> list[RankSet]:
    """Sets of nodes that a job takes only when it has run out of others, the least liked last."""
    sets = []
    if request.nodes and request.needed > 1 and _keeps_off_gpus(request, cluster):
        sets.append(cluster.ranks - cluster.without_gpus)
    if request.shape.exclusive and cluster.degraded:
        sets.append(cluster.degraded)
    return sets


def _keeps_off_gpus(request: Request, cluster: Cluster) -> bool:
    return not request.shape.gpus and bool(cluster.without_gpus) and bool(cluster.by_models)


def _wants_one_model(request: Request, cluster: Cluster) -> bool:
    gets_gpus = bool(request.shape.gpus or request.shape.exclusive)
    return gets_gpus and request.pieces.most > 1 and len(cluster.by_models) > 1
