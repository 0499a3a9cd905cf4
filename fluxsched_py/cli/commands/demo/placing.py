"""Place the demo's jobs: in a real Flux instance if there can be one, or else in this process."""

from __future__ import annotations

import json
import math
import os
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from typing import NamedTuple

from fluxsched_py.cli.instance import live
from fluxsched_py.config import Config
from fluxsched_py.engine import JobspecReader, Start
from fluxsched_py.sim import cluster, jobspecs
from fluxsched_py.topology import models
from rlite import idset, rset
from rlite.errors import InputError
from rlite.words import shorten

MODEL = "gpu4"


class Job(NamedTuple):
    """A job of the demo. With no tasks, it takes whole nodes."""

    nodes: int
    tasks: int | None = None
    cores: int = 1
    gpus: int = 0

    @property
    def options(self) -> str:
        """The options of `flux submit` that ask for this job."""
        return "-N{} -n{} -c{} -g{}".format(*self) if self.tasks else f"-N{self.nodes}"


def driver() -> str:
    """What places the demo's jobs on this host, in words."""
    if shutil.which("flux"):
        return "a real Flux instance"
    return "the engine in this process (flux is not on PATH)"


def place(jobs: Sequence[Job], nodes: int, *network: str) -> list[Sequence[rset.Group]]:
    """What each job gets of an idle cluster. `network` has the paths of any topology.conf files."""
    return (_in_flux if shutil.which("flux") else _in_process)(jobs, nodes, network)


def _in_flux(jobs: Sequence[Job], nodes: int, network: Sequence[str]) -> list[Sequence[rset.Group]]:
    script = "set -e\n" + "\n".join(
        f"id=$(flux submit {job.options} -S system.exec.test.run_duration=60s true)\n"
        'flux job wait-event -q -t 30 "$id" start; flux job info "$id" R'
        for job in jobs
    )
    with tempfile.NamedTemporaryFile("w", suffix=".xml") as xml:
        xml.write(models.xml(models.MODELS[MODEL]))
        xml.flush()
        settings = [
            "modules.alternatives.sched=sched-topo",
            f"fake-resources.nnodes={nodes}",
            "fake-resources.host-prefix=node",
            f"fake-resources.hwloc-xml-path={xml.name}",
            f"sched-topo.network={json.dumps([{'path': path} for path in network])}",
        ]
        done = subprocess.run(
            ["flux", "start", *[f"--conf={s}" for s in settings], "sh", "-c", script],
            env={**os.environ, **dict([live.setup_variable()])},
            stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False,
        )  # fmt: skip
    if done.returncode:
        last = " ".join(done.stderr.strip().splitlines()[-3:])
        raise InputError(f"the Flux instance failed: {shorten(last, 400)}")
    return [rset.decode(json.loads(line)).groups for line in done.stdout.splitlines() if line]


def _in_process(
    jobs: Sequence[Job], nodes: int, network: Sequence[str]
) -> list[Sequence[rset.Group]]:
    engine = cluster.engine_for([(models.graph(MODEL), nodes)], Config(network=tuple(network)))
    found: list[Sequence[rset.Group]] = []
    for jobid, job in enumerate(jobs, 1):
        engine.submit(jobid, *JobspecReader().read(jobspecs.build(*job)), 16, 0.0)
        for start in engine.schedule(0.0, math.inf):
            assert isinstance(start, Start)
            grants = [(part.ranks, part.allocation.grant) for part in start.placement.parts]
            found.append([rset.Group(idset.of(ranks), g.cores, g.gpus) for ranks, g in grants])
    return found
