"""Site policy from a file, for the commands that need no broker."""

from __future__ import annotations

from typing import Any

from fluxsched_py import config
from fluxsched_py.files import documents
from rlite.errors import InputError


def tables_in(path: str | None) -> dict[str, Any]:
    """All the tables of a Flux config file; none with no file.

    Ours is checked, and has what Fluxion's tables say where it is silent.
    """
    if path is None:
        return {}
    tables = documents.toml_in(path)
    try:
        ours = config.table_of(tables)
        if config.NAME not in tables and not ours:
            raise InputError(f"it has no [{config.NAME}] table")
        config.parse(ours)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return {**tables, config.NAME: ours}


def table_in(path: str | None) -> dict[str, Any]:
    """The checked `[sched-topo]` table of a Flux config file; empty with no file."""
    return dict(tables_in(path).get(config.NAME, {}))
