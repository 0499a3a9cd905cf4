"""Find the best node for one shape, over all nodes, without visiting them all.

No node beats an idle one of its type. So if the index shows a node on which one of the idle
node's plans works, or an idle node, the lowest cost is known and only ties remain. Otherwise
distinct loads are scanned, emptiest first, and each one scanned rules out all that have no
more of anything. What a scan proves is kept as a floor that holds until a node is freed.
"""

from __future__ import annotations

import copy
import heapq
from typing import NamedTuple

from fluxsched_py.engine.matching.counting import PieceCounter
from fluxsched_py.engine.matching.order import Order
from fluxsched_py.engine.model.cost import Cost
from fluxsched_py.engine.model.load import IDLE, Load
from fluxsched_py.engine.model.node_type import FREE_CORES, Counts
from fluxsched_py.engine.model.ranks import NO_RANKS, Positions, RankSet
from fluxsched_py.engine.model.request import Shape
from fluxsched_py.engine.model.work import Steps
from fluxsched_py.engine.node.cache import PlacerCache
from fluxsched_py.engine.node.placer import Choice, NodePlacer
from fluxsched_py.engine.state.index import Shard
from fluxsched_py.engine.state.view import View
from rlite.idset import count, lowest

LOOK = 4  # how many of the fullest candidates are compared for harm
_MAX_TRIED = 64
_MAX_TYPES_TIED = 32  # how many node types that offer the lowest cost are compared for harm

_Candidates = list[tuple[Shard, Positions]]


class Pick(NamedTuple):
    """Nodes with one load, and the best that a shape can do there."""

    order: tuple[object, ...]  # lower is better
    shard: Shard
    positions: Positions
    load: Load
    placer: NodePlacer
    choice: Choice


class Family(NamedTuple):
    """The nodes of one type that could hold a shape when idle."""

    ideal: Cost
    placer: NodePlacer
    shards: list[Shard]
    ranks: RankSet  # those of the shards that may be used


