"""What a job is charged: the GPUs that it holds, or that it would get on each kind of node."""

from __future__ import annotations

import math
from collections import Counter
from typing import NamedTuple

from fluxsched_py.engine.matching.feasibility import Feasible
from fluxsched_py.engine.model.load import IDLE, SHARE
from fluxsched_py.engine.model.node_loads import Holding
from fluxsched_py.engine.model.node_type import NodeType
from fluxsched_py.engine.model.ranks import RankSet
from fluxsched_py.engine.quota.accounts import Budget, Charge
from fluxsched_py.engine.state.cluster import Cluster
from fluxsched_py.options import matches
from fluxsched_py.values import WHOLE_GPU
from rlite import idset

Room = dict[Budget, float]  # what a job may take of each


def of_holdings(holdings: list[Holding], cluster: Cluster) -> Charge:
    """The whole GPUs and the shares in some holdings."""
    charge: Charge = {}
    for block, nodes, grant in holdings:
        units = dict.fromkeys(idset.members(grant.gpus), WHOLE_GPU)
        units.update({int(key.name): n for key, n in grant.extras if key.kind == SHARE})
        for shard in cluster.whole.index.shards_in(block) if units else ():
            number, known = idset.count(nodes & shard.members), shard.node_type.graph.gpu
            for gpu, amount in units.items() if number else ():
                model = known[gpu].model if gpu in known else None
                charge[model] = charge.get(model, 0) + number * amount
    return charge


class _Kind(NamedTuple):
    """Nodes on which a job is charged alike for each *portion*: a piece, or else a whole node."""

    ranks: RankSet
    charge: Charge  # for a portion
    pieces: int  # in a portion
    portions: int  # on an idle node

    def times(self, portions: int) -> Charge:
        return {model: portions * units for model, units in self.charge.items()}

    def affordable(self, room: Room) -> float:
        """How many portions some room pays for."""
        amounts = [(free, budget.amount(self.charge)) for budget, free in room.items()]
        return min(
            [max(0, free) // amount for free, amount in amounts if amount and free < math.inf],
            default=math.inf,
        )


class Fit(NamedTuple):
    """How a job can stay within some room."""

    verdict: Feasible  # cut to the nodes and the count on which it does
    charge: Charge  # what it then costs on the cheapest nodes of which there are enough


class Tariff:
    """What the jobs of one class would be charged. The true charge follows from the placement."""

    def __init__(self, verdict: Feasible, cluster: Cluster) -> None:
        self.verdict = verdict  # under no quota
        alike: dict[tuple[frozenset[tuple[str | None, int]], int, int], list[RankSet]] = {}
        for base, variants in cluster.whole.index.variants.items():
            ranks = RankSet.union(variants.values()) & verdict.eligible_ranks
            if ranks:
                charge, pieces, portions = self._portion(base)
                alike.setdefault((frozenset(charge.items()), pieces, portions), []).append(ranks)
        kinds = [_Kind(RankSet.union(sets), dict(key[0]), *key[1:]) for key, sets in alike.items()]
        self._kinds = sorted(kinds, key=lambda kind: sum(kind.charge.values()) / kind.pieces)
        self.is_free = not (verdict.request.shape.whole_cell or any([it.charge for it in kinds]))

    def _portion(self, node_type: NodeType) -> tuple[Charge, int, int]:
        piece, known = self.verdict.smallest.piece, node_type.graph.gpu
        room = max(1, self.verdict.least_target.counter().on_node(node_type, IDLE))
        if piece.exclusive:
            gpus = Counter([known[gpu].model for gpu in idset.members(node_type.gpus)])
            return {model: number * WHOLE_GPU for model, number in gpus.items()}, room, 1
        globs = piece.gpu_models or ["*"]
        models = [it for it in node_type.gpu_models if any([matches(it, f"*{g}*") for g in globs])]
        units = piece.units * piece.gpus * (piece.gpu_share or WHOLE_GPU)
        return {models[0] if len(models) == 1 else None: units} if units else {}, 1, room

    def least(self) -> int:
        """An amount that the job cannot do with less of."""
        kind = self._kinds[0]
        return sum(kind.charge.values()) * self.verdict.smallest.needed // kind.pieces

    def has_nodes(self, up: RankSet, kinds: list[_Kind] | None = None) -> bool:
        """Whether enough of its nodes, or of those of some kinds, are up to hold the job."""
        kinds = self._kinds if kinds is None else kinds
        pieces = sum([len(kind.ranks & up) * kind.portions * kind.pieces for kind in kinds])
        return pieces >= self.verdict.smallest.needed

    def within(self, room: Room, up: RankSet) -> Fit | None:
        """How the job fits some room on the nodes that are up, unless it cannot."""
        verdict, needed = self.verdict, self.verdict.smallest.needed
        paid = [(kind, kind.affordable(room) * kind.pieces) for kind in self._kinds]
        paid = [(kind, pieces) for kind, pieces in paid if pieces >= needed]
        if len(paid) < len(self._kinds):
            if not self.has_nodes(up, [kind for kind, _ in paid]):
                return self._on_a_mix(room, up) if len(self._kinds) > 1 else None
            verdict = verdict._replace(eligible_ranks=RankSet.union(it.ranks for it, _ in paid))
        most = min([pieces for _, pieces in paid])
        if most < verdict.request.pieces.most:
            verdict = verdict._replace(request=verdict.request.up_to(int(most)))
        kind = next((it for it, _ in paid[:-1] if self.has_nodes(up, [it])), paid[-1][0])
        return Fit(verdict, kind.times(-(-needed // kind.pieces)))

    def on(self, ranks: RankSet) -> Charge:
        """The most that the job costs at its smallest if it gets just these nodes."""
        charge: Counter[str | None] = Counter()
        for kind in self._kinds:
            portions = -(-self.verdict.smallest.needed // kind.pieces)
            charge.update(kind.times(min(portions, len(kind.ranks & ranks) * kind.portions)))
        return dict(charge)

    def _on_a_mix(self, room: Room, up: RankSet) -> Fit | None:
        """Keep the job to so few of the dearer nodes that it could fill them all."""
        room, missing, parts = dict(room), self.verdict.smallest.needed, []
        charge: Counter[str | None] = Counter()
        for kind in self._kinds:
            ranks, on_a_node = list(kind.ranks & up), kind.portions * kind.pieces
            paid_for = int(min(len(ranks), kind.affordable(room) / kind.portions))
            nodes = min(paid_for, -(-missing // on_a_node))
            cost = kind.times(nodes * kind.portions)
            room = {budget: free - budget.amount(cost) for budget, free in room.items()}
            charge.update(cost)
            parts += ranks[:nodes]
            missing -= nodes * on_a_node
            if missing <= 0:
                return Fit(self._fewest_on(RankSet.of(parts)), dict(charge))
        return None

    def _fewest_on(self, ranks: RankSet) -> Feasible:
        return self.verdict._replace(request=self.verdict.smallest, eligible_ranks=ranks)

    def one_kind_each(self, ranks: RankSet) -> list[Feasible]:
        """The job at its smallest on each kind of some nodes, the cheapest first."""
        return [self._fewest_on(it.ranks & ranks) for it in self._kinds if it.ranks.overlaps(ranks)]
