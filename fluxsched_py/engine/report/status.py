"""The state of the cluster, and of one node, as JSON values."""

from __future__ import annotations

from typing import NamedTuple

from fluxsched_py.engine.model.load import COUNT, IDLE, ITEM
from fluxsched_py.engine.model.node_type import FIRST_DOMAIN, NodeType
from fluxsched_py.engine.model.ranks import Positions, RankSet, bits_at
from fluxsched_py.engine.report import record
from fluxsched_py.engine.report.answers import JobOnNode
from fluxsched_py.engine.report.nodes import Sums, states_in
from fluxsched_py.engine.situation import Situation
from fluxsched_py.engine.state.index import Shard
from fluxsched_py.engine.state.ledger import RunningJob
from fluxsched_py.engine.state.node_types import declarations
from fluxsched_py.steps import Steps
from fluxsched_py.topology import codec
from fluxsched_py.values import Json
from rlite import hostlist, idset, rset
from rlite.idset import count


class Totals(NamedTuple):
    """The cores and GPUs of the whole cluster."""

    cores: int
    gpus: int
    stranded_gpus: int  # free, but with no free local core
    unusable_gpus: float  # free, but of no use to the jobs in demand


def _stranded_gpus(shard: Shard, nodes: Positions) -> int:
    """The free GPUs of some nodes that have no free local core.

    They are counted from the index alone, since a replay asks at every sample.
    """
    geometry, rows, found = shard.node_type.geometry, shard.at_least, 0
    for number, home in enumerate(geometry.class_home):
        starved = nodes
        for domain in idset.members(geometry.local[home]):
            starved &= ~rows[FIRST_DOMAIN + domain][1]
        found += shard.total(FIRST_DOMAIN + len(geometry.cores) + number, starved)
    return found


def _unusable_gpus(situation: Situation, shard: Shard, nodes: Positions) -> Steps[float]:
    rater, found = situation.matcher.cache.rater(), 0.0
    for members, audience in rater.audiences(shard.block):
        for same, load in shard.by_load(nodes & members & shard.gauges.gpu.at_least(1)):
            found += count(same) * rater.unusable(shard.node_type, shard.free(load), audience)
            if situation.meter.spend(4):
                yield
    return found


def totals(situation: Situation) -> Steps[Totals]:
    """Count the cluster's cores and GPUs, and the free GPUs that are stranded or unusable."""
    cores, gpus, stranded, unusable = 0, 0, 0, 0.0
    for base, shards in situation.cluster.index.families.items():
        for shard in shards:
            cores += count(base.cores) * count(shard.members)
            gpus += count(base.gpus) * count(shard.members)
            stranded += _stranded_gpus(shard, shard.up)
            unusable += yield from _unusable_gpus(situation, shard, shard.up)
            if situation.meter.spend(10):
                yield
    return Totals(cores, gpus, stranded, unusable)


def cluster_status(situation: Situation) -> Steps[Json]:
    """Free and total resources by group of like nodes, the pools, and what is amiss."""
    cluster, ledger = situation.cluster, situation.ledger
    groups = []
    for node_type, ranks in sorted(
        cluster.installed.ranks.items(), key=lambda entry: entry[1].first()
    ):
        groups.append((yield from _group(situation, node_type, ranks)))
    return {
        "groups": groups,
        "pools": pools(situation),
        "running": len(ledger.jobs),
        "pending": len(situation.queue.jobs),
        "problems": [
            {"ranks": idset.encode(ranks), "text": text}
            for text, ranks in cluster.node_types.problems.items()
            if ranks
        ],
    }


def pools(situation: Situation) -> Json:
    """The free and the total amount of each pool."""
    used = situation.ledger.pools_in_use
    return {
        kind: {"free": max(0, total - used.get(kind, 0)), "total": total}
        for kind, total in sorted(situation.cluster.catalog.pools.items())
    }


def _group(situation: Situation, node_type: NodeType, ranks: RankSet) -> Steps[Json]:
    """The amounts of one group of like nodes.

    A node with a drained device is counted with the nodes that it otherwise resembles.
    """
    sums, stranded = Sums(), []
    for block, nodes in ranks.blocks.items():
        for state, same in (yield from states_in(situation, block, nodes)).items():
            sums.add(state, count(same))
            if state.stranded_gpus:
                stranded.append((block, same))
            if situation.meter.spend(5):
                yield
    return {
        "ranks": idset.encode(ranks.bits()),
        "hosts": (yield from _hosts(situation, ranks)),
        "numa_nodes": len(node_type.geometry.numa) if node_type.graph.numa else 0,
        **sums.as_json(),
        "stranded_hosts": (yield from _hosts(situation, RankSet.from_blocks(stranded))),
    }


def _hosts(situation: Situation, ranks: RankSet) -> Steps[str]:
    hosts = situation.cluster.inventory.hosts
    found = hostlist.compress([hosts[rank] for rank in ranks])
    if situation.meter.spend(15 + len(ranks)):
        yield
    return found


