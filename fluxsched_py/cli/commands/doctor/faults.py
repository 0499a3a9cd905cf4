"""Report drained devices, and the nodes that fail again and again."""

from __future__ import annotations

import shlex
from collections.abc import Iterator
from typing import Any

from fluxsched_py.cli.commands.doctor.finding import MAX_LISTED, Finding
from fluxsched_py.cli.instance import failures
from fluxsched_py.cli.text.output import job_name
from fluxsched_py.cli.text.times import clock
from fluxsched_py.engine import answers
from fluxsched_py.values import Json
from rlite import hostlist

_MAX_JOBS = 8


def drained(
    entries: list[dict[str, Any]], holders: list[answers.DeviceHolder]
) -> Iterator[Finding]:
    """Name the drained devices, and the jobs that still hold them."""
    alike: dict[tuple[str, str], list[str]] = {}
    for entry in entries:
        device = f"{entry['type']}:{entry['name']}"
        alike.setdefault((device, entry["reason"]), []).append(entry["host"])
    for (device, reason), names in list(alike.items())[:MAX_LISTED]:
        hosts = hostlist.compress(dict.fromkeys(names))
        message = f"{hosts}: {device} is drained" + (f": {reason}" if reason else "")
        held = [it for it in holders if f"{it['type']}:{it['name']}" == device]
        jobs = list(dict.fromkeys(job_name(it["id"]) for it in held if it["host"] in names))
        if jobs:
            more = " and more" if jobs[_MAX_JOBS:] else ""
            message += f"; still held by {', '.join(jobs[:_MAX_JOBS])}{more}"
        undrain = shlex.join(["flux", "topo", "undrain", hosts, device])
        yield Finding("drained", "warning", message, f"once it works, {undrain}")
    if len(alike) > MAX_LISTED:
        message = f"and {len(alike) - MAX_LISTED} more"
        yield Finding("drained", "warning", message, "`flux topo status` lists them all")


def offenders(record: Json) -> Iterator[Finding]:
    """Name the repeat offenders."""
    for it in record["worst"][:MAX_LISTED]:
        host, last = it["host"], it["last"]
        message = (
            f"{host} has failed {it['failures']} times in {record['days']} days, "
            f"last {clock(last['start'])}: {failures.described(last)}"
        )
        clear = shlex.join(["flux", "topo", "failures", "--clear", host])
        yield Finding("failures", "warning", message, f"once it is replaced, {clear}")
    if record["offenders"] > MAX_LISTED:
        message = f"and {record['offenders'] - MAX_LISTED} more"
        yield Finding("failures", "warning", message, "`flux topo failures` lists every failure")
