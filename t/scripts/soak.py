"""Run mixed jobs through reloads and one kill of the module, under `flux python`.

usage: soak.py JOBS RELOADS
"""

import json
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import flux
import flux.job
from flux.idset import IDset

JOBS, RELOADS = map(int, sys.argv[1:])
SHAPES = [
    ({"cores_per_task": 8}, {}),
    ({"cores_per_task": 4, "gpus_per_task": 1}, {}),
    ({"cores_per_task": 8, "gpus_per_task": 1}, {"locality": "ideal"}),
    ({"num_tasks": 2, "num_nodes": 2, "cores_per_task": 16, "gpus_per_task": 1}, {}),
    ({"num_nodes": 1, "exclusive": True}, {}),
    ({}, {"gpu-share": "1/4", "mem": "8G"}),
    ({}, {"gres": "fpga,license"}),
]
handle, rng = flux.Flux(), random.Random(1)


def run(command):
    return subprocess.run(command.split(), check=True, capture_output=True, text=True).stdout


def submit():
    shape, topo = rng.choice(SHAPES)
    spec = flux.job.JobspecV1.from_command(["true"], **shape)
    spec.duration = rng.choice((0, 300, 600))
    spec.setattr("system.exec.test.run_duration", f"{rng.uniform(0.2, 2):.2f}s")
    spec.setattr("system.topo", topo)
    return flux.job.submit_async(handle, spec, urgency=rng.randint(10, 20))


def module_process():
    broker = handle.attr_get("broker.pid")
    children = [
        pid
        for task in Path(f"/proc/{broker}/task").iterdir()
        for pid in (task / "children").read_text().split()
    ]
    [pid] = [p for p in children if b"sched-topo.py" in Path(f"/proc/{p}/cmdline").read_bytes()]
    return int(pid)


def holdings(jobid):
    """Everything that a job held alone, and from when to when."""
    found = handle.rpc(
        "job-info.lookup", {"id": jobid, "keys": ["R", "eventlog"], "flags": 0}
    ).get()
    events = {e["name"]: e for e in map(json.loads, found["eventlog"].splitlines())}
    assert "exception" not in events and events["finish"]["context"]["status"] == 0, events
    R, held = json.loads(found["R"]), []
    for entry in R["execution"]["R_lite"]:
        for kind, ids in entry["children"].items():
            held += [(r, kind, n) for r in IDset(entry["rank"]) for n in IDset(ids)]
    # A job that ended while the module was unloaded keeps the name that the key had then.
    scheduling = R.get("scheduling") or R["scheduling-aside"]
    for group in scheduling["topo"]["groups"]:
        names = group.get("held", {}).get("items", {}).get("fpga", ())
        held += [(r, "fpga", name) for r in IDset(group["ranks"]) for name in names]
    return events["alloc"]["timestamp"], events["release"]["timestamp"], held


jobs, running = [], []
for step in range(RELOADS + 1):
    batch = [submit() for _ in range((JOBS - len(jobs)) // (RELOADS + 1 - step))]
    jobs += [future.get_id() for future in batch]
    time.sleep(0.2)
    running.append(json.loads(run("flux module stats sched-topo"))["running_jobs"])
    if step == RELOADS // 2:
        os.kill(module_process(), signal.SIGKILL)
        while "sched-topo" in run("flux module list"):
            time.sleep(0.1)
        run("flux module load sched-topo")
    else:
        run("flux module reload sched-topo")
run("flux queue idle --quiet -t 300s")
assert min(running) > 0, running
busy_until = {}
for start, end, held in sorted(map(holdings, jobs)):
    for key in held:
        assert busy_until.get(key, 0) <= start, f"{key} was held twice"
        busy_until[key] = end
print(f"{len(jobs)} jobs completed; running at each restart: {running}")
