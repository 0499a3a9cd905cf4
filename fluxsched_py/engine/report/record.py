"""A job's R: written from a start, and read back after a reload or by a nested instance.

Our part is `scheduling.topo`; etc/fluxsched/topo-record.schema.json describes it.
"""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple

from fluxsched_py import values
from fluxsched_py.engine.decisions import Start
from fluxsched_py.engine.model import cost
from fluxsched_py.engine.model.allocation import NodeAllocation, Slot
from fluxsched_py.engine.model.load import (
    COUNT,
    ITEM,
    MEMORY,
    NO_EXTRAS,
    SHARE,
    Extras,
    Key,
    Load,
    extras_of,
)
from fluxsched_py.engine.model.node_loads import Holding
from fluxsched_py.engine.model.node_type import Item, NodeType
from fluxsched_py.engine.model.ranks import RankSet, runs_at
from fluxsched_py.engine.model.site import Machine, NodeInheritance
from fluxsched_py.engine.report import shell, shortfall
from fluxsched_py.engine.report.network import place_in_network
from fluxsched_py.engine.situation import Situation
from fluxsched_py.engine.state.inventory import InstanceInheritance
from fluxsched_py.engine.state.ledger import RunningJob, RunTerms
from fluxsched_py.steps import Steps
from fluxsched_py.topology import codec
from rlite import hostlist, idset, rset
from rlite.errors import InputError
from rlite.rset import ResourceSet

KEY = "topo"
VERSION = 1
_USUAL_EXIT_TIMEOUT = 30.0  # seconds; the default of the job shell's `exit-timeout`

_REMEMBERED = 2048
_children = functools.lru_cache(maxsize=_REMEMBERED)(rset.children)

Runs = list[tuple[int, int]]


class Encoded(NamedTuple):
    """The two parts of a job's R that we write: `execution`, and our record."""

    execution: dict[str, Any]
    record: dict[str, Any]


def encode(situation: Situation, start: Start) -> Steps[Encoded]:
    """Write the R of a job that starts.

    Drivers give this function to the engine as its `encode`.
    """
    cluster, meter = situation.cluster, situation.meter
    known = cluster.inventory
    by_allocation: dict[NodeAllocation, Runs] = {}
    for part in start.placement.parts:
        by_allocation.setdefault(part.allocation, []).extend(runs_at(part.block, part.positions))
    by_ids: dict[tuple[int, int], Runs] = {}
    groups, r_lite = [], []
    for allocation, runs in sorted(by_allocation.items(), key=lambda entry: min(entry[1])):
        by_ids.setdefault((allocation.grant.cores, allocation.grant.gpus), []).extend(runs)
        group = {"ranks": idset.encode_joined(runs), **describe(allocation)}
        if start.ask.instance:
            group["machine"] = _machine(allocation)
        elif start.ask.options.omp:
            group["places"] = shell.places(allocation)
            meter.spend(3 * len(group["places"]))
        if start.ask.options.torch and not start.ask.instance and allocation.grant.gpus:
            group["gpu-distances"] = shell.gpu_distances(allocation)
        groups.append(group)
        if meter.spend(10 + 8 * len(allocation.slots) + (500 if start.ask.instance else 0)):
            yield
    for ids, runs in by_ids.items():
        text = groups[0]["ranks"] if len(by_ids) == 1 == len(groups) else idset.encode_joined(runs)
        r_lite.append({"rank": text, "children": _children(*ids)})
        if meter.spend(5 + len(runs)):
            yield
    everyone = sorted([run for runs in by_ids.values() for run in runs])
    hosts = [known.hosts[rank] for first, last in everyone for rank in range(first, last + 1)]
    execution = {
        "R_lite": r_lite,
        "nodelist": [hostlist.compress(hosts)] if len(hosts) > 1 else hosts,
        "nslots": start.placement.nslots,
        "starttime": start.time,
        "expiration": start.expiration,
    }
    if meter.spend(len(hosts)):
        yield
    if known.properties:
        ranks = (
            idset.decode(idset.encode_joined(everyone)) if len(hosts) > 1 else 1 << everyone[0][0]
        )
        properties = {
            name: idset.encode(held & ranks)
            for name, held in known.properties.items()
            if held & ranks and not name.startswith("+")
        }
        if properties:
            execution["properties"] = properties
    config, catalog = cluster.config, cluster.catalog
    optional = {
        "network": bool(cluster.fabric)
        and (yield from place_in_network(situation, start.placement, start.request)),
        "fewest-nodes": len(hosts) > 1
        and not start.request.nodes
        and shortfall.fewer_nodes(
            start.placement, (yield from situation.judge.verdict(start.ask, True))
        ),
        "pools": dict(start.placement.pools),
        "reservation": start.ask.options.reservation,
        "standby": start.standby,
        "quota": start.quota,
        "bank": start.bank,
        "chosen-quota": start.ask.options.quota,
        "borrowed": start.borrowed,
        "preempt-grace": _grace(situation, start),
        "inexact": not start.placement.exact,
        "bind": start.request.bind,
        "nic-env": list(config.nic_env or ()),
        "visible-devices": config.visible_devices,
        "contained": config.contained,
        "nested": known.enclosing.nested,
        "instance": start.ask.instance
        and {
            "types": sorted(catalog.on_nodes),
            "pools": sorted(catalog.pools),
            "bind": bool(config.defaults.bind),
        },
    }
    record = {"version": VERSION, "job": str(start.job), "groups": groups}
    if start.asked_limit:
        record["asked-limit"] = start.asked_limit if start.asked_limit < math.inf else 0
    if start.preemptible_after is not None:
        record["preemptible-after"] = start.preemptible_after
    return Encoded(execution, {**record, **{key: it for key, it in optional.items() if it}})


