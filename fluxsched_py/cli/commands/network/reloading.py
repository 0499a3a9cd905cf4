"""flux topo network reload: have the scheduler read the network's files again."""

from __future__ import annotations

import argparse

from fluxsched_py.cli.instance.live import Instance
from fluxsched_py.cli.text.output import Output


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare nothing, since the command has no options of its own."""


def run(_: argparse.Namespace, out: Output) -> None:
    """Return once the files are in use, or fail with what is wrong in them."""
    with Instance() as instance:
        instance.scheduler("network-reload")
    if out.as_json:
        out.json({})
