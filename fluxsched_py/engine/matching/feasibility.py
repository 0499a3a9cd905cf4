"""Whether a job could ever run: the matcher on an empty cluster."""

from __future__ import annotations

import math
from typing import NamedTuple, Union

from fluxsched_py.engine.matching import caps
from fluxsched_py.engine.matching.job_size import Excess, Limiter
from fluxsched_py.engine.matching.matcher import Extent, Matcher
from fluxsched_py.engine.matching.refusals import Refuser
from fluxsched_py.engine.matching.sizing import with_allowance
from fluxsched_py.engine.matching.target import Target
from fluxsched_py.engine.model.demand import Kind
from fluxsched_py.engine.model.load import IDLE
from fluxsched_py.engine.model.memo import Memo, size_of
from fluxsched_py.engine.model.ranks import BLOCK, NO_RANKS, RankSet
from fluxsched_py.engine.model.request import Ask, Request
from fluxsched_py.engine.model.resolve import resolve
from fluxsched_py.engine.model.succession import Succession
from fluxsched_py.engine.model.work import WorkMeter
from fluxsched_py.engine.state.cluster import Change, Cluster
from fluxsched_py.engine.state.fabric import Spread
from fluxsched_py.steps import Steps
from rlite.errors import InputError, quote

_MEMO_BYTES = 16 << 20
_JUDGE_WORK = 50


class Feasible(NamedTuple):
    """The verdict that an ask's jobs could run, were the cluster empty and all of it up."""

    request: Request
    allowed: RankSet  # by their constraint
    eligible_ranks: RankSet  # those of them that could hold a part of one; it gets no others
    smallest: Request  # with the fewest pieces of its count range that fit
    most_nodes: int
    fewest_on_a_node: int  # a node with room for fewer pieces is of no use to it
    kind: Kind | None  # what they add to the demand for GPUs
    nodes: int  # on an empty cluster
    spread: Spread  # on an empty cluster; empty for a count range
    succession: Succession | None = None

    @property
    def target(self) -> Target:
        """The target that the matcher is given to start one of the jobs."""
        return self._target(self.request, is_final=True)

    @property
    def least_target(self) -> Target:
        """The target with the fewest pieces that fit, which is what a blocked job is promised."""
        return self._target(self.smallest, is_final=False)

    def _target(self, request: Request, is_final: bool) -> Target:
        ranks, most_nodes, spread = self.eligible_ranks, self.most_nodes, self.spread
        return Target(request, ranks, most_nodes, spread, self.nodes, self.succession, is_final)


class Refusal(NamedTuple):
    """The verdict that an ask's jobs could never run, with the reason."""

    reason: str
    request: Request | None = None  # None if the ask itself is wrong
    doubtful: bool = False  # a topology that is not yet known might overturn it
    by_quota: bool = False


Verdict = Union[Feasible, Refusal]


