"""From a jobspec to what the matcher looks for."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from fluxsched_py import options, values
from fluxsched_py.config import Config
from fluxsched_py.options import Options, Want
from rlite import constraint, jobspec
from rlite.constraint import Constraint
from rlite.count import Count
from rlite.errors import InputError, quote, unknown
from rlite.jobspec import Extra, Resources

ONE_TASK_A_CORE = -1
_MAX_CACHED = 4096


class Ask(NamedTuple):
    """A jobspec without its duration. It does not depend on the site, so like jobs share one."""

    resources: Resources
    options: Options = Options()
    constraint: Constraint | None = None
    queue: str = ""
    tasks: int = 0  # on each node, where that is not one for each slot
    binds_gpus: bool = False
    instance: bool = False  # the job is a nested Flux instance


class Shape(NamedTuple):
    """A job's part of one node: some bundles, which are usually just slots.

    The search places *units* of `cores` and `gpus`. A level inside a slot makes a bundle
    of several units; a level around slots makes one unit that is cut into slots.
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
    gpu_model: str = ""
    gpu_share: int = 0
    tasks: int = 0
    binds_gpus: bool = False
    networked: bool = False  # the job has other nodes too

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

    def by_task(self) -> Shape:
        """A node's one slot as equal units, so that each task gets cores by its own GPUs."""
        whole = self.exclusive or self.level or self.max_distance or self.memory or self.wants
        units = math.gcd(self.cores, self.gpus, max(0, self.tasks))
        if whole or not (self.tasks and self.gpus):
            return self
        return self._replace(
            cores=self.cores // units, gpus=self.gpus // units, units_per_bundle=units
        )

    def bare(self) -> Shape:
        """Only the cores and whole GPUs."""
        gpus = 0 if self.gpu_share else self.gpus
        return Shape(
            self.bundles,
            self.cores,
            gpus,
            self.exclusive,
            "",
            self.units_per_bundle,
            self.slots_per_unit,
        )


class Request(NamedTuple):
    """An ask under the site's policy."""

    nodes: Count | None
    bundles: Count  # on each node if `nodes` is given, else in all
    shape: Shape  # for the least amount
    pools: tuple[tuple[str, int], ...] = ()
    wait: float | None = None  # seconds for which its locality is insisted on
    bind: bool = False

    @property
    def needed(self) -> int:
        """The least that it can start with: nodes if it counts them, else bundles."""
        return (self.nodes or self.bundles).least

    @property
    def piece(self) -> Shape:
        """The least that one node must give to be of use."""
        return self.shape if self.nodes else self.shape._replace(bundles=1)

    def least(self) -> Request:
        """The request with a count range held at its minimum."""
        exactly = Count.exactly(self.needed)
        return self._replace(nodes=exactly) if self.nodes else self._replace(bundles=exactly)


class Catalog(NamedTuple):
    """The site-defined resource types."""

    on_nodes: frozenset[str] = frozenset()
    pools: Mapping[str, int] = {}


class JobspecReader:
    """Reads jobspecs, once for each distinct one."""

    def __init__(self) -> None:
        self._asks: dict[str, Ask] = {}

    def read(self, spec: Any) -> tuple[Ask, float]:
        """The ask and the duration."""
        system = jobspec.system_attributes(spec)
        shell = _table(_table(system.get("shell")).get("options"))
        parts = (
            spec.get("resources"),
            system.get("topo"),
            system.get("constraints"),
            system.get("queue"),
            shell.get("per-resource"),
            shell.get("gpu-affinity") == "per-task",
            "batch" in system or _starts_flux(spec.get("tasks")),
        )
        try:
            key = repr(parts)
        except RecursionError:
            raise InputError("jobspec is nested too deep") from None
        ask = self._asks.get(key)
        if ask is None:
            if len(self._asks) >= _MAX_CACHED:
                self._asks.clear()
            ask = Ask(
                jobspec.resources(parts[0]),
                options.parse(parts[1]),
                constraint.parse(parts[2]),
                str(parts[3] or ""),
                _tasks(_table(parts[4])),
                *parts[5:],
            )
            if len(key) < 4096:
                self._asks[key] = ask
        return ask, jobspec.duration(spec)


