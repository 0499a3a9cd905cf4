"""The best choice of leaves where nodes differ in cost or room: a knapsack at each branch.

It only has to beat a placement that is known, so it drops every partial choice that could not be
completed within that one's numbers of nodes and branches.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from fluxsched_py.engine.matching.network.fewest import Amounts
from fluxsched_py.engine.matching.network.limits import Limits, Sums
from fluxsched_py.engine.model.cost import Cost
from fluxsched_py.engine.model.work import WorkMeter
from fluxsched_py.engine.state.fabric import Branch, Fabric
from fluxsched_py.steps import Steps

MAX_STEPS = 40_000

Weight = tuple[int, ...]  # nodes, the branches of each level, and the terms of the cost
Prices = dict[int, Cost]  # of one node, by the number of pieces that it holds


class _State(NamedTuple):
    weight: Weight
    amounts: tuple[tuple[int, int], ...]  # (leaf, pieces)


_States = dict[tuple[int, int], _State]  # by pieces, and by branches if their number is limited


class _OutOfStepsError(Exception):
    pass


class Knapsack:
    """One search for a choice of leaves that beats the `known` weight."""

    def __init__(
        self,
        fabric: Fabric,
        limits: Limits,
        wanted: int,
        known: Weight,
        meter: WorkMeter,
    ) -> None:
        self._fabric, self._limits, self._meter = fabric, limits, meter
        self._wanted, self._known, self._steps = wanted, known, 0
        # For a term of the weight: the most that so many more nodes or branches could add.
        self._bounds: list[tuple[int, list[int]]] = []

    def leaves(self, node_rooms: Iterable[int], sums: Sums, spread_is_best: bool) -> list[int]:
        """Work out the bounds, and return the leaves that could be part of a better placement."""
        fabric, limits, wanted = self._fabric, self._limits, self._wanted
        is_bound, viable = True, [fabric.root]
        for term, rooms in enumerate([node_rooms, *[map(sums.of, bs) for bs in fabric.by_level]]):
            level, before = term - 1, [0, *itertools.accumulate(sorted(rooms, reverse=True))]
            caps = [self._known[term]] if is_bound else []
            if level == limits.within:
                caps.append(1)
            if level == limits.counted and limits.most:
                caps.append(limits.most)
            least = 1
            if caps:
                before += [before[-1]] * min(caps)
                self._bounds.append((term, before[min(caps) :: -1]))
                least = max(1, wanted - before[min(caps) - 1])
            # A term bounds the next only if nothing can do better on it.
            is_bound = is_bound and (spread_is_best or before[self._known[term] - 1] < wanted)
            if term:
                viable = [c for b in viable for c in b.children if sums.of(c) >= least]
        self._meter.spend(len(sums.by_leaf))
        return [branch.first for branch in viable]

    def solve(self, nodes: dict[int, list[Prices]]) -> Steps[tuple[Amounts, bool]]:
        """A choice of nodes that beats the known one, if any, and whether the search finished."""
        try:
            states = yield from self._states(self._fabric.root, nodes)
        except _OutOfStepsError:
            return {}, False
        whole = [state for (pieces, _), state in states.items() if pieces == self._wanted]
        better = [state for state in whole if state.weight < self._known]
        return dict(min(better).amounts) if better else {}, True

    def _states(self, branch: Branch, nodes: dict[int, list[Prices]]) -> Steps[_States]:
        states: _States = {}
        if not branch.children:
            states = yield from self._of_leaf(nodes.get(branch.first, ()))
            states = {
                key: _State(state.weight, ((branch.first, key[0]),))
                for key, state in states.items()
            }
        for child in branch.children:
            states = yield from self._merge(states, (yield from self._states(child, nodes)))
        if states and self._fabric.segment_branches[branch.first] is branch:
            states = {key: it for key, it in states.items() if not key[0] % self._limits.segment}
        if self._meter.spend(1):
            yield
        if not (branch.parent and states):
            return states
        counted = int(bool(self._limits.most) and branch.level == self._limits.counted)
        one = [int(term == 1 + branch.level) for term in range(len(self._known))]
        return {
            (pieces, number + counted): state._replace(weight=weight)
            for (pieces, number), state in states.items()
            if self._could_win(pieces, weight := tuple(map(operator.add, state.weight, one)))
        }

    def _of_leaf(self, nodes: Sequence[Prices]) -> Steps[_States]:
        states: _States = {}
        no_branches = (0,) * len(self._fabric.levels)
        if all([prices.keys() == {1} for prices in nodes]):  # then the cheapest come first
            weight = (0,) * len(self._known)
            for number, cost in enumerate(sorted(p[1] for p in nodes)[: self._wanted], 1):
                weight = tuple(map(operator.add, weight, (1, *no_branches, *cost)))
                states[number, 0] = _State(weight, ())
            self._meter.spend(2 * len(nodes))
            return states
        for prices in nodes:
            options = {(n, 0): _State((1, *no_branches, *cost), ()) for n, cost in prices.items()}
            states = yield from self._merge(states, options)
        return states

    def _merge(self, states: _States, options: _States) -> Steps[_States]:
        """The best states that result from taking at most one state and at most one option."""
        if not (states and options):
            return states or options
        merged, wanted = dict(states), self._wanted
        for key, state in options.items():
            if key not in merged or state.weight < merged[key].weight:
                merged[key] = state
        for (pieces, number), state in states.items():
            for (more, others), option in options.items():
                if pieces + more <= wanted:
                    key = (pieces + more, number + others)
                    weight = tuple(map(operator.add, state.weight, option.weight))
                    is_lower = key not in merged or weight < merged[key].weight
                    if is_lower and self._could_win(key[0], weight):
                        merged[key] = _State(weight, state.amounts + option.amounts)
            self._steps += len(options)
            if self._steps > MAX_STEPS:
                raise _OutOfStepsError
            if self._meter.spend(len(options)):
                yield
        return merged

    def _could_win(self, pieces: int, weight: Weight) -> bool:
        for term, could_add in self._bounds:
            if weight[term] >= len(could_add) or pieces + could_add[weight[term]] < self._wanted:
                return False
        return True
