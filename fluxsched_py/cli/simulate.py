"""flux topo simulate."""

from __future__ import annotations

import argparse
import functools
import gc
import re
import sys
import time
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from fluxsched_py import config, values
from fluxsched_py.cli import plot, policy
from fluxsched_py.cli.output import Output, add_table_options, plain, span
from fluxsched_py.sim import cluster, generate, network_files, workload
from fluxsched_py.sim.metrics import Metrics
from fluxsched_py.sim.replay import replay
from fluxsched_py.sim.workload import Workload
from fluxsched_py.topology import models
from rlite.errors import InputError

_FIELDS = (
    "policy",
    "jobs",
    "refused",
    "wait",
    "p95_wait",
    "slowdown",
    "cores",
    "gpus",
    "reach",
    "ideal",
    "stranded",
    "unusable",
    "leaves",
    "least",
)
_DEFAULT_NODES = 64


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the options."""
    add = parser.add_argument
    add(
        "workload",
        nargs="?",
        help="our YAML, SWF or `flux jobs --json`; by default one is generated",
    )
    add(
        "--xml",
        "--machine",
        dest="machine",
        metavar="FILE|MODEL",
        help=f"hwloc XML, or one of {', '.join(models.MODELS)}",
    )
    add(
        "-N",
        "--nodes",
        metavar="N",
        help=f"how many nodes (default: the workload's, the network's, or {_DEFAULT_NODES})",
    )
    add(
        "--config",
        metavar="FILE",
        help="a TOML file whose [sched-topo] table all policies start from",
    )
    add(
        "-p", "--policy", action="append", metavar="KEY=VALUE[,...]",
        help="config keys to try, or 'default'; repeat it to compare",
    )  # fmt: skip
    add(
        "--jobs",
        "--generate",
        dest="jobs",
        metavar="N",
        help="how many jobs to generate (default 5000)",
    )
    add("--seed", metavar="N", default="1", help="the generator's seed (default 1)")
    add(
        "--load",
        metavar="X",
        type=float,
        default=0.85,
        help="the share of the cluster that they ask for (default 0.85)",
    )
    add("--plot", metavar="FILE", help="draw the comparison as PNG, SVG or PDF")
    add_table_options(parser, _FIELDS)


def _workload(args: argparse.Namespace, found: Workload, networked: int) -> Workload:
    """Add the nodes and the jobs that no file gave. The network has so many hosts."""
    if args.machine or args.nodes or not found.nodes:
        graph = (
            found.nodes[0][0]
            if found.nodes and not args.machine
            else cluster.machine(args.machine or "gpu4")
        )
        fitting = sum(n for _, n in found.nodes) or -(-found.processors // len(graph.cores))
        number = values.integer(
            "--nodes", args.nodes or fitting or networked or _DEFAULT_NODES, 1, cluster.MAX_NODES
        )
        found.nodes = [(graph, number)]
    if args.workload:
        return found
    if not 0.001 <= args.load <= 1000:
        raise InputError(f"--load must be from 0.001 to 1000, not {args.load}")
    jobs = values.integer("--jobs", args.jobs or 5000, 1, workload.MAX_JOBS)
    return generate.generate(found.nodes, jobs, values.integer("--seed", args.seed, 0), args.load)


def _settings(name: str) -> list[str]:
    terms = [] if name == "default" else re.split(r"[,\s]+(?=[a-z.-]+=)", name.strip())
    return [term.removeprefix("topo.") for term in terms]


def run(args: argparse.Namespace, out: Output) -> None:
    """Replay the same jobs under each policy."""
    if args.plot:
        plot.check(args.plot)
    if args.workload and args.jobs:
        raise InputError("give either a workload file or --jobs")
    found = workload.read(args.workload) if args.workload else Workload()
    table = {**found.table, **policy.table_in(args.config)}
    wiring = network_files.read(config.parse(table).network)
    load = _workload(args, found, len(wiring.hosts))
    policies = {name: config.parse(table, _settings(name)) for name in args.policy or ["default"]}
    results: dict[str, Metrics] = {}
    summaries = []
    gc.freeze()  # the workload would otherwise be walked by every full collection
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn()
    with Progress(
        *columns, TimeRemainingColumn(), console=Console(stderr=True), transient=True,
        disable=not sys.stderr.isatty(),
    ) as progress:  # fmt: skip
        for name, settings in policies.items():
            task, began = progress.add_task(plain(name), total=len(load.jobs)), time.perf_counter()
            engine = cluster.engine_for(load.nodes, settings, wiring)
            results[name] = replay(engine, load.jobs, functools.partial(progress.advance, task))
            progress.update(task, completed=len(load.jobs))
            seconds = round(time.perf_counter() - began, 2)
            summaries.append({"policy": name, **results[name].summary(), "replay_seconds": seconds})
    if args.plot:
        plot.draw(args.plot, results)
    nodes = sum(number for _, number in load.nodes)
    if out.as_json:
        out.json(
            {"nodes": nodes, "jobs": len(load.jobs), "skipped": load.skipped, "policies": summaries}
        )
        return
    out.listing([_row(summary) for summary in summaries], _FIELDS)
    if out.chatty:
        skipped = (
            f"; {load.skipped} records of jobs that never ran were skipped" if load.skipped else ""
        )
        out.show(f"\n{len(load.jobs)} jobs on {nodes} nodes{skipped}")
        if nodes < len(wiring.hosts):
            out.line("note", f"the nodes are the first of the network's {len(wiring.hosts)} hosts")
        elif wiring.layouts and nodes > len(wiring.hosts):
            out.line("note", f"only {len(wiring.hosts)} of the nodes are in the network")
        for note in wiring.notes:
            out.line("note", note)
        for reason in dict.fromkeys(filter(None, (s["first_refusal"] for s in summaries))):
            out.line("refused", reason, "yellow")


def _row(summary: dict[str, Any]) -> dict[str, Any]:
    def shown(key: str, form: str) -> str | None:
        value = summary[key]
        return None if value is None else form.format(value) if form else span(value)

    return {
        **summary,
        "wait": shown("mean_wait", ""),
        "p95_wait": shown("p95_wait", ""),
        "slowdown": shown("mean_slowdown", "{:.2f}"),
        "cores": shown("core_utilisation", "{:.1%}"),
        "gpus": shown("gpu_utilisation", "{:.1%}"),
        "reach": shown("mean_reach", "{:.2f}"),
        "ideal": shown("ideal_share", "{:.1%}"),
        "stranded": shown("stranded_gpus", "{:.1f}"),
        "unusable": shown("unusable_gpus", "{:.1f}"),
        "leaves": shown("mean_leaves", "{:.2f}"),
        "least": shown("mean_least_leaves", "{:.2f}"),
    }
