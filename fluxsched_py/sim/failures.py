"""Which of a replay's jobs a failure ends."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence

from fluxsched_py.engine import Engine, report
from fluxsched_py.sim.timetable import Outage
from rlite import idset


class Exposure:
    """The jobs that hold nodes which fail at some time. Jobs on other nodes cost it nothing."""

    def __init__(self, engine: Engine, outages: Sequence[Outage]) -> None:
        self._engine, self.at_risk = engine, 0
        for outage in outages:
            if outage.is_failure:
                self.at_risk |= outage.ranks
        self._on_rank: defaultdict[int, set[int]] = defaultdict(set)

    def enter(self, jobid: int, ranks: int) -> None:
        """Note that a job has started on some ranks."""
        for rank in idset.members(ranks & self.at_risk):
            self._on_rank[rank].add(jobid)

    def leave(self, jobid: int, ranks: int) -> None:
        """Note that a job has given its ranks back."""
        for rank in idset.members(ranks & self.at_risk):
            self._on_rank[rank].remove(jobid)

    def struck(self, failures: Iterable[Outage], now: float) -> dict[int, int]:
        """The ranks that each job loses to some failures, which are already in force."""
        lost: defaultdict[int, int] = defaultdict(int)
        for failure in failures:
            for rank in idset.members(failure.ranks):
                for jobid in self._holders(rank, failure.device, now):
                    lost[jobid] |= 1 << rank
        return dict(sorted(lost.items()))

    def _holders(self, rank: int, device: tuple[str, str] | None, now: float) -> Iterable[int]:
        if not device:
            return self._on_rank[rank]
        holders = self._engine.answer(now, report.drained_holders, [rank])
        return self._on_rank[rank] & {
            it["id"] for it in holders if (it["type"], it["name"]) == device
        }
