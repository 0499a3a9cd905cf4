"""Answers about one job, real or supposed, from the same matcher that makes the decisions."""

from __future__ import annotations

import copy

from fluxsched_py.engine.backfill.book import Obstacles
from fluxsched_py.engine.backfill.promise import load_with_claims
from fluxsched_py.engine.backfill.takeovers import VictimChoice
from fluxsched_py.engine.matching.feasibility import Feasible, Refusal, Verdict
from fluxsched_py.engine.matching.placement import Part, Placement
from fluxsched_py.engine.model import cost, words
from fluxsched_py.engine.model.allocation import NodeAllocation
from fluxsched_py.engine.model.load import Load, peak
from fluxsched_py.engine.model.member import Member
from fluxsched_py.engine.model.node_loads import ranks_held
from fluxsched_py.engine.model.ranks import bits_at
from fluxsched_py.engine.model.request import Ask, Shape
from fluxsched_py.engine.pending.jobs import MAX_JOB_ID, JobClass, PendingJob
from fluxsched_py.engine.pending.terms import Terms
from fluxsched_py.engine.quota.rules import Bar
from fluxsched_py.engine.report import record, shortfall, waiting
from fluxsched_py.engine.report.network import place_in_network
from fluxsched_py.engine.report.quotas import quota_refusal
from fluxsched_py.engine.situation import Situation
from fluxsched_py.steps import Steps
from fluxsched_py.values import Json
from rlite import hostlist, idset
from rlite.errors import InputError

RUNNERS_UP = 4
MAX_SLOTS = 4096

_USABLE, _INSISTED, _NO_GPU = _FOR_LATER_JOBS = ("usable GPUs", "wanted by others", "has GPUs")


def verdict(situation: Situation, ask: Ask) -> Steps[Verdict]:
    """Whether a job could ever run."""
    return (yield from situation.judge.verdict(ask, True))


def dry_run(
    situation: Situation,
    ask: Ask,
    duration: float,
    priority: int,
    user: int | None = None,
    bank: str = "",
) -> Steps[Json]:
    """What would happen to a job that was submitted now."""
    try:
        if ask.options.reservation:
            limit = ask.options.min_time or (0 if ask.open_ended else duration)
            known = situation.cluster.inventory
            known.admit(ask.options.reservation, user, limit, situation.now, bank)
    except InputError as error:
        return {"outcome": "never", "reason": str(error)}
    found = yield from situation.judge.verdict(ask, True)
    if isinstance(found, Refusal):
        return {"outcome": "never", "reason": found.reason}
    user = (situation.cluster.inventory.owner or 0) if user is None else user
    job = PendingJob(MAX_JOB_ID, duration, priority, situation.now, user, None, bank=bank)
    job.take_on(ask, situation.queue.order)
    job.job_class = JobClass(ask, True, found, Terms.of(ask, situation.cluster.config))
    if situation.usage:
        job.job_class.member = member = Member(user, bank, ask.options.quota)
        if refusal := (yield from quota_refusal(situation, ask, member)):
            return {"outcome": "never", "reason": refusal}
    if not priority:
        return {"outcome": "wait", **waiting.held()}
    if situation.usage and not (yield from _passes_quota(situation, job)):
        return {"outcome": "wait", **(yield from waiting.in_the_queue(situation, job))}
    book = situation.book_of(job)
    obstacles = book.obstacles(job, situation.now)
    placement = yield from book.place_safely(job, obstacles, situation.now)
    if placement is None:
        preempting = yield from waiting.would_preempt(situation, job)
        return {
            "outcome": "wait",
            **waiting.quota_of(situation, job),
            **(preempting or (yield from waiting.in_the_queue(situation, job))),
        }
    rivals = yield from _runners_up(situation, job.feasible, placement, obstacles)
    network = None
    if situation.cluster.fabric:
        network = yield from place_in_network(situation, placement, found.request)
        hosts = situation.cluster.inventory.hosts
        for group in network["groups"]:
            ranges = idset.ranges(group["ranks"])
            group["hosts"] = hostlist.compress(hosts[n] for a, b in ranges for n in range(a, b + 1))
    winner = yield from _winner(situation, placement)
    return {
        "outcome": "start",
        "network": network,
        "needs": words.needs(found.request),
        "standby_after": job.job_class.terms.standby_after,
        **waiting.quota_of(situation, job),
        "exact": placement.exact,
        "nnodes": placement.nnodes,
        "fewest_nodes": shortfall.fewer_nodes(placement, found),
        "winner": winner,
        "runners_up": rivals,
        "keeps_gpus_usable": any([rival["lost_on"] in _FOR_LATER_JOBS for rival in rivals]),
    }


def _passes_quota(situation: Situation, job: PendingJob) -> Steps[bool]:
    """Give a supposed job what its quota leaves it, or else let it borrow if it may."""
    job_class, now = job.job_class, situation.now
    yield from situation.gate.catch_up(now)
    found = situation.gate.rules.examine(job, situation.ledger.expected(now + job.duration))
    if isinstance(found, Bar):
        may_borrow = found.account and job_class.ask.options.borrow
        job_class.terms = job_class.terms.as_borrower() if may_borrow else job_class.terms
        return bool(may_borrow)
    if found:
        job_class.verdict = found.verdict
    return True


