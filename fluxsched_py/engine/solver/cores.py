"""Given which GPUs each slot has, find the best cores.

Reach is a transportation problem. Balance adds a floor of local cores for each GPU, raised
for as long as reach does not suffer. The dual prices then describe *all* solutions of that
reach: some domains must be used, and the others are optional, subject to Hall's condition
that every set of rows finds enough cores. Span and closeness are a choice of optional domains.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from fluxsched_py.engine.model.cost import BALANCE, CLOSENESS_SCALE, FIRST_NEARNESS, Cost
from fluxsched_py.engine.solver import transport
from fluxsched_py.engine.solver.domains import Demand, closest, smallest
from fluxsched_py.engine.solver.problem import Batch, GpuMix, Plan, Problem, splits
from fluxsched_py.engine.solver.transport import Flow, Row
from rlite import idset

MAX_TIES = 32
_MAX_UNIONS = 1024
_MAX_PROFILES = 4000
_NEAR_BITS = 64


class SlotDemand(NamedTuple):
    """Slots whose GPUs have the same homes, and a core's reach in each domain open to them."""

    mix: GpuMix
    slots: int
    weights: dict[int, int]
    cell: int = 0  # the domains that their memory must come from; 0 is anywhere


class CoreSearch:
    """Scores choices of GPUs one after another and keeps the best.

    Where each slot must lie in one domain, `grain` is the slot's size and all counts are in
    slots, which makes the same search keep slots whole.
    """

    def __init__(self, problem: Problem, free: Sequence[int], grain: int) -> None:
        self.problem, self.geometry = problem, problem.geometry
        self.free, self.grain = free, grain
        self.each = problem.cores // grain
        self.cost: Cost | None = None
        self.plans: list[Plan] = []
        self.exact = True
        self.work = 0
        self.listing_time = 0  # spent on sets of domains, which the budget counts at a flat rate
        self.whole_slots = False
        # All nearness terms as one weight: each is worth more than any sum of the later ones.
        self.nearness = [
            sum(term[d] << _NEAR_BITS * n for n, term in enumerate(reversed(problem.near)))
            for d in range(len(free) if problem.near else 0)
        ]

    def local_sets(self, mix: GpuMix) -> list[int]:
        """The sets of domains that each need local cores; one inside another serves both."""
        sets = {self.geometry.local[home] for home, _ in mix}
        return [a for a in sorted(sets) if not any(b != a and not b & ~a for b in sets)]

    def most_balance(self, slot_demands: Sequence[SlotDemand]) -> int:
        """An upper bound on the balance that these slots can have."""
        if self.problem.gpus < 2:
            return 0
        if self.whole_slots:
            return 1
        most = self.each
        users: dict[int, int] = {}
        for slot_demand in slot_demands:
            sets = self.local_sets(slot_demand.mix)
            most = min(most, self.each // len(sets))
            for domains in sets:
                users[domains] = users.get(domains, 0) + slot_demand.slots
        for domains, slots in users.items():
            most = min(most, sum([self.free[d] for d in idset.members(domains)]) // slots)
        return most

    def consider(
        self, slot_demands: Sequence[SlotDemand], links: int, gpus: tuple[int, ...]
    ) -> list[int]:
        """Score one choice of GPUs. If its reach loses, return the prices that show why."""
        rows = [
            (slot_demand.weights, slot_demand.slots * self.each) for slot_demand in slot_demands
        ]
        self.work += 4 + len(rows) * len(self.free) // 2
        best = transport.solve(rows, self.free)
        if best is None:
            return []
        head = (best.cost * self.grain, -links)
        if self.cost and head > self.cost[:BALANCE]:
            return transport.prices(rows, best, len(self.free))
        owners = [(n, self.each) for n in range(len(slot_demands))]
        low, high = 0, self.most_balance(slot_demands)
        if self.whole_slots:
            low = high
        floor = (
            -self.cost[BALANCE] // self.grain if self.cost and head == self.cost[:BALANCE] else 0
        )
        trial = high
        while max(low + 1, floor) <= high:
            trial_rows, trial_owners = self._with_floor(slot_demands, trial)
            self.work += 4 + len(trial_rows) * len(self.free) // 2
            found = transport.solve(trial_rows, self.free)
            if found and found.cost == best.cost:
                low, rows, owners, best = trial, trial_rows, trial_owners, found
            else:
                high = trial - 1
            trial = (max(low + 1, floor) + high + 1) // 2
        if low >= floor:
            self._choose_domains(slot_demands, rows, owners, best, (*head, -low * self.grain), gpus)
        return []

    def _with_floor(
        self, slot_demands: Sequence[SlotDemand], floor: int
    ) -> tuple[list[Row], list[tuple[int, int]]]:
        """Rows that give each GPU `floor` local cores, and each row's (demand, cores a slot)."""
        rows: list[Row] = []
        owners = []
        for n, (mix, slots, weights, _) in enumerate(slot_demands):
            sets = self.local_sets(mix)
            for domains in sets:
                rows.append(({d: w for d, w in weights.items() if domains >> d & 1}, slots * floor))
                owners.append((n, floor))
            rest = self.each - floor * len(sets)
            if rest:
                rows.append((weights, slots * rest))
                owners.append((n, rest))
        return rows, owners

    def _choose_domains(
        self,
        slot_demands: Sequence[SlotDemand],
        rows: list[Row],
        owners: list[tuple[int, int]],
        best: Flow,
        head: Cost,
        gpus: tuple[int, ...],
    ) -> None:
        price = transport.prices(rows, best, len(self.free))
        fixed = sum([1 << d for d, p in enumerate(price) if p])
        needs: dict[int, int] = {}
        for (weights, demand), used in zip(rows, best.drawn):
            paid = min([weights[d] + price[d] for d in used])
            tight = sum([1 << d for d, w in weights.items() if w + price[d] == paid])
            needs[tight] = needs.get(tight, 0) + demand
            if not tight & (tight - 1):
                fixed |= tight
        if self.cost and (*head, idset.count(fixed)) > self.cost[:FIRST_NEARNESS]:
            return
        anchors = idset.members(fixed)
        demands = self._hall(needs, fixed, best) + self._memory(slot_demands, anchors)
        sets: list[tuple[int, ...]] = [()]
        if demands:
            sets = self._optional(fixed, demands, len(rows) == 1)
        settled = not demands and not self.nearness and all(not t & ~fixed for t in needs)
        scored = [(self.geometry.closeness([*anchors, *chosen]), chosen) for chosen in sets]
        self.work += 4 + len(sets)
        if not self.nearness and len(scored) > 1:
            least = min(scored)[0]
            scored = [entry for entry in scored if entry[0] == least]
            # There may be more ties than are kept, so put the least harmful first.
            wanted = self._wanted(gpus)
            scored.sort(key=lambda entry: sum([self.free[d] + (wanted[d] << 16) for d in entry[1]]))
            del scored[MAX_TIES:]
        for closeness, chosen in scored:
            span = len(anchors) + len(chosen)
            if self.cost and (*head, span) > self.cost[:FIRST_NEARNESS]:
                return
            domains = fixed | sum([1 << d for d in chosen])
            drawn = best.drawn if settled else self._draw(rows, domains, gpus)
            cores = [0] * len(self.free)
            for row in drawn:
                for d, amount in row.items():
                    cores[d] += amount * self.grain
            near = [sum([a * b for a, b in zip(cores, term)]) for term in self.problem.near]
            cost = (*head, span, *near, closeness * CLOSENESS_SCALE // span**2)
            if self.cost is None or cost < self.cost:
                self.cost, self.plans = cost, []
            if cost == self.cost and len(self.plans) < MAX_TIES:
                batches = self._batches(slot_demands, owners, drawn)
                self.plans.append(Plan(batches, tuple(cores), gpus, domains))

    def _hall(self, needs: dict[int, int], fixed: int, best: Flow) -> list[Demand]:
        """What the optional domains must add so that each set of rows finds its cores."""
        if all(not tight & ~fixed for tight in needs):
            return []
        unions, frontier = set(needs), list(needs)
        while frontier and len(needs) > 1:
            if len(unions) > _MAX_UNIONS:
                self.exact = False
                used = {d for drawn in best.drawn for d in drawn if not fixed >> d & 1}
                offers = [int(d in used) for d in range(len(self.free))]
                return [(offers, len(used))] if used else []
            grown = {a | b for a in frontier for b in needs if a & b} - unions
            unions |= grown
            frontier = list(grown)
        self.work += len(unions) * len(needs) // 8
        short: dict[int, int] = {}
        for domains in sorted(unions):
            need = sum([n for tight, n in needs.items() if not tight & ~domains])
            need -= sum([self.free[d] for d in idset.members(domains & fixed)])
            if need > short.get(domains & ~fixed, 0):
                short[domains & ~fixed] = need
        return [
            ([n if domains >> d & 1 else 0 for d, n in enumerate(self.free)], need)
            for domains, need in short.items()
        ]

    def _memory(self, slot_demands: Sequence[SlotDemand], anchors: list[int]) -> list[Demand]:
        problem = self.problem
        if not problem.memory or self.whole_slots:
            return []
        slots: dict[int, int] = {}
        for slot_demand in slot_demands:
            cell = slot_demand.cell or self.geometry.everywhere
            slots[cell] = slots.get(cell, 0) + slot_demand.slots
        demands: list[Demand] = []
        for cell, number in slots.items():
            offer = [mib if cell >> d & 1 else 0 for d, mib in enumerate(problem.free_memory)]
            need = number * problem.memory - sum([offer[d] for d in anchors])
            if need > 0:
                demands.append((offer, need))
        return demands

    def _optional(self, fixed: int, demands: list[Demand], one_row: bool) -> list[tuple[int, ...]]:
        optional = [
            d
            for d in range(len(self.free))
            if not fixed >> d & 1 and any([weights[d] for weights, _ in demands])
        ]
        chosen = smallest(self.geometry, fixed, optional, demands)
        self.exact &= chosen.exact
        self.listing_time += chosen.time
        if chosen.complete:
            return chosen.sets
        self.work += 2000
        if not self.nearness:
            return chosen.sets
        # Nearness outranks closeness, so it becomes further demands on the closest set.
        self.exact &= one_row and len(demands) == 1
        size, sets = len(chosen.sets[0]), chosen.sets
        for extra in self._nearest_profiles(optional, demands[0], size)[:4]:
            found = closest(self.geometry, fixed, optional, demands + extra, size)
            self.exact &= found.exact
            self.listing_time += found.time
            self.work += 2000
            sets += found.sets
        return sets

    def _nearest_profiles(
        self, optional: list[int], demand: Demand, size: int
    ) -> list[list[Demand]]:
        """For each way to get the least nearness: the cores needed within each distance."""
        offer, need = demand
        levels = sorted({self.nearness[d] for d in optional})
        sums = [
            [0, *itertools.accumulate(sorted(group, reverse=True))]
            for group in ([offer[d] for d in optional if self.nearness[d] == v] for v in levels)
        ]
        profiles: dict[int, set[tuple[int, ...]]] = {}
        for tried, counts in enumerate(splits(size, [len(group) - 1 for group in sums])):
            if tried == _MAX_PROFILES:
                self.exact = False
                break
            totals = itertools.accumulate(group[n] for group, n in zip(sums, counts))
            within = tuple(min(total, need) for total in totals)
            if within[-1] == need:
                value = sum(v * (b - a) for v, a, b in zip(levels, (0, *within), within))
                profiles.setdefault(value, set()).add(within)
        best = sorted(profiles[min(profiles)]) if profiles else []
        self.exact &= len(best) <= 4
        return [
            [
                ([n if near <= level else 0 for n, near in zip(offer, self.nearness)], total)
                for level, total in zip(levels[:-1], within)
                if total
            ]
            for within in best
        ]

    def _wanted(self, gpus: tuple[int, ...]) -> list[int]:
        """For each domain, how many local GPUs stay free."""
        geometry = self.geometry
        wanted = [0] * len(self.free)
        for home, had, taken in zip(geometry.class_home, self.problem.free_gpus, gpus):
            if had > taken:
                for d in idset.members(geometry.local[home]):
                    wanted[d] += had - taken
        return wanted

    def _draw(self, rows: list[Row], domains: int, gpus: tuple[int, ...]) -> list[dict[int, int]]:
        """Draw the cores from these domains: by reach, then nearness, then sparing free GPUs."""
        self.work += 2 + len(rows) * idset.count(domains) // 2
        if not domains & (domains - 1):
            return [{domains.bit_length() - 1: demand} for _, demand in rows]
        shift, wanted = _NEAR_BITS * len(self.problem.near), self._wanted(gpus)
        near = self.nearness or [0] * len(wanted)
        limited = [
            (
                {
                    d: ((w << shift) + near[d] << _NEAR_BITS) + wanted[d]
                    for d, w in weights.items()
                    if domains >> d & 1
                },
                demand,
            )
            for weights, demand in rows
        ]
        weights, demand = limited[0]
        same_cost = len({w >> _NEAR_BITS for w in weights.values()}) == 1
        if len(rows) == 1 and same_cost and demand > self.each and not demand % self.each:
            # No slot need span two domains if each can give whole slots.
            whole = transport.solve(limited, [n - n % self.each for n in self.free])
            if whole:
                return whole.drawn
        found = transport.solve(limited, self.free)
        assert found, "the chosen domains meet Hall's condition"
        return found.drawn

    def _batches(
        self,
        slot_demands: Sequence[SlotDemand],
        owners: list[tuple[int, int]],
        drawn: list[dict[int, int]],
    ) -> tuple[Batch, ...]:
        grain = self.grain
        return tuple(
            Batch(
                slot_demand.mix,
                slot_demand.slots,
                tuple(
                    (
                        each * grain,
                        tuple([(d, amount * grain) for d, amount in sorted(row.items())]),
                    )
                    for (owner, each), row in zip(owners, drawn)
                    if owner == n
                ),
            )
            for n, slot_demand in enumerate(slot_demands)
        )
