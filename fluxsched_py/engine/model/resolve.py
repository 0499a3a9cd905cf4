"""Turn an ask into a request: apply the site's defaults and look up its types."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from fluxsched_py import values
from fluxsched_py.config import Config, QueueRules
from fluxsched_py.engine.model.request import (
    Allowance,
    Ask,
    NetworkRule,
    PoolAmounts,
    Request,
    Shape,
)
from fluxsched_py.options import Options, Want
from rlite.count import Count
from rlite.errors import InputError, quote, unknown
from rlite.jobspec import Extra
from rlite.words import plural


class Catalog(NamedTuple):
    """The site-defined resource types, and the levels of the network."""

    on_nodes: frozenset[str] = frozenset()
    pools: Mapping[str, int] = {}
    levels: tuple[str, ...] = ()


class _Generic(NamedTuple):
    """What a job asks for besides cores and GPUs."""

    wants: tuple[Want, ...]
    pools: PoolAmounts
    memory: int  # bytes for each slot


def resolve(ask: Ask, config: Config, catalog: Catalog, insists: bool = True) -> Request:
    """The request that an ask makes under the site's policy, before its allowance is added.

    A job no longer `insists` on its locality once `topo.wait` or `max-wait` has passed.
    """
    tree, own, rules = ask.resources, ask.options, config.rules_of(ask.queue)
    exclusive = tree.exclusive or rules.exclusive
    layers = (own, *config.defaults_of(ask.queue))
    locality, max_distance, wait, bind = (
        _first(layers, name) for name in ("locality", "max_distance", "wait", "bind")
    )
    network = _network_rule(ask, layers, catalog)
    names_none = own.locality is None and not (max_distance or network.insists)
    if own.wait is not None and names_none and locality in (None, "best"):
        locality = "ideal"
    strict = locality not in (None, "best") or bool(max_distance) or network.insists
    if not insists:
        locality, max_distance, network = None, None, NetworkRule()
    wants, pools, memory = _generic(ask, catalog, further_pieces=0)
    gpus = tree.gpus
    if own.gpu_share and gpus > 1:
        raise InputError(f"topo.gpu-share is a part of one GPU, but each slot asks for {gpus}")
    if own.gpu_share or (not gpus and (own.gpu_mem or own.gpu_model)):
        gpus = 1
    takes_whole = exclusive or bool(tree.level and tree.level.exclusive)
    if own.gpu_share and config.contained and not takes_whole:
        raise InputError(
            "a job with topo.gpu-share could open no GPU, because exec.sdexec-constrain-resources "
            "admits only whole ones; ask for -g1, and share it inside `flux batch` or `flux alloc`"
        )
    shape = Shape(
        tree.slots.least,
        tree.cores,
        gpus,
        exclusive,
        level=str(locality) if locality in ("numa", "socket") else "",
        ideal=locality == "ideal",
        spread=locality == "spread",
        max_distance=max_distance or 0,
        near=own.near,
        wants=wants,
        memory=-(-memory >> 20),
        gpu_memory=own.gpu_mem,
        gpu_models=own.gpu_model,
        gpu_share=0 if takes_whole else own.gpu_share,
        tasks=ask.tasks,
        task_a_core=ask.task_a_core,
        binds_gpus=exclusive and (ask.binds_gpus or bool(bind)),
        gpus_implied=exclusive and gpus > tree.gpus and not own.gpu_share,
        networked=bool(gpus and tree.nodes and tree.nodes.most > 1),
        packs=rules.node_order == "pack",
    )
    bundles = tree.slots
    if tree.level:
        shape, bundles = _with_level(shape, ask)
    elif tree.nodes and bundles.most == 1:
        shape = shape.by_task()
    pieces = tree.nodes or bundles
    per_piece: Counter[str] = Counter()
    if pools and pieces.most > pieces.least:
        one_more = _generic(ask, catalog, further_pieces=1).pools
        per_piece = Counter(dict(one_more)) - Counter(dict(pools))
    if rules.max_wait < math.inf:
        wait = rules.max_wait if wait is None else min(wait, rules.max_wait)
    wait = wait if insists and strict else None
    nodes = tree.nodes and _in_segments(tree.nodes, network.segment)
    each = tuple(per_piece.items())
    if nodes and tree.nodes and nodes.least > tree.nodes.least:
        pools = _generic(ask, catalog, further_pieces=nodes.least - tree.nodes.least).pools
    allowance = None if exclusive else _allowance(shape, rules)
    request = Request(nodes, bundles, shape, pools, each, wait, bool(bind), network, allowance)
    return request._replace(limits=rules.limits) if rules.limits else request


def _allowance(shape: Shape, rules: QueueRules) -> Allowance | None:
    """The allowance that a queue adds to a shape. A shape past the queue's limit is refused."""
    counts_cores = shape.gpus and not shape.whole_cell
    most = rules.max_cores_per_gpu if counts_cores else 0
    if most and shape.cores > max(1, shape.times_gpus(most)):
        gpus = plural(shape.gpus, "GPU")
        gpus = f"{values.format_share(shape.gpu_share)} GPU" if shape.gpu_share else gpus
        raise InputError(
            f"{plural(shape.cores, 'core')} for {gpus} is over max-cores-per-gpu = {most}; "
            "ask for fewer cores, more GPUs or whole nodes"
        )
    # A job with a task for each core would get more tasks with more cores.
    least = rules.min_cores_per_gpu if counts_cores and not shape.task_a_core else 0
    per_core = max(rules.min_mem_per_core, 0 if shape.memory else rules.mem_per_core)
    per_gpu = max(rules.min_mem_per_gpu, 0 if shape.memory else rules.mem_per_gpu)
    per_gpu = per_gpu if shape.gpus else 0
    return Allowance(least, most, per_core, per_gpu) if least or per_core or per_gpu else None


