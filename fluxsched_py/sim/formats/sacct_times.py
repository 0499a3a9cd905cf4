"""Read the times in sacct's output.

They are local and have no zone, so the clocks may change between two times of a job.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Sequence
from datetime import datetime, tzinfo
from typing import Optional

from rlite.words import plural

Times = Sequence[Optional[float]]  # a job's submission, eligibility, start and end

TWICE = "they waited in the hour that the clocks repeat, so the shorter wait is taken"

_SHIFT = 3600
_ROUNDING = 2  # seconds by which Elapsed may differ from End less Start


class Clock:
    """Reads the times of one history. With no zone given, that is the local one."""

    def __init__(self, zone: tzinfo | None) -> None:
        self._zone = zone
        self.flaws: Counter[str] = Counter()  # as in `Workload`
        self.misfits: list[str] = []  # jobs whose Elapsed shows another change than the zone has

    def seconds(self, job: str, written: Sequence[datetime | None], elapsed: float | None) -> Times:
        """A job's times in seconds since the epoch.

        Where the clocks showed a time twice, the job's other times and its Elapsed tell which is
        meant.
        """
        ways = list(itertools.product(*map(self._meanings, written)))
        times = ways[0]
        if len(ways) > 1:
            faults = {way: _faults(way, elapsed) for way in ways}
            likely = [way for way in ways if faults[way] == min(faults.values())]
            times = min(likely, key=lambda way: (_wait(way), _run(way) or 0))
            if len(set(map(_wait, likely))) > 1:
                self.flaws[TWICE] += 1
        run = _run(times)
        if run is not None and elapsed and abs(abs(run - elapsed) - _SHIFT) <= _ROUNDING:
            self.misfits.append(job)
        return times

    def warnings(self) -> list[str]:
        """A warning if the jobs' lengths suggest that the time zone is wrong."""
        if not self.misfits:
            return []
        return [
            f"{plural(len(self.misfits), 'job')}, first {self.misfits[0]}: Elapsed is an hour off "
            "Start and End, so waits across a change of the clocks may be too; set TZ to the "
            "cluster's zone, as in TZ=Europe/Paris"
        ]

    def _meanings(self, time: datetime | None) -> Sequence[float | None]:
        if time is None:
            return (None,)
        if time.tzinfo or self._zone:
            return (time.replace(tzinfo=time.tzinfo or self._zone).timestamp(),)
        first, second = time.timestamp(), time.replace(fold=1).timestamp()
        return (first,) if first == second else (first, second)


def _wait(times: Times) -> float:
    submit, eligible, start, _ = times
    return 0 if start is None else start - max(submit or 0, eligible or 0)


def _run(times: Times) -> float | None:
    *_, start, end = times
    return None if start is None or end is None else end - start


def _faults(times: Times, elapsed: float | None) -> int:
    known, run = [time for time in times if time is not None], _run(times)
    is_off = run is not None and elapsed is not None and abs(run - elapsed) > _ROUNDING
    return is_off + sum(later < earlier for earlier, later in zip(known, known[1:]))
