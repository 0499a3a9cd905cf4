"""Keep what a job is granted within Flux's `policy.limits.job-size.max`.

Flux checks the numbers in the jobspec, and knows nothing of what our options and keys add to them.
What Flux has counted and let pass stands, as when a limit was lowered after the job came. So a job
may have as much as the limit or as its jobspec names, whichever is more.

What is added may depend on the type of node. A job then keeps to the types on which no placement
can be over the limit, so nothing has to be checked when it starts.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from fluxsched_py.config import FAIR, JobSize
from fluxsched_py.engine.matching.matcher import Extent, Matcher
from fluxsched_py.engine.matching.target import Target
from fluxsched_py.engine.model.load import IDLE
from fluxsched_py.engine.model.node_type import NodeType
from fluxsched_py.engine.model.ranks import RankSet
from fluxsched_py.engine.model.request import Ask, Request, Shape
from fluxsched_py.engine.state.cluster import Cluster
from fluxsched_py.steps import Steps
from fluxsched_py.values import WHOLE_GPU
from rlite.errors import quote
from rlite.idset import count
from rlite.words import plural

_NOUNS = {"nnodes": "node", "ncores": "core", "ngpus": "GPU"}


class Bounded(NamedTuple):
    """A target on which a job stays within its limits, and its extent on an empty cluster."""

    target: Target
    extent: Extent


class Excess(NamedTuple):
    """Why a job cannot stay within its limits."""

    reason: str
    rests_on_topology: bool


class _Portion(NamedTuple):
    """What one piece of a job takes on some nodes, or one whole node if the job is given those."""

    ranks: RankSet
    nodes: int  # 1, or 0 for a slot
    cores: int
    gpu_units: int  # WHOLE_GPU for each GPU
    room: int  # the job's pieces that it stands for

    def times(self, number: int) -> JobSize:
        gpus = -(-number * self.gpu_units // WHOLE_GPU)
        return JobSize(number * self.nodes, number * self.cores, gpus)

    def most_within(self, size: JobSize) -> int:
        allowed = (size.nnodes, size.ncores, size.ngpus * WHOLE_GPU)
        each = (self.nodes, self.cores, self.gpu_units)
        return min([total // one for total, one in zip(allowed, each) if one])


class Limiter:
    """Applies the limits of its queue to one job that would fit without them."""

    def __init__(
        self,
        ask: Ask,
        target: Target,
        cluster: Cluster,
        matcher: Matcher,
        extent_of: Callable[[Target], Steps[Extent | None]],
    ) -> None:
        self._ask, self._target, self._request = ask, target, target.request
        self._cluster, self._matcher, self._extent_of = cluster, matcher, extent_of
        assert target.request.limits
        self._limits, counts_whole_nodes = target.request.limits
        self._most = JobSize(*map(max, self._limits, ask.counted))
        # Flux lets a job that asks for whole nodes have them, whatever they hold.
        self._is_widened = (
            self._request.shape.exclusive
            and not ask.names_whole_nodes
            and (counts_whole_nodes or ask.resources.exclusive)
        )

    def apply(self, unlimited: Extent) -> Steps[Bounded | Excess]:
        """Narrow the target to stay within the limits. `unlimited` is its extent without them."""
        portions, request = (yield from self._portions()), self._request
        fills_nodes = self._is_widened and not request.nodes
        for target in (
            self._with_few_nodes(portions) if fills_nodes else self._on_small_types(portions)
        ):
            extent = unlimited if target == self._target else (yield from self._extent_of(target))
            if extent and not (yield from self._adds_nodes(target, extent)):
                return Bounded(target, extent)
            if extent:
                cause = "its options and the site's keys leave room for fewer slots on a node"
                return Excess(self._text("nnodes", extent.nodes, cause), True)
        sizes = [portion.times(-(-request.needed // portion.room)) for portion in portions]
        if fills_nodes:
            sizes += [portion.times(unlimited.nodes) for portion in portions]
        return self._excess(sizes)

    def _portions(self) -> Steps[list[_Portion]]:
        found = []
        for node_type, variants in self._cluster.whole.index.variants.items():
            ranks = RankSet.union(variants.values()) & self._target.ranks
            if ranks:
                found.append(self._portion(node_type, ranks))
            if self._matcher.cache.meter.spend(10 + len(variants)):
                yield
        return found

    def _portion(self, node_type: NodeType, ranks: RankSet) -> _Portion:
        request = self._request
        if self._is_widened:
            room = max(1, self._target.counter().on_node(node_type, IDLE))
            return _Portion(
                ranks, 1, count(node_type.cores), count(node_type.gpus) * WHOLE_GPU, room
            )
        piece = (request.sized_for(node_type.key.own_cores) if request.sizes else request).piece
        cores, gpus = piece.cores, piece.gpus
        if piece.whole_cell:
            geometry = node_type.by_package if piece.level == "socket" else node_type.geometry
            for in_cell in map(geometry.contents, geometry.cells(piece.level)):
                cores, gpus = max(cores, count(in_cell[0])), max(gpus, count(in_cell[1]))
        gpu_units = piece.units * gpus * (piece.gpu_share or WHOLE_GPU)
        return _Portion(ranks, int(bool(request.nodes)), piece.units * cores, gpu_units, 1)

    def _on_small_types(self, portions: list[_Portion]) -> list[Target]:
        """The target for a job whose size follows from its pieces. A count range is cut short."""
        small = [it for it in portions if it.most_within(self._most) >= self._request.needed]
        if not small:
            return []
        request = self._request.up_to(min([it.most_within(self._most) for it in small]))
        return [Target(request, RankSet.union(it.ranks for it in small))]

    def _with_few_nodes(self, portions: list[_Portion]) -> list[Target]:
        """Targets for slots on whole nodes: the larger the nodes, the fewer it may have.

        The one that leaves the job most nodes to choose from comes first.
        """
        request, found = self._request, []
        for nodes in sorted({it.most_within(self._most) for it in portions} - {0}):
            small = [it for it in portions if it.most_within(self._most) >= nodes]
            choice = sum([len(it.ranks) for it in small if it.room * nodes >= request.needed])
            ranks = RankSet.union(it.ranks for it in small)
            found.append((choice, Target(request, ranks, nodes * (nodes < request.pieces.most))))
        return [target for _, target in sorted(found, key=lambda pair: -pair[0])]

    def _adds_nodes(self, target: Target, extent: Extent) -> Steps[bool]:
        """Whether slots need more nodes than the limit, and than they would as Flux sees them."""
        tree = self._ask.resources
        if target.request.nodes or extent.nodes <= self._most.nnodes:
            return False
        plain = Request(None, tree.slots, Shape(tree.slots.least, tree.cores, tree.gpus)).least()
        fewest = yield from self._matcher.fits(self._cluster.whole, Target(plain, target.ranks))
        return bool(fewest and fewest.nodes < extent.nodes)

    def _excess(self, sizes: list[JobSize]) -> Excess:
        """Blame the smallest of the sizes that are over a limit."""
        amount, key = next(
            (amount, key)
            for size in sorted(sizes)
            for key, amount, most in zip(JobSize._fields, size, self._most)
            if amount > most
        )
        tree, shape, allowance = self._ask.resources, self._request.shape, self._request.allowance
        cause, rests_on_topology = "all of its resource tree counts", False
        if self._is_widened:
            cause = f"{'its slot is exclusive' if tree.exclusive else 'exclusive = true'}"
            cause += ", so it takes whole nodes"
        elif shape.whole_cell:
            cause, rests_on_topology = f"each {shape.level} that it takes is exclusive", True
        elif key == "ngpus" and not tree.gpus:
            cause = "topo.gpu-model, gpu-mem and gpu-share give each slot a GPU, or its share"
        elif key == "ncores" and allowance and allowance.min_cores:
            cause = f"min-cores-per-gpu = {allowance.min_cores} adds cores"
            rests_on_topology = allowance.min_cores == FAIR
        return Excess(self._text(key, amount, cause), rests_on_topology)

    def _text(self, key: str, amount: int, cause: str) -> str:
        queue = f" for queue {quote(self._ask.queue)}" if self._ask.queue else ""
        return (
            f"it would get {plural(amount, _NOUNS[key])}, which is over "
            f"policy.limits.job-size.max.{key} = {getattr(self._limits, key)}{queue}: {cause}"
        )
