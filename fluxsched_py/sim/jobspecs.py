"""Jobspecs as `flux run` would make them."""

from __future__ import annotations

from typing import Any

from rlite.errors import InputError


def build(
    nodes: int | None = None,
    tasks: int | None = None,
    cores: int = 1,
    gpus: int = 0,
    exclusive: bool = False,
    duration: float = 0.0,
    topo: dict[str, Any] | None = None,
) -> dict[str, Any]:
    """Nodes with no task count are exclusive; uneven tasks round up on each node."""
    if exclusive and not nodes:
        raise InputError("exclusive needs a number of nodes")
    if nodes and tasks and tasks < nodes:
        raise InputError(f"{tasks} tasks are too few for {nodes} nodes")
    inside = [{"type": "core", "count": cores}]
    if gpus:
        inside.append({"type": "gpu", "count": gpus})
    slots = -(-(tasks or nodes or 1) // (nodes or 1))
    tree = {"type": "slot", "count": slots, "label": "task", "with": inside}
    if nodes:
        tree = {"type": "node", "count": nodes, "exclusive": exclusive or not tasks, "with": [tree]}
    system: dict[str, Any] = {"duration": duration, **({"topo": topo} if topo else {})}
    return {"version": 1, "resources": [tree], "attributes": {"system": system}}
