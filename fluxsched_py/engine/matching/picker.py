"""Find the best node for one shape, over all nodes, without visiting them all.

No node beats an idle one of its type. So if the index shows a node on which one of the idle
node's plans works, or an idle node, the lowest cost is known and only ties remain. Otherwise
distinct loads are scanned, emptiest first, and each one scanned rules out all that have no
more of anything. What a scan proves is kept as a floor that holds until a node is freed.
"""

from __future__ import annotations

import copy
import heapq
import itertools
import operator
from collections.abc import Callable, Iterable, Sequence

from fluxsched_py.engine.matching.counting import PieceCounter
from fluxsched_py.engine.matching.order import Order
from fluxsched_py.engine.matching.picks import Family, Pick, better
from fluxsched_py.engine.matching.sampling import SAMPLE, Candidates, Sampler
from fluxsched_py.engine.model.cost import Cost
from fluxsched_py.engine.model.load import IDLE
from fluxsched_py.engine.model.node_type import FREE_CORES, Free
from fluxsched_py.engine.model.ranks import Positions, RankSet
from fluxsched_py.engine.model.request import Shape
from fluxsched_py.engine.node.cache import PlacerCache
from fluxsched_py.engine.state.index import Shard
from fluxsched_py.engine.state.view import View
from fluxsched_py.steps import Steps
from rlite.idset import count, lowest

_MAX_TYPES_TIED = 32  # how many node types that offer the lowest cost are compared
_IDEAL = operator.attrgetter("ideal")
_FEW_NODES = 4  # a job that wants more takes the fullest nodes of the lowest cost as they come


NodeChoice = Callable[[int, Positions, int], Positions]  # so many of some like nodes of a block


