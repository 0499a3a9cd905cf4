"""sched-topo beside its peers, each in a fresh instance of fake nodes."""

from __future__ import annotations

import json
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path

from fluxsched_py.cli.instance import live
from fluxsched_py.sim import generate
from fluxsched_py.topology import models

MODEL = "gpu8"
JOBS = 2000
LARGE = 10_000  # nodes in the wide job, and running jobs at the reload
_PATIENCE = 20.0  # seconds; a slower scheduler is judged by the jobs that it has started

SCHEDULERS = {
    "sched-topo": [["sched-topo"]],
    "fluxion": [
        ["sched-fluxion-resource", "load-allowlist=node,core,gpu"],
        ["sched-fluxion-qmanager"],
    ],
    "sched-simple": [["sched-simple"]],
}


def installed() -> list[str]:
    """The schedulers that a broker can load."""
    if not shutil.which("flux"):
        return []
    path = subprocess.run(
        ["flux", "env", "printenv", "FLUX_MODULE_PATH"], capture_output=True, text=True, check=True
    ).stdout
    fluxion = any(Path(p, "sched-fluxion-qmanager.so").exists() for p in path.strip().split(":"))
    return [name for name in SCHEDULERS if fluxion or name != "fluxion"]


def _jobs(nodes: int) -> list[dict[str, int]]:
    """Few enough that all start, however a scheduler scatters them."""
    rng, graph = random.Random(1), models.graph(MODEL)
    names = {"tasks": "num_tasks", "cores": "cores_per_task", "gpus": "gpus_per_task"}
    shapes = (generate.shape(rng, graph, 1) for _ in range(min(JOBS, nodes // 2)))
    return [{"num_nodes": 1, **{names[k]: v for k, v in s.items() if k in names}} for s in shapes]


def measure(scheduler: str, nodes: int) -> dict[str, float]:
    """Load, speed, memory, a wide job and a reload."""
    large = LARGE if nodes > LARGE + JOBS and scheduler != "sched-simple" else 0
    plan = {
        "modules": SCHEDULERS[scheduler],
        "jobs": _jobs(nodes),
        "large": large,
        "patience": _PATIENCE,
    }
    return _drive(scheduler, nodes, plan)


def measure_policy(reservations: int, standby: int) -> dict[str, float]:
    """The pauses of sched-topo with many reservations, and with a standby job on each GPU."""
    modules = [["sched-topo", "preempt=true", "preempt-grace=5s"]]
    nodes = standby // len(models.graph(MODEL).gpus)
    plan = {"modules": modules, "jobs": _jobs(nodes), "nodes": nodes, "method": "run_policy"}
    return _drive("sched-topo", nodes, {**plan, "reservations": reservations, "standby": standby})


def measure_changes(reservations: int, nodes: int) -> dict[str, float]:
    """The pauses of sched-topo when one of many reservations is changed, and at a large drain."""
    plan = {"modules": [["sched-topo"]], "jobs": _jobs(nodes)[:500], "nodes": nodes}
    return _drive("sched-topo", nodes, {**plan, "changes": reservations, "method": "run_changes"})


def _drive(scheduler: str, nodes: int, plan: Mapping[str, object]) -> dict[str, float]:
    """Run the driver, and end the instance as soon as it has a result."""
    with tempfile.TemporaryDirectory() as folder:
        xml, plan_file, result, log = (Path(folder, n) for n in ("xml", "plan", "result", "log"))
        xml.write_text(models.xml(models.MODELS[MODEL]))
        plan_file.write_text(json.dumps(plan))
        fake = [f"--conf=fake-resources.{s}" for s in (f"nnodes={nodes}", f"hwloc-xml-path={xml}")]
        driver = str(Path(__file__).with_name("driver.py"))
        with log.open("w") as stream:
            broker = subprocess.Popen(
                ["flux", "start", *fake, "flux", "python", driver, str(plan_file), str(result)],
                env={**os.environ, **dict([live.setup_variable()]), "TMPDIR": folder},
                stdin=subprocess.DEVNULL, stdout=stream, stderr=stream, start_new_session=True,
            )  # fmt: skip
        try:
            while not result.exists():
                if broker.poll() is not None:
                    sys.exit(f"{scheduler} on {nodes} nodes failed:\n{log.read_text()[-2000:]}")
                time.sleep(0.2)
        finally:
            # Ending thousands of jobs in good order would take longer than the measurement.
            if broker.poll() is None:
                os.killpg(broker.pid, signal.SIGKILL)
                broker.wait()
        return dict(json.loads(result.read_text()))
