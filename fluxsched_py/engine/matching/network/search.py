"""Place a job on several nodes: the fewest nodes, the fewest branches, and then the lowest cost.

Leaves are chosen by counts, and the picker then runs inside them. Where that is not sure to be the
best, because nodes differ, a knapsack tries to beat it within a budget.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable

from fluxsched_py.engine.matching import division
from fluxsched_py.engine.matching.division import Division
from fluxsched_py.engine.matching.network import segments
from fluxsched_py.engine.matching.network import stock as stocks
from fluxsched_py.engine.matching.network.fewest import Amounts, fewest
from fluxsched_py.engine.matching.network.knapsack import Knapsack, Weight
from fluxsched_py.engine.matching.network.limits import Limits, Sums
from fluxsched_py.engine.matching.network.stock import Stock
from fluxsched_py.engine.matching.picker import Picker
from fluxsched_py.engine.matching.picks import Pick, bundles_in, nodes_in, ranks_of, total_cost
from fluxsched_py.engine.matching.target import Target
from fluxsched_py.engine.model.ranks import RankSet
from fluxsched_py.engine.state.fabric import Fabric
from fluxsched_py.steps import Steps
from rlite.count import Count

_MAX_COUNTS_TRIED = 8
_MAX_SOLVED = 512  # distinct nodes, times their numbers of pieces, that the knapsack may price
_NOTHING = Division([])


def place(picker: Picker, target: Target, fabric: Fabric) -> Steps[Division]:
    """Choose a job's nodes. A count range gets as many pieces as the job's limits allow."""
    request, limits = target.request, Limits.of(target, fabric)
    stock = yield from stocks.by_count(picker.view, target.with_most(), picker.meter)
    for is_exact in (False, True):
        room = sum([pieces * len(ranks) for pieces, ranks in stock.items()])
        if room >= request.needed and limits.any:
            by_leaf = yield from stocks.by_leaf(stock, fabric, picker.meter)
            room = limits.room(fabric, by_leaf)
            most = request.pieces.up_to(room)
            if most > request.needed and limits.most and limits.spans_leaves(fabric):
                room = yield from segments.room(fabric, by_leaf, most, limits, picker.meter)
        wanted = request.pieces.up_to(room)
        if not wanted:
            break
        for _ in range(_MAX_COUNTS_TRIED if is_exact else 1):
            fixed = target._replace(request=request.exactly(wanted))
            search = _Search(picker, fixed, fabric, stock)
            found = yield from (search.on_nodes() if request.nodes else search.anywhere())
            if found.picks or (search.is_hopeless and wanted == request.needed):
                return found
            wanted = request.pieces.up_to(wanted - 1)
            if not wanted:
                break
        if not is_exact:
            stock = yield from stocks.accepted(picker, target, stock)
    return _NOTHING


class _Search:
    """One search of the network, for a job with a fixed number of pieces."""

    def __init__(self, picker: Picker, target: Target, fabric: Fabric, stock: Stock) -> None:
        self._picker, self._target, self._fabric = picker, target, fabric
        self._limits, self._meter = Limits.of(target, fabric), picker.meter
        self._wanted, self._shape = target.request.needed, target.request.shape
        self._stock: Stock = {}
        for room, ranks in stock.items():
            room = min(room, self._wanted)
            self._stock[room] = self._stock[room] | ranks if room in self._stock else ranks
        self._minds_cost = picker.order.compares and not picker.order.packs
        self.is_hopeless = False  # it has failed, and would with a smaller stock too

    def on_nodes(self) -> Steps[Division]:
        """Choose the nodes of a job that names its number of nodes."""
        roomy = best = self._stock[1]
        if self._minds_cost:
            best = yield from stocks.as_on_idle(self._picker, self._shape, roomy)
        amounts, is_fewest = yield from self._fewest(best, self._wanted)
        is_cheapest = True
        if best != roomy and len(amounts) != 1:
            others, are_fewest = yield from self._fewest(roomy, self._wanted)
            spread = self._fabric.spread
            if not amounts or spread(others) < spread(amounts):
                amounts, best, is_cheapest = others, roomy, False
            is_fewest = are_fewest
        if not amounts:
            return _NOTHING
        if is_fewest and not self._limits.allow(self._fabric.spread(amounts)):
            self.is_hopeless = True
            return _NOTHING
        found = yield from self._take(amounts, best, as_counted=is_cheapest)
        ideals = {pick.placer.ideal and pick.placer.ideal.cost for pick in found.picks}
        is_cheapest = is_cheapest and ideals == {pick.cost for pick in found.picks}
        if found.picks and not (is_fewest and (is_cheapest or not self._minds_cost)):
            found = yield from self._improve(found, 1, is_fewest)
        return found if found.picks and self._limits.allow(found.spread) else _NOTHING

    def anywhere(self) -> Steps[Division]:
        """Choose the nodes of a job that leaves their number to the scheduler."""
        limits, stock, wanted = self._limits, self._stock, self._wanted
        unbound = yield from self._divide(self._picker.ranks, wanted)
        if not unbound.picks:
            self.is_hopeless = True
            return _NOTHING
        nodes = nodes_in(unbound.picks)
        rooms = list(itertools.islice(self._node_rooms(), nodes))
        least = max(1, wanted - sum(rooms[:-1]))
        # Any so many nodes of `alike` hold the job, if need be with all that are roomier.
        even = -(-wanted // nodes)
        alike = stocks.at_least(stock, min(even, rooms[-1]))
        amounts, is_fewest = yield from self._fewest(alike, nodes)
        pool = self._ranks_of(amounts)
        if even > rooms[-1]:
            pool |= stocks.at_least(stock, rooms[-1] + 1)
        options = [(yield from self._divide(pool, wanted)), unbound]
        if limits.any and not any(map(self._is_allowed, options)):
            by_leaf = yield from stocks.by_leaf(stock, self._fabric, self._meter)
            amounts, _ = yield from fewest(self._fabric, by_leaf, wanted, limits, self._meter)
            options.append((yield from self._divide(self._ranks_of(amounts), wanted)))
        found = min(filter(self._is_allowed, options), key=_weight, default=_NOTHING)
        if found.picks and nodes_in(found.picks) == nodes and found.spread[-1] > 1:
            enough = stocks.at_least(stock, least)
            if enough != alike:
                amounts, is_fewest = yield from self._fewest(enough, nodes)
            is_fewest = is_fewest and found.spread == self._fabric.spread(amounts)
        else:
            is_fewest = bool(found.picks) and nodes_in(found.picks) == nodes
        is_cheapest = not self._minds_cost or total_cost(found.picks) <= total_cost(unbound.picks)
        if is_fewest and is_cheapest:
            return found._replace(exact=unbound.exact)
        if self._picker.order.packs or not found.picks:
            return found._replace(exact=is_fewest)
        least = least if nodes_in(found.picks) == nodes else 1
        found = yield from self._improve(found, least, is_fewest)
        return found if self._is_allowed(found) else _NOTHING

    def _node_rooms(self) -> Iterable[int]:
        """The room of each node, the roomiest first."""
        each = sorted(self._stock.items(), reverse=True, key=lambda entry: entry[0])
        return itertools.chain.from_iterable(
            itertools.repeat(room, min(len(ranks), self._wanted)) for room, ranks in each
        )

    def _is_allowed(self, found: Division) -> bool:
        if not found.picks or not self._limits.allow(found.spread):
            return False
        unnamed = [b for level in self._limits.named for b in self._fabric.unnamed[level]]
        return not (unnamed and self._fabric.ranks_under(unnamed).overlaps(ranks_of(found.picks)))

    def _fewest(self, ranks: RankSet, nodes: int) -> Steps[tuple[Amounts, bool]]:
        by_leaf = yield from self._fabric.count(ranks, self._meter)
        return (yield from fewest(self._fabric, by_leaf, nodes, self._limits, self._meter))

    def _ranks_of(self, leaves: Iterable[int]) -> RankSet:
        return RankSet.union([self._fabric.ranks[leaf] for leaf in leaves]) & self._picker.ranks

    def _divide(self, ranks: RankSet, bundles: int) -> Steps[Division]:
        picker, most_nodes = self._picker.among(ranks), self._target.most_nodes
        found = yield from division.anywhere(
            picker, self._shape, Count.exactly(bundles), most_nodes
        )
        return self._with_spread(found)

    def _with_spread(self, found: Division) -> Division:
        self._meter.spend(nodes_in(found.picks) // 2)
        leaves = {self._fabric.leaf_of[rank] for rank in ranks_of(found.picks)}
        return found._replace(spread=self._fabric.spread(leaves))

    def _take(self, amounts: Amounts, ranks: RankSet, as_counted: bool) -> Steps[Division]:
        """Pick the best nodes in some leaves. If `as_counted`, each gives just its amount."""
        if not as_counted and self._limits.segment == 1:
            picker = self._picker.among(self._ranks_of(amounts) & ranks)
            picks = yield from picker.take(self._shape, self._wanted)
            return (
                self._with_spread(Division(picks)) if nodes_in(picks) == self._wanted else _NOTHING
            )
        offered = {leaf: self._fabric.ranks[leaf] & ranks for leaf in amounts}
        partly = [leaf for leaf, some in offered.items() if len(some) > amounts[leaf]]
        groups = [(offered.pop(leaf), amounts[leaf]) for leaf in partly]
        if offered:
            groups.insert(
                0, (RankSet.union(offered.values()), sum(map(amounts.__getitem__, offered)))
            )
        if self._meter.spend(3 * len(amounts)):
            yield
        picks = []
        for some, nodes in groups:
            picks += yield from self._picker.among(some).take(self._shape, nodes)
        if nodes_in(picks) < self._wanted:
            return _NOTHING
        return Division(picks, spread=self._fabric.spread(amounts))

    def _improve(self, found: Division, least: int, is_fewest: bool) -> Steps[Division]:
        """Beat a placement, or prove that nothing does. No node holds under `least` pieces."""
        fabric, picker, request = self._fabric, self._picker, self._target.request
        stock = {room: ranks for room, ranks in self._stock.items() if room >= least}
        by_leaf = yield from stocks.by_leaf(stock, fabric, self._meter)
        knapsack = Knapsack(fabric, self._limits, self._wanted, _weight(found), self._meter)
        sums = Sums(self._limits.usable(fabric, by_leaf))
        viable = self._ranks_of(knapsack.leaves(self._node_rooms(), sums, is_fewest))
        stock = {room: ranks & viable for room, ranks in stock.items()}
        nodes = yield from stocks.prices(picker, self._target, stock, least, fabric, _MAX_SOLVED)
        if nodes is None:
            return found._replace(exact=False)
        amounts, is_best = yield from knapsack.solve(nodes)
        if not amounts:
            return found._replace(exact=is_best)
        if request.nodes:
            better = yield from self._take(amounts, stock[1], as_counted=True)
        else:
            picks: list[Pick] = []
            for leaf, bundles in amounts.items():
                picks += (yield from self._divide(self._ranks_of([leaf]), bundles)).picks
            whole = bundles_in(picks) == self._wanted
            better = self._with_spread(Division(picks)) if whole else _NOTHING
        return better if self._is_allowed(better) else found._replace(exact=False)


def _weight(found: Division) -> Weight:
    return (nodes_in(found.picks), *found.spread, *total_cost(found.picks))
