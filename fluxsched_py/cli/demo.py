"""flux topo demo: a few GPU jobs on a built-in machine, beside what lowest-id-first would give."""

from __future__ import annotations

import argparse
import json
import os
import shutil
import subprocess
import tempfile
from typing import Any

from fluxsched_py.cli import live
from fluxsched_py.cli.output import Output, text
from fluxsched_py.config import Config
from fluxsched_py.engine import Engine, JobspecReader, Start, report
from fluxsched_py.sim import cluster, jobspecs
from fluxsched_py.topology import models
from rlite import idset, rset
from rlite.errors import InputError

MODEL, NODES = "gpu4", 2
JOBS = ((1, 8, 1), (1, 4, 1), (2, 8, 1), (1, 12, 2), (1, 6, 1), (1, 8, 1))  # tasks, cores, GPUs
_FIELDS = ("job", "sched-topo", "distance", "lowest ids first", "its distance")

Where = tuple[int, int, int]  # rank, cores, GPUs


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """The demo has no options of its own."""


def _options(job: tuple[int, int, int]) -> str:
    return "-N1 -n{} -c{} -g{}".format(*job)


def _in_flux() -> list[Where]:
    script = "set -e\n" + "\n".join(
        f"id=$(flux submit {_options(job)} -S system.exec.test.run_duration=60s true)\n"
        'flux job wait-event -q -t 30 "$id" start; flux job info "$id" R'
        for job in JOBS
    )
    with tempfile.NamedTemporaryFile("w", suffix=".xml") as xml:
        xml.write(models.xml(models.MODELS[MODEL]))
        xml.flush()
        settings = ["modules.alternatives.sched=sched-topo", f"fake-resources.nnodes={NODES}"]
        settings.append(f"fake-resources.hwloc-xml-path={xml.name}")
        done = subprocess.run(
            ["flux", "start", *[f"--conf={s}" for s in settings], "sh", "-c", script],
            env={**os.environ, **dict([live.setup_variable()])},
            stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False,
        )  # fmt: skip
    if done.returncode:
        raise InputError(f"the Flux instance failed: {' '.join(done.stderr.split())[-300:]}")
    groups = [rset.decode(json.loads(line)).groups[0] for line in done.stdout.splitlines() if line]
    return [(idset.first(ranks), cores, gpus) for ranks, cores, gpus in groups]


def _in_process(engine: Engine) -> list[Where]:
    found = []
    for jobid, (tasks, cores, gpus) in enumerate(JOBS, 1):
        engine.submit(jobid, *JobspecReader().read(jobspecs.build(1, tasks, cores, gpus)), 16, 0.0)
        for start in engine.schedule(0.0, float("inf")):
            assert isinstance(start, Start)
            part = start.placement.parts[0]
            found.append((part.ranks[0], part.allocation.grant.cores, part.allocation.grant.gpus))
    return found


def _lowest_ids(all_cores: int, all_gpus: int) -> list[Where]:
    free, found = [(all_cores, all_gpus)] * NODES, []
    for tasks, cores, gpus in JOBS:
        need = tasks * cores, tasks * gpus
        rank = next(
            r for r, ids in enumerate(free) if all(idset.count(i) >= n for i, n in zip(ids, need))
        )
        taken = [idset.lowest(ids, n) for ids, n in zip(free[rank], need)]
        free[rank] = (free[rank][0] ^ taken[0], free[rank][1] ^ taken[1])
        found.append((rank, taken[0], taken[1]))
    return found


def _describe(engine: Engine, job: tuple[int, int, int], where: Where) -> dict[str, Any]:
    """A placement's distance is that of the best pairing of exactly its cores and GPUs."""
    (rank, cores, gpus), (tasks, _, _) = where, job
    reach = engine.answer(0.0, report.reach_on_ids, rank, cores, gpus, tasks)
    return {
        "rank": rank,
        "cores": idset.encode(cores),
        "gpus": idset.encode(gpus),
        "distance": reach,
    }


def run(_: argparse.Namespace, out: Output) -> None:
    """Place the jobs both ways."""
    graph = models.graph(MODEL)
    engine = cluster.engine_for([(graph, NODES)], Config())
    lowest_ids = _lowest_ids((1 << len(graph.cores)) - 1, idset.of(graph.gpu))
    driver = (
        "a real Flux instance"
        if shutil.which("flux")
        else "the engine in this process (flux is not on PATH)"
    )
    placed = _in_flux() if shutil.which("flux") else _in_process(engine)
    jobs: list[dict[str, Any]] = [
        {
            "job": _options(job),
            "ours": _describe(engine, job, ours),
            "lowest": _describe(engine, job, lowest),
        }
        for job, ours, lowest in zip(JOBS, placed, lowest_ids)
    ]
    if out.as_json:
        out.json({"driver": driver, "jobs": jobs})
        return
    out.show(
        f"{NODES} nodes of the model {MODEL}: {models.MODELS[MODEL].about}.\nPlaced by {driver}.\n"
    )
    rows = []
    for job in jobs:
        cells = [job["job"]]
        for it in job["ours"], job["lowest"]:
            style = "green" if it["distance"] <= job["ours"]["distance"] else "red"
            cells += [
                "node{rank} cores {cores} GPU {gpus}".format(**it),
                text(f"{it['distance']:.1f}", style),
            ]
        rows.append(dict(zip(_FIELDS, cells)))
    out.table(rows, _FIELDS)
    out.show("\nDistance is the mean NUMA distance from a task's cores to its GPUs; 10 is local.")
