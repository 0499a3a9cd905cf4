"""Make a history on a live instance, and check a replay of its export against Flux's own records.

    history.py submit JOBS SEED    seeded jobs of mixed shapes, for nodes of 4 GPUs; waits for them
    history.py hours REPLAY        compare the GPU hours of `simulate --json` with the jobs' R
    history.py order REPLAY        compare the order of starts in `simulate --json --by job`

It runs under `flux python`.
"""

import itertools
import json
import random
import sys
import time

import flux
import flux.job
from flux.job import JobspecV1
from flux.resource import ResourceSet

SHAPES = [
    {"cores_per_task": 4, "gpus_per_task": 1},
    {"cores_per_task": 8, "gpus_per_task": 1},
    {"cores_per_task": 16, "gpus_per_task": 2},
    {"cores_per_task": 12},
    {"num_tasks": 3, "cores_per_task": 2, "gpus_per_task": 1},
    {"num_nodes": 1, "num_tasks": 4, "cores_per_task": 8, "gpus_per_task": 1},
    {"num_nodes": 2, "num_tasks": 4, "cores_per_task": 4, "gpus_per_task": 1},
    {"num_nodes": 1, "num_tasks": 4, "gpus_per_task": 1, "exclusive": True},
]
GAP = 0.2  # seconds
USUALLY_ACTIVE = 14  # about twice what four nodes run at once


def submit(jobs, seed):
    """Jobs arrive and are ended one at a time, so that no two events are a near tie."""
    handle, rng, left, active = flux.Flux(), random.Random(int(seed)), int(jobs), []
    while left or active:
        listed = flux.job.JobList(handle, filters=["running"]).jobs()
        running = sorted(job.id for job in listed if job.id in active)
        if left and (not running or rng.random() > len(active) / 2 / USUALLY_ACTIVE):
            spec = JobspecV1.from_command(["true"], **rng.choice(SHAPES))
            spec.duration = rng.uniform(600, 60000)
            spec.setattr("system.exec.test.run_duration", "1d")
            active.append(flux.job.submit(handle, spec, urgency=rng.choice([16, 16, 16, 20])))
            flux.job.event_wait(handle, active[-1], "priority")
            left -= 1
        elif running:
            job = rng.choice(running)
            flux.job.cancel(handle, job)
            flux.job.event_wait(handle, job, "clean", raiseJobException=False)
            active.remove(job)
        time.sleep(GAP)


def hours(replay):
    handle, true = flux.Flux(), 0.0
    for job in flux.job.JobList(handle, max_entries=0).jobs():
        held = ResourceSet(flux.job.job_kvs_lookup(handle, job.id, ["R"])["R"])
        true += held.ngpus * job.runtime / 3600
    with open(replay) as stream:
        found = json.load(stream)
    both = [found["recorded"]["gpu_hours"], found["policies"][0]["gpu_hours"]]
    print(f"GPU hours: true {true:.6f}, recorded {both[0]}, replayed {both[1]}")
    return not true or any(abs(value / true - 1) > 1e-3 for value in both)


def order(replay):
    """Jobs that one event started are a tie."""
    with open(replay) as stream:
        rows = json.load(stream)["by"]
    real, again = (
        {row["job"]: row["start"] for row in rows if row["policy"] == policy}
        for policy in ("recorded", "default")
    )
    pairs = [(a, b) for a, b in itertools.permutations(real, 2) if real[b] - real[a] > GAP / 2]
    swapped = sum(again[b] < again[a] for a, b in pairs)
    errors = sorted(abs(again[job] - real[job]) for job in real)
    waited = sum(row["mean_wait"] > GAP for row in rows if row["policy"] == "recorded")
    print(
        f"{len(real)} jobs, of which {waited} waited; {swapped} of {len(pairs)} pairs are swapped;"
        f" starts are off by {errors[len(errors) // 2]:.3f} s (median), {errors[-1]:.3f} s (most)"
    )
    return bool(swapped) or not waited


sys.exit(globals()[sys.argv[1]](*sys.argv[2:]))
