"""Jobs that have their placement, and wait for standby jobs to leave it."""

from __future__ import annotations

from typing import NamedTuple

from fluxsched_py.engine.matching.placement import Placement
from fluxsched_py.engine.model.load import NO_EXTRAS, Load, combine, peak
from fluxsched_py.engine.model.ranks import NO_RANKS, RankSet
from fluxsched_py.engine.model.request import Request
from fluxsched_py.engine.queueing.queue import PendingJob
from fluxsched_py.engine.state.ledger import Ledger, RunningJob, ranks_held


class Takeover(NamedTuple):
    """How a job can start by preempting."""

    placement: Placement
    victims: list[RunningJob]  # that must be ended for it
    leaving: list[RunningJob]  # that are in its way too, but about to go anyway


class Hold:
    """One job's. Nobody else may have any of its placement."""

    def __init__(self, job: PendingJob, request: Request, takeover: Takeover) -> None:
        self.job, self.request, self.placement = job, request, takeover.placement
        holdings = takeover.placement.holdings
        self.ranks = ranks_held(holdings)
        self.grants = {rank: holding.grant for holding in holdings for rank in holding.ranks}
        self.waits_for = {job.id: job for job in (*takeover.victims, *takeover.leaving)}
        self.is_cancelled = False  # the cancel waits for its turn, but nobody is to be warned


class Holds:
    """All of them, in the order in which they were made."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self.by_job: dict[int, Hold] = {}
        self.on_rank: dict[int, list[Hold]] = {}
        self.ranks = NO_RANKS
        self.waiting_on: dict[int, list[Hold]] = {}  # by the job that they wait for
        self.ready: dict[int, Hold] = {}  # that wait for none any more
        self.revision = 0  # counts those that have begun or ended
        self.ignored: Hold | None = None  # by the loads below, while its own job looks elsewhere

    def add(self, hold: Hold) -> None:
        """Put one in force."""
        self.by_job[hold.job.id], self.revision = hold, self.revision + 1
        self.ranks |= hold.ranks
        for rank in hold.grants:
            self.on_rank.setdefault(rank, []).append(hold)
        for jobid in hold.waits_for:
            self.waiting_on.setdefault(jobid, []).append(hold)
        if not hold.waits_for:
            self.ready[hold.job.id] = hold

    def remove(self, hold: Hold) -> None:
        """End one."""
        del self.by_job[hold.job.id]
        self.revision += 1
        self.ready.pop(hold.job.id, None)
        for rank in hold.grants:
            _take_out(self.on_rank, rank, hold)
        for jobid in hold.waits_for:
            _take_out(self.waiting_on, jobid, hold)
        self.ranks -= RankSet.of([rank for rank in hold.grants if rank not in self.on_rank])

    def released(self, job: RunningJob) -> None:
        """A running job has given back some or all that it had."""
        for hold in list(self.waiting_on.get(job.id, ())):
            same_pool = dict(job.pools).keys() & dict(hold.placement.pools).keys()
            is_there = same_pool or ranks_held(job.holdings).overlaps(hold.ranks)
            if job.id not in self._ledger.jobs or not is_there:
                del hold.waits_for[job.id]
                _take_out(self.waiting_on, job.id, hold)
                if not hold.waits_for:
                    self.ready[hold.job.id] = hold

    def is_waited_for(self, jobid: int) -> bool:
        """Whether some job still wants a running job's place."""
        return any([not hold.is_cancelled for hold in self.waiting_on.get(jobid, ())])

    def load_on(self, rank: int, load: Load) -> Load:
        """A node's load as others must see it: the most that is in use until all holds start."""
        seen, with_holds = load, load.extras
        for hold in self.on_rank.get(rank, ()):
            grant = hold.grants[rank]
            if hold is self.ignored:
                continue
            if grant.extras:
                with_holds, gone = combine(with_holds, grant.extras), NO_EXTRAS
                for job in self._ledger.on_rank.get(rank, ()):
                    if job.id in hold.waits_for:
                        gone = combine(gone, job.grants[rank].extras)
                keys, then = dict(grant.extras), combine(with_holds, gone, -1)
                grant = grant._replace(extras=frozenset(it for it in then if it[0] in keys))
            seen = peak(seen, grant)
        return seen

    def pool_in_use(self, kind: str) -> int:
        """The same for a pool."""
        seen = with_holds = self._ledger.pools_in_use.get(kind, 0)
        for hold in self.by_job.values():
            amount = dict(hold.placement.pools).get(kind)
            if amount and hold is not self.ignored:
                with_holds += amount
                gone = sum([dict(job.pools).get(kind, 0) for job in hold.waits_for.values()])
                seen = max(seen, with_holds - gone)
        return seen


def _take_out(lists: dict[int, list[Hold]], key: int, hold: Hold) -> None:
    lists[key].remove(hold)
    if not lists[key]:
        del lists[key]
