"""The options of `flux run` that describe a job, and the jobspec that they stand for.

Flux itself reads them, in a dry run. Where there is no Flux, the commonest ones still work.
"""

from __future__ import annotations

import argparse
import json
import math
import re
import shutil
import subprocess

from fluxsched_py import options, values
from fluxsched_py.engine import JobspecReader
from fluxsched_py.files import documents
from fluxsched_py.sim import jobspecs
from fluxsched_py.values import Json
from rlite import jobspec
from rlite.errors import InputError
from rlite.words import shorten

# By long name: the short name, the value and the help.
_RESOURCES = {
    "nodes": ("-N", "N", "number of nodes"),
    "ntasks": ("-n", "N", "number of tasks"),
    "cores-per-task": ("-c", "N", "cores for each task"),
    "gpus-per-task": ("-g", "N", "GPUs for each task"),
    "exclusive": ("-x", "", "with -N, take whole nodes"),
    "cores": ("", "N", "cores in all"),
    "tasks-per-node": ("", "N", "tasks on each node"),
    "tasks-per-core": ("", "N", "tasks on each core"),
    "gpus-per-node": ("", "N", "with -N, GPUs on each node"),
    "resources-shape": ("", "SHAPE", "the resources as an RFC 46 shape"),
    "resources-json": ("", "FILE", "the resources as JSON in a file"),
}
_ATTRIBUTES = {
    "queue": ("-q", "NAME", "the queue"),
    "bank": ("-B", "NAME", "the bank"),
    "taskmap": ("", "URI", "how tasks are mapped to nodes"),
    "flags": ("", "FLAGS", "submission flags, which change nothing here"),
    "requires": ("", "CONSTRAINT", "which nodes will do, such as 'a100 and not host:node[0-3]'"),
    "setattr": ("-S", "ATTR[=VALUE]", "set an attribute of the job"),
    "setopt": ("-o", "OPT[=VALUE]", "set an option of the job shell"),
}
_REPEATED = ("requires", "setattr", "setopt")
_NEED_NO_FLUX = (*list(_RESOURCES)[:5], "queue", "flags", "requires", "setattr")
_PLAIN_TERM = re.compile(r"(?:(host|hosts|hostlist|rank|ranks|properties):)?([\w^][\w^.,\[\]-]*)")
_OPERATORS = {"host": "hostlist", "hosts": "hostlist", "rank": "ranks", None: "properties"}
_URGENCIES = {"hold": 0, "default": 16, "expedite": 31}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the options."""
    add = parser.add_argument_group("options of flux run").add_argument
    for name, (short, value, text) in {**_RESOURCES, **_ATTRIBUTES}.items():
        how: Json = {"metavar": value} if value else {"action": "store_const", "const": True}
        if name in _REPEATED:
            how["action"] = "append"
        add(*filter(None, [short, f"--{name}"]), help=text, **how)
    add("-t", "--time-limit", metavar="MINUTES|FSD", help="the time limit")
    add("--urgency", metavar="N", default="default", help="0 to 31, hold, default or expedite")
    for name, reader in options.READERS.items():
        how = {"metavar": "VALUE"}
        if reader is values.flag:
            how = {"action": "store_const", "const": True}
        elif name in ("near", "gres"):
            how["action"] = "append"
        add(f"--topo-{name}", help="as for flux run", **how)
    add("--topo-no-bind", dest="topo_bind", action="store_const", const=False, help="likewise")


def urgency(args: argparse.Namespace) -> int:
    """The value of --urgency."""
    return values.integer("--urgency", _URGENCIES.get(args.urgency, args.urgency), 0, 31)


def jobspec_of(args: argparse.Namespace, path: str | None) -> Json:
    """The job, with the options laid over a jobspec file if there is one."""
    given = {name: getattr(args, name.replace("-", "_")) for name in (*_RESOURCES, *_ATTRIBUTES)}
    given = {name: value for name, value in given.items() if value is not None}
    if path and given.keys() & _RESOURCES.keys():
        raise InputError("give either a jobspec or options such as -N and -n, and no command")
    made = _by_flux(given) if shutil.which("flux") else _without_flux(given)
    spec = _read(path) if path else made
    system = dict(jobspec.system_attributes(spec))
    if path:
        _lay_over(system, jobspec.system_attributes(made))
    if args.time_limit:
        minutes = args.time_limit.replace(".", "", 1).isdigit()
        seconds = values.duration("the time limit", args.time_limit + "m" * minutes)
        system["duration"] = seconds if math.isfinite(seconds) else 0
    topo = {name: getattr(args, "topo_" + name.replace("-", "_")) for name in options.READERS}
    if any(value is not None for value in topo.values()):
        system["topo"] = {**_topo(system), **{k: v for k, v in topo.items() if v is not None}}
    for bulky in ("environment", "files"):
        system.pop(bulky, None)
    return {**spec, "attributes": {"system": system}}


def require(system: Json, constraint: Json) -> None:
    """Add a constraint to those of a job."""
    before = system.get("constraints")
    system["constraints"] = {"and": [before, constraint]} if before else constraint


def _topo(system: Json) -> Json:
    options.parse(system.get("topo"))
    return system.get("topo") or {}


def _shell_options(system: Json) -> Json:
    shell = system.get("shell")
    found = shell.get("options") if isinstance(shell, dict) else None
    return found if isinstance(found, dict) else {}


def _lay_over(system: Json, added: Json) -> None:
    for key, value in added.items():
        if key == "constraints":
            require(system, value)
        elif key == "topo":
            system[key] = {**_topo(system), **_topo(added)}
        elif key == "shell":
            system[key] = {"options": {**_shell_options(system), **_shell_options(added)}}
        elif key != "duration" or value:
            system[key] = value


def _read(path: str) -> Json:
    spec = documents.value_of(documents.read(path, 16 << 20))
    if not isinstance(spec, dict) or "resources" not in spec:
        raise InputError(f"{path}: not a jobspec: it has no `resources`")
    try:
        JobspecReader().read(spec)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return spec


def _by_flux(given: Json) -> Json:
    words = [
        f"--{name}" if value is True else f"--{name}={value}"
        for name, some in given.items()
        for value in (some if name in _REPEATED else [some])
    ]
    done = subprocess.run(
        ["flux", "run", "--dry-run", "--env=-*", *words, "true"],
        stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace", check=False,
    )  # fmt: skip
    if done.returncode:
        problem = re.split(r"flux.run: (?:ERROR|error): ", done.stderr)[-1]
        raise InputError(shorten(" ".join(problem.split()), 400))
    return dict(json.loads(done.stdout))


def _without_flux(given: Json) -> Json:
    def needs_flux(what: str) -> InputError:
        return InputError(f"{what} is read by Flux, and flux is not on PATH")

    def number(name: str, least: int = 1) -> int | None:
        return values.integer(_RESOURCES[name][0], given[name], least) if name in given else None

    for name in given:
        if name not in _NEED_NO_FLUX:
            raise needs_flux(f"--{name}")
    spec = jobspecs.build(
        number("nodes"), number("ntasks"), number("cores-per-task") or 1,
        number("gpus-per-task", 0) or 0, "exclusive" in given,
    )  # fmt: skip
    system = spec["attributes"]["system"]
    if "queue" in given:
        system["queue"] = given["queue"]
    for term in given.get("requires", ()):
        if not (match := _PLAIN_TERM.fullmatch(term)):
            raise needs_flux("--requires with more than one term")
        operator = _OPERATORS.get(match[1], match[1])
        require(system, {operator: match[2].split(",") if operator == "properties" else [match[2]]})
    for setting in given.get("setattr", ()):
        key, equals, value = setting.removeprefix("system.").partition("=")
        if not key.startswith("topo."):
            raise needs_flux(f"-S {key}")
        system.setdefault("topo", {})[key.removeprefix("topo.")] = value if equals else True
    return spec
