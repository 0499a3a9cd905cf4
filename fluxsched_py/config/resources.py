"""Site-defined resources: on nodes, in pools, and in Docker swarm's KIND=VALUE form."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from fluxsched_py import values
from rlite import hostlist
from rlite.errors import InputError, quote, unknown

MAX_ENTRIES = 4096
MAX_ITEMS = 4096

_TYPE = re.compile(r"[A-Za-z][A-Za-z0-9_./-]{0,63}")
_PCI = re.compile(r"(?:([0-9a-f]{4,8}):)?([0-9a-f]{2}:[0-9a-f]{2}\.[0-7])")
_BUILT_IN = "node slot socket package numa numanode core gpu memory mem cpus gpus nic gpu_share set"
_PLACE = ("numa", "pci", "attributes")


class ItemSpec(NamedTuple):
    """One named device, and where it is if the site said."""

    name: str
    numa: int | None = None
    pci: str = ""
    attributes: tuple[tuple[str, str], ...] = ()


class Declaration(NamedTuple):
    """One `[[sched-topo.resources]]` entry. It has a count, items, or a glob to discover by."""

    type: str
    hosts: frozenset[str] | None
    amount: int = 0
    items: tuple[ItemSpec, ...] = ()
    discover: str = ""
    attributes: tuple[tuple[str, str], ...] = ()


def table(
    name: str, value: object, keys: Sequence[str], required: Sequence[str] = ()
) -> dict[str, Any]:
    """A table that has only these keys."""
    if not isinstance(value, dict):
        raise InputError(f"{name} must be a table, not {quote(value)}")
    for key in value:
        if key not in keys:
            raise InputError(f"{name}: {unknown('key', key, keys)}")
    for key in required:
        if key not in value:
            raise InputError(f"{name}.{key} is missing")
    return value


def entries(name: str, value: object) -> Iterator[tuple[str, Any]]:
    """The elements of an array, each with the name that messages give it."""
    if not isinstance(value, list) or len(value) > MAX_ENTRIES:
        raise InputError(f"{name} must be an array of at most {MAX_ENTRIES} entries")
    return ((f"{name}[{n}]", entry) for n, entry in enumerate(value))


def hosts(name: str, entry: dict[str, Any]) -> frozenset[str] | None:
    """An entry's `hosts`, or None for all."""
    try:
        return frozenset(hostlist.expand(entry["hosts"])) if "hosts" in entry else None
    except InputError as error:
        raise InputError(f"{name}.hosts: {error}") from None


def _type(name: str, value: object) -> str:
    if not isinstance(value, str) or not _TYPE.fullmatch(value):
        raise InputError(
            f"{name}.type must be a letter and then up to 63 letters, digits and _./-, "
            f"not {quote(value)}"
        )
    if values.variable(value) in map(values.variable, _BUILT_IN.split()):
        raise InputError(f"{name}.type {value!r} is built in; choose another name")
    return value


def _item(name: str, label: object, place: dict[str, Any]) -> ItemSpec:
    label = values.text(f"{name}.name", label)
    if "," in label:
        raise InputError(f"{name}: an item's name may not hold a comma: {quote(label)}")
    if "numa" in place and "pci" in place:
        raise InputError(f"{name} may have numa or pci, not both")
    numa = values.integer(f"{name}.numa", place["numa"], 0) if "numa" in place else None
    address = _PCI.fullmatch(str(place.get("pci", "")).lower())
    if "pci" in place and not address:
        raise InputError(f"{name}.pci must be like 0000:3b:00.0, not {quote(place['pci'])}")
    pci = f"{address[1] or '0000'}:{address[2]}" if address else ""
    return ItemSpec(label, numa, pci, _attributes(name, place))


def _attributes(name: str, entry: dict[str, Any]) -> tuple[tuple[str, str], ...]:
    found = entry.get("attributes", {})
    if not isinstance(found, dict):
        raise InputError(f"{name}.attributes must be a table, not {quote(found)}")
    return tuple(
        (key, str(v).lower() if isinstance(v, bool) else values.text(f"{name}.attributes.{key}", v))
        for key, v in sorted(found.items())
    )


