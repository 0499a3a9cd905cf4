"""The figures behind `flux module stats sched-topo`."""

from __future__ import annotations

import bisect
from collections import deque
from typing import Any

from fluxsched_py.engine import Engine, Start

_SAMPLES = 1024
_PAUSE_BOUNDS = (0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0)  # seconds
# `reservations` counts promises; `advance_reservations` counts those of `flux topo reserve`.
_COUNTS = (
    "pending_jobs", "running_jobs", "reservations", "node_types",
    "passes", "started", "backfilled", "denied", "inexact", "preempted", "advance_reservations",
)  # fmt: skip


class Stats:
    """Timings, which the engine cannot take for itself, and counts that only monitoring needs."""

    def __init__(self) -> None:
        self._reset()

    def _reset(self) -> None:
        self._recent: deque[float] = deque(maxlen=_SAMPLES)  # the engine's seconds for each start
        self._since_last_start = self._longest = self._busy = 0.0
        self._pauses = [0] * (len(_PAUSE_BOUNDS) + 1)  # by the first bound that they keep to
        self._placements = {"best": 0, "short_on_nodes": 0, "short_in_network": 0}

    def started(self, start: Start) -> None:
        """Count a start by what it lacks of an idle cluster's placement, the network first."""
        placement = start.placement
        if placement.spread > placement.ideal_spread:
            self._placements["short_in_network"] += 1
        else:
            self._placements["best" if placement.ideal else "short_on_nodes"] += 1

    def matched(self, starts: int, seconds: float) -> None:
        """Count one call of the engine. Time that starts nothing counts towards the next start."""
        self._since_last_start += seconds
        if starts:
            self._recent.extend([self._since_last_start / starts] * starts)
            self._since_last_start = 0.0

    def paused(self, seconds: float) -> None:
        """Count one stretch in which the reactor could do nothing else."""
        self._busy += seconds
        self._pauses[bisect.bisect_left(_PAUSE_BOUNDS, seconds)] += 1
        if seconds > self._longest:
            self._longest = seconds

    def clear(self, engine: Engine) -> None:
        """Start counting afresh."""
        self._reset()
        engine.clear_stats()

    def report(self, engine: Engine) -> dict[str, Any]:
        """All statistics, as JSON values. A ratio is null until it has something to divide by."""
        counts, recent = engine.stats(), sorted(1000 * seconds for seconds in self._recent)
        hits, misses = counts["cache_hits"], counts["cache_misses"]

        def ratio(part: float, whole: int) -> float | None:
            return round(part / whole, 4) if whole else None

        def percentile(fraction: float) -> float | None:
            return round(recent[int(fraction * (len(recent) - 1))], 4) if recent else None

        return {
            **{key: counts[key] for key in _COUNTS},
            "ideal_share": ratio(counts["ideal"], counts["started"]),
            "placements": self._placements,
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
            "pauses": {"bounds": _PAUSE_BOUNDS, "counts": self._pauses, "seconds": self._busy},
        }
