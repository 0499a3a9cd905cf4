"""Who borrows idle GPUs first, who gives them back first, and when a borrower becomes regular."""

from __future__ import annotations

import heapq
from collections.abc import Iterable, Iterator, Sequence

from fluxsched_py.engine.backfill import marks
from fluxsched_py.engine.backfill.book import PromiseBook
from fluxsched_py.engine.calendar.calendar import Calendar, Stay
from fluxsched_py.engine.model.work import WorkMeter
from fluxsched_py.engine.pending.jobs import JobClass
from fluxsched_py.engine.quota.accounts import Group
from fluxsched_py.engine.quota.gate import Gate
from fluxsched_py.engine.quota.usage import Usage
from fluxsched_py.engine.running.evictions import Evictions
from fluxsched_py.engine.running.occupancy import Occupancy
from fluxsched_py.engine.state.ledger import RunningJob
from fluxsched_py.steps import Steps

_MAX_RIVALS = 16  # groups, and classes of each
_STEEPEST, _HEAVIEST = 9, 270  # powers of ten: between two weights, and of the greatest


class Lending:
    """Goes by each group's *debt*: what it has borrowed, for the size of its quota."""

    def __init__(
        self,
        usage: Usage,
        gate: Gate,
        occupancy: Occupancy,
        evictions: Evictions,
        calendar: Calendar,
        books: Sequence[PromiseBook],
        meter: WorkMeter,
    ) -> None:
        self._usage, self._gate, self._occupancy = usage, gate, occupancy
        self._evictions, self._calendar, self._books = evictions, calendar, books
        self._meter = meter
        self._put_off: dict[Group, None] = {}  # that have room for a borrower which must make way

    def rivals(self, group: Group) -> Iterator[JobClass]:
        """The classes that want to borrow, of groups with less debt than one, the least first."""
        wanting, debt = self._gate.borrowing, group.debt()
        self._meter.spend(len(wanting) // 4)
        poorer = [other for other in wanting if other.debt() < debt] if debt else []
        for other in heapq.nsmallest(_MAX_RIVALS, poorer, key=Group.debt):
            self._meter.spend(len(wanting[other]) // 4)
            wanting[other] = {it: None for it in wanting[other] if self._wants(it, other)}
            yield from heapq.nsmallest(_MAX_RIVALS, wanting[other], key=lambda it: it.head_key)
            if not wanting[other]:
                del wanting[other]

    def _wants(self, job_class: JobClass, group: Group) -> bool:
        is_waiting = job_class.terms.borrows and job_class.jobs and job_class.tariff
        return bool(is_waiting) and self._gate.rules.group_of(job_class) is group

    def weights(self, now: float) -> Steps[dict[int, float]]:
        """By job, a factor on its work that makes victims come from the deepest debt first.

        Borrowers are lined up as if they were ended one by one, each time the cheapest of the group
        with most debt. Wherever the group changes, the factor rises by more than any work differs.
        """
        line: list[tuple[float, int, Group]] = []
        running, sizes = self._occupancy.ledger.jobs, self._occupancy.ripe
        for group in self._usage.groups.values():
            work = {it: sizes.get(it, 0) * (now - running[it].terms.started) for it in group.lent}
            borrowed = group.borrowed
            for jobid in sorted(work, key=lambda it: (work[it], it)):
                line.append((-group.debt(borrowed), jobid, group))
                borrowed -= sum(group.lent[jobid].values())
            if self._meter.spend(1 + len(work)):
                yield
        steps, step, last = {}, 0, None
        for _, jobid, group in sorted(line, key=lambda entry: entry[:2]):
            step += last is not None and group is not last
            steps[jobid], last = step, group
        self._meter.spend(len(line))
        power = min(_STEEPEST, _HEAVIEST / (step or 1))
        return {jobid: 10.0 ** (power * step) for jobid, step in steps.items()}

    def promote(self, groups: Iterable[Group], now: float) -> Steps[list[int]]:
        """Make regular the borrowers that their quotas have room for."""
        due, self._put_off, promoted = {**self._put_off, **dict.fromkeys(groups)}, {}, []
        for group in [it for it in due if it.lent and self._usage.groups.get(it.name) is it]:
            for jobid in sorted(group.lent, key=self._turn) if group.account.room > 0 else ():
                job = self._occupancy.ledger.jobs[jobid]
                if self._meter.spend(2):
                    yield
                if not self._has_room_for(job, group):
                    continue
                if self._must_make_way(job, now):
                    self._put_off[group] = None
                    continue
                yield from self._occupancy.promote(job, now)
                yield from self._gate.catch_up(now)
                promoted.append(jobid)
                if group.account.room <= 0:
                    break
        return promoted

    def _turn(self, jobid: int) -> tuple[bool, int]:
        """The oldest go first, but those beside regular jobs before all, to leave whole nodes."""
        ranks, firm = self._occupancy.ledger.jobs[jobid].grants, self._occupancy.firm.on_rank
        self._meter.spend(1)
        return not all(rank in firm for rank in ranks), jobid

    def _has_room_for(self, job: RunningJob, group: Group) -> bool:
        charge = group.lent[job.id]
        if not job.terms.borrowed or job.over_at or sum(charge.values()) > group.account.room:
            return False
        self._meter.spend(8)
        return not self._gate.rules.bar_to(
            group.accounts(job.user),
            charge,
            job.end.time,
            lambda other: other.id < job.id or self._is_promised(other.id),
        )

    def _is_promised(self, jobid: int) -> bool:
        return any([jobid in book.by_job for book in self._books])

    def _must_make_way(self, job: RunningJob, now: float) -> bool:
        """Whether a preemption, a promise or a reservation counts on a borrower's going."""
        ranks = job.ranks
        promises = [it for book in self._books if book.lane.preempts for it in book.in_order]
        return (
            job.id in self._evictions.by_job
            or job.id not in self._occupancy.ripe
            or self._calendar.closed(Stay(job.due - now), now).overlaps(ranks)
            or any([marks.is_in_the_way(job, ranks, promise) for promise in promises])
        )
