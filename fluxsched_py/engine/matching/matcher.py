"""Place a whole job: as few nodes as can hold it, then the lowest total cost.

Matching changes nothing. The cost of a job on several nodes is the sum of its nodes' costs,
term by term.
"""

from __future__ import annotations

from typing import NamedTuple

from fluxsched_py.engine.matching.picker import Pick, Picker
from fluxsched_py.engine.model.allocation import NodeAllocation
from fluxsched_py.engine.model.node_type import FREE_CORES, FREE_GPUS
from fluxsched_py.engine.model.request import Request, Shape
from fluxsched_py.engine.state.index import BLOCK_BITS, Shard
from rlite import idset
from rlite.idset import count

_MAX_DIVISION_STEPS = 60_000
_TERM_BITS = 64


class Part(NamedTuple):
    """Nodes of one block on which a job has the same share."""

    block: int
    positions: int
    allocation: NodeAllocation

    @property
    def ranks(self) -> list[int]:
        """The ranks, ascending."""
        return idset.members(self.positions, self.block << BLOCK_BITS)


class Placement(NamedTuple):
    """Where a job would go."""

    parts: list[Part]
    exact: bool = True  # False if a search stopped at its work budget

    @property
    def nnodes(self) -> int:
        """How many nodes it has."""
        return sum([count(part.positions) for part in self.parts])

    @property
    def nslots(self) -> int:
        """How many slots it has."""
        return sum([count(part.positions) * part.allocation.shape.slots for part in self.parts])

    @property
    def ideal(self) -> bool:
        """Whether each node's share is as good as on an idle node."""
        return all([part.allocation.cost <= part.allocation.ideal for part in self.parts])


class _Step(NamedTuple):
    earlier: _Step | None
    pick: Pick
    position: int


def match(picker: Picker, request: Request, most_nodes: int = 0) -> Placement | None:
    """The best placement that the picker's nodes allow. `most_nodes` bounds a free node count."""
    exact = True
    if request.nodes is not None:
        picks = _on_nodes(picker, request)
    else:
        picks, exact = _anywhere(picker, request)
    if not picks or 0 < most_nodes < sum([count(pick.positions) for pick in picks]):
        return None
    share = picker.placers.allocation
    parts = [Part(p.shard.block, p.positions, share(p.placer, p.load, p.choice)) for p in picks]
    return Placement(parts, exact and all([part.allocation.exact for part in parts]))


def capacity(picker: Picker, request: Request, by_count: bool) -> int:
    """How much of a request could be had: nodes if it counts them, else bundles."""
    shape, needed = request.shape, request.needed
    if request.nodes is None:
        return (
            _room(picker, shape, needed)[0]
            if by_count
            else _total(_largest_first(picker, shape, needed))
        )
    if by_count:
        return picker.with_room(shape, needed)
    return sum([count(pick.positions) for pick in picker.copy().take(shape, needed)])


def _one(picker: Picker, shape: Shape) -> list[Pick]:
    pick = picker.best(shape)
    return [pick._replace(positions=pick.positions & -pick.positions)] if pick else []


def _on_nodes(picker: Picker, request: Request) -> list[Pick]:
    nodes, shape = request.nodes, request.shape
    assert nodes
    most = nodes.most
    if most == 1:
        return _one(picker, shape)
    wanted = nodes.up_to(picker.with_room(shape, most))
    while wanted:
        picks = picker.copy().take(shape, wanted)
        found = sum([count(pick.positions) for pick in picks])
        if found == wanted:
            return picks
        wanted = nodes.up_to(found)
    return []


def _anywhere(picker: Picker, request: Request) -> tuple[list[Pick], bool]:
    amount, shape = request.bundles, request.shape
    wanted = amount.most
    if wanted == shape.bundles:
        picks = _one(picker, shape)
        if picks or wanted == 1:
            return picks, True
    shape = shape._replace(networked=bool(shape.gpus))
    wanted = amount.up_to(_room(picker, shape, wanted)[0])
    while wanted:
        picks = _largest_first(picker, shape, wanted)
        if _total(picks) >= wanted:
            return _divide(picker, shape, picks, wanted)
        wanted = amount.up_to(_total(picks))
    return [], True


def _total(picks: list[Pick]) -> int:
    return sum([count(pick.positions) * pick.placer.shape.bundles for pick in picks])


