"""The engine's bounded memory of solved problems. No decision depends on what is in it."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Mapping
from typing import NamedTuple

from fluxsched_py.engine.model.allocation import NodeAllocation
from fluxsched_py.engine.model.demand import Demand
from fluxsched_py.engine.model.load import Load
from fluxsched_py.engine.model.memo import Memo, size_of
from fluxsched_py.engine.model.node_type import Free, NodeType
from fluxsched_py.engine.model.request import Shape
from fluxsched_py.engine.model.work import WorkMeter
from fluxsched_py.engine.node import assign, exclusive, plans
from fluxsched_py.engine.node.placer import CacheStats, Choice, NodePlacer
from fluxsched_py.engine.node.rating import STEPS, Audience, Rater, Score, Tie
from fluxsched_py.engine.solver.problem import Problem, Search
from fluxsched_py.steps import Steps

MAX_PLACER_BYTES = 48 << 20
MAX_ALLOCATION_BYTES = 16 << 20
MAX_OFFER_BYTES = MAX_SEARCH_BYTES = 8 << 20
_PLACER_WORK = 60


class Offer(NamedTuple):
    """A choice, rated against the jobs in demand."""

    choice: Choice
    tie: Tie
    scores: tuple[Score, ...]  # of its plans


class PlacerCache:
    """Keeps the placers by shape and node type, and the offers and allocations made from them."""

    def __init__(self, demand: Demand, meter: WorkMeter) -> None:
        self.meter, self.stats = meter, CacheStats()
        self._demand, self._rater = demand, Rater(demand.mix)
        self._offers: Memo[tuple[NodePlacer, Free | Load, Audience], Offer] = Memo(MAX_OFFER_BYTES)
        self._searches: Memo[Problem, Search] = Memo(MAX_SEARCH_BYTES)
        self._placers: OrderedDict[Shape, dict[NodeType, NodePlacer]] = OrderedDict()
        self._allocations: Memo[tuple[NodePlacer, Load, tuple[Score, ...]], NodeAllocation] = Memo(
            MAX_ALLOCATION_BYTES
        )

    def __len__(self) -> int:
        return self.stats.choices + len(self._allocations)

    def clear_stats(self) -> None:
        """Start counting hits and misses afresh."""
        self.stats.hits = self.stats.misses = 0

    def known(self, shape: Shape) -> Mapping[NodeType, NodePlacer]:
        """The placers that a shape has so far."""
        return self._placers.get(shape) or {}

    def placer(self, node_type: NodeType, shape: Shape) -> Steps[NodePlacer]:
        """The placer of a shape on a type of node."""
        if not shape.sees_equipment:
            node_type = node_type.base
        placer = self.known(shape).get(node_type)
        if placer is None:
            placer = NodePlacer(node_type, shape, self.meter, self.stats, self._searches)
            if self.meter.spend(_PLACER_WORK + len(node_type.equipment.items)):
                yield
            yield from placer.prepare()
            self._placers.setdefault(shape, {})[node_type] = placer
            self.stats.bytes += _size(placer)
        return placer

    def trim(self) -> None:
        """Forget the oldest shapes while the placers take too much memory."""
        while self.stats.bytes > MAX_PLACER_BYTES and self._placers:
            _, placers = self._placers.popitem(last=False)
            for placer in placers.values():
                placer.forget()
                self.stats.bytes -= _size(placer)

    def rater(self) -> Rater:
        """The rater for the present demand. When that has changed, all offers are forgotten."""
        if self._rater.mix is not self._demand.mix:
            self._rater = Rater(self._demand.mix)
            self._offers.clear()
        return self._rater

    def known_offer(
        self, placer: NodePlacer, load: Load, free: Free, audience: Audience
    ) -> Offer | None:
        """The remembered offer of a node to a shape, or None if `offer` must work it out."""
        offer = self._offers.get((placer, free if placer.amounts_suffice else load, audience))
        self.stats.hits += offer is not None
        return offer

    def offer(
        self, placer: NodePlacer, load: Load, free: Free, audience: Audience
    ) -> Steps[Offer | None]:
        """What a node would give a shape, if anything. `audience` is from the present `rater`."""
        choice = yield from placer.choose(load, free)
        if choice is None:
            return None
        scores = self._rater.rate(placer, load, free, choice.plans, audience)
        wasted, growth, _ = min(scores)
        offer = Offer(choice, Tie(wasted, round(STEPS * growth), audience.insisted), scores)
        key = (placer, free if placer.amounts_suffice else load, audience)
        self._offers.put(key, offer, 1000 + 200 * len(choice.plans))
        self.meter.spend(8 + 8 * len(choice.plans))
        return offer

    def allocation(
        self, placer: NodePlacer, load: Load, free: Free, offer: Offer
    ) -> Steps[NodeAllocation]:
        """The allocation for an offer: the ids of its cores and GPUs, divided into slots."""
        key = (placer, load, offer.scores)
        allocation = self._allocations.get(key)
        if allocation is None:
            options = plans.in_order(placer, load, free, offer.choice.plans, offer.scores)
            allocation = assign.allocation_for(placer, load, offer.choice, options)
            if placer.shape.exclusive:
                allocation = exclusive.widen(allocation)
            slots = len(allocation.slots)
            self._allocations.put(key, allocation, _size(placer) + 600 * slots)
            if self.meter.spend(25 + 8 * slots):
                yield
        return allocation


def _size(placer: NodePlacer) -> int:
    """Roughly the bytes that a placer takes without its memo, counting the user's strings."""
    shape = placer.shape
    has_strings = shape.sees_equipment or shape.gpu_models
    return 3000 + (size_of(shape) if has_strings else 0)