class Picker:
    """Picks nodes from a view, one after another, never the same twice."""

    def __init__(
        self, view: View, ranks: RankSet, cache: PlacerCache, order: Order, last: Sequence[RankSet]
    ) -> None:
        self.view, self.ranks, self.cache, self.order = view, ranks, cache, order
        self.meter = cache.meter
        self._last = last  # picked only when no other node will do, and the last set last of all
        self._sampler = Sampler(cache, order, order.compares)
        self.taken = view.hidden
        self.among_like: NodeChoice = _lowest

    def copy(self) -> Picker:
        """A picker that can take nodes without this one losing them."""
        other = copy.copy(self)
        other.taken = dict(self.taken)
        self.meter.spend(4 + len(self.taken) // 32)
        return other

    def among(self, ranks: RankSet) -> Picker:
        """A copy of the picker that picks only among these ranks."""
        other = self.copy()
        other.ranks = ranks
        return other

    def peers_of(self, rank: int) -> RankSet:
        """The picker's ranks that are in just the same sets of last resorts as this rank."""
        ranks = self.ranks
        for last in self._last:
            ranks = ranks & last if rank in last else ranks - last
        return ranks

    def exclude(self, shard: Shard, nodes: Positions) -> None:
        """Never pick these nodes. The picker must be a copy."""
        self.taken[shard] = self.taken.get(shard, 0) | nodes

    def usable(self, shard: Shard, ranks: RankSet) -> Positions:
        """The nodes of a shard that are up, among these ranks, and not yet taken."""
        nodes = shard.up & ranks.blocks.get(shard.block, 0)
        return nodes & ~self.taken[shard] if shard in self.taken else nodes

    def families(self, shape: Shape) -> Steps[list[Family]]:
        """The types of node that could hold the shape when idle, the best first."""
        found, known, ranks = [], self.cache.known(shape), self.ranks
        sees_equipment = shape.sees_equipment
        for base, shards in self.view.families.items():
            if not sees_equipment:
                placer = known.get(base)
                if placer is None and self._has_room(shape, shards, ranks):
                    placer = yield from self.cache.placer(base, shape)
                if placer and placer.ideal:
                    found.append(Family(placer.ideal.cost, placer, shards, ranks))
                continue
            for node_type, held in self.view.index.variants[base].items():
                placer, held = known.get(node_type), held & ranks
                if placer is None and self._has_room(shape, shards, held):
                    placer = yield from self.cache.placer(node_type, shape)
                if placer and placer.ideal and held:
                    found.append(Family(placer.ideal.cost, placer, shards, held))
                if self.meter.spend(3):
                    yield
        if self.meter.spend(len(self.view.families)):
            yield
        if not self.order.packs:
            found.sort(key=_IDEAL)
        return found

    def _has_room(self, shape: Shape, shards: list[Shard], ranks: RankSet) -> bool:
        """Whether some node has room for the shape by count. It spares making a placer."""
        if shards[0].node_type.idle_counts[FREE_CORES] < shape.all_cores:
            return False
        counter = PieceCounter(shape, 1)
        return bool(counter.on_node(shards[0].node_type, IDLE)) and any(
            counter.with_room(shard, self.usable(shard, ranks), 1) for shard in shards
        )

    def take(self, shape: Shape, wanted: int) -> Steps[list[Pick]]:
        """Take up to `wanted` nodes for a shape, the best first. The picker must be a copy."""
        picks = []
        self._sampler = Sampler(
            self.cache, self.order, self.order.compares and wanted <= _FEW_NODES
        )
        for families in self._in_turn((yield from self.families(shape))):
            # Each family's next pick, or a bound on it. Picking from one changes no other's.
            offers: list[tuple[tuple[object, ...], int, Pick | None]] = sorted(
                (self.order.bound(family.ideal), n, None) for n, family in enumerate(families)
            )
            while wanted and offers:
                _, n, pick = heapq.heappop(offers)
                if pick:
                    nodes = self.among_like(pick.shard.block, pick.positions, wanted)
                    picks.append(pick._replace(positions=nodes))
                    self.exclude(pick.shard, picks[-1].positions)
                    wanted -= count(picks[-1].positions)
                following = (yield from self._best([families[n]])) if wanted else None
                if following:
                    heapq.heappush(offers, (following.order, n, following))
        return picks

    def best(self, shape: Shape) -> Steps[Pick | None]:
        """The best nodes for a shape, all with one load. They are not marked as taken."""
        for families in self._in_turn((yield from self.families(shape))):
            pick = yield from self._best(families)
            if pick:
                return pick
        return None

    def one(self, shape: Shape) -> Steps[list[Pick]]:
        """A list with the best single node for a shape, which is empty if none fits."""
        pick = yield from self.best(shape)
        if pick is None:
            return []
        return [pick._replace(positions=self.among_like(pick.shard.block, pick.positions, 1))]

    def _in_turn(self, families: list[Family]) -> list[list[Family]]:
        turns = [families]
        for ranks in reversed(self._last):
            turns.insert(0, [family._replace(ranks=family.ranks - ranks) for family in turns[0]])
        return turns

    def _best(self, families: list[Family]) -> Steps[Pick | None]:
        best = None
        if self.order.packs:
            for family in families:
                for shard in family.shards:
                    best = better(best, (yield from self._fullest(family, shard)))
            return best
        hard: list[Family] = []
        for ideal, alike in itertools.groupby(families, _IDEAL):
            if best and (ideal > best.cost or not self.order.compares):
                break
            best = yield from self._at_ideal(alike, hard, best)
        for family in hard:
            if best is None or (family.ideal < best.cost and self.order.compares):
                limit = best.cost if best else None
                best = better(best, (yield from self._exhaustive(family, limit)))
        return best

    def _at_ideal(
        self, families: Iterable[Family], hard: list[Family], best: Pick | None
    ) -> Steps[Pick | None]:
        """Look for a node as good as an idle one, without a search, among types with one ideal.

        The families that have busy nodes with room are added to `hard`.
        """
        likely: list[Candidates] = []
        idle: list[Candidates] = []
        most = _MAX_TYPES_TIED if self.order.compares else 1
        for family in families:
            placer, busy, sure, has_idle = family.placer, None, 0, False
            for shard in family.shards:
                nodes = shard.with_room(placer)
                nodes = nodes and nodes & self.usable(shard, family.ranks)
                if not nodes:
                    continue
                unused = nodes & shard.idle
                if unused and not has_idle:
                    has_idle = True
                    idle.append(Candidates(family, shard, unused))
                if nodes != unused and not sure:
                    nodes ^= unused
                    sure = shard.meeting(placer.patterns, nodes)
                    if sure and (placer.ideal_plans_complete or count(nodes) > SAMPLE):
                        nodes = sure
                    if sure or not busy:
                        busy = Candidates(family, shard, nodes)
                if has_idle and sure:
                    break
            if busy:
                hard.append(family)
                if sure or not placer.ideal_plans_complete:
                    likely.append(busy)
            if self.meter.spend(2 + len(family.shards)):
                yield
            if len(likely) == most or len(idle) == most:
                hard += families
                break
        return (yield from self._sampler.best_of(likely, idle, best))

    def _scan(
        self, family: Family, shard: Shard, nodes: Positions, seen: list[Free]
    ) -> Steps[Pick | None]:
        """Pick the cheapest of these nodes. Free amounts that rule others out go to `seen`."""
        best, placer = None, family.placer
        while nodes:
            same, load, free = shard.like_first(shard.gauges.emptiest(nodes), nodes)
            nodes ^= same
            choice = yield from placer.choose(load, free)
            if choice and (best is None or choice.cost < best[0]):
                best = (choice.cost, same, load, free)
                if choice.cost <= family.ideal:
                    break
            if placer.monotone:
                seen.append(free)
                nodes = nodes and nodes & shard.richer_than(placer, free)
            if self.meter.spend(6):
                yield
        return (yield from self._sampler.pick(placer, shard, *best[1:])) if best else None

    def _exhaustive(self, family: Family, limit: Cost | None) -> Steps[Pick | None]:
        """Pick a family's cheapest node, if it costs under `limit`. Earlier shards win ties."""
        ideal, placer = family.ideal, family.placer
        roomy = [(s, s.with_room(placer) & self.usable(s, family.ranks)) for s in family.shards]
        roomy = [(shard, nodes) for shard, nodes in roomy if nodes]
        floors: list[tuple[Cost, int]] = []
        seen: list[Free] = []
        least: Cost | None = None  # the lowest cost under any of those amounts
        for number, (shard, nodes) in enumerate(roomy):
            known, cost = shard.floor(placer)
            if not known & nodes:
                known, cost = 0, None
            unknown = richer = nodes & ~known
            for free in seen:
                richer = richer and richer & shard.richer_than(placer, free)
            if self.meter.spend(3 + len(seen)):
                yield
            cost = _lower(cost, least) if richer != unknown else cost
            fresh = yield from self._scan(family, shard, richer, seen)
            if fresh:
                cost, least = _lower(cost, fresh.cost), _lower(least, fresh.cost)
            shard.set_floor(placer, known | nodes, cost)
            if cost is not None and cost <= ideal:
                pick = yield from self._confirm(family, shard, nodes)
                if pick and pick.cost <= ideal:
                    return pick
                cost = pick.cost if pick else None
            if cost is not None:
                floors.append((cost, number))
        best = None
        to_beat = None if limit is None else (limit, 0)  # a cost, and a shard's number
        for floor, number in sorted(floors):
            if to_beat and (floor, number) >= to_beat:
                break
            pick = yield from self._confirm(family, *roomy[number])
            if pick and (to_beat is None or (pick.cost, number) < to_beat):
                best, to_beat = pick, (pick.cost, number)
        return best

    def _confirm(self, family: Family, shard: Shard, nodes: Positions) -> Steps[Pick | None]:
        """Scan a shard afresh, so that the node chosen does not depend on any floor."""
        placer = family.placer
        pick = yield from self._scan(family, shard, nodes, [])
        shard.set_floor(placer, nodes, pick.cost if pick else None)
        if pick is None:
            return None
        if placer.amounts_suffice and count(nodes) > SAMPLE:
            nodes = shard.meeting(map(placer.pattern, pick.offer.choice.plans), nodes)
        nodes &= ~pick.positions
        if not nodes:
            return pick
        return (yield from self._sampler.best_of([Candidates(family, shard, nodes)], [], pick))

    def _fullest(self, family: Family, shard: Shard) -> Steps[Pick | None]:
        """Pick the fullest node that can hold the shape. Among equally full ones, the best wins."""
        nodes = shard.with_room(family.placer) & self.usable(shard, family.ranks)
        best, first_fullness, for_ties = None, None, SAMPLE
        while nodes and for_ties:
            same, load, free = shard.like_first(shard.gauges.fullest(nodes), nodes)
            nodes ^= same
            fullness = self.order.fullness(free)
            if first_fullness and fullness > first_fullness:
                break
            pick = yield from self._sampler.pick(family.placer, shard, same, load, free)
            best = better(best, pick)
            if best:
                first_fullness, for_ties = min(fullness, first_fullness or fullness), for_ties - 1
        if self.meter.spend(2):
            yield
        return best


def _lowest(_block: int, nodes: Positions, how_many: int) -> Positions:
    return nodes & -nodes if how_many == 1 else lowest(nodes, how_many)


def _lower(one: Cost | None, other: Cost | None) -> Cost | None:
    return min(one, other) if one and other else one or other
