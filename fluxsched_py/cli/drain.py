"""flux topo drain and undrain."""

from __future__ import annotations

import argparse

from fluxsched_py.cli.live import Instance
from fluxsched_py.cli.output import Output


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the options."""
    parser.add_argument("target", metavar="HOSTS", help="a hostlist, or an idset of ranks")
    parser.add_argument(
        "device",
        metavar="DEVICE",
        help="gpu:IDSET, a GPU's PCI address or UUID, or TYPE:NAME of a site's item",
    )
    if not parser.prog.endswith("undrain"):
        parser.add_argument("reason", nargs="*", metavar="REASON", help="shown by flux topo status")


def run(args: argparse.Namespace, out: Output) -> None:
    """A job that holds the device keeps it until it ends."""
    request = {"target": args.target, "device": args.device, "drain": args.command == "drain"}
    with Instance() as instance:
        instance.scheduler("drain", {**request, "reason": " ".join(getattr(args, "reason", ()))})
        if out.as_json:
            out.json({"drained": instance.scheduler("status")["drained"]})
