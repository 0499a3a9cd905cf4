"""Try out how one job would fare if other jobs came or went. A trial changes nothing but itself.

It keeps the loads of the nodes that differ from a ledger's, and shows them to the matcher only when
that is asked. A tally of each node's room keeps the matcher from being asked before it could
succeed. The tally is by count at first, and can be made exact, at the price of solving each node.
"""

from __future__ import annotations

import enum
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from fluxsched_py.engine.backfill.promise import Promise, pool_in_use
from fluxsched_py.engine.matching import counting
from fluxsched_py.engine.matching.matcher import Matcher
from fluxsched_py.engine.matching.network.tally import NetworkTally
from fluxsched_py.engine.matching.placement import Placement
from fluxsched_py.engine.matching.target import Target
from fluxsched_py.engine.model.load import IDLE, Load, add, peak, subtract
from fluxsched_py.engine.model.node_loads import BlockLoads, Group, Holding, NodeLoads, under_all
from fluxsched_py.engine.model.node_type import NodeType
from fluxsched_py.engine.model.ranks import NO_RANKS, Positions, RankSet, ranks_at
from fluxsched_py.engine.model.request import PoolAmounts
from fluxsched_py.engine.model.work import WorkMeter
from fluxsched_py.engine.state.cluster import Cluster
from fluxsched_py.engine.state.index import Shard
from fluxsched_py.engine.state.ledger import Ledger, RunningJob
from fluxsched_py.engine.state.view import Shown, View
from fluxsched_py.steps import Steps
from rlite import idset

_MAX_EXACT_ROOMS = 4096
_FEW_NODES = 64  # if more are opened or closed at once, all are counted again


class Tally(enum.Enum):
    """How a trial counts the room on a node."""

    BY_COUNT = enum.auto()
    EXACT = enum.auto()
    GIVEN_UP = enum.auto()  # there may always be room


class TrialNode(NamedTuple):
    """A node as a trial has come to see it."""

    node_type: NodeType
    load: Load  # of the jobs that are there
    seen: Load  # with the claims on top that the job would run beside


