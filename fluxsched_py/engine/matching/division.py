"""Divide a job's bundles among as few nodes as can hold them, at the lowest total cost.

A strict locality may refuse a few bundles on a node where it accepts more, so nothing here takes
a smaller number for granted.
"""

from __future__ import annotations

from typing import NamedTuple

from fluxsched_py.engine.matching import counting
from fluxsched_py.engine.matching.picker import Picker
from fluxsched_py.engine.matching.picks import Pick, bundles_in, nodes_in
from fluxsched_py.engine.model.request import Shape
from fluxsched_py.engine.state.fabric import Spread
from fluxsched_py.engine.state.index import Shard
from fluxsched_py.steps import Steps
from rlite import idset
from rlite.count import Count

_MAX_STEPS = 60_000
_MAX_REDIVIDED = 8  # nodes among which a remainder is divided anew, and that may be added for it
_TERM_BITS = 64
_MAX_COUNTS_TRIED = 8  # numbers of a count range that have room but cannot be divided

_Options = dict[tuple[Shard, int], list[Pick]]  # by node: a pick for each number, most first


class Division(NamedTuple):
    """The nodes that a job would get, with their bundles. It has none if the job does not fit."""

    picks: list[Pick]
    exact: bool = True
    spread: Spread = ()  # if there is a network


class _Step(NamedTuple):
    earlier: _Step | None
    pick: Pick
    position: int


def anywhere(picker: Picker, shape: Shape, bundles: Count, most_nodes: int) -> Steps[Division]:
    """Place as many bundles as fit and the count allows. A `most_nodes` of 0 is no limit."""
    shape = shape._replace(networked=bool(shape.gpus))
    wanted = bundles.up_to(counting.total((yield from rooms(picker, shape, bundles.most))))
    tries = _MAX_COUNTS_TRIED
    while wanted and tries:
        full = yield from largest_first(picker, shape, wanted, most_nodes)
        if bundles_in(full) >= wanted:
            found = yield from divide(picker, shape, full, wanted)
            if found.picks and not 0 < most_nodes < nodes_in(found.picks):
                return found
            tries -= 1
        wanted = bundles.up_to(min(bundles_in(full), wanted - 1))
    return Division([])


def rooms(picker: Picker, shape: Shape, wanted: int) -> Steps[counting.Rooms]:
    """Count the picker's nodes by their room for bundles, until that reaches `wanted`."""
    counter = counting.PieceCounter(shape._replace(bundles=1), wanted)
    return counter.in_view(picker.view, picker.usable, picker.ranks, picker.meter, wanted)


