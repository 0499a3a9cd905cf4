"""Random histories under `short-first`, with limits that grow and jobs that will not wait."""

import functools
from typing import ClassVar

import histories
import pytest
from histories import SEEDS
from site_history import SiteHistory

from fluxsched_py.engine import Extend
from fluxsched_py.engine.pending.order import band


class HastyHistory(SiteHistory):
    """The site's checks show that no job runs into a reservation or a promise's claims."""

    EVENTS: ClassVar = {**SiteHistory.EVENTS, "reorder": 0.5, "unreserve": 1, "resubmit": 0}

    def __init__(self, seed, **sizes):
        super().__init__(seed, **sizes)
        self.rig.configure(queue_order="short-first", overdue_after=self.rng.choice([30, 200]))
        self.told, self.seen_decisions, self.fronts = {}, 0, set()

    def submit(self):
        rng, menu = self.rng, self.menu
        extra = rng.choice([{}, {"min_time": 10}, {"min_time": 10}, {"start_within": 40}])
        extra = {"start_within": 0} if rng.random() < 0.05 else extra
        self.menu = [{**job, **extra} for job in menu]
        super().submit()
        self.menu = menu

    def reorder(self):
        self.settle()
        self.queues["debug"]["queue-order"] = self.rng.choice(["priority", "short-first"])
        self.rig.configure(queues=self.queues)

    def check_promise(self):
        """A promise moves later only for a job that goes before it, or a change of the cluster."""
        rig = self.rig
        news, self.seen_decisions = rig.decisions[self.seen_decisions :], len(rig.decisions)
        for it in (it for it in news if isinstance(it, Extend)):
            start = rig.started[it.job]
            assert (it.expiration or float("inf")) > it.before
            assert it.expiration <= start.time + start.asked_limit
        first = next(iter(self.regular()), None)
        promise = first and rig.book.by_job.get(first.id)
        starts = {*rig.started, *rig.situation.takeovers.by_job}
        if self.promise and first and self.promise[0] == (first.id, first.order_key):
            _, time, before, keys = self.promise
            is_passed = any(keys.get(job, -1) < first.order_key for job in starts - before)
            has_changed = self.told != first.job_class.key
            assert is_passed or has_changed or (promise and promise.start <= max(time, rig.now))
        self.promise = None
        if promise and promise.claims and not promise.waits_for_calendar:
            keys = {job.id: job.order_key for job in self.regular()}
            self.promise = (first.id, first.order_key), promise.start, starts, keys
            self.told = first.job_class.key

    def check(self):
        super().check()
        rig, jobs = self.rig, self.regular()
        assert [band(job.priority) for job in jobs] == sorted(
            (band(job.priority) for job in jobs), reverse=True
        )
        for job in rig.queue.jobs.values():
            assert rig.now < job.start_by or job.id in rig.situation.takeovers.by_job
        self.fronts |= {job.id for job in jobs if job.is_front}
        for job in (job for job in jobs if job.overdue_at <= rig.now):
            assert any(it.is_front and it.order_key <= job.order_key for it in jobs)


play = functools.cache(functools.partial(histories.play, kind=HastyHistory))


@pytest.mark.parametrize("seed", range(max(1, SEEDS // 2)))
def test_invariants_hold_throughout(seed):
    assert play(seed).rig.started


@pytest.mark.parametrize("seed", range(max(1, SEEDS // 4)))
def test_invariants_hold_when_events_cut_passes_short(seed):
    assert play(seed, inquires=seed % 3 == 0, work=25, turn=10).interrupted


def test_an_overdue_job_may_have_changed_lanes_since_it_was_queued():
    assert play(12).fronts


def test_histories_reach_growth_deadlines_and_overdue_jobs():
    found = [play(seed) for seed in range(6)]
    assert any(it.rig.extended for it in found) and sum(len(it.fronts) for it in found) > 10
    assert any("start-within" in reason for it in found for reason in it.rig.denied.values())
