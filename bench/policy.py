"""The engine alone: how its time grows with advance reservations and standby jobs."""

from __future__ import annotations

from bench.queue import CORES, NODES, Site, Spec, job
from fluxsched_py.engine import AdvanceReservation

RESERVATIONS = 1000

STANDBY = 10_000
PREEMPTORS = {
    "one GPU": job(cores=8, gpus=1),
    "16 GPUs anywhere": job(tasks=16, cores=4, gpus=1),
    "32 nodes": job(32, 32, CORES, 4),
}


def _end_jobs(reservations: list[AdvanceReservation]) -> dict[str, float]:
    """A job's end on a full cluster, with 2,000 pending jobs of some 500 shapes."""
    site = Site()
    site.fill(job(cores=CORES // 4, gpus=1), 4 * NODES)
    site.clock.inventory.set_reservations(reservations)

    def pending() -> Spec:
        nodes = site.rng.choice((1, 1, 2, 16))
        return job(nodes, nodes, site.rng.randint(1, CORES // 2), site.rng.randint(0, 4))

    for _ in range(2000):
        site.submit(pending())
    return site.end_jobs(400, pending)


def end_with_reservations(number: int) -> dict[str, float]:
    """Each has 4 nodes for an hour a week."""
    return _end_jobs(
        [
            AdvanceReservation(f"r{n}", 600 * n, 3600, 0b1111 << 4 * n % NODES, 0, (1,), "weekly")
            for n in range(number)
        ]
    )


def end_before_maintenance(windows: int) -> dict[str, float]:
    """Most pending jobs would run into a window on all nodes."""
    return _end_jobs([AdvanceReservation("all", 30_000, 3600, (1 << NODES) - 1)] * windows)


def preemption(preemptor: str, standby: int) -> dict[str, float]:
    """A job arrives while each GPU has a standby job, and starts once its victims have gone."""
    site = Site(standby // 4, preempt=True, **{"preempt-grace": 1})
    for _ in range(standby):
        cores = site.rng.randint(1, CORES // 4)
        site.submit(job(cores=cores, gpus=1, **{"preemptible-after": 0}))
        site.settle(site.rng.random())
    site.begin_timing()
    for _ in range(jobs := 5):
        site.submit(PREEMPTORS[preemptor])
        site.settle()
        while site.clock.preempted:
            site.clock.engine.free(site.clock.preempted.pop())
        assert site.settle() == 1
    return site.clock.figures(jobs)
