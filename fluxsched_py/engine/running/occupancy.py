"""Enter each start and end in the ledgers, and tell the books.

While `preempt` is on there are two tiers, and these hold throughout:

- The present tier has the running jobs.
- The firm tier has what a regular job cannot take. It has a twin of each running job that is not
  *ripe* for preemption, and of each job that is taking over. Regular jobs get their promises by it,
  so ripe jobs never move their start.
- Every job that a takeover waits for is ripe.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from fluxsched_py.engine.backfill.book import NO_OBSTACLES, Obstacles, PromiseBook
from fluxsched_py.engine.backfill.takeovers import Takeover, Takeovers
from fluxsched_py.engine.backfill.tier import Tier, Tiers
from fluxsched_py.engine.model.load import SHARE
from fluxsched_py.engine.model.node_loads import ranks_held
from fluxsched_py.engine.model.ranks import RankSet
from fluxsched_py.engine.model.work import WorkMeter
from fluxsched_py.engine.pending.line import Line
from fluxsched_py.engine.state.cluster import Change, Cluster
from fluxsched_py.engine.state.ledger import Ledger, RunningJob, RunTerms
from fluxsched_py.engine.state.view import View
from fluxsched_py.steps import Steps
from fluxsched_py.values import WHOLE_GPU
from rlite.idset import count

OVERRUN_GRACE = 60.0  # seconds past its due time for which a job is still expected to end at once
_STUCK = 300.0  # seconds past its due time after which nobody waits for a standby job to go
_EVENT_WORK = 12


class Occupancy:
    """The only writer of the tiers' ledgers and of the takeovers."""

    def __init__(
        self, cluster: Cluster, tiers: Tiers, books: list[PromiseBook], meter: WorkMeter
    ) -> None:
        self._cluster, self._tiers, self._books, self._meter = cluster, tiers, books, meter
        self._present, self._takeovers = tiers.present, tiers.present.takeovers
        self.ledger = tiers.present.ledger
        self.ripe: dict[int, float] = {}  # each such job's size, in nodes
        self._unripe: Line[RunningJob, float] = Line(min)  # by when they will be
        # Jobs that may not be preempted, but were about to end when a takeover took their place.
        # They count as ripe while one waits for them, until a grace time after they are due.
        self._awaited_until: dict[int, float] = {}
        self._awaited: Line[RunningJob, float] = Line(min)
        self.changed: set[int] | None = None  # the jobs that quotas must count again, if any do

    @property
    def firm(self) -> Ledger:
        """The ledger of the firm tier."""
        return self._tiers.firm.ledger

    def _in_use(self) -> list[PromiseBook]:
        return [book for book in self._books if book.lines.by_policy]

    def _entries(self, jobid: int) -> list[tuple[Tier, RunningJob]]:
        """A running job as each tier has it."""
        tiers = self._tiers.each if jobid in self.ledger.jobs else ()
        return [(tier, tier.ledger.jobs[jobid]) for tier in tiers if jobid in tier.ledger.jobs]

    def take_in(self, change: Change, now: float) -> Steps[None]:
        """Follow a change of the cluster. If `preempt` is now off, no takeover may be left."""
        if self._cluster.config.preempt != self._tiers.are_two:
            yield from self._switch_preemption(now)
        for tier in self._tiers.each:
            if change.retyped:
                tier.clear()
            tier.outdate(change.lost | change.gained)
            yield from tier.ledger.set_horizon(self._cluster.inventory.expiration)
        for book in self._books:
            book.take_in(change)

    def _switch_preemption(self, now: float) -> Steps[None]:
        if self._tiers.are_two:
            self._cluster.remove_index(self.firm.view.index)
            self._tiers.firm, self.ripe, self._unripe = self._present, {}, Line(min)
            return
        firm = Ledger(View((yield from self._cluster.add_index())), self._meter)
        self._tiers.firm = Tier(firm, Takeovers(firm), self._meter)
        for job in self.ledger.jobs.values():
            yield from self._enter_as_firm(job, NO_OBSTACLES, now)

    def enter(self, job: RunningJob, obstacles: Obstacles, now: float) -> Steps[None]:
        """Take on a job, which kept clear of some promises."""
        yield from self._enter(self._present, job, obstacles)
        if self._tiers.are_two:
            yield from self._enter_as_firm(job, obstacles, now)

    def _enter(self, tier: Tier, job: RunningJob, obstacles: Obstacles) -> Steps[None]:
        yield from tier.ledger.enter(job)
        if self.changed is not None:
            self.changed.add(job.id)
        guards = self._cluster.config.cores_per_gpu
        books = [it for it in self._books if it.in_order or (guards and it.lines.by_policy)]
        if books or self._takeovers.by_job:
            ranks = job.ranks
            tier.outdate(ranks)
            if tier is not self._present:
                self._present.outdate(ranks)  # the books change their claims
            for book in books:
                book.started(tier.ledger, job, ranks, obstacles)

    def _enter_as_firm(self, job: RunningJob, obstacles: Obstacles, now: float) -> Steps[None]:
        ripe_at = job.terms.preemptible_at
        if ripe_at <= now:
            self.ripe[job.id] = self._size(job)
            if self._meter.spend(_EVENT_WORK):
                yield
            return
        twin = job.copy()
        if ripe_at < math.inf:
            twin.cut_off = min(twin.cut_off, ripe_at)
            self._unripe.add((ripe_at, job.id), job, ripe_at)
        yield from self._enter(self._tiers.firm, twin, obstacles)

    def _size(self, job: RunningJob) -> float:
        """A job's size. On each node, it is the greater of its parts of the cores and the GPUs."""
        size = 0.0
        for block, nodes, grant in job.holdings:
            shares = sum([amount for key, amount in grant.extras if key.kind == SHARE])
            cores, gpus = count(grant.cores), count(grant.gpus) + shares / WHOLE_GPU
            for shard in self._cluster.whole.index.shards_in(block):
                base = shard.node_type
                part = max(cores / (count(base.cores) or 1), gpus / (count(base.any_gpus) or 1))
                size += part * count(nodes & shard.members)
        return size

    def release(self, jobid: int, ranks: RankSet | None, now: float) -> Steps[None]:
        """Take back a job's resources on some ranks, or with None all that it still has."""
        for tier, job in self._entries(jobid):
            yield from self._release(tier, job, ranks, now)
            if tier is self._present and self._tiers.are_two:
                self._takeovers.released(job)
                if ranks is None:
                    self._forget_standby(job)
        if ranks is not None and jobid in self._awaited_until:
            yield from self._stop_awaiting(self.ledger.jobs[jobid], now)

    def _forget_standby(self, job: RunningJob) -> None:
        key = (job.terms.preemptible_at, job.id)
        self.ripe.pop(job.id, None)
        if self._unripe.first_from(key) is job:
            self._unripe.remove(key)
        if job.id in self._awaited_until:
            self._awaited.remove((self._awaited_until.pop(job.id), job.id))

    def _release(
        self, tier: Tier, job: RunningJob, ranks: RankSet | None, now: float
    ) -> Steps[None]:
        freed = yield from tier.ledger.release(job, ranks)
        if self.changed is not None:
            self.changed.add(job.id)
        books = self._in_use()
        if books:
            tier.outdate(ranks_held(freed))
            for book in books:
                book.released(tier.ledger, job, freed, ranks is None and bool(job.pools), now)
        else:
            tier.clear()

    def retime(self, jobid: int, change: Callable[[Ledger, RunningJob], None], now: float) -> None:
        """Have each ledger change when it expects a running job to end."""
        for tier, job in self._entries(jobid):
            self._retime(tier.ledger, job, change, now)

    def _retime(
        self,
        ledger: Ledger,
        job: RunningJob,
        change: Callable[[Ledger, RunningJob], None],
        now: float,
    ) -> None:
        was = job.end
        change(ledger, job)
        if self.changed is not None:
            self.changed.add(job.id)
        for book in self._in_use():
            if book.ledger is ledger:
                book.end_moved(job, was, now)

    def set_cut_off(self, jobid: int, time: float, now: float) -> None:
        """Change when a running job is to be preempted."""

        def change(ledger: Ledger, job: RunningJob) -> None:
            ripe_at = math.inf if ledger is self.ledger else job.terms.preemptible_at
            ledger.set_cut_off(job, min(time, ripe_at))

        self.retime(jobid, change, now)

    def shift_times(self, seconds: float, now: float) -> Steps[None]:
        """Move all running jobs' times along with the clock. No takeover may be left."""
        waiting, self._unripe = self._unripe, Line(min)
        for jobid in self.ledger.jobs:
            self.retime(jobid, lambda ledger, job: ledger.shift_times(job, seconds), now)
            if self._meter.spend(_EVENT_WORK):
                yield
        for job in waiting:
            self._unripe.add((job.terms.preemptible_at, job.id), job, job.terms.preemptible_at)
            if self._meter.spend(2):
                yield

    def begin_takeover(
        self, takeover: Takeover, expiration: float, obstacles: Obstacles, now: float
    ) -> Steps[None]:
        """Enter a takeover. From now on, regular jobs plan as if its job ran."""
        job, placement = takeover.job, takeover.placement
        for leaving in [it for it in takeover.victims.values() if it.id not in self.ripe]:
            yield from self._ripen(leaving, now)
            until = leaving.due + self._cluster.config.preempt_grace
            self._awaited_until[leaving.id] = until
            self._awaited.add((until, leaving.id), leaving, until)
        self._takeovers.add(takeover)
        self._present.takeovers_changed(takeover.ranks)
        options = job.job_class.ask.options
        terms = RunTerms(reservation=options.reservation, bank=job.bank, chosen=options.quota)
        twin = RunningJob(job.id, job.user, placement.holdings, placement.pools, expiration, terms)
        yield from self._enter(self._tiers.firm, twin, obstacles)

    def drop_takeover(self, takeover: Takeover, now: float) -> Steps[None]:
        """Offer to others what a job was to have."""
        self._takeovers.remove(takeover)
        self._present.takeovers_changed(takeover.ranks)
        yield from self._release(self._tiers.firm, self.firm.jobs[takeover.job.id], None, now)
        for job in takeover.victims.values():
            yield from self._stop_awaiting(job, now)

    def _stop_awaiting(self, job: RunningJob, now: float) -> Steps[None]:
        if job.id in self._awaited_until and job.id not in self._takeovers.by_victim:
            self._forget_standby(job)
            yield from self._enter_as_firm(job, NO_OBSTACLES, now)

    def finish_takeover(self, takeover: Takeover, job: RunningJob, now: float) -> Steps[None]:
        """Enter the job of a takeover, which has started."""
        self._takeovers.remove(takeover)
        self._present.takeovers_changed(takeover.ranks)
        yield from self._enter(self._present, job, NO_OBSTACLES)
        twin = self.firm.jobs[job.id]
        self._retime(self.firm, twin, lambda it, _: it.set_expiration(twin, job.expiration), now)

    @property
    def next_timer(self) -> float:
        """When a standby job ripens, or a job that somebody waits for is taken to overrun."""
        first = self._unripe.first()
        time = first.terms.preemptible_at if first else math.inf
        if late := self._awaited.first():
            time = min(time, self._awaited_until[late.id])
        if self._takeovers.by_job and self.ledger.timeline:
            time = min(time, self.ledger.timeline[0].time + OVERRUN_GRACE)
        for book in self._books:
            if book.in_order and book.ledger.timeline:
                time = min(time, book.ledger.timeline[0].time + OVERRUN_GRACE)
        return time

    def keep_time(self, now: float) -> Steps[list[RunningJob]]:
        """Ripen standby jobs, and plan around overruns. Returns the ripe jobs that are stuck."""
        while (job := self._unripe.first()) and job.terms.preemptible_at <= now:
            yield from self._ripen(job, now)
        stuck = []
        for ledger in [tier.ledger for tier in self._tiers.each]:
            timeline = ledger.timeline
            while timeline and timeline[0].time + OVERRUN_GRACE <= now:
                job = ledger.jobs[timeline[0].job]
                self._expect_overrun(ledger, job, now)
                is_victim = job.id in self.ripe and job.id not in self._awaited_until
                if is_victim and job.due + _STUCK <= now:
                    stuck.append(job)
                if self._meter.spend(_EVENT_WORK):
                    yield
        return stuck

    def _ripen(self, job: RunningJob, now: float) -> Steps[None]:
        self._forget_standby(job)
        self.ripe[job.id] = self._size(job)
        yield from self._release(self._tiers.firm, self.firm.jobs[job.id], None, now)

    def awaited_in_vain(self, now: float) -> RunningJob | None:
        """A job that takeovers wait for, that may not be preempted, and is a grace time late."""
        job = self._awaited.first()
        return job if job and self._awaited_until[job.id] <= now else None

    def _expect_overrun(self, ledger: Ledger, job: RunningJob, now: float) -> None:
        """Expect a late job to be late as long again, so that a stuck node is planned around."""
        end = ledger.expected(2 * now - job.due)
        self._retime(ledger, job, lambda *_: ledger.expect_end(job, end), now)

    def promote(self, job: RunningJob, now: float) -> Steps[None]:
        """Make a ripe job regular for good. No takeover may be waiting for it."""
        del self.ripe[job.id]
        job.terms = job.terms._replace(preemptible_after=None, standby=False, borrowed=False)
        yield from self._enter_as_firm(job, NO_OBSTACLES, now)

    def give_up_on(self, job: RunningJob, now: float) -> Steps[None]:
        """Count a ripe job that will not go as firm. No takeover may be waiting for it."""
        del self.ripe[job.id]
        twin = job.copy()
        yield from self._enter(self._tiers.firm, twin, NO_OBSTACLES)
        self._expect_overrun(self.firm, twin, now)
