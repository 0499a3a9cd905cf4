"""The limits of a quota, and what is held against each. Amounts are in share units."""

from __future__ import annotations

import math
from typing import Optional

from fluxsched_py.config.quotas import Quota
from fluxsched_py.engine.pending.jobs import JobClass
from fluxsched_py.engine.pending.line import Line
from fluxsched_py.options import matches
from fluxsched_py.values import WHOLE_GPU

Charge = dict[Optional[str], int]  # by GPU model; None is one of several that a node has


class Budget:
    """One limit: on all GPUs, on the models that match a glob, or on those that match `no_glob`."""

    def __init__(self, gpus: float, glob: str = "", no_glob: tuple[str, ...] = ()) -> None:
        self.limit = gpus if gpus == math.inf else round(gpus * WHOLE_GPU)
        self.glob, self.no_glob = glob, no_glob
        self.held: dict[int, int] = {}  # by job
        self.used = 0  # their sum

    def amount(self, charge: Charge) -> int:
        """How much of a charge counts against this limit."""
        if not (self.glob or self.no_glob):
            return sum(charge.values())
        return sum([units for model, units in charge.items() if self._counts(model)])

    def _counts(self, model: str | None) -> bool:
        if model is None:
            return False
        if self.glob:
            return matches(model, f"*{self.glob}*")
        return not any([matches(model, f"*{glob}*") for glob in self.no_glob])


class Account:
    """The limits of a group or of one of its users, and the classes that wait for room in them."""

    def __init__(self, budgets: list[Budget], user: int | None = None) -> None:
        self.budgets, self.user = budgets, user  # the first budget is for all GPUs
        self.waiting: Line[JobClass, int] = Line(min)  # marked by the room that each needs

    @property
    def room(self) -> float:
        """The most that a job could still have."""
        return self.budgets[0].limit - self.budgets[0].used


class Group:
    """Those who share one quota."""

    def __init__(self, name: str, quota: Quota) -> None:
        self.name, self.quota = name, quota
        budgets = [Budget(gpus, glob) for glob, gpus in quota.models]
        if budgets:  # a model that the table leaves out is not the group's
            budgets.append(Budget(0, no_glob=tuple([glob for glob, _ in quota.models])))
        total = sum([gpus for _, gpus in quota.models]) if budgets else quota.gpus
        self.account = Account([Budget(total), *budgets])
        self.users: dict[int, Account] = {}
        self.lent: dict[int, Charge] = {}  # by job: what its preemptible jobs hold
        self.borrowed = 0  # their sum
        size = next((gpus for gpus in (total, quota.gpus_per_user) if gpus < math.inf), 1)
        self._size = max(1, size) * WHOLE_GPU

    def accounts(self, user: int) -> tuple[Account, ...]:
        """The accounts that a user's jobs are charged to, the user's own first."""
        if self.quota.gpus_per_user == math.inf:
            return (self.account,)
        if user not in self.users:
            self.users[user] = Account([Budget(self.quota.gpus_per_user)], user)
        return self.users[user], self.account

    def debt(self, borrowed: int | None = None) -> float:
        """What it has borrowed, or some other amount, for its size."""
        return (self.borrowed if borrowed is None else borrowed) / self._size
