"""The engine alone: what quotas, `short-first` and restarts add to its time."""

from __future__ import annotations

from typing import Any

from bench.queue import CORES, NODES, Site, Spec, job
from fluxsched_py.engine import Member, Succession

PENDING = 100_000
QUOTAS = 1000
RESTARTS = 1000


def _gpu_job(site: Site) -> Spec:
    """One of some 50 shapes."""
    gpus = site.rng.choice((1, 1, 1, 2, 4))
    return job(cores=site.rng.randint(1, CORES // 4) * gpus, gpus=gpus)


def _end_with_backlog(users: int, **table: Any) -> dict[str, float]:
    site = Site(users=users, **table)
    if "quotas" in table:
        site.clock.inventory.set_members({Member(user): f"q{user}" for user in range(users)})
    site.fill(job(cores=CORES // 4, gpus=1), 4 * NODES)
    for _ in range(PENDING):
        site.submit(_gpu_job(site))
    return site.end_jobs(1000, lambda: _gpu_job(site))


def end_with_quotas(quotas: int) -> dict[str, float]:
    """A job's end while 1,000 users have 100,000 jobs waiting. Each user's quota is 4 GPUs."""
    table = {"quotas": {f"q{user}": {"gpus": 4} for user in range(quotas)}} if quotas else {}
    return _end_with_backlog(QUOTAS, **table)


def end_in_order(short_first: int) -> dict[str, float]:
    """A job's end with 100,000 jobs waiting, which become overdue during the run."""
    order = {"queue-order": "short-first", "overdue-after": 500} if short_first else {}
    return _end_with_backlog(1, **order)


def switch_is_lost(jobs: int) -> dict[str, float]:
    """So many jobs of four nodes each lose one at once, and are submitted again."""
    site = Site(5 * jobs)
    engine, spec = site.clock.engine, job(4, 4, CORES, 4)
    for _ in range(jobs):
        site.submit(spec)
    starts = site.clock.settle(site.now)
    site.begin_timing()
    site.clock.longest = 0.0
    for number, start in enumerate(starts):
        held = sum(1 << rank for part in start.placement.parts for rank in part.ranks)
        lost = held & -held
        site.clock.inventory.set_up(lost, False)
        engine.keep_for_restart(start.job, 30)
        engine.free(start.job)
        succession = Succession(start.job, start.job, 0.0, held ^ lost, lost)
        engine.submit((1 << 32) + number, start.ask, 1000, 16, site.now, succession=succession)
    assert site.settle() == jobs
    return site.clock.figures(jobs)
