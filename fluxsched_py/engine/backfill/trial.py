"""Try out how one job would fare if other jobs came or went. A trial changes nothing but itself.

It keeps the loads of the nodes that differ from a ledger's, and shows them to the matcher only when
that is asked. A tally of each node's room keeps the matcher from being asked before it could
succeed. The tally is by count at first, and can be made exact, at the price of solving each node.
"""

from __future__ import annotations

import enum
from collections import Counter

from fluxsched_py.engine.backfill.promise import Promise, load_with_claims, pool_in_use
from fluxsched_py.engine.matching import counting
from fluxsched_py.engine.matching.matcher import Matcher
from fluxsched_py.engine.matching.network.tally import NetworkTally
from fluxsched_py.engine.matching.placement import Placement
from fluxsched_py.engine.matching.target import Target
from fluxsched_py.engine.model.load import add, subtract
from fluxsched_py.engine.model.node_type import NodeType
from fluxsched_py.engine.model.ranks import NO_RANKS, RankSet
from fluxsched_py.engine.model.work import WorkMeter
from fluxsched_py.engine.state.cluster import Cluster
from fluxsched_py.engine.state.index import Node
from fluxsched_py.engine.state.ledger import Ledger, RunningJob
from fluxsched_py.engine.state.view import View
from fluxsched_py.steps import Steps
from rlite import idset

_MAX_EXACT_ROOMS = 4096


class Tally(enum.Enum):
    """How a trial counts the room on a node."""

    BY_COUNT = enum.auto()
    EXACT = enum.auto()
    GIVEN_UP = enum.auto()  # there may always be room


class TrialNode:
    """A node as a trial has come to see it."""

    __slots__ = ("claimants", "load", "node", "node_type", "seen")

    def __init__(self, node: Node, node_type: NodeType) -> None:
        self.node, self.node_type = node, node_type
        self.load = node.load  # of the jobs that are there
        self.claimants: list[Promise] = []  # that the job would run beside
        self.seen = node.load  # with their claims on top


class Trial:
    """One question about one target. Call `begin` first."""

    def __init__(
        self, target: Target, ledger: Ledger, cluster: Cluster, matcher: Matcher, meter: WorkMeter
    ) -> None:
        self.target = target  # without the nodes that are closed
        self._eligible, self._counter = target.ranks, target.counter()
        self._cluster, self._matcher, self._meter = cluster, matcher, meter
        self._view = View(ledger.view.index)
        self.nodes: dict[int, TrialNode | None] = {}  # by rank; None if the job cannot use it
        self._unshown: dict[int, TrialNode] = {}  # changed since the view was last used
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
        self.target = self.target._replace(ranks=self._eligible - ranks)
        yield from self._show()
        yield from self.begin()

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
        if rank not in self.nodes:
            node = self._view.index.find(rank) if rank in self._eligible else None
            node_type = node and node.up and self._cluster.usable.of_rank[rank]
            self.nodes[rank] = TrialNode(node, node_type) if node and node_type else None
        return self.nodes[rank]

    def remove(self, job: RunningJob) -> Steps[None]:
        """Take a running job away."""
        return self._move(job, -1)

    def restore(self, job: RunningJob) -> Steps[None]:
        """Put a job back, or add one that is yet to start."""
        return self._move(job, 1)

    def _move(self, job: RunningJob, sign: int) -> Steps[None]:
        for kind, amount in job.pools:
            self._pools[kind] = self._pools.get(kind, 0) + sign * amount
        change = add if sign > 0 else subtract
        for rank, grant in job.grants.items():
            node = self.node(rank)
            if node:
                node.load = change(node.load, grant)
                yield from self._update(rank, node)
            elif self._meter.spend(1):
                yield

    def keep_clear_of(self, promise: Promise, keeps_clear: bool = True) -> Steps[None]:
        """Have the job leave a promise's claims alone, or no longer."""
        change = list.append if keeps_clear else list.remove
        change(self.beside, promise)
        for rank in {**promise.claims, **promise.kept}:
            node = self.node(rank)
            if node:
                change(node.claimants, promise)
                yield from self._update(rank, node)

    def _update(self, rank: int, node: TrialNode) -> Steps[None]:
        old, new = node.seen, load_with_claims(node.load, rank, node.claimants)
        if self._meter.spend(5):
            yield
        if new == old:
            return
        node.seen, self._unshown[rank] = new, node
        if self.target.ranks is not self._eligible and rank not in self.target.ranks:
            return
        node_type, counter = node.node_type, self._counter
        before, after = counter.on_node(node_type, old), counter.on_node(node_type, new)
        self._network.add(rank, after - before)
        if self.tally is Tally.EXACT:
            if max(before, after) < self._fewest:
                return
            before = yield from self._matcher.exact_room(node_type, old, self.target, self._fewest)
            after = yield from self._matcher.exact_room(node_type, new, self.target, self._fewest)
            self._exact_rooms += 1
            if self._exact_rooms > _MAX_EXACT_ROOMS:
                self.tally = Tally.GIVEN_UP
        self._rooms[before] -= 1
        self._rooms[after] += 1
        self._room += after - before

    def pool_in_use(self, kind: str) -> int:
        """How much of a pool the job finds taken or claimed."""
        return pool_in_use(kind, self._pools, self.beside)

    def free_pools(self) -> dict[str, int]:
        """What is left of the pools that the job draws on."""
        totals = self._cluster.catalog.pools
        return {
            kind: totals[kind] - self.pool_in_use(kind) for kind, _ in self.target.request.pools
        }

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
        for block, nodes in (self._view.index.idle_ranks() & self.target.ranks).blocks.items():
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
        counter = self._counter
        loads = (
            (it.node, it.seen if counter.on_node(it.node_type, it.seen) else None)
            for it in self._unshown.values()
        )
        yield from self._view.overlay(loads, self._meter)
        self._unshown = {}
