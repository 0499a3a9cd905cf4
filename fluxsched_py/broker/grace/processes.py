"""Find the processes of an instance's script, from Linux's /proc."""

from __future__ import annotations

import os
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

_FLUX_COMMANDS = ("flux", "flux-job", "flux-broker", "flux-start")
# The last is ours, and keeps `flux run` attached to a job that is restarted.
_FLUX_FOLDERS = (("flux", "cmd"), ("libexec", "flux"), ("fluxsched", "attach"))


class Process(NamedTuple):
    """One process that has not exited."""

    pid: int
    parent: int
    group: int


def of_script(broker: int, started_for_others: Collection[int]) -> list[int]:
    """List what a broker's initial program runs, in the background too, but for Flux's commands.

    Those stand for jobs, which get their own signal, and must go on to pass their output along.
    `started_for_others` are the broker's children that are not known to be the script, such as a
    prolog. Of those, only the script shares the broker's process group.
    """
    listed = filter(None, (find(int(name)) for name in os.listdir("/proc") if name.isdigit()))
    processes = {process.pid: process for process in listed}
    children: dict[int, list[int]] = {}
    for pid, parent, group in processes.values():
        is_orphan = group == broker != pid and processes.get(parent, (0, 0, 0))[2] != broker
        children.setdefault(broker if is_orphan else parent, []).append(pid)
    found, unvisited = [], list(children.get(broker, ()))
    while unvisited:
        pid = unvisited.pop()
        is_apart = pid in started_for_others and processes[pid].group != broker
        if not (is_apart or _is_flux(pid)):
            found.append(pid)
            unvisited += children.get(pid, ())
    return found


def find(pid: int) -> Process | None:
    """Return the process that has an id, or None if it has exited."""
    try:
        state, parent, group = (
            Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[:3]
        )
    except (OSError, ValueError):
        return None
    return None if state == b"Z" else Process(pid, int(parent), int(group))


def _is_flux(pid: int) -> bool:
    """Whether a process is a command or module of Flux, most of which are in its libexec/flux."""
    try:
        program = os.readlink(f"/proc/{pid}/exe")
        words = os.fsdecode(Path(f"/proc/{pid}/cmdline").read_bytes()).split("\0")
    except OSError:
        return False
    paths = map(Path, [program, *words[1:3]] if "python" in program else [program])
    return Path(program).name in _FLUX_COMMANDS or any(
        path.parent.parts[-2:] in _FLUX_FOLDERS for path in paths
    )
