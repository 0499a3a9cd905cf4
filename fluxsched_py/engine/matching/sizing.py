"""Give a request its allowance of cores and memory, which may depend on the type of node.

All slots of a job get equally many cores, because Flux's shell deals out tasks on that
assumption. So where types of node differ in what is fair, a job has a *size* for each, and takes
nodes of one size. If no size alone could ever hold it, it gets the largest that enough nodes have.
"""

from __future__ import annotations

from fluxsched_py.config import FAIR
from fluxsched_py.engine.matching.matcher import Matcher
from fluxsched_py.engine.matching.target import Target
from fluxsched_py.engine.model.ranks import RankSet
from fluxsched_py.engine.model.request import Request, Size
from fluxsched_py.engine.state.cluster import Cluster
from fluxsched_py.steps import Steps


def with_allowance(target: Target, cluster: Cluster, matcher: Matcher) -> Steps[Target]:
    """Add the queue's allowance to a target, and narrow it to the ranks that can give that."""
    request, ranks = target.request, target.ranks
    allowance = request.allowance
    if allowance is None:
        return target
    if ranks - cluster.without_memory:  # where there is none to charge, no job could run
        request = request._replace(shape=allowance.with_memory(request.shape))
    sizes = _sizes(request, ranks, cluster) if allowance.min_cores == FAIR else []
    if len(sizes) < 2:
        return Target(request.sized_for(sizes[0].own_cores if sizes else 0), ranks)

    def fits(own_cores: int, some: RankSet) -> Steps[bool]:
        least = request.sized_for(own_cores).least()
        return bool((yield from matcher.fits(cluster.whole, Target(least, some))))

    enough = []
    for size in sizes:
        if (yield from fits(*size)):
            enough.append(size)
    if enough:
        choice = tuple(enough) if len(enough) > 1 else ()
        smallest = request.sized_for(enough[0].own_cores)._replace(sizes=choice)
        return Target(smallest, RankSet.union(size.ranks for size in enough))
    for first in range(len(sizes) - 2, 0, -1):
        larger = RankSet.union(size.ranks for size in sizes[first:])
        if (yield from fits(sizes[first].own_cores, larger)):
            return Target(request.sized_for(sizes[first].own_cores), larger)
    return Target(request.sized_for(sizes[0].own_cores), ranks)


def _sizes(request: Request, ranks: RankSet, cluster: Cluster) -> list[Size]:
    """Group ranks by the cores that a slot gets on them, the fewest cores first."""
    by_cores: dict[int, Size] = {}
    for own_cores, alike in sorted(cluster.by_own_cores.items()):
        if ranks.overlaps(alike):
            cores = request.sized_for(own_cores).shape.cores
            size = by_cores.get(cores) or Size(own_cores, ranks & alike)
            by_cores[cores] = size._replace(ranks=size.ranks | ranks & alike)
    return list(by_cores.values())
