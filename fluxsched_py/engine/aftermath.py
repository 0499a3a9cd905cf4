"""What can be decided only when a pass is complete, and every blocked job has had its chance."""

from __future__ import annotations

import math
from collections.abc import Callable

from fluxsched_py.engine import regrouping
from fluxsched_py.engine.decisions import Decision, Extend, Reason
from fluxsched_py.engine.dispatch import Dispatcher
from fluxsched_py.engine.events import Events
from fluxsched_py.engine.pending.jobs import JobClass, PendingJob
from fluxsched_py.engine.serving import limits, reasons
from fluxsched_py.engine.situation import Situation
from fluxsched_py.steps import Steps
from rlite.words import length

_OFFERS = 8  # passes that quotas may ask for in a row without a start, so that they never go round
_LEAST_GROWTH = 1.0  # seconds


class Aftermath:
    """Offers the room in quotas, fails jobs that have waited too long, and lets limits grow."""

    def __init__(
        self,
        situation: Situation,
        emit: Callable[[Decision], None],
        dispatcher: Dispatcher,
        events: Events,
    ) -> None:
        self._situation, self._emit = situation, emit
        self._dispatcher, self._events = dispatcher, events
        self._offers_left, self._starts_seen = _OFFERS, 0
        # The running jobs whose limits are cut, by the id of the cause; that is kept alive here.
        self._cut_by: dict[int, tuple[limits.Cause, set[int]]] = {}

    @property
    def has_work(self) -> bool:
        """Whether the site or a job uses anything that calls for `after_pass`."""
        situation, queue = self._situation, self._situation.queue
        uses = (situation.usage, queue.order, queue.expired, situation.may_grow, self._cut_by)
        return any(uses)

    def before_pass(self) -> Steps[None]:
        """Let the quotas follow the events that have been applied."""
        self._offers_left = _OFFERS
        yield from regrouping.offer_room(self._situation, self._emit)

    def after_pass(self) -> Steps[bool]:
        """Returns whether something has changed that calls for another pass."""
        situation, started = self._situation, self._dispatcher.counters["started"]
        if self._starts_seen != started:
            self._offers_left, self._starts_seen = _OFFERS, started
        if situation.usage and self._offers_left:
            self._offers_left -= 1
            if (yield from regrouping.offer_room(situation, self._emit)):
                return True
        if (yield from self._open_cohorts()):
            return False  # a timer is due, and a pass follows that
        return (yield from self._expire()) or (yield from self._grow())

    def _open_cohorts(self) -> Steps[bool]:
        """An overdue job that blocks nobody does not keep the next one from coming forward."""
        situation, order = self._situation, self._situation.queue.order
        for cohort in list(order.led) if order else ():
            if order and cohort.front and not self._blocks(cohort.front):
                order.open(cohort)
            if situation.meter.spend(2):
                yield
        return situation.queue.next_overdue <= situation.now

    def _blocks(self, job: PendingJob) -> bool:
        line, book = job.job_class.promise_line, self._situation.book_of(job)
        promise = book.by_job.get(job.id)
        is_out = line is None or line is book.lines.parked
        return not (is_out or (promise and promise.waits_for_calendar))

    def _expire(self) -> Steps[bool]:
        """Fail the jobs whose `topo.start-within` has passed. One that preempts may go on."""
        situation, queue = self._situation, self._situation.queue
        known: dict[JobClass, Reason] = {}
        waiting = [job for job in queue.expired if not queue.is_deferred(job.job_class)]
        waiting = [job for job in waiting if job.id not in situation.takeovers.by_job]
        for job in waiting:
            if job.job_class not in known:
                found = yield from reasons.why_if_quick(job, situation)
                known[job.job_class] = found or reasons.QUEUED
        for job in waiting:
            reason = known[job.job_class] if job.priority else reasons.HELD
            within = length(job.job_class.ask.options.start_within or 0)
            why = reason.text("an earlier job")
            self._dispatcher.deny(job, f"not started within topo.start-within = {within} ({why})")
            if situation.meter.spend(30):
                yield
        return bool(waiting)

    def _grow(self) -> Steps[bool]:
        situation, has_grown = self._situation, False
        if situation.growth_resumes > -math.inf:
            return False
        for key, (cause, jobs) in list(self._cut_by.items()):
            if not limits.still_stands(cause, situation):
                situation.may_grow |= jobs
                del self._cut_by[key]
            if situation.meter.spend(2):
                yield
        for jobid in sorted(situation.may_grow):
            has_grown |= yield from self._grow_one(jobid)
            if situation.meter.spend(4):
                yield
        return has_grown

    def _grow_one(self, jobid: int) -> Steps[bool]:
        situation, job = self._situation, self._situation.ledger.jobs.get(jobid)
        if job and (jobid in situation.takeovers.by_victim or job.cut_off <= job.expiration):
            return False  # it is to be preempted, but may yet be spared
        situation.may_grow.remove(jobid)
        if not (job and job.terms.limit and situation.now < job.due < math.inf):
            return False
        yield from situation.gate.catch_up(situation.now)
        end, cause = limits.latest_end(situation, job, job.expiration)
        granted = job.late_start.granted if job.late_start else job.expiration
        if cause:
            self._cut_by.setdefault(id(cause), (cause, set()))[1].add(jobid)
            end -= job.late_start.delay if job.late_start else 0  # Flux may add that
        if end < granted + _LEAST_GROWTH:
            return False
        expiration = end if end < math.inf else 0.0
        self._emit(Extend(jobid, job.terms.started, granted, expiration))
        yield from self._events.move_expiration(job, expiration)
        return True
