"""What is free and in use on each node, and the sums over any set of nodes."""

from __future__ import annotations

from collections import Counter
from typing import Any, NamedTuple

from fluxsched_py.engine.model.load import COUNT, SHARE, Load
from fluxsched_py.engine.model.node_type import FIRST_DOMAIN, FREE_CORES, FREE_GPUS, Free, NodeType
from fluxsched_py.engine.model.ranks import BLOCK, Positions, bits_at, ranks_at, runs_at
from fluxsched_py.engine.situation import Situation
from fluxsched_py.steps import Steps
from fluxsched_py.values import WHOLE_GPU, Json
from rlite import idset
from rlite.idset import count


class NodeState(NamedTuple):
    """One node's amounts. What is down or drained counts in the totals, but is never free."""

    up: bool
    idle: bool
    degraded: bool  # it has a drained device
    free_cores: int
    used_cores: int
    cores: int
    free_gpus: int
    free_shares: float  # what is left of GPUs that are partly used, in GPUs
    used_gpus: float
    gpus: int
    stranded_gpus: int  # free, but with no free local core
    unusable_gpus: float  # free, but of no use to the jobs in demand
    free_memory: int  # MiB, as are the next two
    used_memory: int
    memory: int
    equipment: tuple[tuple[str, int, int], ...]  # (type, free, total)


class Sums:
    """The amounts of any number of nodes."""

    def __init__(self) -> None:
        self._nodes = 0
        self._amounts: list[Any] = [0] * (len(NodeState._fields) - 1)  # all but the equipment
        self._equipment: dict[str, Json] = {}

    def add(self, state: NodeState, nodes: int = 1) -> None:
        """Count some nodes that are in one state."""
        self._nodes += nodes
        self._amounts = [so_far + nodes * each for so_far, each in zip(self._amounts, state[:-1])]
        for kind, free, total in state.equipment:
            amounts = self._equipment.setdefault(kind, {"free": 0, "total": 0})
            amounts["free"] += nodes * free
            amounts["total"] += nodes * total

    def as_json(self) -> Json:
        """The sums, as `flux topo status --json` gives them."""
        of = dict(zip(NodeState._fields, self._amounts))

        def amounts(kind: str) -> Json:
            used = round(of[f"used_{kind}"], 3)
            return {"free": of[f"free_{kind}"], "used": used, "total": of[kind]}

        return {
            "nodes": self._nodes,
            "up": of["up"],
            "idle": of["idle"],
            "cores": amounts("cores"),
            "gpus": amounts("gpus"),
            "free_gpu_shares": round(of["free_shares"], 3),
            "stranded_gpus": of["stranded_gpus"],
            "unusable_gpus": round(of["unusable_gpus"], 2),
            "memory_mib": amounts("memory"),
            "resources": dict(sorted(self._equipment.items())),
        }


def states_in(
    situation: Situation, block: int, nodes: Positions
) -> Steps[dict[NodeState, Positions]]:
    """Group some nodes of a block by their state."""
    cluster, rater = situation.cluster, situation.matcher.cache.rater()
    by_type: dict[tuple[NodeType | None, NodeType | None], Positions] = {}
    for position, rank in zip(idset.members(nodes), ranks_at(block, nodes)):
        types = cluster.installed.of_rank[rank], cluster.usable.of_rank[rank]
        by_type[types] = by_type.get(types, 0) | 1 << position
        if situation.meter.spend(1):
            yield
    found: dict[NodeState, Positions] = {}
    for (installed, usable), alike in by_type.items():
        assert installed and usable
        shard = cluster.index.blocks[block][usable.base]
        for members, audience in rater.audiences(block):
            for up, some in ((True, alike & shard.up), (False, alike & ~shard.up)):
                for same, load in shard.by_load(some & members):
                    free = shard.free(load) if up else usable.nothing
                    unusable = rater.unusable(usable.base, free, audience)
                    whole = _held_whole(situation, installed, load, block, same)
                    for these, is_whole in ((whole, True), (same & ~whole, False)):
                        if these:
                            state = _state(installed, usable, load, free, up, unusable, is_whole)
                            found[state] = found.get(state, 0) | these
                    if situation.meter.spend(20 + len(load.extras) + len(usable.equipment.items)):
                        yield
    return found


