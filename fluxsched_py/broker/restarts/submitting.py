"""What our CLI plugin does for a restartable job, and for a job that depends on one."""

from __future__ import annotations

import array
import contextlib
import fcntl
import json
import os
import termios

import flux
from flux.job import JobID

from fluxsched_py import options
from fluxsched_py.broker.restarts.run_record import MARK
from fluxsched_py.values import Json
from rlite import jobspec
from rlite.errors import InputError


def check(command: str, system: Json) -> None:
    """Refuse a restartable job that could not come back, given its `attributes.system`."""
    shell = system.get("shell", {}).get("options", {})
    pty = shell.get("pty")
    if command == "alloc" or (isinstance(pty, dict) and pty.get("interactive")):
        raise InputError("topo.restart cannot bring back an interactive job; use flux batch")
    if command == "run" and "input" not in shell and _has_piped_input():
        raise InputError("topo.restart cannot send piped input again; use --input=FILE")


def _has_piped_input() -> bool:
    """Whether there is something to read. Scripts often have an empty pipe for their input."""
    waiting = array.array("i", [0])
    with contextlib.suppress(OSError):
        fcntl.ioctl(0, termios.FIONREAD, waiting)
    return waiting[0] > 0 and not os.isatty(0)


def follow_last_runs(dependencies: list[Json]) -> None:
    """Leave it to the scheduler to judge each `afterok` on a restartable job."""
    with contextlib.suppress(OSError):  # a dry run needs no instance
        handle = flux.Flux()
        for entry in dependencies:
            if entry.get("scheme") == "afterok" and _is_restartable(handle, entry.get("value")):
                entry.update({"scheme": "afterany", MARK: "afterok"})


def _is_restartable(handle: flux.Flux, name: object) -> bool:
    """Whether a job asked for restarts. Flux will say what is wrong with one that is not found."""
    try:
        request = {"id": JobID(name), "keys": ["jobspec"], "flags": 0}
        found = json.loads(handle.rpc("job-info.lookup", request).get()["jobspec"])
        return bool(options.parse(jobspec.system_attributes(found).get("topo")).restart)
    except (OSError, ValueError):
        return False