def largest_first(picker: Picker, shape: Shape, wanted: int, most_nodes: int) -> Steps[list[Pick]]:
    """Fill the roomiest nodes, which takes the fewest, until they hold `wanted` bundles or more.

    It gives up once `most_nodes`, unless that is 0, cannot be enough.
    """
    picks: list[Pick] = []
    picker, limit = picker.copy(), wanted
    while wanted > 0 and limit:
        most = max((yield from rooms(picker, shape, limit)), default=0)
        nodes = -(-wanted // most) if most else 0
        if not nodes or 0 < most_nodes < nodes_in(picks) + nodes:
            break
        found = yield from picker.take(shape._replace(bundles=most), nodes)
        picks += found
        wanted, limit = wanted - bundles_in(found), most - 1
    return picks


def divide(picker: Picker, shape: Shape, full: list[Pick], wanted: int) -> Steps[Division]:
    """The cheapest way to hold exactly `wanted` bundles on as many nodes as `full` has.

    For each number that a node might hold, only the best few nodes can matter, so the choice
    among them is a small knapsack.
    """
    slack = bundles_in(full) - wanted
    if not slack:
        return Division(full)
    nodes = nodes_in(full)
    most, least = full[0].placer.shape.bundles, full[-1].placer.shape.bundles - slack
    size = nodes * (most - least + 1) * (nodes * most - wanted + 1)
    # Whole nodes are evened out afterwards, so it does not matter which holds the remainder.
    any_will_do = picker.order.packs or shape.exclusive
    if size <= _MAX_STEPS and not any_will_do:
        options = yield from _options(picker, shape, range(most, least - 1, -1), nodes)
        found = yield from _knapsack(picker, options, nodes, most, wanted)
        if found:
            return Division(found)
    kept, rest = _without_last(picker, full, 1)
    last = yield from rest.one(shape._replace(bundles=least))
    if last:
        return Division(kept + last, exact=any_will_do)
    return (yield from _redivide(picker, shape, full, wanted))


def _redivide(picker: Picker, shape: Shape, full: list[Pick], wanted: int) -> Steps[Division]:
    """Divide the last few nodes anew, and perhaps add some, when no node accepts the remainder."""
    kept, rest = _without_last(picker, full, _MAX_REDIVIDED)
    wanted -= bundles_in(kept)
    fewest, most = nodes_in(full) - nodes_in(kept), full[0].placer.shape.bundles
    options = yield from _options(rest, shape, range(most, 0, -1), fewest + _MAX_REDIVIDED)
    for nodes in range(fewest, min(len(options), fewest + _MAX_REDIVIDED) + 1):
        found = yield from _knapsack(rest, options, nodes, most, wanted)
        if found:
            return Division(kept + found, exact=not kept)
    return Division([])


def _without_last(picker: Picker, picks: list[Pick], nodes: int) -> tuple[list[Pick], Picker]:
    """Some picks less their last few nodes, and a picker of all other nodes."""
    kept, rest, wanted = [], picker.copy(), nodes_in(picks) - nodes
    for pick in picks:
        if wanted <= 0:
            break
        kept.append(pick._replace(positions=idset.lowest(pick.positions, wanted)))
        rest.exclude(pick.shard, kept[-1].positions)
        wanted -= idset.count(pick.positions)
    return kept, rest


def _options(picker: Picker, shape: Shape, numbers: range, nodes: int) -> Steps[_Options]:
    options: _Options = {}
    for bundles in numbers:
        for pick in (yield from picker.copy().take(shape._replace(bundles=bundles), nodes)):
            for position in idset.members(pick.positions):
                options.setdefault((pick.shard, position), []).append(pick)
            picker.meter.spend(idset.count(pick.positions))
    return options


def _knapsack(
    picker: Picker, options: _Options, nodes: int, most: int, wanted: int
) -> Steps[list[Pick]]:
    """Choose `nodes` nodes and a number of bundles for each, up to `most`, and `wanted` in all."""
    short = nodes * most - wanted
    # By (nodes used, bundles below `most` so far): the cost as one int, and the steps to it.
    states: dict[tuple[int, int], tuple[int, _Step | None]] = {(0, 0): (0, None)}
    steps, left = 0, len(options)
    for (_, position), picks in options.items():
        left -= 1
        grown = {key: value for key, value in states.items() if key[0] + left >= nodes}
        priced = [(most - pick.placer.shape.bundles, _as_int(pick), pick) for pick in picks]
        steps += len(states) * len(priced)
        if steps > 4 * _MAX_STEPS:
            return []
        for (used, missing), (cost, chain) in states.items():
            if used == nodes:
                continue
            for lack, price, pick in priced:
                if missing + lack > short:
                    break
                key = (used + 1, missing + lack)
                if key not in grown or cost + price < grown[key][0]:
                    grown[key] = (cost + price, _Step(chain, pick, position))
        if picker.meter.spend((2 + len(states) // 3) * len(priced)):
            yield
        states = grown
    _, link = states.get((nodes, short), (0, None))
    merged: dict[int, Pick] = {}
    while link:
        link, pick, position = link
        before = merged[id(pick)].positions if id(pick) in merged else 0
        merged[id(pick)] = pick._replace(positions=before | 1 << position)
    return list(merged.values())[::-1]


def _as_int(pick: Pick) -> int:
    """A cost, with the tie-break behind it, as one number that adds and compares like the tuple."""
    packed = 0
    for term in (*pick.cost, *pick.offer.tie):
        packed = (packed << _TERM_BITS) + term
    return packed
