"""What each group holds. It follows the ledgers, and is false while the site has no quotas.

A job counts against its quota for as long as it cannot be preempted, and from the moment at which
it begins to take over. What a ripe job holds is borrowed. Jobs inside reservations do not count.
"""

from __future__ import annotations

from typing import NamedTuple

from fluxsched_py.engine.model.member import Member
from fluxsched_py.engine.model.work import WorkMeter
from fluxsched_py.engine.quota import charges
from fluxsched_py.engine.quota.accounts import Account, Charge, Group
from fluxsched_py.engine.running.occupancy import Occupancy
from fluxsched_py.engine.state.cluster import Cluster
from fluxsched_py.engine.state.ledger import RunningJob
from fluxsched_py.steps import Steps


class Entry(NamedTuple):
    """What one job holds of GPUs."""

    member: Member
    group: Group | None  # None if it has no quota, or that is not yet known
    charge: Charge


class Usage:
    """The groups with their accounts. Call `catch_up` before any of those is read."""

    def __init__(self, cluster: Cluster, occupancy: Occupancy, meter: WorkMeter) -> None:
        self._cluster, self._occupancy, self._meter = cluster, occupancy, meter
        self.groups: dict[str, Group] = {}
        self.entries: dict[int, Entry] = {}  # by job
        self._jobs_of: dict[Member, set[int]] = {}
        # The accounts in which something has changed since their jobs were last offered room.
        self.stirred: dict[Account, Group] = {}
        self.releases = 0  # counts the jobs that have given something back

    def __bool__(self) -> bool:
        return bool(self.groups)

    @property
    def is_behind(self) -> bool:
        """Whether `catch_up` has work."""
        return bool(self._occupancy.changed)

    def begin_anew(self) -> None:
        """Take the quotas from the config, and count all jobs again."""
        quotas, occupancy = self._cluster.config.quotas, self._occupancy
        self.groups = {name: Group(name, quota) for name, quota in quotas.items()}
        self.entries, self._jobs_of, self.stirred = {}, {}, {}
        occupancy.changed = {*occupancy.ledger.jobs, *occupancy.firm.jobs} if quotas else None
        self._meter.spend(3 * len(quotas))

    def is_known(self, member: Member) -> bool:
        """Whether the driver has said whose quota a member's jobs count against."""
        name = self._cluster.inventory.members.get(member)
        return name == "" or name in self.groups

    def group_of(self, member: Member) -> Group | None:
        """A member's group, if they have one and it is known."""
        return self.groups.get(self._cluster.inventory.members.get(member, ""))

    def regroup(self, member: Member) -> None:
        """Have a member's running jobs counted again, as their quota is another."""
        if self._occupancy.changed is not None:
            self._occupancy.changed.update(self._jobs_of.get(member, ()))

    def stir(self, member: Member) -> None:
        """Have a member's accounts offer their room again."""
        if group := self.group_of(member):
            self.stirred.update(dict.fromkeys(group.accounts(member.user), group))

    def job(self, jobid: int) -> RunningJob | None:
        """A job that runs or takes over, with the end of the time for which it counts."""
        return self._occupancy.firm.jobs.get(jobid) or self._occupancy.ledger.jobs.get(jobid)

    def catch_up(self, now: float) -> Steps[None]:
        """Count again the jobs that have started, ended or changed."""
        changed = self._occupancy.changed
        while changed:
            jobid = changed.pop()
            if jobid in self.entries:
                self._strike(jobid)
            job = self._occupancy.ledger.jobs.get(jobid) or self.job(jobid)
            if job and not job.terms.reservation:
                self._enter(job, now)
            self.releases += job is None
            if self._meter.spend(10 + 4 * len(job.holdings if job else ())):
                yield

    def _enter(self, job: RunningJob, now: float) -> None:
        charge = charges.of_holdings(job.holdings, self._cluster)
        if not charge:
            return
        member = Member(job.user, job.terms.bank, job.terms.chosen)
        group = self.group_of(member)
        self.entries[job.id] = Entry(member, group, charge)
        self._jobs_of.setdefault(member, set()).add(job.id)
        if group is None:
            return
        self.stir(member)
        if self._cluster.config.preempt and job.terms.preemptible_at <= now:
            group.lent[job.id] = charge
            group.borrowed += sum(charge.values())
            return
        for account in group.accounts(job.user):
            for budget in account.budgets:
                budget.held[job.id] = budget.amount(charge)
                budget.used += budget.held[job.id]

    def _strike(self, jobid: int) -> None:
        member, group, _ = self.entries.pop(jobid)
        self._jobs_of[member].remove(jobid)
        if not self._jobs_of[member]:
            del self._jobs_of[member]
        if group is None:
            return
        group.borrowed -= sum(group.lent.pop(jobid, {}).values())
        for account in group.accounts(member.user):
            self.stirred[account] = group
            for budget in account.budgets:
                budget.used -= budget.held.pop(jobid, 0)
