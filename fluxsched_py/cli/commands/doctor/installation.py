"""Check that Flux can run sched-topo, and finds its parts."""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterator
from pathlib import Path

from fluxsched_py.cli.commands.doctor.finding import Finding
from fluxsched_py.cli.instance import live
from fluxsched_py.cli.instance.live import Instance


def setting() -> str:
    """The setting that makes Flux find this installation, as a shell takes it."""
    name, value = live.setup_variable()
    return f"{name}={shlex.quote(value)}"


def check(instance: Instance) -> Iterator[Finding]:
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
        fix = f"export {variable}={folder}, or start Flux with {setting()}"
        if check == "shell plugin":
            path, fix = plugins or path, "flux topo switch sched-topo"
        if check == "module":
            fix = f"give the broker {setting()}; under systemd, in a drop-in for flux.service"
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