def declaration(name: str, value: object) -> Declaration:
    """Read one node resource."""
    entry = table(name, value, ("type", "hosts", "count", "items", "discover", *_PLACE), ("type",))
    if sum(key in entry for key in ("count", "items", "discover")) != 1:
        raise InputError(f"{name} needs exactly one of count, items and discover")
    base = Declaration(_type(name, entry["type"]), hosts(name, entry))
    place = {key: entry[key] for key in _PLACE if key in entry}
    if "discover" in entry:
        if place.keys() - {"attributes"}:
            raise InputError(f"{name}: discovered items take their place from the topology")
        glob = values.text(f"{name}.discover", entry["discover"])
        return base._replace(discover=glob, attributes=_attributes(name, entry))
    if "count" in entry and not place:
        return base._replace(amount=values.integer(f"{name}.count", entry["count"], 0))
    if "count" in entry:
        # Units with a place or attributes need an identity; they are numbered on each node.
        amount = values.integer(f"{name}.count", entry["count"], 0, MAX_ITEMS)
        return base._replace(items=(_item(name, "0", place)._replace(name=""),) * amount)
    items = []
    for label, item in entries(f"{name}.items", entry["items"]):
        own = table(label, item, ("name", *_PLACE), ("name",)) if isinstance(item, dict) else {}
        attributes = dict(_attributes(name, place) + _attributes(label, own))
        where = own if own.keys() & {"numa", "pci"} else place
        items.append(_item(label, own.get("name", item), {**where, "attributes": attributes}))
    return base._replace(items=tuple(items))


def pool(name: str, value: object) -> tuple[str, int]:
    """Read one instance-wide counter."""
    entry = table(name, value, ("type", "count"), ("type", "count"))
    return _type(name, entry["type"]), values.integer(f"{name}.count", entry["count"], 0)


def from_swarm(terms: Iterable[str]) -> list[Declaration]:
    """Swarm's rule: one integer makes a counter, and anything else names an item."""
    kinds: dict[str, list[str]] = {}
    for term in terms:
        if term.count("=") != 1:
            raise InputError(f"generic-resources term {quote(term)} is not KIND=VALUE")
        kind, value = (part.strip() for part in term.split("="))
        kinds.setdefault(kind, []).append(value)
    found = []
    for kind, given in kinds.items():
        counted = any(re.fullmatch("-?[0-9]+", value) for value in given)
        if counted and len(given) > 1:
            raise InputError(f"generic-resources: {kind} needs one count or only names")
        entry: dict[str, object] = {"count": given[0]} if counted else {"items": given}
        found.append(declaration(f"generic-resources.{kind}", {"type": kind, **entry}))
    return found


def check_together(name: str, declared: Sequence[Declaration], pools: Sequence[str]) -> None:
    """Refuse names that collide, in the environment or on one node."""
    owners: dict[str, str] = {}
    for kind in [d.type for d in declared] + list(pools):
        if owners.setdefault(values.variable(kind), kind) != kind:
            other = owners[values.variable(kind)]
            raise InputError(
                f"{name}: types {other!r} and {kind!r} both set {values.variable(kind)}"
            )
    counted = {d.type for d in declared if d.amount}
    named = {d.type for d in declared if d.items or d.discover}
    for kind in counted & named:
        raise InputError(f"{name}.resources: {kind!r} is both a plain count and a set of items")
    for kind in pools:
        if pools.count(kind) > 1 or kind in counted | named:
            raise InputError(f"{name}.pools: {kind!r} is declared twice")
    places: dict[tuple[str, str], set[str] | None] = {}
    for entry in declared:
        for key in [(entry.type, item.name) for item in entry.items if item.name]:
            seen = places.get(key, set())
            if seen is None or (seen and (entry.hosts is None or seen & entry.hosts)):
                raise InputError(f"{name}.resources: {key[0]} {key[1]!r} is on one node twice")
            seen.update(entry.hosts or ())
            places[key] = None if entry.hosts is None else seen
