"""The engine's invariants. Every engine test ends with this check."""

from __future__ import annotations

import math
from collections import Counter
from typing import Any

from fluxsched_py.engine.backfill.book import PromiseBook
from fluxsched_py.engine.matching.feasibility import Feasible
from fluxsched_py.engine.model.load import IDLE, ITEM, SHARE, Load, add, shared_gpus
from fluxsched_py.engine.model.ranks import RankSet, ranks_at
from fluxsched_py.engine.pending.jobs import JobClass, JobState
from fluxsched_py.engine.pending.lanes import LaneLines
from fluxsched_py.engine.pending.line import Line
from fluxsched_py.engine.pending.need import need_of
from fluxsched_py.engine.pending.queue import Queue
from fluxsched_py.engine.situation import Situation
from fluxsched_py.engine.state.index import BlockTables, Index, Shard
from fluxsched_py.engine.state.ledger import Ledger
from fluxsched_py.steps import Steps
from fluxsched_py.values import WHOLE_GPU


def check(situation: Situation) -> Steps[None]:
    """Raise AssertionError unless nothing is held twice and every index agrees with the facts."""
    loads = _check_ledger(situation.ledger)
    yield
    _check_cluster(situation, loads)
    yield
    _check_preemption(situation)
    _check_queue(situation.queue)
    yield from _check_quotas(situation)
    for book in situation.books:
        _check_book(situation, book)
    assert not situation.queue.jobs.keys() & situation.ledger.jobs.keys()


def _check_ledger(ledger: Ledger) -> dict[int, Load]:
    loads: dict[int, Load] = {}
    pools: Counter[str] = Counter()
    for job in ledger.jobs.values():
        pools.update(dict(job.pools))
        assert job.grants == {rank: h.grant for h in job.holdings for rank in h.ranks}
        for rank, grant in job.grants.items():
            load = loads.get(rank, IDLE)
            assert not load.cores & grant.cores, f"rank {rank}: a core is held twice"
            assert not load.gpus & grant.gpus, f"rank {rank}: a GPU is held twice"
            assert not grant.exclusive or ledger.on_rank[rank] == [job], f"rank {rank} is shared"
            assert job in ledger.on_rank[rank]
            loads[rank] = add(load, grant)
    for rank, load in loads.items():
        assert not load.gpus & shared_gpus(load.extras), f"rank {rank}: a whole GPU is shared"
        for key, amount in load.extras:
            assert amount <= {ITEM: 1, SHARE: WHOLE_GPU}.get(key.kind, amount), f"{key}: held twice"
    assert ledger.on_rank.keys() == loads.keys()
    assert dict(+pools) == {kind: n for kind, n in ledger.pools_in_use.items() if n}
    assert ledger.timeline == sorted(job.end for job in ledger.jobs.values())
    return loads


def _check_preemption(situation: Situation) -> None:
    ledger, occupancy, takeovers = situation.ledger, situation.occupancy, situation.takeovers
    firm, ripe = occupancy.firm, occupancy.ripe
    assert (firm is not ledger) == situation.cluster.config.preempt
    assert firm.jobs.keys() == (ledger.jobs.keys() - ripe.keys()) | takeovers.by_job.keys()
    preemptible = {it for it in ripe if ledger.jobs[it].terms.preemptible_at <= situation.now}
    assert ripe.keys() - preemptible <= takeovers.by_victim.keys()
    if firm is not ledger:
        borrowers = [job for job in ledger.jobs.values() if job.terms.borrowed]
        assert all(job.id in ripe for job in borrowers if job.due > situation.now)
    for jobid in firm.jobs.keys() & ledger.jobs.keys():
        assert firm.jobs[jobid].grants == ledger.jobs[jobid].grants
    jobs = situation.queue.jobs.values()
    assert all((job.state is JobState.HELD) == (not job.priority) for job in jobs)
    preempting = {job.id for job in jobs if job.state is JobState.TAKING_OVER}
    assert preempting == takeovers.by_job.keys()
    assert takeovers.ranks == RankSet.of(takeovers.on_rank)
    for takeover in takeovers.by_job.values():
        assert takeover.victims.keys() <= ripe.keys()
        for rank, grant in takeover.grants.items():
            for job in ledger.on_rank.get(rank, ()):
                held = job.grants[rank]
                shares = grant.cores & held.cores or grant.gpus & held.gpus or grant.exclusive
                assert job.id in takeover.victims or not shares, (
                    f"rank {rank}: a takeover was backfilled"
                )
    for jobid, eviction in situation.evictions.by_job.items():
        assert ledger.jobs[jobid] is eviction.job


def _check_cluster(situation: Situation, loads: dict[int, Load]) -> None:
    cluster, firm = situation.cluster, situation.occupancy.firm
    for index, typing, its_loads, up in (
        (cluster.index, cluster.usable, loads, cluster.available),
        (firm.view.index, cluster.usable, _check_ledger(firm), cluster.available),
        (cluster.idle.index, cluster.usable, {}, cluster.available),
        (cluster.whole.index, cluster.installed, {}, cluster.ranks),
    ):
        types = {rank: node_type for node_type, ranks in typing.ranks.items() for rank in ranks}
        assert types == {rank: found for rank, found in enumerate(typing.of_rank) if found}
        assert RankSet.of(types) == cluster.ranks
        tables = {block: BlockTables() for block in index.tables}
        for base, shards in index.families.items():
            members = RankSet.from_blocks((shard.block, shard.members) for shard in shards)
            assert members == RankSet.union(index.variants[base].values())
            for shard in shards:
                assert shard.up == shard.members & up.in_block(shard.block)
                _check_shard(index, shard, its_loads, tables[shard.block])
        for block, kept in index.tables.items():
            kept.catch_up()
            assert tables[block].gauges.values() == kept.gauges.values()
        assert index.families.keys() == index.variants.keys()