def _room(picker: Picker, shape: Shape, enough: int) -> tuple[int, int]:
    """By count: how many bundles fit in all, and the most on one node, up to `enough`."""
    total = most = 0
    cores = shape.cores * shape.units_per_bundle
    gpus = 0 if shape.gpu_share else shape.gpus * shape.units_per_bundle
    for node_type, shards in picker.view.families.items():
        limit = min(enough, node_type.idle_counts[FREE_CORES] // cores)
        if gpus:
            limit = min(limit, node_type.idle_counts[FREE_GPUS] // gpus)
        for shard in shards:
            nodes, rows = picker.usable(shard), shard.at_least
            for n in range(1, limit + 1):
                nodes &= rows[FREE_CORES][n * cores] & rows[FREE_GPUS][n * gpus]
                if not nodes:
                    break
                total += count(nodes)
                most = max(most, n)
            if total >= enough and most >= limit:
                break
    return total, most


def _largest_first(picker: Picker, shape: Shape, wanted: int) -> list[Pick]:
    """Fill the roomiest nodes until they hold `wanted` bundles or more. None could be fewer."""
    picker, picks = picker.copy(), []
    most = _room(picker, shape, wanted)[1]
    while most and wanted > 0:
        found = picker.take(shape._replace(bundles=most), -(-wanted // most))
        picks += found
        wanted -= _total(found)
        most = _room(picker, shape, most - 1)[1] if wanted > 0 else 0
    return picks


def _divide(picker: Picker, shape: Shape, full: list[Pick], wanted: int) -> tuple[list[Pick], bool]:
    """The cheapest way to hold exactly `wanted` bundles on as many nodes as `full` has.

    For each amount that a node might hold, only the best `nodes` nodes can matter, so the
    choice among them is a small knapsack.
    """
    slack = _total(full) - wanted
    if not slack:
        return full, True
    nodes = sum([count(pick.positions) for pick in full])
    most, least = full[0].placer.shape.bundles, full[-1].placer.shape.bundles - slack
    short = nodes * most - wanted
    if nodes * (most - least + 1) * (short + 1) <= _MAX_DIVISION_STEPS and not picker.pack:
        options: dict[tuple[Shard, int], list[Pick]] = {}
        for amount in range(most, least - 1, -1):
            for pick in picker.copy().take(shape._replace(bundles=amount), nodes):
                for position in idset.members(pick.positions):
                    options.setdefault((pick.shard, position), []).append(pick)
        found = _knapsack(options, nodes, most, short)
        if found:
            return found, True
    last = full.pop()
    top = 1 << last.positions.bit_length() - 1
    full += [last._replace(positions=last.positions ^ top)] * (last.positions != top)
    picker = picker.copy()
    for pick in full:
        picker.taken[pick.shard] = picker.taken.get(pick.shard, 0) | pick.positions
    # Strict localities may refuse a smaller share where they took a larger one.
    rest = _one(picker, shape._replace(bundles=least))
    return (full + rest if rest else []), picker.pack


def _knapsack(
    options: dict[tuple[Shard, int], list[Pick]], nodes: int, most: int, short: int
) -> list[Pick]:
    """Choose `nodes` nodes and an amount for each, `short` below `most` in all."""
    # By (nodes used, shortfall so far): the cost as one int, and the choices that led to it.
    states: dict[tuple[int, int], tuple[int, _Step | None]] = {(0, 0): (0, None)}
    steps, left = 0, len(options)
    for (_, position), picks in options.items():
        left -= 1
        grown = {key: value for key, value in states.items() if key[0] + left >= nodes}
        priced = [(most - pick.placer.shape.bundles, _as_int(pick), pick) for pick in picks]
        steps += len(states) * len(priced)
        if steps > 4 * _MAX_DIVISION_STEPS:
            return []
        for (used, missing), (cost, chain) in states.items():
            for lack, price, pick in priced if used < nodes else ():
                if missing + lack > short:
                    break
                key = (used + 1, missing + lack)
                if key not in grown or cost + price < grown[key][0]:
                    grown[key] = (cost + price, _Step(chain, pick, position))
        states = grown
    link = states.get((nodes, short), (0, None))[1]
    merged: dict[int, Pick] = {}
    while link:
        link, pick, position = link
        before = merged[id(pick)].positions if id(pick) in merged else 0
        merged[id(pick)] = pick._replace(positions=before | 1 << position)
    return list(merged.values())[::-1]


def _as_int(pick: Pick) -> int:
    """A cost, with harm behind it, as one number that adds and compares like the tuple."""
    packed = 0
    for term in (*pick.choice.cost, *pick.choice.harm[:2]):
        packed = (packed << _TERM_BITS) + term
    return packed
