"""Views of the cluster as it is now, less what some reservations claim."""

from __future__ import annotations

from fluxsched_py.engine.model.ranks import NO_RANKS, RankSet
from fluxsched_py.engine.model.work import WorkMeter
from fluxsched_py.engine.queueing.reservation import Reservation, load_with_claims
from fluxsched_py.engine.state.cluster import Cluster
from fluxsched_py.engine.state.view import View
from fluxsched_py.steps import Steps

_MAX_VIEWS = 8


class _ClaimedView:
    def __init__(self, view: View, ranks: RankSet) -> None:
        self.view, self.ranks = view, ranks
        self.outdated = ranks  # the claimed ranks that it may show wrongly


class ClaimedViews:
    """Keeps the last few that were used, and brings one up to date when it is used again."""

    def __init__(self, cluster: Cluster, meter: WorkMeter) -> None:
        self._cluster, self._meter = cluster, meter
        self._views: dict[tuple[Reservation, ...], _ClaimedView] = {}  # the last used last

    def beside(self, reservations: tuple[Reservation, ...]) -> Steps[View]:
        """The view for a job that must keep clear of these."""
        index = self._cluster.index
        kept = self._views.pop(reservations, None) or _ClaimedView(
            View(index), RankSet.union(r.ranks for r in reservations)
        )
        self._views[reservations] = kept
        if len(self._views) > _MAX_VIEWS:
            del self._views[next(iter(self._views))]
        if kept.outdated:
            nodes = ((rank, index.find(rank)) for rank in kept.outdated)
            loads = ((n, load_with_claims(n.load, rank, reservations)) for rank, n in nodes if n)
            yield from kept.view.overlay(loads, self._meter)
            kept.outdated = NO_RANKS
        return kept.view

    def outdate(self, ranks: RankSet) -> None:
        """Some nodes' loads or claims have changed, or they have gone up or down."""
        for kept in self._views.values():
            if kept.ranks.overlaps(ranks):
                kept.outdated |= kept.ranks & ranks

    def forget(self, reservation: Reservation) -> None:
        """A reservation has ended."""
        self._views = {key: kept for key, kept in self._views.items() if reservation not in key}

    def clear(self) -> None:
        """Nodes have moved to other shards."""
        self._views.clear()
