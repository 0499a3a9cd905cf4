"""What a placement would cost later jobs: how much GPU it makes unusable. It only breaks ties."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from fluxsched_py.engine.model.demand import Kind, Mix
from fluxsched_py.engine.model.geometry import Geometry
from fluxsched_py.engine.model.load import Load
from fluxsched_py.engine.model.node_type import FIRST_DOMAIN, FREE_CORES, FREE_GPUS, Free, NodeType
from fluxsched_py.engine.model.ranks import BLOCK, Positions, RankSet
from fluxsched_py.engine.node.placer import Choice, NodePlacer
from fluxsched_py.engine.node.usable import Tally, Yardstick
from fluxsched_py.engine.solver.problem import Plan
from fluxsched_py.values import WHOLE_GPU
from rlite import idset
from rlite.idset import count

# Growth is compared in steps of a GPU, so that a node which is nearly as good wins if it is fuller.
NODE_STEPS, LOCAL_STEPS = 25, 8
_MAX_AUDIENCES = 16  # in a block; the nodes of any further ones are rated as if all could use them


class Tie(NamedTuple):
    """Lower is better."""

    wasted: int  # GPUs that are taken along with a whole node or cell
    growth: int  # of the node's unusable GPU, in steps
    insisted: int  # the weight of the jobs that insist on nodes like this one
    local_growth: int  # of the same measure, taken in each home and socket alone


class Score(NamedTuple):
    """Of one plan. Lower is better."""

    wasted: int
    growth: int
    local_growth: int  # in thousandths of a GPU


class Preference(NamedTuple):
    """How the plans of a choice compare on their node."""

    scores: tuple[Score, ...]  # for each plan
    parts: tuple[int, ...]  # for each, the units left of the GPU for a lone share; 0 is any

    def tie(self, audience: Audience) -> Tie:
        """How the node compares with others."""
        wasted, growth, local_growth = min(self.scores)
        return Tie(wasted, growth, audience.insisted, round(LOCAL_STEPS * local_growth / 1000))


class Audience(NamedTuple):
    """Who may use a node."""

    insisted: int
    barred: frozenset[RankSet]  # the kinds that insist on one of these sets may not


EVERYONE = Audience(0, frozenset())


class _Group(NamedTuple):
    """A home, or a socket that is more than a home."""

    domains: list[int]
    classes: list[int]
    yardstick: Yardstick


Growths = dict[int, int]  # in steps, by the part of a GPU that is used, as in `Preference`


class Rater:
    """Rates placements against one mix of jobs."""

    def __init__(self, mix: Mix) -> None:
        self.mix = mix
        self._sets = list({kind.ranks: 0 for kind in mix.kinds if kind.ranks} | mix.insisted)
        self._audiences: dict[int, list[tuple[Positions, Audience]]] = {}
        self._node_sticks: dict[int, Yardstick] = {}  # by the number of GPUs
        self._group_sticks: dict[tuple[int, int], Yardstick] = {}  # by those of cores and GPUs
        self._masks: dict[tuple[int, Audience, bool], tuple[Yardstick, Tally]] = {}
        self._groups: dict[Geometry, list[_Group]] = {}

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

    def unusable(self, node_type: NodeType, free: Free, audience: Audience) -> float:
        """Of a node's free GPUs."""
        if not (self.mix.kinds and free.gpu):
            return 0.0
        stick, kinds = self._mask(node_type, audience, free.idle)
        cores, whole = free.counts[FREE_CORES], free.counts[FREE_GPUS]
        usable = stick.usable(kinds, cores, sum(free.memory), whole, free.all_parts)
        return max(0.0, free.gpu / 1000 - usable / stick.per_gpu)

    def growths(self, placer: NodePlacer, free: Free, audience: Audience) -> Growths:
        """By how much a node's unusable GPU would grow. It is empty if the shape cannot fit."""
        shape, node_type = placer.shape, placer.node_type
        if not (self.mix.kinds and free.gpu):
            return {0: 0}
        stick, kinds = self._mask(node_type, audience, free.idle)
        cores, memory = free.counts[FREE_CORES], sum(free.memory)
        whole, parts, share = free.counts[FREE_GPUS], free.all_parts, shape.gpu_share
        before = stick.usable(kinds, cores, memory, whole, parts) - placer.gpu_taken * stick.per_gpu
        if shape.exclusive:
            return {0: round(NODE_STEPS * before / stick.per_gpu)}
        if free.idle:
            _, kinds = self._mask(node_type, audience, False)
        cores, memory = cores - placer.need_cores, memory - placer.need_memory
        if min(cores, memory, whole - placer.need_gpus) < 0:
            return {}
        options = [0]
        if placer.chooses_part:
            options = [units for units in parts if units >= share]
            if whole:
                options.append(WHOLE_GPU)
        found = {}
        for part in options:
            left = _after(whole, parts, shape.units * shape.gpus, share, part)
            after = stick.usable(kinds, cores, memory, *left)
            found[part] = round(NODE_STEPS * (before - after) / stick.per_gpu)
        return found

    def rate(
        self, placer: NodePlacer, load: Load, free: Free, choice: Choice, growths: Growths
    ) -> Preference:
        """How the plans of a choice compare."""
        scores, parts = [], []
        supply = placer.cores_by_domain(load, free), placer.memory_by_domain(load, free)
        for plan in choice.plans:
            options = [0]
            if 0 not in growths:
                options = _parts(free, plan.gpus.index(1), placer.shape.gpu_share)
            growth = min([growths[part] for part in options])
            local, part = min(
                [
                    (self._local_growth(placer, free, supply, plan, part), part)
                    for part in options
                    if growths[part] == growth
                ]
            )
            scores.append(Score(_wasted(placer, plan), growth, round(1000 * local)))
            parts.append(part)
        return Preference(tuple(scores), tuple(parts))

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

    def _local_growth(
        self,
        placer: NodePlacer,
        free: Free,
        supply: tuple[Sequence[int], Sequence[int]],
        plan: Plan,
        part: int,
    ) -> float:
        """Of the GPU that is unusable with local cores and memory."""
        shape, growth = placer.shape, -placer.gpu_taken
        if shape.exclusive or not (self.mix.kinds and free.gpu):
            return 0
        first_class, (all_cores, all_memory) = FIRST_DOMAIN + len(free.memory), supply
        for domains, classes, stick in self._groups_of(placer.geometry):
            cores = used = memory = whole = gpus = 0
            for domain in domains:
                cores, memory = cores + all_cores[domain], memory + all_memory[domain]
                used += plan.cores[domain]
            parts: tuple[int, ...] = ()
            for number in classes:
                whole, gpus = whole + free.counts[first_class + number], gpus + plan.gpus[number]
                parts += free.parts[number]
            if (used or gpus) and (whole or parts):
                before = stick.usable(stick.all_kinds, cores, memory, whole, parts)
                memory = max(0, memory - placer.need_memory * used // placer.need_cores)
                rest = _after(whole, parts, gpus, shape.gpu_share, part)
                after = stick.usable(stick.all_kinds, cores - used, memory, *rest)
                growth += (before - after) / stick.per_gpu
        return growth

    def _groups_of(self, geometry: Geometry) -> list[_Group]:
        if geometry not in self._groups:
            groups = list(zip(geometry.local, geometry.home_gpus))
            sockets = [cell for cell in geometry.packages if cell not in geometry.local]
            groups += [(cell, geometry.contents(cell)[1]) for cell in sockets]
            self._groups[geometry] = [
                _Group(
                    idset.members(domains),
                    [n for n, alike in enumerate(geometry.class_gpus) if alike & gpus],
                    self._group_stick(count(geometry.contents(domains)[0]), count(gpus)),
                )
                for domains, gpus in groups
                if domains and gpus
            ]
        return self._groups[geometry]

    def _group_stick(self, cores: int, gpus: int) -> Yardstick:
        """For the units of each kind, or as much of one as a group of this size could hold."""
        if (cores, gpus) not in self._group_sticks:
            kinds = []
            for kind, weight in self.mix.kinds.items():
                here = min(gpus, kind.gpus // kind.units)
                its_cores = max(1, min(cores, kind.cores * here // kind.gpus))
                memory = kind.memory * here // kind.gpus
                kinds.append((Kind(its_cores, here, kind.share, memory, 1, False, None), weight))
            self._group_sticks[cores, gpus] = Yardstick(kinds, gpus)
        return self._group_sticks[cores, gpus]


def _wasted(placer: NodePlacer, plan: Plan) -> int:
    if placer.shape.exclusive:
        return count(placer.node_type.gpus) - sum(plan.gpus)
    if placer.shape.whole_cell:
        return count(placer.geometry.contents(plan.domains)[1]) - sum(plan.gpus)
    return 0


def _parts(free: Free, number: int, share: int) -> list[int]:
    """The units that are left of each GPU of a class that has room for a share."""
    parts = [units for units in free.parts[number] if units >= share]
    return [*parts, WHOLE_GPU] if free.counts[FIRST_DOMAIN + len(free.memory) + number] else parts


def _after(
    whole: int, parts: tuple[int, ...], gpus: int, share: int, part: int
) -> tuple[int, tuple[int, ...]]:
    """Whole GPUs and parts, less some GPUs or shares. A share goes to `part`, or to the fullest."""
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
