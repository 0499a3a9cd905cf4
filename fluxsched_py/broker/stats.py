"""The figures behind `flux module stats sched-topo`."""

from __future__ import annotations

from collections import deque
from typing import Any

from fluxsched_py.engine import Engine

_SAMPLES = 1024
_COUNTS = (
    "pending_jobs", "running_jobs", "reservations", "node_types",
    "passes", "started", "backfilled", "denied", "inexact",
)  # fmt: skip


class Stats:
    """Timings, which the engine cannot take for itself."""

    def __init__(self) -> None:
        self._recent: deque[float] = deque(maxlen=_SAMPLES)  # the engine's seconds for each start
        self._since_last_start = self._longest = 0.0

    def matched(self, starts: int, seconds: float) -> None:
        """Count one call of the engine. Time that starts nothing counts towards the next start."""
        self._since_last_start += seconds
        if starts:
            self._recent.extend([self._since_last_start / starts] * starts)
            self._since_last_start = 0.0

    def paused(self, seconds: float) -> None:
        """Count one stretch in which the reactor could do nothing else."""
        if seconds > self._longest:
            self._longest = seconds

    def clear(self, engine: Engine) -> None:
        """Start counting afresh."""
        self._recent.clear()
        self._since_last_start = self._longest = 0.0
        engine.clear_stats()

    def report(self, engine: Engine) -> dict[str, Any]:
        """Everything, as JSON values. A ratio is null until it has something to divide by."""
        counts, recent = engine.stats(), sorted(1000 * seconds for seconds in self._recent)
        hits, misses = counts["cache_hits"], counts["cache_misses"]

        def ratio(part: float, whole: int) -> float | None:
            return round(part / whole, 4) if whole else None

        def percentile(fraction: float) -> float | None:
            return round(recent[int(fraction * (len(recent) - 1))], 4) if recent else None

        return {
            **{key: counts[key] for key in _COUNTS},
            "ideal_share": ratio(counts["ideal"], counts["started"]),
            "match_ms": {
                "mean": ratio(sum(recent), len(recent)),
                "median": percentile(0.5),
                "p99": percentile(0.99),
                "max": percentile(1),
            },
            "cache": {
                "hits": hits,
                "misses": misses,
                "hit_rate": ratio(hits, hits + misses),
                "entries": counts["cache_entries"],
            },
            "longest_pause_ms": round(1000 * self._longest, 3),
        }
