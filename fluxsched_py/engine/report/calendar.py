"""Answers about advance reservations and preemption."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from fluxsched_py.engine.calendar.calendar import Stay
from fluxsched_py.engine.decisions import Preempt
from fluxsched_py.engine.matching.target import Target
from fluxsched_py.engine.model.advance import AdvanceReservation
from fluxsched_py.engine.model.node_loads import ranks_held
from fluxsched_py.engine.model.ranks import RankSet
from fluxsched_py.engine.model.request import Request, Shape
from fluxsched_py.engine.report.answers import Overlap
from fluxsched_py.engine.situation import Situation
from fluxsched_py.engine.state.ledger import RunningJob
from fluxsched_py.steps import Steps
from rlite import idset
from rlite.count import Count
from rlite.errors import quote

MAX_LISTED = 1000


class Clash(NamedTuple):
    """Another reservation that is under way at the same time as the one in question."""

    other: AdvanceReservation
    time: float  # the first


def clashes(
    situation: Situation, reservation: AdvanceReservation, others: Iterable[AdvanceReservation]
) -> Steps[list[Clash]]:
    """The other reservations that are ever under way at the same time as this one, on any nodes."""
    found = []
    for other in others:
        work = 3 + (len(reservation.clock_changes) + len(other.clock_changes)) // 10
        if other.name != reservation.name and not reservation.keeps_clear_of(other):
            work = 250 + 30 * work if other.repeat and reservation.repeat else work + 15
            time = reservation.first_clash(other, situation.now)
            if time is not None:
                found.append(Clash(other, time))
        if situation.meter.spend(work):
            yield
    return found


class Fit(NamedTuple):
    """The nodes that a reservation would get, and the others that have any of them at its time."""

    ranks: int  # fewer than its `nnodes`, if there are too few
    shared: list[Clash]  # that it may meet
    refused: list[Clash]


def fit_in(
    situation: Situation,
    wanted: AdvanceReservation,
    ranks: int,
    old: AdvanceReservation | None,
    others: Iterable[AdvanceReservation],
) -> Steps[Fit]:
    """Work out a booking. `ranks` are its nodes, or if it is by count those to choose from.

    It keeps the nodes of the `old` one that it replaces, and may meet the windows that this did.
    """
    allowed, refused = list[Clash](), list[Clash]()
    for clash in (yield from clashes(situation, wanted, others)):
        may_meet = wanted.may_meet(clash.other)
        if old and not may_meet and clash.other.maintenance and old.ranks & clash.other.ranks:
            may_meet = bool((yield from clashes(situation, old, [clash.other])))
        (allowed if may_meet else refused).append(clash)
        if situation.meter.spend(10):
            yield
    if wanted.nnodes:
        kept = (yield from _nodes_to_keep(situation, old, wanted, ranks, refused)) if old else 0
        for avoided in (refused + allowed, refused):
            kept = yield from choose_nodes(situation, wanted._replace(ranks=kept), ranks, avoided)
        ranks = kept
    return Fit(
        ranks,
        [clash for clash in allowed if clash.other.ranks & ranks],
        [clash for clash in refused if clash.other.ranks & ranks],
    )


def _nodes_to_keep(
    situation: Situation,
    old: AdvanceReservation,
    wanted: AdvanceReservation,
    allowed: int,
    refused: list[Clash],
) -> Steps[int]:
    """The nodes of the old reservation that its replacement keeps.

    Nodes with its running jobs come first. Once it is under way, no clash makes it move.
    """
    ranks, period = old.ranks & allowed, old.period_at(situation.now)
    taken, turns = 0, []
    for other, _ in refused:
        taken |= other.ranks
    if period is None or situation.now < period.start:
        ranks &= ~taken
    for rank in RankSet.from_bits(ranks):
        jobs = situation.ledger.on_rank.get(rank, ())
        is_used = any([job.terms.reservation == old.name for job in jobs])
        turns.append((not is_used, taken >> rank & 1, rank))
        if situation.meter.spend(3 + len(jobs) // 2):
            yield
    return idset.of(rank for *_, rank in sorted(turns)[: wanted.nnodes])


def mended(
    situation: Situation,
    reservations: Mapping[str, AdvanceReservation],
    among: Mapping[str, int],
    lost: int,
) -> Steps[list[AdvanceReservation]]:
    """The reservations that can have other nodes for lost ones, with their new nodes.

    `among` has, by name, the ranks where each may look.
    """
    current, changed = dict(reservations), []
    for name, allowed in among.items():
        old = current[name]
        taken = yield from clashes(situation, old, current.values())
        ranks = old.ranks & ~lost
        for avoided in (taken, [clash for clash in taken if not clash.other.maintenance]):
            ranks = yield from choose_nodes(situation, old._replace(ranks=ranks), allowed, avoided)
        if ranks & ~old.ranks:
            # A lost node for which there is no other stays, since it may come back.
            missing = old.nnodes - idset.count(ranks)
            ranks |= idset.of(idset.members(old.ranks & ~ranks)[:missing])
            current[name] = old._replace(ranks=ranks)
            changed.append(current[name])
    return changed


def jobs_inside(situation: Situation) -> Steps[dict[str, int]]:
    """How many jobs wait for each reservation."""
    if situation.meter.spend(len(situation.queue.inside)):
        yield
    return {name: len(jobs) for name, jobs in situation.queue.inside.items()}


def choose_nodes(
    situation: Situation, reservation: AdvanceReservation, allowed: int, taken: list[Clash]
) -> Steps[int]:
    """Choose `nnodes` nodes for a reservation, among those that are up and that no other has then.

    The nodes that it has already stay, and new ones are as near to them as can be. Nodes whose
    jobs end in time come first. It gets fewer if there are too few.
    """
    cluster, period = situation.cluster, reservation.period_at(situation.now)
    for other, _ in taken:
        allowed &= ~other.ranks
    kept = RankSet.from_bits(reservation.ranks)
    spare = (RankSet.from_bits(allowed) & cluster.available) - kept
    missing = min(reservation.nnodes - len(kept), len(spare))
    if missing <= 0 or period is None:
        return kept.bits()
    busy = yield from _busy_at(situation, spare, period.start)
    if len(spare - busy) >= missing:
        spare -= busy
    if kept and cluster.fabric:
        return (kept | (yield from _nearest(situation, kept, spare, missing))).bits()
    whole_nodes = Request(Count.exactly(missing), Count.exactly(1), Shape(1, 1, exclusive=True))
    placement = yield from situation.matcher.place(cluster.idle, Target(whole_nodes, spare))
    return (kept | ranks_held(placement.holdings)).bits() if placement else kept.bits()


def _busy_at(situation: Situation, ranks: RankSet, time: float) -> Steps[RankSet]:
    """The nodes with a job that may still run at a time, and could not be preempted."""
    busy, on_rank = [], situation.occupancy.firm.on_rank
    for rank in ranks:
        jobs = on_rank.get(rank, ())
        if any([job.due > time for job in jobs]):
            busy.append(rank)
        if situation.meter.spend(2 + len(jobs) // 2):
            yield
    return RankSet.of(busy)


def _nearest(situation: Situation, kept: RankSet, spare: RankSet, number: int) -> Steps[RankSet]:
    """The `number` spare nodes that share the lowest branches with the most kept ones."""
    fabric, under = situation.cluster.fabric, Counter[tuple[str, ...]]()
    for leaf, nodes in zip(fabric.leaves, (yield from fabric.count(kept, situation.meter))):
        under.update({leaf.path[: level + 1]: nodes for level in range(leaf.level + 1)})
        if situation.meter.spend(5):
            yield
    found: list[int] = []
    for leaf in sorted(
        fabric.leaves,
        key=lambda leaf: [-under[leaf.path[:n]] for n in range(leaf.level + 1, 0, -1)],
    ):
        found += fabric.ranks[leaf.first] & spare
        if len(found) >= number:
            break
        if situation.meter.spend(5):
            yield
    return RankSet.of(found[:number])


def overlapping(situation: Situation, name: str) -> Steps[Overlap]:
    """The running jobs from outside that may last into a reservation's next period."""
    period, jobs = situation.calendar.periods.get(name), dict[int, RunningJob]()
    for rank in RankSet.from_bits(period.reservation.ranks) if period else ():
        for job in situation.ledger.on_rank.get(rank, ()):
            runs = job.over_at is None and job.terms.reservation != name
            if period and runs and (job.expiration or math.inf) > period.start:
                jobs[job.id] = job
            if situation.meter.spend(2):
                yield
    listed = [jobs[jobid] for jobid in sorted(jobs)[:MAX_LISTED]]
    return {
        "overlapping": [
            {
                "id": job.id,
                "user": job.user,
                "end": job.expiration or None,
                "preempted_at": job.cut_off if job.cut_off < math.inf else None,
                "standby": _is_standby(job, situation),
            }
            for job in listed
        ],
        "more_overlapping": len(jobs) - len(listed),
    }


