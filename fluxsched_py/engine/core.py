"""The engine. Each event is a method call; `schedule` takes the time and returns decisions."""

from __future__ import annotations

import heapq
import math
from collections import Counter
from collections.abc import Iterable

from fluxsched_py.config import Config
from fluxsched_py.engine.decisions import Decision, Deny, Start
from fluxsched_py.engine.matching import feasibility
from fluxsched_py.engine.matching.feasibility import Verdict
from fluxsched_py.engine.matching.matcher import Placement
from fluxsched_py.engine.model.request import Ask
from fluxsched_py.engine.node.cache import PlacerCache
from fluxsched_py.engine.queueing.annotations import Annotator
from fluxsched_py.engine.queueing.forecast import Reservation
from fluxsched_py.engine.queueing.passes import Pass
from fluxsched_py.engine.queueing.queue import MAX_PRIORITY, Group, Job, Queue
from fluxsched_py.engine.queueing.reservations import ReservationBook
from fluxsched_py.engine.state.cluster import Cluster, InstanceInheritance
from fluxsched_py.engine.state.index import to_blocks
from fluxsched_py.engine.state.ledger import Holding, Ledger, RunningJob
from rlite.rset import ResourceSet

SLICE = 6000  # the work of one call to `schedule`, in steps of a microsecond or two
OVERRUN_GRACE = 60.0  # seconds past its limit for which a job is still expected to end at once
_MAX_VERDICTS = 8192
_VERDICT_WORK = 100
_DENY_WORK = 20


