"""The exact search on one node: which GPUs, grouped how into slots.

With the cores of each slot held fixed, giving GPUs to slots is a transportation problem, so
some best answer is a vertex of it: the graph that joins homes to slots is a forest. Moving to
a vertex only removes edges, so balance cannot fall, and no later cost depends on the grouping.
Hence only forests are tried, which have fewer mixed slots than there are homes. Where links
are uniform, the unused GPUs are one more slot of that forest.

Partial choices are cut by what each slot would cost alone, and complete ones by the dual prices of
earlier losers, which bound the reach of any other choice from below.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

from fluxsched_py.engine.model.cost import REACH, SPAN
from fluxsched_py.engine.solver import transport
from fluxsched_py.engine.solver.cores import CoreSearch, SlotDemand
from fluxsched_py.engine.solver.problem import GpuMix, Problem, Search, Solution, splits

BUDGET = 40_000  # in steps of about a microsecond or two
_MAX_MIXES = 2000
_MAX_LINK_CHOICES = 5000
_MAX_CUTS = 8


def solve(problem: Problem, budget: int = BUDGET) -> Search:
    """Look for the best plans for a problem, within a budget of work."""
    search = _Search(problem, budget)
    search.run()
    cores = search.cores
    solution = Solution(cores.cost, cores.plans, cores.exact) if cores.cost else None
    return Search(solution, cores.work, cores.work + cores.listing_time)


class _Search:
    def __init__(self, problem: Problem, budget: int) -> None:
        self.problem, self.geometry, self.budget = problem, problem.geometry, budget
        free, grain = problem.free_cores, 1
        whole_slots = bool(problem.cells) and len(problem.cells) == len(free)
        if whole_slots:
            grain = problem.cores
            limit = dict(zip(problem.cells, problem.cell_slots))
            free = [min(n // grain, limit[1 << d]) for d, n in enumerate(free)]
        self.cores = CoreSearch(problem, free, grain)
        self.cores.whole_slots = whole_slots
        self.open = [d for d, n in enumerate(free) if n]
        self.stock = [0] * len(self.geometry.home_gpus)
        for home, n in zip(self.geometry.class_home, problem.free_gpus):
            self.stock[home] += n
        self.uniform = self.geometry.uniform_links or not problem.links
        self.weights: dict[GpuMix, dict[int, int]] = {}
        self.alone: dict[tuple[GpuMix, int], int | None] = {}
        self.links: dict[tuple[int, ...], tuple[int, tuple[int, ...]]] = {}
        self.cuts: list[tuple[list[int], int, dict[GpuMix, int]]] = []
        self.pure: list[tuple[int, int]] = []  # (cost of one slot, home), cheapest first
        self.mixed: list[tuple[int, GpuMix]] = []
        self.cheapest = 0

    def run(self) -> None:
        problem = self.problem
        if sum(self.cores.free) < problem.slots * self.cores.each:
            return
        if not problem.gpus:
            self._score([((), problem.slots)], self.stock)
            return
        if sum(self.stock) < problem.slots * problem.gpus:
            return
        homes = [home for home, n in enumerate(self.stock) if n]
        for home in sorted(homes, key=lambda home: -self.stock[home]):
            cost = self._alone(((home, problem.gpus),), 1)
            if cost is not None and self.stock[home] >= problem.gpus:
                self.pure.append((cost, home))
        self.pure.sort(key=lambda entry: entry[0])
        trees = [1 << home for home in range(len(self.stock))]
        self._fill([], list(self.stock), trees, problem.slots, 0, 0, 0)
        if problem.gpus == 1 or len(homes) == 1:
            return
        one, two = self.geometry.least_reach
        floor = (two + (problem.slots * problem.gpus - 2) * one) * self.cores.each
        if self._beaten(floor):
            return
        self._list_mixed(homes)
        self.cheapest = min([cost for cost, _ in self.pure[:1] + self.mixed[:1]], default=0)
        self._mix([], list(self.stock), trees, 0, 0)

    def _beaten(self, reach: int) -> bool:
        """Whether a choice with at least this reach can be dropped."""
        cores = self.cores
        cores.work += 1
        if cores.work > self.budget * (1 if cores.cost else 4):
            cores.exact = False
            return True
        return cores.cost is not None and reach * cores.grain > cores.cost[REACH]

    def _weights(self, mix: GpuMix) -> dict[int, int]:
        weights = self.weights.get(mix)
        if weights is None:
            problem = self.problem
            weights = dict.fromkeys(self.open, 0)
            for home, n in mix:
                row = self.geometry.home_distances[home]
                weights = {d: w + n * row[d] for d, w in weights.items()}
                if problem.max_distance:
                    weights = {d: w for d, w in weights.items() if row[d] <= problem.max_distance}
                if problem.cells:
                    local = self.geometry.local[home]
                    inside = sum([cell for cell in problem.cells if cell & local])
                    weights = {d: w for d, w in weights.items() if inside >> d & 1}
            self.weights[mix] = weights
            self.cores.work += 2 * len(mix)
        return weights

    def _alone(self, mix: GpuMix, slots: int) -> int | None:
        key = (mix, slots)
        if key not in self.alone:
            cores = self.cores
            self.alone[key] = transport.alone(self._weights(mix), slots * cores.each, cores.free)
        return self.alone[key]

    def _list_mixed(self, homes: list[int]) -> None:
        gpus = self.problem.gpus
        for tried, counts in enumerate(splits(gpus, [self.stock[home] for home in homes])):
            if tried == _MAX_MIXES:
                self.cores.exact = False
                self._in_order(homes)
                break
            mix = tuple([(home, n) for home, n in zip(homes, counts) if n])
            cost = self._alone(mix, 1) if len(mix) > 1 else None
            if cost is not None:
                self.mixed.append((cost, mix))
        self.mixed.sort()

    def _in_order(self, homes: list[int]) -> None:
        """Try the GPUs in the order of their homes, for when there are too many mixes to list."""
        gpus, left = self.problem.gpus, list(self.stock)
        queue = [home for home in homes for _ in range(self.stock[home])]
        slots: list[tuple[GpuMix, int]] = []
        for n in range(self.problem.slots):
            taken = queue[n * gpus : (n + 1) * gpus]
            slots.append((tuple((home, taken.count(home)) for home in sorted(set(taken))), 1))
            for home in taken:
                left[home] -= 1
        self._score(slots, left)

    def _mix(
        self,
        slots: list[tuple[GpuMix, int]],
        left: list[int],
        trees: list[int],
        start: int,
        bound: int,
    ) -> None:
        """Add one more slot whose GPUs have several homes, no two of them in one tree."""
        others = self.problem.slots - len(slots) - 1
        gpus = self.problem.gpus
        self.cores.work += (len(self.mixed) - start) // 4
        for number in range(start, len(self.mixed)):
            cost, mix = self.mixed[number]
            joined = 0
            for home, n in mix:
                if n > left[home] or joined & trees[home]:
                    break
                joined |= trees[home]
            else:
                if self._beaten(bound + cost + others * self.cheapest):
                    return
                rest = list(left)
                for home, n in mix:
                    rest[home] -= n
                merged = [joined if tree & joined else tree for tree in trees]
                grown = [*slots, (mix, 1)]
                odd = [merged[home] for home, n in enumerate(rest) if n % gpus]
                if not self.uniform or len(set(odd)) == len(odd):
                    self._fill(grown, rest, merged, others, 0, bound + cost, sum(set(odd)))
                if others and sum([tree != joined for tree, n in zip(merged, rest) if n]):
                    self._mix(grown, rest, merged, number + 1, bound + cost)

    def _fill(
        self,
        slots: list[tuple[GpuMix, int]],
        left: list[int],
        trees: list[int],
        wanted: int,
        start: int,
        bound: int,
        unfinished: int,
    ) -> None:
        """Add `wanted` more slots, each with all its GPUs in one home.

        `unfinished` holds the trees that already have a home with GPUs left over.
        """
        gpus = self.problem.gpus
        if not wanted:
            spare = [trees[home] for home, n in enumerate(left) if n]
            if not self.uniform or len(set(spare)) == len(spare):
                self._score(slots, left)
            return
        floor, short = bound, wanted
        for cost, home in self.pure[start:]:
            n = min(short, left[home] // gpus)
            floor, short = floor + n * cost, short - n
        if short or self._beaten(floor):
            return
        home = self.pure[start][1]
        mix, had = ((home, gpus),), left[home]
        for n in range(min(wanted, had // gpus), -1, -1):
            left[home] = had - n * gpus
            flags = unfinished
            if self.uniform and left[home] and not had % gpus:
                if unfinished & trees[home]:
                    break
                flags |= trees[home]
            together = self._alone(mix, n) if n else 0
            if together is not None:
                grown = [*slots, (mix, n)] if n else slots
                self._fill(grown, left, trees, wanted - n, start + 1, bound + together, flags)
        left[home] = had

    def _score(self, slots: list[tuple[GpuMix, int]], left: list[int]) -> None:
        cores = self.cores
        floor = sum([self._alone(mix, n) or 0 for mix, n in slots]) if cores.cost else 0
        for price, worth, known in self.cuts:
            total = -worth
            for mix, n in slots:
                if mix not in known:
                    least = min([w + price[d] for d, w in self._weights(mix).items()], default=0)
                    known[mix] = cores.each * least
                total += n * known[mix]
            floor = max(floor, total)
        cores.work += len(self.cuts) * len(slots) // 4
        if self._beaten(floor):
            return
        links, gpus = self._best_links(tuple([a - b for a, b in zip(self.stock, left)]))
        slot_demands = [SlotDemand(mix, n, self._weights(mix)) for mix, n in slots]
        if (
            cores.cost
            and (floor * cores.grain, -links, -cores.most_balance(slot_demands) * cores.grain)
            > cores.cost[:SPAN]
        ):
            return
        by_cell = self.problem.cells and not cores.whole_slots
        for placed in (
            self._in_cells(slot_demands, self.problem.cell_slots) if by_cell else [slot_demands]
        ):
            price = cores.consider(placed, links, gpus)
            if any(price):
                worth = sum([p * n for p, n in zip(price, cores.free)])
                self.cuts = [(price, worth, {}), *self.cuts[: _MAX_CUTS - 1]]
            if by_cell and self._beaten(floor):
                return

    def _in_cells(
        self, slot_demands: Sequence[SlotDemand], room: Sequence[int]
    ) -> Iterator[list[SlotDemand]]:
        """Every way to send each slot to one cell."""
        if not slot_demands:
            yield []
            return
        mix, slots, weights, _ = slot_demands[0]
        cells, free = self.problem.cells, self.cores.free
        inside = [{d: w for d, w in weights.items() if cell >> d & 1} for cell in cells]
        limits = [
            min(n, sum([free[d] for d in part]) // self.cores.each) for n, part in zip(room, inside)
        ]
        for counts in splits(slots, limits):
            mine = [SlotDemand(mix, n, part, c) for n, part, c in zip(counts, inside, cells) if n]
            for others in self._in_cells(slot_demands[1:], [a - b for a, b in zip(room, counts)]):
                yield mine + others

    def _best_links(self, by_home: tuple[int, ...]) -> tuple[int, tuple[int, ...]]:
        """The most bandwidth among this many GPUs of each home, and their classes.

        Among equals, the choice that is least linked to the remaining GPUs wins.
        """
        geometry, stock = self.geometry, self.problem.free_gpus
        if geometry.uniform_links:
            total = sum(by_home) if self.problem.links else 0
            return geometry.pair_bandwidth * total * (total - 1), by_home
        if by_home not in self.links:
            each = [
                itertools.islice(
                    splits(n, [s for s, h in zip(stock, geometry.class_home) if h == home]),
                    _MAX_LINK_CHOICES + 1,
                )
                for home, n in enumerate(by_home)
            ]
            options: list[tuple[int, int, int, tuple[int, ...]]] = []
            for choice in itertools.product(*each):
                if len(options) == _MAX_LINK_CHOICES:
                    self.cores.exact = False
                    break
                taken = tuple(itertools.chain(*choice))
                inner = outer = 0
                for a, n in enumerate(taken):
                    if n and self.problem.links:
                        row = geometry.link[a]
                        inner += n * (sum([x * y for x, y in zip(row, taken)]) - row[a])
                        outer += n * (sum([x * y for x, y in zip(row, stock)]) - row[a])
                options.append((-inner, outer, len(options), taken))
            self.cores.work += len(options) * len(stock) // 2
            best = min(options)
            self.links[by_home] = (-best[0], best[3])
        return self.links[by_home]
