"""The figures behind `flux module stats sched-topo`."""

from __future__ import annotations

from collections import deque
from typing import Any

from fluxsched_py.engine.core import Engine

_SAMPLES = 1024


class Stats:
    """Timings, which the engine cannot take for itself."""

    def __init__(self) -> None:
        self._recent: deque[float] = deque(maxlen=_SAMPLES)
        self._seconds = self._longest = 0.0

    def matched(self, starts: int, seconds: float) -> None:
        """Count one call of the engine."""
        self._seconds += seconds
        if starts:
            self._recent.append(seconds / starts)

    def paused(self, seconds: float) -> None:
        """Count one stretch in which the reactor could do nothing else."""
        if seconds > self._longest:
            self._longest = seconds

    def clear(self, engine: Engine) -> None:
        """Start counting afresh."""
        self._recent.clear()
        self._seconds = self._longest = 0.0
        engine.counters.clear()
        engine.placers.tally.hits = engine.placers.tally.misses = 0

    def report(self, engine: Engine) -> dict[str, Any]:
        """Everything, as JSON values. A ratio is null until it has something to divide by."""
        counters, tally, recent = engine.counters, engine.placers.tally, sorted(self._recent)

        def ratio(part: float, whole: int) -> float | None:
            return round(part / whole, 4) if whole else None

        def percentile(share: float) -> float | None:
            return round(1000 * recent[int(share * (len(recent) - 1))], 4) if recent else None

        return {
            "pending_jobs": len(engine.queue.jobs),
            "running_jobs": len(engine.ledger.jobs),
            "reservations": len(engine.book.plan),
            "node_types": len(engine.cluster.installed),
            **{
                key: counters[key]
                for key in ("passes", "started", "backfilled", "denied", "inexact")
            },
            "ideal_share": ratio(counters["ideal"], counters["started"]),
            "match_ms": {
                "mean": ratio(1000 * self._seconds, counters["started"]),
                "median": percentile(0.5),
                "p99": percentile(0.99),
                "max": percentile(1),
            },
            "cache": {
                "hits": tally.hits,
                "misses": tally.misses,
                "hit_rate": ratio(tally.hits, tally.hits + tally.misses),
                "entries": len(engine.placers),
            },
            "longest_pause_ms": round(1000 * self._longest, 3),
        }
