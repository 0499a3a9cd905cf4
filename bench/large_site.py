"""The engine alone, at a large site that uses a network, reservations and fair share at once."""

from __future__ import annotations

from bench import network
from bench.queue import CORES, Site, Spec, job
from fluxsched_py.engine import AdvanceReservation

NODES = 4096
PENDING = 5000
_USERS = 100
_RESERVATIONS = 100
_ENDS_BETWEEN_PRIORITIES = 25


class LargeSite(Site):
    """A full cluster on which most jobs are small, and wide ones hold most of the nodes."""

    def __init__(self) -> None:
        super().__init__(NODES)
        inventory, rng = self.clock.inventory, self.rng
        inventory.set_network(network.tree(NODES))
        inventory.set_reservations(
            AdvanceReservation(f"r{n}", 6000 * (n + 1), 3600, 0xFF << 40 * n, 0, (1,), "weekly")
            for n in range(_RESERVATIONS)
        )
        self._shares = [rng.randrange(10_000, 90_000) for _ in range(_USERS)]
        self._pending: dict[int, int] = {}  # the user of each such job
        while self.clock.engine.stats()["pending_jobs"] < PENDING:
            for _ in range(100):
                self.arrive()
            self.settle()

    def started(self, jobid: int) -> None:
        """Note that a job needs no more priorities."""
        del self._pending[jobid]

    def _spec(self) -> Spec:
        rng = self.rng
        if rng.random() < 0.2:
            spec = job(*[rng.choice((1, 2, 4, 8, 16, 32, 64, 256))] * 2)
            spec["resources"][0]["exclusive"] = True
            return spec
        return job(tasks=rng.choice((1, 1, 2, 4)), cores=rng.randint(1, CORES // 4), gpus=1)

    def arrive(self) -> None:
        """Submit a job for some user, with that user's priority."""
        jobid, user = next(self._ids), self.rng.randrange(_USERS)
        ask, limit = self._reader.read(self._spec())[0], self.rng.uniform(10_000, 90_000)
        self._pending[jobid] = user
        self.clock.engine.submit(jobid, ask, limit, self._shares[user], self.now, user)

    def new_priorities(self) -> None:
        """Every user's share drifts a little, and so every job has a new priority."""
        self._shares = [share + self.rng.choice((-60, -20, 20, 60)) for share in self._shares]
        pairs = [(jobid, self._shares[user]) for jobid, user in self._pending.items()]
        self.clock.engine.prioritize(pairs)


def job_time(ends: int) -> dict[str, float]:
    """The time for each job: its arrival, start and end, and its part of the new priorities."""
    site = LargeSite()
    site.begin_timing()
    site.clock.longest = 0.0
    for number in range(ends):
        site.end_one()
        site.arrive()
        if not number % _ENDS_BETWEEN_PRIORITIES:
            site.new_priorities()
        site.settle()
    return site.clock.figures(ends)


def priorities_time(times: int) -> dict[str, float]:
    """The time for new priorities for all pending jobs."""
    site = LargeSite()
    site.begin_timing()
    for _ in range(times):
        site.new_priorities()
        site.settle()
    return site.clock.figures(times)
