"""Warnings. They go to standard error, so that they are seen whatever the output is piped into."""

from __future__ import annotations

import sys
from collections.abc import Iterable

from fluxsched_py.cli.output import plain


def warn(warnings: Iterable[str]) -> None:
    """Print each on a line."""
    sys.stdout.flush()
    for warning in warnings:
        print(f"flux-topo: warning: {plain(warning)}", file=sys.stderr)
