"""Flux's own `policy.limits.job-size.max`, for the site and for each queue."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

UNLIMITED = 1 << 128


class JobSize(NamedTuple):
    """The size of a job, or a limit on it. The fields have the names of Flux's keys."""

    nnodes: int = UNLIMITED
    ncores: int = UNLIMITED
    ngpus: int = UNLIMITED


class Limits(NamedTuple):
    """The limits that hold for the jobs of one queue."""

    most: JobSize
    # False where Fluxion gave every job whole nodes: the site chose its limits with those left out.
    count_whole_nodes: bool


def maxima(tables: Mapping[str, Any]) -> dict[str, dict[str, int]]:
    """The fields of JobSize that a Flux config sets, for the site under "" and for each queue."""
    found = {"": _maximum(tables)}
    for queue, entry in table_at(tables, "queues").items():
        found[queue] = _maximum(entry)
    return {queue: fields for queue, fields in found.items() if fields}


def table_at(table: object, *path: str) -> dict[str, Any]:
    """The table under some keys of a config that Flux has checked; empty if there is none."""
    for key in path:
        table = table.get(key) if isinstance(table, dict) else None
    return table if isinstance(table, dict) else {}


def _maximum(table: object) -> dict[str, int]:
    """The limits on a job's size that one table sets.

    With -1, a queue lifts the limit of the site.
    """
    given = table_at(table, "policy", "limits", "job-size", "max")
    return {
        key: UNLIMITED if given[key] < 0 else given[key]
        for key in JobSize._fields
        if isinstance(given.get(key), int)
    }
