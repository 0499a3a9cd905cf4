"""Say why a job can never run."""

from __future__ import annotations

from fluxsched_py import values
from fluxsched_py.engine.matching import counting
from fluxsched_py.engine.matching.matcher import Matcher
from fluxsched_py.engine.matching.network import stock
from fluxsched_py.engine.matching.network.limits import Limits, Sums
from fluxsched_py.engine.matching.target import Target
from fluxsched_py.engine.model import devices
from fluxsched_py.engine.model.node_type import NodeType
from fluxsched_py.engine.model.ranks import RankSet
from fluxsched_py.engine.model.request import Ask, NetworkRule, Request, Shape
from fluxsched_py.engine.model.words import cores_and_gpus, network_rule
from fluxsched_py.engine.state.cluster import Cluster
from fluxsched_py.options import Want
from fluxsched_py.steps import Steps
from rlite import constraint, hostlist, idset
from rlite.constraint import Constraint
from rlite.errors import quote, unknown
from rlite.idset import count
from rlite.words import plural

_MAX_NAMES = 256  # that are searched for one to suggest


class Refuser:
    """Finds out why one request can never run, and puts that in words."""

    def __init__(
        self, ask: Ask, request: Request, allowed: RankSet, cluster: Cluster, matcher: Matcher
    ) -> None:
        self._ask, self._rule, self._allowed = ask, request.network, allowed
        self._request = request.least()._replace(network=NetworkRule())
        self._cluster, self._matcher = cluster, matcher

    def short_pool(self) -> str:
        """Say which pool is too small for the job, or return "" if none is."""
        pools = self._cluster.catalog.pools
        for kind, amount in self._request.pools:
            if amount > pools[kind]:
                return f"need {amount} {kind}, but the pool has {pools[kind]}"
        return ""

    def unmatched_near(self) -> Steps[str]:
        """Say which glob of `topo.near` names no device, or return "" if each names one."""
        shape, installed = self._request.shape, self._cluster.installed.ranks
        for glob in shape.near:
            if devices.granted_kinds(shape, glob):
                continue
            names: set[str] = set()
            for node_type in installed:
                if devices.homes_matching(node_type, glob):
                    break
                graph = node_type.graph
                if len(names) < _MAX_NAMES:
                    names |= {n for d in (*graph.gpus, *graph.devices) for n in (d.kind, *d.names)}
                    names |= {item.type for item in node_type.equipment.items}
                if self._matcher.cache.meter.spend(10 * len(graph.devices)):
                    yield
            else:
                return f"topo.near matches nothing: {unknown('device', glob, names)}"
        return ""

    def reason(self, asked: Shape) -> Steps[tuple[str, bool]]:
        """Why the job cannot run, and whether other topologies might change that.

        `asked` is the shape without its allowance. A key of the config that is to blame is named.
        """
        shape = self._request.shape
        may_be_guarded = self._cluster.config.cores_per_gpu and not shape.gpus
        # Nothing is held back from a job that takes the whole node.
        if may_be_guarded and (yield from self._fits_only(shape._replace(exclusive=True))):
            return self._held_back(), True
        text, rests_on_topology = yield from self._cause()
        if shape != asked and (yield from self._fits_only(asked)):
            return f"{text}; {(yield from self._what_was_added(asked))}", True
        return text, rests_on_topology

    def _fits_only(self, other: Shape) -> Steps[bool]:
        """Whether the nodes could hold another shape, though not the job's."""
        return (yield from self._fails(self._request.shape)) and not (yield from self._fails(other))

    def _held_back(self) -> str:
        request, each = self._request, self._cluster.config.cores_per_gpu
        slots, cores = request.shape.slots, request.shape.all_cores
        nodes = f"{plural(request.needed, 'node')} with " if request.nodes else ""
        return (
            f"need {nodes}{plural(slots, 'slot')} of {plural(cores // slots, 'core')}, but "
            f"cores-per-gpu = {each} keeps {plural(each, 'core')} for each free GPU from jobs "
            "without one; ask for fewer cores, a GPU or whole nodes"
        )

    def _what_was_added(self, asked: Shape) -> Steps[str]:
        shape, allowance = self._request.shape, self._request.allowance
        assert allowance
        if (yield from self._fails(asked._replace(cores=shape.cores))):
            return f"min-cores-per-gpu = {allowance.min_cores} adds cores to what the job asks for"
        rules = self._cluster.config.rules_of(self._ask.queue)
        key, amount, floor = "mem-per-core", allowance.mem_per_core, rules.min_mem_per_core
        if shape.times_gpus(allowance.mem_per_gpu) > shape.cores * amount:
            key, amount, floor = "mem-per-gpu", allowance.mem_per_gpu, rules.min_mem_per_gpu
        size = values.format_size(amount)
        if amount == floor:
            return f"min-{key} = {size} is charged at the least"
        return f"{key} = {size} is charged unless the job names its memory with --topo-mem"

    def _cause(self) -> Steps[tuple[str, bool]]:
        bare = self._request.shape.bare()
        if (yield from self._fails(bare)):
            return (yield from self._too_few(self._request._replace(shape=bare))), False
        if self.short_pool():
            return self.short_pool(), False
        unmatched = yield from self.unmatched_near()
        if (
            not unmatched
            and self._rule.insists
            and not (yield from self._fails(self._request.shape))
        ):
            return (yield from self._network()), False
        return unmatched or (yield from self._first_unmet()), True

    def _network(self) -> Steps[str]:
        """Say how much room the job's network rule leaves it, and name the largest branch."""
        request, rule, fabric = (
            self._request._replace(network=self._rule),
            self._rule,
            self._cluster.fabric,
        )
        target, meter = Target(request, self._allowed), self._matcher.cache.meter
        ranks = yield from self._matcher.eligible_ranks(target)
        found = yield from stock.by_count(self._cluster.whole, target._replace(ranks=ranks), meter)
        limits = Limits.of(target, fabric)
        by_leaf = yield from stock.by_leaf(found, fabric, meter)
        sums = Sums(limits.usable(fabric, by_leaf))
        unsegmented = Sums(limits._replace(segment=1).usable(fabric, by_leaf))
        area = max(limits.areas(fabric), key=lambda area: limits.room_in(area, sums))
        branches, room = limits.roomiest(area, sums), limits.room(fabric, by_leaf)
        if not area.parent and not rule.switches:
            branches = [
                max(fabric.segment_branches, key=lambda b: (bool(b.path[-1]), unsegmented.of(b)))
            ]
        noun, largest = "node" if request.nodes else "slot", branches[0]
        return (
            f"need {plural(request.needed, noun)} {network_rule(rule)}, but there is room for "
            f"{room} that way; the largest {fabric.levels[largest.level]} is "
            f"{quote(largest.path[-1])}, with room for {unsegmented.of(largest)}"
        )

    def _fails(self, shape: Shape) -> Steps[bool]:
        target = Target(self._request._replace(shape=shape), self._allowed)
        return not (yield from self._matcher.fits(self._cluster.whole, target))

    def _node_types(self) -> list[NodeType]:
        installed = self._cluster.installed.ranks.items()
        return [node_type for node_type, ranks in installed if ranks.overlaps(self._allowed)]

    def _too_few(self, request: Request) -> Steps[str]:
        node_types, piece, wanted = self._node_types(), request.piece, self._ask.constraint
        if not node_types:
            return self._no_node_meets(wanted) if wanted else "the instance has no nodes"
        among = " within the constraint" if wanted else ""
        size = cores_and_gpus(piece.all_cores, piece.whole_gpus)
        shut = next((k.graph.shut_reason for k in node_types if k.graph.shut_gpus), "")
        because = f"; {shut}" if shut and piece.gpus else ""
        rooms = yield from self._matcher.rooms(self._cluster.whole, Target(request, self._allowed))
        if rooms:
            noun, joint = ("node", "with") if request.nodes else ("slot", "of")
            needed, have = plural(request.needed, noun), counting.total(rooms)
            exist = "exists" if have == 1 else "exist"
            return f"need {needed} {joint} {size}, but only {have} {exist}{among}{because}"
        if piece.gpus:
            gpus, cores = max((count(k.gpus), count(k.cores)) for k in node_types)
        else:
            cores, gpus = max((count(k.cores), count(k.gpus)) for k in node_types)
        largest = cores_and_gpus(cores, gpus) + (" and no GPU" if piece.gpus and not gpus else "")
        return f"need {size} on one node, but the largest node{among} has {largest}{because}"

    def _no_node_meets(self, wanted: Constraint) -> str:
        known = self._cluster.inventory
        properties = [name for name, ranks in known.properties.items() if ranks]
        for operator, text in constraint.tests(wanted):
            if operator == "properties" and text[:1] != "^" and text not in properties:
                return f"no node meets the constraint: {unknown('property', text, properties)}"
            if operator == "hostlist" and not self._has_host(text):
                hosts = quote(known.hostlist)
                return f"no node meets the constraint: no host {quote(text)}; there are {hosts}"
        return f"no node meets the constraint; the ranks are {quote(idset.encode(known.ranks))}"

    def _has_host(self, hosts: str) -> bool:
        return not self._cluster.inventory.ranks_of_host.keys().isdisjoint(hostlist.expand(hosts))

    def _first_unmet(self) -> Steps[str]:
        """Add the job's demands one by one to its bare counts, and blame the first that fails."""
        request, node_types = self._request, self._node_types()
        full, bases = request.shape, list(dict.fromkeys(k.base for k in node_types))
        gpus = [k.graph.gpu[gpu] for k in bases for gpu in idset.members(k.any_gpus)]
        shape = full.bare()._replace(gpus=full.gpus, gpu_share=full.gpu_share)
        if full.gpu_share and (yield from self._fails(shape)):
            wanted = f"{plural(full.slots, 'share')} of {values.format_share(full.gpu_share)} GPU"
            return f"need {wanted}, but there {'are too few GPUs' if gpus else 'is no GPU'}"
        shape = shape._replace(gpu_models=full.gpu_models)
        if full.gpu_models and (yield from self._fails(shape)):
            models = ", ".join(sorted({gpu.model or "unknown" for gpu in gpus}))
            wanted = " or ".join(map(quote, full.gpu_models))
            return f"too few GPUs of model {wanted}; the models are: {models}"
        shape = shape._replace(gpu_memory=full.gpu_memory)
        if full.gpu_memory and (yield from self._fails(shape)):
            largest = max(gpu.memory for gpu in gpus)
            have = f"the largest has {values.format_size(largest)}"
            have = have if largest else "their sizes are unknown"
            return f"too few GPUs with {values.format_size(full.gpu_memory)} of memory; {have}"
        for want in full.wants:
            shape = shape._replace(wants=(*shape.wants, want))
            if (yield from self._fails(shape)):
                return _want_refusal(want, request, node_types)
        if full.memory and (yield from self._fails(shape._replace(memory=full.memory))):
            most = max(k.total_memory for k in bases)
            have = f"the largest node has {values.format_size(most << 20)}"
            have = have if most else "no node's memory is known or granted to this instance"
            each = values.format_size(full.memory << 20)
            return f"need {plural(full.slots, 'slot')} with {each} of memory, but {have}"
        flat = self._allowed & self._cluster.unknown_to(full.gpus)
        if flat and not (yield from self._fails(full)):
            ranks = quote(idset.encode(flat.bits()))
            return f"it needs rank {ranks}, whose topology is unknown, so no locality can be kept"
        return _locality_refusal(full, bases)