def _grace(situation: Situation, start: Start) -> float:
    """The grace time that the job shell must protect; 0 where its own timeout leaves enough."""
    grace = situation.cluster.config.preempt_grace
    may_be_ended = start.preemptible_after is not None or situation.calendar.preempts
    return grace if may_be_ended or grace > _USUAL_EXIT_TIMEOUT else 0


def describe(allocation: NodeAllocation) -> dict[str, Any]:
    """One node's allocation as JSON values."""
    if allocation.encoded is None:
        node_type, grant = allocation.node_type, allocation.grant
        terms = cost.describe(allocation.cost, allocation.shape)
        is_ideal = allocation.ideal == allocation.cost
        allocation.encoded = {
            "slots": [_slot(node_type, slot) for slot in allocation.slots],
            "cost": terms,
            "ideal": terms if is_ideal else cost.describe(allocation.ideal, allocation.shape),
        }
        if allocation.cost[cost.REACH] > allocation.ideal[cost.REACH]:
            allocation.encoded["far"] = shortfall.far_gpus(allocation)
        if allocation.shape.exclusive:
            allocation.encoded["cpus"] = idset.encode(node_type.graph.cpus(grant.cores))
        allocation.encoded.update(shell.beyond_slots(allocation))
        if grant.extras:
            allocation.encoded["held"] = describe_extras(grant.extras)
    return allocation.encoded


@functools.lru_cache(maxsize=_REMEMBERED)  # allocations differ far more often than their slots
def _slot(node_type: NodeType, slot: Slot) -> dict[str, Any]:
    graph, geometry = node_type.graph, node_type.geometry
    numa = sum([1 << n for n, d in zip(geometry.numa, geometry.cores) if d & slot.cores and n >= 0])
    found: dict[str, Any] = {"cores": idset.encode(slot.cores)}
    cpus = graph.cpus(slot.cores)
    if cpus:
        found["cpus"] = idset.encode(cpus)
    if numa:
        found["numa"] = idset.encode(numa)
    if slot.gpus:
        found["gpus"] = idset.encode(slot.gpus)
        found.update(node_type.runtime_names(slot.gpus))
    nic = node_type.nics_for(slot.cores, slot.gpus)
    if nic:
        found["nic"] = nic
    if slot.extras:
        found.update(describe_extras(slot.extras))
    return found


def describe_extras(extras: Extras) -> dict[str, Any]:
    """Items, counters, memory and shares as JSON values."""
    found: dict[str, dict[str, Any]] = {}
    for (kind, resource, name), amount in sorted(extras):
        if kind == ITEM:
            found.setdefault("items", {}).setdefault(resource, []).append(name)
        elif kind == COUNT:
            found.setdefault("counts", {})[resource] = amount
        elif kind == MEMORY:
            found.setdefault("memory", {})[name] = amount
        else:
            found.setdefault("shares", {})[name] = amount
    return found


def _read_extras(held: dict[str, Any]) -> Extras:
    amounts: dict[Key, int] = {}
    for resource, names in held.get("items", {}).items():
        amounts.update({Key(ITEM, resource, str(name)): 1 for name in names})
    amounts.update({Key(COUNT, kind, ""): int(n) for kind, n in held.get("counts", {}).items()})
    for kind, key in ((MEMORY, "memory"), (SHARE, "shares")):
        amounts.update({Key(kind, "", str(int(at))): int(n) for at, n in held.get(key, {}).items()})
    return extras_of(amounts)


