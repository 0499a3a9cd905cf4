"""flux topo unreserve."""

from __future__ import annotations

import argparse

from fluxsched_py.cli import reserve
from fluxsched_py.cli.live import Instance
from fluxsched_py.cli.output import Output


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the options."""
    parser.add_argument("name", metavar="NAME", help="as flux topo reserve --list shows it")
    parser.add_argument("--force", action="store_true", help="even if jobs wait for it; they fail")


def run(args: argparse.Namespace, out: Output) -> None:
    """Jobs that run inside it go on."""
    with Instance() as instance:
        instance.scheduler("unreserve", {"name": args.name, "force": args.force})
        if out.as_json:
            out.json({"reservations": reserve.listed(instance)})