class Judge:
    """Decides whether asks could ever run, regardless of what runs, is down or is drained."""

    def __init__(self, cluster: Cluster, matcher: Matcher, meter: WorkMeter) -> None:
        self._cluster, self._matcher, self._meter = cluster, matcher, meter
        self._verdicts: Memo[tuple[Ask, bool], Verdict] = Memo(_MEMO_BYTES)
        self._runnable: Memo[Target, bool] = Memo(_MEMO_BYTES // 4)

    def known(self, ask: Ask, insists: bool) -> Verdict | None:
        """The verdict on an ask if it is remembered, or else None."""
        return self._verdicts.get((ask, insists))

    def verdict(self, ask: Ask, insists: bool) -> Steps[Verdict]:
        """Decide on an ask. One whose `topo.wait` could never be met does not insist."""
        verdict = self.known(ask, insists)
        if verdict is None:
            verdict = yield from self._judge(ask, insists)
            size = 2 * size_of(ask) + len(self._cluster.ranks.blocks) * BLOCK // 4
            if not (isinstance(verdict, Refusal) and verdict.doubtful):
                self._verdicts.put((ask, insists), verdict, size)
            if self._meter.spend(_JUDGE_WORK + size // 200):
                yield
        return verdict

    def after_failure(self, job: Feasible, succession: Succession) -> Steps[Feasible]:
        """The verdict on a restarted job. It keeps off the nodes that it lost, unless it must."""
        lost = RankSet.from_bits(succession.lost)
        if (yield from self.runnable(job, lost)):
            job = job._replace(eligible_ranks=job.eligible_ranks - lost)
        return job._replace(succession=succession)

    def runnable(self, job: Feasible, closed: RankSet = NO_RANKS) -> Steps[bool]:
        """Whether a job could run on the nodes and devices that are up, less some nodes."""
        cluster, target = self._cluster, job.least_target
        if closed.overlaps(target.ranks):
            target = target._replace(ranks=target.ranks - closed)
        elif not target.ranks - cluster.available and not target.ranks.overlaps(cluster.degraded):
            return True
        found = self._runnable.get(target)
        if found is None:
            found = bool((yield from self._matcher.fits(cluster.idle, target)))
            size = size_of(job.request) + len(target.ranks.blocks) * BLOCK // 8
            self._runnable.put(target, found, size)
        return found

    def take_in(self, change: Change) -> None:
        """Forget what a change may have made untrue."""
        if change.lost or change.gained or change.retyped or change.rewired:
            self._runnable.clear()
        if change.may_change_verdicts:
            self._verdicts.clear()

    def still_holds(self, verdict: Verdict, ask: Ask, insists: bool, change: Change) -> bool:
        """Whether a verdict is sure to have outlasted a change."""
        if isinstance(verdict, Refusal) or change.rewired or (change.properties and ask.constraint):
            return False
        if change.rebooked and ask.options.reservation:
            return False
        # `topo.near` may name a device that only other nodes have.
        if change.reinstalled.overlaps(verdict.allowed) or (
            change.reinstalled and ask.options.near
        ):
            return False
        if not change.rules:
            return True
        try:
            request = resolve(ask, self._cluster.config, self._cluster.catalog, insists)
        except InputError:
            return False
        if caps.refusal(ask, request, request, self._cluster.config, insists):
            return False
        return request == verdict.request and not (request.pools or request.allowance)

    def _judge(self, ask: Ask, insists: bool) -> Steps[Verdict]:
        cluster, matcher = self._cluster, self._matcher
        try:
            asked = resolve(ask, cluster.config, cluster.catalog, insists)
            allowed = self._allowed(ask)
        except InputError as error:
            return Refusal(str(error))
        unknown = cluster.unknown_to(asked.shape.gpus)
        ranks = allowed - unknown if asked.shape.strict and unknown else allowed
        request, ranks, *_ = yield from with_allowance(Target(asked, ranks), cluster, matcher)
        if over := caps.refusal(ask, asked, request, cluster.config, insists):
            # With its request, a job that was accepted earlier goes on once `max-wait` has passed.
            return self._refusal(ask, request, *over)
        refuser = Refuser(ask, request, allowed, cluster, matcher)
        extent = None
        if not refuser.short_pool() and not (yield from refuser.unmatched_near()):
            extent = yield from self._extent(Target(request, ranks))
        if extent is None:
            if request.wait is not None:
                return (yield from self._judge(ask, False))
            reason, rests_on_topology = yield from refuser.reason(asked.least().shape)
            return self._refusal(ask, request, reason, rests_on_topology)
        eligible = yield from matcher.eligible_ranks(Target(request, ranks))
        most_nodes, fewest = 0, 1
        if request.limits:
            limiter = Limiter(ask, Target(request, eligible), cluster, matcher, self._extent)
            limited = yield from limiter.apply(extent)
            if isinstance(limited, Excess) and request.wait is not None:
                return (yield from self._judge(ask, False))
            if isinstance(limited, Excess):
                return self._refusal(ask, request, *limited)
            (request, eligible, most_nodes, *_), extent = limited
        if request.shape.ideal and not request.nodes and request.needed == request.pieces.most:
            counter = Target(request, ranks).counter()
            roomiest = max(counter.on_node(base, IDLE) for base in cluster.whole.families)
            most_nodes = extent.nodes
            fewest = max(1, request.needed - (most_nodes - 1) * roomiest)
        smallest = request.exactly(extent.pieces)
        kind = self._kind(request, extent, allowed, eligible)
        spread = extent.spread if smallest is request else ()
        return Feasible(
            request, allowed, eligible, smallest, most_nodes, fewest, kind, extent.nodes, spread
        )

    def _extent(self, target: Target) -> Steps[Extent | None]:
        """The extent of a target on an empty cluster, or None if it does not fit.

        A strict locality may refuse the fewest pieces and accept more, so the most are tried too.
        """
        request, whole = target.request, self._cluster.whole
        extent = yield from self._matcher.fits(whole, target._replace(request=request.least()))
        most = request.within(dict(self._cluster.catalog.pools))
        if not extent and most and request.shape.strict and most != request.least():
            extent = yield from self._matcher.fits(whole, target._replace(request=most))
        return extent

    def _refusal(self, ask: Ask, request: Request, reason: str, rests_on_topology: bool) -> Refusal:
        undiscovered = RankSet.from_bits(self._cluster.inventory.unknown)
        doubtful = rests_on_topology and undiscovered.overlaps(self._allowed(ask))
        if ask.options.reservation:
            reason = f"in reservation {quote(ask.options.reservation)}: {reason}"
        return Refusal(f"unsatisfiable request: {reason}", request, doubtful)

    def _allowed(self, ask: Ask) -> RankSet:
        allowed, name = self._cluster.allowed(ask.constraint), ask.options.reservation
        if not name:
            return allowed
        known = self._cluster.inventory
        known.admit(name, None, 0, -math.inf)
        reservation = known.reservations.get(name)  # the job waits if it cannot be read
        return allowed & RankSet.from_bits(reservation.ranks) if reservation else allowed

    def _kind(
        self, request: Request, extent: Extent, allowed: RankSet, eligible: RankSet
    ) -> Kind | None:
        shape, cluster = request.shape, self._cluster
        if not (shape.gpus or (shape.exclusive and not eligible.overlaps(cluster.without_gpus))):
            return None
        if not request.nodes:
            shape = shape._replace(bundles=-(-extent.pieces // extent.nodes))
        ranks = eligible if shape.gpu_models or shape.gpu_memory else allowed
        return Kind.of_shape(shape, ranks if cluster.ranks - cluster.without_gpus - ranks else None)
