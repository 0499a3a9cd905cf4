"""One shape on one type of node: state the problem for a load, solve it, and remember."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from fluxsched_py.engine.model import devices
from fluxsched_py.engine.model.cost import NEARNESS_SCALE, Cost
from fluxsched_py.engine.model.load import COUNT, IDLE, ITEM, MEMORY, SHARE, CoreSet, Key, Load
from fluxsched_py.engine.model.memo import Memo
from fluxsched_py.engine.model.node_type import (
    FIRST_DOMAIN,
    FREE_CORES,
    FREE_GPUS,
    Counts,
    Free,
    Item,
    NodeType,
    thousandths,
)
from fluxsched_py.engine.model.request import Shape
from fluxsched_py.engine.model.work import WorkMeter
from fluxsched_py.engine.solver.cores import MAX_TIES
from fluxsched_py.engine.solver.gpus import BUDGET, solve
from fluxsched_py.engine.solver.problem import Plan, Problem, Search, Solution, splits
from fluxsched_py.steps import Steps
from fluxsched_py.topology.graph import LOCAL
from fluxsched_py.values import WHOLE_GPU
from rlite import idset
from rlite.idset import count

ABSENT = 255  # the distance to a device that the node does not have
_MAX_PICKS = 512
_MAX_NEIGHBOURHOODS = 256


class Pattern(NamedTuple):
    """What a node needs for one plan, as far as the index can tell."""

    counts: tuple[tuple[int, int], ...]  # (position in the counts, at least)
    memory: tuple[tuple[int, int], ...]  # (domain, MiB), if it all comes from one
    shares: tuple[tuple[int, int, int], ...]  # (class, its position in the counts, thousandths)


class Choice(NamedTuple):
    """The best that a shape can do under one load."""

    cost: Cost
    plans: list[Plan]  # all of that cost
    items: tuple[Item, ...]
    exact: bool


class _Found(NamedTuple):
    """A solution, if there is one, with the items that it assumes."""

    solution: Solution | None
    items: tuple[Item, ...] = ()
    work: int = 0  # as counted against the budget of one choice


class CacheStats:
    """The hits, misses and memory use of all the placers of one cache."""

    def __init__(self) -> None:
        self.hits = self.misses = self.choices = self.bytes = 0


class NodePlacer:
    """Places one shape on one node type. `prepare` must run before anything else."""

    def __init__(
        self,
        node_type: NodeType,
        shape: Shape,
        meter: WorkMeter,
        stats: CacheStats,
        searches: Memo[Problem, Search],
    ) -> None:
        self._searches = searches  # shared by shapes that differ only in memory or in their share
        self.node_type, self.shape, self._meter, self._stats = node_type, shape, meter, stats
        self.geometry = node_type.by_package if shape.level == "socket" else node_type.geometry
        self.need_cores, self.need_gpus = shape.all_cores, shape.whole_gpus
        self.need_memory = shape.memory * shape.slots
        self.guarded = bool(node_type.guards) and not (
            shape.gpus or shape.exclusive or shape.whole_cell
        )
        self.counts_offset = node_type.guarded_counts if self.guarded else 0
        filtered = shape.gpu_memory or shape.gpu_models
        self.gpus = devices.eligible_gpus(node_type, shape) if filtered else node_type.any_gpus
        # An amount of memory beyond which a domain's makes no difference.
        self.memory_that_counts = shape.units * shape.unit_memory
        self.amounts_suffice = (  # whether the ids of what is free make no difference
            self.geometry is node_type.geometry
            and self.gpus == node_type.any_gpus
            and not (shape.wants or shape.spread or shape.whole_cell)
        )
        # Whether `Shard.richer_than` finds every node that could offer a lower cost.
        self.monotone = self.amounts_suffice and not (shape.gpu_share and shape.units > 1)
        self.gpu_taken = shape.units * shape.gpus * (shape.gpu_fraction or 1)
        lone_share = bool(shape.gpu_share) and shape.units == 1
        self.chooses_part = lone_share and self.gpus == node_type.any_gpus
        self._counts_suffice = self.amounts_suffice and not (shape.memory or shape.gpu_share)
        self.items = [devices.eligible_items(node_type, want) for want in shape.wants]
        self.kinds = [devices.granted_kinds(shape, glob) for glob in shape.near]
        self.near = [
            self._near(glob) if not kinds else () for glob, kinds in zip(shape.near, self.kinds)
        ]
        self.ideal: Choice | None = None  # on an idle node; None if the shape does not fit one
        self.ideal_plans_complete = False
        self._ideal_plans: list[tuple[Pattern, Plan]] = []
        self.patterns: list[Pattern] = []
        self._memo: dict[Counts | Free | Load, Choice | None] = {}
        self._memo_bytes = 0
        self._remembers = False  # only while it is in the cache, which bounds the memos

    def prepare(self) -> Steps[None]:
        """Solve the shape on an idle node, which gives the ideal and its patterns."""
        shape, idle = self.shape, self.node_type.when_idle
        self.ideal = yield from self.choose(IDLE, idle)
        plans = self.ideal.plans if self.ideal and self.amounts_suffice else []
        distinct = {(plan.cores, plan.gpus, plan.domains): plan for plan in reversed(plans)}
        self._ideal_plans = [(self.pattern(plan), plan) for plan in reversed(distinct.values())]
        self.patterns = [pattern for pattern, _ in self._ideal_plans]
        # Where no ideal plan has any freedom in dividing its cores, the list is taken as all
        # there are: a node that meets one needs no search, and others are searched last.
        parts = [drawn for plan in plans for batch in plan.batches for _, drawn in batch.parts]
        self.ideal_plans_complete = (
            0 < len(plans) < MAX_TIES
            and all([len(drawn) == 1 for drawn in parts])
            and not (shape.memory and shape.level and shape.units > 1)
        )
        self._remembers = True
        self._remember(self._key(IDLE, idle), self.ideal)

    def _key(self, load: Load, free: Free) -> Counts | Free | Load:
        if self._counts_suffice:
            return free.counts
        return free if self.amounts_suffice else load

    def _near(self, glob: str) -> tuple[int, ...]:
        homes = devices.homes_matching(self.node_type, glob)
        distances = (
            self.geometry.distances_to(homes) if homes else [ABSENT] * len(self.geometry.numa)
        )
        return tuple(NEARNESS_SCALE * distance for distance in distances)

    def pattern(self, plan: Plan) -> Pattern:
        """The free amounts that a node needs for a plan to work on it."""
        first_class, share = FIRST_DOMAIN + len(plan.cores), thousandths(self.shape.gpu_share)
        counts = [(self.counts_offset + FIRST_DOMAIN + d, n) for d, n in enumerate(plan.cores) if n]
        classes = [(number, n) for number, n in enumerate(plan.gpus) if n]
        memory, shares = [], []
        if share:
            shares = [(number, first_class + number, share) for number, _ in classes]
        else:
            counts += [(first_class + number, n) for number, n in classes]
        if self.need_memory and count(plan.domains) == 1:
            memory.append((idset.first(plan.domains), self.memory_that_counts))
        return Pattern(tuple(counts), tuple(memory), tuple(shares))

    def choose(self, load: Load, free: Free) -> Steps[Choice | None]:
        """The best placement under a load, or None if the shape does not accept any."""
        if self.shape.exclusive and (not free.idle or self.node_type.disappoints(self.shape)):
            return None
        key, counts = self._key(load, free), free.counts
        if key in self._memo:
            self._stats.hits += 1
            return self._memo[key]
        if (
            counts[self.counts_offset + FREE_CORES] < self.need_cores
            or counts[FREE_GPUS] < self.need_gpus
            or sum(free.memory) < self.need_memory
        ):
            return None
        self._stats.misses += 1
        choice = self._known(free) if self.ideal_plans_complete else None
        if choice and not self._counts_suffice:
            return choice  # these amounts will hardly recur
        if choice is None:
            choice = yield from self._solve(load, free)
        if choice and self.shape.ideal and self.ideal and choice.cost > self.ideal.cost:
            choice = None
        if self._remembers:
            self._remember(key, choice)
        return choice

    def _remember(self, key: Counts | Free | Load, choice: Choice | None) -> None:
        domains = len(self.geometry.cores)
        size = 500 + 24 * domains + (len(choice.plans) * (400 + 8 * domains) if choice else 0)
        self._memo[key] = choice
        self._memo_bytes += size
        self._stats.bytes += size
        self._stats.choices += 1

    def forget(self) -> None:
        """Drop the memo for good. Whoever still holds this placer gets the same answers."""
        self._stats.bytes -= self._memo_bytes
        self._stats.choices -= len(self._memo)
        self._memo, self._memo_bytes, self._remembers = {}, 0, False

    def free_cores(self, load: Load) -> CoreSet:
        """The cores that this shape may take."""
        node_type = self.node_type
        free = node_type.free_cores(load)
        return free & ~node_type.guarded(node_type.free_gpus(load)) if self.guarded else free

    def shares_left(self, load: Load) -> dict[int, int]:
        """For each GPU open to this shape, how many share units are free."""
        used, limits = dict(load.extras), self.node_type.partial_gpus
        return {
            gpu: max(0, limits.get(gpu, WHOLE_GPU) - used.get(Key(SHARE, "", str(gpu)), 0))
            for gpu in idset.members(self.gpus & ~load.gpus)
        }

    def free_memory(self, load: Load) -> list[int]:
        """The free MiB of each domain. A NUMA node that is split by package is shared evenly."""
        used, nodes = dict(load.extras), self.geometry.numa
        return [
            max(0, self.node_type.memory.get(n, 0) - used.get(Key(MEMORY, "", str(n)), 0))
            // nodes.count(n)
            for n in nodes
        ]

    def cores_by_domain(self, load: Load, free: Free) -> Sequence[int]:
        """How many cores the shape may take in each domain."""
        if self.geometry is self.node_type.geometry:
            first = self.counts_offset + FIRST_DOMAIN
            return free.counts[first : first + len(self.geometry.cores)]
        cores = self.free_cores(load)
        return tuple([count(cores & domain) for domain in self.geometry.cores])

    def memory_by_domain(self, load: Load, free: Free) -> Sequence[int]:
        """How many MiB are free in each domain."""
        return free.memory if self.geometry is self.node_type.geometry else self.free_memory(load)

    def gpus_by_class(self, load: Load, free: Free) -> Sequence[int]:
        """How many whole GPUs the shape may take in each class, or how many of its shares."""
        share, classes = self.shape.gpu_share, self.geometry.class_gpus
        if self.gpus == self.node_type.any_gpus:
            first = FIRST_DOMAIN + len(free.memory)
            whole = free.counts[first : first + len(classes)]
            parts: Sequence[Sequence[int]] = free.parts
        elif share:
            left, whole = self.shares_left(load), (0,) * len(classes)
            parts = [[left.get(gpu, 0) for gpu in idset.members(alike)] for alike in classes]
        else:
            gpus = self.node_type.free_gpus(load) & self.gpus
            return tuple([count(gpus & alike) for alike in classes])
        if not share:
            return whole
        fit = [
            n * (WHOLE_GPU // share) + sum([units // share for units in some])
            for n, some in zip(whole, parts)
        ]
        return tuple([min(n, self.shape.units) for n in fit])

    def _solve(self, load: Load, free: Free) -> Steps[Choice | None]:
        shape = self.shape
        if shape.ideal and any(ABSENT * NEARNESS_SCALE in term for term in self.near):
            return None
        cores, gpus = self.cores_by_domain(load, free), self.gpus_by_class(load, free)
        problem = Problem(
            self.geometry, shape.units, shape.cores, shape.gpus, cores, gpus, not shape.gpu_share,
            shape.max_distance,
        )  # fmt: skip
        memory, solution = self.memory_by_domain(load, free), None
        if self.amounts_suffice and not (
            self._counts_suffice or shape.level or shape.near or shape.max_distance
        ):
            solution = yield from self._without_memory(problem)
            if solution is None:
                return None
            plans = [plan for plan in solution.plans if self._has_memory(plan, memory)]
            if plans:
                return Choice(solution.cost, plans, (), solution.exact)
        if shape.memory:
            problem = problem._replace(memory=shape.unit_memory, free_memory=memory)
        if shape.level:
            problem = self._in_cells(problem, load)
        elif shape.spread:
            problem = problem._replace(free_cores=self._spread(problem))
        if shape.wants:
            solution, items, _ = yield from self._with_items(problem, load)
        else:
            solution, items, _ = yield from self._search(problem, ())
        if self._meter.spend(20):
            yield
        return solution and Choice(solution.cost, solution.plans, items, solution.exact)

    def _without_memory(self, problem: Problem) -> Steps[Solution | None]:
        """Solve a problem that ignores memory. Any of its plans that has the memory is best."""
        search = self._searches.get(problem)
        if search is None:
            search = solve(problem, BUDGET + 1000)
            plans = len(search.solution.plans) if search.solution else 0
            self._searches.put(problem, search, (1 + plans) * (500 + 8 * len(problem.free_cores)))
            if self._meter.spend(30 + search.time):
                yield
        return search.solution

    def _has_memory(self, plan: Plan, memory: Sequence[int]) -> bool:
        return sum([memory[d] for d in idset.members(plan.domains)]) >= self.memory_that_counts

    def _known(self, free: Free) -> Choice | None:
        """Choose the idle node's plans that work with what is free, since nothing can cost less."""
        assert self.ideal
        counts, plans, share = free.counts, [], self.shape.gpu_share
        for (needs, _, shares), plan in self._ideal_plans:
            for position, least in needs:
                if counts[position] < least:
                    break
            else:
                for number, position, _ in shares:
                    fit = counts[position] * (WHOLE_GPU // share)
                    if fit + sum([n // share for n in free.parts[number]]) < plan.gpus[number]:
                        break
                else:
                    if not self.need_memory or self._has_memory(plan, free.memory):
                        plans.append(plan)
        self._meter.spend(2 + len(self._ideal_plans))
        return Choice(self.ideal.cost, plans, (), self.ideal.exact) if plans else None

    def _in_cells(self, problem: Problem, load: Load) -> Problem:
        shape, geometry = self.shape, self.geometry
        cells = geometry.cells(shape.level)
        limits = []
        for cell in cells:
            most = 1 if shape.distinct or shape.whole_cell else shape.bundles
            if shape.whole_cell:
                cores, gpus = geometry.contents(cell)
                busy_gpus = self.node_type.gpus & ~self.node_type.free_gpus(load)
                if cores & load.cores or gpus & busy_gpus:
                    most = 0
            if problem.memory:
                memory = sum([problem.free_memory[d] for d in idset.members(cell)])
                most = min(most, memory // problem.memory)
            limits.append(most)
        return problem._replace(cells=cells, cell_slots=limits)

    def _spread(self, problem: Problem) -> list[int]:
        """The cores to take from each domain, as even as on an idle node, or else all zeros."""
        geometry = self.geometry
        idle_cores = self.free_cores(IDLE)
        wanted = _level_out([count(idle_cores & d) for d in geometry.cores], self.need_cores)
        near_gpus = 0
        for home, n in zip(geometry.class_home, problem.free_gpus):
            near_gpus |= geometry.local[home] if n and problem.gpus else 0
        domains = range(len(wanted))
        for favoured in (near_gpus, 0):
            order = sorted(domains, key=lambda d: (-(favoured >> d & 1), -problem.free_cores[d]))
            taken = dict(zip(order, sorted(wanted, reverse=True)))
            if all(taken[d] <= problem.free_cores[d] for d in domains):
                return [taken[d] for d in domains]
        return [0] * len(wanted)

    def _with_items(self, problem: Problem, load: Load) -> Steps[_Found]:
        """Try each way to take the items from their homes, the most promising first."""
        shape, used = self.shape, dict(load.extras)
        offers = []
        for want, eligible in zip(shape.wants, self.items):
            need = want.amount * (shape.slots if want.per_slot else 1)
            key = Key(COUNT, want.type, "")
            if want.type in self.node_type.counters and not want.filters:
                if self.node_type.counters[want.type] - used.get(key, 0) < need:
                    return _Found(None)
                continue
            homes: dict[frozenset[int], list[Item]] = {}
            for item in eligible:
                if Key(ITEM, item.type, item.name) not in used:
                    homes.setdefault(item.home, []).append(item)
            if sum(map(len, homes.values())) < need:
                return _Found(None)
            offers.append((need, list(homes.values())))
        without_items = yield from self._search(problem, ())
        floor = without_items.solution
        if floor is None or not offers:
            return without_items
        cores = floor.plans[0].cores

        def distance(items: list[Item]) -> int:
            return sum(
                a * b for a, b in zip(cores, devices.item_distances(self.geometry, items[0]))
            )

        ways = [_picks(need, sorted(groups, key=distance)) for need, groups in offers]
        best: Solution | None = None
        items: tuple[Item, ...] = ()
        work, exact = 0, True
        for tried, picks in enumerate(itertools.product(*ways)):
            if tried == _MAX_PICKS or work > BUDGET:
                exact = False
                break
            found = yield from self._search(problem, tuple(itertools.chain(*picks)))
            work += found.work
            if found.solution and (best is None or found.solution.cost < best.cost):
                best, items = found.solution, found.items
                if best.cost <= floor.cost:
                    break
        return _Found(best and best._replace(exact=best.exact and exact), items)

    def _search(self, problem: Problem, items: tuple[Item, ...]) -> Steps[_Found]:
        shape, geometry = self.shape, self.geometry
        areas = [geometry.everywhere]
        if shape.max_distance and not shape.gpus:
            areas = geometry.neighbourhoods(shape.max_distance, _MAX_NEIGHBOURHOODS)
        if shape.wants or shape.near:
            rows = {item.home: devices.item_distances(geometry, item) for item in items}
            terms: list[Sequence[int]] = [self._mean(rows, items)] if shape.wants else []
            for term, kinds in zip(self.near, self.kinds):
                # Nearness to the job's own GPUs is reach, which already comes first.
                terms.append(term or self._mean(rows, [u for u in items if u.type in kinds]))
            problem = problem._replace(near=tuple(terms))
            if shape.max_distance:
                for row in rows.values():
                    close = idset.of(d for d, n in enumerate(row) if n <= shape.max_distance)
                    areas = [area & close for area in areas]
            if problem.cells and items and shape.units_per_bundle == 1:
                problem = problem._replace(cell_slots=self._cell_slots(problem, items))
        best: Solution | None = None
        work = 0
        for area in areas:
            inside = problem
            if area != geometry.everywhere:
                inside = problem._replace(
                    free_cores=[n * (area >> d & 1) for d, n in enumerate(problem.free_cores)],
                    free_memory=[n * (area >> d & 1) for d, n in enumerate(problem.free_memory)],
                )
            search = solve(inside, BUDGET // len(areas) + 1000)
            work += 30 + search.work
            if self._meter.spend(30 + search.time):
                yield
            if search.solution and (best is None or search.solution.cost < best.cost):
                best = search.solution
        if best and len(areas) == _MAX_NEIGHBOURHOODS:
            best = best._replace(exact=False)
        return _Found(best, items, work)

    def _mean(
        self, rows: dict[frozenset[int], tuple[int, ...]], items: Sequence[Item]
    ) -> list[int]:
        if not items:
            return [LOCAL * NEARNESS_SCALE] * len(self.geometry.numa)
        return [
            NEARNESS_SCALE * sum(col) // len(items) for col in zip(*[rows[u.home] for u in items])
        ]

    def _cell_slots(self, problem: Problem, items: tuple[Item, ...]) -> list[int]:
        """The most slots for each cell, given that a slot needs its items in its own cell."""
        limits, geometry = list(problem.cell_slots), self.geometry
        for want in self.shape.wants:
            homes = [
                geometry.domains_of(item.home) if item.home else geometry.everywhere
                for item in items
                if item.type == want.type
            ]
            if want.per_slot and homes:
                each = want.amount * self.shape.slots_per_unit
                for n, cell in enumerate(problem.cells):
                    limits[n] = min(limits[n], sum(bool(home & cell) for home in homes) // each)
        return limits


def _picks(need: int, groups: list[list[Item]]) -> Iterator[list[Item]]:
    for counts in itertools.islice(splits(need, [len(g) for g in groups]), _MAX_PICKS + 1):
        yield [item for group, n in zip(groups, counts) for item in group[:n]]


def _level_out(sizes: list[int], total: int) -> list[int]:
    """Amounts that add up to `total` and are as equal as the sizes allow, in no set order."""
    amounts = []
    for n, size in enumerate(sorted(sizes)):
        amounts.append(min(size, total // (len(sizes) - n)))
        total -= amounts[-1]
    return amounts
