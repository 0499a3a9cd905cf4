"""The least work that must be lost for a job to start, by trying every set of standby jobs."""

import itertools
from collections import Counter

from fluxsched_py.engine.backfill.promise import load_with_claims, pool_in_use
from fluxsched_py.engine.model.load import IDLE, SHARE, add
from fluxsched_py.engine.state.view import View
from fluxsched_py.steps import finish
from fluxsched_py.values import WHOLE_GPU
from rlite.idset import count


class Oracle:
    """Made at the moment when a job is about to preempt."""

    def __init__(self, rig, job, obstacles):
        self.rig, self.obstacles = rig, obstacles
        least = job.feasible.least_target
        self.target = least._replace(ranks=least.ranks - obstacles.closed)
        soon, running = rig.now + rig.cluster.config.preempt_grace, rig.ledger.jobs.values()
        ripe = [it for it in running if it.id in rig.situation.occupancy.ripe]

        def stays(it):
            is_due = it.end.time <= soon and rig.now < it.due + rig.cluster.config.preempt_grace
            return job.waited_in_vain or not is_due

        self.candidates = [it for it in ripe if it.due > soon]
        self.firm = [(it.grants, it.pools) for it in running if it not in ripe and stays(it)]
        self.firm += [
            (h.grants, h.placement.pools) for h in rig.situation.takeovers.by_job.values()
        ]

    def work(self, jobs):
        """As the manual defines it."""
        total = 0
        for job in jobs:
            for rank in job.grants.keys() & set(self.rig.cluster.ranks):
                grant, node = job.grants[rank], self.rig.cluster.installed.of_rank[rank]
                shares = sum(n for key, n in grant.extras if key.kind == SHARE) / WHOLE_GPU
                gpus = (count(grant.gpus) + shares) / (count(node.any_gpus) or 1)
                part = max(count(grant.cores) / count(node.cores), gpus)
                total += part * max(1, self.rig.now - self.rig.started[job.id].time)
        return total

    def suffices(self, ended):
        cluster, claimants = self.rig.cluster, self.obstacles.keep_clear_of
        loads, pools = dict.fromkeys(cluster.ranks, IDLE), Counter()
        staying = [(it.grants, it.pools) for it in self.candidates if it not in ended]
        for grants, amounts in self.firm + staying:
            pools.update(dict(amounts))
            for rank in grants.keys() & loads.keys():
                loads[rank] = add(loads[rank], grants[rank])
        for kind, amount in self.target.request.pools:
            if pool_in_use(kind, pools, claimants) + amount > cluster.catalog.pools[kind]:
                return False
        view = View(cluster.index)
        seen = [
            (cluster.index.find(r), load_with_claims(it, r, claimants)) for r, it in loads.items()
        ]
        finish(view.overlay(seen, self.rig.situation.meter))
        return bool(finish(self.rig.situation.matcher.fits(view, self.target)))

    def least_work(self):
        sizes = range(len(self.candidates) + 1)
        every = [set(it) for n in sizes for it in itertools.combinations(self.candidates, n)]
        return next(self.work(it) for it in sorted(every, key=self.work) if self.suffices(it))


def watch(rig, most=10):
    """Check each choice of victims that a rig's engine makes. Returns the list of them."""
    dispatcher, choices = rig.engine._dispatcher, []
    carry_out = dispatcher._take_over

    def preempt(job, choice, obstacles):
        oracle, victims = Oracle(rig, job, obstacles), set(choice.victims)
        assert victims <= set(oracle.candidates) and oracle.suffices(victims)
        assert not any(oracle.suffices(victims - {one}) for one in victims), "a needless victim"
        if len(oracle.candidates) <= most and not rig.situation.usage:  # else debts come first
            assert oracle.work(victims) <= oracle.least_work() * (1 + 1e-9)
        choices.append(victims)
        return carry_out(job, choice, obstacles)

    dispatcher._take_over = preempt
    return choices
