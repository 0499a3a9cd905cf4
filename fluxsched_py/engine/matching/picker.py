"""Find the best node for one shape, over all nodes, without visiting them all.

No node beats an idle one of its type. So if the index shows a node on which one of the idle
node's plans works, or an idle node, the lowest cost is known and only ties remain. Otherwise
distinct loads are scanned, emptiest first, and each one scanned rules out all that have no
more of anything. What a scan proves is kept as a floor that holds until a node is freed.
"""

from __future__ import annotations

from typing import NamedTuple

from fluxsched_py.engine.model.load import IDLE, Load
from fluxsched_py.engine.model.node_type import FREE_CORES, FREE_GPUS
from fluxsched_py.engine.model.request import Shape
from fluxsched_py.engine.node.cache import PlacerCache
from fluxsched_py.engine.node.placer import Choice, Counts, NodePlacer
from fluxsched_py.engine.solver.problem import Cost
from fluxsched_py.engine.state.index import Ranks, Shard, View
from rlite.idset import count, lowest

LOOK = 4  # how many of the fullest candidates are compared for harm
_MAX_TRIED = 64


class Pick(NamedTuple):
    """Nodes with one load, and the best that a shape can do there."""

    order: tuple[object, ...]  # lower is better
    shard: Shard
    positions: int
    load: Load
    placer: NodePlacer
    choice: Choice


