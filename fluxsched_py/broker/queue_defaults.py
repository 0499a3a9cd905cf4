"""The defaults that Flux's own config gives to the jobs of each queue."""

from __future__ import annotations

from typing import Any

from fluxsched_py import values


def of_queue(table: dict[str, Any], name: str) -> dict[str, Any]:
    """Return the system attributes that a queue fills in; with no name, the instance's."""
    queues = table.get("queues", {})
    queue = queues.get(name, {})
    return {**_own(table), **_own(queues.get(queue.get("parent"), {})), **_own(queue)}


def time_limit(table: dict[str, Any], name: str) -> float:
    """Return the time limit that a queue gives a job with none. As in a jobspec, 0 is none."""
    return values.duration("the default limit", of_queue(table, name).get("duration", 0))


def _own(table: dict[str, Any]) -> dict[str, Any]:
    return dict(table.get("policy", {}).get("jobspec", {}).get("defaults", {}).get("system", {}))