def _first(layers: Sequence[Options], name: str) -> Any:
    return next((value for layer in layers if (value := getattr(layer, name)) is not None), None)


def _network_rule(ask: Ask, layers: Sequence[Options], catalog: Catalog) -> NetworkRule:
    """The job's network rule. Its own option that cannot apply is refused, a default ignored."""
    own, nodes = ask.options, ask.resources.nodes
    switches, within, segment = (_first(layers, key) for key in ("switches", "within", "segment"))
    within = "" if within == "any" else within
    if not catalog.levels:
        if own.switches or (own.within and within) or (own.segment or 1) > 1:
            raise InputError("topo.switches, within and segment need a network; none is configured")
        return NetworkRule()
    if within and within not in catalog.levels:
        if own.within:
            raise InputError(f"topo.within: {unknown('level', within, catalog.levels)}")
        within = ""
    if segment == 1 or (nodes and segment and segment > nodes.most):
        segment = 0
    if segment and not (nodes and _in_segments(nodes, segment)):
        if own.segment and nodes:
            raise InputError(f"topo.segment={segment} does not divide the number of nodes")
        if own.segment:
            raise InputError("topo.segment needs a number of nodes: add -N")
        segment = 0
    if (nodes or ask.resources.slots).most == 1:
        return NetworkRule()
    return NetworkRule(switches or 0, within or "", segment or 0)


def _in_segments(nodes: Count, segment: int) -> Count | None:
    """The numbers of a count that are whole segments."""
    if not segment:
        return nodes
    spans = []
    for low, high, step in nodes.spans:
        common = math.gcd(step, segment)
        if not low % common:
            period = segment // common
            first = low + step * (-low // common * pow(step // common, -1, period) % period)
            if first <= high:
                spans.append((first, high - (high - first) % (step * period), step * period))
    return Count(tuple(spans)) if spans else None


def _with_level(shape: Shape, ask: Ask) -> tuple[Shape, Count]:
    """Apply a NUMA node or socket in the resource tree, which replaces the default locality."""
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


def _generic(ask: Ask, catalog: Catalog, further_pieces: int) -> _Generic:
    tree, memory = ask.resources, ask.options.mem
    nodes = tree.nodes.least if tree.nodes else 1
    slots = tree.slots.least * (tree.level.amount if tree.level and tree.level.above_slot else 1)
    if tree.nodes:
        nodes += further_pieces
    else:
        slots += further_pieces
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
    return _Generic(tuple(wants.values()), tuple(sorted(pools.items())), memory)


def _memory(extra: Extra, slots_a_node: int) -> int:
    size = values.size("memory", f"{extra.amount}{extra.unit or 'G'}")
    if extra.per == "slot":
        return size
    if extra.per == "job" or not slots_a_node:
        raise InputError("memory must be inside the node or the slot")
    return -(-size // slots_a_node)
