"""The broker modules that make up a scheduler: find, load and unload them."""

from __future__ import annotations

import contextlib
import json
import os
import re
import subprocess
from collections.abc import Iterator
from typing import NamedTuple

from fluxsched_py.cli.commands.switch.fluxion import FEASIBILITY
from fluxsched_py.cli.instance import fluxion_settings, live
from fluxsched_py.cli.instance.live import Instance
from fluxsched_py.config.fluxion import KEPT_OPTIONS, QMANAGER, RESOURCE
from rlite.errors import InputError

OURS, FLUXION, SIMPLE = "sched-topo", "fluxion", "sched-simple"
# Each scheduler's modules, in the order in which they load.
SCHEDULERS = {OURS: (OURS,), FLUXION: (RESOURCE, FEASIBILITY, QMANAGER), SIMPLE: (SIMPLE,)}

_SEARCH_PATH = "FLUX_MODULE_PATH"
_NO_PANIC = "broker.module-nopanic"
_LOGGED_ERROR = re.compile(r"\S+ (\S+)\.(?:err|crit)\[0\]: (.*)")
_MAX_LOGGED = 3


class Module(NamedTuple):
    """A broker module, with all that is needed to load it."""

    name: str
    path: str
    options: list[str]


class Scheduler(NamedTuple):
    """A scheduler and its modules.

    The name is empty if no module provides `sched`, though a part of Fluxion may still be loaded.
    """

    name: str
    modules: list[Module]


def running(instance: Instance) -> Scheduler:
    """The scheduler that is loaded, whichever that is."""
    name, modules = "", []
    for entry in instance.call("module.list")["mods"]:
        if "sched" in entry["services"]:
            name = FLUXION if entry["name"] == QMANAGER else entry["name"]
        if entry["name"] == RESOURCE or {"sched", "feasibility"} & {*entry["services"]}:
            modules.append(Module(entry["name"], entry["path"], _in_use(instance, entry["name"])))
    return Scheduler(name, sorted(modules, key=lambda m: (m.name != RESOURCE, m.name == QMANAGER)))


def installed(instance: Instance, name: str) -> Scheduler:
    """A scheduler's files, with the options of the config or else those that it last had."""
    here = [os.environ.get(_SEARCH_PATH + suffix, "") for suffix in ("_PREPEND", "")]
    paths = [instance.getenv(_SEARCH_PATH), *here]
    folders = [*filter(None, ":".join(paths).split(":")), str(live.prefix() / "lib/flux/modules")]
    modules = []
    for module in SCHEDULERS[name]:
        files = (os.path.join(f, module + suffix) for f in folders for suffix in (".so", ".py"))
        path = next(filter(os.path.isfile, files), None)
        if not path:
            raise InputError(
                f"{name} is not installed: there is no {module} on {_SEARCH_PATH};"
                f" name its folder in {_SEARCH_PATH}_PREPEND"
            )
        modules.append(Module(module, os.path.abspath(path), _configured_or_last(instance, module)))
    return Scheduler(name, modules)


def load(instance: Instance, module: Module) -> None:
    """Load a module, and wait until it serves. Most report running long before they do."""
    earlier = set(_log())
    request = {"path": module.path, "name": module.name, "args": module.options}
    try:
        instance.call("module.load", request)
        instance.call(f"{module.name}.ping")
    except OSError as error:
        lines = [_LOGGED_ERROR.match(line) for line in _log() if line not in earlier]
        logged = [line[2] for line in lines if line and line[1] == module.name][:_MAX_LOGGED]
        reason = "; ".join(logged) or error.strerror
        raise InputError(f"{module.name} did not load: {reason}") from None


def unload(instance: Instance, scheduler: Scheduler) -> None:
    """Remove whichever of a scheduler's modules are loaded."""
    for module in reversed(scheduler.modules):
        with contextlib.suppress(FileNotFoundError):
            instance.call("module.remove", {"name": module.name})


def keep_options(instance: Instance, scheduler: Scheduler) -> None:
    """Save the options of a scheduler's modules: for a switch back, and Fluxion's for sched-topo.

    Options last as long as the broker does, so they are kept in its environment.
    """
    kept = {
        **fluxion_settings.kept_options(instance),
        **{module.name: module.options for module in scheduler.modules},
    }
    instance.call("broker.setenv", {"env": {KEPT_OPTIONS: json.dumps(kept)}})


def add_to_search_path(instance: Instance, scheduler: Scheduler) -> None:
    """Let `flux module reload` find modules that were installed after the broker started."""
    folders = instance.getenv(_SEARCH_PATH).split(":")
    folders += [os.path.dirname(module.path) for module in scheduler.modules]
    instance.call("broker.setenv", {"env": {_SEARCH_PATH: ":".join(dict.fromkeys(folders))}})


@contextlib.contextmanager
def failure_spares_the_instance(instance: Instance) -> Iterator[None]:
    """Keep the instance up meanwhile if a module fails.

    Flux would shut it down if the module had already reported running.
    """
    before = instance.attribute(_NO_PANIC) or "0"
    instance.call("attr.set", {"name": _NO_PANIC, "value": "1"})
    try:
        yield
    finally:
        instance.call("attr.set", {"name": _NO_PANIC, "value": before})


def _in_use(instance: Instance, module: str) -> list[str]:
    """The options that a loaded module runs with.

    The broker does not tell them, so the module is asked if it can say.
    """
    if module in (RESOURCE, QMANAGER):
        return [f"{k}={v}" for k, v in fluxion_settings.load_options(instance, module).items()]
    if module == FEASIBILITY:  # it cannot say, and must load the same graph
        same = [option for option in _in_use(instance, RESOURCE) if option.startswith("load-")]
        return _configured_or_last(instance, module) or same
    if module == OURS:
        return list(instance.scheduler("status").get("options", ()))
    return _configured_or_last(instance, module)


def _configured_or_last(instance: Instance, module: str) -> list[str]:
    entry = instance.call("config.get").get("modules", {}).get(module, {})
    return list(entry.get("args", fluxion_settings.kept_options(instance).get(module, ())))


def _log() -> list[str]:
    done = subprocess.run(["flux", "dmesg"], capture_output=True, check=False)
    return done.stdout.decode(errors="replace").splitlines()
