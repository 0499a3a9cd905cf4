"""The cluster as one regular job would find it if some ripe standby jobs were gone."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Collection, Iterable

from fluxsched_py.engine.backfill.promise import Promise, load_with_claims, pool_in_use
from fluxsched_py.engine.matching import counting
from fluxsched_py.engine.matching.placement import Placement
from fluxsched_py.engine.matching.target import Target
from fluxsched_py.engine.model.load import Load, add, subtract
from fluxsched_py.engine.model.node_type import NodeType
from fluxsched_py.engine.model.ranks import RankSet
from fluxsched_py.engine.situation import Situation
from fluxsched_py.engine.state.index import Node
from fluxsched_py.engine.state.ledger import RunningJob
from fluxsched_py.engine.state.view import View
from fluxsched_py.steps import Steps


class _Changed:
    """A node that it sees otherwise than the ledger does."""

    __slots__ = ("load", "node", "node_type", "room")

    def __init__(self, node: Node, node_type: NodeType, load: Load, room: int) -> None:
        self.node, self.node_type = node, node_type
        self.load = load  # of the firm jobs, and the ripe ones that stay
        self.room = room  # by count, as it is tallied


class WhatIf:
    """It changes nothing but itself. At first only the jobs that are leaving anyway are gone."""

    def __init__(
        self,
        situation: Situation,
        target: Target,
        claimants: tuple[Promise, ...],
        leaving: Collection[RunningJob],
    ) -> None:
        self._situation, self._target, self._claimants = situation, target, claimants
        self._leaving = dict.fromkeys(leaving)
        ripe = situation.occupancy.ripe
        self.firm_leaving = {job for job in leaving if job.id not in ripe}
        self._counter, self._meter = target.counter(), situation.meter
        self._view = View(situation.cluster.index)
        self._changed: dict[int, _Changed | None] = {}  # None if the job cannot use it
        self._unshown: set[int] = set()  # changed since the view was last used
        self._room = 0  # by count, on all nodes
        self._pools: Counter[str] = Counter()
        self.ended: set[RunningJob] = set()

    def begin(self) -> Steps[None]:
        """Count what is free before any job is ended."""
        situation, target = self._situation, self._target
        rooms = yield from situation.matcher.rooms(situation.cluster.view, target)
        self._room = counting.total(rooms)
        claimed = RankSet.union([situation.takeovers.ranks, *[r.ranks for r in self._claimants]])
        for rank in itertools.chain(claimed & target.ranks, *[j.grants for j in self._leaving]):
            yield from self._change(rank, None)
        if target.request.pools:
            self._pools.update(situation.ledger.pools_in_use)
            for job in self._leaving:
                self._pools.subtract(dict(job.pools))
            for takeover in situation.takeovers.by_job.values():
                self._pools.update(dict(takeover.placement.pools))

    def stays(self, job: RunningJob) -> bool:
        """Whether a job is ripe, and goes only if it is ended."""
        return job.id in self._situation.occupancy.ripe and job not in self._leaving

    def staying(self, rank: int) -> list[RunningJob]:
        """Those on one node."""
        return list(filter(self.stays, self._situation.ledger.on_rank.get(rank, ())))

    def seen(self, rank: int, staying: Iterable[RunningJob]) -> Load:
        """A node's load for the job, were only these ripe jobs on it."""
        return load_with_claims(self._with(rank, staying), rank, self._claimants)

    def _with(self, rank: int, staying: Iterable[RunningJob]) -> Load:
        firm = self._situation.occupancy.firm.view.index.find(rank)
        assert firm
        load = firm.load
        for job in self._situation.ledger.on_rank.get(rank, ()) if self.firm_leaving else ():
            if job in self.firm_leaving:
                load = subtract(load, job.grants[rank])
        for job in staying:
            load = add(load, job.grants[rank])
        return load

    def without_ripe_jobs(self) -> Steps[View]:
        """The cluster as the job would find it if all jobs were gone that can be."""
        index = self._situation.occupancy.firm.view.index
        nodes = ((index.find(rank), rank) for rank, changed in self._changed.items() if changed)
        view = View(index)
        yield from view.overlay(((it, self.seen(r, ())) for it, r in nodes if it), self._meter)
        return view

    def room_now(self, rank: int) -> int:
        """On one node that the job can use, by count."""
        changed, cluster = self._changed.get(rank), self._situation.cluster
        if changed:
            return changed.room
        node, node_type = cluster.index.find(rank), cluster.usable.of_rank[rank]
        assert node and node_type
        return self._counter.on_node(node_type, node.load)

    def end_only(self, jobs: Iterable[RunningJob]) -> Steps[None]:
        """Let just these be ended."""
        for job in sorted(self.ended.symmetric_difference(jobs), key=lambda job: job.id):
            yield from self.toggle(job)

    def toggle(self, job: RunningJob) -> Steps[None]:
        """End a job, or bring it back."""
        self.ended ^= {job}
        for kind, amount in job.pools:
            self._pools[kind] += -amount if job in self.ended else amount
        for rank in job.grants:
            yield from self._change(rank, job)

    def _change(self, rank: int, job: RunningJob | None) -> Steps[None]:
        if rank not in self._changed:
            cluster, self._changed[rank] = self._situation.cluster, None
            node = cluster.index.find(rank) if rank in self._target.ranks else None
            node_type = node and node.up and cluster.usable.of_rank[rank]
            if node and node_type:
                staying = self.staying(rank)
                room = self._counter.on_node(node_type, node.load)
                self._changed[rank] = _Changed(node, node_type, self._with(rank, staying), room)
                self._meter.spend(3 * len(staying))
        changed = self._changed[rank]
        if changed:
            if job:
                how = subtract if job in self.ended else add
                changed.load = how(changed.load, job.grants[rank])
            seen = load_with_claims(changed.load, rank, self._claimants)
            room, changed.room = changed.room, self._counter.on_node(changed.node_type, seen)
            self._room += changed.room - room
            self._unshown.add(rank)
        if self._meter.spend(6):
            yield

    def free_pools(self) -> dict[str, int]:
        """What is left of the pools that the job draws on."""
        totals = self._situation.cluster.catalog.pools
        return {
            kind: totals[kind] - pool_in_use(kind, self._pools, self._claimants)
            for kind, _ in self._target.request.pools
        }

    def _may_fit(self) -> bool:
        request = self._target.request
        return self._room >= request.needed and request.within(self.free_pools()) is not None

    def fits(self) -> Steps[bool]:
        """Whether the job could start. The matcher is asked only if there is room by count."""
        if not self._may_fit():
            return False
        yield from self._show()
        return bool((yield from self._situation.matcher.fits(self._view, self._target)))

    def place(self, target: Target) -> Steps[Placement | None]:
        """Where it would start. The target may ask for more of a count range."""
        request = target.request.within(self.free_pools())
        if request is None:
            return None
        yield from self._show()
        return (
            yield from self._situation.matcher.place(self._view, target._replace(request=request))
        )

    def _show(self) -> Steps[None]:
        changed = ((rank, self._changed[rank]) for rank in sorted(self._unshown))
        loads = (
            (it.node, load_with_claims(it.load, rank, self._claimants) if it.room else None)
            for rank, it in changed
            if it
        )
        yield from self._view.overlay(loads, self._meter)
        self._unshown.clear()
