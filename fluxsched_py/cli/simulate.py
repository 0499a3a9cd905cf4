"""flux topo simulate."""

from __future__ import annotations

import argparse
import functools
import gc
import sys
import time
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from fluxsched_py import config, values
from fluxsched_py.cli import plot, policy
from fluxsched_py.cli.notices import warn
from fluxsched_py.cli.output import Output, add_table_options, plain
from fluxsched_py.cli.simulating import nodes, policies, tables
from fluxsched_py.cli.simulating.tables import RECORDED, Row
from fluxsched_py.config import Config
from fluxsched_py.sim import (
    cluster,
    formats,
    generate,
    network_files,
    replay,
    runs,
    scenario,
    site_config,
)
from fluxsched_py.sim.cluster import NodeGroup
from fluxsched_py.sim.metrics import Metrics
from fluxsched_py.sim.network_files import NetworkFiles
from fluxsched_py.sim.scenario import Scenario
from fluxsched_py.sim.workload import MAX_JOBS, Workload, flaw_lines
from fluxsched_py.topology import models
from rlite.errors import InputError
from rlite.words import plural

_GENERATOR_OPTIONS = ("seed", "load", "standby")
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
        help="config keys to try, also as queues.NAME.KEY, or 'default'; repeat it to compare",
    )  # fmt: skip
    add("--cpus-per-core", metavar="N", help="for sacct: how many of Slurm's CPUs are one core")
    add("--jobs", "--generate", metavar="N", help="how many jobs to generate (default 5000)")
    add("--seed", metavar="N", help="the generator's seed (default 1)")
    add(
        "--load", metavar="X", type=float,
        help="the share of the cluster that they ask for (default 0.85)",
    )  # fmt: skip
    add(
        "--standby", metavar="X", type=float,
        help="add standby jobs that ask for this share of the cluster, and turn preemption on",
    )  # fmt: skip
    add("--by", choices=tables.BY, help="list the waits of each queue, user or job")
    add("--plot", metavar="FILE", help="draw the comparison as PNG, SVG or PDF")
    add_table_options(parser, tables.FIELDS)


def run(args: argparse.Namespace, out: Output) -> None:
    """Replay the same jobs under each policy."""
    if args.plot:
        plot.check(args.plot)
    if args.workload and args.jobs:
        raise InputError("give either a workload file or --jobs")
    threads = values.integer("--cpus-per-core", args.cpus_per_core or 1, 1, 64)
    workload = Workload(table={"preempt": True} if args.standby else {})
    if args.workload:
        workload = formats.read(args.workload, threads)
    scene, settings, notes = _prepare(args, workload)
    warnings = [
        *_unused_options(args),
        *workload.warnings,
        *flaw_lines(workload.flaws),
        *scene.warnings,
    ]
    warn(warnings)
    results, summaries = _replay_all(scene, settings)
    first = next(iter(results.values()))
    all_runs = {name: list(metrics.runs.values()) for name, metrics in results.items()}
    rows, recorded = list(summaries), None
    if past := runs.recorded(scene.jobs):
        recorded = {"policy": RECORDED, **runs.summary(past, first.began, first.size)}
        all_runs[RECORDED] = past
        rows.append(recorded)
    late = _surprises(summaries, recorded, len(scene.jobs))
    if args.plot:
        plot.draw(args.plot, rows, all_runs, first.began, first.size)
    divided = tables.divided(args.by, all_runs, first.began) if args.by else None
    size = scene.cluster.resources.nnodes
    if out.as_json:
        out.json(
            {
                "nodes": size, "jobs": len(scene.jobs), "skipped": workload.skipped,
                "policies": summaries, "recorded": recorded, "by": divided,
                "warnings": warnings + late,
            }
        )  # fmt: skip
    else:
        out.listing(tables.shown(divided or rows, out.format is not None), tables.FIELDS)
    if out.chatty and not out.as_json:
        skipped = f"; {plural(workload.skipped, 'record')} of jobs that never ran left out"
        total = f"{plural(len(scene.jobs), 'job')} on {plural(size, 'node')}"
        out.show(f"\n{total}{skipped if workload.skipped else ''}")
        for note in notes:
            out.line("note", note)
        for reason in dict.fromkeys(filter(None, (s["first_refusal"] for s in summaries))):
            out.line("refused", reason, "yellow")
    warn(late)


def _unused_options(args: argparse.Namespace) -> list[str]:
    found = []
    if args.workload:
        given = [name for name in _GENERATOR_OPTIONS if getattr(args, name) is not None]
        found += [f"--{name} is not used: it is for generated jobs" for name in given]
    elif args.cpus_per_core:
        found.append("--cpus-per-core is not used: it is for sacct's output")
    if args.json and (args.format or args.no_header):
        found.append("-o and -n are not used with --json")
    return found