class Trial:
    """One question about one target. Call `begin` first."""

    def __init__(
        self, target: Target, ledger: Ledger, cluster: Cluster, matcher: Matcher, meter: WorkMeter
    ) -> None:
        self.target = target  # without the nodes that are closed
        self._eligible, self._counter = target.ranks, target.counter()
        self._cluster, self._matcher, self._meter = cluster, matcher, meter
        self._view = View(ledger.view.index)
        self._index = ledger.view.index
        self._loads: dict[Shard, BlockLoads] = {}  # of the nodes on which jobs have come or gone
        self._unshown: dict[Shard, Positions] = {}  # changed since the view was last used
        self._layers: list[NodeLoads] = []  # the claims of `beside`
        self._pools = dict(ledger.pools_in_use)
        self.beside: list[Promise] = []  # whose claims the job keeps clear of
        self.tally = Tally.BY_COUNT
        self._rooms: counting.Rooms = Counter()
        self._room = 0  # their total
        self._network: NetworkTally
        self._fewest = 1  # an exact tally counts a node with room for fewer pieces as full
        self._exact_rooms = 0  # how many nodes have been solved for it

    def begin(self) -> Steps[None]:
        """Count the room that there is."""
        if self.tally is Tally.EXACT:
            self.tally = Tally.BY_COUNT
        self._set_rooms((yield from self._matcher.rooms(self._view, self.target)))
        self._network = NetworkTally(self._cluster.fabric, self.target, self._meter)
        yield from self._network.begin(self._view)

    def close(self, ranks: RankSet) -> Steps[None]:
        """Leave these nodes out, and no others."""
        before, after = self.target.ranks, self._eligible - ranks
        self.target = self.target._replace(ranks=after)
        if (
            self.tally is not Tally.BY_COUNT
            or self._network.counts
            or len(before - after | after - before) > _FEW_NODES
        ):
            yield from self._show()
            yield from self.begin()
            return
        for changed, sign in ((before - after, -1), (after - before, 1)):
            for shard, nodes in self._index.parts_of(changed):
                for same, load in self.seen(shard, nodes & shard.up):
                    room = self._counter.on_node(shard.node_type, load)
                    self._count(sign * idset.count(same), 0, room)
                    if self._meter.spend(4):
                        yield

    def count_exactly(self, fewest: int) -> Steps[None]:
        """Make the tally exact. The job must have just failed to fit."""
        self.tally, self._fewest = Tally.EXACT, fewest
        if fewest == self.target.request.needed:  # any node with room would have served
            self._set_rooms(Counter())
        else:
            self._set_rooms((yield from self._matcher.exact_rooms(self._view, self.target, fewest)))

    def _set_rooms(self, rooms: counting.Rooms) -> None:
        self._rooms, self._room = rooms, counting.total(rooms)

    def node(self, rank: int) -> TrialNode | None:
        """A node as the trial sees it, unless the job cannot use it."""
        node = self._index.find(rank) if rank in self._eligible else None
        node_type = node and node.up and self._cluster.usable.of_rank[rank]
        if not (node and node_type):
            return None
        [(_, load)] = groups = self._by_load(node.shard, 1 << node.position)
        return TrialNode(node_type, load, under_all(self._layers, node.shard.block, groups)[0][1])

    @property
    def changed(self) -> RankSet:
        """The nodes on which jobs have come or gone, or that are claimed."""
        moved = RankSet.from_blocks(
            [(it.block, loads.members) for it, loads in self._loads.items()]
        )
        return RankSet.union([moved, *[layer.ranks for layer in self._layers]])

    def usable(self, block: int, nodes: Positions) -> list[tuple[Shard, Positions]]:
        """Those of some nodes that the job can use, by shard."""
        nodes &= self._eligible.blocks.get(block, 0)
        return [(it, some) for it in self._index.shards_in(block) if (some := nodes & it.up)]

    def _by_load(self, shard: Shard, nodes: Positions) -> list[Group]:
        loads = self._loads.get(shard)
        moved = nodes & loads.members if loads else 0
        if not (loads and moved):
            return shard.by_load(nodes)
        groups = loads.by_load(moved)
        return groups if moved == nodes else groups + shard.by_load(nodes ^ moved)

    def seen(self, shard: Shard, nodes: Positions) -> list[Group]:
        """Some usable nodes, by their loads with the claims on top."""
        return under_all(self._layers, shard.block, self._by_load(shard, nodes))

    def remove(self, job: RunningJob) -> Steps[None]:
        """Take a running job away."""
        return self._move(job.holdings, subtract, job.pools, -1)

    def restore(self, job: RunningJob) -> Steps[None]:
        """Put a job back, or add one that is yet to start."""
        return self._move(job.holdings, add, job.pools, 1)

    def vacate(self, holdings: list[Holding]) -> Steps[None]:
        """Take all jobs off the nodes of some holdings. What they have of pools stays taken."""
        return self._move(holdings, lambda *_: IDLE, (), 0)

    def _move(
        self,
        holdings: list[Holding],
        how: Callable[[Load, Load], Load],
        pools: PoolAmounts,
        sign: int,
    ) -> Steps[None]:
        for kind, amount in pools:
            self._pools[kind] = self._pools.get(kind, 0) + sign * amount
        for block, positions, grant in holdings:
            for shard, nodes in self.usable(block, positions):
                loads = self._loads.get(shard) or self._loads.setdefault(shard, BlockLoads())
                for same, old in self._by_load(shard, nodes):
                    new = how(old, grant)
                    loads.put(same, new)
                    if not self._layers:
                        yield from self._update(shard, same, old, new)
                        continue
                    for some, claim in under_all(self._layers, block, [(same, IDLE)]):
                        yield from self._update(shard, some, peak(old, claim), peak(new, claim))
            if self._meter.spend(1):
                yield

    def keep_clear_of(self, promise: Promise, keeps_clear: bool = True) -> Steps[None]:
        """Have the job leave a promise's claims alone, or no longer."""
        if not keeps_clear:
            self.beside.remove(promise)
        others = [layer for it in self.beside for layer in it.layers]
        for block, positions in promise.reach.blocks.items():
            for shard, nodes in self.usable(block, positions):
                for group in under_all(others, block, self._by_load(shard, nodes)):
                    for same, claimed in under_all(promise.layers, block, [group]):
                        pair = (group[1], claimed) if keeps_clear else (claimed, group[1])
                        yield from self._update(shard, same, *pair)
                self._meter.spend(len(others) // 4)
        if keeps_clear:
            self.beside.append(promise)
        self._layers = [*others, *promise.layers] if keeps_clear else others

    def _update(self, shard: Shard, nodes: Positions, old: Load, new: Load) -> Steps[None]:
        """Follow a change in what the job sees of some like nodes."""
        if self._meter.spend(6 + len(self._layers) // 4):
            yield
        if new == old:
            return
        self._unshown[shard] = self._unshown.get(shard, 0) | nodes
        if self.target.ranks is not self._eligible:
            nodes &= self.target.ranks.in_block(shard.block)
        base, counter = shard.node_type, self._counter
        if not nodes:
            return
        before, after = counter.on_node(base, old), counter.on_node(base, new)
        if before != after and self._network.counts:
            for rank in ranks_at(shard.block, nodes):
                self._network.add(rank, after - before)
            self._meter.spend(idset.count(nodes))
        if self.tally is not Tally.EXACT:
            if before != after:
                self._count(idset.count(nodes), before, after)
        elif max(before, after) >= self._fewest:
            exact_room, target = self._matcher.exact_room, self.target
            for kind, some in self._index.types_of(
                shard, nodes, target.request.shape.sees_equipment
            ):
                before = yield from exact_room(kind, old, target, self._fewest)
                after = yield from exact_room(kind, new, target, self._fewest)
                self._count(idset.count(some), before, after)
                self._exact_rooms += 1
            if self._exact_rooms > _MAX_EXACT_ROOMS:
                self.tally = Tally.GIVEN_UP

    def _count(self, nodes: int, before: int, after: int) -> None:
        self._rooms[before] -= nodes
        self._rooms[after] += nodes
        self._room += nodes * (after - before)

    def pool_in_use(self, kind: str) -> int:
        """How much of a pool the job finds taken or claimed."""
        return pool_in_use(kind, self._pools, self.beside)

    def free_pools(self) -> dict[str, int]:
        """What is left of the pools that the job draws on."""
        totals = self._cluster.catalog.pools
        return {
            kind: totals[kind] - self.pool_in_use(kind) for kind, _ in self.target.request.pools
        }

    @property
    def lacking(self) -> int:
        """How many more pieces the job would need room for by count; 0 unless that is the tally."""
        return self.target.request.needed - self._room if self.tally is Tally.BY_COUNT else 0

    def may_fit(self) -> bool:
        """Whether the tally leaves any hope. It says yes whenever the matcher would."""
        request, most_nodes = self.target.request, self.target.most_nodes
        if self.tally is not Tally.GIVEN_UP:
            room = self._room
            if most_nodes and room >= request.needed:
                room = counting.on_roomiest(self._rooms, most_nodes)
            if room < request.needed:
                return False
        has_pools = not request.pools or request.within(self.free_pools()) is not None
        return has_pools and self._network.may_fit()

    def spare_idle_nodes(self) -> RankSet:
        """Nodes that are idle now, and that a job for whole nodes could do without.

        A promise leaves them unclaimed, so that a job of any length may start on them. Under a
        network it does not, since they may be what keeps the job under few switches.
        """
        request, cluster, parts = self.target.request, self._cluster, []
        spare = self._room - request.needed
        is_plain = request.nodes and request.shape.exclusive and not self.target.succession
        if spare <= 0 or cluster.fabric or not is_plain:
            return NO_RANKS
        for block, nodes in (self._index.idle_ranks() & self.target.ranks).blocks.items():
            if spare:
                parts.append((block, cluster.repairs.riskiest(block, nodes, spare)))
                spare -= idset.count(parts[-1][1])
        return RankSet.from_blocks(parts)

    def fits(self) -> Steps[bool]:
        """Whether the job could start."""
        if not self.may_fit():
            return False
        yield from self._show()
        return bool((yield from self._matcher.fits(self._view, self.target)))

    def place(self, target: Target) -> Steps[Placement | None]:
        """Where the job would start. The target may ask for more of a count range."""
        request = target.request.within(self.free_pools())
        if request is None:
            return None
        yield from self._show()
        return (yield from self._matcher.place(self._view, target._replace(request=request)))

    def _show(self) -> Steps[None]:
        shown: Shown = {}
        for shard, nodes in self._unshown.items():
            for same, load in self.seen(shard, nodes):
                key = (shard, load if self._counter.on_node(shard.node_type, load) else None)
                shown[key] = shown.get(key, 0) | same
                if self._meter.spend(4):
                    yield
        self._unshown = {}
        yield from self._view.show(shown, self._meter)