def _table(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _tasks(per_resource: dict[str, Any]) -> int:
    if per_resource.get("type") == "core":
        return ONE_TASK_A_CORE
    number = per_resource.get("count", 1) if per_resource else 0
    return number if isinstance(number, int) and number > 0 else 0


def _starts_flux(tasks: object) -> bool:
    command = _table(tasks[0]).get("command") if isinstance(tasks, list) and tasks else None
    return (
        isinstance(command, list)
        and command[1:2] in (["broker"], ["start"])
        and str(command[0]).rpartition("/")[2] == "flux"
    )


def resolve(ask: Ask, config: Config, catalog: Catalog, insists: bool = True) -> Request:
    """Apply site defaults and look up types. A job no longer `insists` after `topo.wait`."""
    tree, own = ask.resources, ask.options
    layers = (own, config.queues.get(ask.queue, Options()), config.defaults)
    locality, max_distance, wait, bind = (
        next((value for layer in layers if (value := getattr(layer, name)) is not None), None)
        for name in ("locality", "max_distance", "wait", "bind")
    )
    if (
        own.wait is not None
        and own.locality is None
        and not max_distance
        and locality in (None, "best")
    ):
        locality = "ideal"
    strict = locality not in (None, "best") or bool(max_distance)
    if not insists:
        locality = max_distance = None
    wants, pools, memory = _generic(ask, catalog)
    gpus = tree.gpus
    if own.gpu_share and gpus > 1:
        raise InputError(f"topo.gpu-share is a part of one GPU, but each slot asks for {gpus}")
    if own.gpu_share or (not gpus and (own.gpu_mem or own.gpu_model)):
        gpus = 1
    takes_whole = tree.exclusive or bool(tree.level and tree.level.exclusive)
    if own.gpu_share and config.contained and not takes_whole:
        raise InputError(
            "a job with topo.gpu-share could open no GPU, because exec.sdexec-constrain-resources "
            "admits only whole ones; ask for -g1, and share it inside `flux batch` or `flux alloc`"
        )
    shape = Shape(
        tree.slots.least,
        tree.cores,
        gpus,
        tree.exclusive,
        level=str(locality) if locality in ("numa", "socket") else "",
        ideal=locality == "ideal",
        spread=locality == "spread",
        max_distance=max_distance or 0,
        near=own.near,
        wants=wants,
        memory=-(-memory >> 20),
        gpu_memory=own.gpu_mem,
        gpu_model=own.gpu_model,
        gpu_share=0 if takes_whole else own.gpu_share,
        tasks=ask.tasks,
        binds_gpus=tree.exclusive and (ask.binds_gpus or bool(bind)),
        networked=bool(gpus and tree.nodes and tree.nodes.most > 1),
    )
    amount = tree.slots
    if tree.level:
        shape, amount = _with_level(shape, ask)
    elif tree.nodes and amount.most == 1:
        shape = shape.by_task()
    wait = wait if insists and strict else None
    return Request(tree.nodes, amount, shape, pools, wait, bool(bind))


def _with_level(shape: Shape, ask: Ask) -> tuple[Shape, Count]:
    """A NUMA node or socket in the resource tree replaces the site's default locality."""
    tree, level = ask.resources, ask.resources.level
    assert level
    if ask.options.locality in ("numa", "socket", "spread") and ask.options.locality != level.kind:
        raise InputError(
            f"topo.locality={ask.options.locality} conflicts with the {level.kind} level"
        )
    shape = shape._replace(level=level.kind, spread=False, whole_cell=level.exclusive)
    if shape.gpu_share and (level.amount > 1 or level.above_slot):
        raise InputError(f"topo.gpu-share cannot be combined with a counted {level.kind} level")
    if not level.above_slot:
        return shape._replace(units_per_bundle=level.amount), tree.slots
    each = tree.slots.least
    shape = shape._replace(
        bundles=level.amount, cores=shape.cores * each, gpus=shape.gpus * each, slots_per_unit=each
    )
    return shape._replace(distinct=True), Count.exactly(level.amount)


def _generic(
    ask: Ask, catalog: Catalog
) -> tuple[tuple[Want, ...], tuple[tuple[str, int], ...], int]:
    """Node resources, pool amounts, and bytes of memory for each slot."""
    tree, memory = ask.resources, ask.options.mem
    nodes = tree.nodes.least if tree.nodes else 1
    slots = tree.slots.least * (tree.level.amount if tree.level and tree.level.above_slot else 1)
    asked = [(want, 1) for want in ask.options.gres]
    for extra in tree.extras:
        if extra.type == "memory":
            memory += _memory(extra, slots if tree.nodes else 0)
        elif extra.per == "job" and extra.type in catalog.on_nodes:
            raise InputError(f"{extra.type} is on nodes: put it inside the node or the slot")
        else:
            times = {"job": 1, "node": nodes, "slot": nodes * slots}[extra.per]
            asked.append((Want(extra.type, extra.amount, (), extra.per == "slot"), times))
    wants: dict[str, Want] = {}
    pools: dict[str, int] = {}
    for want, times in asked:
        if want.type in catalog.pools:
            if want.filters:
                raise InputError(f"{want.type} is a pool, and has no attributes to filter on")
            pools[want.type] = pools.get(want.type, 0) + want.amount * times
        elif want.type in ("gpu", "core", "memory", "mem"):
            raise InputError(f"ask for {want.type} with -g, -c or --topo-mem, not with topo.gres")
        elif want.type not in catalog.on_nodes:
            known = ("core", "gpu", "memory", "numa", "socket", *catalog.on_nodes, *catalog.pools)
            raise InputError(unknown("resource type", want.type, known))
        elif wants.setdefault(want.type, want) is not want:
            raise InputError(f"{quote(want.type)} is asked for twice")
    return tuple(wants.values()), tuple(sorted(pools.items())), memory


def _memory(extra: Extra, slots_a_node: int) -> int:
    size = values.size("memory", f"{extra.amount}{extra.unit or 'G'}")
    if extra.per == "slot":
        return size
    if extra.per == "job" or not slots_a_node:
        raise InputError("memory must be inside the node or the slot")
    return -(-size // slots_a_node)
