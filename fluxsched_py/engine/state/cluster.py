"""The nodes as the matcher sees them, kept in step with the inventory."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from fluxsched_py.config import Config, QueueRules
from fluxsched_py.engine.model.load import IDLE
from fluxsched_py.engine.model.memo import Memo, size_of
from fluxsched_py.engine.model.node_type import NodeType
from fluxsched_py.engine.model.ranks import BLOCK, NO_RANKS, RankSet
from fluxsched_py.engine.model.resolve import Catalog
from fluxsched_py.engine.model.site import Drained
from fluxsched_py.engine.model.work import WorkMeter
from fluxsched_py.engine.state.fabric import Fabric
from fluxsched_py.engine.state.index import Index
from fluxsched_py.engine.state.inventory import Inventory
from fluxsched_py.engine.state.node_types import NodeTypes, declarations
from fluxsched_py.engine.state.repairs import Repairs
from fluxsched_py.engine.state.view import View
from fluxsched_py.steps import Steps
from rlite import constraint, idset
from rlite.constraint import Constraint

_MEMO_BYTES = 8 << 20


class Change(NamedTuple):
    """What a refresh changed, so that only what rests on it is worked out again."""

    lost: RankSet  # went down, or left the instance
    gained: RankSet  # came up
    retyped: RankSet  # offer something else than before, perhaps only through a drain
    reinstalled: RankSet  # would offer something else than before even with nothing drained
    discovered: bool  # some rank's topology has become known
    properties: bool
    rules: bool  # an ask may now make another request
    policy: bool  # how the queue is served, over which network, or until when
    rewired: bool  # the network is another
    rebooked: bool  # the advance reservations are others
    reordered: bool  # the queue's order may be another
    warnings: list[str]

    @property
    def may_change_verdicts(self) -> bool:
        """Whether some job may have become possible or impossible."""
        causes = (self.reinstalled, self.properties, self.rules, self.rewired, self.rebooked)
        return any(causes)


class _Typing:
    """A type for each rank, and the indexes that are sorted by it."""

    def __init__(self, size: int, indexes: list[Index], meter: WorkMeter) -> None:
        self.of_rank: list[NodeType | None] = [None] * size
        self.ranks: dict[NodeType, RankSet] = {}
        self.indexes, self._meter = indexes, meter
        self._variants: dict[NodeType, dict[NodeType, RankSet]] = {}
        for index in indexes:
            index.variants = self._variants

    def assign(self, types: Iterable[tuple[NodeType | None, list[int]]]) -> Steps[RankSet]:
        """Give ranks their types; None removes them. Returns those whose type has changed."""
        moves: dict[tuple[NodeType | None, NodeType | None], list[int]] = {}
        for new, ranks in types:
            for rank in ranks:
                if self.of_rank[rank] is not new:
                    moves.setdefault((self.of_rank[rank], new), []).append(rank)
                    self.of_rank[rank] = new
                if self._meter.spend(1):
                    yield
        changed = []
        for (old, new), ranks in moves.items():
            moving = RankSet.of(ranks)
            changed.append(moving)
            if old:
                self._set_ranks(old, self.ranks[old] - moving)
            if new:
                self._set_ranks(new, self.ranks.get(new, NO_RANKS) | moving)
            if (old and old.base) is not (new and new.base):
                for index in self.indexes:
                    yield from self._move(index, moving, old, new)
            if self._meter.spend(10 + len(ranks) // 4):
                yield
        return RankSet.union(changed)

    def _set_ranks(self, node_type: NodeType, ranks: RankSet) -> None:
        variants = self._variants.setdefault(node_type.base, {})
        self.ranks[node_type] = variants[node_type] = ranks
        if not ranks:
            del self.ranks[node_type], variants[node_type]
        if not variants:
            del self._variants[node_type.base]

    def _move(
        self, index: Index, ranks: RankSet, old: NodeType | None, new: NodeType | None
    ) -> Steps[None]:
        for block, nodes in ranks.blocks.items():
            loads = index.shard(old.base, block).by_load(nodes) if old else [(nodes, IDLE)]
            for same, load in loads:
                if old:
                    index.remove(index.shard(old.base, block), same)
                if new:
                    index.shard(new.base, block).insert(same, load)
                if self._meter.spend(40):
                    yield


class Cluster:
    """Three indexes of the same ranks, and a snapshot of the inventory that they agree with."""

    def __init__(self, inventory: Inventory, meter: WorkMeter) -> None:
        self._meter = meter
        self.inventory = inventory.snapshot()
        self.revision: int | None = None  # the inventory's, as of the last finished refresh
        self.index = Index()
        self.view = View(self.index)
        self.idle = View(Index())  # as if no job ran
        self.whole = View(Index())  # as if no job ran, and nothing were down or drained
        size = inventory.ranks.bit_length()
        self.installed = _Typing(size, [self.whole.index], meter)  # drained devices included
        self.usable = _Typing(size, [self.index, self.idle.index], meter)
        self.node_types = NodeTypes(meter)
        self.catalog = Catalog()
        self.fabric = Fabric()
        self.repairs = Repairs()
        self.ranks = self.available = NO_RANKS
        self.degraded = NO_RANKS  # have a drained device
        self.flat = NO_RANKS  # have no topology, though others do
        self.without_gpus = NO_RANKS
        self.by_models: dict[frozenset[str], RankSet] = {}  # the others, by their GPUs' models
        self.by_own_cores: dict[int, RankSet] = {}  # and by the local cores that each GPU can have
        self.without_memory = NO_RANKS  # have none that is known, or granted to this instance
        self.placeless = NO_RANKS  # have GPUs of no known place, though others' GPUs have one
        self._allowed: Memo[Constraint, RankSet] = Memo(_MEMO_BYTES)

    @property
    def config(self) -> Config:
        """The site's policy, as of the last refresh."""
        return self.inventory.config

    def allowed(self, wanted: Constraint | None) -> RankSet:
        """The ranks that meet a constraint."""
        if wanted is None:
            return self.ranks
        ranks = self._allowed.get(wanted)
        if ranks is None:
            known = self.inventory
            bits = constraint.evaluate(wanted, known.ranks, known.properties, known.ranks_of_host)
            ranks, size = RankSet.from_bits(bits), size_of(wanted)
            self._allowed.put(wanted, ranks, size + len(ranks.blocks) * BLOCK // 8)
            self._meter.spend(size // 10 + len(ranks))
        return ranks

    def add_index(self) -> Steps[Index]:
        """Make one more index with all nodes idle. It follows their changes until it is removed."""
        index = Index()
        index.variants = self.index.variants
        for base, shards in self.idle.families.items():
            for shard in shards:
                copy = index.shard(base, shard.block)
                copy.insert(shard.members, IDLE)
                copy.up = shard.up
                if self._meter.spend(40):
                    yield
        self.usable.indexes.append(index)
        return index

    def remove_index(self, index: Index) -> None:
        """Stop updating an index that `add_index` made."""
        self.usable.indexes.remove(index)

    def refresh(self, inventory: Inventory) -> Steps[Change]:
        """Catch up with the inventory. After an error, the next call goes through all of it."""
        old, self.inventory = self.inventory, inventory.snapshot()
        available = self.available
        try:
            return (yield from self._refresh(old, self.inventory))
        except Exception:
            self.inventory, self.available, self.revision = old, available, None
            raise

    def _refresh(self, old: Inventory, new: Inventory) -> Steps[Change]:
        removed = RankSet.from_bits(old.ranks & ~new.ranks) & self.ranks
        if old.ranks != new.ranks or old.properties is not new.properties or self.revision is None:
            self.ranks = RankSet.from_bits(new.ranks)
            self._allowed.clear()
        catalog, flat, problems = self.catalog, self.flat, set(self.node_types.problems)
        placeless = self.placeless
        rewired = old.network is not new.network or self.revision is None
        if rewired:
            self.fabric = Fabric(new.network.levels)
            yield from self.fabric.build(new.network, new.ranks, self._meter)
        if rewired or old.config is not new.config:
            self.catalog = _catalog(new)
        reinstalled = yield from self._reinstall(self._to_reinstall(old, new), removed)
        retyped = yield from self._retype(reinstalled | _drained_differently(old, new))
        if self.revision is None:  # a refresh that failed may have made any of the changes
            reinstalled, retyped = reinstalled | self.ranks, retyped | self.ranks
        if old.drained is not new.drained or self.revision is None:
            self.degraded = RankSet.of(new.drained)
        yield from self.repairs.follow(new.repairs, self._meter)
        before, self.available = self.available, RankSet.from_bits(new.available)
        lost, gained = before - self.available, self.available - before
        yield from self._mark_up(lost | gained | retyped | reinstalled)
        is_first, self.revision = self.revision is None, new.revision
        return Change(
            lost,
            gained,
            retyped,
            reinstalled
            | (flat - self.flat)
            | (self.flat - flat)
            | (placeless - self.placeless)
            | (self.placeless - placeless),
            discovered=old.unknown != new.unknown,
            properties=old.properties != new.properties,
            rules=catalog != self.catalog or _rules_differ(old.config, new.config),
            policy=rewired
            or old.expiration != new.expiration
            or _policy_differs(old.config, new.config),
            rewired=rewired,
            rebooked=old.reservations is not new.reservations,
            reordered=is_first or _order_differs(old.config, new.config),
            warnings=[
                f"rank {idset.encode(ranks)}: {text}"
                for text, ranks in self.node_types.problems.items()
                if text not in problems
            ],
        )

    def _to_reinstall(self, old: Inventory, new: Inventory) -> int:
        keys = ("gpu_order", "reserve_cores", "cores_per_gpu", "resources")
        if self.revision is None or _differ(old.config, new.config, *keys):
            return new.ranks
        ranks = old.unknown & ~new.unknown
        if old.machines is not new.machines:
            for machine, held in new.machines.items():
                ranks |= held & ~old.machines.get(machine, 0)
            if old.machines.keys() != new.machines.keys():
                ranks |= new.unknown
        return ranks & new.ranks

    def _reinstall(self, ranks: int, removed: RankSet) -> Steps[RankSet]:
        if not ranks and not removed:
            return NO_RANKS
        types = yield from self.node_types.installed(self.inventory, ranks)
        changed = yield from self.installed.assign([*types.items(), (None, list(removed))])
        installed = self.installed.ranks
        flat = [held for node_type, held in installed.items() if not node_type.graph.numa]
        self.flat = RankSet.union(flat) if len(flat) < len(installed) else NO_RANKS
        alike: dict[frozenset[str], list[RankSet]] = {}
        for node_type, held in installed.items():
            alike.setdefault(node_type.gpu_models, []).append(held)
        self.without_gpus = RankSet.union(alike.pop(frozenset(), ()))
        self.by_models = {models: RankSet.union(sets) for models, sets in alike.items()}
        with_gpus = {kind: held for kind, held in installed.items() if kind.any_gpus}
        by_own_cores: dict[int, list[RankSet]] = {}
        for kind, held in with_gpus.items():
            by_own_cores.setdefault(kind.key.own_cores, []).append(held)
        self.by_own_cores = {cores: RankSet.union(sets) for cores, sets in by_own_cores.items()}
        self.without_memory = RankSet.union(
            held for kind, held in installed.items() if not kind.total_memory
        )
        placeless = [
            held
            for kind, held in with_gpus.items()
            if not any(gpu.pci or gpu.local_cores for gpu in kind.graph.gpus)
        ]
        self.placeless = RankSet.union(placeless) if len(placeless) < len(with_gpus) else NO_RANKS
        return changed

    def unknown_to(self, gpus: int) -> RankSet:
        """The ranks on which nobody can tell whether a slot with so many GPUs is local."""
        return self.flat | self.placeless if gpus else self.flat

    def _retype(self, ranks: RankSet) -> Steps[RankSet]:
        alike: dict[tuple[NodeType | None, Drained | None], list[int]] = {}
        for rank in ranks:
            key = (self.installed.of_rank[rank], self.inventory.drained.get(rank))
            alike.setdefault(key, []).append(rank)
            if self._meter.spend(1):
                yield
        types: dict[NodeType | None, list[int]] = {}
        for (node_type, drained), same in alike.items():
            if node_type and drained:
                node_type = yield from self.node_types.without(node_type, drained)
            types.setdefault(node_type, []).extend(same)
        return (yield from self.usable.assign(types.items()))

    def _mark_up(self, ranks: RankSet) -> Steps[None]:
        for block in ranks.blocks:
            for shard in self.whole.index.shards_in(block):
                shard.up = shard.members
            for index in self.usable.indexes:
                for shard in index.shards_in(block):
                    shard.up = shard.members & self.available.in_block(block)
                    if self._meter.spend(1):
                        yield


def _differ(old: Config, new: Config, *keys: str) -> bool:
    return old is not new and any(getattr(old, key) != getattr(new, key) for key in keys)


def _rules_differ(old: Config, new: Config) -> bool:
    keys = ("defaults", "queues", "parents", "contained", "preempt", "preempt_grace")
    return _differ(old, new, *keys) or _differ_by_queue(old, new, *QueueRules._fields)


def _policy_differs(old: Config, new: Config) -> bool:
    keys = ("reservation_depth", "parents", "preempt", "preempt_grace", "preempt_signal")
    rules = ("queue_policy", "node_order", "preemptible_after")
    return _differ(old, new, *keys) or _differ_by_queue(old, new, *rules)


def _order_differs(old: Config, new: Config) -> bool:
    return _differ(old, new, "overdue_after") or _differ_by_queue(
        old, new, "queue_order", "exclusive"
    )


def _differ_by_queue(old: Config, new: Config, *rules: str) -> bool:
    return old is not new and any(old.in_use(rule) != new.in_use(rule) for rule in rules)


def _drained_differently(old: Inventory, new: Inventory) -> RankSet:
    if old.drained is new.drained:
        return NO_RANKS
    ranks = RankSet.of(rank for rank, _ in old.drained.items() ^ new.drained.items())
    return ranks & RankSet.from_bits(new.ranks)


def _catalog(inventory: Inventory) -> Catalog:
    inherited = inventory.enclosing
    pools = {kind: n for kind, n in inventory.config.pools if kind not in inherited.types}
    pools.update(inherited.pools)
    declared = {entry.type for entry in declarations(inventory)}
    return Catalog(
        frozenset(declared | (inherited.types - pools.keys())), pools, inventory.network.levels
    )
