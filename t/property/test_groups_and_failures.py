"""Random histories with quotas, borrowing, failing nodes and restarts, across reloads."""

import functools
import math
from collections import Counter
from typing import ClassVar

import histories
import pytest
from histories import SEEDS, History
from site_history import SiteHistory

from fluxsched_py.engine import Start
from fluxsched_py.engine.model.load import SHARE
from fluxsched_py.engine.model.node_loads import ranks_held
from fluxsched_py.engine.model.ranks import RankSet
from fluxsched_py.engine.pending.terms import REGULAR
from fluxsched_py.engine.quota.rules import Bar
from fluxsched_py.engine.serving import attempts, rationing
from fluxsched_py.steps import finish
from fluxsched_py.values import WHOLE_GPU
from rlite import idset

GROUPS = {"a": [1, 2], "b": [3, 7], "c": [4]}
SHAPES = [
    {"g": 1},
    {"g": 1},
    {"g": 2, "c": 2},
    {"n": 2, "g": 1},
    {"n": 3, "g": 1},
    {"n": {"min": 1, "max": 4}, "g": 1},
    {"gpu_share": "1/2"},
    {"nodes": 1, "exclusive": True},
    {"nodes": 2, "exclusive": True},
    {"c": 2},
]


def gpus_of(job, ranks=range(5)):
    grants = [grant for rank, grant in job.grants.items() if rank in ranks]
    shares = sum(n for grant in grants for key, n in grant.extras if key.kind == SHARE)
    return sum(idset.count(grant.gpus) for grant in grants) + shares / WHOLE_GPU


class Failures:
    """Events and checks for any kind of history."""

    def fail_node(self):
        """A node dies. Its jobs end, and most come back after a few other events."""
        self.settle()
        rig, rng, rank = self.rig, self.rng, self.rng.randrange(5)
        self.promise, jobs = None, list(rig.ledger.on_rank.get(rank, ()))
        jobs = [job.id for job in jobs if job.over_at is None]
        for job in jobs:
            rig.engine.keep_for_restart(job, 5)
            rig.release(job)
        rig.inventory.set_up(1 << rank, False)
        if rng.random() < 0.2:
            self.reload()
        for job in jobs:
            if rng.random() < 0.85:
                self.runs[rig.restart(job, str(rank))] = job, rank
            else:
                rig.engine.give_up_restart(job)
        if rng.random() < 0.5:
            self.repair(rank)

    def repair(self, rank=None):
        self.settle()
        rank, self.promise = self.rng.randrange(5) if rank is None else rank, None
        self.rig.inventory.set_up(1 << rank, True)
        self.rig.inventory.set_repairs({rank: self.rig.now})

    def resubmit(self):
        super().resubmit()
        self.runs = {job: it for job, it in self.runs.items() if self.rig.places[job][0] != job}

    def check_restarts(self):
        rig = self.rig
        for job in self.runs.keys() & rig.queue.jobs.keys():
            assert rig.queue.jobs[job].succession.place == rig.places[self.runs[job][0]][0]
        for job in [it for it in self.runs if it in rig.started]:
            start, (_, lost) = rig.started[job], self.runs.pop(job)
            self.restarted += 1
            if lost in ranks_held(start.placement.holdings):
                verdict = finish(rig.situation.judge.verdict(start.ask, True))
                runnable = rig.situation.judge.runnable(verdict, RankSet.of([lost]))
                assert not finish(runnable), f"job {job} is on the node that it lost"


class FailingHistory(Failures, History):
    EVENTS: ClassVar = {**History.EVENTS, "fail_node": 4, "repair": 3, "reload": 2}

    def __init__(self, seed, **sizes):
        super().__init__(seed, **sizes)
        self.runs, self.restarted = {}, 0

    def reload(self):
        self.settle()
        if self.rig.situation.bequests.by_job:
            self.rig.reload()
        else:
            super().reload()

    def overtaken(self, first):
        fresh = self.rig.started.keys() - self.promise[2]
        key = {it: (-self.rig.priority[it], self.rig.places[it][0]) for it in (*fresh, first.id)}
        return any(key[job] < key[first.id] for job in fresh)

    def check_new_starts(self):
        super().check_new_starts()
        if self.rig.turn > 10:
            self.check_restarts()


