"""What failed jobs held, kept from others for the moment until their next runs are submitted."""

from __future__ import annotations

import math

from fluxsched_py.engine.model.ranks import NO_RANKS, RankSet
from fluxsched_py.engine.pending.line import Line


class Bequest:
    """The frees of one job, which are put off."""

    def __init__(self, job: int, seconds: float) -> None:
        self.job, self.seconds = job, seconds
        self.freed: RankSet | None = NO_RANKS  # None is all that it has
        self.until = math.inf  # set by its final free


class Bequests:
    """The jobs that are to be restarted. The ledger has them until their bequests end."""

    def __init__(self) -> None:
        self.by_job: dict[int, Bequest] = {}
        self._timers: Line[Bequest, float] = Line(min)

    def begin(self, jobid: int, seconds: float) -> None:
        """Put off a job's frees, for at most so long after the last one."""
        self.by_job.setdefault(jobid, Bequest(jobid, seconds))

    def put_off(self, bequest: Bequest, ranks: RankSet | None, now: float) -> None:
        """Note a free of some ranks, or with None the final one."""
        if bequest.freed is not None and ranks is not None:
            bequest.freed |= ranks
        elif bequest.freed is not None:
            bequest.freed, bequest.until = None, now + bequest.seconds
            self._timers.add((bequest.until, bequest.job), bequest, bequest.until)

    def end(self, jobid: int) -> Bequest | None:
        """Take out a job's bequest, if it has one."""
        bequest = self.by_job.pop(jobid, None)
        if bequest and bequest.freed is None:
            self._timers.remove((bequest.until, jobid))
        return bequest

    @property
    def first(self) -> Bequest | None:
        """The bequest that lapses first, if any has a date."""
        return self._timers.first()
