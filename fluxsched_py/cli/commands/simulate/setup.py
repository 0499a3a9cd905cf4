"""Turn the options of `flux topo simulate` into what is replayed."""

from __future__ import annotations

import argparse
from typing import Any, NamedTuple

from fluxsched_py import config, values
from fluxsched_py.cli.commands.simulate import nodes, policies
from fluxsched_py.cli.inputs import site
from fluxsched_py.config import Config
from fluxsched_py.sim import cluster, formats, generate, network_files, scenario, site_config
from fluxsched_py.sim.cluster import Cluster, NodeGroup
from fluxsched_py.sim.network_files import NetworkFiles
from fluxsched_py.sim.scenario import Scenario
from fluxsched_py.sim.site_config import Host
from fluxsched_py.sim.workload import MAX_JOBS, Workload, flaw_lines
from rlite.errors import InputError
from rlite.words import plural

DEFAULT_JOBS = 5000
DEFAULT_LOAD = 0.85

_GENERATOR_OPTIONS = ("seed", "load", "standby")


class Setup(NamedTuple):
    """What to replay, and what to tell the user of it."""

    scenario: Scenario
    policies: dict[str, Config]  # by name
    skipped: int
    warnings: list[str]
    notes: list[str]  # for under the table


def read(args: argparse.Namespace) -> Setup:
    """Read the files that the options name."""
    workload, given = _workload(args), site.tables_in(args.config)
    table = {**workload.table, **given.get(config.NAME, {})}
    try:
        hosts, queues = site_config.hosts_in(given), site_config.queues_in(given) or workload.queues
    except InputError as error:
        raise InputError(f"{args.config}: {error}") from None
    warnings = [*_unused_options(args), *workload.warnings, *flaw_lines(workload.flaws)]
    base = config.parse(table)
    if args.by == "quota" and not base.quotas:
        raise InputError("--by quota needs quotas, in the workload's config or in --config")
    wiring = network_files.read(base.network)
    choice = nodes.choose(args.machine, args.nodes, workload, base, hosts, wiring.hosts)
    built = _cluster(choice, workload, wiring, hosts, warnings)
    if not args.workload:
        workload = _generated(args, choice.groups)
    scene = scenario.of(workload, built, base, queues, choice.its_own)
    settings = _policies(args.policy or ["default"], table, queues, scene, warnings)
    scene = scene.with_standby_marked(settings.values())
    warnings += scene.warnings
    notes = _network_notes(wiring, built.resources.nnodes)
    standby = sum(job.standby for job in scene.jobs)
    if standby and not any(found.preempt for found in settings.values()):
        warnings.append(f"{plural(standby, 'job')} could be preempted, but only with preempt=true")
    borrowers = sum(job.ask.options.borrow for job in scene.jobs) if base.quotas else 0
    if borrowers and not any(found.preempt for found in settings.values()):
        warnings.append(f"{plural(borrowers, 'job')} would borrow, but only with preempt=true")
    if 0 < standby < len(scene.jobs) and not args.by:
        notes.append(f"the waits leave out {plural(standby, 'standby job')}; see --by queue")
    return Setup(scene, settings, workload.skipped, list(dict.fromkeys(warnings)), notes)


def _workload(args: argparse.Namespace) -> Workload:
    """The workload that the options name.

    With no file, it has no jobs until the nodes are known.
    """
    if args.workload and args.jobs:
        raise InputError("give either a workload file or --jobs")
    threads = values.integer("--cpus-per-core", args.cpus_per_core or 1, 1, 64)
    shards = values.integer("--shards-per-gpu", args.shards_per_gpu or 0, 0, 1_000_000)
    if args.workload:
        return formats.read(args.workload, threads, shards)
    return Workload(table={"preempt": True} if args.standby else {})


def _unused_options(args: argparse.Namespace) -> list[str]:
    found = []
    if args.workload:
        given = [name for name in _GENERATOR_OPTIONS if getattr(args, name) is not None]
        found += [f"--{name} is not used: it is for generated jobs" for name in given]
    else:
        of_sacct = {"--cpus-per-core": args.cpus_per_core, "--shards-per-gpu": args.shards_per_gpu}
        found += [f"{it} is not used: it is for sacct's output" for it in of_sacct if of_sacct[it]]
    if args.json and (args.format or args.no_header):
        found.append("-o and -n are not used with --json")
    return found


def _cluster(
    choice: nodes.Choice,
    workload: Workload,
    wiring: NetworkFiles,
    hosts: dict[str, Host],
    warnings: list[str],
) -> Cluster:
    built = site_config.with_properties(cluster.assemble(choice.groups, wiring), hosts)
    warnings += choice.warnings
    if hosts and hosts.keys().isdisjoint(built.resources.hosts.values()):
        warnings.append("[[resource.config]] is not used: it names none of the replay's hosts")
    if workload.network.levels and not wiring.layouts:
        if choice.its_own:
            return built._replace(network=workload.network)
        warnings.append("the workload's network is left out, as its nodes are replaced")
    return built


def _policies(
    names: list[str],
    table: dict[str, Any],
    queues: dict[str, Any],
    scene: Scenario,
    warnings: list[str],
) -> dict[str, Config]:
    used = {job.ask.queue for job in scene.jobs}
    used |= {queues[name].get("parent") for name in used & queues.keys()}
    found = {}
    for name in names:
        settings, unused = policies.read(name, table, used)
        found[name] = settings.with_queues(queues)
        warnings += unused
    return found


def _generated(args: argparse.Namespace, groups: list[NodeGroup]) -> Workload:
    load = DEFAULT_LOAD if args.load is None else args.load
    if not 0.001 <= load <= 1000:
        raise InputError(f"--load must be from 0.001 to 1000, not {load}")
    jobs = values.integer("--jobs", args.jobs or DEFAULT_JOBS, 1, MAX_JOBS)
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
