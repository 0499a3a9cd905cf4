"""Whether a job could ever run: the matcher on an empty cluster, and the reason if it fails."""

from __future__ import annotations

from typing import NamedTuple

from fluxsched_py import values
from fluxsched_py.engine.matching import matcher as match
from fluxsched_py.engine.matching.picker import Picker
from fluxsched_py.engine.model import devices
from fluxsched_py.engine.model.node_type import NodeType
from fluxsched_py.engine.model.request import Ask, Request, Shape, resolve
from fluxsched_py.engine.node.cache import PlacerCache
from fluxsched_py.engine.state.cluster import Cluster
from fluxsched_py.engine.state.index import Ranks, overlap, to_blocks, unite
from fluxsched_py.options import Want
from rlite import constraint, hostlist, idset
from rlite.errors import InputError, quote, unknown
from rlite.idset import count


class Verdict(NamedTuple):
    """What holds for all jobs with one ask, until the cluster or the config changes."""

    request: Request | None
    refusal: str = ""
    doubtful: bool = False  # the refusal might be overturned by a topology not yet known
    allowed: Ranks | None = None
    reach: Ranks | None = None
    most_nodes: int = 0
    runnable: bool = False  # on the nodes and devices that are up


def judge(ask: Ask, insists: bool, cluster: Cluster, placers: PlacerCache) -> Verdict:
    """Decide on an ask. One that would insist in vain for `topo.wait` does not insist."""
    try:
        request = resolve(ask, cluster.config, cluster.catalog, insists)
        allowed = cluster.allowed(ask.constraint)
    except InputError as error:
        return Verdict(None, str(error))
    everything = Picker(cluster.idle_view(only_usable=False), allowed, placers, pack=False)
    refusal = _pool_refusal(request, cluster) or _near_refusal(request.shape, cluster)
    placement = None if refusal else match.match(everything, request.least())
    if placement is None:
        if request.wait is not None:
            return judge(ask, False, cluster, placers)
        bare = request._replace(shape=request.shape.bare())
        if not match.match(everything, bare.least()):
            refusal = _count_refusal(bare, ask, everything, cluster)
            return Verdict(request, f"unsatisfiable request: {refusal}")
        doubtful = not _pool_refusal(request, cluster) and overlap(
            to_blocks(cluster.unknown), allowed
        )
        refusal = refusal or _feature_refusal(request, everything)
        return Verdict(request, f"unsatisfiable request: {refusal}", doubtful, allowed)
    ranged = request.bundles.most > request.bundles.least
    most_nodes = placement.nnodes if request.shape.ideal and not (request.nodes or ranged) else 0
    usable = Picker(cluster.idle_view(only_usable=True), allowed, placers, pack=False)
    runnable = cluster.all_usable or bool(match.match(usable, request.least(), most_nodes))
    return Verdict(request, "", False, allowed, _reach(request, everything), most_nodes, runnable)


def _reach(request: Request, everything: Picker) -> Ranks | None:
    families = everything.families(request.piece)
    if len(families) == len(everything.view.families):
        return everything.allowed
    reach: Ranks = {}
    for shard in (shard for _, shards in families for shard in shards):
        if everything.usable(shard):
            unite(reach, {shard.block: everything.usable(shard)})
    return reach


def _pool_refusal(request: Request, cluster: Cluster) -> str:
    for kind, amount in request.pools:
        if amount > cluster.catalog.pools[kind]:
            return f"need {amount} {kind}, but the pool has {cluster.catalog.pools[kind]}"
    return ""


def _near_refusal(shape: Shape, cluster: Cluster) -> str:
    for glob in shape.near:
        if not devices.granted_kinds(shape, glob) and not any(
            devices.homes_matching(node_type, glob) for node_type in cluster.installed
        ):
            names = {
                name
                for node_type in cluster.installed
                for device in (*node_type.graph.gpus, *node_type.graph.devices)
                for name in (device.kind, *device.names)
            }
            names |= {unit.type for node_type in cluster.installed for unit in node_type.key.items}
            return f"topo.near matches nothing: {unknown('device', glob, names)}"
    return ""


def _node_types(picker: Picker) -> list[NodeType]:
    families = picker.view.families.items()
    return [node_type for node_type, shards in families if any(map(picker.usable, shards))]


def plural(number: int, noun: str) -> str:
    """A number with its noun."""
    return f"{number} {noun}{'s' * (number != 1)}"


def describe(cores: int, gpus: int) -> str:
    """Cores and GPUs in words."""
    return plural(cores, "core") + (f" and {plural(gpus, 'GPU')}" if gpus else "")


def _count_refusal(request: Request, ask: Ask, picker: Picker, cluster: Cluster) -> str:
    node_types, piece = _node_types(picker), request.piece
    if not node_types:
        return _constraint_refusal(ask, cluster) if ask.constraint else "the instance has no nodes"
    among = " within the constraint" if ask.constraint else ""
    shut = next((k.graph.shut_reason for k in node_types if k.graph.shut_gpus), "")
    because = f"; {shut}" if shut and piece.gpus else ""
    size = describe(piece.units * piece.cores, piece.units * piece.gpus)
    have = match.capacity(picker, request, by_count=True)
    if not have:
        order = -1 if piece.gpus else 1
        most = max(((count(k.cores), count(k.gpus)) for k in node_types), key=lambda n: n[::order])
        largest = describe(*most) + (" and no GPU" if piece.gpus and not most[1] else "")
        return f"need {size} on one node, but the largest node{among} has {largest}{because}"
    noun, joint = ("node", "with") if request.nodes else ("slot", "of")
    needed = plural(request.needed, noun)
    return f"need {needed} {joint} {size}, but only {have} exist{among}{because}"


