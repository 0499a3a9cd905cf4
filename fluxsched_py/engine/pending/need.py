"""What must be free before a blocked job is worth another try. It is necessary, not sufficient."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence
from typing import NamedTuple

from fluxsched_py.engine.matching.feasibility import Feasible
from fluxsched_py.engine.model.load import COUNT, IDLE, ITEM, MEMORY, SHARE, Key, Load
from fluxsched_py.engine.model.node_type import NodeType
from fluxsched_py.engine.model.ranks import RankSet
from fluxsched_py.engine.model.request import Shape
from fluxsched_py.values import WHOLE_GPU
from rlite import idset
from rlite.idset import count

# What is measured on a node, besides the site's own types. No type can have one of these names.
CORES, GPUS, MIB, WHOLE_NODE = "core", "gpu", "memory", "node"
LARGEST_SHARE, NUMA_CORES, NUMA_MIB = "gpu share", "cores of a domain", "memory of a domain"

BUILT_IN = frozenset((CORES, GPUS, MIB, WHOLE_NODE, LARGEST_SHARE, NUMA_CORES, NUMA_MIB))
_MAX_STEPS = 16


class NeedKind(NamedTuple):
    """Needs of one kind differ only in their numbers, so the least of several says a lot."""

    on_node: tuple[str, ...]
    pools: tuple[str, ...]
    several_pieces: bool
    counts_nodes: bool


class Need(NamedTuple):
    """What one class of jobs needs, or the least that several do."""

    kind: NeedKind
    on_node: tuple[int, ...]  # for one piece, in the order of the kind's names
    pools: tuple[int, ...]
    pieces: int
    duration: float
    ranks: RankSet

    @property
    def piece(self) -> Shape:
        """The shape of one piece, as far as counting goes."""
        amounts = dict(zip(self.kind.on_node, self.on_node))
        cores, gpus, whole = amounts[CORES], amounts.get(GPUS, 0), WHOLE_NODE in amounts
        return Shape(1, cores, gpus, whole, memory=amounts.get(MIB, 0))


def need_of(job: Feasible, shortest: float) -> Need:
    """The need of some jobs, given their shortest duration."""
    request = job.request
    piece, pieces = request.piece, request.needed
    if job.most_nodes == 1:
        piece, pieces = request.shape, 1
    amounts = {
        CORES: piece.all_cores,
        GPUS: piece.whole_gpus,
        MIB: piece.memory * piece.slots,
        WHOLE_NODE: int(piece.exclusive),
        LARGEST_SHARE: piece.gpu_share,
    }
    if piece.level == "numa":
        amounts[NUMA_CORES] = piece.cores
        amounts[NUMA_MIB] = piece.memory * piece.slots // piece.units
    for want in piece.wants:
        amounts[want.type] = want.amount * piece.slots if want.per_slot else want.amount
    amounts, pools = {name: n for name, n in amounts.items() if n}, dict(request.pools)
    kind = NeedKind(tuple(amounts), tuple(pools), pieces > 1, bool(request.nodes and pieces > 1))
    return Need(
        kind, tuple(amounts.values()), tuple(pools.values()), pieces, shortest, job.eligible_ranks
    )


Needs = tuple[Need, ...]  # of one kind, by duration; met if any of them is


def least(groups: Sequence[Needs]) -> Needs:
    """A few needs of which one is met wherever any of these is.

    A short job may use what is reserved and a small one may not need to, so the least duration
    with the least amounts would say little. Instead there is a step for each duration at which
    the least amounts so far fall.
    """
    ranks = RankSet.union(group[0].ranks for group in groups)
    steps: list[Need] = []
    for need in sorted(itertools.chain(*groups), key=operator.attrgetter("duration")):
        last = steps[-1] if steps else need
        on_node, pools = (
            tuple(map(min, last.on_node, need.on_node)),
            tuple(map(min, last.pools, need.pools)),
        )
        pieces, duration = min(last.pieces, need.pieces), need.duration
        if steps and (on_node, pools, pieces) == (last.on_node, last.pools, last.pieces):
            continue
        if steps and (last.duration == duration or len(steps) == _MAX_STEPS):
            duration = steps.pop().duration
        steps.append(Need(need.kind, on_node, pools, pieces, duration, ranks))
    return tuple(steps)


def free_amount(name: str, node_type: NodeType, load: Load) -> int:
    """How much of one thing that a need names is free on a node."""
    if name == CORES:
        return count(node_type.free_cores(load))
    if name == GPUS:
        return count(node_type.free_gpus(load))
    if name == MIB:
        return node_type.free_memory(load)
    if name == WHOLE_NODE:
        return int(load == IDLE)
    if name == NUMA_CORES:
        free = node_type.free_cores(load)
        return max([count(free & domain) for domain in node_type.geometry.cores], default=0)
    held = dict(load.extras)
    if name == NUMA_MIB:
        sizes = node_type.memory.items()
        return max([n - held.get(Key(MEMORY, "", str(numa)), 0) for numa, n in sizes], default=0)
    if name == LARGEST_SHARE:
        shares = [
            node_type.partial_gpus.get(gpu, WHOLE_GPU) - held.get(Key(SHARE, "", str(gpu)), 0)
            for gpu in idset.members(node_type.any_gpus & ~load.gpus)
        ]
        return max(shares, default=0)
    items = node_type.equipment.items
    free_items = sum([i.type == name and Key(ITEM, name, i.name) not in held for i in items])
    return max(free_items, node_type.counters.get(name, 0) - held.get(Key(COUNT, name, ""), 0))
