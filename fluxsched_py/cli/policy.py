"""Site policy from a file, for the commands that need no broker."""

from __future__ import annotations

from typing import Any

from fluxsched_py import config
from fluxsched_py.sim import documents
from rlite.errors import InputError


def table_in(path: str | None) -> dict[str, Any]:
    """The checked `[sched-topo]` table of a Flux config file; empty with no file."""
    if path is None:
        return {}
    table = documents.toml_in(path).get(config.NAME)
    try:
        if table is None:
            raise InputError(f"it has no [{config.NAME}] table")
        config.parse(table)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return dict(table)
