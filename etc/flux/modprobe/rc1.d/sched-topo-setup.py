"""Put this installation's module, plugins, command and help on Flux's search paths.

Every `flux start` runs this file, so it keeps to Python 3.6, as Flux does.
"""

import contextlib
import os
import runpy
import sys
from typing import Any

_PREFIX = os.path.abspath(os.path.join(os.path.dirname(os.path.realpath(__file__)), "../../../.."))
_PATHS = {
    "FLUX_MODULE_PATH": "lib/flux/modules",
    "FLUX_SHELL_RC_PATH": "etc/flux/shell/lua.d",
    "FLUX_CLI_PLUGINPATH": "etc/flux/cli/plugins",
    "FLUX_EXEC_PATH_PREPEND": "lib/flux/fluxsched/cmd",
    "FLUX_CMDHELP_PATTERN": "etc/flux/help.d/*.json",
}


def setup(context: Any) -> None:
    """Set up a broker. flux-modprobe calls this on every rank, before any module is loaded."""
    chosen = context.conf_get("modules.alternatives.sched")
    supported = runpy.run_path(os.path.join(_PREFIX, "lib/flux/fluxsched/supported.py"))
    obstacle = supported["obstacle"](context.attr_get("version"))
    if obstacle:
        if chosen == "sched-topo" and context.rank == 0:
            print(obstacle, file=sys.stderr)
        return
    if context.rank != 0:
        # A site's modules.feasibility.ranks would load it here too, and fail the broker's start.
        context.modprobe.disable("sched-topo")
    changes = {}
    for name, folder in _PATHS.items():
        present = [path for path in (context.getenv(name) or "").split(":") if path]
        if os.path.join(_PREFIX, folder) not in present:
            changes[name] = ":".join([*present, os.path.join(_PREFIX, folder)])
    pages, manpath = os.path.join(_PREFIX, "share/man"), context.getenv("MANPATH") or ""
    if os.path.isdir(pages) and pages not in manpath.split(":"):
        # The empty last entry stands for the system's own pages. Flux has dropped it by now.
        changes["MANPATH"] = f"{manpath}:{pages}:"
    if changes:
        context.setenv(changes)
    # The shell plugin marks the tasks of sched-topo's jobs, so that a child follows its parent.
    parent_runs_it = context.attr_get("jobid") and context.getenv("FLUX_TOPO_SET") is not None
    follows_parent = parent_runs_it and not chosen
    # Under any scheduler, the jobs inside one of ours need the plugin that keeps their grace time.
    if parent_runs_it or chosen == "sched-topo":
        hook = runpy.run_path(os.path.join(_PREFIX, "lib/flux/fluxsched/hook.py"))
        # The module tries again, and says why the rank gets no jobs if that fails too.
        with contextlib.suppress(OSError):
            hook["install"](context.handle, hook["files_of"](_PREFIX))
    if follows_parent:
        context.set_alternative("sched", "sched-topo")
        # Where Fluxion is the default, this part of it is on the list to load already.
        with contextlib.suppress(ValueError):
            context.modprobe.disable("sched-fluxion-resource")
