"""flux topo explain."""

from __future__ import annotations

import argparse
import math
from typing import Any

from fluxsched_py import config, options, values
from fluxsched_py.cli import job, job_network, policy, why
from fluxsched_py.cli.live import Instance, Unreachable
from fluxsched_py.cli.output import Output, cost_text
from fluxsched_py.engine import Ask, JobspecReader, record, report
from fluxsched_py.sim import cluster, documents, jobspecs, network_files
from rlite import idset, jobspec, rset
from rlite.errors import InputError

_SHAPE = ("nodes", "ntasks", "cores_per_task", "gpus_per_task", "exclusive")
_SWITCHES = ("bind", "membind")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the options."""
    add = parser.add_argument
    add("jobspec", nargs="?", help="a jobspec in YAML or JSON, or - for standard input")
    add("--xml", metavar="FILE|MODEL", help="use idle nodes of this machine, not the live instance")
    add("--config", metavar="FILE", help="with --xml: a TOML file that has a [sched-topo] table")
    add("--busy", metavar="CORES[/GPUS]", help="with --xml: the ids in use on every node")
    add("-N", "--nodes", metavar="N")
    add("-n", "--ntasks", metavar="N")
    add("-c", "--cores-per-task", metavar="N")
    add("-g", "--gpus-per-task", metavar="N")
    add("-x", "--exclusive", action="store_true")
    add("-t", "--time-limit", metavar="MINUTES|FSD")
    add("-q", "--queue", metavar="NAME")
    add("--urgency", metavar="N", default="16")
    add(
        "--requires",
        metavar="TERM",
        action="append",
        default=[],
        help="PROPERTY[,...], host:HOSTLIST or rank:IDSET",
    )
    add("-S", "--setattr", metavar="topo.NAME=VALUE", action="append", default=[])
    for name in options.READERS:
        if name in _SWITCHES:
            add(f"--topo-{name}", action="store_const", const=True, help=argparse.SUPPRESS)
        else:
            add(f"--topo-{name}", metavar="VALUE", help="as for flux run")


def _jobspec(args: argparse.Namespace) -> dict[str, Any]:
    """The job, with the options laid over a jobspec file if there is one."""
    spec = _read(args) if args.jobspec else _build(args)
    system = jobspec.system_attributes(spec)
    spec["attributes"] = {"system": system}
    for bulky in ("environment", "files"):
        system.pop(bulky, None)
    topo = {name: getattr(args, "topo_" + name.replace("-", "_")) for name in options.READERS}
    for setting in args.setattr:
        key, equals, value = setting.removeprefix("system.").partition("=")
        if not key.startswith("topo."):
            raise InputError(f"-S takes topo.NAME=VALUE here, not {key}")
        topo[key.removeprefix("topo.")] = value if equals else True
    if any(value is not None for value in topo.values()):
        system["topo"] = {
            **(system.get("topo") or {}),
            **{k: v for k, v in topo.items() if v is not None},
        }
    if args.time_limit:
        minutes = args.time_limit.replace(".", "", 1).isdigit()
        seconds = values.duration("the time limit", args.time_limit + "m" * minutes)
        system["duration"] = seconds if math.isfinite(seconds) else 0
    if args.queue:
        system["queue"] = args.queue
    for term in args.requires:
        kind, colon, text = term.partition(":")
        operator = {"host": "hostlist", "hosts": "hostlist", "rank": "ranks"}.get(kind, kind)
        _require(system, {operator: [text]} if colon else {"properties": term.split(",")})
    return spec


def _require(system: dict[str, Any], term: dict[str, Any]) -> None:
    system["constraints"] = (
        {"and": [system["constraints"], term]} if system.get("constraints") else term
    )


def _build(args: argparse.Namespace) -> dict[str, Any]:
    def number(flag: str, text: str | None, least: int = 1) -> int | None:
        return None if text is None else values.integer(flag, text, least)

    return jobspecs.build(
        number("-N", args.nodes), number("-n", args.ntasks), number("-c", args.cores_per_task) or 1,
        number("-g", args.gpus_per_task, 0) or 0, args.exclusive,
    )  # fmt: skip


def _read(args: argparse.Namespace) -> dict[str, Any]:
    if any(getattr(args, name) for name in _SHAPE):
        raise InputError("give either a jobspec or -N, -n, -c, -g and -x")
    spec = documents.value_of(documents.read(args.jobspec, 16 << 20))
    if not isinstance(spec, dict) or "resources" not in spec:
        raise InputError(f"{args.jobspec}: not a jobspec: it has no `resources`")
    try:
        JobspecReader().read(spec)
    except InputError as error:
        raise InputError(f"{args.jobspec}: {error}") from None
    return spec


def _live(spec: dict[str, Any], urgency: int) -> dict[str, Any]:
    """Ask the scheduler, after adding what ingest would: the queue, its nodes and its limit."""
    try:
        instance = Instance()
    except Unreachable as error:
        raise InputError(f"{error}; or give a machine with --xml") from None
    with instance:
        conf, system = instance.call("config.get"), spec["attributes"]["system"]

        def defaults(table: dict[str, Any]) -> dict[str, Any]:
            return dict(
                table.get("policy", {}).get("jobspec", {}).get("defaults", {}).get("system", {})
            )

        name = system.get("queue") or defaults(conf).get("queue")
        if name and name not in conf.get("queues", {}):
            raise InputError(f"there is no queue {name!r}")
        queue = conf["queues"][name] if name else {}
        system.update({"queue": name} if name else {})
        if queue.get("requires"):
            _require(system, {"properties": queue["requires"]})
        limit = {**defaults(conf), **defaults(queue)}.get("duration", 0)
        system["duration"] = system.get("duration") or values.duration("the default limit", limit)
        priority = (1 << 32) - 1 if urgency == 31 else urgency
        return dict(instance.scheduler("explain", {"jobspec": spec, "priority": priority}))


def _offline(args: argparse.Namespace, ask: Ask, duration: float) -> dict[str, Any]:
    graph, tree = cluster.machine(args.xml), ask.resources
    settings = config.parse(policy.table_in(args.config))
    wiring = network_files.read(settings.network)
    nodes = max(min((tree.nodes or tree.slots).least, 1 << 16), len(wiring.hosts))
    engine = cluster.engine_for([(graph, nodes)], settings, wiring)
    if args.busy:
        cores, _, gpus = args.busy.partition("/")
        held = rset.Group((1 << nodes) - 1, idset.decode(cores), idset.decode(gpus))
        problem = graph.disagreement(held.cores, held.gpus)
        if problem:
            raise InputError(problem.replace("R has", "--busy names"))
        engine.recover(record.running(1, 0, rset.ResourceSet([held])))
    answer = engine.answer(0.0, report.dry_run, ask, duration, 16)
    return {key: value for key, value in answer.items() if key not in ("in_the_way", "hosts")}


def run(args: argparse.Namespace, out: Output) -> int:
    """Exit with 1 if the job could never run."""
    spec = _jobspec(args)
    ask, duration = JobspecReader().read(spec)
    if not args.xml and (args.config or args.busy):
        raise InputError("--config and --busy go with --xml")
    urgency = values.integer("--urgency", args.urgency, 0, 31)
    answer = why.worded(_offline(args, ask, duration) if args.xml else _live(spec, urgency))
    if out.as_json:
        out.json(answer)
    elif answer["outcome"] == "never":
        out.line("never", answer["reason"], "red")
    elif answer["outcome"] == "wait":
        why.show_wait(out, answer)
    else:
        _show_start(out, answer)
    return int(answer["outcome"] == "never")


def _show_start(out: Output, answer: dict[str, Any]) -> None:
    out.line("needs", answer["needs"])
    out.line("start", "now", "green")
    for part in answer["winner"]:
        out.table(job.slot_rows(part["slots"]), job.SLOT_FIELDS, f"Winner: {_where(part)}")
        out.line(
            "cost", cost_text(part["cost"]), "green" if part["cost"] == part["ideal"] else "yellow"
        )
        out.line("ideal", cost_text(part["ideal"]))
    if answer.get("keeps_gpus_usable"):
        out.line("note", "other places cost no more; this one keeps more GPU usable for later jobs")
    if not answer["exact"]:
        out.line("note", "the search stopped at its work budget, so a better placement may exist")
    if answer.get("network"):
        job_network.show(out, answer["network"])
    rows = [{**part, "cost": cost_text(part["cost"])} for part in answer["runners_up"]]
    if rows:
        out.table(rows, ("hosts", "cores", "gpus", "cost", "lost_on"), "Runners-up")


def _where(part: dict[str, Any]) -> str:
    return f"{part['hosts']}, cores {part['cores']}" + (
        f", GPUs {part['gpus']}" if part["gpus"] else ""
    )