def why(situation: Situation, jobid: int) -> Steps[tuple[int, Json] | None]:
    """A pending job's user, with why the job waits, who is in its way and when it should start."""
    real = situation.queue.jobs.get(jobid)
    if real is None:
        return None
    if not real.priority:
        return real.user, waiting.held()
    takeover = situation.takeovers.by_job.get(jobid)
    if takeover:
        choice = VictimChoice(takeover.placement, list(takeover.victims.values()), [])
        return real.user, waiting.preempting(situation, takeover.request, choice, real.takeover_due)
    job, job_class = real, real.job_class
    if job_class.verdict is None:  # no pass has judged it yet, and a report changes nothing
        job, found = copy.copy(real), (yield from situation.verdict_on(job_class))
        job.job_class = JobClass(job_class.ask, job_class.insists, found, job_class.terms)
        job.job_class.member = job_class.member
    return real.user, (yield from waiting.in_the_queue(situation, job))


def reach_on_ids(
    situation: Situation, rank: int, cores: int, gpus: int, tasks: int
) -> Steps[float]:
    """The reach of the best pairing of exactly these cores and GPUs, shared among some tasks."""
    node_type = situation.cluster.installed.of_rank[rank]
    assert node_type
    shape = Shape(tasks, idset.count(cores) // tasks, idset.count(gpus) // tasks)
    others = Load(node_type.cores & ~cores, node_type.gpus & ~gpus)
    part = yield from situation.matcher.on_node(rank, node_type, shape, others)
    assert part
    return float(cost.describe(part.allocation.cost, shape)["reach"])


def _winner(situation: Situation, placement: Placement) -> Steps[list[Json]]:
    """The parts of a placement, as JSON values.

    If there are too many to list, those that fall short of the ideal are kept.
    """
    parts = sorted(placement.parts, key=lambda part: part.allocation.cost <= part.allocation.ideal)
    listed, slots = [], 0
    for part in parts:
        listed.append(_part(situation, part))
        slots += len(part.allocation.slots)
        if slots >= MAX_SLOTS:
            break
        if situation.meter.spend(20 + 8 * len(part.allocation.slots) + part.positions.bit_length()):
            yield
    return listed


def _part(situation: Situation, part: Part) -> Json:
    grant, hosts = part.allocation.grant, situation.cluster.inventory.hosts
    return {
        "ranks": idset.encode(bits_at(part.block, part.positions)),
        "hosts": hostlist.compress(hosts[rank] for rank in part.ranks),
        "cores": idset.encode(grant.cores),
        "gpus": idset.encode(grant.gpus),
        **record.describe(part.allocation),
    }


def _runners_up(
    situation: Situation, job: Feasible, placement: Placement, obstacles: Obstacles
) -> Steps[list[Json]]:
    """The best other nodes, and the best on the winner's node without a part of what won."""
    worst = max(placement.parts, key=lambda part: part.allocation.cost)
    winner, others = worst.allocation, job.eligible_ranks - ranks_held(placement.holdings)
    others -= obstacles.closed
    view = yield from situation.present.beside(obstacles.keep_clear_of)
    rivals = yield from situation.matcher.alternatives(view, others, winner.shape, RUNNERS_UP - 1)
    rank = worst.ranks[0]
    node = situation.cluster.index.find(rank)
    assert node
    load = load_with_claims(
        situation.takeovers.load_on(rank, node.load), rank, obstacles.keep_clear_of
    )
    for loss in _losses(winner):
        rival = yield from situation.matcher.on_node(
            rank, winner.node_type, winner.shape, peak(load, loss)
        )
        known = [winner.grant, *[part.allocation.grant for part in rivals]]
        if rival and rival.allocation.grant not in known:
            rivals.append(rival)
    rivals.sort(key=lambda part: (part.allocation.cost, part.tie <= worst.tie))
    # Ties say little, so the list keeps room for rivals that really cost more.
    ties = [part for part in rivals if part.allocation.cost <= winner.cost]
    shown = ties[: max(2, RUNNERS_UP - len(rivals) + len(ties))] + rivals[len(ties) :]
    by_network = bool(placement.spread) and placement.nnodes > 1
    return [
        {**_part(situation, part), "lost_on": _deciding_term(worst, part, by_network)}
        for part in shown[:RUNNERS_UP]
    ]


def _losses(winner: NodeAllocation) -> list[Load]:
    """Parts of the winner's node without which the job would be placed differently there."""
    if winner.shape.exclusive:
        return []
    node_type, grant = winner.node_type, winner.grant
    domains = [cores for cores in node_type.geometry.cores if cores & grant.cores][:4]
    all_but_its_gpus = Load(sum(domains), node_type.gpus & ~grant.gpus)
    return [*map(Load, domains), all_but_its_gpus, Load(gpus=grant.gpus)]


def _deciding_term(winner: Part, rival: Part, by_network: bool) -> str:
    ours, theirs = winner.allocation, rival.allocation
    if theirs.node_type.any_gpus and not ours.node_type.any_gpus:
        return _NO_GPU
    other_model = ours.node_type.gpu_models != theirs.node_type.gpu_models
    if other_model and ours.shape.networked:
        return "model"
    if by_network and theirs.cost <= ours.cost:
        return "network"
    if theirs.cost < ours.cost:
        return "node-order"
    for name, one, other in zip(cost.term_names(ours.cost), ours.cost, theirs.cost):
        if one != other:
            return name
    # Whole nodes of one type are alike, though only some of them may have been rated.
    if rival.tie <= winner.tie or (ours.shape.exclusive and ours.node_type is theirs.node_type):
        return "tie-break"
    return _INSISTED if rival.tie._replace(insisted=winner.tie.insisted) == winner.tie else _USABLE
