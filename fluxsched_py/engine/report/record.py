"""A job's R: written from a start, and read back after a reload or by a nested instance.

Our part is `scheduling.topo`; etc/fluxsched/topo-record.schema.json describes it.
"""

from __future__ import annotations

from typing import Any

from fluxsched_py import values
from fluxsched_py.engine.decisions import Start
from fluxsched_py.engine.model.allocation import NodeAllocation, Slot
from fluxsched_py.engine.model.load import COUNT, ITEM, MEMORY, SHARE, Extras, Key, Load, extras_of
from fluxsched_py.engine.model.node_type import Item
from fluxsched_py.engine.model.request import Shape
from fluxsched_py.engine.model.site import Machine, NodeInheritance
from fluxsched_py.engine.node.placer import NEAR_SCALE
from fluxsched_py.engine.report import shell
from fluxsched_py.engine.solver.problem import SCALE, Cost
from fluxsched_py.engine.state.cluster import Cluster, InstanceInheritance
from fluxsched_py.engine.state.index import BLOCK_BITS, to_blocks
from fluxsched_py.engine.state.ledger import Holding, RunningJob
from fluxsched_py.topology import codec
from rlite import hostlist, idset, rset
from rlite.errors import InputError
from rlite.rset import ResourceSet

KEY = "topo"
VERSION = 1

Runs = list[tuple[int, int]]


def encode(start: Start, cluster: Cluster) -> tuple[dict[str, Any], dict[str, Any]]:
    """R's `execution` object, and our record."""
    by_allocation: dict[NodeAllocation, Runs] = {}
    for part in start.placement.parts:
        by_allocation.setdefault(part.allocation, []).extend(
            idset.runs(part.positions, part.block << BLOCK_BITS)
        )
    by_ids: dict[tuple[int, int], Runs] = {}
    groups = []
    for allocation, runs in sorted(by_allocation.items(), key=lambda entry: min(entry[1])):
        by_ids.setdefault(allocation.grant[:2], []).extend(runs)
        group = {"ranks": _idset(runs), **describe(allocation)}
        if start.ask.instance:
            group["machine"] = _machine(allocation)
        groups.append(group)
    everyone = sorted([run for runs in by_ids.values() for run in runs])
    hosts = cluster.resources.hosts
    execution = {
        "R_lite": [
            {"rank": _idset(runs), "children": rset.children(*ids)} for ids, runs in by_ids.items()
        ],
        "nodelist": [hostlist.compress([hosts[r] for a, b in everyone for r in range(a, b + 1)])],
        "nslots": start.placement.nslots,
        "starttime": start.time,
        "expiration": start.expiration,
    }
    if cluster.resources.properties:
        ranks = idset.decode(_idset(everyone))
        properties = {
            name: idset.encode(held & ranks)
            for name, held in cluster.resources.properties.items()
            if held & ranks and not name.startswith("+")
        }
        execution.update({"properties": properties} if properties else {})
    config, catalog = cluster.config, cluster.catalog
    optional = {
        "pools": dict(start.request.pools),
        "inexact": not start.placement.exact,
        "bind": start.request.bind,
        "nic-env": list(config.nic_env or ()),
        "visible-devices": config.visible_devices,
        "contained": config.contained,
        "nested": cluster.enclosing.nested,
        "instance": start.ask.instance
        and {
            "types": sorted(catalog.on_nodes),
            "pools": sorted(catalog.pools),
            "bind": bool(config.defaults.bind),
        },
    }
    record = {"version": VERSION, "job": str(start.job), "groups": groups}
    return execution, {**record, **{key: value for key, value in optional.items() if value}}


def _idset(runs: Runs) -> str:
    joined: Runs = []
    for first, last in sorted(runs):
        if joined and joined[-1][1] + 1 == first:
            first = joined.pop()[0]
        joined.append((first, last))
    return idset.encode_runs(joined)


def describe(allocation: NodeAllocation) -> dict[str, Any]:
    """One node's share as JSON values."""
    if allocation.encoded is None:
        node_type, grant = allocation.node_type, allocation.grant
        cost = describe_cost(allocation.cost, allocation.shape)
        allocation.encoded = {
            "slots": [_slot(allocation, slot) for slot in allocation.slots],
            "cost": cost,
            "ideal": cost
            if allocation.ideal == allocation.cost
            else describe_cost(allocation.ideal, allocation.shape),
        }
        if allocation.shape.exclusive:
            allocation.encoded["cpus"] = idset.encode(node_type.graph.cpus(grant.cores))
        allocation.encoded.update(shell.beyond_slots(allocation))
        if grant.extras:
            allocation.encoded["held"] = describe_extras(grant.extras)
    return allocation.encoded


def describe_cost(cost: Cost, shape: Shape) -> dict[str, Any]:
    """A cost in the units of the manual. Terms that do not apply are left out."""
    cores = shape.units * shape.cores
    terms: dict[str, Any] = {}
    if shape.gpus:
        terms["reach"] = round(cost[0] / (cores * shape.gpus), 3)
    if cost[1]:
        terms["links"] = -cost[1] // 2
    if shape.gpus > 1:
        terms["balance"] = -cost[2]
    terms["span"] = cost[3]
    if len(cost) > 5:
        terms["nearness"] = [round(term / (cores * NEAR_SCALE), 3) for term in cost[4:-1]]
    terms["closeness"] = round(cost[-1] / SCALE, 3)
    return terms


def _slot(allocation: NodeAllocation, slot: Slot) -> dict[str, Any]:
    node_type = allocation.node_type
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
        amounts.update({(ITEM, resource, str(name)): 1 for name in names})
    amounts.update({(COUNT, kind, ""): int(n) for kind, n in held.get("counts", {}).items()})
    for kind, key in ((MEMORY, "memory"), (SHARE, "shares")):
        amounts.update({(kind, "", str(int(at))): int(n) for at, n in held.get(key, {}).items()})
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
            for item in node_type.key.items
            if (ITEM, item.type, item.name) in held
        ],
    }
    if allocation.shape.exclusive and not allocation.shape.memory:
        machine["memory"] = {str(numa): mib for numa, mib in node_type.memory.items()}
    return machine


def ours(jobid: int, resources: ResourceSet) -> dict[str, Any]:
    """Our record in a job's R. A stock scheduler copies its parent's, which is not this job's."""
    record = resources.scheduling.get(KEY)
    return record if isinstance(record, dict) and record.get("job") == str(jobid) else {}


_DAMAGE = (KeyError, TypeError, AttributeError, ValueError, IndexError)


def running(
    jobid: int, user: int, resources: ResourceSet, ranks: int, extras: bool = True
) -> RunningJob:
    """What a job holds on these ranks, from its R alone."""
    record = ours(jobid, resources) if extras else {}
    try:
        groups = [group for group in record.get("groups", ()) if "held" in group]
        held = [(idset.decode(group["ranks"]), _read_extras(group["held"])) for group in groups]
        pools = tuple(sorted((kind, int(n)) for kind, n in record.get("pools", {}).items()))
    except _DAMAGE as error:
        raise InputError(f"bad scheduling.{KEY} in R: {error}") from None
    holdings = []
    for members, cores, gpus in resources.groups:
        members &= ranks
        for some, amounts in (*held, (-1, frozenset())):
            for block, nodes in to_blocks(members & some).items():
                holdings.append(Holding(block, nodes, Load(cores, gpus, amounts)))
            members &= ~some
    return RunningJob(jobid, user, holdings, pools)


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
