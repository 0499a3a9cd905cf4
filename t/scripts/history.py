"""Make a history on a live instance, and check a replay of its export against Flux's own records.

    history.py submit JOBS SEED    seeded jobs of mixed shapes, for nodes of 4 GPUs; waits for them
    history.py hours REPLAY        compare the GPU hours of `simulate --json` with the jobs' R
    history.py order REPLAY TIE    compare the order of starts in `simulate --json --by job`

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


def submit(jobs, seed):
    handle, rng = flux.Flux(), random.Random(int(seed))
    for _ in range(int(jobs)):
        spec = JobspecV1.from_command(["true"], **rng.choice(SHAPES))
        runtime = rng.uniform(1, 5)
        spec.duration = runtime * rng.uniform(1.5, 3)
        spec.setattr("system.exec.test.run_duration", f"{runtime:.3f}s")
        flux.job.submit(handle, spec, urgency=rng.choice([16, 16, 16, 20]))
        time.sleep(rng.expovariate(2.5))
    handle.rpc("job-manager.drain").get()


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


def order(replay, tie):
    """A pair is a near tie if its starts were within so many seconds of each other."""
    with open(replay) as stream:
        rows = json.load(stream)["by"]
    real, again = (
        {row["job"]: row["start"] for row in rows if row["policy"] == policy}
        for policy in ("recorded", "default")
    )
    pairs = [(a, b) for a, b in itertools.permutations(real, 2) if real[b] - real[a] > float(tie)]
    swapped = sum(again[b] < again[a] for a, b in pairs)
    errors = sorted(abs(again[job] - real[job]) for job in real)
    waited = sum(row["mean_wait"] > 1 for row in rows if row["policy"] == "recorded")
    print(
        f"{len(real)} jobs, of which {waited} waited; {swapped} of {len(pairs)} pairs are swapped;"
        f" starts are off by {errors[len(errors) // 2]:.3f} s (median), {errors[-1]:.3f} s (most)"
    )
    return bool(swapped) or not waited


sys.exit(globals()[sys.argv[1]](*sys.argv[2:]))
