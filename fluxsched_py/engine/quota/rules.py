"""Whether a job's quota lets it start. Nothing here changes anything.

A job must fit what is left beside the running jobs and the promises of earlier ones. The first job
that waits for room in an account has a *turn*, as in backfill: later jobs may have that room only
if they give it back by then.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from fluxsched_py.engine.backfill.book import PromiseBook
from fluxsched_py.engine.backfill.promise import Promise
from fluxsched_py.engine.matching.feasibility import Feasible
from fluxsched_py.engine.model.work import WorkMeter
from fluxsched_py.engine.pending.jobs import JobClass, PendingJob
from fluxsched_py.engine.quota.accounts import Account, Budget, Charge, Group
from fluxsched_py.engine.quota.charges import Fit, Room, Tariff
from fluxsched_py.engine.quota.usage import Usage
from fluxsched_py.engine.state.cluster import Cluster

_MAX_PASSED_OVER = 16  # classes, in the search for the one whose turn it is

IsAhead = Callable[[PendingJob], bool]


class Bar(NamedTuple):
    """Why a quota keeps a job from starting."""

    account: Account | None  # None while it is not known whose the job is
    deadline: float = -math.inf  # a like job that ends by then could start
    first: PendingJob | None = None  # for which the room is kept


class _Turn(NamedTuple):
    """When an account's first waiting job has room, and what is then to spare beside it."""

    job_class: JobClass
    time: float
    spare: Room


