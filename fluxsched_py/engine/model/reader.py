"""Read a jobspec into an ask and a duration."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from fluxsched_py import options, values
from fluxsched_py.config import JobSize
from fluxsched_py.engine.model.memo import Memo, size_of
from fluxsched_py.engine.model.request import Ask
from rlite import constraint, count, jobspec
from rlite.errors import InputError

MAX_QUEUE_NAME = 1024
_MEMO_BYTES = 8 << 20


class JobspecReader:
    """Reads jobspecs, once for each distinct one."""

    def __init__(self) -> None:
        self._asks: Memo[str, Ask] = Memo(_MEMO_BYTES)

    def read(self, spec: Any) -> tuple[Ask, float]:
        """The ask and the duration of a jobspec. Raises `InputError` if it is not valid."""
        system = jobspec.system_attributes(spec)
        shell = _table(_table(system.get("shell")).get("options"))
        resources, topo = spec.get("resources"), system.get("topo")
        constraints, queue = system.get("constraints"), system.get("queue")
        per_resource = _table(shell.get("per-resource"))
        binds_gpus = shell.get("gpu-affinity") == "per-task"
        instance = "batch" in system or _starts_flux(spec.get("tasks"))
        after, duration = system.get("preemptible-after"), jobspec.duration(spec)
        flags = (binds_gpus, instance, "initrc" in shell, not duration)
        try:
            key = repr((resources, topo, constraints, queue, per_resource, flags, after))
        except RecursionError:
            raise InputError("jobspec is nested too deep") from None
        ask = self._asks.get(key)
        if ask is None:
            ask = Ask(
                jobspec.resources(resources),
                options.parse(topo),
                constraint.parse(constraints),
                _queue(queue),
                _tasks(per_resource),
                per_resource.get("type") == "core",
                binds_gpus,
                instance,
                _preemptible_after(after),
            )
            options.check_initrc(ask.options, shell)
            ask = _as_flux_sees_it(ask, resources)
            if ask.options.reservation and not duration:
                ask = ask._replace(open_ended=True)
            self._asks.put(key, ask, size_of(key))
        if ask.options.min_time:
            options.check_min_time(ask.options, duration)
        return ask, duration


def _as_flux_sees_it(ask: Ask, resources: list[Any]) -> Ask:
    """Add the job's size as Flux counts it to an ask.

    Flux counts the last entry of each type, and multiplies only nodes by what is around them.
    """
    last, whole = {"node": 0, "slot": 1, "core": 1, "gpu": 0}, False
    for entry, own, in_all in _entries(resources, 1):
        last[entry["type"]] = in_all if entry["type"] == "node" else own
        whole = whole or (entry["type"] == "node" and bool(entry.get("exclusive")))
    slots = last["slot"] * (last["node"] or 1)
    counted = JobSize(last["node"], slots * last["core"], slots * last["gpu"])
    return ask._replace(counted=counted, names_whole_nodes=whole)


def _entries(tree: list[Any], around: int) -> Iterator[tuple[dict[str, Any], int, int]]:
    """Each entry of a valid resource tree, with its own count and its count in the whole job."""
    for entry in tree:
        own = count.parse(entry.get("count", 1), entry["type"]).least
        yield entry, own, around * own
        yield from _entries(entry.get("with", []), around * own)


def _table(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _queue(value: object) -> str:
    name = str(value or "")
    if len(name) > MAX_QUEUE_NAME:
        raise InputError(f"the queue's name is longer than {MAX_QUEUE_NAME} characters")
    return name


def _preemptible_after(value: object) -> float | None:
    """Read `preemptible-after`: seconds as in RFC 14, or the text that `-S` makes of `10m`."""
    if isinstance(value, float) and value >= 0:
        return value
    return None if value is None else values.duration("preemptible-after", value)


def _tasks(per_resource: dict[str, Any]) -> int:
    if per_resource.get("type") == "core":
        return 0
    number = per_resource.get("count", 1) if per_resource else 0
    return number if isinstance(number, int) and number > 0 else 0


def _starts_flux(tasks: object) -> bool:
    command = _table(tasks[0]).get("command") if isinstance(tasks, list) and tasks else None
    return (
        isinstance(command, list)
        and command[1:2] in (["broker"], ["start"])
        and str(command[0]).rpartition("/")[2] == "flux"
    )
