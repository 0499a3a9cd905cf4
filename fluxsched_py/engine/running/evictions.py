"""Running jobs that must make way for a job or a reservation: when to warn and to end each."""

from __future__ import annotations

import enum
import math
from collections.abc import Iterator

from fluxsched_py.engine.backfill.takeovers import Takeovers
from fluxsched_py.engine.calendar.calendar import Calendar
from fluxsched_py.engine.decisions import Preempt, Spare
from fluxsched_py.engine.model.node_loads import ranks_held
from fluxsched_py.engine.model.ranks import RankSet
from fluxsched_py.engine.model.work import WorkMeter
from fluxsched_py.engine.pending.line import Line
from fluxsched_py.engine.running.occupancy import Occupancy
from fluxsched_py.engine.state.cluster import Cluster
from fluxsched_py.engine.state.ledger import RunningJob
from fluxsched_py.steps import Steps


class Stage(enum.Enum):
    """How far an eviction has come. It goes back to `PLANNED` if its end is put off."""

    PLANNED = enum.auto()
    WARNED = enum.auto()
    ENDED = enum.auto()


class Eviction:
    """The ending of one job, for another job or a reservation or both."""

    __slots__ = (
        "deadline", "for_job", "job", "period_starts", "reservation", "stage", "timer", "told",
    )  # fmt: skip

    def __init__(self, job: RunningJob) -> None:
        self.job = job
        self.for_job, self.deadline = 0, math.inf
        self.reservation, self.period_starts = "", math.inf
        self.stage = Stage.PLANNED
        self.told: Preempt | None = None  # the last word; none for a job that goes by itself
        self.timer = math.inf  # when it is next looked at

    @property
    def ends_at(self) -> float:
        """When the job is ended, by the earlier of its two causes."""
        return min(self.deadline, self.period_starts)

    def decision(self, final: bool) -> Preempt:
        """What to tell the driver."""
        if self.deadline < self.period_starts:
            return Preempt(self.job.id, self.deadline, final, self.for_job, "")
        return Preempt(self.job.id, self.period_starts, final, 0, self.reservation)


