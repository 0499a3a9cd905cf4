"""Which nodes have room for how many pieces of a job, and at what cost."""

from __future__ import annotations

from collections.abc import Iterator

from fluxsched_py.engine.matching.network.knapsack import Prices
from fluxsched_py.engine.matching.picker import Picker
from fluxsched_py.engine.matching.target import Target
from fluxsched_py.engine.model.load import Load
from fluxsched_py.engine.model.node_type import NodeType
from fluxsched_py.engine.model.ranks import Positions, RankSet, ranks_at
from fluxsched_py.engine.model.request import Shape
from fluxsched_py.engine.model.work import WorkMeter
from fluxsched_py.engine.state.fabric import Fabric
from fluxsched_py.engine.state.view import View
from fluxsched_py.steps import Steps

Stock = dict[int, RankSet]  # by a number of pieces: the nodes with room for just so many


def by_count(view: View, target: Target, meter: WorkMeter) -> Steps[Stock]:
    """Group nodes by their room by count, which is quick and never less than they accept."""
    parts: dict[int, list[tuple[int, Positions]]] = {}
    counter = target.counter()
    for shards in view.families.values():
        for shard in shards:
            for room, nodes in counter.by_room(shard, view.usable(shard, target.ranks), meter):
                parts.setdefault(room, []).append((shard.block, nodes))
            if meter.spend(2):
                yield
    return {room: RankSet.from_blocks(some) for room, some in parts.items()}


def accepted(picker: Picker, target: Target, stock: Stock) -> Steps[Stock]:
    """Cut a stock to what the nodes really accept, by solving each distinct node."""
    parts: dict[int, list[tuple[int, Positions]]] = {}
    for room, ranks in stock.items():
        for node_type, load, block, nodes in _alike(picker, target, ranks):
            for pieces in range(room, 0, -1):
                if (yield from _prices(picker, target, node_type, load, range(pieces, pieces + 1))):
                    parts.setdefault(pieces, []).append((block, nodes))
                    break
    return {room: RankSet.from_blocks(some) for room, some in parts.items()}


def prices(
    picker: Picker, target: Target, stock: Stock, least: int, fabric: Fabric, most_solved: int
) -> Steps[dict[int, list[Prices]] | None]:
    """Each node's costs for `least` pieces and more, by leaf; None if it takes too many solves."""
    distinct = []
    for room, ranks in stock.items():
        for alike in _alike(picker, target, ranks):
            distinct.append((range(least, room + 1), alike))
            most_solved -= len(distinct[-1][0])
            if most_solved < 0:
                return None
            if picker.meter.spend(2):
                yield
    found: dict[int, list[Prices]] = {}
    for numbers, (node_type, load, block, nodes) in distinct:
        costs = yield from _prices(picker, target, node_type, load, numbers)
        if costs:
            for rank in ranks_at(block, nodes):
                found.setdefault(fabric.leaf_of[rank], []).append(costs)
    return found


def as_on_idle(picker: Picker, shape: Shape, roomy: RankSet) -> Steps[RankSet]:
    """Those of some nodes that surely, or very likely, offer the lowest cost of any."""
    parts: list[tuple[int, Positions]] = []
    lowest = None
    for ideal, placer, shards, ranks in (yield from picker.families(shape)):
        if lowest and ideal > lowest:
            break
        for shard in shards:
            nodes = picker.usable(shard, ranks) & roomy.in_block(shard.block)
            if nodes:
                lowest = ideal
                sure = shard.meeting(placer.patterns, nodes & ~shard.idle)
                parts.append((shard.block, sure | nodes & shard.idle))
        if picker.meter.spend(3 * len(shards)):
            yield
    return RankSet.from_blocks(parts)


def at_least(stock: Stock, pieces: int) -> RankSet:
    """The nodes of a stock that have room for at least so many pieces."""
    return RankSet.union([ranks for room, ranks in stock.items() if room >= pieces])


def by_leaf(stock: Stock, fabric: Fabric, meter: WorkMeter) -> Steps[list[int]]:
    """How many pieces the nodes of a stock have room for in each leaf."""
    found = [0] * len(fabric.ranks)
    for room, ranks in stock.items():
        nodes = yield from fabric.count(ranks, meter)
        found = [had + room * number for had, number in zip(found, nodes)]
    return found


def _alike(
    picker: Picker, target: Target, ranks: RankSet
) -> Iterator[tuple[NodeType, Load, int, Positions]]:
    for base, shards in picker.view.families.items():
        variants = {base: ranks}
        if target.request.shape.sees_equipment:
            variants = {
                kind: held & ranks for kind, held in picker.view.index.variants[base].items()
            }
        for node_type, some in variants.items():
            for shard in shards:
                for nodes, load in shard.by_load(picker.usable(shard, some)):
                    yield node_type, load, shard.block, nodes


def _prices(
    picker: Picker, target: Target, node_type: NodeType, load: Load, numbers: range
) -> Steps[Prices]:
    request, free, found = target.request, node_type.free(load), {}
    for pieces in numbers:
        shape = request.shape if request.nodes else request.shape._replace(bundles=pieces)
        placer = yield from picker.cache.placer(node_type, shape)
        choice = placer.ideal and (yield from placer.choose(load, free))
        if choice:
            found[pieces] = choice.cost
        if picker.meter.spend(8):
            yield
    return found
