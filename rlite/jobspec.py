"""Jobspec, version 1 (RFC 25) and the canonical form (RFC 14), reduced to what is scheduled."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from rlite import count
from rlite.count import Count
from rlite.errors import InputError, quote
from rlite.words import shorten

MAX_DEPTH = 16
MAX_VERTICES = 64
MAX_NAME = 255

_LEVELS = {"numa": "numa", "numanode": "numa", "socket": "socket", "package": "socket"}
_CONTAINERS = ("node", "slot", *_LEVELS)
_ONE = Count.exactly(1)


class Level(NamedTuple):
    """A NUMA node or socket named in the resource tree."""

    kind: str  # "numa" or "socket"
    amount: int
    above_slot: bool
    exclusive: bool


class Extra(NamedTuple):
    """A resource other than cores and GPUs."""

    type: str
    amount: int
    per: str  # "slot", "node" or "job"
    unit: str = ""


class Resources(NamedTuple):
    """A job's resource tree. Amounts are for each slot, or for each level inside a slot."""

    nodes: Count | None
    slots: Count  # on each node if `nodes` is given, else in all
    cores: int
    gpus: int = 0
    exclusive: bool = False
    level: Level | None = None
    extras: tuple[Extra, ...] = ()


class _Vertex(NamedTuple):
    type: str
    amount: Count
    exclusive: bool
    unit: str
    above: tuple[_Vertex, ...]


def system_attributes(jobspec: object) -> dict[str, Any]:
    """The `attributes.system` object, empty if there is none."""
    if not isinstance(jobspec, dict):
        raise InputError(f"jobspec must be an object, not {quote(jobspec)}")
    attributes = jobspec.get("attributes") or {}
    system = attributes.get("system") or {} if isinstance(attributes, dict) else None
    if not isinstance(system, dict):
        raise InputError("jobspec attributes and attributes.system must be objects")
    return system


def duration(jobspec: dict[str, Any]) -> float:
    """The time limit in seconds; 0 means none."""
    value = system_attributes(jobspec).get("duration")
    if value is None:
        if jobspec.get("version") == 1:
            raise InputError("jobspec version 1 needs attributes.system.duration")
        return 0.0
    if isinstance(value, bool) or not isinstance(value, (int, float)) or not 0 <= value <= 1e300:
        if value == math.inf:
            return 0.0
        raise InputError(f"duration must be a number of seconds, 0 or more, not {quote(value)}")
    return float(value)


def resources(tree: object) -> Resources:
    """Read a jobspec's `resources` list."""
    vertices: list[_Vertex] = []
    _walk(tree, (), vertices)
    containers = [vertex for vertex in vertices if vertex.type in _CONTAINERS]
    chain = (*containers[-1].above, containers[-1]) if containers else ()
    kinds = [_LEVELS.get(vertex.type, vertex.type) for vertex in chain]
    if len(chain) != len(containers) or len(set(kinds)) != len(kinds):
        raise InputError("jobspec may have one node, slot, socket and numa, each inside the last")
    if "slot" not in kinds:
        raise InputError("jobspec has no slot")
    by_kind = dict(zip(kinds, chain))
    node, slot = by_kind.get("node"), by_kind["slot"]
    level = _level(kinds, chain)
    exclusive = slot.exclusive or bool(node and node.exclusive)
    if node and kinds.index("slot") < kinds.index("node"):
        nodes: Count | None = slot.amount.times(node.amount)
        slots = _ONE
    elif node or not exclusive:
        nodes, slots = node.amount if node else None, slot.amount
    else:
        nodes, slots = slot.amount, _ONE
    amounts = {"core": 0, "gpu": 0}
    extras = []
    for vertex in vertices:
        if vertex.type in _CONTAINERS:
            continue
        inside = [outer for outer in vertex.above if outer.type in _CONTAINERS]
        amount = math.prod(v.amount.least for v in (*vertex.above[len(inside) :], vertex))
        if vertex.type in amounts:
            if len(inside) != len(chain):
                raise InputError(f"jobspec has {vertex.type} outside its {chain[-1].type}")
            amounts[vertex.type] += amount
        else:
            per = "slot" if slot in inside else "node" if inside else "job"
            if level and level.above_slot == (per == "node") and by_kind[level.kind] in inside:
                amount *= level.amount
            extras.append(Extra(vertex.type, amount, per, vertex.unit))
    if not amounts["core"] and not exclusive and not (level and level.exclusive):
        raise InputError("jobspec has no core in its slot")
    cores, gpus = amounts["core"] or 1, amounts["gpu"]
    return Resources(nodes, slots, cores, gpus, exclusive, level, tuple(extras))


def _walk(tree: object, above: tuple[_Vertex, ...], found: list[_Vertex]) -> None:
    if not isinstance(tree, list) or not (tree or above):
        raise InputError(f"jobspec resources must be a list of resources, not {quote(tree)}")
    if len(above) > MAX_DEPTH:
        raise InputError(f"jobspec resources are nested more than {MAX_DEPTH} deep")
    for entry in tree:
        kind = entry.get("type") if isinstance(entry, dict) else None
        if not isinstance(kind, str):
            raise InputError("each jobspec resource must be an object with a string 'type'")
        if len(found) >= MAX_VERTICES:
            raise InputError(f"jobspec names more than {MAX_VERTICES} resources")
        if kind in _CONTAINERS and above and above[-1].type not in _CONTAINERS:
            raise InputError(f"jobspec puts {kind} inside {quote(above[-1].type)}")
        _check_name("type", kind)
        unit = entry.get("unit") or ""
        _check_name("unit", unit)
        amount = count.parse(entry.get("count", 1), shorten(kind, 40))
        vertex = _Vertex(kind, amount, bool(entry.get("exclusive")), unit, above)
        found.append(vertex)
        if "with" in entry:
            _walk(entry["with"], (*above, vertex), found)


def _check_name(key: str, name: object) -> None:
    """Refuse a type or unit that is not fit to keep.

    Both are repeated in messages and reports, and kept while the job waits.
    """
    if not isinstance(name, str) or len(name) > MAX_NAME or not name.isprintable():
        raise InputError(
            f"a resource's {key} must be at most {MAX_NAME} printable characters, not {quote(name)}"
        )


def _level(kinds: list[str], chain: tuple[_Vertex, ...]) -> Level | None:
    places = [n for n, kind in enumerate(kinds) if kind in ("numa", "socket")]
    if not places:
        return None
    if "node" in kinds[places[0] :]:
        raise InputError(f"jobspec puts node inside {kinds[places[0]]}")
    if len(places) == 2:
        # One NUMA node of one socket is just a NUMA node.
        if kinds[places[0]] == "numa" or any(chain[n].amount.most > 1 for n in places):
            raise InputError("jobspec may count either sockets or NUMA nodes, but not both")
        places = places[:1] if chain[places[0]].exclusive else places[1:]
    vertex = chain[places[0]]
    above_slot = places[0] < kinds.index("slot")
    return Level(kinds[places[0]], vertex.amount.least, above_slot, vertex.exclusive)