def _machine(allocation: NodeAllocation) -> dict[str, Any]:
    """What a nested instance needs to know of a node."""
    node_type, grant = allocation.node_type, allocation.grant
    gpus = grant.gpus | sum({slot.gpus for slot in allocation.slots if allocation.shape.gpu_share})
    held = dict(grant.extras)
    machine = {
        "graph": codec.encode(node_type.graph.cut(grant.cores, gpus)),
        "items": [
            [item.type, item.name, sorted(item.home), dict(item.attributes)]
            for item in node_type.equipment.items
            if Key(ITEM, item.type, item.name) in held
        ],
    }
    if allocation.shape.exclusive and not allocation.shape.memory:
        machine["memory"] = {str(numa): mib for numa, mib in node_type.memory.items()}
    return machine


def ours(jobid: int, resources: ResourceSet) -> dict[str, Any]:
    """Our record in a job's R. A stock scheduler copies its parent's, which is not this job's."""
    record = resources.scheduling.get(KEY)
    return record if isinstance(record, dict) and record.get("job") == str(jobid) else {}


def promoted(record: dict[str, Any]) -> dict[str, Any]:
    """Our record of a borrower, once it has become a regular job."""
    gone = ("borrowed", "standby", "preemptible-after")
    return {key: value for key, value in record.items() if key not in gone}


_DAMAGE = (KeyError, TypeError, AttributeError, ValueError, IndexError)


def running(
    jobid: int, user: int, resources: ResourceSet, freed: int = 0, extras: bool = True
) -> RunningJob:
    """What a job holds, from its R alone, less the ranks that it has `freed`."""
    record = ours(jobid, resources) if extras else {}
    try:
        # Only a whole node's group has "cpus".
        known = [
            (idset.decode(group["ranks"]), _read_extras(group.get("held", {})), "cpus" in group)
            for group in record.get("groups", ())
            if "held" in group or "cpus" in group
        ]
        pools = tuple(sorted((kind, int(n)) for kind, n in record.get("pools", {}).items()))
        after, inside = record.get("preemptible-after"), str(record.get("reservation", ""))
        after = None if after is None else float(after)
        whose = str(record.get("bank", "")), str(record.get("chosen-quota", ""))
        standby, borrowed = bool(record.get("standby")), bool(record.get("borrowed"))
        limit = (float(record["asked-limit"]) or math.inf) if "asked-limit" in record else 0.0
        terms = RunTerms(resources.starttime, after, inside, standby, *whose, borrowed, limit)
    except _DAMAGE as error:
        raise InputError(f"bad scheduling.{KEY} in R: {error}") from None
    holdings = []
    for members, cores, gpus in resources.groups:
        members &= ~freed
        for some, amounts, exclusive in (*known, (members, NO_EXTRAS, False)):
            grant = Load(cores, gpus, amounts, exclusive)
            for block, nodes in RankSet.from_bits(members & some).blocks.items():
                holdings.append(Holding(block, nodes, grant))
            members &= ~some
    return RunningJob(jobid, user, holdings, pools, resources.expiration, terms)


def inheritance(
    record: dict[str, Any],
) -> tuple[InstanceInheritance, list[tuple[int, Machine | NodeInheritance]]]:
    """What a nested instance was granted: its pools, and by the parent's ranks its nodes.

    A node has a machine if the parent knew the job for an instance, and else only the grant.
    """
    try:
        nodes = [(idset.decode(group["ranks"]), _inherit(group)) for group in record["groups"]]
        pools = {kind: int(n) for kind, n in record.get("pools", {}).items()}
        types = {*record.get("instance", {}).get("types", ()), *pools}
        for held in (group.get("held", {}) for group in record["groups"]):
            types |= {*held.get("items", ()), *held.get("counts", ())}
    except _DAMAGE as error:
        raise InputError(f"bad scheduling.{KEY} in R: {error}") from None
    empty = dict.fromkeys(record.get("instance", {}).get("pools", ()), 0)
    return InstanceInheritance(frozenset({*types, *empty}), {**empty, **pools}, True), nodes


def _inherit(group: dict[str, Any]) -> Machine | NodeInheritance:
    held, machine = group.get("held", {}), group.get("machine", {})
    placed = {
        (kind, name): Item(kind, name, frozenset(home), tuple(sorted(attributes.items())))
        for kind, name, home, attributes in machine.get("items", ())
    }
    grant = NodeInheritance(
        tuple(
            placed.get((kind, name), Item(kind, name))
            for kind, names in held.get("items", {}).items()
            for name in names
        ),
        tuple(sorted(held.get("counts", {}).items())),
        tuple((int(at), mib) for at, mib in machine.get("memory", held.get("memory", {})).items()),
        tuple((int(gpu), min(n, values.WHOLE_GPU)) for gpu, n in held.get("shares", {}).items()),
    )
    return Machine(codec.decode(machine["graph"]), True, grant) if machine else grant
