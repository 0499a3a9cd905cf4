"""flux topo doctor: check the installation, the config and the topologies."""

from __future__ import annotations

import argparse
from collections.abc import Iterator

from rich.text import Text

from fluxsched_py.broker import containment
from fluxsched_py.cli.commands.doctor import faults, installation, machines, quotas, settings
from fluxsched_py.cli.commands.doctor.finding import MAX_LISTED, Finding
from fluxsched_py.cli.instance.live import Instance, Unreachable
from fluxsched_py.cli.text.output import Output, text
from fluxsched_py.sim import cluster
from fluxsched_py.topology import codec
from rlite import idset
from rlite.errors import InputError, printable

_STYLES = {"ok": "green", "note": "cyan", "warning": "yellow", "error": "red"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the options."""
    parser.add_argument("--xml", metavar="FILE|MODEL", help="check this machine, not the instance")
    parser.add_argument("--config", metavar="FILE", help="check this TOML file, not the instance")


def run(args: argparse.Namespace, out: Output) -> int:
    """Print the findings, and exit with 1 if any is an error."""
    findings = list(machines.check(args.xml, cluster.machine(args.xml), "pci")) if args.xml else []
    if args.config:
        findings += settings.in_file(args.config)
    if not args.xml and not args.config:
        try:
            with Instance() as instance:
                findings += [*installation.check(instance), *_instance(instance)]
        except Unreachable as error:
            fix = f"run it inside an instance: {installation.setting()} flux start flux topo doctor"
            findings.append(Finding("flux", "error", str(error), fix))
    if out.as_json:
        out.json({"findings": [finding._asdict() for finding in findings]})
    for check, level, message, fix in () if out.as_json else findings:
        out.show(
            Text.assemble(
                text(f"{level:<8}", _STYLES[level]), (f"{check:<14}", "bold"), printable(message)
            )
        )
        if fix:
            out.show(Text(f"{'':<22}fix: {printable(fix)}"))
    return int(any(finding.level == "error" for finding in findings))


def _instance(instance: Instance) -> Iterator[Finding]:
    table = instance.call("config.get")
    ours = yield from settings.of_instance(instance, table)
    try:
        status = instance.scheduler("status")
    except InputError:
        fix = "flux topo switch sched-topo"
        yield Finding("scheduler", "error", "sched-topo is not the running scheduler", fix)
        return
    yield Finding("scheduler", "ok", "sched-topo is running")
    for problem in status["problems"]:
        fix = "correct R to match `lstopo` there, or name a good file in [[sched-topo.topology]]"
        yield Finding("topology", "error", f"rank {problem['ranks']}: {problem['text']}", fix)
    if status["undiscovered"]:
        message = f"rank {status['undiscovered']} has not told its topology yet"
        yield Finding(
            "topology", "note", message, "bring it up, or name a file in [[sched-topo.topology]]"
        )
    elif not status["problems"]:
        yield Finding("topology", "ok", "every rank's topology agrees with R")
    yield from settings.live_network(instance)
    yield from _unreadable(status["unreadable"])
    yield from quotas.of_instance(instance, ours.quotas, status)
    yield from faults.drained(status["drained"], instance.scheduler("holders")["holders"])
    yield from faults.offenders(instance.scheduler("offenders"))
    for group in status["groups"][:MAX_LISTED]:
        node = instance.scheduler("node", {"target": str(idset.ranges(group["ranks"])[0][0])})
        graph = codec.decode(node["graph"])
        yield from machines.check(
            group["hosts"], graph, status["gpu_order"], containment.is_on(table)
        )
        missing = idset.of(graph.gpu) & ~idset.decode(node["gpus"])
        if missing:
            message = (
                f"{group['hosts']}: GPU {idset.encode(missing)} is in the topology but not in R"
            )
            yield Finding(
                "GPUs", "warning", message, "add it to [[resource.config]], unless that is meant"
            )


def _unreadable(values: list[dict[str, str]]) -> Iterator[Finding]:
    for value in values:
        fix = (
            f"load the release that wrote it; or save `flux kvs get -r {value['key']}`, correct or "
            "unlink the key, and `flux module reload sched-topo`"
        )
        yield Finding("stored", "error", value["text"], fix)
