"""All the state that decisions and answers rest on."""

from __future__ import annotations

import math
from collections.abc import Callable

from fluxsched_py.engine.backfill.book import PromiseBook
from fluxsched_py.engine.backfill.takeovers import Takeovers
from fluxsched_py.engine.backfill.tier import Tier, Tiers
from fluxsched_py.engine.calendar.calendar import Calendar
from fluxsched_py.engine.matching.feasibility import Feasible, Judge, Refusal, Verdict
from fluxsched_py.engine.matching.matcher import Matcher
from fluxsched_py.engine.model.demand import Demand
from fluxsched_py.engine.model.member import Member
from fluxsched_py.engine.model.ranks import RankSet
from fluxsched_py.engine.model.request import Ask
from fluxsched_py.engine.model.work import WorkMeter
from fluxsched_py.engine.pending.jobs import JobClass, PendingJob
from fluxsched_py.engine.pending.queue import Queue
from fluxsched_py.engine.pending.terms import LANES, Terms
from fluxsched_py.engine.pending.turns import Turns
from fluxsched_py.engine.quota import wording
from fluxsched_py.engine.quota.charges import Room, Tariff
from fluxsched_py.engine.quota.gate import Gate
from fluxsched_py.engine.quota.lending import Lending
from fluxsched_py.engine.quota.usage import Usage
from fluxsched_py.engine.running.bequests import Bequests
from fluxsched_py.engine.running.evictions import Evictions
from fluxsched_py.engine.running.occupancy import Occupancy
from fluxsched_py.engine.state.cluster import Cluster
from fluxsched_py.engine.state.inventory import Inventory
from fluxsched_py.engine.state.ledger import Ledger
from fluxsched_py.steps import Steps


class Situation:
    """The engine's state. One piece of work uses it at a time; in a pause, only `now` moves."""

    def __init__(self, inventory: Inventory, is_wanted: Callable[[], bool]) -> None:
        self.now = 0.0  # as the driver last said
        # When the config, the network or the calendar last changed, or this engine began. A job
        # that is older may have been accepted under other rules.
        self.rules_changed_at = 0.0
        self.may_grow: set[int] = set()  # running jobs whose limits are cut, and due for a look
        # After a reload, no limit grows before this, since the jobs with promises are coming back.
        self.growth_resumes = -math.inf
        self.meter = meter = WorkMeter()
        self.cluster = cluster = Cluster(inventory, meter)
        self.ledger = Ledger(cluster.view, meter)
        self.demand = Demand()
        self.matcher = Matcher(cluster, self.demand, meter)
        self.judge = Judge(cluster, self.matcher, meter)
        self.queue = Queue(meter)
        self.turns = Turns(self.queue, meter, is_wanted)
        self.calendar = Calendar(cluster, meter)
        self.bequests = Bequests()
        self.takeovers = Takeovers(self.ledger)
        self.present = Tier(self.ledger, self.takeovers, meter)
        tiers = Tiers(self.present)
        self.books: list[PromiseBook] = []  # by the numbers of their lanes
        for lane, lines in zip(LANES, self.queue.lanes):
            parts = (tiers, cluster, self.calendar, self.matcher, meter)
            self.books.append(PromiseBook(lane, lines, self.books, *parts))
        self.occupancy = Occupancy(cluster, tiers, self.books, meter)
        self.evictions = Evictions(cluster, self.calendar, self.takeovers, self.occupancy, meter)
        self.usage = Usage(cluster, self.occupancy, meter)
        self.gate = Gate(self.usage, self.queue, self.books, cluster, meter)
        running = (self.occupancy, self.evictions, self.calendar, self.books)
        self.lending = Lending(self.usage, self.gate, *running, meter)

    def verdict_on(self, job_class: JobClass) -> Steps[Verdict]:
        """Whether and where the jobs of a class could ever run."""
        verdict = yield from self.judge.verdict(job_class.ask, job_class.insists)
        if job_class.succession and isinstance(verdict, Feasible):
            verdict = yield from self.judge.after_failure(verdict, job_class.succession)
        if job_class.member and isinstance(verdict, Feasible):
            ask, terms, member = job_class.ask, job_class.terms, job_class.member
            return (yield from self.over_quota(ask, terms, verdict, member)) or verdict
        return verdict

    def over_quota(
        self, ask: Ask, terms: Terms, verdict: Feasible, member: Member
    ) -> Steps[Refusal | None]:
        """The refusal of a job that is larger than its quota, and does not borrow."""
        group, cluster = self.usage.group_of(member), self.cluster
        if group is None or not terms.is_charged or (ask.options.borrow and cluster.config.preempt):
            return None
        tariff = Tariff(verdict, cluster)
        limits: Room = {}
        for account in reversed(group.accounts(member.user)):
            limits.update({budget: budget.limit for budget in account.budgets})
            fit = tariff.within(limits, cluster.ranks)
            if fit and fit.verdict.eligible_ranks != verdict.eligible_ranks:
                has_place = yield from self.matcher.fits(cluster.whole, fit.verdict.least_target)
                fit = fit if has_place else None
            if fit is None:
                reason = wording.too_large(tariff, account, group, cluster.config.preempt)
                doubtful = RankSet.from_bits(cluster.inventory.unknown).overlaps(verdict.allowed)
                return Refusal(reason, verdict.request, doubtful and bool(group.quota.models), True)
        self.meter.spend(20)
        return None

    def book_of(self, job: PendingJob) -> PromiseBook:
        """The book of a job's lane."""
        return self.books[job.job_class.terms.lane.number]
