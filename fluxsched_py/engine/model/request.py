"""What a job asks for, and what the matcher looks for."""

from __future__ import annotations

import math
from typing import NamedTuple

from fluxsched_py import values
from fluxsched_py.config import JobSize, Limits
from fluxsched_py.engine.model.ranks import RankSet
from fluxsched_py.options import Options, Want
from rlite.constraint import Constraint
from rlite.count import Count
from rlite.jobspec import Resources

PoolAmounts = tuple[tuple[str, int], ...]  # (type, amount)
NOTHING = JobSize(0, 0, 0)


class Ask(NamedTuple):
    """A jobspec without its duration. It does not depend on the site, so like jobs share one."""

    resources: Resources
    options: Options = Options()
    constraint: Constraint | None = None
    queue: str = ""
    tasks: int = 0  # on each node, where that is not one for each slot
    task_a_core: bool = False  # instead, it has a task for each core that it gets
    binds_gpus: bool = False
    instance: bool = False  # the job is a nested Flux instance
    preemptible_after: float | None = None  # seconds; None leaves it to the job's queue
    open_ended: bool = False  # it has no limit of its own, so it is cut to its advance reservation
    counted: JobSize = NOTHING  # its size as Flux checks it against `policy.limits`
    names_whole_nodes: bool = False  # it has an exclusive node, as stock Flux understands it


