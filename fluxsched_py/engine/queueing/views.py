"""Views of what one ledger leaves free, less what holds and some reservations claim."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

from fluxsched_py.engine.model.load import Load
from fluxsched_py.engine.model.ranks import NO_RANKS, RankSet
from fluxsched_py.engine.model.work import WorkMeter
from fluxsched_py.engine.queueing.holds import Hold, Holds
from fluxsched_py.engine.queueing.reservation import Reservation, load_with_claims, pool_in_use
from fluxsched_py.engine.state.index import Node
from fluxsched_py.engine.state.ledger import Ledger
from fluxsched_py.engine.state.view import View
from fluxsched_py.steps import Steps

_MAX_VIEWS = 8


class _ClaimedView:
    def __init__(self, view: View, ranks: RankSet) -> None:
        self.view, self.ranks = view, ranks
        self.outdated = ranks  # the claimed ranks that it may show wrongly


class ClaimedViews:
    """Keeps the last few that were used, and brings one up to date when it is used again."""

    def __init__(self, ledger: Ledger, holds: Holds, meter: WorkMeter) -> None:
        self.ledger, self.holds, self._meter = ledger, holds, meter
        self._views: dict[tuple[Reservation, ...], _ClaimedView] = {}  # the last used last

    def beside(self, reservations: tuple[Reservation, ...]) -> Steps[View]:
        """The view for a job that must keep clear of these."""
        held = self.holds.ranks
        if not reservations and not held:
            return self.ledger.view
        kept = self._views.pop(reservations, None) or _ClaimedView(
            View(self.ledger.view.index), RankSet.union([held, *[r.ranks for r in reservations]])
        )
        self._views[reservations] = kept
        if len(self._views) > _MAX_VIEWS:
            del self._views[next(iter(self._views))]
        if kept.outdated:
            yield from kept.view.overlay(self._loads(kept.outdated, reservations), self._meter)
            kept.outdated = NO_RANKS
        return kept.view

    @contextlib.contextmanager
    def without(self, hold: Hold) -> Iterator[None]:
        """For a while, let the views leave one hold out."""
        self.holds.ignored = hold
        self.outdate(hold.ranks)
        try:
            yield
        finally:
            self.holds.ignored = None
            self.outdate(hold.ranks)

    def _loads(
        self, ranks: RankSet, reservations: tuple[Reservation, ...]
    ) -> Iterator[tuple[Node, Load]]:
        index, held = self.ledger.view.index, self.holds.on_rank
        for rank in ranks:
            node = index.find(rank)
            if node:
                load = self.holds.load_on(rank, node.load) if rank in held else node.load
                yield node, load_with_claims(load, rank, reservations)

    def pool_in_use(self, kind: str, reservations: Sequence[Reservation]) -> int:
        """What such a job finds taken of a pool."""
        used = pool_in_use(kind, self.ledger.pools_in_use, reservations)
        return max(used, self.holds.pool_in_use(kind)) if self.holds.by_job else used

    def outdate(self, ranks: RankSet) -> None:
        """Some nodes' loads or claims have changed, or they have gone up or down."""
        for kept in self._views.values():
            if kept.ranks.overlaps(ranks):
                kept.outdated |= kept.ranks & ranks

    def holds_changed(self, ranks: RankSet) -> None:
        """A hold on some nodes has begun or ended."""
        if not self.holds.by_job:
            self.clear()
        for kept in self._views.values():
            kept.ranks, kept.outdated = kept.ranks | ranks, kept.outdated | ranks

    def forget(self, reservation: Reservation) -> None:
        """A reservation has ended."""
        self._views = {key: kept for key, kept in self._views.items() if reservation not in key}

    def clear(self) -> None:
        """Nodes have moved to other shards."""
        self._views.clear()