class Picker:
    """Picks nodes from a view, one after another, never the same twice."""

    def __init__(
        self, view: View, ranks: RankSet, cache: PlacerCache, order: Order, last: RankSet = NO_RANKS
    ) -> None:
        self.view, self.ranks, self.cache, self.order = view, ranks, cache, order
        self.meter = cache.meter
        self._last = last  # picked only when no other node will do
        self.taken = view.hidden

    def copy(self) -> Picker:
        """A picker that can take nodes without this one losing them."""
        other = copy.copy(self)
        other.taken = dict(self.taken)
        self.meter.spend(4 + len(self.taken) // 32)
        return other

    def exclude(self, shard: Shard, nodes: Positions) -> None:
        """Never pick these nodes. The picker must be a copy."""
        self.taken[shard] = self.taken.get(shard, 0) | nodes

    def usable(self, shard: Shard, ranks: RankSet) -> Positions:
        """The nodes of a shard that are up, among these ranks, and not yet taken."""
        nodes = shard.up & ranks.blocks.get(shard.block, 0)
        return nodes & ~self.taken[shard] if shard in self.taken else nodes

    def families(self, shape: Shape) -> Steps[list[Family]]:
        """The types of node that could hold the shape when idle, the best first."""
        found, known = [], self.cache.known(shape)
        for base, shards in self.view.families.items():
            if base.idle_counts[FREE_CORES] < shape.bundles * shape.cores:
                continue
            variants = [(base, self.ranks)]
            if shape.sees_equipment:
                held = self.view.index.variants[base].items()
                variants = [(node_type, ranks & self.ranks) for node_type, ranks in held]
            for node_type, ranks in variants:
                placer = known.get(node_type)
                if placer is None and self._has_room(shape, shards, ranks):
                    placer = yield from self.cache.placer(node_type, shape)
                if placer and placer.ideal and ranks.blocks:
                    found.append(Family(placer.ideal.cost, placer, shards, ranks))
                if self.meter.spend(2):
                    yield
        if len(found) > 1 and not self.order.packs:
            found.sort(key=lambda family: family.ideal)
        return found

    def _has_room(self, shape: Shape, shards: list[Shard], ranks: RankSet) -> bool:
        """By count, which is far quicker than making a placer."""
        counter = PieceCounter(shape, 1)
        return bool(counter.on_node(shards[0].node_type, IDLE)) and any(
            counter.with_room(shard, self.usable(shard, ranks), 1) for shard in shards
        )

    def take(self, shape: Shape, wanted: int) -> Steps[list[Pick]]:
        """Up to `wanted` nodes, best first. The picker must be a copy."""
        picks = []
        for families in self._in_turn((yield from self.families(shape))):
            # Each family's next pick, or a bound on it. Picking from one changes no other's.
            offers: list[tuple[tuple[object, ...], int, Pick | None]] = sorted(
                (self.order.bound(family.ideal), n, None) for n, family in enumerate(families)
            )
            while wanted and offers:
                _, n, pick = heapq.heappop(offers)
                if pick:
                    picks.append(pick._replace(positions=lowest(pick.positions, wanted)))
                    self.exclude(pick.shard, picks[-1].positions)
                    wanted -= count(picks[-1].positions)
                following = (yield from self._best([families[n]])) if wanted else None
                if following:
                    heapq.heappush(offers, (following.order, n, following))
        return picks

    def best(self, shape: Shape) -> Steps[Pick | None]:
        """The best nodes, which stay available."""
        for families in self._in_turn((yield from self.families(shape))):
            pick = yield from self._best(families)
            if pick:
                return pick
        return None

    def one(self, shape: Shape) -> Steps[list[Pick]]:
        """The best single node, if there is one."""
        pick = yield from self.best(shape)
        return [pick._replace(positions=pick.positions & -pick.positions)] if pick else []

    def _in_turn(self, families: list[Family]) -> list[list[Family]]:
        if not self._last.blocks:
            return [families]
        return [[f._replace(ranks=f.ranks - self._last) for f in families], families]

    def _best(self, families: list[Family]) -> Steps[Pick | None]:
        best = None
        if self.order.packs:
            for family in families:
                for shard in family.shards:
                    best = _better(best, (yield from self._fullest(family, shard)))
            return best
        hard, tied = [], 0
        for family in families:
            if best and (family.ideal > best.choice.cost or tied == _MAX_TYPES_TIED):
                break
            busy: _Candidates = []
            pick = yield from self._at_ideal(family, busy)
            if pick:
                best, tied = _better(best, pick), tied + 1
            elif busy:
                hard.append((family, busy))
            if self.meter.spend(3 + len(busy)):
                yield
        for family, busy in hard:
            if best is None or family.ideal < best.choice.cost:
                limit = best.choice.cost if best else None
                best = _better(best, (yield from self._exhaustive(family, busy, limit)))
            elif family.ideal == best.choice.cost and tied < _MAX_TYPES_TIED:
                best, tied = _better(best, (yield from self._glance(family, *busy[0]))), tied + 1
        return best

    def _pick(
        self, placer: NodePlacer, shard: Shard, nodes: Positions, load: Load, counts: Counts
    ) -> Steps[Pick | None]:
        choice = yield from placer.choose(load, counts)
        if self.meter.spend(5):
            yield
        if choice is None:
            return None
        order = self.order.of(choice, load, counts, (shard.block, nodes & -nodes))
        return Pick(order, shard, nodes, load, placer, choice)

    def _at_ideal(self, family: Family, busy: _Candidates) -> Steps[Pick | None]:
        """A node as good as an idle one, if one is easy to find. Others are added to `busy`."""
        ideal, placer, shards, ranks = family
        best = None
        if placer.shape.gpu_share:
            for shard in shards:
                nodes = shard.sharing and shard.sharing & self.usable(shard, ranks)
                nodes = nodes and nodes & shard.with_room(placer)
                if nodes:
                    pick = yield from self._glance(family, shard, nodes, _MAX_TRIED)
                    best = _better(best, pick)
                if best and _settles(best, ideal):
                    return best
        for shard in shards:
            nodes = shard.with_room(placer) & ~shard.idle
            nodes = nodes and nodes & self.usable(shard, ranks)
            if not nodes:
                continue
            busy.append((shard, nodes))
            sure = shard.meeting(placer.patterns, nodes)
            if sure:
                only_sure = placer.ideal_plans_complete or count(nodes) > LOOK
                best = yield from self._glance(family, shard, sure if only_sure else nodes)
                break
        else:
            if busy and not placer.ideal_plans_complete:
                best = _better(best, (yield from self._glance(family, *busy[0])))
        if best and best.choice.cost <= ideal:
            return best
        for shard in shards:
            nodes = shard.idle and shard.idle & self.usable(shard, ranks)
            if nodes:
                counts = placer.node_type.idle_counts
                return _better(best, (yield from self._pick(placer, shard, nodes, IDLE, counts)))
        return None

    def _glance(
        self, family: Family, shard: Shard, nodes: Positions, look: int = LOOK
    ) -> Steps[Pick | None]:
        """The best of the few fullest of these nodes."""
        best = None
        plenty = count(nodes) > LOOK  # with so much choice, any harmless node will do
        for _ in range(_MAX_TRIED):
            if not nodes or not look:
                break
            same, load, counts = shard.extreme(nodes, fullest=True)
            nodes ^= same
            pick = yield from self._pick(family.placer, shard, same, load, counts)
            if pick:
                best, look = _better(best, pick), look - 1
                if plenty and _settles(pick, family.ideal):
                    break
        return best

    def _scan(
        self, family: Family, shard: Shard, nodes: Positions, seen: list[Counts]
    ) -> Steps[Pick | None]:
        """One of these nodes with the lowest cost. Counts that rule others out go to `seen`."""
        best, placer = None, family.placer
        while nodes:
            same, load, counts = shard.extreme(nodes, fullest=False)
            nodes ^= same
            pick = yield from self._pick(placer, shard, same, load, counts)
            best = _better(best, pick)
            if pick and pick.choice.cost <= family.ideal:
                break
            if placer.counts_suffice:
                seen.append(counts)
                nodes &= shard.richer_than(placer, counts)
        return best

    def _exhaustive(
        self, family: Family, busy: _Candidates, limit: Cost | None
    ) -> Steps[Pick | None]:
        """The lowest cost on any of these nodes, if it is under `limit`; from the first shard."""
        ideal, placer = family.ideal, family.placer
        floors: list[tuple[Cost, int]] = []
        seen: list[Counts] = []
        least: Cost | None = None  # the lowest cost under any of those counts
        for number, (shard, nodes) in enumerate(busy):
            known, cost = shard.floor(placer)
            if not known & nodes:
                known, cost = 0, None
            unknown = richer = nodes & ~known
            for counts in seen:
                richer = richer and richer & shard.richer_than(placer, counts)
            if self.meter.spend(3 + len(seen)):
                yield
            cost = _lower(cost, least) if richer != unknown else cost
            fresh = yield from self._scan(family, shard, richer, seen)
            if fresh:
                cost, least = _lower(cost, fresh.choice.cost), _lower(least, fresh.choice.cost)
            shard.set_floor(placer, known | nodes, cost)
            if cost is not None and cost <= ideal:
                pick = yield from self._confirm(family, shard, nodes)
                if pick and pick.choice.cost <= ideal:
                    return pick
                cost = pick.choice.cost if pick else None
            if cost is not None:
                floors.append((cost, number))
        best = None
        to_beat = None if limit is None else (limit, 0)  # a cost, and a shard's number
        for floor, number in sorted(floors):
            if to_beat and (floor, number) >= to_beat:
                break
            pick = yield from self._confirm(family, *busy[number])
            if pick and (to_beat is None or (pick.choice.cost, number) < to_beat):
                best, to_beat = pick, (pick.choice.cost, number)
        return best

    def _confirm(self, family: Family, shard: Shard, nodes: Positions) -> Steps[Pick | None]:
        """Scan a shard afresh, so that the node chosen does not depend on any floor."""
        placer = family.placer
        pick = yield from self._scan(family, shard, nodes, [])
        shard.set_floor(placer, nodes, pick.choice.cost if pick else None)
        if pick is None:
            return None
        if placer.counts_suffice and count(nodes) > LOOK:
            nodes = shard.meeting(map(placer.pattern, pick.choice.plans), nodes)
        return _better(pick, (yield from self._glance(family, shard, nodes)))

    def _fullest(self, family: Family, shard: Shard) -> Steps[Pick | None]:
        """The fullest node that can hold the shape at all; among equally full, the best."""
        nodes = shard.with_room(family.placer) & self.usable(shard, family.ranks)
        best, first_fullness, for_ties = None, None, LOOK
        while nodes and for_ties:
            same, load, counts = shard.extreme(nodes, fullest=True)
            nodes ^= same
            fullness = self.order.fullness(load, counts)
            if first_fullness and fullness > first_fullness:
                break
            best = _better(best, (yield from self._pick(family.placer, shard, same, load, counts)))
            if best:
                first_fullness, for_ties = min(fullness, first_fullness or fullness), for_ties - 1
        if self.meter.spend(2):
            yield
        return best


def nodes_in(picks: list[Pick]) -> int:
    """How many nodes some picks have."""
    return sum([count(pick.positions) for pick in picks])


def bundles_in(picks: list[Pick]) -> int:
    """How many bundles they hold."""
    return sum([count(pick.positions) * pick.placer.shape.bundles for pick in picks])


def _settles(pick: Pick, ideal: Cost) -> bool:
    """Whether a pick is ideal and harms nobody."""
    harm = pick.choice.harm
    return pick.choice.cost <= ideal and not harm.wasted and not harm.starves


def _lower(one: Cost | None, other: Cost | None) -> Cost | None:
    return min(one, other) if one and other else one or other


def _better(one: Pick | None, other: Pick | None) -> Pick | None:
    if one is None or other is None:
        return one or other
    return other if other.order < one.order else one
