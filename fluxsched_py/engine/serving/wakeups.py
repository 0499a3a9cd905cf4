"""Whether what has come free could meet a sleeping job's need. Only then is it tried again."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from fluxsched_py.engine.backfill.book import PromiseBook
from fluxsched_py.engine.backfill.promise import Promise, pool_in_use
from fluxsched_py.engine.matching import counting
from fluxsched_py.engine.model.load import Load
from fluxsched_py.engine.model.node_loads import under_all
from fluxsched_py.engine.model.node_type import NodeType
from fluxsched_py.engine.model.ranks import RankSet
from fluxsched_py.engine.pending.need import (
    BUILT_IN,
    NUMA_CORES,
    NUMA_MIB,
    Need,
    NeedKind,
    Needs,
    free_amount,
)
from fluxsched_py.engine.situation import Situation
from fluxsched_py.steps import Steps, finish
from rlite.count import MAX_COUNT

_MAX_HOLES = 32
_CHEAP = 100  # the work of one needless try
_WIDE = 32  # pieces; a try for so many costs more than a look at each distinct node

_RoomKey = tuple[NeedKind, tuple[int, ...], bool, RankSet]


class _Hole(NamedTuple):
    """What is free on some freed nodes, for a job that ends before a promise begins."""

    amounts: dict[str, int]
    ranks: RankSet
    until: Promise | None


class Supply:
    """What has come free, as jobs behind some promises see it.

    Starts and further promises only take from it, so an old measure is too generous at worst.
    """

    def __init__(self, situation: Situation, book: PromiseBook, promises: int) -> None:
        self._situation, self._book = situation, book
        self._earlier = earlier = book.in_order[:promises]
        self.has_shrunk = False  # a job has started since it was measured
        self._paid_off_at = 0  # on the work meter
        self._holes: list[_Hole] = []
        # Durations up to which the calendar closes nothing, and from which it closes all holes.
        self._never_closed, self._too_long = -1.0 if situation.calendar else math.inf, math.inf
        self._first = next((r for r in earlier if r.claims), None)
        self._view_beside_first = book.ledger.view
        self._room: dict[_RoomKey, int] = {}
        self._in_domains: set[_RoomKey] = set()  # whose room has been counted by NUMA node too

    def measure(self) -> Steps[None]:
        """Look at each freed node."""
        meter, index = self._situation.meter, self._book.ledger.view.index
        began, freed, kinds = meter.done, self._book.freed.ranks, self._book.lines.asleep
        claimants = [r for r in self._earlier if r.reach.overlaps(freed)]
        claimants.sort(key=lambda promise: promise.claimed_from)
        names = {name for kind in kinds for name in kind.on_node}
        meter.spend(len(self._earlier) // 2)
        states: list[tuple[NodeType, Load, Promise | None, RankSet]] = []
        for shard, nodes in index.parts_of(freed):
            block, base = shard.block, shard.node_type
            for node_type, some in index.types_of(shard, nodes & shard.up, not names <= BUILT_IN):
                groups = [it for it in shard.by_load(some) if base.free_cores(it[1])]
                for promise in claimants:
                    claimed = promise.reach.in_block(block)
                    states += [
                        (node_type, load, promise, RankSet({block: same & claimed}))
                        for same, load in groups
                        if same & claimed
                    ]
                    groups = under_all(promise.layers, block, groups)
                    groups = [it for it in groups if base.free_cores(it[1])]
                    if meter.spend(3 + len(groups)):
                        yield
                states += [(node_type, load, None, RankSet({block: same})) for same, load in groups]
                if meter.spend(3 + len(groups)):
                    yield
        for node_type, load, until, ranks in states:
            amounts = {name: free_amount(name, node_type, load) for name in names}
            self._holes.append(_Hole(amounts, ranks, until))
            if len(self._holes) > _MAX_HOLES + len(claimants):
                self._holes = _merged(self._holes)
            if meter.spend(3 * len(names)):
                yield
        if self._first and any([kind.several_pieces or kind.pools for kind in kinds]):
            self._view_beside_first = yield from self._book.tier.beside((self._first,))
        self._paid_off_at = meter.done + max(0, meter.done - began - _CHEAP)

    def is_worth_measuring_again(self, promises: int) -> bool:
        """Whether the measure is outdated and has paid off, so it is never most of a pass."""
        is_outdated = self.has_shrunk or promises != len(self._earlier)
        return is_outdated and self._situation.meter.done >= self._paid_off_at

    def meets(self, needs: Needs) -> bool:
        """Whether a job with one of these needs might start now."""
        freed = self._book.freed
        could_help = needs[0].ranks.overlaps(freed.ranks) or (freed.pools and needs[0].pools)
        return bool(could_help) and any(map(self._meets, needs))

    def test_of_durations(self, need: Need) -> Callable[[float], bool]:
        """Whether a job with a need might start now if it lasts so long. Shorter is never worse."""
        longest_met, shortest_unmet = -math.inf, None

        def is_met(duration: float) -> bool:
            nonlocal longest_met, shortest_unmet
            if duration > longest_met and (shortest_unmet is None or duration < shortest_unmet):
                if self.meets((need._replace(duration=duration),)):
                    longest_met = duration
                else:
                    shortest_unmet = duration
            return duration <= longest_met

        return is_met

    def _meets(self, need: Need) -> bool:
        situation = self._situation
        end = situation.ledger.expected(situation.now + need.duration)
        if need.duration > self._never_closed:
            if not need.pools and (
                self._too_long <= need.duration < math.inf or not self._has_hole_for(need, end)
            ):
                return False
            need = self._on_open_nodes(need)
        if need.pools and not self._pools_suffice(need, end):
            return False
        if self._has_hole_for(need, end):
            return need.pieces == 1 or self._room_for(need, end) >= need.pieces
        pool_grew = bool(need.pools) and self._book.freed.pools
        return pool_grew and self._room_for(need, end) >= need.pieces

    def _on_open_nodes(self, need: Need) -> Need:
        """A need without the nodes that the calendar closes to it. Longer jobs have no more."""
        closed = self._book.closed_to_all(need.duration, self._situation.now)
        if not closed:
            self._never_closed = need.duration
        elif not self._book.freed.ranks - closed:
            self._too_long = min(self._too_long, need.duration)
        return need._replace(ranks=need.ranks - closed)

    def _pools_suffice(self, need: Need, end: float) -> bool:
        totals, used = self._situation.cluster.catalog.pools, self._book.ledger.pools_in_use
        claimants = [r for r in self._earlier if r.pools and r.begins_before(end)]
        return all(
            pool_in_use(kind, used, claimants) + amount <= totals.get(kind, 0)
            for kind, amount in zip(need.kind.pools, need.pools)
        )

    def _has_hole_for(self, need: Need, end: float) -> bool:
        for amounts, ranks, until in self._holes:
            if (until and until.begins_before(end)) or not ranks.overlaps(need.ranks):
                continue
            for name, amount in zip(need.kind.on_node, need.on_node):
                # A kind that fell asleep after the measure has been tried since.
                if amounts.get(name, amount) < amount:
                    break
            else:
                return True
        return False

    def _room_for(self, need: Need, end: float) -> int:
        """The room by count on all nodes, beside the first promise alone."""
        beside = self._first is not None and self._first.begins_before(end)
        key = (need.kind, need.on_node, beside, need.ranks)
        view = self._view_beside_first if beside else self._book.ledger.view
        if key not in self._room:
            counter = counting.PieceCounter(need.piece, 1 if need.kind.counts_nodes else MAX_COUNT)
            steps = counter.in_view(view, view.usable, need.ranks, self._situation.meter)
            self._room[key] = counting.total(finish(steps))
        if need.pieces < _WIDE or self._room[key] < need.pieces:
            return self._room[key]
        amounts = dict(zip(need.kind.on_node, need.on_node))
        if NUMA_CORES in amounts and key not in self._in_domains:
            self._in_domains.add(key)
            cores, mib, meter = amounts[NUMA_CORES], amounts.get(NUMA_MIB, 0), self._situation.meter
            room = counting.in_domains(view, need.ranks, cores, mib, meter)
            self._room[key] = int(min(self._room[key], room))
        return self._room[key]


def _merged(holes: list[_Hole]) -> list[_Hole]:
    """One hole for each promise, with the most of everything."""
    alike: dict[Promise | None, list[_Hole]] = {}
    for hole in holes:
        alike.setdefault(hole.until, []).append(hole)
    return [
        _Hole(
            {name: max(hole.amounts[name] for hole in some) for name in some[0].amounts},
            RankSet.union(hole.ranks for hole in some),
            until,
        )
        for until, some in alike.items()
    ]
