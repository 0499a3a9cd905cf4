"""Place a whole job: as few nodes as can hold it, then the lowest total cost.

Matching changes nothing. The cost of a job on several nodes is the sum of its nodes' costs,
term by term.
"""

from __future__ import annotations

import functools
from collections import Counter
from typing import NamedTuple

from fluxsched_py.engine.matching import counting, division, evening, preferences, risk, survivors
from fluxsched_py.engine.matching.division import Division
from fluxsched_py.engine.matching.network import search
from fluxsched_py.engine.matching.network.idle import IdleNodes
from fluxsched_py.engine.matching.order import ANY, Order, order_for
from fluxsched_py.engine.matching.picker import Picker
from fluxsched_py.engine.matching.picks import Pick, bundles_in, nodes_in
from fluxsched_py.engine.matching.placement import Part, Placement
from fluxsched_py.engine.matching.target import Target
from fluxsched_py.engine.model.demand import Demand
from fluxsched_py.engine.model.load import IDLE, Load
from fluxsched_py.engine.model.node_type import NodeType
from fluxsched_py.engine.model.ranks import Positions, RankSet, locate, ranks_at
from fluxsched_py.engine.model.request import Request, Shape
from fluxsched_py.engine.model.work import WorkMeter
from fluxsched_py.engine.node.cache import PlacerCache
from fluxsched_py.engine.state.cluster import Cluster
from fluxsched_py.engine.state.fabric import Spread
from fluxsched_py.engine.state.view import View
from fluxsched_py.steps import Steps

_MATCH_WORK = 30


class Extent(NamedTuple):
    """How many nodes, pieces and branches a placement would have."""

    nodes: int
    pieces: int
    spread: Spread


