"""flux topo simulate: replay a workload, and compare policies."""

from __future__ import annotations

import argparse
from typing import Any

from fluxsched_py.cli.commands.simulate import nodes, replays, setup, tables
from fluxsched_py.cli.commands.simulate.tables import RECORDED, Row
from fluxsched_py.cli.drawing import plot
from fluxsched_py.cli.text.output import Output, add_table_options, warn
from fluxsched_py.sim import formats, runs
from fluxsched_py.sim.scenario import Scenario
from fluxsched_py.topology import models
from rlite.words import plural

_SAME_WORK = 0.01  # GPU hours that differ by less than this share need no explaining


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the options."""
    add = parser.add_argument
    add("workload", nargs="?", help=f"an export, {formats.NAMES}; by default one is generated")
    add(
        "--xml", "--machine", dest="machine", action="append", default=[], metavar="FILE|MODEL",
        help=f"hwloc XML, or one of {', '.join(models.MODELS)}; repeat it with -N to mix nodes",
    )  # fmt: skip
    add(
        "-N", "--nodes", action="append", default=[], metavar="N",
        help="how many nodes of each machine "
        f"(default: the workload's, the config's, or {nodes.DEFAULT_NODES})",
    )  # fmt: skip
    add(
        "--config", metavar="FILE",
        help="a TOML file with the nodes, the queues and the [sched-topo] table to start from",
    )  # fmt: skip
    add(
        "-p", "--policy", action="append", metavar="KEY=VALUE[,...]",
        help="config keys to try, also as queues.NAME.KEY or quotas.NAME.KEY, or 'default'; "
        "repeat it to compare",
    )  # fmt: skip
    add("--cpus-per-core", metavar="N", help="for sacct: how many of Slurm's CPUs are one core")
    add("--shards-per-gpu", metavar="N", help="for sacct: how many of gres/shard are one GPU")
    add(
        "--jobs",
        "--generate",
        metavar="N",
        help=f"how many jobs to generate (default {setup.DEFAULT_JOBS})",
    )
    add("--seed", metavar="N", help="the generator's seed (default 1)")
    add(
        "--load", metavar="X", type=float,
        help=f"the share of the cluster that they ask for (default {setup.DEFAULT_LOAD})",
    )  # fmt: skip
    add(
        "--standby", metavar="X", type=float,
        help="add standby jobs that ask for this share of the cluster, and turn preemption on",
    )  # fmt: skip
    add("--by", choices=tables.BY, help="a row for each queue, user or quota, or each run of a job")
    add("--plot", metavar="FILE", help="draw the comparison as PNG, SVG or PDF")
    add_table_options(parser, tables.FIELDS)


def run(args: argparse.Namespace, out: Output) -> None:
    """Replay the same jobs under each policy."""
    if args.plot:
        plot.check(args.plot)
    scene, settings, skipped, warnings, notes = setup.read(args)
    warn(warnings)
    results = replays.under_each(scene, settings, with_ranks=args.by == "job")
    summaries = [{"policy": name, **result.summary} for name, result in results.items()]
    first = next(iter(results.values()))
    all_runs = {name: result.runs for name, result in results.items()}
    rows, recorded = list(summaries), None
    if past := runs.recorded(scene.jobs):
        recorded = {"policy": RECORDED, **runs.summary(past, first.began, first.size)}
        all_runs[RECORDED] = past
        rows.append(recorded)
    late = _surprises(summaries, recorded, scene)
    if args.plot:
        plot.draw(args.plot, rows, all_runs, first.began, first.size)
    divided = None
    if args.by:
        divided = tables.divided(args.by, all_runs, scene.people, first.began, first.size)
    size = scene.cluster.resources.nnodes
    if out.as_json:
        out.json(
            {
                "nodes": size, "jobs": len(scene.jobs), "skipped": skipped,
                "policies": summaries, "recorded": recorded, "by": divided,
                "warnings": warnings + late,
            }
        )  # fmt: skip
    else:
        out.listing(tables.shown(divided or rows, out.format is not None), tables.FIELDS)
    if out.chatty and not out.as_json:
        left_out = f"; {plural(skipped, 'record')} of jobs that never ran left out"
        total = f"{plural(len(scene.jobs), 'job')} on {plural(size, 'node')}"
        out.show(f"\n{total}{left_out if skipped else ''}")
        for note in notes:
            out.line("note", note)
        for reason in dict.fromkeys(filter(None, (s["first_refusal"] for s in summaries))):
            out.line("refused", reason, "yellow")
    warn(late)


def _surprises(summaries: list[Row], recorded: dict[str, Any] | None, scene: Scenario) -> list[str]:
    """Warnings about whatever would make the policies' rows unfair to compare."""
    found, jobs = [], len(scene.jobs)
    as_recorded = all(job.would_run is None for job in scene.jobs)
    if recorded and recorded["jobs"] < jobs:
        found.append(f"only {recorded['jobs']} of the {jobs} jobs have a recorded wait")
    real = recorded["gpu_hours"] if recorded and recorded["jobs"] == jobs else None
    for summary in summaries:
        name, hours = summary["policy"], summary["gpu_hours"]
        if summary["never_started"]:
            stuck = plural(summary["never_started"], "job")
            found.append(
                f"{name}: {stuck} never started or restarted, as drains, failures or "
                "reservations never end"
            )
        if recorded and summary["refused"]:
            found.append(
                f"{name}: {plural(summary['refused'], 'job')} that really ran cannot run here; "
                "check the nodes, and --cpus-per-core if Slurm counted threads"
            )
        ran_whole = (
            as_recorded
            and summary["jobs"] == jobs
            and not (summary["preempted"] or summary["failed"] or summary["cut"])
        )
        if real and ran_whole and abs(hours - real) > _SAME_WORK * real:
            found.append(
                f"{name}: the GPU hours are {hours / real:.0%} of those recorded, as jobs got "
                "other whole nodes, or more or fewer of them; see the key `exclusive`"
            )
    return found