def node_status(situation: Situation, rank: int) -> Steps[Json]:
    """One node's graph, what may be scheduled on it, and who holds what."""
    known, node_type = situation.cluster.inventory, situation.cluster.installed.of_rank[rank]
    assert node_type
    own = next(group.cores for group in known.resources.groups if group.ranks >> rank & 1)
    # A nested instance's graph has a core to stand for each NUMA node that it has no part of.
    stand_ins = (1 << len(node_type.graph.cores)) - 1 & ~own if known.enclosing.nested else 0
    jobs = []
    for job in situation.ledger.on_rank.get(rank, ()):
        grant = job.grants[rank]
        cores, gpus = idset.encode(grant.cores), idset.encode(grant.gpus)
        held = record.describe_extras(grant.extras)
        jobs.append(JobOnNode(id=job.id, user=job.user, cores=cores, gpus=gpus, held=held))
        if situation.meter.spend(5):
            yield
    return {
        "rank": rank,
        "outside": idset.encode(stand_ins),
        "host": known.hosts[rank],
        "up": bool(known.up >> rank & 1),
        "graph": codec.encode(node_type.graph),
        "cores": idset.encode(node_type.cores),
        "gpus": idset.encode(node_type.any_gpus),
        "items": [
            {"type": kind, "name": name, "numa": sorted(home), "attributes": dict(attributes)}
            for kind, name, home, attributes in node_type.equipment.items
        ],
        "counters": node_type.counters,
        "jobs": jobs,
    }


def devices_by_rank(
    situation: Situation, ranks: list[int]
) -> Steps[dict[int, list[tuple[str, str]]]]:
    """The (type, name) of each device that could be drained. Like nodes share one list."""
    of_type: dict[NodeType | None, list[tuple[str, str]]] = {None: []}
    found = {}
    for rank in ranks:
        node_type = situation.cluster.installed.of_rank[rank]
        if node_type and node_type not in of_type:
            of_type[node_type] = [("gpu", str(gpu)) for gpu in idset.members(node_type.any_gpus)]
            of_type[node_type] += [(item.type, item.name) for item in node_type.equipment.items]
        found[rank] = of_type[node_type]
        if situation.meter.spend(2):
            yield
    return found


def twin(situation: Situation, jobid: int) -> Steps[RunningJob]:
    """A running job as `Engine.recover` takes it, for a replay that changes what the job holds."""
    if situation.meter.spend(1):
        yield
    return situation.ledger.jobs[jobid].copy()


def mismatches(situation: Situation, job: RunningJob) -> Steps[list[str]]:
    """What a job that is yet to be recovered holds, though it should not be able to."""
    cluster = situation.cluster
    gone = [kind for kind, _ in job.pools if kind not in cluster.catalog.pools]
    found = [f"{kind}, which is no longer a pool" for kind in gone]
    for holding in job.holdings:
        rank, grant = holding.ranks[0], holding.grant
        node = cluster.index.find(rank)
        if node is None:
            continue
        if grant.cores & node.load.cores or grant.gpus & node.load.gpus:
            found.append(f"cores or GPUs of rank {rank} that another job holds too")
        for key, _ in grant.extras:
            if key.kind in (ITEM, COUNT) and not _may_have(situation, rank, key.type, key.name):
                found.append(f"{key.type} {key.name} on rank {rank}, which is no longer configured")
        if situation.meter.spend(5):
            yield
    return found


def _may_have(situation: Situation, rank: int, kind: str, name: str) -> bool:
    """Whether a rank has an item or a counter, or may turn out to once its topology is known."""
    known, node_type = situation.cluster.inventory, situation.cluster.installed.of_rank[rank]
    assert node_type
    items = node_type.equipment.items
    if kind in node_type.counters or any(i.type == kind and i.name == name for i in items):
        return True
    is_unknown = bool(known.unknown >> rank & 1)
    return is_unknown and any(d.type == kind and d.discover for d in declarations(known))


def resource_status(situation: Situation) -> Steps[Json]:
    """RFC 27's `sched.resource-status`: R for all, allocated and down."""
    known, meter = situation.cluster.inventory, situation.meter
    held: dict[tuple[int, int], int] = {}  # the ranks on which just these cores and GPUs are
    for shards in situation.cluster.index.families.values():
        for shard in shards:
            for same, load in shard.by_load(shard.members):
                if load != IDLE:
                    ids = (load.cores, load.gpus)
                    held[ids] = held.get(ids, 0) | bits_at(shard.block, same)
                if meter.spend(3):
                    yield
    everything = known.resources.groups
    sets = {
        "all": [group._replace(ranks=group.ranks & known.ranks) for group in everything],
        "allocated": [rset.Group(ranks, *ids) for ids, ranks in held.items()],
        "down": [g._replace(ranks=g.ranks & known.ranks & ~known.up) for g in everything],
    }
    properties = {name.lstrip("+"): ranks for name, ranks in known.properties.items()}
    found = {}
    for name, groups in sets.items():
        resources = rset.ResourceSet(groups, known.hosts, properties, 0, known.expiration)
        found[name] = rset.encode(resources)
        if meter.spend(10 * len(groups) + count(resources.ranks)):
            yield
    return found