def _constraint_refusal(ask: Ask, cluster: Cluster) -> str:
    assert ask.constraint
    properties = [name for name, ranks in cluster.resources.properties.items() if ranks]
    for operator, text in constraint.tests(ask.constraint):
        if operator == "properties" and text[:1] != "^" and text not in properties:
            return f"no node meets the constraint: {unknown('property', text, properties)}"
        if operator == "hostlist" and cluster.ranks_of_host.keys().isdisjoint(
            hostlist.expand(text)
        ):
            hosts = hostlist.compress(cluster.ranks_of_host)
            return f"no node meets the constraint: no host {quote(text)}; there are {quote(hosts)}"
    return f"no node meets the constraint; the ranks are {quote(idset.encode(cluster.ranks))}"


def _feature_refusal(request: Request, picker: Picker) -> str:
    """Add the job's demands one by one to its bare counts, and blame the first that fails."""
    full, node_types = request.shape, _node_types(picker)
    shape = full.bare()

    def fails() -> bool:
        return not match.match(picker, request._replace(shape=shape).least())

    gpus = [k.graph.gpu[gpu] for k in node_types for gpu in idset.members(k.any_gpus)]
    shape = shape._replace(gpus=full.gpus, gpu_share=full.gpu_share)
    if full.gpu_share and fails():
        wanted = f"{plural(full.slots, 'share')} of {values.format_share(full.gpu_share)} GPU"
        return f"need {wanted}, but there {'are too few GPUs' if gpus else 'is no GPU'}"
    shape = shape._replace(gpu_model=full.gpu_model)
    if full.gpu_model and fails():
        models = ", ".join(sorted({gpu.model or "unknown" for gpu in gpus}))
        return f"too few GPUs of model {quote(full.gpu_model)}; the models are: {models}"
    shape = shape._replace(gpu_memory=full.gpu_memory)
    if full.gpu_memory and fails():
        largest = max(gpu.memory for gpu in gpus)
        have = (
            f"the largest has {values.format_size(largest)}"
            if largest
            else "their sizes are unknown"
        )
        return f"too few GPUs with {values.format_size(full.gpu_memory)} of memory; {have}"
    for want in full.wants:
        shape = shape._replace(wants=(*shape.wants, want))
        if fails():
            return _want_refusal(want, request, node_types)
    shape = shape._replace(memory=full.memory)
    if full.memory and fails():
        most = max(sum(k.memory.get(numa, 0) for numa in k.geometry.numa) for k in node_types)
        have = f"the largest node has {values.format_size(most << 20)}"
        have = have if most else "no node's memory is known or granted to this instance"
        each = values.format_size(full.memory << 20)
        return f"need {plural(full.slots, 'slot')} with {each} of memory, but {have}"
    return _locality_refusal(full, node_types)


def _want_refusal(want: Want, request: Request, node_types: list[NodeType]) -> str:
    most = max(
        len(devices.eligible_items(k, want)) or k.counters.get(want.type, 0) * (not want.filters)
        for k in node_types
    )
    name = want.type + (f"[{','.join(map(str, want.filters))}]" if want.filters else "")
    slots = request.shape.slots
    each = f" for each of {slots} slots" if want.per_slot and slots > 1 else ""
    nodes = f" on {plural(request.needed, 'node')}" if request.nodes else ""
    text = f"need {want.amount} {name}{each}{nodes}, but the most on a node is {most}"
    names = {test.attribute for test in want.filters}
    found = {
        f"{key}={value}"
        for k in node_types
        for unit in k.key.items
        if unit.type == want.type
        for key, value in (*unit.attributes, ("name", unit.name))
        if key in names
    }
    return text + (f"; there are: {', '.join(sorted(found)[:12])}" if found else "")


def _locality_refusal(shape: Shape, node_types: list[NodeType]) -> str:
    size = describe(shape.cores, shape.gpus)
    if shape.level:
        cells = [
            geometry.contents(cell)
            for geometry in (
                k.by_package if shape.level == "socket" else k.geometry for k in node_types
            )
            for cell in (
                geometry.packages
                if shape.level == "socket"
                else [1 << d for d in range(len(geometry.cores))]
            )
        ]
        most = max((count(gpus) * bool(shape.gpus), count(cores)) for cores, gpus in cells)
        name = "NUMA node" if shape.level == "numa" else "socket"
        return (
            f"need {plural(shape.units, 'slot')} of {size}, each inside one {name}; "
            f"the largest {name} has {describe(most[1], most[0])}, and there are "
            f"{len(cells) // len(node_types)} on a node"
        )
    if shape.max_distance:
        slots = plural(shape.units, "slot")
        return f"no node has {slots} of {size} within distance {shape.max_distance}"
    return f"too few nodes offer {'the devices of topo.near' if shape.near else 'that locality'}"
