"""Choose the standby jobs to end for a regular job, so that the least work is lost.

A job's work is its size in nodes times its run time. Two quick choices are compared: the nodes
that are cheapest to clear, in each domain that the job may lie in; and the cheapest jobs anywhere.
A search among the cheapest few jobs then improves on the better, and is exact if there are no
others. The matcher confirms every choice, and that none of its jobs can be spared.
"""

from __future__ import annotations

import heapq
import math
from collections.abc import Container, Iterable
from typing import NamedTuple

from fluxsched_py.engine.backfill.book import Obstacles
from fluxsched_py.engine.backfill.promise import load_with_claims
from fluxsched_py.engine.backfill.takeovers import VictimChoice
from fluxsched_py.engine.backfill.trial import Trial
from fluxsched_py.engine.matching.network.limits import Limits
from fluxsched_py.engine.matching.placement import Placement
from fluxsched_py.engine.model.load import Load, add, collide, subtract
from fluxsched_py.engine.model.node_loads import ranks_held
from fluxsched_py.engine.model.ranks import RankSet, ranks_at
from fluxsched_py.engine.pending.jobs import PendingJob
from fluxsched_py.engine.serving import subsets
from fluxsched_py.engine.situation import Situation
from fluxsched_py.engine.state.fabric import Branch
from fluxsched_py.engine.state.ledger import RunningJob
from fluxsched_py.engine.state.view import View
from fluxsched_py.steps import Steps

EXACT_UP_TO = 16  # jobs that could be of use
_TRIES_IF_EXACT = 8192
_TRIES = 256
_THOROUGH_WORK = 60_000  # on the meter; after so much, each further node gets one quick look
_LEAST_RUN_TIME = 1.0  # seconds; so that of jobs that have just started, the fewest are ended

Victims = tuple[RunningJob, ...]


class _Offer(NamedTuple):
    """The cheapest way to make all the room on a node that can be made."""

    price: float  # for each piece. A job's work is spread over the nodes that it could yield
    ids: tuple[int, ...]  # of the victims, so that one job's nodes come together
    rank: int
    pieces: int
    victims: Victims


class _Area:
    """The offers so far in a part of the network that could hold the whole job."""

    def __init__(self) -> None:
        self.offers: list[_Offer] = []
        self.pieces = 0
        self.failed_with = 0  # so many of the offers
        self.settled = False


def work_lost(job: RunningJob, situation: Situation, now: float) -> float:
    """The node-seconds that would be lost if a ripe job were ended."""
    return situation.occupancy.ripe[job.id] * max(_LEAST_RUN_TIME, now - job.terms.started)


def choose(
    situation: Situation, job: PendingJob, obstacles: Obstacles, resumed: bool = False
) -> Steps[VictimChoice | None]:
    """How a regular job could start by preempting. It changes nothing.

    A job that ripe jobs alone cannot make room for waits, unless a takeover of it is `resumed`.
    """
    tier = situation.book_of(job).tier
    target = situation.book_of(job).target(job.feasible.least_target, obstacles, tier)
    if target is None:
        return None
    firm = yield from tier.beside(obstacles.keep_clear_of)
    if not (resumed or (yield from situation.matcher.fits(firm, target))):
        return None
    return (yield from _Choice(situation, job, obstacles, firm).make())


