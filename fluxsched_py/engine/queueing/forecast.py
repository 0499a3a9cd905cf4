"""Reservations: the specific resources that a blocked job will get, and when.

Running jobs are ended one at a time, in the order of their limits, until the real matcher
places the job. Jobs without a limit end last, oldest first, so even behind them a job holds
particular cores and cannot be starved. A running count of room keeps the matcher from being
asked before it could succeed.

A later job may start if it ends before the reservation begins, or fits beside its *claims*.
"""

from __future__ import annotations

import heapq
import math
from collections.abc import Iterable, Sequence

from fluxsched_py.engine.matching import matcher as match
from fluxsched_py.engine.matching.picker import Picker
from fluxsched_py.engine.model.load import IDLE, Load, add, combine, peak, subtract
from fluxsched_py.engine.model.request import Request
from fluxsched_py.engine.node.cache import PlacerCache
from fluxsched_py.engine.node.placer import NodePlacer
from fluxsched_py.engine.queueing.queue import Job
from fluxsched_py.engine.state.cluster import Cluster
from fluxsched_py.engine.state.index import BLOCK, BLOCK_BITS, Ranks, Shard, View, overlap
from fluxsched_py.engine.state.ledger import Holding, Ledger, Moment, RunningJob
from rlite import idset
from rlite.idset import count

_AFTER_ALL_JOBS = 1 << 64
_FEW_NODES = 64


class Reservation:
    """A blocked job's hold on the future. It has no claims if no start could be found."""

    def __init__(self, job: Job, earlier: tuple[Reservation, ...]) -> None:
        self.job, self.earlier, self.reach = job, earlier, job.group.verdict.reach
        self.moment: Moment = (math.inf, -1)  # that of the last job that must end first
        # By rank: its own cores and GPUs, and all that is then in use of its other resources.
        self.claims: dict[int, Load] = {}
        self.pools: dict[str, int] = {}
        self.ranks: Ranks = {}
        self.stale = False

    @property
    def start(self) -> float:
        """When the job is to start; infinite behind jobs that have no limit."""
        return self.moment[0]

    def hindered_by(self, start: float, end: float) -> bool:
        """Whether a job that runs over this time must keep clear of the claims."""
        mine = self.moment[0]
        until = mine + self.job.duration
        return (end > mine or end == math.inf) and (start < until or until == math.inf)

    def concerns(self, reach: Ranks | None, request: Request) -> bool:
        """Whether a job could use anything that is claimed."""
        return overlap(self.ranks, reach) or any([kind in self.pools for kind, _ in request.pools])

    def make_room_for(self, job: RunningJob) -> None:
        """Count a job that starts now and will still run when the reservation begins."""
        for kind, amount in job.pools:
            if kind in self.pools:
                self.pools[kind] += amount
        for rank, grant in job.grants.items():
            if grant.extras and rank in self.claims:
                claim = self.claims[rank]
                self.claims[rank] = claim._replace(extras=combine(claim.extras, grant.extras))


def claimed(load: Load, rank: int, reservations: Iterable[Reservation]) -> Load:
    """A node's load as a job must see it that has to keep clear of these reservations."""
    for reservation in reservations:
        if rank in reservation.claims:
            load = peak(load, reservation.claims[rank])
    return load


def show(
    view: View, loads: Iterable[tuple[int, Load]], reservations: Sequence[Reservation]
) -> None:
    """Make a view show these loads, with the claims on top."""
    alike: dict[tuple[Shard, Load], int] = {}
    for rank, load in loads:
        found = view.index.find(rank)
        if found:
            key = (found[0], claimed(load, rank, reservations))
            alike[key] = alike.get(key, 0) | 1 << (rank & BLOCK - 1)
    for (shard, load), nodes in alike.items():
        view.replace(shard, nodes, load)


def present(cluster: Cluster, ranks: Iterable[int]) -> dict[int, Load]:
    """The loads of these ranks now."""
    return {rank: found[1] for rank in ranks if (found := cluster.index.find(rank))}


