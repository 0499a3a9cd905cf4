"""flux topo status."""

from __future__ import annotations

import argparse
import time
from typing import Any

from fluxsched_py import values
from fluxsched_py.cli.live import Instance
from fluxsched_py.cli.output import Output, add_table_options

_SHOWN = (
    "hosts",
    "nodes",
    "up",
    "idle",
    "cores",
    "gpus",
    "shares",
    "stranded",
    "unusable",
    "memory",
    "resources",
)
_FIELDS = (*_SHOWN, "ranks", "free_cores", "total_cores", "free_gpus", "total_gpus")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the options."""
    add_table_options(parser, _FIELDS)


def _row(group: dict[str, Any]) -> dict[str, Any]:
    def ratio(amount: dict[str, int]) -> str:
        return f"{amount['free']}/{amount['total']}" if amount["total"] else ""

    memory = [values.format_size(group["memory_mib"][key] << 20) for key in ("free", "total")]
    return {
        **group,
        **{
            f"{part}_{kind}": group[kind][part]
            for part in ("free", "total")
            for kind in ("cores", "gpus")
        },
        "cores": ratio(group["cores"]),
        "gpus": ratio(group["gpus"]),
        "shares": group["free_gpu_shares"] or None,
        "stranded": group["stranded_gpus"],
        "unusable": group.get("unusable_gpus") if group["gpus"]["total"] else None,
        "memory": "/".join(memory) if group["memory_mib"]["total"] else "",
        "resources": " ".join(f"{kind}={ratio(n)}" for kind, n in group["resources"].items()),
    }


def run(_: argparse.Namespace, out: Output) -> None:
    """Print what is free, as free/total."""
    with Instance() as instance:
        status = instance.scheduler("status")
    if out.as_json:
        out.json(status)
        return
    out.listing([_row(group) for group in status["groups"]], _FIELDS if out.format else _SHOWN)
    if status["pools"] and out.chatty:
        rows = [{"pool": kind, **amount} for kind, amount in status["pools"].items()]
        out.table(rows, ("pool", "free", "total"), "Pools")
    if status["drained"] and out.chatty:
        rows = [
            {
                **e,
                "device": f"{e['type']}:{e['name']}",
                "since": time.strftime("%b %d %H:%M", time.localtime(e["time"])),
            }
            for e in status["drained"]
        ]
        out.table(rows, ("host", "rank", "device", "since", "reason"), "Drained devices")
