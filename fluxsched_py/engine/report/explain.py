"""Answers about one job, real or supposed, from the same matcher that makes the decisions."""

from __future__ import annotations

import math
from typing import Any

from fluxsched_py import values
from fluxsched_py.engine.core import Engine
from fluxsched_py.engine.matching import feasibility
from fluxsched_py.engine.matching.matcher import Part, Placement
from fluxsched_py.engine.matching.picker import Picker
from fluxsched_py.engine.model.allocation import NodeAllocation
from fluxsched_py.engine.model.load import Load, peak, shared_gpus
from fluxsched_py.engine.model.request import Ask, Request
from fluxsched_py.engine.queueing import forecast as backfill
from fluxsched_py.engine.queueing import reasons
from fluxsched_py.engine.queueing.forecast import Forecast, Reservation
from fluxsched_py.engine.queueing.queue import Group, Job
from fluxsched_py.engine.report import record
from fluxsched_py.engine.state.index import BLOCK_BITS, overlap
from rlite import hostlist, idset

RUNNERS_UP = 4
MAX_LISTED = 20
_LAST_ID = (1 << 64) - 1


def dry_run(engine: Engine, ask: Ask, duration: float, priority: int, now: float) -> dict[str, Any]:
    """What would happen to a job that was submitted now. Nothing is changed."""
    group = Group(ask, True)
    group.verdict = verdict = engine.verdict(ask)
    if verdict.refusal or not verdict.request:
        return {"outcome": "never", "reason": verdict.refusal}
    job = Job(_LAST_ID, duration, max(1, priority), now, 0, group)
    group.add(job)
    ahead = _ahead(engine, job)
    beside = [r for r in ahead if r.hindered_by(now, now + job.duration)]
    fenced = engine.cluster.config.queue_policy == "fcfs" and any(
        r.job.key < job.key and overlap(r.reach, verdict.reach) for r in engine.book.plan.values()
    )
    placement = verdict.runnable and not fenced and engine.book.place(group, beside)
    if not placement:
        return {"outcome": "wait", **_waiting(engine, job, now)}
    return {
        "outcome": "start",
        "needs": needs(verdict.request),
        "exact": placement.exact,
        "nnodes": placement.nnodes,
        "winner": [_part(engine, part) for part in placement.parts[:MAX_LISTED]],
        "runners_up": _runners_up(engine, group, placement, beside),
    }


def why(engine: Engine, job: Job, now: float) -> dict[str, Any]:
    """Why a pending job waits, who is in its way, and when it should start."""
    job.group.verdict = engine.verdict(job.group.ask, job.group.insists)
    if not job.priority:
        return {"reason": reasons.HELD._asdict(), "estimate": None}
    return _waiting(engine, job, now)


def needs(request: Request) -> str:
    """A request in words."""
    shape = request.shape
    each = [
        feasibility.describe(
            shape.cores * shape.units_per_bundle // shape.slots_per_unit,
            0 if shape.gpu_share else shape.gpus * shape.units_per_bundle // shape.slots_per_unit,
        )
    ]
    each += [f"{values.format_share(shape.gpu_share)} GPU"] * bool(shape.gpu_share)
    each += [f"{values.format_size(shape.memory << 20)} of memory"] * bool(shape.memory)
    each += [f"{want.amount} {want.type}" for want in shape.wants]
    text = f"{feasibility.plural(shape.slots, 'slot')} of {', '.join(each)}"
    if request.nodes:
        whole = "whole " * shape.exclusive
        text = f"{feasibility.plural(request.needed, whole + 'node')}, each with {text}"
    rules = [f"{amount} {kind}" for kind, amount in request.pools]
    locality = shape.level or ("ideal" if shape.ideal else "spread" if shape.spread else "")
    rules += [f"locality {locality}"] * bool(locality)
    rules += [f"distance at most {shape.max_distance}"] * bool(shape.max_distance)
    rules += [f"near {','.join(shape.near)}"] * bool(shape.near)
    return "; ".join([text, *rules])


def _ahead(engine: Engine, job: Job) -> tuple[Reservation, ...]:
    verdict = job.group.verdict
    assert verdict.request
    return tuple(
        r
        for r in engine.book.plan.values()
        if r.job.key < job.key and r.concerns(verdict.reach, verdict.request)
    )


def _waiting(engine: Engine, job: Job, now: float) -> dict[str, Any]:
    book, cluster, verdict = engine.book, engine.cluster, job.group.verdict
    found: dict[str, Any] = {
        "reason": reasons.why(job, book, now)._asdict(),
        "jobs_ahead": sum(
            sum(key < job.key for key in group.jobs)
            for group in engine.queue.groups.values()
            if group.key < job.key and overlap(group.verdict.reach, verdict.reach)
        ),
        "reserved": job.id in book.plan,
        "estimate": None,
        "in_the_way": [],
    }
    if not verdict.request:
        return found
    cores, gpus = reasons.free_totals(Picker(cluster.view, verdict.allowed, engine.placers, False))
    pools = {
        kind: max(0, cluster.catalog.pools[kind] - engine.ledger.pools.get(kind, 0))
        for kind, _ in verdict.request.pools
    }
    found.update(needs=needs(verdict.request), free={"cores": cores, "gpus": gpus, **pools})
    if not verdict.runnable:
        return found
    reservation = book.plan.get(job.id)
    if reservation is None:
        forecast = Forecast(job, cluster, engine.ledger, engine.placers)
        reservation = forecast.reserve(_ahead(engine, job), now)
    if book.is_firm(reservation, now):
        found["estimate"] = reservation.start
    hosts = [cluster.resources.hosts[rank] for rank in sorted(reservation.claims)]
    return {**found, "hosts": hostlist.compress(hosts), **_in_the_way(engine, reservation)}