def _want_refusal(want: Want, request: Request, node_types: list[NodeType]) -> str:
    most = max(len(devices.eligible_items(k, want)) for k in node_types)
    if not want.filters:
        most = max(most, *[k.counters.get(want.type, 0) for k in node_types])
    name = want.type + (f"[{','.join(map(str, want.filters))}]" if want.filters else "")
    slots = request.shape.slots
    each = f" for each of {slots} slots" if want.per_slot and slots > 1 else ""
    nodes = f" on {plural(request.needed, 'node')}" if request.nodes else ""
    text = f"need {want.amount} {name}{each}{nodes}, but the most on a node is {most}"
    names = {test.attribute for test in want.filters}
    found = {
        f"{key}={value}"
        for k in node_types
        for item in k.equipment.items
        if item.type == want.type
        for key, value in (*item.attributes, ("name", item.name))
        if key in names
    }
    return text + (f"; there are: {', '.join(sorted(found)[:12])}" if found else "")


def _locality_refusal(shape: Shape, node_types: list[NodeType]) -> str:
    size = cores_and_gpus(shape.cores, shape.gpus)
    if shape.level:
        cells: list[tuple[int, int]] = []  # the cores and GPUs of each
        for node_type in node_types:
            geometry = node_type.by_package if shape.level == "socket" else node_type.geometry
            cells += map(geometry.contents, geometry.cells(shape.level))
        gpus, cores = max((count(g) if shape.gpus else 0, count(c)) for c, g in cells)
        name = "NUMA node" if shape.level == "numa" else "socket"
        return (
            f"need {plural(shape.units, 'slot')} of {size}, each inside one {name}; "
            f"the largest {name} has {cores_and_gpus(cores, gpus)}, and there are "
            f"{len(cells) // len(node_types)} on a node"
        )
    if shape.max_distance:
        slots = plural(shape.units, "slot")
        return f"no node has {slots} of {size} within distance {shape.max_distance}"
    return f"too few nodes offer {'the devices of topo.near' if shape.near else 'that locality'}"