def _check_shard(index: Index, shard: Shard, loads: dict[int, Load], tables: BlockTables) -> None:
    assert index.blocks[shard.block][shard.node_type] is shard
    fresh = Shard(shard.node_type, shard.block, tables)
    for nodes, load in shard.by_load(shard.members):
        for rank in ranks_at(shard.block, nodes):
            assert load == loads.get(rank, IDLE), f"rank {rank}: the index and the ledger differ"
        fresh.insert(nodes, load)
    for field in ("at_least", "idle", "alike"):
        assert getattr(fresh, field) == getattr(shard, field), field


def _check_queue(queue: Queue) -> None:
    members = Counter(job.job_class for job in queue.jobs.values())
    assert members == {job_class: job_class.members for job_class in queue.classes.values()}
    queued = {job.order_key: job for job in queue.jobs.values() if job.is_queued}
    for key, job_class in queue.classes.items():
        assert key == job_class.key
        for place, job, duration in job_class.jobs.entries():
            assert queued.pop(place) is job and job.job_class is job_class
            assert duration == job.duration
            wait = job_class.wait
            assert job.insists_until == (None if wait is None else job.submitted + wait)
        _check_filing(queue, job_class)
    assert not queued
    watched = {job for job in queue.jobs.values() if job.insists_until is not None}
    assert {((j.insists_until, j.id), j) for j in watched} == {
        (place, job) for place, job, _ in queue.insisting.entries()
    }
    assert all(job.is_queued for job in watched)
    inside = {job for job in queue.jobs.values() if job.job_class.ask.options.reservation}
    assert inside == {job for jobs in queue.inside.values() for job in jobs}
    dated = {job for job in queue.jobs.values() if job.start_by < math.inf}
    assert dated == {*queue.expired, *[job for _, job, _ in queue.deadlines.entries()]}
    for job in queue.jobs.values():
        assert bool(job.size) == bool(queue.order)
        if queue.order and job.is_queued and not job.is_front:
            assert job.cohort.jobs.first_from((job.overdue_at, job.id)) is job
        assert job.is_queued or job.cohort is None
    for lines in queue.lanes:
        _check_lane(queue, lines)


def _check_lane(queue: Queue, lane: LaneLines) -> None:
    policies = Counter(c.terms.policy for c in queue.classes.values() if queue.lines_of(c) is lane)
    assert policies == {policy: lines.classes for policy, lines in lane.by_policy.items()}
    assert all(lane.asleep.values())
    lines: list[Line[JobClass, Any]] = [lane.unjudged, lane.doubtful, lane.parked, lane.deferred]
    lines += [line for it in lane.by_policy.values() for line in (it.awake, it.in_turn)]
    for line in (*lines, *lane.asleep.values()):
        filed = [c for c in queue.classes.values() if c.try_line is line or c.promise_line is line]
        assert line.entries() == [
            (c.head.order_key, c, (c.need,) if c.need and c.try_line is line else c.eligible_ranks)
            for c in sorted(filed, key=lambda each: each.head_key)
        ]


def _check_filing(queue: Queue, job_class: JobClass) -> None:
    verdict, state, turn, need = (
        job_class.verdict,
        job_class.try_line,
        job_class.promise_line,
        job_class.need,
    )
    lane = queue.lines_of(job_class)
    lines = lane.by_policy[job_class.terms.policy]
    assert job_class.effort.is_waiting or state is not lane.deferred
    if not job_class.jobs:
        assert state is None and turn is None and need is None and job_class.quota_line is None
    elif state is None:
        assert job_class.is_over_quota and turn is None and need is None
    elif not isinstance(verdict, Feasible):
        assert state in ((lane.doubtful,) if verdict else (lane.unjudged, lane.deferred))
        assert turn is None and need is None
    else:
        assert turn in ((None,) if job_class.terms.borrows else (lines.in_turn, lane.parked))
        assert state in ((lane.asleep[need.kind],) if need else (lines.awake, lane.deferred))
        assert job_class.wait == verdict.request.wait
        if need:
            assert need == need_of(verdict, need.duration)
            assert need.duration <= min(job.duration for job in job_class.jobs)


def _check_quotas(situation: Situation) -> Steps[None]:
    usage, classes = situation.usage, situation.queue.classes.values()
    assert all(bool(it.member) == bool(usage) for it in classes)
    yield from situation.gate.catch_up(situation.now)
    filed = []
    for group in usage.groups.values():
        assert group.borrowed == sum(sum(charge.values()) for charge in group.lent.values())
        for account in (group.account, *group.users.values()):
            assert all(budget.used == sum(budget.held.values()) for budget in account.budgets)
            for place, job_class, room in account.waiting.entries():
                assert (place, room) == (job_class.head.order_key, job_class.room_needed)
                assert usage.group_of(job_class.member) is group
                filed.append(job_class)
    assert Counter(filed) == Counter(it for it in classes if it.quota_line is not None)


def _check_book(situation: Situation, book: PromiseBook) -> None:
    assert book.in_order == sorted(book.by_job.values(), key=lambda r: r.job.order_key)
    for number, promise in enumerate(book.in_order):
        job = promise.job
        assert situation.queue.jobs[job.id] is job and book.by_job[job.id] is promise
        assert situation.book_of(job) is book
        assert job.is_queued and len(book.before(job.order_key)) == number
        assert promise.ranks == RankSet.of(promise.claims)