class _Choice:
    """One search for victims. `firm` shows the cluster with all ripe jobs gone."""

    def __init__(
        self, situation: Situation, job: PendingJob, obstacles: Obstacles, firm: View
    ) -> None:
        self._situation, self._feasible, self._firm = situation, job.feasible, firm
        self._matcher, self._meter, self._now = situation.matcher, situation.meter, situation.now
        least = job.feasible.least_target
        self._target = least._replace(ranks=least.ranks - obstacles.closed)
        self._claimants, self._is_patient = obstacles.keep_clear_of, not job.waited_in_vain
        self._work: dict[RunningJob, float] = {}  # of each job whose end could be of use
        self._weights: dict[int, float] = {}  # on the work of borrowers, by their groups' debts
        self._nodes: list[tuple[float, int]] = []  # a heap: a floor under each one's price
        self._offers: list[_Offer] = []  # a heap, of the nodes that have left the other
        self._thorough_until = self._meter.done + _THOROUGH_WORK
        self._best: Victims | None = None
        self._least = math.inf  # its work
        self._trial = Trial(
            self._target, situation.ledger, situation.cluster, self._matcher, self._meter
        )
        self._leaving: dict[RunningJob, None] = {}  # gone from the trial, and cost nothing
        self._ended: set[RunningJob] = set()  # gone from the trial as victims

    def make(self) -> Steps[VictimChoice | None]:
        trial, leaving = self._trial, (yield from self._find_leaving())
        yield from self._begin_trial(leaving)
        if not (yield from trial.fits()):
            if any([job.id not in self._situation.occupancy.ripe for job in leaving]):
                self._firm = yield from self._without_ripe_jobs()
            yield from self._search()
            if self._best is None:
                return None
            yield from self._end_only(self._best)
        placement = yield from trial.place(self._feasible.target._replace(ranks=self._target.ranks))
        if placement is None:
            return None
        grants = {rank: part.allocation.grant for part in placement.parts for rank in part.ranks}
        pools, in_the_way = dict(placement.pools), []
        for job in leaving:
            shared = job.grants.keys() & grants.keys()
            if any(kind in pools for kind, _ in job.pools) or any(
                collide(job.grants[rank], grants[rank]) for rank in shared
            ):
                in_the_way.append(job)
            if self._meter.spend(3 + len(shared)):
                yield
        return VictimChoice(placement, list(self._best or ()), in_the_way)

    def _begin_trial(self, leaving: list[RunningJob]) -> Steps[None]:
        """Let the trial show the cluster as it will be after the grace time, with no victim."""
        trial, situation, self._leaving = self._trial, self._situation, dict.fromkeys(leaving)
        yield from trial.begin()
        for job in leaving:
            yield from trial.remove(job)
        for jobid in situation.takeovers.by_job:
            yield from trial.restore(situation.occupancy.firm.jobs[jobid])
        for promise in self._claimants:
            yield from trial.keep_clear_of(promise)

    def _stays(self, job: RunningJob) -> bool:
        """Whether a job is ripe, and goes only if it is ended."""
        return job.id in self._situation.occupancy.ripe and job not in self._leaving

    def _staying(self, rank: int) -> list[RunningJob]:
        return list(filter(self._stays, self._situation.ledger.on_rank.get(rank, ())))

    def _load_without(self, rank: int, ended: Container[RunningJob]) -> Load:
        """A node's load for the job, were just these of its ripe jobs ended."""
        node = self._trial.node(rank)
        assert node
        load = node.load
        for job in self._staying(rank):
            if (job in ended) != (job in self._ended):
                load = (subtract if job in ended else add)(load, job.grants[rank])
        return load_with_claims(load, rank, self._claimants)

    def _without_ripe_jobs(self) -> Steps[View]:
        """The firm tier's view, but without the firm jobs that are leaving."""
        index = self._situation.occupancy.firm.view.index
        nodes = ((index.find(rank), rank) for rank in self._trial.changed if self._trial.node(rank))
        loads = ((it, self._load_without(rank, self._staying(rank))) for it, rank in nodes if it)
        view = View(index)
        yield from view.overlay(loads, self._meter)
        return view

    def _toggle(self, job: RunningJob) -> Steps[None]:
        """End a job in the trial, or bring it back."""
        self._ended ^= {job}
        return self._trial.remove(job) if job in self._ended else self._trial.restore(job)

    def _end_only(self, jobs: Iterable[RunningJob]) -> Steps[None]:
        for job in sorted(self._ended.symmetric_difference(jobs), key=lambda job: job.id):
            yield from self._toggle(job)

    def _find_leaving(self) -> Steps[list[RunningJob]]:
        """The jobs that will be gone within the grace time in any case."""
        situation, found = self._situation, []
        grace = situation.cluster.config.preempt_grace
        soon = self._now + grace
        for time, jobid in situation.ledger.timeline if self._is_patient else ():
            if time > soon:
                break
            job = situation.ledger.jobs[jobid]
            if jobid not in situation.occupancy.ripe and self._now < job.due + grace:
                found.append(job)
            if self._meter.spend(1):
                yield
        for jobid in situation.occupancy.ripe:
            job = situation.ledger.jobs[jobid]
            if job.due <= soon or jobid in situation.takeovers.by_victim:
                found.append(job)
            if self._meter.spend(1):
                yield
        return found

    def _search(self) -> Steps[None]:
        request, situation = self._target.request, self._situation
        if situation.usage:
            yield from situation.gate.catch_up(self._now)
            self._weights = yield from situation.lending.weights(self._now)
        yield from self._survey()
        yield from self._by_nodes()
        if self._best is not None and request.needed == 1 and not request.pools:
            return
        if self._best is None or request.pools or not request.nodes:
            yield from self._by_jobs()
        useful = [job for job, work in self._work.items() if work < self._least]
        few = heapq.nsmallest(EXACT_UP_TO, useful, key=self._work.__getitem__)
        self._meter.spend(len(self._work) // 4)
        if (yield from self._suffices(few)):
            tries = _TRIES if len(few) < len(useful) else _TRIES_IF_EXACT
            costs = {job: self._work[job] for job in few}
            better = yield from subsets.cheapest(costs, self._suffices, tries, self._least)
            if better is not None:
                yield from self._consider(better)

    def _survey(self) -> Steps[None]:
        """Find the nodes that would have room, and the jobs on them or in the job's pools."""
        situation, counter = self._situation, self._target.counter()
        for shards in self._firm.families.values():
            for shard in shards:
                usable = self._firm.usable(shard, self._target.ranks)
                for room, nodes in counter.by_room(shard, usable, self._meter):
                    for rank in ranks_at(shard.block, nodes):
                        staying = self._staying(rank)
                        for job in staying:
                            self._work[job] = self._cost(job)
                        floor = 0.0
                        node = self._trial.node(rank)
                        if node and not counter.on_node(node.node_type, node.seen):
                            floor = min(map(self._price, staying), default=0.0) / room
                        heapq.heappush(self._nodes, (floor, rank))
                        if self._meter.spend(5 + 2 * len(staying)):
                            yield
        pools = dict(self._target.request.pools)
        for jobid in situation.occupancy.ripe if pools else ():
            job = situation.ledger.jobs[jobid]
            if any(kind in pools for kind, _ in job.pools) and self._stays(job):
                self._work[job] = self._cost(job)
            if self._meter.spend(2):
                yield

    def _cost(self, job: RunningJob) -> float:
        return work_lost(job, self._situation, self._now) * self._weights.get(job.id, 1)

    def _price(self, job: RunningJob) -> float:
        return self._work[job] / min(len(job.ranks), self._feasible.nodes)

    def _next_offer(self) -> Steps[_Offer | None]:
        """The cheapest offer that is left. A node is solved only once its floor is reached."""
        nodes, offers = self._nodes, self._offers
        while nodes and not (offers and offers[0].price <= nodes[0][0]):
            offer = yield from self._offer(heapq.heappop(nodes)[1])
            if offer:
                heapq.heappush(offers, offer)
        return heapq.heappop(offers) if offers else None

    def _offer(self, rank: int) -> Steps[_Offer | None]:
        target, matcher = self._target, self._matcher
        node_type, staying = self._situation.cluster.usable.of_rank[rank], self._staying(rank)
        assert node_type
        fewest, counter = self._feasible.fewest_on_a_node, target.counter()
        cleared = self._load_without(rank, staying)
        pieces = yield from matcher.exact_room(node_type, cleared, target, fewest)
        if not pieces:
            return None

        def suffices(ended: Victims) -> Steps[bool]:
            load = self._load_without(rank, ended)
            if self._meter.spend(5 + len(staying)):
                yield
            if counter.on_node(node_type, load) < pieces:
                return False
            return (yield from matcher.accepts(node_type, load, target.request, pieces))

        prices = {job: self._price(job) for job in staying}
        tries = _TRIES if self._meter.done < self._thorough_until else 0
        victims = yield from subsets.cheapest(prices, suffices, tries)
        assert victims is not None
        price = sum(map(prices.__getitem__, victims)) / pieces
        return _Offer(price, tuple(job.id for job in victims), rank, pieces, victims)

    def _by_nodes(self) -> Steps[None]:
        """Consider, in each area, the cheapest nodes on which the job fits."""
        fabric = self._situation.cluster.fabric
        areas: dict[Branch | None, _Area] = {}
        level = Limits.of(self._target, fabric).within if fabric else None
        while (offer := (yield from self._next_offer())) and offer.price < self._least:
            branch: Branch | None = None
            if level is not None:
                branch = fabric.leaves[fabric.leaf_of[offer.rank]]
                while branch.parent and branch.level > level:
                    branch = branch.parent
            area = areas.setdefault(branch, _Area())
            area.offers.append(offer)
            area.pieces += offer.pieces
            if len(area.offers) > area.failed_with * 9 // 8:
                yield from self._try_area(area)
            if area.settled and level is None:
                return
        for area in areas.values():
            if len(area.offers) > area.failed_with:
                yield from self._try_area(area)

    def _try_area(self, area: _Area) -> Steps[None]:
        if area.settled or area.pieces < self._target.request.needed:
            return
        offers = {offer.rank: offer for offer in area.offers}
        self._meter.spend(len(offers))
        target = self._target._replace(ranks=RankSet.of(offers))
        placement = yield from self._matcher.place(self._firm, target)
        if placement is None:
            area.failed_with = len(offers)
            return
        area.settled = True
        ranks = ranks_held(placement.holdings)
        yield from self._end_only(job for rank in ranks for job in offers[rank].victims)
        yield from self._end_for_pools()
        if (yield from self._trial.fits()):
            yield from self._consider(self._ended)

    def _end_for_pools(self) -> Steps[None]:
        for kind, amount in self._target.request.pools:
            holders = [job for job in self._work if kind in dict(job.pools)]
            for job in sorted(holders, key=lambda job: self._work[job] / dict(job.pools)[kind]):
                if self._trial.free_pools()[kind] < amount and job not in self._ended:
                    yield from self._toggle(job)
            if self._meter.spend(len(self._work)):
                yield

    def _by_jobs(self) -> Steps[None]:
        """End the cheapest jobs until it fits, and keep ended those that are where it goes."""
        jobs = sorted(self._work, key=self._work.__getitem__)
        jobs = [job for job in jobs if self._work[job] < self._least]
        yield from self._end_only(())
        for number, job in enumerate(jobs, 1):
            yield from self._toggle(job)
            # Among many jobs, the matcher is asked at ever longer strides.
            is_due = number == len(jobs) or not number % (1 + number // 64)
            if is_due and (yield from self._trial.fits()):
                placement = yield from self._trial.place(self._target)
                if placement:
                    yield from self._consider(_touched(placement, jobs[:number]))
                if self._best is None:
                    yield from self._consider(jobs[:number])
                return

    def _suffices(self, victims: Iterable[RunningJob]) -> Steps[bool]:
        yield from self._end_only(victims)
        return (yield from self._trial.fits())

    def _consider(self, victims: Iterable[RunningJob]) -> Steps[None]:
        """Spare those that can be spared, dearest first, and keep the rest if they are the best."""
        dearest_first = sorted(victims, key=lambda job: (-self._work[job], job.id))
        if not (yield from self._suffices(dearest_first)):
            return
        for job in dearest_first:
            yield from self._toggle(job)
            if not (yield from self._trial.fits()):
                yield from self._toggle(job)
        needed = tuple(job for job in dearest_first if job in self._ended)
        work = sum(map(self._work.__getitem__, needed))
        if work < self._least:
            self._best, self._least = needed, work


def _touched(placement: Placement, jobs: list[RunningJob]) -> list[RunningJob]:
    """The jobs that share a node or a pool with a placement."""
    ranks, pools = set(ranks_held(placement.holdings)), dict(placement.pools)
    return [
        job
        for job in jobs
        if not ranks.isdisjoint(job.grants) or any(kind in pools for kind, _ in job.pools)
    ]