class GroupHistory(Failures, SiteHistory):
    EVENTS: ClassVar = {**SiteHistory.EVENTS, "fail_node": 1, "repair": 2, "requota": 1}
    EVENTS.update(reserve=0.5, resubmit=0, submit=16)

    def __init__(self, seed, **sizes):
        super().__init__(seed, **sizes)
        self.runs, self.restarted, self.excused, self.seen = {}, 0, {}, Counter()
        self.menu[2:] = self.rng.sample(SHAPES, 6)
        self.quotas = {name: self.quota() for name in GROUPS}
        self.rig.configure(quotas=self.quotas)
        self.rig.enrol(**GROUPS)

    def quota(self):
        each = {"gpus-per-user": 2} if self.rng.random() < 0.3 else {}
        return {"gpus": self.rng.choice([1.5, 3, 3, 4, 6]), **each}

    def submit(self):
        rng = self.rng
        more = {"user": rng.choice([1, 2, 3, 4]), "borrow": rng.random() < 0.5}
        more["queue"] = rng.choice(["batch", "debug", "standby", None, None, None])
        limit, priority = self.limit(), rng.choice([16, 16, 16, 8, 24])
        for _ in range(rng.choice([1, 1, 3])):
            self.rig.enqueue(**rng.choice(self.menu), time=limit, priority=priority, **more)

    def requota(self):
        self.settle()
        self.promise = None
        self.quotas[self.rng.choice(sorted(GROUPS))] = self.quota()
        self.excuse()
        self.rig.configure(quotas=self.quotas)

    def reconfigure(self):
        self.settle()
        self.excuse()
        super().reconfigure()

    def excuse(self):
        """Jobs that already run may be over the quota that there will be."""
        self.excused = {*self.rig.ledger.jobs, *self.rig.situation.takeovers.by_job}

    def check(self):
        super().check()
        self.check_quotas()

    def check_quotas(self):
        rig, preempts = self.rig, self.rig.cluster.config.preempt
        for name, users in GROUPS.items():
            limits = [(users, self.quotas[name]["gpus"])]
            limits += [([it], self.quotas[name].get("gpus-per-user", math.inf)) for it in users]
            for some, limit in limits:
                jobs = [
                    job
                    for job in rig.ledger.jobs.values()
                    if job.user in some and gpus_of(job)
                    if not (preempts and job.terms.preemptible_at <= rig.now)
                ]
                if any(job.id not in self.excused for job in jobs):
                    held = sum(gpus_of(job, rig.cluster.ranks) for job in jobs)
                    assert held <= limit + 1e-9, f"{name} is over its quota"

    def is_over_quota(self, job):
        rules = self.rig.situation.gate.rules
        return job.job_class.is_over_quota or isinstance(rules.examine(job, math.inf), Bar)

    def is_ruled_out(self, job):
        verdict = job.job_class.verdict
        return getattr(verdict, "by_quota", False) or super().is_ruled_out(job)

    def regular(self):
        return [job for job in super().regular() if not self.is_over_quota(job)]

    def check_promise(self):
        """A job over its quota has none. Any other may lose its own to an earlier job's room."""
        for book in self.rig.situation.books:
            assert not any(self.is_over_quota(promise.job) for promise in book.in_order)

    def check_nobody_waits_in_vain(self):
        """A job within its quota never waits for a borrower, nor a borrower for idle GPUs."""
        situation = self.rig.situation
        for job in self.waiting():
            terms = job.job_class.terms
            if job is not job.job_class.head or not terms.policy.backfills:
                continue
            found = situation.gate.rules.examine(job, math.inf)
            if isinstance(found, Bar) and not terms.borrows:
                self.seen["over quota"] += 1
                continue
            _, action = finish(attempts.to_start(situation, job))
            is_barred = action and found and rationing._bar_to(situation, job, action.placement)
            assert not action or (is_barred and not terms.borrows), f"job {job.id} could start"
            if terms.left is REGULAR and not situation.gate._unlucky:
                assert isinstance(found, Bar), f"job {job.id} is within its quota"

    def finish(self):
        self.settle()
        self.excuse()
        self.rig.configure(quotas={})
        self.quotas = {name: {"gpus": math.inf} for name in GROUPS}
        self.check = lambda: None
        super().finish()


KINDS = [FailingHistory, GroupHistory]


@functools.cache
def played(seed, kind):
    return histories.play(seed, kind=kind)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", range(max(1, SEEDS // 2)))
def test_invariants_hold_throughout(seed, kind):
    assert played(seed, kind).rig.started


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", range(max(1, SEEDS // 4)))
def test_invariants_hold_when_events_cut_passes_short(seed, kind):
    assert histories.play(seed, seed % 3 == 0, kind, work=25, turn=10).interrupted


def test_histories_reach_restarts_borrowing_and_reclaiming():
    assert sum(played(seed, FailingHistory).restarted for seed in range(4)) > 10
    found = [played(seed, GroupHistory) for seed in range(4)]
    starts = [it for each in found for it in each.rig.decisions if isinstance(it, Start)]
    borrowers = {
        (id(it.rig), job) for it in found for job, s in it.rig.started.items() if s.borrowed
    }
    assert len(borrowers) > 10 and sum(it.seen["over quota"] for it in found) > 100
    assert any((id(it.rig), job) in borrowers for it in found for job in it.rig.victims)
    assert any(it.rig.promoted for it in found) and len(starts) > len(borrowers)
