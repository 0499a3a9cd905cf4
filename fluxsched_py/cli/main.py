"""Parse the command line, and turn errors into one line."""

from __future__ import annotations

import argparse
import importlib
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from fluxsched_py import __version__
from fluxsched_py.cli.text.output import Output
from rlite.errors import InputError, printable

# By name: its module, and what it does.
COMMANDS = {
    "show": ("show", "draw nodes: their NUMA nodes, GPUs, NICs and who holds what"),
    "status": ("status", "what is free, by type of node, queue, switch or node; draws the cluster"),
    "plan": ("plan.command", "what runs and what is reserved over the coming hours"),
    "quota": ("quota", "each group's quota of GPUs, what it uses and borrows, and who waits"),
    "metrics": ("metrics.command", "figures for Prometheus, once or served over HTTP"),
    "network": ("network.command", "the tree of switches and blocks, with what is free in each"),
    "network import": ("network.importing", "make topology.conf of ibnetdiscover or topology.yaml"),
    "network reload": (
        "network.reloading",
        "read the network's files again, and say if one is bad",
    ),
    "drain": ("drain", "take devices out of service"),
    "undrain": ("drain", "put drained devices back"),
    "failures": ("failures", "list the failures of nodes, or clear the record of replaced ones"),
    "reserve": ("reserve", "set nodes aside for some users or for maintenance, or list that"),
    "unreserve": ("unreserve", "remove a reservation"),
    "job": ("job", "where a job's tasks are, and how good that is"),
    "why": ("why", "why a job waits, who is in its way and when it should start"),
    "explain": ("explain", "a dry run: where a job would go, and what came second"),
    "export": ("export.command", "save this instance and its past jobs as a workload"),
    "simulate": ("simulate.command", "replay a workload and compare policies"),
    "switch": ("switch.command", "change the scheduler of a running instance, and keep its jobs"),
    "doctor": ("doctor.command", "check the installation, the config and the topologies"),
    "demo": (
        "demo.command",
        "place a few jobs on built-in machines, or open a shell in a pretend cluster",
    ),
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """Exit with a printable message.

        It may repeat an argument, such as the name of someone else's file.
        """
        super().error(printable(message))


def top_parser() -> argparse.ArgumentParser:
    """The parser of what comes before a command's name."""
    parser = _Parser(prog="flux topo", description="See where jobs run, and manage sched-topo.")
    parser.add_argument(
        "-V", "--version", action="version", version=f"flux-topo {__version__}",
        help="print the version",
    )  # fmt: skip
    return parser


def declare(parser: argparse.ArgumentParser, name: str) -> None:
    """Give a parser the options of one command. This imports the command."""
    file, text = COMMANDS[name]
    parser.description = text[0].upper() + text[1:] + "."
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument(
        "--color", choices=("auto", "always", "never"), default="auto", metavar="WHEN",
        help="auto, always or never; alone, always",
    )  # fmt: skip
    module = importlib.import_module(f"fluxsched_py.cli.commands.{file}")
    module.add_arguments(parser)
    parser.set_defaults(run=module.run)


def _parser(words: Sequence[str]) -> argparse.ArgumentParser:
    parser = top_parser()
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, (_, text) in COMMANDS.items():
        command = commands.add_parser(name, help=text)
        if name in words[:1]:
            declare(command, name)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run one subcommand, and return the exit status."""
    words = [
        "--color=always" if w == "--color" else w for w in (sys.argv[1:] if argv is None else argv)
    ]
    for at, word in enumerate(words[:-1]):
        if word == "--color=always" and words[at + 1] in ("auto", "always", "never"):
            words[at] = "--color"
    if " ".join(words[:2]) in COMMANDS:
        words[:2] = [" ".join(words[:2])]
    args = _parser(words).parse_args(words)
    try:
        status: int = args.run(args, Output(args)) or 0
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except InputError as error:
        print(f"flux-topo: {printable(error)}", file=sys.stderr)
        return 1
    except OSError as error:
        name = f"{error.filename}: " if error.filename else ""
        print(f"flux-topo: {printable(name + str(error.strerror or error))}", file=sys.stderr)
        return 1
    except MemoryError:
        print("flux-topo: out of memory", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return status
