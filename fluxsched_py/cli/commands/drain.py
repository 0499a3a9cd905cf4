"""flux topo drain and undrain: take devices out of service, and put them back."""

from __future__ import annotations

import argparse

from fluxsched_py.cli.instance.live import Instance
from fluxsched_py.cli.text.output import SCREENFUL, Output, job_name, user_name
from fluxsched_py.engine import answers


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
    """Drain or undrain a device. A job that holds the device keeps it until it ends."""
    request = {"target": args.target, "device": args.device, "drain": args.command == "drain"}
    with Instance() as instance:
        reason = " ".join(getattr(args, "reason", ()))
        answer = instance.scheduler("drain", {**request, "reason": reason})
        holders: list[answers.DeviceHolder] = answer["holders"]
        if out.as_json:
            out.json({"drained": instance.scheduler("status")["drained"], "holders": holders})
            return
    for job in holders[:SCREENFUL]:
        who = f"{job_name(job['id'])} of {user_name(job['user'])}"
        out.line("in use", f"{job['host']}: {who} holds {job['type']}:{job['name']} until it ends")
    if len(holders) > SCREENFUL:
        out.line("", f"and more; --json lists {len(holders)}")
