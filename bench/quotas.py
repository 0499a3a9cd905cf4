"""Four groups with bursty demand: quotas with borrowing, beside a fixed partition for each.

    python -m bench.quotas [--seeds N...] [--days N] [--save FOLDER]

It fails unless, for every seed, more of the GPUs' time goes to work that is kept, and no group's
mean wait exceeds that in its partition by more than the grace.
"""

from __future__ import annotations

import argparse
import contextlib
import io
import json
import math
import random
import statistics
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from fluxsched_py.cli.main import main as flux_topo
from fluxsched_py.cli.text.times import span
from fluxsched_py.values import Json

HOUR, DAY = 3600, 86400
NODES = {"vision": 12, "speech": 8, "text": 8, "robots": 4}  # each group's own
GPUS_A_NODE, GRACE = 4, 60
# A group's phases alternate. Each has a mean length, and asks for so many times the group's GPUs.
BURST, LULL = (1 * DAY, 2.2), (2 * DAY, 0.25)
SIZES = {1: 50, 2: 20, 4: 20, 8: 8, 16: 2}  # the weight of each number of GPUs
MEDIAN, LONGEST, STARTUP, CHECKPOINT = 1.5 * HOUR, DAY, 120, 1800


class Outcome(NamedTuple):
    """The figures of one replay."""

    use: float  # the share of the GPUs' time, for as long as jobs arrive
    kept: float  # the same without the work that was lost
    waits: dict[str, float]  # each group's mean, with the waits for restarts
    lost: float  # GPU hours


def _arrivals(rng: random.Random, gpus: int, until: float) -> Iterator[float]:
    mean_size = sum(size * weight for size, weight in SIZES.items()) / sum(SIZES.values())
    gpu_seconds = mean_size * MEDIAN * math.exp(0.5)
    now, [phase] = 0.0, rng.choices((BURST, LULL), (BURST[0], LULL[0]))
    while now < until:
        end = min(until, now + rng.expovariate(1 / phase[0]))
        while (now := now + rng.expovariate(phase[1] * gpus / gpu_seconds)) < end:
            yield now
        now, phase = end, LULL if phase is BURST else BURST


def _job(rng: random.Random, group: str, submit: float) -> Json:
    [gpus] = rng.choices(list(SIZES), list(SIZES.values()))
    work = min(LONGEST, MEDIAN * rng.lognormvariate(0, 1))
    return {
        "user": group, "queue": group, "submit": round(submit), "runtime": round(work),
        "limit": round(STARTUP + work * rng.uniform(1, 3)),
        "nodes": -(-gpus // GPUS_A_NODE), "tasks": gpus, "cores": 8, "gpus": 1,
        "startup": STARTUP, "checkpoint": CHECKPOINT, "topo": {"borrow": True, "restart": 100},
    }  # fmt: skip


def workload(seed: int, days: float) -> Json:
    """The groups' jobs on one cluster, in which each group has a quota."""
    rng = random.Random(seed)
    jobs = [
        _job(rng, group, submit)
        for group, nodes in NODES.items()
        for submit in _arrivals(rng, nodes * GPUS_A_NODE, days * DAY)
    ]
    quotas = {name: {"users": [name], "gpus": n * GPUS_A_NODE} for name, n in NODES.items()}
    return {
        "cluster": [{"machine": "gpu4", "nodes": n, "properties": [it]} for it, n in NODES.items()],
        "config": {"preempt": True, "preempt-grace": GRACE, "quotas": quotas},
        "jobs": jobs,
    }


def partitioned(shared: Json) -> Json:
    """The same jobs with no quotas, where each group's queue has only the group's own nodes."""
    return {**shared, "config": {}, "queues": {name: {"requires": [name]} for name in NODES}}


def _replay(path: Path, jobs: Json, days: float) -> Outcome:
    named = [{**job, "name": number} for number, job in enumerate(jobs["jobs"])]
    path.write_text(json.dumps({**jobs, "jobs": named}))
    with contextlib.redirect_stdout(io.StringIO()) as out:
        flux_topo(["simulate", str(path), "--by=job", "--json"])
    answer = json.loads(out.getvalue())
    [figures] = answer["policies"]
    assert figures["jobs"] == len(named) and figures["restarts"] == figures["preempted"]
    until = days * DAY - min(job["submit"] for job in named)
    used = wasted = 0.0
    waits = dict.fromkeys(NODES, 0.0)
    for run in answer["by"]:
        gpus = named[int(run["job"])]["tasks"]
        lost_from = run["end"] - run["lost_gpu_hours"] * HOUR / gpus
        used += gpus * max(0, min(run["end"], until) - run["start"])
        wasted += gpus * max(0, min(run["end"], until) - lost_from)
        waits[run["user"]] += run["mean_wait"]
    for group in NODES:
        waits[group] /= max(1, sum(job["user"] == group for job in named))
    whole = until * GPUS_A_NODE * sum(NODES.values())
    return Outcome(used / whole, (used - wasted) / whole, waits, figures["lost_gpu_hours"])


def _line(*cells: object) -> None:
    print("".join(f"{cell!s:{12 if at == 1 else 8}}" for at, cell in enumerate(cells)).rstrip())


def _show(seed: object, name: str, outcomes: list[Outcome]) -> None:
    use = statistics.fmean(it.use for it in outcomes)
    kept = statistics.fmean(it.kept for it in outcomes)
    waits = [span(statistics.fmean(it.waits[group] for it in outcomes)) for group in NODES]
    lost = statistics.fmean(it.lost for it in outcomes)
    _line(seed, name, f"{use:.1%}", f"{kept:.1%}", *waits, f"{lost:.0f}")


def main() -> str | None:
    """Print the figures of each seed and their means, and return what falls short."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3, 4, 5])
    parser.add_argument("--days", type=float, default=14)
    parser.add_argument("--save", type=Path, metavar="FOLDER", help="keep the workloads there")
    args = parser.parse_args()
    results: dict[str, list[Outcome]] = {"partitions": [], "quotas": []}
    _line("SEED", "POLICY", "GPUS", "KEPT", *map(str.upper, NODES), "LOST-GPU-HOURS")
    with tempfile.TemporaryDirectory() as scratch:
        for seed in args.seeds:
            shared = workload(seed, args.days)
            for name, jobs in zip(results, (partitioned(shared), shared)):
                path = (args.save or Path(scratch)) / f"{name}-{seed}.json"
                results[name].append(_replay(path, jobs, args.days))
                _show(seed, name, results[name][-1:])
    for name, outcomes in results.items():
        _show("mean", name, outcomes)
    found = []
    for seed, fixed, lent in zip(args.seeds, *results.values()):
        if lent.kept <= fixed.kept:
            found.append(f"seed {seed}: quotas use the GPUs no better")
        slower = [group for group in NODES if lent.waits[group] > fixed.waits[group] + GRACE]
        found += [f"seed {seed}: {group} waits longer than in its partition" for group in slower]
    return "\n".join(found) or None


if __name__ == "__main__":
    sys.exit(main())
