"""What to keep of a node for a job whose promise waits for jobs without a time limit.

Nobody knows which of those ends first, and some never end. So besides its claims, the job keeps
what is free on each node where a job has ended, up to what it could use there. It takes whichever
nodes have enough first. Later jobs with a limit may still use what is kept.
"""

from __future__ import annotations

from collections.abc import Callable

from fluxsched_py.engine.backfill.promise import Promise
from fluxsched_py.engine.backfill.tier import Tiers
from fluxsched_py.engine.matching.feasibility import Feasible
from fluxsched_py.engine.model.load import COUNT, IDLE, ITEM, MEMORY, Key, Load, extras_of
from fluxsched_py.engine.model.node_type import NodeType
from fluxsched_py.engine.model.ranks import RankSet
from fluxsched_py.engine.model.request import Shape
from fluxsched_py.engine.model.work import WorkMeter
from fluxsched_py.engine.state.cluster import Cluster
from fluxsched_py.engine.state.ledger import Ledger
from rlite import idset


class Keeper:
    """Works out the kept claims for one book. `ledger` gives the ledger that it plans by."""

    def __init__(
        self, ledger: Callable[[], Ledger], tiers: Tiers, cluster: Cluster, meter: WorkMeter
    ) -> None:
        self._ledger, self._tiers, self._cluster, self._meter = ledger, tiers, cluster, meter

    def came_free(self, promises: list[Promise], ranks: RankSet) -> None:
        """On each node, only the first job that is blocked there begins to keep anything."""
        unwanted = ranks
        for promise in [it for it in promises if not it.waits_for_calendar]:
            eligible = promise.feasible.eligible_ranks
            if promise.has_no_date:
                self.keep_pools(promise)
                self.keep(
                    promise, (unwanted & eligible) | ((ranks - unwanted) & promise.kept.ranks)
                )
            unwanted -= eligible

    def keep(self, promise: Promise, ranks: RankSet) -> None:
        """Work out anew what a promise keeps on some nodes."""
        index, sees_equipment = (
            self._ledger().view.index,
            promise.feasible.smallest.shape.sees_equipment,
        )
        for shard, nodes in index.parts_of(ranks):
            for node_type, some in index.types_of(shard, nodes, sees_equipment):
                for same, load in shard.by_load(some):
                    promise.kept.put(shard.block, same, _kept_on(node_type, load, promise.feasible))
                    self._meter.spend(20)
        if ranks:
            promise.reach |= ranks
            for tier in self._tiers.each:
                tier.widen(promise, ranks)

    def keep_pools(self, promise: Promise) -> None:
        """Have a promise keep as much of each pool as its job needs, beyond what is in use."""
        used, totals = self._ledger().pools_in_use, self._cluster.catalog.pools
        for kind, amount in promise.feasible.smallest.pools:
            promise.pools[kind] = min(totals.get(kind, 0), used.get(kind, 0) + amount)


def _kept_on(node_type: NodeType, load: Load, job: Feasible) -> Load:
    """The claim on one node. Like any claim, its amounts include those that are in use."""
    request, pieces = job.smallest, job.least_target.counter().on_node(node_type, IDLE)
    if request.sizes:
        request = request.sized_for(node_type.key.own_cores)
    shape = request.shape if request.nodes else request.shape._replace(bundles=pieces)
    if not pieces:
        return IDLE
    if shape.exclusive:
        return Load(node_type.cores, node_type.gpus, exclusive=True)
    amounts = {**_memory(node_type, load, shape), **_equipment(node_type, load, shape)}
    return Load(_cores(node_type, load, shape), _gpus(node_type, load, shape), extras_of(amounts))


def _cores(node_type: NodeType, load: Load, shape: Shape) -> int:
    """A job with a strict locality may need its cores in any one domain."""
    free = node_type.free_cores(load)
    if not shape.gpus:
        free &= ~node_type.guarded(node_type.free_gpus(load))
    if shape.whole_cell:
        return free
    domains = node_type.geometry.cores if shape.strict else (free,)
    return sum([idset.lowest(free & domain, shape.all_cores) for domain in domains])


def _gpus(node_type: NodeType, load: Load, shape: Shape) -> int:
    """A job to which not all GPUs are alike may need any of them."""
    if not shape.gpus:
        return 0
    if shape.strict or shape.gpu_share or shape.gpu_models or shape.gpu_memory:
        return node_type.any_gpus
    return idset.lowest(node_type.free_gpus(load), shape.whole_gpus)


def _memory(node_type: NodeType, load: Load, shape: Shape) -> dict[Key, int]:
    held, wanted, amounts = dict(load.extras), shape.memory * shape.slots, {}
    for numa, size in node_type.memory.items() if wanted else ():
        key = Key(MEMORY, "", str(numa))
        kept = min(wanted, size - held.get(key, 0))
        if kept > 0:
            amounts[key] = held.get(key, 0) + kept
            wanted -= 0 if shape.strict else kept
    return amounts


def _equipment(node_type: NodeType, load: Load, shape: Shape) -> dict[Key, int]:
    held, amounts = dict(load.extras), {}
    for want in shape.wants:
        wanted, key = want.amount * (shape.slots if want.per_slot else 1), Key(COUNT, want.type, "")
        amounts[key] = min(node_type.counters.get(want.type, 0), held.get(key, 0) + wanted)
        for item in node_type.equipment.items:
            if item.type == want.type:
                amounts[Key(ITEM, item.type, item.name)] = 1
    return amounts