def _held_whole(
    situation: Situation, node_type: NodeType, load: Load, block: int, nodes: Positions
) -> Positions:
    """Among nodes with one load, the nodes that a single job has to itself.

    The R of a job that another scheduler started shows that only by naming all cores and GPUs.
    """
    if load.exclusive:
        return nodes
    if load.extras or node_type.cores & ~load.cores or node_type.gpus & ~load.gpus:
        return 0
    situation.meter.spend(count(nodes))
    on_rank, placed = situation.ledger.on_rank, zip(idset.members(nodes), ranks_at(block, nodes))
    return idset.of(position for position, rank in placed if len(on_rank.get(rank, ())) == 1)


def _state(
    installed: NodeType,
    usable: NodeType,
    load: Load,
    free: Free,
    up: bool,
    unusable: float,
    whole: bool,
) -> NodeState:
    shares = sum([amount for key, amount in load.extras if key.kind == SHARE])
    # No other job can enter a node that is held whole, whatever its holder asked for.
    used_memory = installed.total_memory - (0 if whole else installed.free_memory(load))
    return NodeState(
        up=up,
        idle=free.idle,
        degraded=installed is not usable,
        free_cores=free.counts[FREE_CORES],
        used_cores=count(load.cores & installed.cores),
        cores=count(installed.cores),
        free_gpus=free.counts[FREE_GPUS],
        free_shares=sum(free.all_parts) / WHOLE_GPU,
        used_gpus=count(load.gpus & installed.gpus) + shares / WHOLE_GPU,
        gpus=count(installed.gpus),
        stranded_gpus=_stranded_gpus(usable, free) if free.counts[FREE_GPUS] else 0,
        unusable_gpus=unusable,
        free_memory=0 if whole else sum(free.memory),
        used_memory=used_memory,
        memory=installed.total_memory,
        equipment=_equipment(installed, usable if up and not whole else None, load),
    )


def _stranded_gpus(node_type: NodeType, free: Free) -> int:
    geometry, counts = node_type.geometry, free.counts[FIRST_DOMAIN:]
    with_cores = sum([1 << domain for domain in range(len(geometry.cores)) if counts[domain]])
    by_class = zip(geometry.class_home, counts[len(geometry.cores) :])
    return sum([gpus for home, gpus in by_class if not geometry.local[home] & with_cores])


def _equipment(
    installed: NodeType, usable: NodeType | None, load: Load
) -> tuple[tuple[str, int, int], ...]:
    if not any(installed.equipment):
        return ()
    left: Counter[str] = Counter()
    if usable:
        left, present = _amounts(usable), {(it.type, it.name) for it in usable.equipment.items}
        for key, amount in load.extras:
            if key.kind == COUNT or (key.type, key.name) in present:
                left[key.type] -= amount
    return tuple([(kind, max(0, left[kind]), n) for kind, n in _amounts(installed).items()])


def _amounts(node_type: NodeType) -> Counter[str]:
    amounts = Counter([item.type for item in node_type.equipment.items])
    amounts.update(node_type.counters)
    return amounts


def node_page(situation: Situation, block: int) -> Steps[Json]:
    """One block's nodes: their names, states, properties and places in the network.

    The cluster is told a block at a time, so that no answer takes long to encode, and jobs can
    start between two. `next` is the block to ask for after this one.
    """
    cluster, meter = situation.cluster, situation.meter
    nodes, fabric = cluster.ranks.in_block(block), cluster.fabric
    ranks, bits = ranks_at(block, nodes), bits_at(block, nodes)
    states, properties, domains = [], {}, []
    for state, same in (yield from states_in(situation, block, nodes)).items():
        states.append({"ranks": idset.encode_runs(runs_at(block, same)), "state": state})
        if meter.spend(5 + count(same) // 2):
            yield
    for name, having in cluster.inventory.properties.items():
        here = (having & bits) >> block * BLOCK
        if here:
            properties[name] = idset.encode_runs(runs_at(block, here))
        if meter.spend(3 + count(here) // 2):
            yield
    for end, under in fabric.split(ranks).items() if fabric else ():
        encoded = idset.encode_joined(zip(under, under))
        domains.append({"order": end, "path": fabric.leaves[end].path, "ranks": encoded})
        if meter.spend(5 + len(under)):
            yield
    meter.spend(len(ranks))
    return {
        "ranks": idset.encode_runs(runs_at(block, nodes)),
        "hosts": [cluster.inventory.hosts[rank] for rank in ranks],
        "states": states,
        "properties": properties,
        "levels": fabric.levels,
        "domains": domains,
        "next": min([later for later in cluster.ranks.blocks if later > block], default=None),
    }
