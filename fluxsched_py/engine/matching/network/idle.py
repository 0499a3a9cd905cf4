"""Send a one-node job to a leaf that is already broken into, so that whole ones stay free."""

from __future__ import annotations

from fluxsched_py.engine.matching.picker import Picker
from fluxsched_py.engine.matching.picks import Pick
from fluxsched_py.engine.model.ranks import Positions, ranks_at
from fluxsched_py.engine.state.cluster import Cluster
from fluxsched_py.engine.state.gauges import Gauge
from fluxsched_py.steps import Steps
from rlite.idset import count


class IdleNodes:
    """Keeps for each node how many idle nodes its leaf has. It catches up when it is used."""

    def __init__(self, cluster: Cluster) -> None:
        self.fabric, self._index = cluster.fabric, cluster.index
        self._seen: dict[int, Positions] = {}  # the idle nodes, when it last looked
        self._stale: set[int] = set()  # the leaves that have changed, and are yet to be counted
        self._numbers = [0] * len(self.fabric.ranks)
        self._gauges = {block: Gauge() for ranks in self.fabric.ranks for block in ranks.blocks}

    def tightest(self, picker: Picker, pick: Pick) -> Steps[Pick]:
        """An idle node that is just like a picked one, in the leaf that has the fewest idle."""
        yield from self._catch_up(picker)
        node_type, rank = pick.placer.node_type, ranks_at(pick.shard.block, pick.positions)[0]
        rater, ranks = picker.cache.rater(), picker.peers_of(rank)
        if pick.placer.shape.sees_equipment:
            ranks &= picker.view.index.variants[node_type.base][node_type]
        audience = rater.audience(rank)
        best = None
        for shard in picker.view.families[node_type.base]:
            nodes = shard.idle and shard.idle & picker.usable(shard, ranks)
            if nodes and rater.mix.insisted:
                nodes &= sum([p for p, it in rater.audiences(shard.block) if it == audience])
            if nodes:
                nodes = self._gauges[shard.block].lowest(nodes)
                first = nodes & -nodes
                leaf = self.fabric.leaf_of[ranks_at(shard.block, first)[0]]
                number = self._numbers[leaf]
                if best is None or number < best[0]:
                    best = (number, shard, first)
            if picker.meter.spend(3):
                yield
        return pick._replace(shard=best[1], positions=best[2]) if best else pick

    def _catch_up(self, picker: Picker) -> Steps[None]:
        idle = self._index.idle_ranks().blocks
        for block in self._gauges:
            changed = idle.get(block, 0) ^ self._seen.get(block, 0)
            if changed:
                self._stale.update(map(self.fabric.leaf_of.__getitem__, ranks_at(block, changed)))
        self._seen = idle
        while self._stale:
            leaf = self._stale.pop()
            blocks = self.fabric.ranks[leaf].blocks.items()
            number = sum([count(nodes & idle.get(block, 0)) for block, nodes in blocks])
            if not any(self.fabric.leaves[leaf].path):
                number = 0  # nodes that the network does not name are no loss to wider jobs
            for block, nodes in blocks:
                self._gauges[block].flip(nodes, number ^ self._numbers[leaf])
            self._numbers[leaf] = number
            if picker.meter.spend(2 * len(blocks)):
                yield
