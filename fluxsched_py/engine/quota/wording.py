"""What a user is told of a quota."""

from __future__ import annotations

from fluxsched_py.engine.quota.accounts import Account, Budget, Group
from fluxsched_py.engine.quota.charges import Tariff
from fluxsched_py.engine.quota.rules import Bar
from fluxsched_py.values import WHOLE_GPU
from rlite.errors import quote


def _gpus(units: float) -> str:
    return f"{units / WHOLE_GPU:.6g} GPU{'' if units == WHOLE_GPU else 's'}"


def _limit(account: Account, group: Group) -> str:
    if account.user is not None:
        return f"gpus-per-user = {group.quota.gpus_per_user:g} of quota {quote(group.name)}"
    by_model: list[Budget] = [budget for budget in account.budgets if budget.glob]
    limits = [f"{_gpus(budget.limit)} of {quote(budget.glob)}" for budget in by_model]
    return f"quota {quote(group.name)} of {' and '.join(limits) or _gpus(account.budgets[0].limit)}"


def too_large(tariff: Tariff, account: Account, group: Group, may_borrow: bool) -> str:
    """Why a job could never be within a quota."""
    size = f"at least {_gpus(tariff.least())}" if tariff.least() else "GPUs"
    whole = " with its whole nodes" if tariff.verdict.request.shape.exclusive else ""
    advice = "ask for less, or borrow with --topo-borrow" if may_borrow else "ask for less"
    return f"it would get {size}{whole}, which does not fit {_limit(account, group)}; {advice}"


def barred(bar: Bar, group: Group | None) -> str:
    """Why a job waits for its quota. It names no figure that changes with each start."""
    if bar.account is None or group is None:
        return "it is not yet known which quota the job counts against"
    if bar.first:
        return f"what is left of {_limit(bar.account, group)} is kept for an earlier job"
    return f"too little is left of {_limit(bar.account, group)}"