def _prepare(
    args: argparse.Namespace, workload: Workload
) -> tuple[Scenario, dict[str, Config], list[str]]:
    """What to replay, the policies by name, and notes on the network."""
    given = policy.tables_in(args.config)
    table = {**workload.table, **given.get(config.NAME, {})}
    try:
        hosts, queues = site_config.hosts_in(given), site_config.queues_in(given) or workload.queues
    except InputError as error:
        raise InputError(f"{args.config}: {error}") from None
    base = config.parse(table)
    wiring = network_files.read(base.network)
    groups, its_own, warnings = nodes.choose(
        args.machine, args.nodes, workload, base, hosts, wiring.hosts
    )
    built = site_config.with_properties(cluster.assemble(groups, wiring), hosts)
    if workload.network.levels and not wiring.layouts:
        if its_own:
            built = built._replace(network=workload.network)
        else:
            warnings.append("the workload's network is left out, as its nodes are replaced")
    if hosts and hosts.keys().isdisjoint(built.resources.hosts.values()):
        warnings.append("[[resource.config]] is not used: it names none of the replay's hosts")
    scene = scenario.of(
        workload if args.workload else _generated(args, groups), built, queues, its_own
    )
    used = {job.ask.queue for job in scene.jobs}
    used |= {queues[name].get("parent") for name in used & queues.keys()}
    settings = {}
    for name in args.policy or ["default"]:
        found, unused = policies.read(name, table, used)
        settings[name] = found.with_queues(queues)
        warnings += unused
    scene = scene.with_standby_marked(settings.values())
    notes = _network_notes(wiring, built.resources.nnodes)
    standby = sum(job.standby for job in scene.jobs)
    if standby and not any(found.preempt for found in settings.values()):
        warnings.append(f"{plural(standby, 'job')} could be preempted, but only with preempt=true")
    if 0 < standby < len(scene.jobs) and not args.by:
        notes.append(f"the waits leave out {plural(standby, 'standby job')}; see --by queue")
    return scene._replace(warnings=list(dict.fromkeys(warnings + scene.warnings))), settings, notes


def _generated(args: argparse.Namespace, groups: list[NodeGroup]) -> Workload:
    load = 0.85 if args.load is None else args.load
    if not 0.001 <= load <= 1000:
        raise InputError(f"--load must be from 0.001 to 1000, not {load}")
    jobs = values.integer("--jobs", args.jobs or 5000, 1, MAX_JOBS)
    standby = args.standby or 0.0
    if not 0 <= jobs * standby / load <= MAX_JOBS - jobs:
        raise InputError(f"--standby must be 0 or more, and make at most {MAX_JOBS} jobs in all")
    seed = values.integer("--seed", args.seed or 1, 0)
    return generate.generate(groups, jobs, seed, load, standby)


def _network_notes(wiring: NetworkFiles, size: int) -> list[str]:
    if size < len(wiring.hosts):
        return [f"the nodes are {size} of the network's {len(wiring.hosts)} hosts", *wiring.notes]
    if wiring.layouts and size > len(wiring.hosts):
        return [f"only {len(wiring.hosts)} of the nodes are in the network", *wiring.notes]
    return list(wiring.notes)


def _replay_all(
    scene: Scenario, settings: dict[str, Config]
) -> tuple[dict[str, Metrics], list[Row]]:
    results, summaries, total = {}, [], len(scene.jobs)
    gc.freeze()  # the workload would otherwise be walked by every full collection
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn()
    with Progress(
        *columns, TimeRemainingColumn(), console=Console(stderr=True), transient=True,
        disable=not sys.stderr.isatty(),
    ) as progress:  # fmt: skip
        for name, chosen in settings.items():
            task, began = progress.add_task(plain(name), total=total), time.perf_counter()
            results[name] = replay.under(chosen, scene, functools.partial(progress.advance, task))
            progress.update(task, completed=total)
            seconds = round(time.perf_counter() - began, 2)
            summaries.append({"policy": name, **results[name].summary(), "replay_seconds": seconds})
    return results, summaries


def _surprises(summaries: list[Row], recorded: dict[str, Any] | None, jobs: int) -> list[str]:
    """What would make the rows unfair to compare."""
    found = []
    if recorded and recorded["jobs"] < jobs:
        found.append(f"only {recorded['jobs']} of the {jobs} jobs have a recorded wait")
    real = recorded["gpu_hours"] if recorded and recorded["jobs"] == jobs else None
    for summary in summaries:
        name, hours = summary["policy"], summary["gpu_hours"]
        if summary["never_started"]:
            stuck = plural(summary["never_started"], "job")
            found.append(f"{name}: {stuck} never started, as drains or reservations never end")
        if recorded and summary["refused"]:
            found.append(
                f"{name}: {plural(summary['refused'], 'job')} that really ran cannot run here; "
                "check the nodes, and --cpus-per-core if Slurm counted threads"
            )
        ran_whole = summary["jobs"] == jobs and not summary["preempted"]
        if real and ran_whole and abs(hours - real) > _SAME_WORK * real:
            found.append(
                f"{name}: the GPU hours are {hours / real:.0%} of those recorded, as jobs got "
                "other whole nodes, or more or fewer of them; see the key `exclusive`"
            )
    return found
