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
    system: dict[str, Any] | None = None,
) -> dict[str, Any]:
    """Build a jobspec.

    Nodes with no task count are exclusive, and uneven tasks round up on each node. `system` has
    further system attributes, such as the queue.
    """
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
    system = {"duration": duration, **({"topo": topo} if topo else {}), **(system or {})}
    return {"version": 1, "resources": [tree], "attributes": {"system": system}}


def shape_of(nodes: int, cores: int, gpus: int, tasks: int = 0) -> dict[str, int]:
    """Arguments for `build`, from the totals that an accounting record has.

    Totals that do not divide among the nodes become tasks that may go anywhere. Rounding them
    up on each node would replay more GPUs than the job had.
    """
    if not tasks or tasks % nodes or cores % tasks or gpus % tasks:
        tasks = nodes
    if gpus % tasks or (cores % tasks and not gpus):
        tasks = gpus or cores
        return {"tasks": tasks, "cores": max(1, cores // tasks), "gpus": gpus // tasks}
    return {"nodes": nodes, "tasks": tasks, "cores": max(1, cores // tasks), "gpus": gpus // tasks}
