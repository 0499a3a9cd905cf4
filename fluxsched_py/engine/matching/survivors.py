"""Choose the nodes of a restarted job: those that survived, and the nearest others."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from fluxsched_py.engine.matching import counting
from fluxsched_py.engine.matching.division import Division
from fluxsched_py.engine.matching.picks import bundles_in, nodes_in, ranks_of
from fluxsched_py.engine.matching.target import Target
from fluxsched_py.engine.model.ranks import RankSet
from fluxsched_py.engine.model.request import NetworkRule
from fluxsched_py.engine.model.succession import Succession
from fluxsched_py.engine.model.work import WorkMeter
from fluxsched_py.engine.state.fabric import Fabric
from fluxsched_py.engine.state.view import View
from fluxsched_py.steps import Steps
from rlite.count import Count

Chooser = Callable[[Target], Steps[Division]]


def choose(
    succession: Succession,
    target: Target,
    view: View,
    fabric: Fabric,
    best_of: Chooser,
    meter: WorkMeter,
) -> Steps[Division]:
    """The job on its surviving nodes and their replacements; no nodes if it does not fit there."""
    survivors = RankSet.from_bits(succession.survivors)
    ranks = survivors & target.ranks
    rooms = yield from target.counter().in_view(view, view.usable, ranks, meter)
    missing = target.request.needed - counting.total(rooms)
    for area in _areas(survivors, RankSet.from_bits(succession.lost), fabric, target.ranks):
        if missing <= 0:
            break
        picks = (yield from best_of(_part(target, missing, area - ranks - survivors))).picks
        ranks |= ranks_of(picks)
        missing -= nodes_in(picks) if target.request.nodes else bundles_in(picks)
        if meter.spend(len(fabric.ranks) // 4):
            yield
    return Division([]) if missing > 0 else (yield from best_of(target._replace(ranks=ranks)))


def _part(target: Target, most: int, ranks: RankSet) -> Target:
    """A target for up to so many of a job's pieces, anywhere on some ranks."""
    some = Count(((1, most, 1),))
    request = target.request._replace(network=NetworkRule(), pools=(), pools_per_piece=())
    if request.nodes:
        request = request._replace(nodes=some)
    else:
        request = request._replace(bundles=some, shape=request.piece)
    return Target(request, ranks, width=target.width)


def _areas(survivors: RankSet, lost: RankSet, fabric: Fabric, ranks: RankSet) -> Iterator[RankSet]:
    """Ever wider parts of some ranks: the leaves that lost a node, the job's other leaves, ..."""
    if fabric:
        had, bereft = (
            {fabric.leaves[fabric.leaf_of[rank]] for rank in some if rank in fabric.leaf_of}
            for some in (survivors, lost)
        )
        yield fabric.ranks_under(had & bereft) & ranks
        for _ in fabric.levels:
            yield fabric.ranks_under(had) & ranks
            had = {branch.parent for branch in had if branch.parent}
    yield ranks
