"""Have jobs preempted again and again, and kill the module while it restarts them.

Usage, under `flux python`: restart_kills.py JOBS ROUNDS
"""

import json
import os
import random
import signal
import subprocess
import sys
import time

import flux
import flux.job

JOBS, ROUNDS = map(int, sys.argv[1:])
handle = flux.Flux()


def run(command):
    return subprocess.check_output(command, shell=True, text=True)


def listed(states):
    request = {"max_entries": 0, "attrs": ["urgency"], "constraint": {"states": [states]}}
    return {job["id"]: job for job in handle.rpc("job-list.list", request).get()["jobs"]}


def record(jobid):
    return json.loads(
        flux.job.job_info_lookup(handle, jobid, ["topo-restart"]).get()["topo-restart"]
    )


def until(condition):
    deadline = time.time() + 60
    while not condition():
        assert time.time() < deadline, run("flux jobs -A; flux dmesg | tail -20")
        time.sleep(0.05)


def kill_module():
    broker = handle.attr_get("broker.pid")
    [module] = [
        line.split()[0]
        for line in run(f"ps -o pid=,args= --ppid {broker}").splitlines()
        if "sched-topo" in line
    ]
    os.kill(int(module), signal.SIGKILL)
    until(lambda: "sched-topo" not in run("flux module list"))
    run("flux module load sched-topo")


# All have the same jobspec, so that a copy of one looks like a copy of any other.
spec = run(f"flux run --dry-run --topo-restart={ROUNDS} -S system.exec.test.run_duration=1h true")
runs = [flux.job.submit(handle, spec, urgency=1 + n % 16) for n in range(JOBS)]
before = len(listed("inactive"))
for done in range(ROUNDS):
    until(lambda: listed("run").keys() == set(runs))  # noqa: B023
    for jobid in runs:
        flux.job.job_raise(handle, jobid, "preempt", 0, "preempted by a test")
    time.sleep(random.uniform(0, 0.25))
    kill_module()
    until(lambda: all(record(jobid)["cause"] for jobid in runs))  # noqa: B023
    runs = [record(jobid)["next"] for jobid in runs]
    assert {record(jobid)["number"] for jobid in runs} == {done + 1}
until(lambda: listed("run").keys() == set(runs))
active = listed("active")
assert [active.pop(jobid)["urgency"] for jobid in runs] == [1 + n % 16 for n in range(JOBS)]
assert not active, f"jobs were doubled: {active}"
assert len(listed("inactive")) == before + JOBS * ROUNDS
