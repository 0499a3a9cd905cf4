"""Spread a job's bundles evenly over its whole nodes, as Flux's shell will spread its tasks."""

from __future__ import annotations

from collections import Counter

from fluxsched_py.engine.matching.counting import PieceCounter
from fluxsched_py.engine.matching.picks import Pick, bundles_in, ranks_of
from fluxsched_py.engine.model.load import IDLE
from fluxsched_py.engine.model.ranks import BLOCK
from fluxsched_py.engine.node.cache import PlacerCache
from fluxsched_py.steps import Steps
from rlite import idset


def evened(picks: list[Pick], cache: PlacerCache) -> Steps[list[Pick]]:
    """Even out the bundles of some picks. If a node refuses its new number, nothing changes."""
    shape, wanted = picks[0].placer.shape, bundles_in(picks)
    counter = PieceCounter(shape._replace(bundles=1), wanted)
    rooms = [counter.on_node(pick.placer.node_type, IDLE) for pick in picks]
    nodes: Counter[int] = Counter()
    for pick, room in zip(picks, rooms):
        nodes[room] += idset.count(pick.positions)
    level, spare = _level(nodes, wanted)
    first_to_fill = _first_to_fill([p for p, room in zip(picks, rooms) if room > level], spare)
    found = []
    for pick, room in zip(picks, rooms):
        fuller = pick.positions & first_to_fill.get(pick.shard.block, 0)
        for positions, bundles in (
            (fuller, level + 1),
            (pick.positions ^ fuller, min(level, room)),
        ):
            if not positions:
                continue
            node_type = pick.placer.node_type
            placer = yield from cache.placer(node_type, shape._replace(bundles=bundles))
            rank = pick.shard.block * BLOCK + idset.first(positions)
            audience = cache.rater().audience(rank)
            offer = yield from cache.offer(placer, IDLE, node_type.when_idle, audience)
            if offer is None:
                return picks
            found.append(pick._replace(positions=positions, placer=placer, offer=offer))
        if cache.meter.spend(10):
            yield
    return found


def _level(nodes: Counter[int], wanted: int) -> tuple[int, int]:
    """How many bundles each roomy node gets, and how many are left over. `nodes` is by room."""
    roomy = sum(nodes.values())
    for room in sorted(nodes):
        if room * roomy >= wanted:
            break
        wanted, roomy = wanted - room * nodes[room], roomy - nodes[room]
    return divmod(wanted, roomy)


def _first_to_fill(picks: list[Pick], nodes: int) -> dict[int, int]:
    """The lowest few ranks of some picks, by block."""
    found = {}
    for block, positions in sorted(ranks_of(picks).blocks.items()):
        found[block] = idset.lowest(positions, nodes)
        nodes -= idset.count(found[block])
    return found
