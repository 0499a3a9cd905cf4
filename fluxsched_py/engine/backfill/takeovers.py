"""Jobs that have their placement, and wait for standby jobs to leave it."""

from __future__ import annotations

from typing import NamedTuple

from fluxsched_py.engine.matching.placement import Placement
from fluxsched_py.engine.model.load import NO_EXTRAS, Load, combine, peak
from fluxsched_py.engine.model.node_loads import ranks_held
from fluxsched_py.engine.model.ranks import NO_RANKS, RankSet
from fluxsched_py.engine.model.request import Request
from fluxsched_py.engine.pending.jobs import PendingJob
from fluxsched_py.engine.state.ledger import Ledger, RunningJob


class VictimChoice(NamedTuple):
    """How a job can start by preempting."""

    placement: Placement
    victims: list[RunningJob]  # that must be ended for it
    leaving: list[RunningJob]  # that are in its way too, but about to go anyway


class Takeover:
    """The placement of one such job, of which nobody else may have any part."""

    def __init__(self, job: PendingJob, request: Request, choice: VictimChoice) -> None:
        self.job, self.request, self.placement = job, request, choice.placement
        holdings = choice.placement.holdings
        self.ranks = ranks_held(holdings)
        self.grants = {rank: holding.grant for holding in holdings for rank in holding.ranks}
        self.victims = {job.id: job for job in (*choice.victims, *choice.leaving)}
        self.is_cancelled = False  # the cancel waits for its turn, but nobody is to be warned


class Takeovers:
    """All takeovers, in the order in which they began."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self.by_job: dict[int, Takeover] = {}
        self.on_rank: dict[int, list[Takeover]] = {}
        self.ranks = NO_RANKS
        self.by_victim: dict[int, list[Takeover]] = {}  # by the job that they wait for
        self.ready: dict[int, Takeover] = {}  # that wait for none any more
        self.revision = 0  # counts those that have begun or ended
        self.ignored: Takeover | None = None  # while its own job looks for another place

    def add(self, takeover: Takeover) -> None:
        """Put a takeover in force."""
        self.by_job[takeover.job.id], self.revision = takeover, self.revision + 1
        self.ranks |= takeover.ranks
        for rank in takeover.grants:
            self.on_rank.setdefault(rank, []).append(takeover)
        for jobid in takeover.victims:
            self.by_victim.setdefault(jobid, []).append(takeover)
        if not takeover.victims:
            self.ready[takeover.job.id] = takeover

    def remove(self, takeover: Takeover) -> None:
        """End a takeover."""
        del self.by_job[takeover.job.id]
        self.revision += 1
        self.ready.pop(takeover.job.id, None)
        for rank in takeover.grants:
            _take_out(self.on_rank, rank, takeover)
        for jobid in takeover.victims:
            _take_out(self.by_victim, jobid, takeover)
        self.ranks -= RankSet.of([rank for rank in takeover.grants if rank not in self.on_rank])

    def released(self, job: RunningJob) -> None:
        """Stop waiting for a running job, where it has given back all that was in the way."""
        for takeover in list(self.by_victim.get(job.id, ())):
            same_pool = dict(job.pools).keys() & dict(takeover.placement.pools).keys()
            is_there = same_pool or ranks_held(job.holdings).overlaps(takeover.ranks)
            if job.id not in self._ledger.jobs or not is_there:
                del takeover.victims[job.id]
                _take_out(self.by_victim, job.id, takeover)
                if not takeover.victims:
                    self.ready[takeover.job.id] = takeover

    def is_waited_for(self, jobid: int) -> bool:
        """Whether some job still wants a running job's place."""
        return any([not takeover.is_cancelled for takeover in self.by_victim.get(jobid, ())])

    def load_on(self, rank: int, load: Load) -> Load:
        """A node's load as others must see it: the most that is in use until takeovers end."""
        seen, with_takeovers = load, load.extras
        for takeover in self.on_rank.get(rank, ()):
            grant = takeover.grants[rank]
            if takeover is self.ignored:
                continue
            if grant.extras:
                with_takeovers, gone = combine(with_takeovers, grant.extras), NO_EXTRAS
                for job in self._ledger.on_rank.get(rank, ()):
                    if job.id in takeover.victims:
                        gone = combine(gone, job.grants[rank].extras)
                keys, then = dict(grant.extras), combine(with_takeovers, gone, -1)
                grant = grant._replace(extras=frozenset(it for it in then if it[0] in keys))
            seen = peak(seen, grant)
        return seen

    def pool_in_use(self, kind: str) -> int:
        """The most that is in use of a pool until all takeovers have ended."""
        seen = with_takeovers = self._ledger.pools_in_use.get(kind, 0)
        for takeover in self.by_job.values():
            amount = dict(takeover.placement.pools).get(kind)
            if amount and takeover is not self.ignored:
                with_takeovers += amount
                gone = sum([dict(job.pools).get(kind, 0) for job in takeover.victims.values()])
                seen = max(seen, with_takeovers - gone)
        return seen


def _take_out(lists: dict[int, list[Takeover]], key: int, takeover: Takeover) -> None:
    lists[key].remove(takeover)
    if not lists[key]:
        del lists[key]
