"""Random histories of a small mixed cluster, with every invariant checked after every event."""

import math
import os
import random
from collections import Counter

import pytest
from rig import Rig, machine

from fluxsched_py.engine.matching.matcher import match
from fluxsched_py.engine.matching.picker import Picker
from fluxsched_py.engine.model.load import COUNT, IDLE, ITEM, MEMORY, SHARE, subtract
from fluxsched_py.engine.queueing import forecast as backfill
from fluxsched_py.engine.report import status
from fluxsched_py.engine.state.index import View
from rlite import idset

SEEDS = int(os.environ.get("SEEDS", "50"))
STEPS = 120
TWO = machine([4, 4], gpus=[1, 0], nics=[0])
FOUR = machine([2, 2, 2, 2], gpus=[1, 3, 3], packages=[0, 0, 1, 1], gib=4)
PLAIN = machine([3, 3])
SITE = {
    "resources": [
        {"type": "fpga", "items": [{"name": "a", "numa": 0}, {"name": "b", "numa": 1}]},
        {"type": "scratch", "count": 5, "hosts": "n[0-2]"},
    ],
    "pools": [{"type": "license", "count": 5}],
}
EXTRAS = [
    {"locality": "ideal"},
    {"locality": "numa"},
    {"locality": "socket"},
    {"locality": "spread"},
    {"locality": "ideal", "wait": 40},
    {"max_distance": 10},
    {"near": "mlx5_*"},
    {"gres": "fpga"},
    {"gres": "scratch:3"},
    {"gres": "license:3"},
    {"gres": "fpga,license", "locality": "numa"},
    {"mem": "3G"},
    {"gpu_share": "1/2"},
    {"gpu_share": "1/3"},
    {"requires": {"properties": ["x"]}},
    {"requires": {"properties": ["^x"]}},
]

# Small jobs that contend for one resource alone, so that it and not the cores decides who waits.
CONTESTS = [
    [{"gres": f"license:{n}"} for n in (1, 1, 2, 3, 4)],
    [{"gres": f"scratch:{n}"} for n in (1, 1, 2, 3, 4)],
    [{"gres": f"fpga:{n}"} for n in (1, 1, 2)],
    [{"mem": size} for size in ("3G", "3G", "7G", "12G")],
    [{"gpu_share": share} for share in ("1/4", "1/4", "3/4")] + [{"g": 1}],
]


