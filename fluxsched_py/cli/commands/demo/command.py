"""flux topo demo: a few jobs on built-in machines, beside what lowest-id-first would give."""

from __future__ import annotations

import argparse
from typing import Any

from fluxsched_py import values
from fluxsched_py.cli.commands.demo import network, placing, shell
from fluxsched_py.cli.commands.demo.placing import MODEL, Job
from fluxsched_py.cli.text.output import Output, text
from fluxsched_py.config import Config
from fluxsched_py.engine import Engine, report
from fluxsched_py.sim import cluster
from fluxsched_py.topology import models
from rlite import idset
from rlite.errors import InputError

NODES = 2
JOBS = ((1, 8, 1), (1, 4, 1), (2, 8, 1), (1, 12, 2), (1, 6, 1), (1, 8, 1))  # tasks, cores, GPUs
_FIELDS = ("job", "sched-topo", "distance", "lowest ids first", "its distance")

Where = tuple[int, int, int]  # rank, cores, GPUs


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the options."""
    add = parser.add_argument
    add("--shell", action="store_true", help="instead, open a shell in a pretend cluster with GPUs")
    add(
        "-N", "--nodes", metavar="N",
        help=f"with --shell: so many nodes, by default {NODES}; "
        f"more than {shell.NODES_A_LEAF} have a network",
    )  # fmt: skip
    add(
        "--config",
        metavar="FILE",
        help="with --shell: a Flux config in place of the example site's",
    )
    add(
        "words", nargs=argparse.REMAINDER, metavar="COMMAND",
        help="with --shell: run this there, and end",
    )  # fmt: skip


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
    """A placement as JSON values.

    Its distance is that of the best pairing of exactly its cores and GPUs.
    """
    (rank, cores, gpus), (tasks, _, _) = where, job
    reach = engine.answer(0.0, report.reach_on_ids, rank, cores, gpus, tasks)
    return {
        "rank": rank,
        "cores": idset.encode(cores),
        "gpus": idset.encode(gpus),
        "distance": reach,
    }


def run(args: argparse.Namespace, out: Output) -> int:
    """Run the demo. With --shell, exit as the command in the shell did."""
    command = args.words[1:] if args.words[:1] == ["--"] else args.words
    if args.shell:
        nodes = values.integer("-N", args.nodes or NODES, 1, shell.MAX_NODES)
        return shell.run(nodes, args.config, command)
    if args.nodes or args.config or command:
        raise InputError("-N, --config and a command go with --shell")
    _compare(out)
    return 0


def _compare(out: Output) -> None:
    """Print where sched-topo places the demo's jobs, beside where lowest-id-first would."""
    graph = models.graph(MODEL)
    engine = cluster.engine_for([(graph, NODES)], Config())
    lowest_ids = _lowest_ids((1 << len(graph.cores)) - 1, idset.of(graph.gpu))
    driver = placing.driver()
    placed = [
        (idset.first(ranks), cores, gpus)
        for [(ranks, cores, gpus)] in placing.place([Job(1, *job) for job in JOBS], NODES)
    ]
    jobs: list[dict[str, Any]] = [
        {
            "job": Job(1, *job).options,
            "ours": _describe(engine, job, ours),
            "lowest": _describe(engine, job, lowest),
        }
        for job, ours, lowest in zip(JOBS, placed, lowest_ids)
    ]
    wide_jobs = network.place()
    if out.as_json:
        out.json({"driver": driver, "jobs": jobs, "network_jobs": wide_jobs})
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
    network.show(out, wide_jobs)
