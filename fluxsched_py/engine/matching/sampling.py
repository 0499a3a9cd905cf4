"""Compare a few of the nodes that offer one cost. Rating them all would gain next to nothing.

The few are the three fullest, the one with the most cores for each free GPU, the one with the
fewest, and the fullest of those that jobs insist on least.
Among many, the first harmless one will do.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from fluxsched_py.engine.matching.order import Order
from fluxsched_py.engine.matching.picks import Family, Pick
from fluxsched_py.engine.model.load import IDLE, Load
from fluxsched_py.engine.model.node_type import Free
from fluxsched_py.engine.model.ranks import Positions
from fluxsched_py.engine.node.cache import PlacerCache
from fluxsched_py.engine.node.placer import NodePlacer
from fluxsched_py.engine.state.gauges import Gauges
from fluxsched_py.engine.state.index import Shard
from fluxsched_py.steps import Steps
from rlite.idset import count

_FULLEST = 3
SAMPLE = _FULLEST + 2
_MAX_REFUSALS = 32


class Candidates(NamedTuple):
    """The nodes of one shard that may be sampled, with their family."""

    family: Family
    shard: Shard
    nodes: Positions


class Sampler:
    """Picks the best of a sample of nodes. Unless `thorough`, it samples only the fullest."""

    def __init__(self, cache: PlacerCache, order: Order, thorough: bool = True) -> None:
        self._cache, self._meter, self._order, self._thorough = cache, cache.meter, order, thorough
        self._rater = cache.rater()

    def pick(
        self,
        placer: NodePlacer,
        shard: Shard,
        nodes: Positions,
        load: Load,
        free: Free,
        best: Pick | None = None,
    ) -> Steps[Pick | None]:
        """The best of `best` and some nodes that have one load; None if they refuse the shape."""
        cache, order = self._cache, self._order
        for members, audience in self._rater.audiences(shard.block):
            some = nodes & members
            if not some:
                continue
            offer = cache.known_offer(placer, load, free, audience)
            offer = offer or (yield from cache.offer(placer, load, free, audience))
            if offer is None:
                return None
            key = order.of(offer, free, (shard.block, some & -some))
            if best is None or key < best.order:
                best = Pick(key, shard, some, load, placer, offer)
        return best

    def best_of(
        self, busy: list[Candidates], idle: list[Candidates], best: Pick | None = None
    ) -> Steps[Pick | None]:
        """The best of `best`, the idle nodes, and a sample of the busy ones from each block."""
        blocks: dict[Gauges, list[Candidates]] = {}
        for some in busy:
            blocks.setdefault(some.shard.gauges, []).append(some)
        for gauges, alike in blocks.items():
            best = yield from self._in_block(gauges, alike, best)
        if best and idle and _is_harmless(best) and sum([count(c.nodes) for c in busy]) > SAMPLE:
            return best
        for family, shard, nodes in idle:
            free = shard.node_type.when_idle
            best = yield from self.pick(family.placer, shard, nodes, IDLE, free, best)
        if self._meter.spend(2 + 2 * len(idle)):
            yield
        return best

    def _in_block(
        self, gauges: Gauges, candidates: list[Candidates], best: Pick | None
    ) -> Steps[Pick | None]:
        nodes = sum([some.nodes for some in candidates])
        probes: list[Callable[[Positions], Positions]] = [gauges.fullest]
        if self._thorough:
            probes *= _FULLEST
            if self._rater.mix.kinds:
                probes += [gauges.cores_per_gpu.highest, gauges.cores_per_gpu.lowest]
        if self._rater.mix.insisted:
            cells = self._rater.audiences(candidates[0].shard.block)
            spare = next(members for members, _ in cells if members & nodes)
            probes.append(lambda left: gauges.fullest(left & spare or left))
        refusals, has_plenty = 0, count(nodes) > SAMPLE
        for probe in probes:
            if has_plenty and best and _is_harmless(best):
                break
            while nodes and refusals < _MAX_REFUSALS:
                found = probe(nodes)
                found &= -found
                family, shard, members = candidates[0]
                if not members & found:
                    family, shard, members = next(it for it in candidates if it.nodes & found)
                same, load, free = shard.like_first(found, nodes & members)
                nodes ^= same
                pick = yield from self.pick(family.placer, shard, same, load, free, best)
                if self._meter.spend(6):
                    yield
                if pick:
                    best = pick
                    break
                refusals += 1
        return best


def _is_harmless(pick: Pick) -> bool:
    """Whether a pick is ideal, makes no GPU unusable, and takes no node that others insist on."""
    wasted, growth, insisted = pick.offer.tie
    ideal = pick.placer.ideal
    return not (wasted or insisted) and growth <= 0 and bool(ideal and pick.cost <= ideal.cost)
