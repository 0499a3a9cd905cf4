"""A random history of a small mixed cluster, with every invariant checked after every event."""

import math
import os
import random
from collections import Counter
from typing import ClassVar

from rig import Rig, jobspec, machine, network

from fluxsched_py.engine import Answer, JobspecReader, Start, report
from fluxsched_py.engine.backfill.book import Obstacles
from fluxsched_py.engine.matching.feasibility import Feasible
from fluxsched_py.engine.model.load import COUNT, IDLE, ITEM, MEMORY, SHARE, subtract
from fluxsched_py.engine.model.work import SLICE
from fluxsched_py.engine.state.view import View
from fluxsched_py.steps import finish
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
    {"locality": "spread", "max_distance": 10},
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
NETWORKS = [
    network([[2, 1], [2]]),
    network([[3], [1, 1]], ranks=[0, 2, 4, 1, 3]),
    network([[2, 2]]),
]
NETWORK_RULES = [
    {},
    {"switches": 1},
    {"switches": 2},
    {"within": "spine"},
    {"within": "leaf", "wait": 40},
    {"segment": 2},
    {"locality": "ideal"},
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
    EVENTS: ClassVar = {
        "submit": 12,
        "wait": 5,
        "free": 4,
        "resubmit": 3,
        "cancel": 2,
        "prioritize": 2,
        "free_part": 2,
        "job_over": 1,
        "up_or_down": 1,
        "flap": 1,
        "drain": 1,
        "expiration": 1,
        "reload": 1,
        "reconfigure": 0.6,
        "extend_instance": 0.4,
        "rewire": 0.5,
        "shrink": 0.3,
    }

    def __init__(self, seed, work=SLICE, turn=SLICE):
        self.rng = rng = random.Random(seed)
        self.rig = Rig(
            TWO, TWO, FOUR, PLAIN, FOUR,
            network=rng.choice(NETWORKS) if seed % 4 == 2 else None,
            properties={"x": "1-2"}, work=work, turn=turn,
            queue_policy=rng.choice(["easy", "easy", "conservative", "conservative", "fcfs"]),
            reservation_depth=rng.choice([3, 8, 24]),
            node_order=rng.choice(["best", "best", "pack"]),
            cores_per_gpu=rng.choice([0, 0, 1]),
            reserve_cores=rng.choice([0, 0, 0, 1]),
            **SITE,
        )  # fmt: skip
        self.menu = [self.shape() for _ in range(10)]
        if self.rig.network.levels:
            self.menu[:5] = [self.shape_in_network() for _ in range(5)]
        if seed % 2:
            contest = CONTESTS[seed // 2 % len(CONTESTS)]
            ranks = rng.choice(["0", "01"])
            self.menu = [{**job, "requires": {"ranks": [r]}} for job in contest for r in ranks]
        self.promise = None  # the first job in the queue, and when it was told it would start
        self.checked = 0  # decisions
        self.interrupted = 0  # events that came while a pass was under way

    def shape(self):
        rng = self.rng
        shape = {"n": rng.choice([1, 1, 2, 3]), "c": rng.randint(1, 4), "g": rng.choice([0, 0, 1])}
        if rng.random() < 0.3:
            shape.update(n=1, nodes=rng.randint(1, 3), exclusive=rng.random() < 0.5)
        return {**shape, **(rng.choice(EXTRAS) if rng.random() < 0.6 else {})}

    def shape_in_network(self):
        rng = self.rng
        shape = {
            "nodes": rng.choice([2, 2, 3, 4]),
            "c": rng.randint(1, 4),
            "exclusive": rng.random() < 0.4,
        }
        if rng.random() < 0.3:
            shape = {"n": rng.randint(3, 7), "c": 2}
        extra = rng.choice(EXTRAS) if rng.random() < 0.3 else {}
        return {**shape, **extra, **rng.choice(NETWORK_RULES)}

    def limit(self):
        return self.rng.choice([10, 30, 30, 100, 300, 0])

    def submit(self):
        priority, limit = self.rng.choice([16, 16, 16, 16, 8, 24]), self.limit()
        for _ in range(self.rng.choice([1, 1, 3])):
            self.rig.enqueue(**self.rng.choice(self.menu), time=limit, priority=priority)

    def resubmit(self):
        """As `flux update` does, or as a job manager that has lost track of the job would."""
        self.promise = None
        for job in self.some(self.rig.queue.jobs):
            if self.rng.random() < 0.7:
                self.rig.engine.cancel(job)
            self.rig.enqueue(**self.rng.choice(self.menu), time=self.limit(), jobid=job)

    def cancel(self):
        for job in self.some(self.rig.queue.jobs):
            self.rig.engine.cancel(job)

    def prioritize(self):
        for job in self.some(self.rig.queue.jobs):
            self.rig.priority[job] = self.rng.choice([0, 4, 16, 30])
            self.rig.engine.prioritize([(job, self.rig.priority[job])])

    def free(self):
        for job in self.some(self.rig.ledger.jobs):
            self.rig.release(job)

    def free_part(self):
        for job in self.some(j.id for j in self.rig.ledger.jobs.values() if len(j.grants) > 1):
            self.rig.release(job, str(self.rng.choice(list(self.rig.ledger.jobs[job].grants))))

    def job_over(self):
        for job in self.some(self.rig.ledger.jobs):
            self.rig.engine.job_over(job)

    def wait(self):
        """Time passes. Jobs that are over end at once, and the others exactly at their limits."""
        self.settle()
        until = self.rig.now + self.rng.choice([1, 10, 50])
        while True:
            ends = [(j.due, j.id) for j in self.rig.ledger.jobs.values()]
            when = min([until, *[end for end, _ in ends]])
            self.rig.run(max(0, when - self.rig.now))
            self.check()
            for end, job in ends:
                if end <= when:
                    self.rig.release(job)
            self.settle()
            if when == until:
                return

    def up_or_down(self):
        self.promise = None
        self.rig.inventory.set_up(1 << self.rng.randrange(5), self.rng.random() < 0.6)

    def flap(self):
        rank = self.rng.randrange(5)
        for up in (False, True, False, True):
            self.promise = None
            self.rig.inventory.set_up(1 << rank, up)
            self.work_a_little()

    def shrink(self):
        if self.rng.random() < 0.2:
            self.promise = None
            self.rig.inventory.shrink(1 << self.rng.randrange(5))

    def drain(self):
        self.promise = None
        devices = self.rng.choice([[], [], [("gpu", "1")], [("fpga", "a")]])
        self.rig.inventory.set_drained({self.rng.randrange(5): frozenset(devices)})

    def reconfigure(self):
        self.settle()
        self.promise = None
        key, values = self.rng.choice(
            [
                ("queue_policy", ["easy", "conservative", "fcfs"]),
                ("reserve_cores", [0, 1]),
                ("wait", [20, 60]),
                ("log_level", ["info", "debug"]),
            ]
        )
        self.rig.configure(**{key: self.rng.choice(values)})

    def expiration(self):
        self.promise = None
        for job in self.some(self.rig.ledger.jobs):
            self.rig.engine.set_expiration(job, self.rig.now + self.rng.choice([5, 200]))

    def extend_instance(self):
        self.promise = None
        self.rig.inventory.set_expiration(self.rng.choice([0, self.rig.now + 250]))

    def rewire(self):
        if self.rig.network.levels:
            self.promise = None
            self.rig.network = self.rng.choice(NETWORKS)
            self.rig.inventory.set_network(self.rig.network)

    def reload(self):
        self.settle()
        before = self.state()
        self.rig.reload()
        assert self.state() == before

    def inquire(self, rng):
        spec = jobspec(**rng.choice(self.menu), time=50)
        self.rig.engine.inquire("dry", report.dry_run, *JobspecReader().read(spec), 16)
        self.rig.engine.inquire("why", report.why, rng.randint(1, self.rig.last + 1))

    def some(self, jobs):
        jobs = list(jobs)
        return self.rng.sample(jobs, min(1, len(jobs)))

    def work_a_little(self):
        if self.rig.turn == SLICE:
            self.settle()
            return
        for _ in range(self.rng.randrange(12)):
            self.rig.slice()
            self.check_new_starts()
        self.interrupted += self.rig.engine._pass is not None
        self.promise = None

    def settle(self):
        while self.rig.engine.next_time() <= self.rig.now:
            self.rig.slice()
            self.check_new_starts()
        self.check()

    def state(self):
        rig = self.rig
        status = rig.ask(report.cluster_status)
        for group in status["groups"]:
            del group["unusable_gpus"]  # a reload forgets the jobs that have ended
        return (
            status,
            {rank: rig.cluster.index.find(rank).load for rank in rig.cluster.ranks},
            {j.id: (j.grants, j.pools, j.expiration) for j in rig.ledger.jobs.values()},
            {j.id: j.priority for j in rig.queue.jobs.values()},
        )

    def check(self):
        self.rig.check()
        self.check_amounts()
        self.check_new_starts()
        self.check_promise()
        self.check_first_start_is_earliest()
        self.check_promises_hold()
        self.check_nobody_waits_in_vain()

    def check_amounts(self):
        used = Counter()
        for job in self.rig.ledger.jobs.values():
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
        known, decisions = self.rig.inventory, self.rig.decisions[self.checked :]
        self.checked += len(decisions)
        parts = [part for d in decisions if isinstance(d, Start) for part in d.placement.parts]
        for part in parts:
            grant = part.allocation.grant
            devices = {("gpu", str(gpu)) for gpu in idset.members(grant.gpus)}
            devices |= {("gpu", key.name) for key, _ in grant.extras if key.kind == SHARE}
            devices |= {(key.type, key.name) for key, _ in grant.extras if key.kind == ITEM}
            for rank in part.ranks:
                assert known.available >> rank & 1
                assert not devices & known.drained.get(rank, set())

    def waiting(self):
        """The queued jobs that could run on what is up."""
        matcher, idle = self.rig.situation.matcher, self.rig.cluster.idle
        jobs = [job for job in self.rig.queue.jobs.values() if job.is_queued]
        jobs = [job for job in jobs if not self.is_ruled_out(job)]
        classes = {job.job_class for job in jobs}
        runnable = {c for c in classes if finish(matcher.fits(idle, c.verdict.least_target))}
        return sorted((job for job in jobs if job.job_class in runnable), key=lambda j: j.order_key)

    def is_ruled_out(self, job):
        """Whether a change of the rules since it was submitted keeps a job from ever running."""
        if isinstance(job.job_class.verdict, Feasible):
            return False
        assert job.job_class.verdict and job.submitted < self.rig.situation.rules_changed_at
        return True

    def check_promise(self):
        """While no job overtakes it by priority, the first job's start never moves later."""
        first = next(iter(self.waiting()), None)
        if first is None:
            self.promise = None
            return
        start = self.rig.start_time(first.id)
        assert start >= self.rig.now
        key = (first.id, first.priority, first.job_class.insists)
        if self.promise and self.promise[0] == key:
            assert start <= self.promise[1] or self.overtaken(first)
        self.promise = key, start, set(self.rig.started)

    def check_first_start_is_earliest(self):
        """The first job's promise, however long it was kept, is what the plain way finds."""
        for job in self.waiting()[:1]:
            assert self.rig.start_time(job.id) == self.earliest_start(job.feasible)

    def earliest_start(self, verdict):
        """End the running jobs one by one, and ask the matcher each time."""
        rig = self.rig
        index, totals = rig.cluster.index, rig.cluster.catalog.pools
        view, pools = View(index), Counter(rig.ledger.pools_in_use)
        loads = {rank: index.find(rank).load for rank in rig.cluster.ranks}
        for time, jobid in rig.ledger.timeline:
            ended = rig.ledger.jobs[jobid]
            pools.subtract(dict(ended.pools))
            for rank in ended.grants.keys() & loads.keys():
                loads[rank] = subtract(loads[rank], ended.grants[rank])
                finish(view.overlay([(index.find(rank), loads[rank])], rig.situation.meter))
            enough = all(pools[kind] + n <= totals[kind] for kind, n in verdict.request.pools)
            if enough and finish(rig.situation.matcher.fits(view, verdict.target)):
                return time
        return math.inf

    def check_promises_hold(self):
        """No core or GPU is promised to a job while another job has it or is promised it."""
        for book in self.rig.situation.books:
            for one in (it for it in book.in_order if it.start < book.ledger.horizon):
                for rank, claim in one.claims.items():
                    assert rank in self.rig.cluster.available
                    running = book.ledger.on_rank.get(rank, ())
                    others = [job.grants[rank] for job in running if job.end.time > one.start] + [
                        other.claims[rank]
                        for other in book.in_order
                        if other is not one and rank in other.claims
                        if other.start < one.end and one.start < other.end
                    ]
                    assert not any(claim.cores & it.cores or claim.gpus & it.gpus for it in others)

    def overtaken(self, first):
        fresh = self.rig.started.keys() - self.promise[2]
        return any((-self.rig.priority[job], job) < (-first.priority, first.id) for job in fresh)

    def check_nobody_waits_in_vain(self):
        """A pass looks at few jobs. No job that it skipped could have started."""
        rig, waiting = self.rig, self.waiting()
        for job in waiting[:1] if rig.cluster.config.queue_policy == "fcfs" else waiting:
            end = rig.ledger.expected(rig.now + job.duration)
            ahead = [r for r in rig.book.in_order if r.job.order_key < job.order_key]
            obstacles = Obstacles(tuple(r for r in ahead if r.begins_before(end)))
            assert not finish(rig.book.place(job, obstacles)), f"job {job.id} could start"

    def finish(self):
        """With everything back in service, every job gets its turn and nothing is left held."""
        rig = self.rig
        self.settle()
        rig.inventory.set_drained(dict.fromkeys(rig.inventory.drained, frozenset()))
        rig.engine.prioritize([(job, 16) for job in rig.queue.jobs])
        rig.up("0-4")
        while rig.ledger.jobs:
            rig.free(next(iter(rig.ledger.jobs)))
        rig.check()
        for job in list(rig.queue.jobs.values()):
            assert self.is_ruled_out(job)
            rig.cancel(job.id)
        assert rig.asked.keys() == {*rig.started, *rig.denied, *rig.cancelled}
        assert not any(rig.ledger.pools_in_use.values())
        assert set(self.state()[1].values()) <= {IDLE}


def play(seed, inquires=False, kind=History, **sizes):
    history, rng = kind(seed, **sizes), random.Random(seed)
    for event in history.rng.choices(list(kind.EVENTS), kind.EVENTS.values(), k=STEPS):
        getattr(history, event)()
        if inquires:
            history.inquire(rng)
        history.work_a_little()
    history.finish()
    return history


def decisions(history):
    """In a form that two engines' can be compared in. Answers are left out."""
    return [
        (decision.job, decision.encoded) if isinstance(decision, Start) else decision
        for decision in history.rig.decisions
        if not isinstance(decision, Answer)
    ]
