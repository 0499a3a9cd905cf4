"""A random history with queues, reservations and standby jobs, and reloads in their midst."""

from typing import ClassVar

import victims_oracle
from histories import History

from fluxsched_py.engine import AdvanceReservation, Start, report
from fluxsched_py.engine.model.advance import DAY
from fluxsched_py.engine.model.node_loads import ranks_held
from fluxsched_py.engine.pending.terms import REGULAR
from fluxsched_py.engine.serving import victims
from fluxsched_py.steps import finish

POLICIES = ["easy", "easy", "conservative", "fcfs"]
USER = 7


class SiteHistory(History):
    EVENTS: ClassVar = {**History.EVENTS, "reserve": 2, "unreserve": 0.4, "next_day": 0.4}
    EVENTS.update(reload=2, extend_instance=0.1)

    def __init__(self, seed, **sizes):
        super().__init__(seed, **sizes)
        rng = self.rng
        self.queues = {
            "batch": {"exclusive": rng.random() < 0.5, "queue-policy": rng.choice(POLICIES)},
            "debug": {"queue-policy": rng.choice(POLICIES), "node-order": "pack"},
            "standby": {"preemptible-after": rng.choice([0, 0, 20])},
        }
        if seed % 3 == 1:
            self.queues["debug"].update({"min-cores-per-gpu": "fair", "mem-per-core": "1G"})
        grace = rng.choice([0, 5, 15])
        self.rig.configure(
            queues=self.queues, preempt=seed % 5 != 4, preempt_grace=grace, cores_per_gpu=0
        )
        self.choices = victims_oracle.watch(self.rig, most=8)
        self.made = {}  # when each reservation was last changed
        self.rules_changed = self.rig.now
        self.checked_preempts = 0

    def submit(self):
        rng, more = self.rng, {}
        priority, limit = rng.choice([16, 16, 16, 8, 24]), self.limit()
        queue = rng.choice(["batch", "debug", "standby", "standby", "standby", None])
        if rng.random() < 0.1:
            more["after"] = rng.choice([0, 30])
        if self.made and rng.random() < 0.25:
            more.update(reservation=rng.choice(sorted(self.made)), user=USER)
        for _ in range(rng.choice([1, 1, 3])):
            self.rig.enqueue(
                **rng.choice(self.menu), time=limit, priority=priority, queue=queue, **more
            )

    def reserve(self):
        rng, rig = self.rng, self.rig
        self.settle()
        made = AdvanceReservation(
            rng.choice("abc"),
            rig.now + rng.choice([0, 20, 60, 150]),
            rng.choice([30, 100, 200]),
            rng.randrange(1, 32),
            users=rng.choice([(), (USER,), (USER,)]),
            repeat=rng.choice(["", "", "daily"]),
            preempts=rng.random() < 0.3,
        )
        others = [it for it in rig.inventory.reservations.values() if it.name != made.name]
        clashes = rig.ask(report.clashes, made, others)
        if not any(it.ranks & made.ranks and it.users and made.users for it, _ in clashes):
            self.promise, self.made[made.name] = None, rig.now
            rig.inventory.set_reservations([*others, made])

    def unreserve(self):
        self.settle()
        self.promise = None
        for name in self.some(sorted(self.rig.inventory.reservations)):
            self.rig.unreserve(name)

    def expiration(self):
        self.settle()
        self.promise = None
        for job in self.some(self.rig.ledger.jobs):
            end = self.rig.now + self.rng.choice([5, 200])
            if not self.rig.ask(report.extension_refusal, job, end):
                self.rig.engine.set_expiration(job, end)

    def reconfigure(self):
        self.settle()
        self.promise, self.rules_changed = None, self.rig.now
        if self.rng.random() < 0.4:
            self.rig.configure(preempt=self.rng.random() < 0.7)
        else:
            self.queues[self.rng.choice(sorted(self.queues))]["queue-policy"] = self.rng.choice(
                POLICIES
            )
            self.rig.configure(queues=self.queues)

    def wait(self, seconds=None):
        """Jobs end exactly at their limits, and victims at the final word."""
        rig = self.rig
        until = rig.now + (seconds or self.rng.choice([1, 10, 50]))
        while True:
            self.settle()
            over = [job.id for job in rig.ledger.jobs.values() if job.due <= rig.now]
            for job in over:
                rig.release(job)
            if not over and rig.now == until:
                return
            if not over:
                dues = [job.due for job in rig.ledger.jobs.values()]
                rig.now = min(until, rig.engine._timers.next_time, *dues)

    def next_day(self):
        if self.rng.random() < 0.5:
            self.wait(DAY - self.rng.choice([30, 300]))

    def reload(self):
        self.settle()
        rig, held = self.rig, set(self.rig.situation.takeovers.by_job)
        waited_for = {job: rig.ledger.jobs[job].due for job in rig.situation.takeovers.by_victim}
        before, self.promise, self.rules_changed = len(rig.preempts), None, rig.now
        rig.reload()
        self.choices += victims_oracle.watch(rig, most=8)
        self.settle()
        assert held <= {*rig.situation.takeovers.by_job, *rig.started}
        assert {it.job for it in rig.preempts[before:] if it.for_job in held} <= waited_for.keys()
        for job in waited_for.keys() & rig.situation.takeovers.by_victim.keys():
            assert rig.ledger.jobs[job].due <= max(rig.now, waited_for[job])

    def check(self):
        self.rig.check()
        self.check_amounts()
        self.check_new_starts()
        self.check_new_preemptions()
        self.check_nobody_intrudes()
        self.check_promise()
        self.check_promises_hold()
        self.check_nobody_waits_in_vain()

    def check_new_starts(self):
        known = self.rig.inventory.reservations
        for start in self.rig.decisions[self.checked :]:
            if isinstance(start, Start) and start.ask.options.reservation:
                reservation = known[start.ask.options.reservation]
                period = reservation.period_at(start.time)
                assert (
                    period.start <= start.time < period.end and 0 < start.expiration <= period.end
                )
                assert not ranks_held(start.placement.holdings).bits() & ~reservation.ranks
        super().check_new_starts()

    def check_new_preemptions(self):
        rig = self.rig
        for at in range(self.checked_preempts, len(rig.preempts)):
            it, grace = rig.preempts[at], rig.cluster.config.preempt_grace
            start = rig.started[it.job]
            if it.for_job:
                assert start.time + start.preemptible_after <= rig.now
            elif start.preemptible_after is None:
                assert rig.inventory.reservations[it.reservation].preempts
            if it.final and grace:
                warnings = [w for w in rig.preempts[:at] if w.job == it.job and not w.final]
                assert warnings, f"job {it.job} had no warning"
        self.checked_preempts = len(rig.preempts)

    def check_nobody_intrudes(self):
        """Only jobs from before it was made, and standby jobs beside its users, may be in it."""
        rig = self.rig
        for reservation in rig.inventory.reservations.values():
            period = reservation.period_at(rig.now)
            if period is None or rig.now < period.start:
                continue
            for job in rig.ledger.jobs.values():
                start, is_in = (
                    rig.started[job.id],
                    ranks_held(job.holdings).bits() & reservation.ranks,
                )
                if not is_in or job.due <= rig.now or job.terms.reservation == reservation.name:
                    continue
                if start.time <= max(self.made[reservation.name], self.rules_changed):
                    continue
                assert reservation.users and job.id in rig.situation.occupancy.ripe, job.id

    def regular(self):
        return [job for job in self.waiting() if job.job_class.terms.lane is REGULAR]

    def check_promise(self):
        """Unless it is overtaken, the first regular job starts by the time that it was told."""
        rig = self.rig
        if self.promise:
            (jobid, priority, insists), time, started = self.promise
            job, new = rig.queue.jobs.get(jobid), rig.started.keys() - started - {jobid}
            new |= rig.situation.takeovers.by_job.keys() - started - {jobid}
            ahead = any(
                rig.asked[other][0].options.reservation
                or (-rig.priority[other], other) < (-priority, jobid)
                for other in new
            )
            first = next(iter(self.regular()), job)
            same = job and (job.priority, job.job_class.insists) == (priority, insists)
            if jobid in rig.started:
                assert ahead or rig.started[jobid].time <= time
            elif same and not ahead and (first is job or not job.is_queued):
                assert rig.now <= time
                return
        self.promise = None
        for job in self.regular()[:1]:
            reservation = rig.book.by_job.get(job.id)
            time = reservation and rig.book.estimate(reservation, rig.now)
            if time:
                key = (job.id, job.priority, job.job_class.insists)
                self.promise = key, time, {*rig.started, *rig.situation.takeovers.by_job}

    def check_nobody_waits_in_vain(self):
        """No job that a pass skipped could have started, be it by preempting."""
        rig = self.rig
        for job in self.waiting():
            if not job.job_class.terms.policy.backfills:
                continue
            book = rig.situation.book_of(job)
            assert not finish(book.place(job, book.obstacles(job, rig.now))), (
                f"{job.id} could start"
            )
            if book.delay and rig.situation.occupancy.ripe:
                obstacles = book.obstacles(job, rig.now, book.delay)
                assert not finish(victims.choose(rig.situation, job, obstacles)), job.id

    def finish(self):
        self.settle()
        self.promise = None
        self.rig.inventory.set_reservations([])
        super().finish()
        assert not self.rig.situation.evictions.by_job and not self.rig.situation.occupancy.ripe
