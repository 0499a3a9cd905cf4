"""What a placement would cost later jobs: how much GPU it makes unusable. It only breaks ties."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from fluxsched_py.engine.model.demand import Kind, Mix
from fluxsched_py.engine.model.geometry import Geometry
from fluxsched_py.engine.model.load import Load
from fluxsched_py.engine.model.node_type import FIRST_DOMAIN, FREE_CORES, FREE_GPUS, Free, NodeType
from fluxsched_py.engine.model.ranks import BLOCK, Positions, RankSet, locate
from fluxsched_py.engine.node.placer import NodePlacer
from fluxsched_py.engine.node.usable import Tally, Yardstick
from fluxsched_py.engine.solver.problem import Plan
from fluxsched_py.values import WHOLE_GPU
from rlite import idset
from rlite.idset import count

# Growth is compared in steps of a GPU, so that a node which is nearly as good wins if it is fuller.
STEPS = 25
_LOCAL = 0.5  # how much the growth in a home or a socket counts beside that on the whole node
_MAX_AUDIENCES = 16  # in a block; the nodes of any further ones are rated as if all could use them


class Tie(NamedTuple):
    """What decides between nodes that offer the same cost. Lower is better."""

    wasted: int  # GPUs that are taken along with a whole node or cell
    growth: int  # of unusable GPU, in steps
    insisted: int  # the weight of the jobs that insist on nodes like this one


class Score(NamedTuple):
    """What decides between plans of the same cost on one node. Lower is better."""

    wasted: int
    growth: float  # in GPUs
    part: int  # the units left of the GPU for a lone share; 0 if there is no choice


class Audience(NamedTuple):
    """Which kinds of job may use a node, and the weight of those that insist on it."""

    insisted: int
    barred: frozenset[RankSet]  # the kinds that insist on one of these sets may not


EVERYONE = Audience(0, frozenset())


class _Group(NamedTuple):
    """The domains and GPU classes of one home, or of a socket that is more than a home."""

    domains: list[int]
    classes: list[int]
    yardstick: Yardstick
    kinds: Tally


class Rater:
    """Rates placements against one mix of jobs."""

    def __init__(self, mix: Mix) -> None:
        self.mix = mix
        self._sets = list({kind.ranks: 0 for kind in mix.kinds if kind.ranks} | mix.insisted)
        self._audiences: dict[int, list[tuple[Positions, Audience]]] = {}
        self._node_sticks: dict[int, Yardstick] = {}  # by the number of GPUs
        self._group_sticks: dict[tuple[int, int], Yardstick] = {}  # by those of cores and GPUs
        self._masks: dict[tuple[int, Audience, bool], tuple[Yardstick, Tally]] = {}
        self._groups: dict[tuple[Geometry, Audience], list[_Group]] = {}

    def audiences(self, block: int) -> list[tuple[Positions, Audience]]:
        """The nodes of a block by their audience, the least insisted on first."""
        if block not in self._audiences:
            cells = [((1 << BLOCK) - 1, EVERYONE)]
            for ranks in self._sets:
                inside, weight = ranks.in_block(block), self.mix.insisted.get(ranks, 0)
                split = [(p & inside, a._replace(insisted=a.insisted + weight)) for p, a in cells]
                split += [(p & ~inside, a._replace(barred=a.barred | {ranks})) for p, a in cells]
                split = [cell for cell in split if cell[0]]
                if len(split) <= _MAX_AUDIENCES:
                    cells = split
            self._audiences[block] = sorted(cells, key=lambda cell: cell[1].insisted)
        return self._audiences[block]

    def audience(self, rank: int) -> Audience:
        """The audience of one node: which kinds of job may use it."""
        block, position = locate(rank)
        return next(it for nodes, it in self.audiences(block) if nodes >> position & 1)

    def unusable(self, node_type: NodeType, free: Free, audience: Audience) -> float:
        """How many of a node's free GPUs the jobs in demand could not use."""
        if not (self.mix.kinds and free.gpu):
            return 0.0
        stick, kinds = self._mask(node_type, audience, free.idle)
        cores, whole = free.counts[FREE_CORES], free.counts[FREE_GPUS]
        usable = stick.usable(kinds, cores, sum(free.memory), whole, free.all_parts)
        return max(0.0, free.gpu / 1000 - usable / stick.per_gpu)

    def rate(
        self, placer: NodePlacer, load: Load, free: Free, plans: list[Plan], audience: Audience
    ) -> tuple[Score, ...]:
        """Score each plan by how much GPU it makes unusable.

        That is measured on the whole node, and again in each home and socket alone.
        """
        shape = placer.shape
        if not (self.mix.kinds and free.gpu):
            return tuple([Score(_wasted(placer, plan), 0, 0) for plan in plans])
        stick, kinds = self._mask(placer.node_type, audience, free.idle)
        cores, memory = free.counts[FREE_CORES], sum(free.memory)
        whole, parts = free.counts[FREE_GPUS], free.all_parts
        before = stick.usable(kinds, cores, memory, whole, parts)
        if shape.exclusive:
            growth = before / stick.per_gpu - placer.gpu_taken
            return tuple([Score(_wasted(placer, plan), growth, 0) for plan in plans])
        if free.idle:
            _, kinds = self._mask(placer.node_type, audience, False)
        cores, memory = cores - placer.need_cores, memory - placer.need_memory
        groups = self._groups.get((placer.geometry, audience)) or self._groups_of(placer, audience)
        supply = placer.cores_by_domain(load, free), placer.memory_by_domain(load, free)
        on_node: dict[int, float] = {}  # by the part that is used
        scores = []
        for plan in plans:
            options = []
            for part in _parts(placer, free, plan):
                if part not in on_node:
                    left = _after(whole, parts, shape.units * shape.gpus, shape.gpu_share, part)
                    loss = before - stick.usable(kinds, cores, memory, *left)
                    on_node[part] = loss / stick.per_gpu - (1 + _LOCAL) * placer.gpu_taken
                local = _local_loss(placer, free, supply, groups, plan, part)
                options.append((round(on_node[part] + _LOCAL * local, 2), part))
            scores.append(Score(_wasted(placer, plan), *min(options)))
        return tuple(scores)

    def _mask(self, node_type: NodeType, audience: Audience, idle: bool) -> tuple[Yardstick, Tally]:
        """A node's yardstick, and the kinds that may use the node."""
        gpus = max(8, 1 << (count(node_type.any_gpus) - 1).bit_length())
        found = self._masks.get((gpus, audience, idle))
        if found is None:
            if gpus not in self._node_sticks:
                self._node_sticks[gpus] = Yardstick(self.mix.kinds.items(), gpus)
            stick = self._node_sticks[gpus]
            kinds = stick.only(lambda k: k.ranks not in audience.barred and idle >= k.whole_node)
            found = self._masks[gpus, audience, idle] = (stick, kinds)
        return found

    def _groups_of(self, placer: NodePlacer, audience: Audience) -> list[_Group]:
        geometry, groups = placer.geometry, []
        places = list(zip(geometry.local, geometry.home_gpus))
        sockets = [cell for cell in geometry.packages if cell not in geometry.local]
        for domains, gpus in places + [(cell, geometry.contents(cell)[1]) for cell in sockets]:
            if domains and gpus:
                classes = [n for n, alike in enumerate(geometry.class_gpus) if alike & gpus]
                stick = self._group_stick(count(geometry.contents(domains)[0]), count(gpus))
                kinds = stick.only(lambda kind: kind.ranks not in audience.barred)
                groups.append(_Group(idset.members(domains), classes, stick, kinds))
        self._groups[geometry, audience] = groups
        return groups

    def _group_stick(self, cores: int, gpus: int) -> Yardstick:
        """The yardstick for a group of this size. It counts as much of one unit as fits there."""
        if (cores, gpus) not in self._group_sticks:
            kinds = []
            for kind, weight in self.mix.kinds.items():
                here = min(gpus, kind.gpus // kind.units)
                its_cores = max(1, min(cores, kind.cores * here // kind.gpus))
                memory = kind.memory * here // kind.gpus
                kinds.append(
                    (Kind(its_cores, here, kind.share, memory, 1, False, kind.ranks), weight)
                )
            self._group_sticks[cores, gpus] = Yardstick(kinds, gpus)
        return self._group_sticks[cores, gpus]


def _wasted(placer: NodePlacer, plan: Plan) -> int:
    if placer.shape.exclusive:
        return count(placer.node_type.gpus) - sum(plan.gpus)
    if placer.shape.whole_cell:
        return count(placer.geometry.contents(plan.domains)[1]) - sum(plan.gpus)
    return 0


def _parts(placer: NodePlacer, free: Free, plan: Plan) -> list[int]:
    """The GPUs among which a lone share may choose, by the units that are left of them."""
    if not placer.chooses_part:
        return [0]
    number, share = plan.gpus.index(1), placer.shape.gpu_share
    parts = [units for units in free.parts[number] if units >= share]
    return [*parts, WHOLE_GPU] if free.counts[FIRST_DOMAIN + len(free.memory) + number] else parts


def _local_loss(
    placer: NodePlacer,
    free: Free,
    supply: tuple[Sequence[int], Sequence[int]],
    groups: list[_Group],
    plan: Plan,
    part: int,
) -> float:
    """How much less GPU is usable with local cores and memory once a plan is carried out."""
    loss, first_class, (all_cores, all_memory) = 0.0, FIRST_DOMAIN + len(free.memory), supply
    for domains, classes, stick, kinds in groups:
        cores = used = memory = whole = gpus = 0
        for domain in domains:
            used += plan.cores[domain]
        for number in classes:
            gpus += plan.gpus[number]
        if not (used or gpus):
            continue
        parts: tuple[int, ...] = ()
        for domain in domains:
            cores, memory = cores + all_cores[domain], memory + all_memory[domain]
        for number in classes:
            whole, parts = whole + free.counts[first_class + number], parts + free.parts[number]
        before = stick.usable(kinds, cores, memory, whole, parts)
        if before:
            memory = max(0, memory - placer.need_memory * used // placer.need_cores)
            left = _after(whole, parts, gpus, placer.shape.gpu_share, part)
            loss += (before - stick.usable(kinds, cores - used, memory, *left)) / stick.per_gpu
    return loss


def _after(
    whole: int, parts: tuple[int, ...], gpus: int, share: int, part: int
) -> tuple[int, tuple[int, ...]]:
    """The whole GPUs and parts that are left after some GPUs or shares are taken.

    A share comes out of the GPU that has `part` units left, or else out of the fullest.
    """
    if not (share and gpus):
        return whole - gpus, parts
    left = list(parts)
    for _ in range(gpus):
        used = part or min([units for units in left if units >= share], default=WHOLE_GPU)
        if used in left:
            left.remove(used)
        else:
            whole = max(0, whole - 1)
        if used > share:
            left.append(used - share)
    left.sort()
    return whole, tuple(left)