def _in_the_way(engine: Engine, reservation: Reservation) -> dict[str, Any]:
    """The running jobs that hold some of what is claimed."""
    ledger, blocking = engine.ledger, {}
    for rank, claim in reservation.claims.items():
        keys = {key for key, _ in claim.extras}
        for job in ledger.on_rank.get(rank, ()):
            grant = job.grants[rank]
            held = peak(grant, Load(0, shared_gpus(grant.extras)))
            if job.moment <= reservation.moment and (
                held.cores & claim.cores
                or held.gpus & claim.gpus
                or grant.gpus & shared_gpus(claim.extras)
                or keys & {key for key, _ in grant.extras}
            ):
                blocking[job.id] = job
    for job in ledger.jobs.values() if reservation.pools else ():
        if job.moment <= reservation.moment and reservation.pools.keys() & dict(job.pools).keys():
            blocking[job.id] = job
    last_first = sorted(blocking.values(), key=lambda job: job.moment, reverse=True)
    return {
        "in_the_way": [
            {
                "id": job.id,
                "user": job.user,
                "end": job.expiration if job.moment[0] < math.inf else None,
            }
            for job in last_first[:MAX_LISTED]
        ],
        "more_in_the_way": max(0, len(last_first) - MAX_LISTED),
    }


def _part(engine: Engine, part: Part) -> dict[str, Any]:
    grant = part.allocation.grant
    return {
        "ranks": idset.encode(part.positions << (part.block << BLOCK_BITS)),
        "hosts": hostlist.compress(engine.cluster.resources.hosts[rank] for rank in part.ranks),
        "cores": idset.encode(grant.cores),
        "gpus": idset.encode(grant.gpus),
        **record.describe(part.allocation),
    }


def _runners_up(
    engine: Engine, group: Group, placement: Placement, beside: list[Reservation]
) -> list[dict[str, Any]]:
    """The best other nodes, and the best on the winner's node without a part of what won."""
    placers, worst = engine.placers, max(placement.parts, key=lambda part: part.allocation.cost)
    winner = worst.allocation
    picker = Picker(
        backfill.view_beside(engine.cluster, beside), group.verdict.allowed, placers,
        engine.cluster.config.node_order == "pack",
    ).copy()  # fmt: skip
    for shard in (shard for shards in picker.view.families.values() for shard in shards):
        for part in placement.parts:
            if part.block == shard.block:
                picker.taken[shard] = picker.taken.get(shard, 0) | part.positions
    rivals = []
    for _ in range(RUNNERS_UP - 1):
        pick = picker.best(winner.shape)
        if pick:
            picker.taken[pick.shard] = picker.taken.get(pick.shard, 0) | pick.positions
            share = placers.allocation(pick.placer, pick.load, pick.choice)
            rivals.append(Part(pick.shard.block, pick.positions & -pick.positions, share))
    rank, node_type = worst.ranks[0], winner.node_type
    load = backfill.claimed(backfill.present(engine.cluster, [rank])[rank], rank, beside)
    placer = placers.get(node_type, winner.shape)
    losses = [Load(cores) for cores in node_type.geometry.cores if cores & winner.grant.cores][:4]
    near = sum(loss.cores for loss in losses)
    gpus = node_type.gpus & ~winner.grant.gpus
    for loss in [*losses, Load(near, gpus), Load(0, winner.grant.gpus)]:
        less = peak(load, loss)
        choice = placer.choose(less, node_type.counts(less)) if not winner.shape.exclusive else None
        share = placers.allocation(placer, less, choice) if choice else winner
        if all(share.grant != other.grant for other in (winner, *[r.allocation for r in rivals])):
            rivals.append(Part(worst.block, worst.positions & -worst.positions, share))
    rivals.sort(key=lambda part: part.allocation.cost)
    # Ties say little, so the list keeps room for rivals that really cost more.
    ties = [part for part in rivals if part.allocation.cost <= winner.cost]
    shown = ties[: max(2, RUNNERS_UP - len(rivals) + len(ties))] + rivals[len(ties) :]
    return [
        {**_part(engine, part), "lost_on": _deciding_term(winner, part.allocation)}
        for part in shown[:RUNNERS_UP]
    ]


def _deciding_term(winner: NodeAllocation, rival: NodeAllocation) -> str:
    if rival.cost < winner.cost:
        return "node-order"
    names = ("reach", "links", "balance", "span", *["nearness"] * (len(winner.cost) - 5))
    for name, ours, theirs in zip((*names, "closeness"), winner.cost, rival.cost):
        if ours != theirs:
            return name
    return "tie-break"
