"""flux topo network: show the tree of switches and blocks."""

from __future__ import annotations

import argparse
from typing import Any

from fluxsched_py import config
from fluxsched_py.cli.drawing import network as network_drawing
from fluxsched_py.cli.inputs import site
from fluxsched_py.cli.instance import domains
from fluxsched_py.cli.instance.domains import Domain
from fluxsched_py.cli.instance.live import Instance, Unreachable
from fluxsched_py.cli.text.output import Output, add_table_options
from fluxsched_py.sim import network_files
from rlite import hostlist
from rlite.errors import InputError, unknown

_SHOWN = ("domain", "level", "nodes", "up", "idle", "cores", "gpus", "hosts")
_FIELDS = (*_SHOWN, "name", "path", "free_cores", "total_cores", "free_gpus", "total_gpus")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the options."""
    add = parser.add_argument
    add("files", nargs="*", metavar="FILE", help="show these topology.conf files, not the instance")
    add("--config", metavar="FILE", help="show the network files that this TOML file names")
    add("--level", metavar="LEVEL", help="go no lower than this level")
    add("--svg", metavar="FILE", help="also draw it into an SVG file")
    add_table_options(parser, _FIELDS)
    parser.epilog = "See also `flux topo network import` and `flux topo network reload`."


def run(args: argparse.Namespace, out: Output) -> None:
    """Print the tree, with what is free in each domain as free/total."""
    status = _of_files(args) if args.files or args.config else _of_instance()
    levels = status["levels"]
    if not levels and (args.svg or not out.as_json):
        hint = "no network is described; name a file in [[sched-topo.network]]"
        raise InputError(status["error"] or "; ".join(status["notes"]) or hint)
    if args.level:
        if args.level not in levels:
            raise InputError(unknown("level", args.level, levels))
        levels = levels[: levels.index(args.level) + 1]
    whole = domains.tree(levels, status["groups"])
    if args.svg:
        with open(args.svg, "w", encoding="utf-8") as stream:
            stream.write(network_drawing.draw(whole))
    if out.as_json:
        out.json(status)
        return
    rows = [_row(depth, domain) for depth, domain in whole.below()]
    out.listing(rows, _FIELDS if out.format else _SHOWN)
    if out.chatty:
        for note in status["notes"]:
            out.line("note", note)
        if status["error"]:
            out.line("refused", status["error"], "red")


def _of_instance() -> dict[str, Any]:
    try:
        with Instance() as instance:
            return dict(instance.scheduler("network"))
    except Unreachable as error:
        raise InputError(f"{error}; or give a topology.conf") from None


def _of_files(args: argparse.Namespace) -> dict[str, Any]:
    found = network_files.read([*config.parse(site.table_in(args.config)).network, *args.files])
    levels, members, notes = found.domains()
    return {
        "levels": list(levels),
        "groups": [
            {"path": list(path), "hosts": hostlist.compress(hosts), "nodes": len(hosts)}
            for path, hosts in members.items()
        ],
        "notes": notes,
        "error": "",
    }


def _row(depth: int, domain: Domain) -> dict[str, Any]:
    return {
        "domain": "  " * depth + domain.name,
        "name": domain.name,
        "path": "/".join(domain.path),
        "level": domain.level,
        "hosts": "" if domain.children else domain.hosts,
        **{key: domain.count(key) for key in ("nodes", "up", "idle")},
        **{kind: domain.ratio(kind) for kind in ("cores", "gpus")},
        **{
            f"{part}_{kind}": domain.amount(kind, part)
            for part in ("free", "total")
            for kind in ("cores", "gpus")
        },
    }
