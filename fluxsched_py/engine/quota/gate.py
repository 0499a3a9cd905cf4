"""Keep the classes that are over their quotas out of the passes, and let them back in.

While a site has quotas, all jobs of a class have one member, so a class is over its quota or not as
a whole. It is then filed in its account's line and in no other, and costs a pass nothing. If it may
borrow, it moves to the standby lane instead, where it gets no promise.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from fluxsched_py.engine.backfill.book import PromiseBook
from fluxsched_py.engine.matching.feasibility import Feasible
from fluxsched_py.engine.model.work import WorkMeter
from fluxsched_py.engine.pending.jobs import JobClass, PendingJob
from fluxsched_py.engine.pending.queue import Queue
from fluxsched_py.engine.pending.terms import Terms
from fluxsched_py.engine.quota.accounts import Account, Group
from fluxsched_py.engine.quota.charges import Fit
from fluxsched_py.engine.quota.rules import Bar, Rules
from fluxsched_py.engine.quota.usage import Usage
from fluxsched_py.engine.state.cluster import Cluster
from fluxsched_py.steps import Steps


class Gate:
    """Moves classes between the lines of their lanes and those of their accounts."""

    def __init__(
        self,
        usage: Usage,
        queue: Queue,
        books: Sequence[PromiseBook],
        cluster: Cluster,
        meter: WorkMeter,
    ) -> None:
        self._usage, self._queue, self._books = usage, queue, books
        self._cluster, self._meter = cluster, meter
        self.rules = Rules(usage, books, cluster, meter)
        self.borrowing: dict[Group, dict[JobClass, None]] = {}  # some may have ceased to
        # Accounts whose room was offered only to the first classes that could use it all.
        self._half_offered: dict[Account, Group] = {}
        # Accounts that hold a class back for the promises of these jobs.
        self._promised: dict[Account, tuple[Group, list[PendingJob]]] = {}
        # Accounts with a class that would fit them in some other place, which any end may free.
        self._unlucky: dict[Account, Group] = {}
        self._releases_seen = 0

    def begin_anew(self) -> None:
        """Forget all accounts. Each class must be given to `open_for`."""
        self.borrowing, self._half_offered, self._promised, self._unlucky = {}, {}, {}, {}
        self.rules.forget_turns()

    def catch_up(self, now: float) -> Steps[None]:
        """Bring the accounts up to date."""
        if self._usage.is_behind:
            self.rules.forget_turns()
            yield from self._usage.catch_up(now)

    def examine(self, job: PendingJob, end: float) -> Fit | Bar | None:
        """Like the `rules`, but the first job of a class narrows it to what its quota allows."""
        found = self.rules.examine(job, end)
        if isinstance(found, Fit) and job is job.job_class.head:
            self._queue.narrow(job.job_class, found.verdict)
        return found

    def review(self, job_class: JobClass, now: float) -> bool:
        """File a class whose jobs cannot start. Returns whether the first may have a promise."""
        found = self.examine(job_class.head, math.inf)
        if isinstance(found, Bar):
            self.hold(job_class, found, now)
            return False
        group, member = self.rules.group_of(job_class), job_class.member
        if found and group and found.verdict != self.rules.tariff(job_class).verdict:
            self._queue.wait_for_room(job_class, group.account.waiting)
        elif member and (job_class.is_over_quota or job_class.quota_line is not None):
            self._queue.wait_for_room(job_class, None)
            self._usage.stir(member)  # its turn no longer holds others back
        return True

    def hold(self, job_class: JobClass, bar: Bar, now: float, is_unlucky: bool = False) -> None:
        """Let a class wait for room in an account."""
        queue, group = self._queue, self.rules.group_of(job_class)
        book = self._books[job_class.terms.lane.number]
        for job in [it.job for it in book.in_order if it.job.job_class is job_class]:
            book.drop(job)
        if bar.account and group:
            self._file(job_class, bar.account, group)
            if is_unlucky:
                self._unlucky[bar.account] = group
        else:
            queue.wait_for_room(job_class, None, is_over=True)
        if group and job_class.ask.options.borrow and self._cluster.config.preempt:
            self.borrowing.setdefault(group, {})[job_class] = None
            queue.narrow(job_class, self.rules.tariff(job_class).verdict)
            queue.set_terms(job_class, job_class.terms.as_borrower())
        elif now + job_class.jobs.combined() <= bar.deadline and not is_unlucky:
            queue.park(job_class, True)  # a short job of it waits only for resources
        else:
            queue.shelve(job_class)

    def _file(self, job_class: JobClass, account: Account, group: Group) -> None:
        least = self.rules.tariff(job_class).least()
        self._queue.wait_for_room(job_class, account.waiting, least, is_over=True)
        if promised := self.rules.promised(account):
            self._promised[account] = group, [promise.job for promise in promised]

    def open_for(self, job_class: JobClass) -> None:
        """Have the next pass see whether a class is within its quota."""
        if job_class.terms.borrows:
            self._queue.set_terms(job_class, Terms.of(job_class.ask, self._cluster.config))
        self._queue.wake(job_class)
        if job_class.promise_line is not None:
            self._queue.park(job_class, False)

    def take_stirred(self) -> dict[Account, Group]:
        """The accounts that may have room for a job that they had none for."""
        stirred, self._usage.stirred = self._usage.stirred, {}
        if self._releases_seen != self._usage.releases:
            stirred.update(self._unlucky)
            self._releases_seen, self._unlucky = self._usage.releases, {}
        for account, (group, jobs) in list(self._promised.items()):
            if not all([any([job.id in book.by_job for book in self._books]) for job in jobs]):
                stirred[account] = group
                del self._promised[account]
        return stirred

    def offer_room(self, stirred: dict[Account, Group], now: float) -> Steps[bool]:
        """Wake the classes that may now be within their quotas. Returns whether there were any."""
        half_offered, self._half_offered, has_woken = self._half_offered, {}, False
        self.rules.forget_turns()
        for account, group in {**stirred, **half_offered}.items():
            if account.waiting:
                has_woken |= yield from self._offer(account, group, account in half_offered, now)
            if self._meter.spend(2):
                yield
        return has_woken

    def _offer(self, account: Account, group: Group, to_all: bool, now: float) -> Steps[bool]:
        room, wanted, place, has_woken = max(0, account.room), 0, 0, False
        while job_class := (
            yield from account.waiting.find(lambda need: need <= room, place, None, self._meter)
        ):
            if wanted and wanted >= room and not to_all:
                self._half_offered[account] = group
                break
            place = job_class.head_key + 1
            if not isinstance(job_class.verdict, Feasible):
                continue
            found = self.rules.examine(job_class.head, now + job_class.jobs.combined())
            if not isinstance(found, Bar):
                wanted, has_woken = wanted + job_class.room_needed * len(job_class.jobs), True
                self.open_for(job_class)
            elif found.account:
                self._file(job_class, found.account, group)
            if self._meter.spend(4):
                yield
        return has_woken
