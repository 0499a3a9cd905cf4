"""What a change of scheduler would harm."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from fluxsched_py.broker import aside
from fluxsched_py.cli.commands.switch import fluxion, queues
from fluxsched_py.cli.commands.switch.jobs import Holder, Jobs
from fluxsched_py.cli.commands.switch.modules import FLUXION, OURS
from fluxsched_py.cli.instance import reservations
from fluxsched_py.cli.instance.live import Instance
from rlite import jobspec
from rlite.errors import InputError
from rlite.words import shorten

# Every scheduler tracks these, or the cores that they stand for.
_EVERYWHERE = ("node", "slot", "core", "gpu", "numa", "numanode", "socket", "package")
# A job may fail without these.
_NEEDS_OURS = ("gres", "mem", "gpu-mem", "gpu-model", "gpu-share", "reservation", "start-within")
_NETWORK = {"switches": "0", "within": "any", "segment": "1"}  # the same, but for these values
_LONGEST_LIST = 200
_AMOUNTS = {"memory": "memory", "shares": "GPU shares"}  # keys of our record
_BEARS_ON_FIT = ("constraints", "duration", "queue", "topo")


class Obstacle(NamedTuple):
    """A reason not to switch."""

    text: str
    jobs: list[int]
    if_forced: str  # what happens to them under --force; empty if that does not help


class Refused(Exception):
    """The error that ends a switch which would do harm."""

    def __init__(self, obstacles: list[Obstacle]) -> None:
        self.obstacles = obstacles


def insist(obstacles: list[Obstacle], force: bool) -> None:
    """Refuse unless every obstacle can be, and is, overridden."""
    if any(not (force and obstacle.if_forced) for obstacle in obstacles):
        raise Refused(obstacles)


def foreseen(instance: Instance, jobs: Jobs, old: str, new: str) -> list[Obstacle]:
    """The obstacles among the jobs that can be found with no scheduler loaded."""
    found = []
    for kind, ids in _by_kind((h.id, _holds(h, old, new)) for h in jobs.holders if h.running):
        text = f"running jobs hold {kind}, which {new} cannot track"
        found.append(Obstacle(text, ids, "they run on, and others may be given the same"))
    for kind, ids in _by_kind(
        (job, _needs(asked, old, new)) for job, asked in jobs.pending.items()
    ):
        text = f"pending jobs ask for {kind}, which {new} does not honour"
        found.append(Obstacle(text, ids, "they may start without it"))
    if new == FLUXION and (ids := fluxion.without_queue(instance, *jobs)):
        found.append(Obstacle("fluxion would end jobs whose queue is not configured", ids, ""))
    return found


def forgotten(instance: Instance, old: str, new: str) -> list[Obstacle]:
    """The obstacles in what only sched-topo keeps: drained devices, reservations and quotas.

    sched-topo must still be loaded.
    """
    found = []
    if old == OURS and (drained := instance.scheduler("status")["drained"]):
        devices = ", ".join(f"{e['type']}:{e['name']} on {e['host']}" for e in drained)
        found.append(Obstacle(f"{new} cannot drain {devices}", [], "jobs may be given them"))
    if old == OURS and (names := _reservations(instance)):
        text = f"{new} cannot keep the reservations {shorten(', '.join(names), _LONGEST_LIST)}"
        found.append(Obstacle(text, [], "any job may be given their nodes"))
    if old == OURS and (names := _quotas(instance)):
        text = f"{new} cannot keep the quotas {shorten(', '.join(names), _LONGEST_LIST)}"
        found.append(Obstacle(text, [], "any group may take any number of GPUs"))
    return found


def _quotas(instance: Instance) -> list[str]:
    with contextlib.suppress(InputError):  # the module that is loaded may be too old to have any
        return [entry["name"] for entry in instance.scheduler("quotas")["quotas"]]
    return []


def _reservations(instance: Instance) -> list[str]:
    with contextlib.suppress(InputError):  # the module that is loaded may be too old to have any
        return [entry["name"] for entry in reservations.listed(instance)]
    return []


def unstoppable(instance: Instance, old: str) -> list[Obstacle]:
    """The pending jobs that no stop of a queue keeps from starting in the middle of the switch."""
    ids = queues.unstoppable(instance) if old else []
    text = "pending jobs are in a queue that is no longer configured"
    return [Obstacle(text, ids, "they are held")] if ids else []


def infeasible(instance: Instance, pending: dict[int, dict[str, Any]], new: str) -> list[Obstacle]:
    """The pending jobs that the new scheduler, which is loaded, would end on sight."""
    alike: dict[str, list[int]] = {}
    for job, asked in pending.items():
        system = jobspec.system_attributes(asked)
        request = [asked.get("version"), asked.get("resources"), *map(system.get, _BEARS_ON_FIT)]
        alike.setdefault(json.dumps(request), []).append(job)
    samples = [ids[0] for ids in alike.values()]
    if new == FLUXION:
        reasons = [fluxion.denial(instance, job, pending[job]) for job in samples]
    else:
        checks = [{"jobspec": pending[job]} for job in samples]
        reasons = [outcome.error for outcome in instance.calls("feasibility.check", checks)]
    refusals = ((job, {why}) for ids, why in zip(alike.values(), reasons) if why for job in ids)
    return [
        Obstacle(f"{new} would deny pending jobs: {reason}", ids, "they are held")
        for reason, ids in _by_kind(refusals)
    ]


def _by_kind(kinds_of_jobs: Iterable[tuple[int, set[str]]]) -> list[tuple[str, list[int]]]:
    found: dict[str, list[int]] = {}
    for job, kinds in kinds_of_jobs:
        for kind in kinds:
            found.setdefault(kind, []).append(job)
    return [(kind, sorted(ids)) for kind, ids in sorted(found.items())]


def _holds(holder: Holder, old: str, new: str) -> set[str]:
    """What the old scheduler granted a job, and the new one will not know of."""
    scheduling = holder.stored.get("scheduling", {})
    if old == FLUXION:
        # Fluxion can grant other types only if it writes its graph into R.
        asked = holder.jobspec.get("resources") if "graph" in scheduling else None
        return set(_other_types(asked))
    record = holder.stored.get(aside.KEY, scheduling).get("topo", {})
    # sched-simple copies the record of the enclosing job.
    if new == OURS or old not in (OURS, "") or record.get("job") != str(holder.id):
        return set()
    kinds = set(record.get("pools", ()))
    for held in (group.get("held", {}) for group in record.get("groups", ())):
        kinds.update(held.get("items", ()), held.get("counts", ()))
        kinds.update(name for key, name in _AMOUNTS.items() if key in held)
    if not _names_memory(holder.jobspec):
        kinds.discard("memory")  # it was only charged, by mem-per-core or mem-per-gpu
    return kinds


def _names_memory(asked: dict[str, Any]) -> bool:
    topo = jobspec.system_attributes(asked).get("topo")
    in_options = isinstance(topo, dict) and "mem" in topo
    return in_options or "memory" in _other_types(asked.get("resources"))


def _needs(asked: dict[str, Any], old: str, new: str) -> set[str]:
    """What the old scheduler would have granted a pending job, and the new one would not."""
    if new == OURS or old not in (OURS, FLUXION, ""):
        return set()
    topo = jobspec.system_attributes(asked).get("topo") if old != FLUXION else None
    topo = topo if isinstance(topo, dict) else {}
    keys = [key for key in _NEEDS_OURS if key in topo]
    keys += [key for key, off in _NETWORK.items() if str(topo.get(key, off)).lower() != off]
    return {f"topo.{key}" for key in keys} | set(_other_types(asked.get("resources")))


def _other_types(tree: object) -> Iterator[str]:
    """The leaves of a jobspec's resources that are not cores or GPUs."""
    if not isinstance(tree, list):
        return
    for vertex in tree:
        if isinstance(vertex, dict) and vertex.get("with"):
            yield from _other_types(vertex["with"])
        elif isinstance(vertex, dict) and vertex.get("type") not in _EVERYWHERE:
            yield str(vertex.get("type"))
