"""Look for a way to start a job under quotas: within its own, or on what it may borrow."""

from __future__ import annotations

import math
from typing import NamedTuple

from fluxsched_py.engine.backfill.book import NO_OBSTACLES, Obstacles
from fluxsched_py.engine.matching.placement import Placement
from fluxsched_py.engine.pending.jobs import PendingJob
from fluxsched_py.engine.quota import charges
from fluxsched_py.engine.quota.rules import Bar
from fluxsched_py.engine.serving import attempts
from fluxsched_py.engine.serving.actions import StartNow, TakeOver
from fluxsched_py.engine.situation import Situation
from fluxsched_py.steps import Steps

_MAX_RIVALS_TRIED = 16


class Outcome(NamedTuple):
    """How a job could start, or else what is in its way."""

    obstacles: Obstacles = NO_OBSTACLES
    action: StartNow | TakeOver | None = None  # perhaps for another job, whose turn it is to borrow
    bar: Bar | None = None
    is_unlucky: bool = False  # only the places that are free would take it over its quota


def to_start(situation: Situation, job: PendingJob) -> Steps[Outcome]:
    """Like `attempts.to_start`, for a job whose class has a member."""
    gate = situation.gate
    yield from gate.catch_up(situation.now)
    if job.job_class.terms.borrows:
        return (yield from _to_borrow(situation, job))
    fit = gate.examine(job, _end(situation, job))
    if isinstance(fit, Bar):
        return Outcome(bar=fit)
    obstacles, action = yield from attempts.to_start(situation, job)
    if fit and isinstance(action, StartNow) and action.duration:
        is_barred = _bar_to(situation, job, action.placement, action.duration)
        action = _at_its_least(action) if is_barred else action
    bar = fit and action and _bar_to(situation, job, action.placement)
    if not (fit and bar):
        return Outcome(obstacles, action)
    if job is not job.job_class.head:
        return Outcome(bar=bar)
    for verdict in gate.rules.tariff(job.job_class).one_kind_each(fit.verdict.eligible_ranks):
        situation.queue.narrow(job.job_class, verdict)
        obstacles, action = yield from attempts.to_start(situation, job)
        if action and not _bar_to(situation, job, action.placement):
            return Outcome(obstacles, _at_its_least(action))
    return Outcome(bar=bar, is_unlucky=True)


def _at_its_least(action: StartNow | TakeOver) -> StartNow | TakeOver:
    """An action that counts on no more time than the job must have. It gets more where it can."""
    return action._replace(duration=0.0) if isinstance(action, StartNow) else action


def _end(situation: Situation, job: PendingJob, duration: float = 0.0) -> float:
    """Until when a job that starts now counts against its quota."""
    after = job.job_class.terms.standby_after or math.inf
    return situation.ledger.expected(situation.now + min(duration or job.duration, after))


def _bar_to(
    situation: Situation, job: PendingJob, placement: Placement, duration: float = 0.0
) -> Bar | None:
    rules, charge = situation.gate.rules, charges.of_holdings(placement.holdings, situation.cluster)
    group = rules.group_of(job.job_class)
    assert group
    end = _end(situation, job, duration)
    return rules.bar_to(group.accounts(job.user), charge, end, rules.ahead_of(job))


def may_move(situation: Situation, start: StartNow) -> Steps[bool]:
    """Whether the quota of a job that is taking over allows it another place instead."""
    yield from situation.gate.catch_up(situation.now)
    job, group = start.job, situation.gate.rules.group_of(start.job.job_class)
    charge = charges.of_holdings(start.placement.holdings, situation.cluster)
    budgets = (
        [it for account in group.accounts(job.user) for it in account.budgets] if group else []
    )
    return all([it.amount(charge) <= it.held.get(job.id, 0) for it in budgets])


def _to_borrow(situation: Situation, job: PendingJob) -> Steps[Outcome]:
    """What one borrower could have goes to a group with less debt, if that can use it."""
    obstacles, action = yield from attempts.to_start(situation, job)
    group, tried = situation.gate.rules.group_of(job.job_class), set()
    for rival in situation.lending.rivals(group) if action and group else ():
        if rival.ask not in tried:
            tried.add(rival.ask)
            theirs, instead = yield from attempts.to_start(situation, rival.head)
            if instead:
                return Outcome(theirs, instead)
        if len(tried) == _MAX_RIVALS_TRIED:
            break
    return Outcome(obstacles, action)