class Engine:
    """A scheduler that does no I/O and reads no clock. Equal inputs give equal decisions.

    Changes to the inventory go to `cluster` directly; they take effect at the next call here.
    """

    def __init__(
        self,
        resources: ResourceSet,
        config: Config,
        enclosing: InstanceInheritance | None = None,
        annotate: bool = True,
    ) -> None:
        self.cluster = Cluster(resources, config, enclosing or InstanceInheritance())
        self.expiration = resources.expiration
        self.placers = PlacerCache()
        self.ledger = Ledger(self.cluster.index)
        self.queue = Queue()
        self.book = ReservationBook(self.cluster, self.ledger, self.queue, self.placers)
        self.annotator = Annotator(self.book) if annotate else None
        self.counters: Counter[str] = Counter()
        self._epoch = 0
        self._verdicts: dict[tuple[Ask, bool], Verdict] = {}
        self._unjudged: dict[Group, None] = {}
        self._patience: list[tuple[float, int]] = []  # when each job stops insisting
        self._due = False
        self._now = 0.0
        self._out: list[Decision] = []

    def submit(
        self, jobid: int, ask: Ask, duration: float, priority: int, submitted: float, user: int = 0
    ) -> None:
        """Queue a job. If it can never run, the next `schedule` denies it."""
        self.cancel(jobid)
        priority = max(0, min(priority, MAX_PRIORITY))
        self._enqueue(Job(jobid, duration, priority, submitted, user, self.queue.group(ask, True)))

    def _enqueue(self, job: Job) -> None:
        group = job.group
        self.queue.add(job)
        if group.epoch != self._epoch or group.verdict.refusal:
            self._unjudged[group] = None
        else:
            self._watch_patience([job])
        if self.annotator:
            self.annotator.arrived(job)
        self._due = True

    def cancel(self, jobid: int) -> bool:
        """Take a job out of the queue. Returns whether it was there."""
        job = self.queue.jobs.get(jobid)
        if job:
            self.queue.remove(job)
            self.book.drop(jobid)
            self._due = True
        return job is not None

    def prioritize(self, jobid: int, priority: int) -> None:
        """Change a pending job's priority. 0 holds it."""
        job, priority = self.queue.jobs.get(jobid), max(0, min(priority, MAX_PRIORITY))
        if job and job.priority != priority:
            if self.annotator and not (priority and job.priority):
                self.annotator.arrived(job)
            self.queue.prioritize(job, priority)
            self.book.drop(jobid)
            if job.group.verdict.refusal:
                self._unjudged[job.group] = None
            self._due = True

    def recover(self, job: RunningJob, expiration: float) -> None:
        """Take on a job that is already running."""
        self.sync()
        job.expiration = expiration
        job.moment = (self._expected_end(expiration), job.id)
        self.ledger.enter(job)
        self.book.started(job, ())

    def free(self, jobid: int, ranks: int | None = None) -> None:
        """Take back a job's resources on some ranks, or with None all that it still has."""
        job = self.ledger.jobs.get(jobid)
        if job:
            self.sync()
            freed = self.ledger.release(job, None if ranks is None else to_blocks(ranks))
            self.book.freed(job, freed, ranks is None and bool(job.pools))
            self._due = True

    def set_expiration(self, jobid: int, expiration: float) -> None:
        """Change when a running job must end; 0 is never."""
        job = self.ledger.jobs.get(jobid)
        if job:
            job.expiration = expiration
            self._postpone(job, self._expected_end(expiration))

    def _postpone(self, job: RunningJob, end: float) -> None:
        self.ledger.postpone(job, end)
        for reservation in self.book.plan.values():
            reservation.stale = True
        self._due = True

    def _expected_end(self, expiration: float) -> float:
        """A job that lasts as long as the instance frees nothing that another could use."""
        return math.inf if not expiration or 0 < self.expiration <= expiration else expiration

    def sync(self) -> None:
        """Apply changes to the inventory."""
        if self.cluster.refresh():
            self._epoch += 1
            self._verdicts.clear()
            self._unjudged = dict.fromkeys(self.queue.groups.values())
            self.book.forget_all()
            self._due = True

    def verdict(self, ask: Ask, insists: bool = True) -> Verdict:
        """Whether a job could ever run."""
        self.sync()
        verdict = self._verdicts.get((ask, insists))
        if verdict is None:
            if len(self._verdicts) >= _MAX_VERDICTS:
                self._verdicts.clear()
            verdict = feasibility.judge(ask, insists, self.cluster, self.placers)
            self._verdicts[ask, insists] = verdict
            self.placers.tally.work += _VERDICT_WORK
            self.placers.trim()
        return verdict

    def next_time(self) -> float:
        """When `schedule` next has work if no event comes; minus infinity if it has some now."""
        if self._due or self.cluster.changed:
            return -math.inf
        times = [self._patience[0][0] if self._patience else math.inf]
        if self.book.plan and self.ledger.timeline:
            times.append(self.ledger.timeline[0][0] + OVERRUN_GRACE)
        if self.annotator:
            times.append(self.annotator.next_time())
        return min(times)

    def schedule(self, now: float, work: float = SLICE) -> list[Decision]:
        """Do a bounded amount of work, and return what was decided."""
        self._now, self._out = now, []
        limit = self.placers.tally.work + work
        self.sync()
        self._keep_time(now)
        if self._due and self._judge(limit):
            self.counters["passes"] += 1
            self._due = not Pass(self.book, now, self._start).run(limit)
            if self.annotator:
                self.annotator.outdated = True
        if self.annotator and not self._due:
            self.annotator.run(now, self.placers.tally.work + work, self._out)
        self.placers.trim()
        return self._out

    def recover_from_error(self, error: Exception) -> list[Decision]:
        """After `schedule` raised: refuse the jobs that it was matching, and go on.

        Returns what had been decided by then. An error anywhere else is raised again.
        """
        group, self.book.matching = self.book.matching, None
        if group is None:
            raise error
        group.epoch = self._epoch
        group.verdict = Verdict(None, f"internal error while placing this job: {error!r}")
        self._unjudged[group] = None
        for job in [r.job for r in self.book.plan.values() if r.job.group is group]:
            self.book.drop(job.id)
        self._due = True
        return self._out

    def _keep_time(self, now: float) -> None:
        while self._patience and self._patience[0][0] <= now:
            time, jobid = heapq.heappop(self._patience)
            job = self.queue.jobs.get(jobid)
            request = job and job.group.verdict.request
            if (
                job
                and request
                and request.wait is not None
                and job.submitted + request.wait <= time
            ):
                self.cancel(jobid)
                job.group = self.queue.group(job.group.ask, False)
                self._enqueue(job)
        timeline = self.ledger.timeline
        while timeline and timeline[0][0] + OVERRUN_GRACE <= now:
            # Expect an overrun to last as long again, so that a stuck node is planned around.
            overdue = self.ledger.jobs[timeline[0][1]]
            self._postpone(overdue, 2 * now - overdue.expiration)

    def _watch_patience(self, jobs: Iterable[Job]) -> None:
        for job in jobs:
            request = job.group.verdict.request
            if request is None or request.wait is None:
                return
            heapq.heappush(self._patience, (job.submitted + request.wait, job.id))
        if len(self._patience) > 1024 + 2 * len(self.queue.jobs):
            self._patience = sorted({e for e in self._patience if e[1] in self.queue.jobs})

    def _judge(self, limit: float) -> bool:
        """Bring every group's verdict up to date. Returns whether that is done."""
        tally = self.placers.tally
        for group in list(self._unjudged):
            if group.members and group.epoch != self._epoch:
                self.book.matching = group
                self._adopt(group, self.verdict(group.ask, group.insists))
                self.book.matching = None
            while group.jobs and group.verdict.refusal and not group.verdict.doubtful:
                if tally.work > limit:
                    return False
                job = group.jobs[group.key]
                self.queue.remove(job)
                self._out.append(Deny(job.id, group.verdict.refusal))
                self.counters["denied"] += 1
                tally.work += _DENY_WORK
            del self._unjudged[group]
            if tally.work > limit:
                return False
        self._keep_time(self._now)
        return not self._unjudged

    def _adopt(self, group: Group, verdict: Verdict) -> None:
        before, request = group.verdict.request, verdict.request
        group.epoch, group.verdict, group.awake = self._epoch, verdict, True
        if request:
            piece = request.piece.bare()
            group.need = (piece.units * piece.cores, piece.units * piece.gpus)
            if request.wait != (before and before.wait):
                held = len(group.jobs) < group.members
                jobs = self.queue.jobs if held else group.jobs
                self._watch_patience([job for job in jobs.values() if job.group is group])

    def _start(self, job: Job, placement: Placement, ahead: list[Reservation]) -> None:
        group, now = job.group, self._now
        request = group.verdict.request
        assert request
        self.book.matching = None
        self.queue.remove(job)
        holdings = [
            Holding(part.block, part.positions, part.allocation.grant) for part in placement.parts
        ]
        running = RunningJob(job.id, job.user, holdings, request.pools)
        running.expiration = self.expiration if job.duration == math.inf else now + job.duration
        running.moment = (self._expected_end(running.expiration), job.id)
        self.ledger.enter(running)
        self.book.started(running, ahead)
        self.placers.tally.work += len(running.grants)
        self.counters["started"] += 1
        self.counters["ideal"] += placement.ideal
        self.counters["inexact"] += not placement.exact
        self.counters["backfilled"] += bool(ahead)
        passed = ahead[0].job.id if ahead else 0
        self._out.append(
            Start(job.id, placement, group.ask, request, now, running.expiration, passed)
        )