def view_beside(cluster: Cluster, reservations: Sequence[Reservation]) -> View:
    """The cluster as it is now, less what is claimed."""
    view = View(cluster.index)
    ranks = {rank for reservation in reservations for rank in reservation.claims}
    show(view, present(cluster, ranks).items(), reservations)
    return view


def short_pool(
    request: Request, cluster: Cluster, used: dict[str, int], reservations: Sequence[Reservation]
) -> str | None:
    """A pool of which too little is left, if there is one."""
    for kind, amount in request.pools:
        busy = max([used.get(kind, 0)] + [r.pools.get(kind, 0) for r in reservations])
        if busy + amount > cluster.catalog.pools.get(kind, 0):
            return kind
    return None


class _Node:
    """A node as the forecast sees it: its load by then, and how much of the job it could take."""

    __slots__ = ("load", "placer", "room")

    def __init__(self, placer: NodePlacer, load: Load) -> None:
        self.placer, self.load, self.room = placer, load, 0


class Forecast:
    """Runs the cluster forward in time for one job."""

    def __init__(self, job: Job, cluster: Cluster, ledger: Ledger, placers: PlacerCache) -> None:
        self.job, self.cluster, self.ledger, self.placers = job, cluster, ledger, placers
        assert job.group.verdict.request
        self.request, self.piece = job.group.verdict.request, job.group.verdict.request.piece
        # For a picky job, room by count is necessary but not sufficient.
        self.picky = bool(cluster.config.cores_per_gpu) or self.piece.bare() != self.piece._replace(
            networked=False, tasks=0, binds_gpus=False
        )
        self._placers: dict[Shard, NodePlacer | None] = {}
        self.steps = 0

    def _node(self, rank: int) -> _Node | None:
        """The fit and present load of a rank that the job could use."""
        found = self.cluster.index.find(rank)
        if found is None:
            return None
        (shard, load), reach = found, self.job.group.verdict.reach
        usable = shard.up if reach is None else shard.up & reach.get(shard.block, 0)
        if shard not in self._placers:
            placer = self.placers.get(shard.node_type, self.piece)
            self._placers[shard] = placer if placer.ideal else None
        known = self._placers[shard]
        return _Node(known, load) if known and usable >> (rank & BLOCK - 1) & 1 else None

    def _room(self, placer: NodePlacer, load: Load) -> int:
        """At most how much of the job a node with this load could take."""
        if not placer.has_room(load):
            return 0
        node_type = placer.node_type
        if self.picky and not placer.choose(load, node_type.counts(load)):
            return 0
        if self.request.nodes:
            return 1
        room = count(node_type.cores & ~load[0]) // placer.need_cores
        return (
            min(room, count(node_type.free_gpus(load)) // placer.need_gpus)
            if placer.need_gpus
            else room
        )

    def helped_by(self, freed: Sequence[Holding], reservation: Reservation) -> bool:
        """Whether the early end of a job might let the reservation begin sooner."""
        if (
            self.picky
            or reservation.earlier
            or sum([count(h.positions) for h in freed]) > _FEW_NODES
        ):
            return any(overlap({h.block: h.positions}, reservation.reach) for h in freed)
        for holding in freed:
            for rank in holding.ranks:
                node = self._node(rank)
                if node:
                    load = IDLE
                    for other in self.ledger.on_rank.get(rank, ()):
                        if other.moment >= reservation.moment:
                            load = add(load, other.grants[rank])
                    if self._room(node.placer, load) > self._room(
                        node.placer, add(load, holding.grant)
                    ):
                        return True
        return False

    def _moments(self, earlier: Sequence[Reservation]) -> Iterable[Moment]:
        ledger, reach = self.ledger, self.job.group.verdict.reach
        moments = ledger.timeline
        if (
            reach is not None
            and not self.request.pools
            and sum(map(count, reach.values())) <= _FEW_NODES
        ):
            ranks = [r for b, nodes in reach.items() for r in idset.members(nodes, b << BLOCK_BITS)]
            moments = sorted({job.moment for rank in ranks for job in ledger.on_rank.get(rank, ())})
        ends = sorted((r.start + r.job.duration, _AFTER_ALL_JOBS) for r in earlier)
        return heapq.merge(moments, ends) if ends else moments

    def reserve(self, earlier: tuple[Reservation, ...], now: float) -> Reservation:
        """The first moment at which the job fits beside the earlier reservations."""
        request, jobs, room = self.request, self.ledger.jobs, self._room
        reservation = Reservation(self.job, earlier)
        nodes: dict[int, _Node | None] = {}
        pools = dict(self.ledger.pools)
        beside: list[Reservation] | None = None
        short = 0
        for moment in self._moments(earlier):
            if earlier or beside is None:
                time = max(now, moment[0])
                overlapping = [r for r in earlier if r.hindered_by(time, time + self.job.duration)]
                if overlapping != beside:
                    beside = overlapping
                    for rank, node in nodes.items():
                        if node:
                            node.room = room(node.placer, claimed(node.load, rank, beside))
                    short = self._short(self._picker(nodes, beside))
            ended = jobs.get(moment[1])
            for rank, grant in ended.grants.items() if ended else ():
                self.steps += 1
                if rank in nodes:
                    node = nodes[rank]
                elif node := nodes.setdefault(rank, self._node(rank)):
                    node.room = room(node.placer, claimed(node.load, rank, beside))
                if node:
                    load = node.load = subtract(node.load, grant)
                    # A picky job's room is only a bound, so its growth proves nothing.
                    short += 0 if self.picky and not request.nodes else node.room
                    node.room = room(node.placer, claimed(load, rank, beside) if beside else load)
                    short -= node.room
            for kind, amount in ended.pools if ended else ():
                pools[kind] -= amount
            if short > 0 or short_pool(request, self.cluster, pools, beside):
                continue
            picker = self._picker(nodes, beside)
            placement = match.match(picker, request.least(), self.job.group.verdict.most_nodes)
            if placement:
                reservation.moment = moment
                future = {rank: node.load for rank, node in nodes.items() if node}
                self._claim(reservation, placement, future, beside)
                for kind, amount in request.pools:
                    busy = max([pools.get(kind, 0)] + [r.pools.get(kind, 0) for r in beside])
                    reservation.pools[kind] = busy + amount
                break
            short = max(1, self._short(picker))
        return reservation

    def _picker(self, nodes: dict[int, _Node | None], beside: Sequence[Reservation]) -> Picker:
        view = self.cluster.view
        if nodes or beside:
            view = View(self.cluster.index)
            loads = present(self.cluster, {rank for r in beside for rank in r.claims})
            loads.update({r: n.load for r, n in nodes.items() if n and (n.room or r in loads)})
            show(view, loads.items(), beside)
            self.steps += 4 * len(loads)
        pack = self.cluster.config.node_order == "pack"
        return Picker(view, self.job.group.verdict.allowed, self.placers, pack)

    def _short(self, picker: Picker) -> int:
        return self.request.needed - match.capacity(picker, self.request, not self.picky)

    def _claim(
        self,
        reservation: Reservation,
        placement: match.Placement,
        future: dict[int, Load],
        beside: Sequence[Reservation],
    ) -> None:
        for part in placement.parts:
            grant = part.allocation.grant
            reservation.ranks[part.block] = reservation.ranks.get(part.block, 0) | part.positions
            reservation.claims.update(dict.fromkeys(part.ranks, grant))
            keys = {key for key, _ in grant.extras}
            for rank, load in present(self.cluster, part.ranks if keys else ()).items():
                others = claimed(future.get(rank, load), rank, beside).extras
                total = combine(frozenset(e for e in others if e[0] in keys), grant.extras)
                reservation.claims[rank] = grant._replace(extras=total)