class Picker:
    """Picks nodes from a view, one after another, never the same twice."""

    def __init__(self, view: View, allowed: Ranks | None, placers: PlacerCache, pack: bool) -> None:
        self.view, self.allowed, self.placers, self.pack = view, allowed, placers, pack
        self.taken = view.hidden

    def copy(self) -> Picker:
        """A picker that can take nodes without this one losing them."""
        other = Picker(self.view, self.allowed, self.placers, self.pack)
        other.taken = dict(self.taken)
        return other

    def usable(self, shard: Shard) -> int:
        """The nodes of a shard that are up, allowed and not yet taken."""
        nodes = shard.up
        if self.allowed is not None:
            nodes &= self.allowed.get(shard.block, 0)
        return nodes & ~self.taken[shard] if shard in self.taken else nodes

    def families(self, shape: Shape) -> list[tuple[NodePlacer, list[Shard]]]:
        """The types of node that could hold the shape when idle."""
        found = []
        for node_type, shards in self.view.families.items():
            if node_type.idle_counts[FREE_CORES] >= shape.bundles * shape.cores:
                placer = self.placers.get(node_type, shape)
                if placer.ideal:
                    found.append((placer, shards))
        return found

    def with_room(self, shape: Shape, enough: int) -> int:
        """How many nodes hold the shape by count. Counting stops at `enough`."""
        total = 0
        for placer, shards in self.families(shape):
            for shard in shards:
                total += count(shard.with_room(placer) & self.usable(shard))
                if total >= enough:
                    return total
        return total

    def take(self, shape: Shape, wanted: int) -> list[Pick]:
        """Up to `wanted` nodes, best first. The picker must be a copy."""
        picks = []
        families = self.families(shape)
        while wanted:
            pick = self._best(families)
            if pick is None:
                break
            nodes = pick.positions
            if count(nodes) > wanted:
                nodes = nodes & -nodes if wanted == 1 else lowest(nodes, wanted)
                pick = pick._replace(positions=nodes)
            self.taken[pick.shard] = self.taken.get(pick.shard, 0) | nodes
            wanted -= count(nodes)
            picks.append(pick)
        return picks

    def best(self, shape: Shape) -> Pick | None:
        """The best nodes, not taken."""
        return self._best(self.families(shape))

    def _best(self, families: list[tuple[NodePlacer, list[Shard]]]) -> Pick | None:
        best = None
        if self.pack:
            for placer, shards in families:
                for shard in shards:
                    best = _better(best, self._fullest(placer, shard))
            return best
        if len(families) > 1:
            families = sorted(families, key=lambda entry: _ideal(entry[0]))
        hard = []
        for placer, shards in families:
            if best and _ideal(placer) > best.choice.cost:
                break
            pick, busy = self._at_ideal(placer, shards)
            best = _better(best, pick)
            if pick is None and busy:
                hard.append((placer, busy))
        for placer, busy in hard:
            if best is None or _ideal(placer) < best.choice.cost:
                best = _better(best, self._exhaustive(placer, busy, best and best.choice.cost))
            elif _ideal(placer) == best.choice.cost:
                best = _better(best, self._glance(placer, *busy[0]))
        return best

    def _pick(
        self, placer: NodePlacer, shard: Shard, nodes: int, load: Load, counts: Counts
    ) -> Pick | None:
        choice = placer.choose(load, counts)
        if choice is None:
            return None
        fullness = (counts[FREE_GPUS], counts[FREE_CORES])
        cost, idle, place = choice.cost, load == IDLE, (shard.block, nodes & -nodes)
        if self.pack:
            order: tuple[object, ...] = (idle, fullness, cost, choice.harm[:2], place)
        else:
            # Breaking into an idle node is the worst harm, except for wasting a GPU.
            order = (cost, choice.harm.wasted, idle, choice.harm.lost, fullness, place)
        return Pick(order, shard, nodes, load, placer, choice)

    def _at_ideal(
        self, placer: NodePlacer, shards: list[Shard]
    ) -> tuple[Pick | None, list[tuple[Shard, int]]]:
        """A node as good as an idle one, if one is easy to find; else the busy candidates."""
        ideal = _ideal(placer)
        busy: list[tuple[Shard, int]] = []
        best = None
        for shard in shards if placer.shape.gpu_share else ():
            if shard.sharing and not (best and _settles(best, ideal)):
                nodes = shard.with_room(placer) & self.usable(shard) & shard.sharing
                best = _better(best, self._glance(placer, shard, nodes, _MAX_TRIED))
        if best and _settles(best, ideal):
            return best, busy
        for shard in () if placer.shape.exclusive else shards:
            nodes = shard.with_room(placer) & ~shard.idle
            nodes = nodes and nodes & self.usable(shard)
            if not nodes:
                continue
            busy.append((shard, nodes))
            sure = shard.meeting(placer.patterns, nodes)
            if sure:
                best = self._glance(
                    placer,
                    shard,
                    sure if placer.ideal_plans_complete or count(nodes) > LOOK else nodes,
                )
                break
        else:
            if busy and not placer.ideal_plans_complete:
                best = _better(best, self._glance(placer, *busy[0]))
        if best and best.choice.cost <= ideal:
            return best, busy
        for shard in shards:
            nodes = shard.idle and shard.idle & self.usable(shard)
            if nodes:
                return _better(
                    best, self._pick(placer, shard, nodes, IDLE, placer.node_type.idle_counts)
                ), busy
        return (best if best and best.choice.cost <= ideal else None), busy

    def _glance(
        self, placer: NodePlacer, shard: Shard, nodes: int, look: int = LOOK
    ) -> Pick | None:
        """The best of the few fullest of these nodes."""
        best, ideal = None, _ideal(placer)
        plenty = count(nodes) > LOOK  # with so much choice, any harmless node will do
        for _ in range(_MAX_TRIED):
            if not nodes or not look:
                break
            same, load, counts = shard.extreme(nodes, fullest=True)
            nodes ^= same
            pick = self._pick(placer, shard, same, load, counts)
            if pick:
                best, look = _better(best, pick), look - 1
                if plenty and _settles(pick, ideal):
                    break
        return best

    def _scan(
        self, placer: NodePlacer, shard: Shard, nodes: int, seen: list[Counts]
    ) -> Pick | None:
        """One of these nodes with the lowest cost. Counts that rule others out go to `seen`."""
        best, ideal = None, _ideal(placer)
        while nodes:
            same, load, counts = shard.extreme(nodes, fullest=False)
            nodes ^= same
            pick = self._pick(placer, shard, same, load, counts)
            best = _better(best, pick)
            if pick and pick.choice.cost <= ideal:
                break
            if placer.counts_suffice:
                seen.append(counts)
                nodes &= shard.richer_than(placer, counts)
        return best

    def _exhaustive(
        self, placer: NodePlacer, busy: list[tuple[Shard, int]], limit: Cost | None
    ) -> Pick | None:
        """The lowest cost on any of these nodes, if it is under `limit`; from the first shard."""
        ideal = _ideal(placer)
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
            cost = _lower(cost, least) if richer != unknown else cost
            fresh = self._scan(placer, shard, richer, seen)
            if fresh:
                cost, least = _lower(cost, fresh.choice.cost), _lower(least, fresh.choice.cost)
            shard.set_floor(placer, known | nodes, cost)
            if cost is not None and cost <= ideal:
                pick = self._confirm(placer, shard, nodes)
                if pick and pick.choice.cost <= ideal:
                    return pick
                cost = pick and pick.choice.cost
            if cost is not None:
                floors.append((cost, number))
        best, rank = None, (limit, -1)
        for floor in sorted(floors):
            if rank[0] is not None and floor >= (rank[0], rank[1]):
                break
            pick = self._confirm(placer, *busy[floor[1]])
            if pick and (rank[0] is None or (pick.choice.cost, floor[1]) < (rank[0], rank[1])):
                best, rank = pick, (pick.choice.cost, floor[1])
        return best

    def _confirm(self, placer: NodePlacer, shard: Shard, nodes: int) -> Pick | None:
        """Scan a shard afresh, so that the node chosen does not depend on any floor."""
        pick = self._scan(placer, shard, nodes, [])
        shard.set_floor(placer, nodes, pick and pick.choice.cost)
        if pick and placer.counts_suffice and count(nodes) > LOOK:
            nodes = shard.meeting(map(placer.pattern, pick.choice.plans), nodes)
        return pick and _better(pick, self._glance(placer, shard, nodes))

    def _fullest(self, placer: NodePlacer, shard: Shard) -> Pick | None:
        """The fullest node that can hold the shape at all; among equally full, the best."""
        nodes, best = shard.with_room(placer) & self.usable(shard), None
        for_ties = LOOK
        while nodes and for_ties:
            same, load, counts = shard.extreme(nodes, fullest=True)
            nodes ^= same
            if best and (load == IDLE, (counts[FREE_GPUS], counts[FREE_CORES])) > best.order[:2]:
                break
            best = _better(best, self._pick(placer, shard, same, load, counts))
            for_ties -= bool(best)
        return best


def _ideal(placer: NodePlacer) -> Cost:
    assert placer.ideal
    return placer.ideal.cost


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