class Rules:
    """Examines jobs against their accounts, which must have caught up."""

    def __init__(
        self, usage: Usage, books: Sequence[PromiseBook], cluster: Cluster, meter: WorkMeter
    ) -> None:
        self._usage, self._books, self._cluster, self._meter = usage, books, cluster, meter
        self._turns: dict[tuple[Account, JobClass], _Turn | None] = {}  # until `forget_turns`

    def forget_turns(self) -> None:
        """Note that what the accounts hold has changed."""
        self._turns = {}

    def tariff(self, job_class: JobClass) -> Tariff:
        """What the jobs of a class that could run are charged."""
        if job_class.tariff is None:
            assert isinstance(job_class.verdict, Feasible)
            job_class.tariff = Tariff(job_class.verdict, self._cluster)
            self._meter.spend(10 + 5 * len(self._cluster.whole.families))
        tariff: Tariff = job_class.tariff
        return tariff

    def group_of(self, job_class: JobClass) -> Group | None:
        """The group whose quota the jobs of a class count against, if they do."""
        member = job_class.member
        return self._usage.group_of(member) if member and job_class.terms.is_charged else None

    def examine(self, job: PendingJob, end: float) -> Fit | Bar | None:
        """How a job that would end at a time may start, or why not. None if no quota applies."""
        job_class = job.job_class
        group, tariff = self.group_of(job_class), self.tariff(job_class)
        if tariff.is_free or not job_class.terms.is_charged:
            return None
        if group is None:
            is_known = job_class.member is None or self._usage.is_known(job_class.member)
            return None if is_known else Bar(None)
        accounts, up = group.accounts(job.user), self._cluster.available
        room = self.room(accounts, self.ahead_of(job))
        fit = tariff.within(room, up)
        self._meter.spend(8)
        if fit is None:
            own = {budget: room[budget] for budget in accounts[0].budgets}
            return Bar(
                accounts[-1] if len(accounts) > 1 and tariff.within(own, up) else accounts[0]
            )
        return self._keeps_turns(accounts, room, fit.charge, end, self.ahead_of(job)) or fit

    def bar_to(
        self, accounts: Sequence[Account], charge: Charge, end: float, is_ahead: IsAhead
    ) -> Bar | None:
        """Why some accounts may not be charged so much until a time, if they may not."""
        room = self.room(accounts, is_ahead)
        for account in accounts:
            if any([0 < it.amount(charge) > room[it] for it in account.budgets]):
                return Bar(account)
        return self._keeps_turns(accounts, room, charge, end, is_ahead)

    @staticmethod
    def ahead_of(job: PendingJob) -> IsAhead:
        """A test of whether another job comes before one. The standby lane comes after all."""
        lane = job.job_class.terms.home

        def is_ahead(other: PendingJob) -> bool:
            theirs = other.job_class.terms.home
            return other.order_key < job.order_key if theirs is lane else theirs is lane.yields_to

        return is_ahead

    def promised(self, account: Account) -> list[Promise]:
        """The promises that count against an account."""
        promises = [promise for book in self._books for promise in book.in_order]
        self._meter.spend(len(promises))
        return [
            it
            for it in promises
            if (group := self.group_of(it.job.job_class)) and account in group.accounts(it.job.user)
        ]

    def _charge_of(self, promise: Promise) -> Charge:
        """One that only stands in line under fcfs has no nodes yet, and counts on the cheapest."""
        tariff = promise.job.job_class.tariff or Tariff(promise.feasible, self._cluster)
        if promise.ranks:
            return tariff.on(promise.ranks)
        fit = tariff.within({}, self._cluster.available)
        return fit.charge if fit else {}

    def room(self, accounts: Sequence[Account], is_ahead: IsAhead) -> Room:
        """What is left in some accounts, beside the promises to earlier jobs."""
        room: Room = {}
        for account in accounts:
            charges = [self._charge_of(it) for it in self.promised(account) if is_ahead(it.job)]
            for budget in account.budgets:
                room[budget] = budget.limit - budget.used - sum(map(budget.amount, charges))
        return room

    def _keeps_turns(
        self, accounts: Sequence[Account], room: Room, charge: Charge, end: float, is_ahead: IsAhead
    ) -> Bar | None:
        for account in accounts:
            turn = self._first_turn(account, is_ahead)
            if (
                turn
                and (end > turn.time or end == math.inf)
                and any(0 < it.amount(charge) > more + room[it] for it, more in turn.spare.items())
            ):
                return Bar(account, turn.time, turn.job_class.head)
        return None

    def turns(self, accounts: Sequence[Account]) -> list[tuple[float, PendingJob]]:
        """When the first job that waits for room in each of some accounts will have it."""
        turns = [self._first_turn(account, lambda _: True) for account in accounts]
        return [(turn.time, turn.job_class.head) for turn in turns if turn]

    def _first_turn(self, account: Account, is_ahead: IsAhead) -> _Turn | None:
        for job_class in itertools.islice(account.waiting, _MAX_PASSED_OVER):
            if is_ahead(job_class.head) and isinstance(job_class.verdict, Feasible):
                if (account, job_class) not in self._turns:
                    self._turns[account, job_class] = self._turn(account, job_class)
                if turn := self._turns[account, job_class]:
                    return turn
        return None

    def _turn(self, account: Account, job_class: JobClass) -> _Turn | None:
        """The turn of a class's first job. What is to spare counts from the room there is now."""
        limits: Room = {budget: budget.limit for budget in account.budgets}
        tariff, up = self.tariff(job_class), self._cluster.available
        fit = tariff.within(limits, up)
        if fit is None or not tariff.has_nodes(up):
            return None
        amounts = {budget: budget.amount(fit.charge) for budget in account.budgets}
        ends = {budget: self._ends(budget) for budget in amounts if amounts[budget]}
        time = -math.inf
        for budget, its_ends in ends.items():
            lacking = budget.used + amounts[budget] - budget.limit
            for end, amount in its_ends:
                if lacking > 0:
                    time, lacking = max(time, end), lacking - amount
        # Nobody knows which job without a limit ends first, so nothing is counted on from those.
        gained = {
            budget: sum([amount for end, amount in its_ends if end <= time < math.inf])
            for budget, its_ends in ends.items()
        }
        return _Turn(job_class, time, {budget: gained[budget] - amounts[budget] for budget in ends})

    def _ends(self, budget: Budget) -> list[tuple[float, int]]:
        """When each job gives back what it holds of a budget, the earliest first."""
        self._meter.spend(len(budget.held) // 2)
        jobs = [(self._usage.job(jobid), amount) for jobid, amount in budget.held.items()]
        return sorted([(job.end.time, amount) for job, amount in jobs if job])
