"""flux topo doctor: check the installation, the config and the topologies."""

from __future__ import annotations

import argparse
import contextlib
import os
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from rich.text import Text

from fluxsched_py import config
from fluxsched_py.broker import containment
from fluxsched_py.cli.inputs import site
from fluxsched_py.cli.instance import fluxion_settings, live
from fluxsched_py.cli.instance.live import Instance, Unreachable
from fluxsched_py.cli.text.output import Output, job_name, text
from fluxsched_py.engine import answers
from fluxsched_py.files import documents
from fluxsched_py.sim import cluster, network_files
from fluxsched_py.topology import codec
from fluxsched_py.topology.graph import CUDA_NAME, OPENCL_NAME, SYSTEM_NAME, Device, Graph
from rlite import hostlist, idset
from rlite.errors import InputError, printable, unknown
from rlite.words import plural

_GPU_VENDORS = ("10de", "1002")
_GPU_CLASSES = ("03", "12")  # display controllers and accelerators
_STYLES = {"ok": "green", "note": "cyan", "warning": "yellow", "error": "red"}
_MAX_LISTED = 32
_MAX_JOBS = 8


class Finding(NamedTuple):
    """The result of one check."""

    check: str
    level: str
    text: str
    fix: str = ""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the options."""
    parser.add_argument("--xml", metavar="FILE|MODEL", help="check this machine, not the instance")
    parser.add_argument("--config", metavar="FILE", help="check this TOML file, not the instance")


def run(args: argparse.Namespace, out: Output) -> int:
    """Print the findings, and exit with 1 if any is an error."""
    findings = list(_machine(args.xml, cluster.machine(args.xml), "pci")) if args.xml else []
    if args.config:
        findings += _config_file(args.config)
    if not args.xml and not args.config:
        try:
            with Instance() as instance:
                findings += [*_installation(instance), *_instance(instance)]
        except Unreachable as error:
            fix = f"run it inside an instance: {_setting()} flux start flux topo doctor"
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


def _setting() -> str:
    name, value = live.setup_variable()
    return f"{name}={shlex.quote(value)}"


def _config_file(path: str) -> Iterator[Finding]:
    ours = config.Config()
    try:
        ours = config.parse(site.table_in(path))
        yield Finding("config", "ok", f"{path} parses")
    except InputError as error:
        yield Finding("config", "error", str(error), "correct the file")
    try:
        levels, members, notes = network_files.read(ours.network).domains()
        yield from _network(levels, len(members), notes)
    except InputError as error:
        yield Finding("network", "error", str(error), "correct the file")
    with contextlib.suppress(InputError):
        table = documents.toml_in(path)
        if "queues" in table:  # if not, they may be in another of the instance's files
            yield from _queues(table, ours)
        yield from _fluxion(fluxion_settings.ignored(table, ours))


def _queues(table: dict[str, Any], ours: config.Config) -> Iterator[Finding]:
    known = table["queues"] if isinstance(table.get("queues"), dict) else {}
    for queue in [queue for queue in ours.queues if queue not in known][:_MAX_LISTED]:
        message = f"[sched-topo.queues.{queue}] has no effect: {unknown('queue', queue, known)}"
        yield Finding("queues", "warning", message, "rename or remove it, or add it to [queues]")


def _unreadable(values: list[dict[str, str]]) -> Iterator[Finding]:
    for value in values:
        fix = (
            f"load the release that wrote it; or save `flux kvs get -r {value['key']}`, correct or "
            "unlink the key, and `flux module reload sched-topo`"
        )
        yield Finding("stored", "error", value["text"], fix)


def _drained(
    entries: list[dict[str, Any]], holders: list[answers.DeviceHolder]
) -> Iterator[Finding]:
    alike: dict[tuple[str, str], list[str]] = {}
    for entry in entries:
        device = f"{entry['type']}:{entry['name']}"
        alike.setdefault((device, entry["reason"]), []).append(entry["host"])
    for (device, reason), names in list(alike.items())[:_MAX_LISTED]:
        hosts = hostlist.compress(dict.fromkeys(names))
        message = f"{hosts}: {device} is drained" + (f": {reason}" if reason else "")
        held = [it for it in holders if f"{it['type']}:{it['name']}" == device]
        jobs = list(dict.fromkeys(job_name(it["id"]) for it in held if it["host"] in names))
        if jobs:
            more = " and more" if jobs[_MAX_JOBS:] else ""
            message += f"; still held by {', '.join(jobs[:_MAX_JOBS])}{more}"
        undrain = shlex.join(["flux", "topo", "undrain", hosts, device])
        yield Finding("drained", "warning", message, f"once it works, {undrain}")
    if len(alike) > _MAX_LISTED:
        message = f"and {len(alike) - _MAX_LISTED} more"
        yield Finding("drained", "warning", message, "`flux topo status` lists them all")


def _network(levels: Sequence[str], lowest: int, notes: list[str]) -> Iterator[Finding]:
    if levels:
        message = f"levels {', '.join(levels)}, with {plural(lowest, 'lowest domain')}"
        yield Finding("network", "ok", message)
    yield from (Finding("network", "note", note) for note in notes)


def _live_network(instance: Instance) -> Iterator[Finding]:
    status = instance.scheduler("network")
    if status["error"]:
        fix = "correct the file, then `flux topo network reload`"
        yield Finding("network", "error", status["error"], fix)
    lowest = [group for group in status["groups"] if any(group["path"])]
    yield from _network(status["levels"], len(lowest), status["notes"])


def _fluxion(settings: Iterator[fluxion_settings.Ignored]) -> Iterator[Finding]:
    return (Finding("Fluxion", "warning", *setting) for setting in settings)


def _installation(instance: Instance) -> Iterator[Finding]:
    """Check Flux's version and our plugins.

    Plugins are looked for where this broker's job shells, and a command run here, would look.
    """
    if reason := instance.unsupported():
        yield Finding("flux", "error", *reason.rsplit("; ", 1))
    else:
        yield Finding("flux", "ok", f"flux-core {instance.attribute('version')}")
    initrc = Path(instance.attribute("conf.shell_initrc") or "/etc/flux/shell/initrc.lua")
    plugins = ""  # the folder that every job shell loads, once sched-topo has run here
    if initrc.with_name("site").is_file():  # see lib/flux/fluxsched/hook.py
        plugins = f"{initrc.with_name('home').read_text('utf-8')}:{initrc.with_name('lua.d')}"
        initrc = Path(initrc.with_name("site").read_text("utf-8"))
    etc = initrc.parent.parent
    searches = (
        ("module", "sched-topo.py", "FLUX_MODULE_PATH", "lib/flux/modules"),
        ("shell plugin", "sched-topo.lua", "FLUX_SHELL_RC_PATH", "etc/flux/shell/lua.d"),
        ("CLI plugin", "sched_topo.py", "FLUX_CLI_PLUGINPATH", "etc/flux/cli/plugins"),
    )
    for check, file, variable, home in searches:
        path = os.environ.get(variable, "")
        folder = shlex.quote(str(live.prefix() / home))
        fix = f"export {variable}={folder}, or start Flux with {_setting()}"
        if check == "shell plugin":
            path, fix = plugins or path, "flux topo switch sched-topo"
        if check == "module":
            fix = f"give the broker {_setting()}; under systemd, in a drop-in for flux.service"
            try:
                path = instance.getenv(variable)
            except OSError:
                continue  # a guest may not read the broker's environment
        folders = [*filter(None, path.split(":")), str(etc / home.removeprefix("etc/flux/"))]
        found = next((Path(f, file) for f in folders if os.path.isfile(Path(f, file))), None)
        yield (
            Finding(check, "ok", str(found))
            if found
            else Finding(check, "error", f"{file} is not on {variable}", fix)
        )


def _instance(instance: Instance) -> Iterator[Finding]:
    table, ours = instance.call("config.get"), config.Config()
    try:
        ours = config.parse(table.get(config.NAME))
        yield Finding("config", "ok", "[sched-topo] parses")
    except InputError as error:
        yield Finding("config", "error", str(error), "correct that key, then `flux config reload`")
    yield from _queues(table, ours)
    yield from _fluxion(fluxion_settings.ignored_in(instance, ours))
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
    yield from _live_network(instance)
    yield from _unreadable(status["unreadable"])
    yield from _drained(status["drained"], instance.scheduler("holders")["holders"])
    for group in status["groups"][:_MAX_LISTED]:
        node = instance.scheduler("node", {"target": str(idset.ranges(group["ranks"])[0][0])})
        graph = codec.decode(node["graph"])
        yield from _machine(group["hosts"], graph, status["gpu_order"], containment.is_on(table))
        missing = idset.of(graph.gpu) & ~idset.decode(node["gpus"])
        if missing:
            message = (
                f"{group['hosts']}: GPU {idset.encode(missing)} is in the topology but not in R"
            )
            yield Finding(
                "GPUs", "warning", message, "add it to [[resource.config]], unless that is meant"
            )


def _machine(name: str, graph: Graph, gpu_order: str, contained: bool = False) -> Iterator[Finding]:
    order = [gpu.tree_id for gpu in graph.in_bus_order().gpus]
    if order != sorted(order):
        message = f"{name}: hwloc's GPU order differs from bus order: {order}"
        if contained:
            yield Finding(
                "GPU order", "note", message, "none: ids go by hwloc, as containment does"
            )
        elif gpu_order == "pci":
            yield Finding("GPU order", "note", message, "none: ids go by the bus, as jobs do")
        else:
            yield Finding("GPU order", "warning", message, 'set gpu-order = "pci"')
    elif any(map(_has_backend, graph.gpus)):
        yield Finding("GPU order", "ok", f"{name}: hwloc's GPU order is bus order")
    unseen = [
        device.pci
        for device in graph.devices
        if device.pci_id.startswith(_GPU_VENDORS) and device.pci_class.startswith(_GPU_CLASSES)
    ]
    # The scheduler gives R's GPUs a place even where hwloc has only the bus, or nothing.
    assumed = [gpu for gpu in graph.gpus if not _has_backend(gpu)]
    unseen += dict.fromkeys(gpu.pci for gpu in assumed if gpu.pci)
    fix = "install hwloc's CUDA, NVML, RSMI or OpenCL plugin, and the driver"
    if unseen:
        message = f"{name}: Flux cannot see the GPU at {', '.join(unseen)}"
        yield Finding("GPUs", "warning", message, fix)
    elif assumed:
        message = (
            f"{name}: Flux cannot see GPU {idset.encode(idset.of(g.id for g in assumed))} of R"
        )
        yield Finding("GPUs", "warning", message, fix)
    elif not graph.gpus:
        yield Finding("GPUs", "ok", f"{name}: there is no GPU on the bus")
    else:
        yield Finding("GPUs", "ok", f"{name}: Flux sees every GPU on the bus ({len(graph.gpus)})")


def _has_backend(gpu: Device) -> bool:
    forms = (CUDA_NAME, OPENCL_NAME, SYSTEM_NAME)
    return any(form.fullmatch(name) for form in forms for name in gpu.names)
