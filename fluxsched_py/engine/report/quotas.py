"""Each group's quota, use, borrowing and waiting jobs. Amounts are in GPUs; None is no limit."""

from __future__ import annotations

import math
from collections import Counter

from fluxsched_py.engine.matching.feasibility import Feasible
from fluxsched_py.engine.model.member import Member
from fluxsched_py.engine.model.request import Ask
from fluxsched_py.engine.pending.terms import Terms
from fluxsched_py.engine.quota.accounts import Budget, Group
from fluxsched_py.engine.situation import Situation
from fluxsched_py.steps import Steps
from fluxsched_py.values import WHOLE_GPU, Json


def quota_refusal(situation: Situation, ask: Ask, member: Member) -> Steps[str]:
    """Why a member's quota could never let a job run, if it could not."""
    config = situation.cluster.config
    if config.quotas and ask.options.borrow and not config.preempt:
        return "topo.borrow: this site lends no GPUs, since it has not set preempt = true"
    verdict = yield from situation.judge.verdict(ask, True)
    if not isinstance(verdict, Feasible):
        return ""
    refusal = yield from situation.over_quota(ask, Terms.of(ask, config), verdict, member)
    return refusal.reason if refusal and not refusal.doubtful else ""


def quotas(situation: Situation) -> Steps[list[Json]]:
    """An entry for each quota, in the config's order."""
    usage = situation.usage
    yield from situation.gate.catch_up(situation.now)
    users: dict[Group, dict[int, Counter[str]]] = {group: {} for group in usage.groups.values()}
    for jobid, (member, group, charge) in usage.entries.items():
        if group:
            counts = users[group].setdefault(member.user, Counter())
            counts["borrowed" if jobid in group.lent else "used"] += sum(charge.values())
            counts["running"] += 1
        if situation.meter.spend(3):
            yield
    for job_class in situation.queue.classes.values():
        if job_class.member and (its_group := usage.group_of(job_class.member)):
            counts = users[its_group].setdefault(job_class.member.user, Counter())
            counts["waiting"] += job_class.members
            counts["over_quota"] += len(job_class.jobs) * job_class.is_over_quota
        if situation.meter.spend(3):
            yield
    found = []
    for its_group, by_user in users.items():
        found.append(_entry(its_group, by_user))
        if situation.meter.spend(15 + 6 * len(by_user) + len(its_group.lent)):
            yield
    return found


def _entry(group: Group, by_user: dict[int, Counter[str]]) -> Json:
    total: Counter[str] = Counter()
    for counts in by_user.values():
        total.update(counts)
    budgets = group.account.budgets
    return {
        "name": group.name,
        "gpus": _gpus(budgets[0].limit),
        "gpus_per_user": _gpus(group.quota.gpus_per_user * WHOLE_GPU),
        **_figures(total),
        "models": [_model(budget, group) for budget in budgets if budget.glob],
        "users": [{"user": user, **_figures(counts)} for user, counts in sorted(by_user.items())],
    }


def _figures(counts: Counter[str]) -> Json:
    return {
        **{key: _gpus(counts[key]) for key in ("used", "borrowed")},
        **{key: counts[key] for key in ("running", "waiting", "over_quota")},
    }


def _model(budget: Budget, group: Group) -> Json:
    return {
        "model": budget.glob,
        "gpus": _gpus(budget.limit),
        "used": _gpus(budget.used),
        "borrowed": _gpus(sum(map(budget.amount, group.lent.values()))),
    }


def _gpus(units: float) -> float | None:
    return None if units == math.inf else round(units / WHOLE_GPU, 3)