class Matcher:
    """Answers every question of what fits where."""

    def __init__(self, cluster: Cluster, demand: Demand, meter: WorkMeter) -> None:
        self._cluster, self._meter = cluster, meter
        self.cache = PlacerCache(demand, meter)
        self._idle_nodes: IdleNodes | None = None  # made when a network is first used

    def place(self, view: View, target: Target) -> Steps[Placement | None]:
        """The best placement of a target, or None if it does not fit."""
        request = target.request
        if self._lacks_idle_nodes(view, target):
            return None
        if target.succession or self._cluster.repairs:
            picks, exact, spread = yield from self._after_failures(view, target)
        else:
            picks, exact, spread = yield from self._preferred(view, target)
        if not picks:
            return None
        if request.shape.exclusive and not request.nodes and len(picks) > 1:
            picks = yield from evening.evened(picks, self.cache)
        parts = []
        for pick in picks:
            parts.append((yield from self._part(pick, pick.positions)))
            exact = exact and parts[-1].allocation.exact
        pools = request.pools and request.pools_for(_pieces(request, picks))
        return Placement(parts, pools, exact, spread, min(spread, target.ideal_spread or spread))

    def _lacks_idle_nodes(self, view: View, target: Target) -> bool:
        """A quick refusal for the jobs that name a number of whole nodes."""
        request = target.request
        if not (request.shape.exclusive and request.nodes):
            return False
        self._meter.spend(2 + len(view.families))
        return view.idle_among(target.ranks) < request.nodes.least

    def _part(self, pick: Pick, positions: Positions) -> Steps[Part]:
        free = pick.shard.free(pick.load)
        allocation = yield from self.cache.allocation(pick.placer, pick.load, free, pick.offer)
        return Part(pick.shard.block, positions, allocation, pick.offer.tie)

    def _after_failures(self, view: View, target: Target) -> Steps[Division]:
        """Choose nodes for a restarted job, or where some nodes have been repaired."""
        cluster, best_of = self._cluster, functools.partial(self._preferred, view)
        if target.succession:
            found = yield from survivors.choose(
                target.succession, target, view, cluster.fabric, best_of, self._meter
            )
            if found.picks:
                return found
        found = yield from best_of(target)
        if found.picks and target.is_final:
            return (yield from risk.improved(found, target, cluster, best_of))
        return found

    def _preferred(self, view: View, target: Target) -> Steps[Division]:
        """Choose nodes, trying first the nodes and GPU models that the job would rather have."""
        order, pieces = order_for(target.request.shape), target.request.pieces
        if not preferences.has_any(target, self._cluster):
            return (yield from self._choose(view, target, order))
        if pieces.least < pieces.most:  # a count range gets as many as it would anywhere
            extent = yield from self.fits(view, target)
            if extent is None:
                return Division([])
            target = target._replace(request=target.request.exactly(extent.pieces))
        for rivals in preferences.in_turn(target, self._cluster):
            found = []
            for rival in rivals:
                found.append((yield from self._choose(view, rival, order)))
            found = [each for each in found if each.picks]
            if found:
                return min(found, key=lambda each: order.of_all(each.picks, each.spread))
        return Division([])

    def fits(self, view: View, target: Target) -> Steps[Extent | None]:
        """The extent of some placement, or None if there is none. No ids are chosen."""
        if self._lacks_idle_nodes(view, target):
            return None
        picks, _, spread = yield from self._choose(view, target, ANY)
        return Extent(nodes_in(picks), _pieces(target.request, picks), spread) if picks else None

    def rooms(self, view: View, target: Target) -> Steps[counting.Rooms]:
        """Count the target's nodes by how many pieces their free amounts have room for."""
        return target.counter().in_view(view, view.usable, target.ranks, self._meter)

    def exact_rooms(self, view: View, target: Target, fewest: int) -> Steps[counting.Rooms]:
        """Count the target's nodes by the most pieces that each accepts; under `fewest` is 0.

        Each distinct node that has room by count is solved.
        """
        rooms: counting.Rooms = Counter()
        types = self._cluster.usable.of_rank
        for shards in view.families.values():
            for shard in shards:
                for nodes, load in shard.by_load(view.usable(shard, target.ranks)):
                    same = ranks_at(shard.block, nodes)
                    for node_type, number in Counter([types[rank] for rank in same]).items():
                        assert node_type
                        room = yield from self.exact_room(node_type, load, target, fewest)
                        rooms[room] += number
        return rooms

    def exact_room(
        self, node_type: NodeType, load: Load, target: Target, fewest: int
    ) -> Steps[int]:
        """The most pieces that a node accepts, or 0 if that is under `fewest`."""
        if self._meter.spend(4):
            yield
        for pieces in range(target.counter().on_node(node_type, load), fewest - 1, -1):
            if (yield from self.accepts(node_type, load, target.request, pieces)):
                return pieces
        return 0

    def accepts(
        self, node_type: NodeType, load: Load, request: Request, pieces: int
    ) -> Steps[bool]:
        """Whether one node would take just this many pieces."""
        if request.sizes:
            request = request.sized_for(node_type.key.own_cores)
        shape = request.shape if request.nodes else request.shape._replace(bundles=pieces)
        placer = yield from self.cache.placer(node_type, shape)
        if self._meter.spend(6):
            yield
        return bool(placer.ideal and (yield from placer.choose(load, node_type.free(load))))

    def eligible_ranks(self, target: Target) -> Steps[RankSet]:
        """The ranks that could hold some part of a job when idle."""
        refused: list[RankSet] = []
        for base, variants in self._cluster.whole.index.variants.items():
            groups = {base: list(variants.values())}
            if target.request.shape.sees_equipment:
                groups = {node_type: [ranks] for node_type, ranks in variants.items()}
            for node_type, sets in groups.items():
                wanted = any(map(target.ranks.overlaps, sets))
                if wanted and not (yield from self._accepts_some(node_type, target.request)):
                    refused += sets
                if self._meter.spend(2 + len(sets) // 8):
                    yield
        return target.ranks - RankSet.union(refused) if refused else target.ranks

    def _accepts_some(self, node_type: NodeType, request: Request) -> Steps[bool]:
        # Only a strict locality refuses one piece where it accepts several.
        most = request.pieces.most if request.shape.strict and not request.nodes else 1
        room = counting.PieceCounter(request.piece, most).on_node(node_type, IDLE)
        for pieces in range(1, room + 1):
            if (yield from self.accepts(node_type, IDLE, request, pieces)):
                return True
        return False

    def on_node(
        self, rank: int, node_type: NodeType, shape: Shape, load: Load
    ) -> Steps[Part | None]:
        """What a shape would get on one node under some load."""
        placer = yield from self.cache.placer(node_type, shape)
        (block, position), free = locate(rank), node_type.free(load)
        audience = self.cache.rater().audience(rank)
        offer = yield from self.cache.offer(placer, load, free, audience)
        if offer is None:
            return None
        allocation = yield from self.cache.allocation(placer, load, free, offer)
        return Part(block, 1 << position, allocation, offer.tie)

    def alternatives(
        self, view: View, ranks: RankSet, shape: Shape, most: int
    ) -> Steps[list[Part]]:
        """The best few nodes for a shape, no two of them alike."""
        picker, found = Picker(view, ranks, self.cache, order_for(shape), ()).copy(), []
        for _ in range(most):
            pick = yield from picker.best(shape)
            if pick is None:
                break
            picker.exclude(pick.shard, pick.positions)
            found.append((yield from self._part(pick, pick.positions & -pick.positions)))
        return found

    def _choose(self, view: View, target: Target, order: Order) -> Steps[Division]:
        request, fabric = target.request, self._cluster.fabric
        if request.sizes:
            return (yield from self._of_best_size(view, target, order))
        last = preferences.last_resorts(request, self._cluster)
        picker = Picker(view, target.ranks, self.cache, order, last)
        if target.width and order.compares and self._cluster.repairs:
            picker.among_like = risk.among_like_nodes(target, self._cluster)
        if self._meter.spend(_MATCH_WORK):
            yield
        if request.pieces.most == (1 if request.nodes else request.shape.bundles):
            picks = yield from picker.one(request.shape)
            if picks and fabric:
                return (yield from self._one_in_network(picker, picks[0]))
            if picks or request.needed == 1 or target.most_nodes == 1:
                return Division(picks)
        if fabric:
            return (yield from self._in_network(picker, target, last))
        if request.nodes:
            return Division((yield from _on_nodes(picker, request)))
        shape, bundles = request.shape, request.bundles
        return (yield from division.anywhere(picker, shape, bundles, target.most_nodes))

    def _of_best_size(self, view: View, target: Target, order: Order) -> Steps[Division]:
        """Choose nodes of the best size. A count range takes the size that gives it most."""
        request, found = target.request, []
        for own_cores, ranks in request.sizes:
            if target.ranks.overlaps(ranks):
                sized = target._replace(
                    request=request.sized_for(own_cores), ranks=target.ranks & ranks
                )
                found.append((yield from self._choose(view, sized, order)))
        return min(
            [each for each in found if each.picks],
            key=lambda each: (-_pieces(request, each.picks), order.of_all(each.picks, each.spread)),
            default=Division([]),
        )

    def _one_in_network(self, picker: Picker, pick: Pick) -> Steps[Division]:
        fabric = self._cluster.fabric
        if pick.load == IDLE:
            if self._idle_nodes is None or self._idle_nodes.fabric is not fabric:
                self._idle_nodes = IdleNodes(self._cluster)
            pick = yield from self._idle_nodes.tightest(picker, pick)
        return Division([pick], spread=(1,) * len(fabric.levels))

    def _in_network(self, picker: Picker, target: Target, last: list[RankSet]) -> Steps[Division]:
        """Choose nodes by the network. Last resorts and unlisted nodes are used only if need be."""
        fabric, turns = self._cluster.fabric, [target.ranks]
        if target.request.pieces.least == target.request.pieces.most:
            for ranks in (*reversed(last), fabric.unlisted):
                if ranks.overlaps(turns[0]):
                    turns.insert(0, turns[0] - ranks)
        for ranks in turns:
            found = yield from search.place(
                picker.among(ranks), target._replace(ranks=ranks), fabric
            )
            if found.picks:
                break
        return found


def _pieces(request: Request, picks: list[Pick]) -> int:
    return nodes_in(picks) if request.nodes else bundles_in(picks)


def _on_nodes(picker: Picker, request: Request) -> Steps[list[Pick]]:
    nodes, counter = request.pieces, counting.PieceCounter(request.shape, 1)
    rooms = yield from counter.in_view(
        picker.view, picker.usable, picker.ranks, picker.meter, nodes.most
    )
    wanted = nodes.up_to(counting.total(rooms))
    while wanted:
        picks = yield from picker.copy().take(request.shape, wanted)
        if nodes_in(picks) == wanted:
            return picks
        wanted = nodes.up_to(nodes_in(picks))
    return []
