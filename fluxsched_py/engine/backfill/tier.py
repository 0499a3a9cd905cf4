"""A ledger, with views of what it leaves free once takeovers and promises have their claims."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

from fluxsched_py.engine.backfill.promise import Promise, load_with_claims, pool_in_use
from fluxsched_py.engine.backfill.takeovers import Takeover, Takeovers
from fluxsched_py.engine.model.load import IDLE, Load, peak
from fluxsched_py.engine.model.node_loads import under_all
from fluxsched_py.engine.model.ranks import NO_RANKS, RankSet
from fluxsched_py.engine.model.work import WorkMeter
from fluxsched_py.engine.state.index import Node
from fluxsched_py.engine.state.ledger import Ledger
from fluxsched_py.engine.state.view import Shown, View
from fluxsched_py.steps import Steps

_MAX_VIEWS = 8


class _ClaimedView:
    def __init__(self, view: View, ranks: RankSet) -> None:
        self.view, self.ranks = view, ranks
        self.outdated = ranks  # the claimed ranks that it may show wrongly


class Tier:
    """Keeps the last few views that were used, and brings one up to date when it is used again."""

    def __init__(self, ledger: Ledger, takeovers: Takeovers, meter: WorkMeter) -> None:
        self.ledger, self.takeovers, self._meter = ledger, takeovers, meter
        self._views: dict[tuple[Promise, ...], _ClaimedView] = {}  # the last used last

    def beside(self, promises: tuple[Promise, ...]) -> Steps[View]:
        """The view for a job that must keep clear of these promises."""
        held = self.takeovers.ranks
        if not promises and not held:
            return self.ledger.view
        kept = self._views.pop(promises, None) or _ClaimedView(
            View(self.ledger.view.index), RankSet.union([held, *[it.reach for it in promises]])
        )
        self._views[promises] = kept
        if len(self._views) > _MAX_VIEWS:
            del self._views[next(iter(self._views))]
        if kept.outdated:
            yield from self._bring_up_to_date(kept, promises)
            kept.outdated = NO_RANKS
        return kept.view

    @contextlib.contextmanager
    def without(self, takeover: Takeover) -> Iterator[None]:
        """For a while, let the views leave one takeover out."""
        self.takeovers.ignored = takeover
        self.outdate(takeover.ranks)
        try:
            yield
        finally:
            self.takeovers.ignored = None
            self.outdate(takeover.ranks)

    def _bring_up_to_date(self, kept: _ClaimedView, promises: tuple[Promise, ...]) -> Steps[None]:
        ranks, layers = kept.outdated, [layer for it in promises for layer in it.layers]
        if self.takeovers.by_job:
            held = ranks & self.takeovers.ranks
            yield from kept.view.overlay(self._loads(held, promises), self._meter)
            ranks -= held
        shown: Shown = {}
        for shard, nodes in self.ledger.view.index.parts_of(ranks):
            for claimed, claim in under_all(layers, shard.block, [(nodes, IDLE)]):
                for same, load in [(claimed, IDLE)] if claim.exclusive else shard.by_load(claimed):
                    key = (shard, peak(load, claim))
                    shown[key] = shown.get(key, 0) | same
                    if self._meter.spend(3 + len(layers) // 4):
                        yield
        yield from kept.view.show(shown, self._meter)

    def _loads(self, ranks: RankSet, promises: tuple[Promise, ...]) -> Iterator[tuple[Node, Load]]:
        index, held = self.ledger.view.index, self.takeovers.on_rank
        for rank in ranks:
            node = index.find(rank)
            if node:
                load = self.takeovers.load_on(rank, node.load) if rank in held else node.load
                yield node, load_with_claims(load, rank, promises)

    def pool_in_use(self, kind: str, promises: Sequence[Promise]) -> int:
        """What a job that must keep clear of these promises finds taken of a pool."""
        used = pool_in_use(kind, self.ledger.pools_in_use, promises)
        return max(used, self.takeovers.pool_in_use(kind)) if self.takeovers.by_job else used

    def outdate(self, ranks: RankSet) -> None:
        """Note that some nodes' loads or claims have changed, or that they went up or down."""
        for kept in self._views.values():
            if kept.ranks.overlaps(ranks):
                kept.outdated |= kept.ranks & ranks

    def takeovers_changed(self, ranks: RankSet) -> None:
        """Note that the views must show some further nodes, whose takeovers have changed."""
        if not self.takeovers.by_job:
            self.clear()
        for kept in self._views.values():
            kept.ranks, kept.outdated = kept.ranks | ranks, kept.outdated | ranks

    def widen(self, promise: Promise, ranks: RankSet) -> None:
        """Note that a promise has new claims on some nodes."""
        for promises, kept in self._views.items():
            if promise in promises:
                kept.ranks, kept.outdated = kept.ranks | ranks, kept.outdated | ranks

    def forget(self, promise: Promise) -> None:
        """Drop the views of a promise that has ended."""
        self._views = {key: kept for key, kept in self._views.items() if promise not in key}

    def clear(self) -> None:
        """Drop all views, as nodes have moved to other shards."""
        self._views.clear()


class Tiers:
    """The two tiers. They are one and the same unless `preempt` is on."""

    def __init__(self, present: Tier) -> None:
        self.present = present  # has the running jobs
        self.firm = present  # lacks the ripe ones, and has the jobs that are taking over

    @property
    def are_two(self) -> bool:
        """Whether the firm tier is one of its own."""
        return self.firm is not self.present

    @property
    def each(self) -> tuple[Tier, ...]:
        """The tiers that there are, the present one first."""
        return (self.present, self.firm) if self.are_two else (self.present,)
