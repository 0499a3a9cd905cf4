"""flux topo explain: a dry run that shows where a job would go, or why it would wait."""

from __future__ import annotations

import argparse
import os
from typing import Any

from fluxsched_py import config
from fluxsched_py.broker import name_service, queue_defaults
from fluxsched_py.cli.inputs import job_options, site
from fluxsched_py.cli.instance import reservations
from fluxsched_py.cli.instance.live import Instance, Unreachable
from fluxsched_py.cli.text import job_network, placement, shortfall, waiting
from fluxsched_py.cli.text.output import Output, cost_text, some_hosts
from fluxsched_py.config.quotas import Choice
from fluxsched_py.engine import MAX_PRIORITY, Ask, Engine, JobspecReader, Member, record, report
from fluxsched_py.sim import cluster, network_files
from rlite import hostlist, idset, rset
from rlite.errors import InputError

# Why a runner-up lost, where that is not its cost.
_LOST_ON = {
    "tie-break": "it is a tie",
    "usable GPUs": "it would leave less GPU usable for later jobs",
    "wanted by others": "other jobs insist on that node",
    "has GPUs": "that node is kept for jobs that need GPUs",
    "model": "it has another model of GPU",
    "network": "it is no closer in the network",
    "node-order": "the site fills the fullest nodes first",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the options."""
    add = parser.add_argument
    add("jobspec", nargs="?", help="a jobspec in YAML or JSON, or - for standard input")
    add("--xml", metavar="FILE|MODEL", help="use idle nodes of this machine, not the live instance")
    add("--config", metavar="FILE", help="with --xml: a TOML file that has a [sched-topo] table")
    add("--busy", metavar="CORES[/GPUS]", help="with --xml: the ids in use on every node")
    placement.add_arguments(parser)
    job_options.add_arguments(parser)


def _live(spec: dict[str, Any], urgency: int) -> dict[str, Any]:
    """Ask the scheduler, after adding what ingest would: the queue, its nodes and its limit."""
    try:
        instance = Instance()
    except Unreachable as error:
        raise InputError(f"{error}; or give a machine with --xml") from None
    with instance:
        conf, system = instance.call("config.get"), spec["attributes"]["system"]
        name = system.get("queue") or queue_defaults.of_queue(conf, "").get("queue", "")
        if name and name not in conf.get("queues", {}):
            raise InputError(f"there is no queue {name!r}")
        queue = conf["queues"][name] if name else {}
        parent = conf["queues"].get(queue["parent"], {}) if "parent" in queue else {}
        system.update({"queue": name} if name else {})
        if properties := queue.get("requires") or parent.get("requires"):
            job_options.require(system, {"properties": properties})
        request = {"jobspec": spec, "default_limit": not system.get("duration")}
        system["duration"] = system.get("duration") or queue_defaults.time_limit(conf, name)
        priority = MAX_PRIORITY if urgency == 31 else urgency
        answer = instance.scheduler("explain", {**request, "priority": priority})
        return reservations.with_window(instance, answer)


def _offline(args: argparse.Namespace, ask: Ask, duration: float) -> dict[str, Any]:
    graph, tree = cluster.machine(args.xml), ask.resources
    settings = config.parse(site.table_in(args.config))
    wiring = network_files.read(settings.network)
    nodes = max(min((tree.nodes or tree.slots).least, 1 << 16), len(wiring.hosts))
    inventory = cluster.inventory_of([(graph, nodes)], settings, wiring)
    if settings.quotas:
        quota, refusal = _own_quota(settings, ask.options.quota)
        if refusal:
            return {"outcome": "never", "reason": refusal}
        inventory.set_members({Member(os.getuid(), "", ask.options.quota): quota})
    engine = Engine(inventory, annotate=False)
    if args.busy:
        cores, _, gpus = args.busy.partition("/")
        held = rset.Group((1 << nodes) - 1, idset.decode(cores), idset.decode(gpus))
        problem = graph.disagreement(held.cores, held.gpus)
        if problem:
            raise InputError(problem.replace("R has", "--busy names"))
        engine.recover(record.running(1, 0, rset.ResourceSet([held])))
    answer = engine.answer(0.0, report.dry_run, ask, duration, 16, os.getuid())
    return {key: value for key, value in answer.items() if key not in ("in_the_way", "hosts")}


def _own_quota(settings: config.Config, chosen: str) -> Choice:
    """The quota of whoever runs the command. With no instance, nothing vouches for a bank."""
    person = name_service.person(os.getuid())
    groups = [*person.groups, *map(str, person.gids)]
    return config.Roll(settings.quotas).choose([person.name, str(os.getuid())], groups, "", chosen)


def run(args: argparse.Namespace, out: Output) -> int:
    """Print the dry run, and exit with 1 if the job could never run."""
    spec = job_options.jobspec_of(args, args.jobspec)
    ask, duration = JobspecReader().read(spec)
    if not args.xml and (args.config or args.busy):
        raise InputError("--config and --busy go with --xml")
    urgency = job_options.urgency(args)
    answer = waiting.worded(_offline(args, ask, duration) if args.xml else _live(spec, urgency))
    if out.as_json:
        if answer["outcome"] == "start":
            on_nodes = shortfall.on_nodes(_groups(answer), answer["nnodes"])
            answer["short"] = [*_between_nodes(answer), *on_nodes]
        out.json(answer)
    elif answer["outcome"] == "never":
        out.line("never", answer["reason"], "red")
    elif answer["outcome"] == "wait":
        waiting.show_wait(out, answer)
    else:
        _show_start(out, answer)
    return int(answer["outcome"] == "never")


def _groups(answer: dict[str, Any]) -> list[dict[str, Any]]:
    return [
        {
            **part,
            "ranks": idset.members(idset.decode(part["ranks"])),
            "hosts": hostlist.expand(part["hosts"]),
        }
        for part in answer["winner"]
    ]


def _between_nodes(answer: dict[str, Any]) -> list[str]:
    return shortfall.between_nodes(answer["nnodes"], answer.get("fewest_nodes"), answer["network"])


def _show_start(out: Output, answer: dict[str, Any]) -> None:
    groups, wide = _groups(answer), answer["nnodes"] > 1
    network = answer["network"] if wide or out.verbose else None
    placement.show_verdict(out, groups, answer["nnodes"], _between_nodes(answer))
    out.line("start", "now", "green")
    out.line("needs", answer["needs"])
    waiting.show_quota(out, answer)
    waiting.show_standby(out, answer.get("standby_after"))
    if out.verbose:
        placement.show_costs(out, groups)
    if answer["keeps_gpus_usable"]:
        out.line("note", "other places are as good; this one keeps more GPU usable for later jobs")
    if not answer["exact"]:
        out.line("note", shortfall.INEXACT)
    if network:
        job_network.show(out, network)
    out.show()
    placement.show_slots(out, groups, answer["nnodes"])
    if network:
        job_network.show_domains(out, network)
    # A wide job leaves no room on the screen, and a rival for one of its nodes says little.
    if answer["runners_up"] and (out.verbose or not wide):
        rows = [_runner_up(rival, groups[0]["cost"], out.verbose) for rival in answer["runners_up"]]
        last = ("cost", "lost_on") if out.verbose else ("why_not",)
        out.table(rows, ("hosts", "cores", "gpus", *last), "Runners-up")


def _runner_up(rival: dict[str, Any], winning: dict[str, Any], verbose: bool) -> dict[str, Any]:
    against = _LOST_ON.get(rival["lost_on"]) or "".join(shortfall.on_node(rival, winning)[:1])
    return {
        **rival,
        "hosts": rival["hosts"] if verbose else some_hosts(rival["hosts"]),
        "cost": cost_text(rival["cost"]),
        "why_not": against,
    }
