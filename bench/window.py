"""The node-hours that stand idle in the day before a monthly window, with and without `min-time`.

python -m bench.window [--seeds N...]
"""

from __future__ import annotations

import argparse
import contextlib
import io
import json
import math
import random
import statistics
import tempfile

from fluxsched_py.cli.main import main as flux_topo
from fluxsched_py.values import Json

HOUR, DAY = 3600, 86400
NODES, LOAD, MONTHS, MONTH, WINDOW = 256, 0.9, 4, 30 * DAY, 8 * HOUR
SIZES = {1: 50, 2: 15, 4: 12, 8: 10, 16: 7, 32: 4, 64: 2}  # the weight of each number of nodes
SHORTEST, LONGEST = HOUR / 4, 3 * DAY  # of the work, which is spread evenly on a log scale
LONG, MIN_TIME, STARTUP, CHECKPOINT = 4 * HOUR, 2 * HOUR, 300, 1800


def workload(seed: int, has_min_time: bool) -> Json:
    """Jobs for whole nodes. Those with a long limit save their work, and may be cut short."""
    rng, now = random.Random(seed), 0.0
    jobs: list[Json] = []
    mean_nodes = sum(size * weight for size, weight in SIZES.items()) / sum(SIZES.values())
    mean_work = (LONGEST - SHORTEST) / math.log(LONGEST / SHORTEST)
    while (now := now + rng.expovariate(LOAD * NODES / mean_nodes / mean_work)) < MONTHS * MONTH:
        work = SHORTEST * (LONGEST / SHORTEST) ** rng.random()
        limit, [nodes] = work * rng.uniform(1.5, 3), rng.choices(list(SIZES), list(SIZES.values()))
        job: Json = {"submit": round(now), "runtime": round(work), "limit": round(limit) + STARTUP}
        job.update(name=len(jobs), nodes=nodes, startup=STARTUP, checkpoint=CHECKPOINT)
        if has_min_time and limit > LONG:
            job["topo"] = {"min-time": MIN_TIME, "restart": 100}
        jobs.append(job)
    windows = [
        {"name": f"month{n}", "hosts": f"0-{NODES - 1}", "start": n * MONTH, "duration": WINDOW}
        for n in range(1, MONTHS + 1)
    ]
    return {"cluster": [{"machine": "gpu4", "nodes": NODES}], "reservations": windows, "jobs": jobs}


def figures(jobs: Json) -> tuple[float, float, float]:
    """The idle node-hours before each window, those lost each month, and the mean wait in hours."""
    with tempfile.NamedTemporaryFile("w") as stream, io.StringIO() as out:
        json.dump(jobs, stream)
        stream.flush()
        with contextlib.redirect_stdout(out):
            flux_topo(["simulate", stream.name, "--by=job", "--json"])
        answer = json.loads(out.getvalue())
    [summary], zero, busy = answer["policies"], jobs["jobs"][0]["submit"], 0.0
    for run in answer["by"]:
        start, end = zero + run["start"], zero + run["end"]
        for window in (it["start"] for it in jobs["reservations"]):
            seconds = min(end, window) - max(start, window - DAY)
            busy += max(0, seconds) * jobs["jobs"][int(run["job"])]["nodes"]
    idle = NODES * DAY - busy / MONTHS
    return idle / HOUR, summary["lost_gpu_hours"] / 4 / MONTHS, summary["mean_wait"] / HOUR


def main() -> None:
    """Print the means over some seeds."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    seeds = parser.parse_args().seeds
    print(f"{'':<18}{'IDLE-BEFORE':<13}{'LOST-A-MONTH':<14}WAIT")
    for title, has_min_time in (("without min-time", False), ("with min-time", True)):
        found = [figures(workload(seed, has_min_time)) for seed in seeds]
        idle, lost, wait = map(statistics.fmean, zip(*found))
        print(f"{title:<18}{idle:<13.0f}{lost:<14.0f}{wait:.1f}h")


if __name__ == "__main__":
    main()
