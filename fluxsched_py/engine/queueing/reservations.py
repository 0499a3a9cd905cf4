"""The reservations in force, kept true as jobs start and end."""

from __future__ import annotations

import math
from collections.abc import Sequence

from fluxsched_py.engine.matching import matcher as match
from fluxsched_py.engine.matching.matcher import Placement
from fluxsched_py.engine.matching.picker import Picker
from fluxsched_py.engine.node.cache import PlacerCache
from fluxsched_py.engine.queueing import forecast as backfill
from fluxsched_py.engine.queueing.forecast import Forecast, Reservation
from fluxsched_py.engine.queueing.queue import Group, Queue
from fluxsched_py.engine.queueing.wakeups import Opening
from fluxsched_py.engine.state.cluster import Cluster
from fluxsched_py.engine.state.index import Ranks, View, overlap, unite
from fluxsched_py.engine.state.ledger import Holding, Ledger, RunningJob

_MATCH_WORK = 60


class ReservationBook:
    """Owns the reservations, and the views of the cluster that keep clear of them."""

    def __init__(
        self, cluster: Cluster, ledger: Ledger, queue: Queue, placers: PlacerCache
    ) -> None:
        self.cluster, self.ledger, self.queue, self.placers = cluster, ledger, queue, placers
        self.plan: dict[int, Reservation] = {}  # by job id, in priority order
        self.opening = Opening(cluster.index)
        self.matching: Group | None = None  # set while work for one group changes nothing
        self._views: dict[tuple[Reservation, ...], View] = {}

    def place(self, group: Group, beside: Sequence[Reservation]) -> Placement | None:
        """Match one of a group's jobs now, clear of some reservations."""
        cluster, verdict = self.cluster, group.verdict
        assert verdict.request
        self.placers.tally.work += _MATCH_WORK
        if verdict.request.pools and backfill.short_pool(
            verdict.request, cluster, self.ledger.pools, beside
        ):
            return None
        view = cluster.view
        if beside:
            key = tuple(beside)
            if key not in self._views:
                self._views[key] = backfill.view_beside(cluster, beside)
            view = self._views[key]
        picker = Picker(view, verdict.allowed, self.placers, cluster.config.node_order == "pack")
        return match.match(picker, verdict.request, verdict.most_nodes)

    def is_firm(self, reservation: Reservation, now: float) -> bool:
        """Whether its start is a time to tell users: ahead, and not a guess about an overrun."""
        last = self.ledger.jobs.get(reservation.moment[1])
        return now < reservation.start < math.inf and not (last and last.expiration <= now)

    def forget_all(self) -> None:
        """The cluster has changed under every reservation."""
        self.plan.clear()
        self._views.clear()

    def drop(self, jobid: int) -> None:
        """End a job's reservation, if it has one, and offer what it claimed to others."""
        reservation = self.plan.pop(jobid, None)
        if reservation:
            self.opening.widen(reservation.ranks, bool(reservation.pools))
            self._views = {key: view for key, view in self._views.items() if reservation not in key}

    def _changed(self, holdings: Sequence[Holding]) -> None:
        self.opening.remeasure()
        for reservations, view in self._views.items():
            ranks = {
                rank
                for holding in holdings
                for r in reservations
                if holding.positions & r.ranks.get(holding.block, 0)
                for rank in holding.ranks
                if rank in r.claims
            }
            if ranks:
                backfill.show(view, backfill.present(self.cluster, ranks).items(), reservations)

    def freed(self, job: RunningJob, holdings: Sequence[Holding], pools: bool) -> None:
        """Take note that resources came back."""
        for holding in holdings:
            self.opening.widen({holding.block: holding.positions}, False)
        if pools:
            self.opening.widen({}, True)
        self._changed(holdings)
        for reservation in self.plan.values():
            if reservation.stale or (job.moment < reservation.moment and not reservation.earlier):
                continue
            forecast = Forecast(reservation.job, self.cluster, self.ledger, self.placers)
            reservation.stale = (
                job.moment == reservation.moment
                or (pools and bool(forecast.request.pools))
                or forecast.helped_by(holdings, reservation)
            )

    def started(self, job: RunningJob, passed: Sequence[Reservation]) -> None:
        """Take note of a start, which respected the reservations `passed` and no others."""
        ranks: Ranks = {}
        for holding in job.holdings if self.plan else ():
            unite(ranks, {holding.block: holding.positions})
        for reservation in self.plan.values():
            if job.moment < reservation.moment and job.moment[0] < math.inf:
                continue
            if reservation in passed:
                reservation.make_room_for(job)
            elif overlap(ranks, reservation.ranks) or (job.pools and reservation.pools):
                reservation.stale = True
        self._changed(job.holdings)
        if self.cluster.config.cores_per_gpu:
            # Taking a GPU releases the cores that were held back for it.
            for holding in job.holdings:
                if holding.grant.gpus or holding.grant.extras:
                    self.opening.widen({holding.block: holding.positions}, False)