class Evictions:
    """All evictions. A job is spared if its cause goes before its time has come."""

    def __init__(
        self,
        cluster: Cluster,
        calendar: Calendar,
        takeovers: Takeovers,
        occupancy: Occupancy,
        meter: WorkMeter,
    ) -> None:
        self._cluster, self._calendar, self._takeovers = cluster, calendar, takeovers
        self._occupancy, self._meter = occupancy, meter
        self.by_job: dict[int, Eviction] = {}
        self._timers: Line[Eviction, float] = Line(min)
        self._spared: list[Spare] = []  # that the driver has yet to hear of
        self.revision = 0  # counts the changes of what jobs have been told

    @property
    def next_timer(self) -> float:
        """When `due` next has work."""
        first = self._timers.first()
        if self._spared:
            return -math.inf
        return first.timer if first else math.inf

    def _of(self, job: RunningJob) -> Eviction:
        return self.by_job.setdefault(job.id, Eviction(job))

    def for_job(self, job: RunningJob, preemptor: int, now: float) -> None:
        """End a job after the grace time, unless it ends sooner anyway."""
        eviction = self._of(job)
        eviction.for_job = preemptor
        eviction.deadline = min(job.due, now + self._cluster.config.preempt_grace)
        self.review(job, now)

    def resume(self, warning: Preempt, job: RunningJob, now: float) -> None:
        """Go on from a warning that an earlier scheduler gave."""
        eviction = self._of(job)
        eviction.stage, eviction.told = Stage.WARNED, warning
        if warning.for_job:
            eviction.for_job, eviction.deadline = warning.for_job, warning.ends_at
        elif eviction.reservation:
            eviction.period_starts = warning.ends_at
        self.review(job, now)

    def spare_all(self, now: float) -> Steps[None]:
        """Let no job be ended for another any more."""
        for eviction in list(self.by_job.values()):
            eviction.deadline = math.inf
            self.review(eviction.job, now)
            if self._meter.spend(20):
                yield

    def shift_times(self, seconds: float, now: float) -> Steps[None]:
        """Move the deadlines, as the clock has been moved. A period still begins by the clock."""
        for eviction in list(self.by_job.values()):
            eviction.deadline += seconds
            self.review(eviction.job, now)
            if self._meter.spend(20):
                yield

    def check_calendar(self, job: RunningJob, now: float) -> None:
        """See whether a reservation ends a job."""
        found = self._calendar.cut_off(job, ranks_held(job.holdings), now)
        if found or job.id in self.by_job:
            eviction = self._of(job)
            time, name = found or (math.inf, "")
            if eviction.stage is Stage.PLANNED or not (self._still_stands(eviction, job)):
                eviction.period_starts, eviction.reservation = time, name
            self.review(job, now)

    def _still_stands(self, eviction: Eviction, job: RunningJob) -> bool:
        """Whether the calendar bears out a warning. Then the job gets no new grace time."""
        warned_at = eviction.period_starts - self._cluster.config.preempt_grace
        if warned_at == math.inf:
            return False
        found = self._calendar.cut_off(job, ranks_held(job.holdings), warned_at)
        return found is not None and math.isclose(found[0], eviction.period_starts, rel_tol=1e-12)

    def check_nodes(self, ranks: RankSet, now: float) -> Steps[None]:
        """See whether a reservation ends any of the jobs on some nodes."""
        on_rank, seen = self._occupancy.ledger.on_rank, set()
        for rank in ranks:
            for job in on_rank.get(rank, ()):
                if job.id not in seen:
                    seen.add(job.id)
                    self.check_calendar(job, now)
                if self._meter.spend(10):
                    yield
            if self._meter.spend(1):
                yield

    def review(self, job: RunningJob, now: float) -> None:
        """Bring a job's cut-off and its timer in line with its eviction."""
        eviction, grace = self.by_job[job.id], self._cluster.config.preempt_grace
        if eviction.stage is Stage.ENDED:
            self._set_timer(eviction, math.inf)
            return
        ends_at = eviction.ends_at
        is_put_off = ends_at == math.inf or (ends_at != job.cut_off and ends_at > now + grace)
        if ends_at != job.cut_off:
            self._occupancy.set_cut_off(job.id, ends_at, now)
        if is_put_off and eviction.told:
            self._spared.append(Spare(eviction.told))
            self.revision += 1
        if is_put_off:
            eviction.stage, eviction.told = Stage.PLANNED, None
        if ends_at == math.inf:
            self.forget(job.id)
        else:
            self._set_timer(eviction, ends_at - grace * (eviction.stage is Stage.PLANNED))

    def forget(self, jobid: int) -> bool:
        """Drop the eviction of a job that is gone or spared. Returns whether it was told to go."""
        eviction = self.by_job.pop(jobid, None)
        if eviction:
            self._set_timer(eviction, math.inf)
            self.revision += bool(eviction.told)
        return bool(eviction and eviction.told)

    def _set_timer(self, eviction: Eviction, time: float) -> None:
        if eviction.timer < math.inf:
            self._timers.remove((eviction.timer, eviction.job.id))
        eviction.timer = time
        if time < math.inf:
            self._timers.add((time, eviction.job.id), eviction, time)

    def due(self, now: float) -> Iterator[Preempt | Spare | None]:
        """Take each step whose time has come. It gives None where there is nothing to tell."""
        yield from self._take_spared()
        while (eviction := self._timers.first()) and eviction.timer <= now:
            job, ends_at, word = eviction.job, eviction.ends_at, None
            is_going = job.over_at is not None or 0 < job.expiration <= ends_at
            # A warning stands for its whole time, so that a job that is updated keeps its victims.
            is_needless = eviction.deadline < math.inf and not self._takeovers.is_waited_for(job.id)
            if is_needless and (eviction.deadline <= now or eviction.stage is Stage.PLANNED):
                eviction.deadline = math.inf
            elif ends_at <= now:
                eviction.stage, word = Stage.ENDED, eviction.decision(final=True)
            else:
                eviction.stage, word = Stage.WARNED, eviction.decision(final=False)
            self.review(job, now)
            if word and not is_going:
                eviction.told, self.revision = word, self.revision + 1
            yield None if is_going else word
        yield from self._take_spared()

    def _take_spared(self) -> list[Spare]:
        spared, self._spared = self._spared, []
        return spared