class Shape(NamedTuple):
    """A job's part of one node: some bundles.

    A *bundle* is slots that cannot be split over nodes, and usually one slot. A *unit* is the
    `cores` and `gpus` that the search keeps together, and usually a slot too. A level inside a slot
    makes a bundle of several units; a level around slots makes one unit that is cut into slots.

    A *share* is a part of one GPU. It is counted in share units, of which a GPU has `WHOLE_GPU`.
    """

    bundles: int
    cores: int
    gpus: int = 0
    exclusive: bool = False
    level: str = ""  # each unit lies in one "numa" or "socket"
    units_per_bundle: int = 1
    slots_per_unit: int = 1
    distinct: bool = False  # no two bundles share a cell
    whole_cell: bool = False
    ideal: bool = False
    spread: bool = False
    max_distance: int = 0
    near: tuple[str, ...] = ()
    wants: tuple[Want, ...] = ()
    memory: int = 0  # MiB for each slot
    gpu_memory: int = 0
    gpu_models: tuple[str, ...] = ()  # globs, the favourite first
    gpu_share: int = 0
    tasks: int = 0
    task_a_core: bool = False
    binds_gpus: bool = False
    gpus_implied: bool = False  # it names no number of GPUs, only their model or memory
    networked: bool = False  # the job has other nodes too
    packs: bool = False  # it takes the fullest node, and not the one with the lowest cost

    @property
    def units(self) -> int:
        """How many units the search places."""
        return self.bundles * self.units_per_bundle

    @property
    def slots(self) -> int:
        """How many slots the job sees."""
        return self.bundles * self.slots_per_unit

    @property
    def gpu_fraction(self) -> float:
        """The part of a GPU that each slot shares, or 0."""
        return self.gpu_share / values.WHOLE_GPU

    @property
    def all_cores(self) -> int:
        """The number of cores in all its units."""
        return self.bundles * self.units_per_bundle * self.cores

    @property
    def unit_memory(self) -> int:
        """The MiB of memory that each unit needs."""
        return -(-self.memory * self.slots_per_unit // self.units_per_bundle)

    @property
    def whole_gpus(self) -> int:
        """The number of GPUs in all its units, or 0 if it takes only shares."""
        return 0 if self.gpu_share else self.bundles * self.units_per_bundle * self.gpus

    @property
    def locality(self) -> str:
        """The value of `topo.locality` that it insists on, if any."""
        return self.level or ("ideal" if self.ideal else "spread" if self.spread else "")

    @property
    def strict(self) -> bool:
        """Whether it refuses some placements for their locality."""
        return bool(self.locality or self.max_distance)

    @property
    def sees_equipment(self) -> bool:
        """Whether a node's items and counters can make a difference to it."""
        return bool(self.wants or self.near)

    @property
    def picky(self) -> bool:
        """Whether it may refuse a node that has enough free cores and GPUs."""
        filtered = self.gpu_memory or self.gpu_models
        return bool(self.strict or self.wants or self.memory or self.gpu_share or filtered)

    def times_gpus(self, amount: int) -> int:
        """Scale an amount for each whole GPU to one unit's GPUs or share, rounding down."""
        return amount * self.gpus * (self.gpu_share or values.WHOLE_GPU) // values.WHOLE_GPU

    def by_task(self) -> Shape:
        """The shape with its one slot cut into equal units, so tasks get cores near their GPUs."""
        whole = self.exclusive or self.level or self.max_distance or self.memory or self.wants
        units = math.gcd(self.cores, self.gpus, self.tasks)
        if whole or not ((self.tasks or self.task_a_core) and self.gpus):
            return self
        return self._replace(
            cores=self.cores // units, gpus=self.gpus // units, units_per_bundle=units
        )

    def bare(self) -> Shape:
        """The shape without anything but its cores and whole GPUs."""
        return Shape(
            self.bundles,
            self.cores,
            0 if self.gpu_share else self.gpus,
            self.exclusive,
            units_per_bundle=self.units_per_bundle,
            slots_per_unit=self.slots_per_unit,
            gpus_implied=self.gpus_implied,
        )


class NetworkRule(NamedTuple):
    """What a job insists on between its nodes."""

    switches: int = 0  # the most leaf switches
    within: str = ""  # the level of which one branch must hold it
    segment: int = 0  # each so many consecutive nodes share a block, or else a leaf

    @property
    def insists(self) -> bool:
        """Whether the job insists on anything in the network."""
        return any(self)


class Allowance(NamedTuple):
    """The cores and memory that a queue adds to a job that shares nodes.

    A field is 0 if it does not apply.
    """

    min_cores: int | str = 0  # for each GPU: a number, or the config's FAIR
    max_cores: int = 0  # for each GPU
    mem_per_core: int = 0  # bytes
    mem_per_gpu: int = 0

    def with_cores(self, shape: Shape, own_cores: int) -> Shape:
        """The shape with its cores raised to the minimum, where each GPU has `own_cores` cores."""
        each = own_cores if isinstance(self.min_cores, str) else self.min_cores
        each = min(each, self.max_cores or each)
        return shape._replace(cores=max(shape.cores, shape.times_gpus(each)))

    def with_memory(self, shape: Shape) -> Shape:
        """The shape with its memory raised to what its cores are charged, or its GPUs if more."""
        for_unit = max(shape.cores * self.mem_per_core, shape.times_gpus(self.mem_per_gpu))
        for_slot = for_unit * shape.units_per_bundle // shape.slots_per_unit
        return shape._replace(memory=max(shape.memory, -(-for_slot >> 20)))


class Size(NamedTuple):
    """One size of a job: the nodes on which its allowance gives its slots equally many cores."""

    own_cores: int  # of a GPU on one of them
    ranks: RankSet


class Request(NamedTuple):
    """An ask under the site's policy.

    It is counted in *pieces*: nodes if it names a number of them, else bundles.
    """

    nodes: Count | None
    bundles: Count  # on each node if `nodes` is given, else in all
    shape: Shape  # with the fewest bundles
    pools: PoolAmounts = ()  # for the fewest pieces
    pools_per_piece: PoolAmounts = ()  # for each further piece of a count range
    wait: float | None = None  # seconds for which its locality is insisted on
    bind: bool = False
    network: NetworkRule = NetworkRule()
    allowance: Allowance | None = None
    sizes: tuple[Size, ...] = ()  # if it may have any of several; `shape` is then the smallest
    limits: Limits | None = None  # Flux's, for its queue

    @property
    def pieces(self) -> Count:
        """The numbers of pieces that it accepts."""
        return self.nodes or self.bundles

    @property
    def needed(self) -> int:
        """The fewest pieces that it can start with."""
        return self.pieces.least

    @property
    def piece(self) -> Shape:
        """The shape of one piece."""
        return self.shape if self.nodes else self.shape._replace(bundles=1)

    def sized_for(self, own_cores: int) -> Request:
        """The request on nodes where each GPU has so many cores of its own."""
        assert self.allowance
        shape = self.allowance.with_cores(self.shape, own_cores)
        shape = self.allowance.with_memory(shape) if shape.memory else shape
        return self._replace(shape=shape, sizes=())

    def pools_for(self, pieces: int) -> PoolAmounts:
        """What it takes from the pools with this many pieces."""
        if not self.pools_per_piece:
            return self.pools
        further, each = pieces - self.needed, dict(self.pools_per_piece)
        return tuple((kind, amount + further * each.get(kind, 0)) for kind, amount in self.pools)

    def exactly(self, pieces: int) -> Request:
        """The request with its count range fixed at one number."""
        if self.needed == self.pieces.most:
            return self
        fixed = self._replace(pools=self.pools_for(pieces), pools_per_piece=())
        if self.nodes:
            return fixed._replace(nodes=Count.exactly(pieces))
        shape = self.shape._replace(bundles=pieces)
        return fixed._replace(bundles=Count.exactly(pieces), shape=shape)

    def least(self) -> Request:
        """The request with its count range fixed at its minimum."""
        return self.exactly(self.needed)

    def within(self, free_pools: dict[str, int]) -> Request | None:
        """The request with its range cut to what the pools can supply; None if that is nothing."""
        if any([amount > free_pools[kind] for kind, amount in self.pools]):
            return None
        if not self.pools_per_piece:
            return self
        least = dict(self.pools)
        most = self.needed + min(
            (free_pools[kind] - least[kind]) // each for kind, each in self.pools_per_piece
        )
        return self.up_to(most)

    def up_to(self, most: int) -> Request:
        """The request with its count range cut to a number that is at least its minimum."""
        if most >= self.pieces.most:
            return self
        spans = self.pieces.spans
        cut = Count(tuple((low, min(high, most), step) for low, high, step in spans if low <= most))
        return self._replace(nodes=cut) if self.nodes else self._replace(bundles=cut)
