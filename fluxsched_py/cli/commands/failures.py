"""flux topo failures: list the nodes' record of failures, or clear it for replaced nodes."""

from __future__ import annotations

import argparse

from fluxsched_py.cli.instance import failures
from fluxsched_py.cli.instance.failures import Failure
from fluxsched_py.cli.instance.live import Instance
from fluxsched_py.cli.text.output import Output, add_table_options
from fluxsched_py.cli.text.times import clock, span
from fluxsched_py.values import Json
from rlite.errors import InputError

_SHOWN = ("host", "failed", "out_for", "cause", "reason")
_FIELDS = (*_SHOWN, "rank", "start", "end")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the options."""
    parser.add_argument(
        "target", nargs="?", metavar="HOSTS", help="only these: a hostlist, or an idset of ranks"
    )
    parser.add_argument(
        "--clear", action="store_true", help="forget the failures of HOSTS, as when they are new"
    )
    add_table_options(parser, _FIELDS)


def run(args: argparse.Namespace, out: Output) -> None:
    """Print the failures, oldest first, or clear them."""
    if args.clear and args.target is None:
        raise InputError("--clear needs the hosts whose record it is to clear")
    with Instance() as instance:
        if args.clear:
            instance.scheduler("clear-failures", {"target": args.target})
        found = failures.listed(instance, args.target)
    if out.as_json:
        out.json({"failures": [failure._asdict() for failure in found]})
    elif not args.clear:
        out.listing([_row(failure) for failure in found], _FIELDS if out.format else _SHOWN)


def _row(failure: Failure) -> Json:
    out_for = "still" if failure.end is None else span(failure.end - failure.start)
    return {**failure._asdict(), "failed": clock(failure.start), "out_for": out_for}