class History:
    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.rig = Rig(
            TWO, TWO, FOUR, PLAIN, FOUR,
            properties={"x": "1-2"},
            queue_policy=rng.choice(["easy", "easy", "conservative", "fcfs"]),
            node_order=rng.choice(["best", "best", "pack"]),
            cores_per_gpu=rng.choice([0, 0, 1]),
            reserve_cores=rng.choice([0, 0, 0, 1]),
            **SITE,
        )  # fmt: skip
        self.menu = [self.shape() for _ in range(10)]
        if seed % 2:
            contest = CONTESTS[seed // 2 % len(CONTESTS)]
            ranks = rng.choice(["0", "01"])
            self.menu = [{**job, "requires": {"ranks": [r]}} for job in contest for r in ranks]
        self.promise = None  # the first job in the queue, and when it was told it would start
        self.seen = set()

    @property
    def engine(self):
        return self.rig.engine

    def shape(self):
        rng = self.rng
        shape = {"n": rng.choice([1, 1, 2, 3]), "c": rng.randint(1, 4), "g": rng.choice([0, 0, 1])}
        if rng.random() < 0.3:
            shape.update(n=1, nodes=rng.randint(1, 3), exclusive=rng.random() < 0.5)
        return {**shape, **(rng.choice(EXTRAS) if rng.random() < 0.6 else {})}

    def submit(self):
        priority = self.rng.choice([16, 16, 16, 16, 8, 24])
        limit = self.rng.choice([10, 30, 30, 100, 300, 0])
        for _ in range(self.rng.choice([1, 1, 3])):
            self.rig.enqueue(**self.rng.choice(self.menu), time=limit, priority=priority)

    def cancel(self):
        for job in self.some(self.engine.queue.jobs):
            assert self.engine.cancel(job)

    def prioritize(self):
        for job in self.some(self.engine.queue.jobs):
            self.rig.prioritize(job, self.rng.choice([0, 4, 16, 30]))

    def free(self):
        for job in self.some(self.engine.ledger.jobs):
            self.rig.free(job)

    def free_part(self):
        for job in self.some(j.id for j in self.engine.ledger.jobs.values() if len(j.grants) > 1):
            self.rig.free(job, str(self.rng.choice(list(self.engine.ledger.jobs[job].grants))))

    def wait(self):
        """Time passes, and each job ends exactly at its limit."""
        until = self.rig.now + self.rng.choice([1, 10, 50])
        while True:
            ends = [(j.expiration, j.id) for j in self.engine.ledger.jobs.values() if j.expiration]
            when = min([until, *[end for end, _ in ends]])
            self.rig.run(max(0, when - self.rig.now))
            self.check()
            for end, job in ends:
                if end <= when:
                    self.engine.free(job)
            self.rig.run()
            self.check()
            if when == until:
                return

    def up_or_down(self):
        self.promise = None
        self.rig.up(str(self.rng.randrange(5)), self.rng.random() < 0.6)

    def shrink(self):
        if self.rng.random() < 0.2:
            self.promise = None
            self.engine.cluster.shrink(1 << self.rng.randrange(5))

    def drain(self):
        self.promise = None
        devices = self.rng.choice([[], [], [("gpu", "1")], [("fpga", "a")]])
        self.engine.cluster.set_drained(self.rng.randrange(5), frozenset(devices))

    def expiration(self):
        self.promise = None
        for job in self.some(self.engine.ledger.jobs):
            self.engine.set_expiration(job, self.rig.now + self.rng.choice([5, 200]))

    def reload(self):
        before = self.state()
        self.rig.reload()
        assert self.state() == before

    def some(self, jobs):
        jobs = list(jobs)
        return self.rng.sample(jobs, min(1, len(jobs)))

    def state(self):
        engine = self.engine
        engine.sync()
        present = engine.cluster.ranks
        return (
            status.cluster_status(engine),
            {rank: engine.cluster.index.find(rank)[1] for rank in idset.members(present)},
            {j.id: (j.grants, j.pools, j.expiration) for j in engine.ledger.jobs.values()},
            {j.id: j.priority for j in engine.queue.jobs.values()},
        )

    def check(self):
        self.rig.check()
        self.check_amounts()
        self.check_new_starts()
        self.check_promise()
        self.check_first_start_is_earliest()
        self.check_nobody_waits_in_vain()

    def check_amounts(self):
        used = Counter()
        for job in self.engine.ledger.jobs.values():
            used.update(dict(job.pools))
            for rank, grant in job.grants.items():
                used.update({(rank, *key): amount for key, amount in grant.extras})
        assert used.pop("license", 0) <= 5
        for (rank, kind, _, name), amount in used.items():
            if kind == COUNT:
                assert rank <= 2 and amount <= 5
            elif kind == MEMORY:
                assert amount << 20 <= self.rig.graphs[rank].numa[int(name)].bytes

    def check_new_starts(self):
        cluster = self.engine.cluster
        for job in self.engine.ledger.jobs.values():
            for rank, grant in job.grants.items() if job.id not in self.seen else ():
                assert (cluster.up & cluster.ranks) >> rank & 1
                devices = {("gpu", str(gpu)) for gpu in idset.members(grant.gpus)}
                devices |= {("gpu", k[2]) for k, _ in grant.extras if k[0] == SHARE}
                devices |= {k[1:] for k, _ in grant.extras if k[0] == ITEM}
                assert not devices & cluster.drained.get(rank, set())
            self.seen.add(job.id)

    def waiting(self):
        jobs = self.engine.queue.jobs.values()
        return sorted(
            (j for j in jobs if j.priority and j.group.verdict.runnable), key=lambda j: j.key
        )

    def check_promise(self):
        """While no job overtakes it by priority, the first job's start never moves later."""
        first = next(iter(self.waiting()), None)
        if first is None:
            self.promise = None
            return
        start = self.rig.start_time(first.id)
        assert start >= self.rig.now
        key = (first.id, first.priority, first.group.insists)
        if self.promise and self.promise[0] == key:
            assert start <= self.promise[1] or self.overtaken(first)
        self.promise = key, start, set(self.rig.started)

    def check_first_start_is_earliest(self):
        """The first job's reservation, however long it was kept, is what the plain way finds."""
        for job in self.waiting()[:1]:
            assert self.rig.start_time(job.id) == self.earliest_start(job.group.verdict)

    def earliest_start(self, verdict):
        """End the running jobs one by one, and ask the matcher each time."""
        cluster, ledger = self.engine.cluster, self.engine.ledger
        view, pools = View(cluster.index), Counter(ledger.pools)
        loads = backfill.present(cluster, ledger.on_rank)
        for time, jobid in ledger.timeline:
            ended = ledger.jobs[jobid]
            pools.subtract(dict(ended.pools))
            for rank in ended.grants.keys() & loads.keys():
                loads[rank] = subtract(loads[rank], ended.grants[rank])
                backfill.show(view, [(rank, loads[rank])], ())
            picker = Picker(view, verdict.allowed, self.engine.placers, False)
            if not backfill.short_pool(verdict.request, cluster, pools, ()) and match(
                picker, verdict.request, verdict.most_nodes
            ):
                return time
        return math.inf

    def overtaken(self, first):
        fresh = self.rig.started.keys() - self.promise[2]
        return any((-self.rig.priority[job], job) < (-first.priority, first.id) for job in fresh)

    def check_nobody_waits_in_vain(self):
        """A pass looks at few jobs. No job that it skipped could have started."""
        book, now = self.engine.book, self.rig.now
        waiting = self.waiting()
        for job in waiting[:1] if self.engine.cluster.config.queue_policy == "fcfs" else waiting:
            beside = [
                r
                for r in book.plan.values()
                if r.job.key < job.key and r.hindered_by(now, now + job.duration)
            ]
            assert not book.place(job.group, beside), f"job {job.id} could start"

    def finish(self):
        """With everything back in service, every job gets its turn and nothing is left held."""
        rig = self.rig
        for rank in list(self.engine.cluster.drained):
            self.engine.cluster.set_drained(rank, frozenset())
        for job in list(self.engine.queue.jobs):
            self.engine.prioritize(job, 16)
        rig.up("0-4")
        while self.engine.ledger.jobs:
            rig.free(next(iter(self.engine.ledger.jobs)))
        rig.check()
        assert not self.engine.queue.jobs
        assert not any(self.engine.ledger.pools.values())
        assert set(self.state()[1].values()) <= {IDLE}


EVENTS = {
    History.submit: 12,
    History.wait: 5,
    History.free: 4,
    History.cancel: 2,
    History.prioritize: 2,
    History.free_part: 2,
    History.up_or_down: 1,
    History.drain: 1,
    History.expiration: 1,
    History.reload: 1,
    History.shrink: 0.3,
}


def play(seed):
    history = History(seed)
    for event in history.rng.choices(list(EVENTS), EVENTS.values(), k=STEPS):
        event(history)
        history.rig.run()
        history.check()
    history.finish()
    return history.rig


@pytest.mark.parametrize("seed", range(SEEDS))
def test_invariants_hold_throughout(seed):
    assert play(seed).started


def test_equal_histories_give_equal_decisions():
    one, other = play(3), play(3)
    assert (one.R, one.denied) == (other.R, other.denied)


def test_histories_reach_backfill_and_waiting():
    starts = [start for seed in range(5) for start in play(seed).started.values()]
    assert sum(bool(start.passed) for start in starts) > 20
    assert any(1000 < start.time < math.inf for start in starts)
