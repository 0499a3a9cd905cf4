"""flux topo network import: make topology.conf of ibnetdiscover's output or of topology.yaml."""

from __future__ import annotations

import argparse
import sys

from fluxsched_py.cli.text.output import Output
from fluxsched_py.files import documents
from fluxsched_py.network import cabling
from fluxsched_py.network.formats import ibnetdiscover, names, slurm_conf, slurm_yaml
from fluxsched_py.network.formats.lines import MAX_BYTES
from fluxsched_py.steps import finish
from rlite.errors import InputError, printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the options."""
    add = parser.add_argument
    add("file", help="what ibnetdiscover printed, with or without -p; topology.yaml; or -")
    add("--hosts", metavar="HOSTLIST", help="of ibnetdiscover's hosts, keep only these")
    add(
        "--topology", metavar="NAME", action="append", default=[],
        help="which of topology.yaml to take (default: the cluster's); twice for blocks and a tree",
    )  # fmt: skip


def run(args: argparse.Namespace, out: Output) -> None:
    """Print topology.conf, and notes on standard error."""
    document = documents.read(args.file, ibnetdiscover.MAX_BYTES)
    convert = _of_cables if ibnetdiscover.is_in(document.text) else _of_yaml
    lines, notes = convert(document, args)
    conf = "".join(f"{line}\n" for line in lines)
    finish(slurm_conf.read("the result", lambda _: conf.encode()))  # it has limits of its own
    if out.as_json:
        out.json({"conf": conf, "notes": notes})
        return
    print(conf, end="")
    for note in notes:
        print(f"flux-topo: {printable(note)}", file=sys.stderr)


def _of_cables(
    document: documents.Document, args: argparse.Namespace
) -> tuple[list[str], list[str]]:
    if args.topology:
        raise InputError("--topology goes with topology.yaml")
    wanted = None if args.hosts is None else set(names.Lists().expand(args.hosts))
    try:
        return cabling.conf(ibnetdiscover.read(document.text), wanted)
    except InputError as error:
        raise InputError(f"{document.path}: {error}") from None


def _of_yaml(document: documents.Document, args: argparse.Namespace) -> tuple[list[str], list[str]]:
    if "topology" not in document.text:
        raise InputError(f"{document.path}: neither ibnetdiscover's output nor topology.yaml")
    if args.hosts is not None:
        raise InputError("--hosts goes with ibnetdiscover's output")
    if len(document.data) > MAX_BYTES:
        raise InputError(f"{document.path}: larger than the limit of {MAX_BYTES >> 20} MiB")
    value = documents.value_of(document)
    try:
        return slurm_yaml.conf(value, args.topology)
    except InputError as error:
        raise InputError(f"{document.path}: {error}") from None