def extension_refusal(situation: Situation, jobid: int, expiration: float) -> Steps[str]:
    """Why a running job may not have a new limit, if it may not. As in R, 0 is none."""
    job, calendar, now = situation.ledger.jobs.get(jobid), situation.calendar, situation.now
    end = expiration or math.inf
    if situation.meter.spend(20):
        yield
    if job is None or end <= (job.expiration or math.inf):
        return ""
    if jobid in situation.takeovers.by_victim:
        return "it is being preempted"
    own = calendar.periods.get(job.terms.reservation)
    if own and own.start <= now:
        name = quote(own.reservation.name)
        if end > own.end:
            return f"it would outlast reservation {name}"
    after = max(0.0, job.terms.preemptible_at - now) if _is_standby(job, situation) else None
    stay = Stay(end - now, after, own.reservation.name if own and own.start <= now else "")
    period = calendar.in_the_way(stay, ranks_held(job.holdings), now)
    return f"it would run into reservation {quote(period.reservation.name)}" if period else ""


def _is_standby(job: RunningJob, situation: Situation) -> bool:
    return situation.cluster.config.preempt and job.terms.preemptible_at < math.inf


def preemptions(situation: Situation) -> Steps[tuple[list[Preempt], dict[int, int]]]:
    """The standing warnings, and the nodes of each job that preempts, for `Engine.resume`."""
    warnings, preemptors = [], {}
    for eviction in situation.evictions.by_job.values():
        if eviction.told:
            warnings.append(eviction.decision(final=False))
        if situation.meter.spend(2):
            yield
    for jobid, takeover in situation.takeovers.by_job.items():
        preemptors[jobid] = takeover.ranks.bits()
        if situation.meter.spend(3):
            yield
    return warnings, preemptors
