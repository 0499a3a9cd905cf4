"""See whether early ends could bring a promise forward, without making it anew.

A forecast leaves a *profile*: how many pieces the job lacked at each moment before its start. An
early end adds room on its own nodes until the time at which it was expected. That is taken off the
profile, and only when nothing is lacking at some moment is a new forecast worth its cost. Starts
are never put back in, so the profile errs only towards a forecast that finds nothing better.
"""

from __future__ import annotations

import bisect
import itertools
import operator
from collections.abc import Iterator

from fluxsched_py.engine.backfill.promise import Lack, Promise
from fluxsched_py.engine.matching.matcher import Matcher
from fluxsched_py.engine.model.load import IDLE, Load, add
from fluxsched_py.engine.model.node_loads import Holding
from fluxsched_py.engine.model.node_type import NodeType
from fluxsched_py.engine.model.ranks import Positions, RankSet, bits_at
from fluxsched_py.engine.model.work import WorkMeter
from fluxsched_py.engine.state.cluster import Cluster
from fluxsched_py.engine.state.ledger import ExpectedEnd, Ledger
from fluxsched_py.steps import Steps
from rlite import idset

_Stays = tuple[tuple[ExpectedEnd, Load], ...]  # the jobs on a node, the last to end first


class Mender:
    """Takes the early ends that a promise has heard of into its profile."""

    def __init__(
        self, promise: Promise, ledger: Ledger, cluster: Cluster, matcher: Matcher, meter: WorkMeter
    ) -> None:
        self._promise, self._ledger, self._index = promise, ledger, ledger.view.index
        self._matcher, self._meter = matcher, meter
        self._target = promise.feasible.least_target
        self._counter, self._shape = self._target.counter(), self._target.request.shape
        self._is_by_count = not (self._shape.picky or cluster.config.cores_per_gpu)

    def may_improve(self) -> Steps[bool]:
        """Whether the job might now fit at some moment before its start."""
        profile, freed = self._promise.profile, self._promise.freed_early
        self._promise.freed_early = []
        ranks = RankSet.from_blocks([(it.block, it.positions) for _, it in freed])
        jobs = self._ledger.jobs_on(ranks - self._index.idle_ranks())
        staying = [(job.end, it) for job in jobs for it in job.holdings]
        for number, (was, (block, positions, grant)) in enumerate(freed):
            # As things were when it ended: those that ended after it were still there.
            others = staying + freed[number + 1 :]
            for node_type, nodes, stays in self._alike(block, positions, others):
                for since, until, gain in (yield from self._gains(node_type, stays, was, grant)):
                    if _takes_off(profile, since, until, gain, bits_at(block, nodes)):
                        return True
                if self._meter.spend(10 + len(others) + len(profile) // 8):
                    yield
        return False

    def _alike(
        self, block: int, positions: Positions, others: list[tuple[ExpectedEnd, Holding]]
    ) -> Iterator[tuple[NodeType, Positions, _Stays]]:
        """Those of some nodes that the job can use, in groups with one type and the same jobs."""
        groups: list[tuple[Positions, _Stays]] = [
            (positions & self._target.ranks.in_block(block), ())
        ]
        here = [it for it in others if it[1].block == block and it[1].positions & positions]
        for end, (_, theirs, grant) in sorted(here, key=operator.itemgetter(0), reverse=True):
            with_it = [(nodes & theirs, (*stays, (end, grant))) for nodes, stays in groups]
            groups = [it for it in (*with_it, *[(n & ~theirs, s) for n, s in groups]) if it[0]]
        for (nodes, stays), shard in itertools.product(groups, self._index.shards_in(block)):
            if nodes & shard.up:
                for kind, some in self._index.types_of(
                    shard, nodes & shard.up, self._shape.sees_equipment
                ):
                    yield kind, some, stays

    def _gains(
        self, node_type: NodeType, stays: _Stays, was: ExpectedEnd, grant: Load
    ) -> Steps[list[tuple[ExpectedEnd | None, ExpectedEnd, int]]]:
        """From when until when a node has room for how many more pieces. None is from now on."""
        found, load, until = [], IDLE, min(was, self._promise.after or was)
        for end, its_grant in (*stays, (None, IDLE)):
            if end is None or end < until:
                if gain := (yield from self._gain(node_type, add(load, grant), load)):
                    found.append((end, until, gain))
                until = end or until
            load = add(load, its_grant)
            if not self._counter.on_node(node_type, load):
                break
        return found

    def _gain(self, node_type: NodeType, before: Load, load: Load) -> Steps[int]:
        """How much more room by count a node has under one load than under another.

        It is -1 if only the matcher finds more room.
        """
        counter, accepts, request = self._counter, self._matcher.accepts, self._target.request
        room = counter.on_node(node_type, load)
        gain = room - counter.on_node(node_type, before)
        if gain > 0 or self._is_by_count:
            return max(0, gain)
        for pieces in range(room, self._promise.feasible.fewest_on_a_node - 1, -1):
            if (yield from accepts(node_type, load, request, pieces)) and not (
                yield from accepts(node_type, before, request, pieces)
            ):
                return -1
        return 0


def _takes_off(
    profile: list[Lack], since: ExpectedEnd | None, until: ExpectedEnd, gain: int, ranks: int
) -> bool:
    """Count a gain on some ranks. Returns whether nothing is then lacking while it lasts."""
    first = 0 if since is None else max(0, bisect.bisect_left(profile, (since, 1 << 62)) - 1)
    for at in range(first, bisect.bisect_left(profile, (until,))):
        moment, lacking, closed = profile[at]
        if nodes := idset.count(ranks & ~closed):
            profile[at] = Lack(moment, lacking := lacking - max(0, gain) * nodes, closed)
            if lacking <= 0:
                return True
    return False
