"""The engine's invariants. Every engine test ends with this check."""

from __future__ import annotations

from collections import Counter

from fluxsched_py.engine.core import Engine
from fluxsched_py.engine.model.load import IDLE, ITEM, SHARE, Load, add, shared_gpus
from fluxsched_py.engine.state.index import BLOCK_BITS, Shard
from fluxsched_py.values import WHOLE_GPU
from rlite import idset


def check(engine: Engine) -> None:
    """Raise AssertionError unless nothing is held twice and the index matches the ledger."""
    engine.sync()
    ledger = engine.ledger
    loads: dict[int, Load] = {}
    pools: Counter[str] = Counter()
    for job in ledger.jobs.values():
        pools.update(dict(job.pools))
        assert job.grants == {rank: h.grant for h in job.holdings for rank in h.ranks}
        for rank, grant in job.grants.items():
            load = loads.get(rank, IDLE)
            assert not load.cores & grant.cores, f"rank {rank}: a core is held twice"
            assert not load.gpus & grant.gpus, f"rank {rank}: a GPU is held twice"
            assert job in ledger.on_rank[rank]
            loads[rank] = add(load, grant)
    for rank, load in loads.items():
        assert not load.gpus & shared_gpus(load.extras), f"rank {rank}: a whole GPU is shared"
        for key, amount in load.extras:
            assert amount <= {ITEM: 1, SHARE: WHOLE_GPU}.get(key[0], amount), f"{key} is held twice"
    assert ledger.on_rank.keys() == loads.keys()
    assert dict(+pools) == {kind: n for kind, n in ledger.pools.items() if n}
    assert ledger.timeline == sorted(job.moment for job in ledger.jobs.values())
    indexed = 0
    for shards in engine.cluster.index.families.values():
        for shard in shards:
            assert not indexed & shard.members << (shard.block << BLOCK_BITS)
            indexed |= shard.members << (shard.block << BLOCK_BITS)
            _check_shard(shard, loads)
    assert indexed == engine.cluster.ranks
    queued = Counter(job.group for job in engine.queue.jobs.values())
    assert queued == {group: group.members for group in engine.queue.groups.values()}
    assert not engine.queue.jobs.keys() & ledger.jobs.keys()
    assert engine.book.plan.keys() <= engine.queue.jobs.keys()


def _check_shard(shard: Shard, loads: dict[int, Load]) -> None:
    expected = [[0] * len(row) for row in shard.at_least]
    for nodes, load in shard.by_load(shard.members):
        for rank in idset.members(nodes, shard.block << BLOCK_BITS):
            assert load == loads.get(rank, IDLE), f"rank {rank}: the index and the ledger differ"
        assert shard.idle & nodes == (nodes if load == IDLE else 0)
        for row, free in zip(expected, shard.node_type.counts(load)):
            row[: free + 1] = [ranks | nodes for ranks in row[: free + 1]]
    assert expected == shard.at_least
