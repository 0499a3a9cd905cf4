"""Site-defined resources: on nodes, in pools, and in Docker swarm's KIND=VALUE form."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from fluxsched_py import options, values
from rlite import hostlist
from rlite.errors import InputError, quote

MAX_ENTRIES = 4096
MAX_ITEMS = 4096
MAX_ALL_ITEMS = 1 << 20
MAX_ATTRIBUTES = 64

_TYPE = re.compile(r"[A-Za-z][A-Za-z0-9_./-]{0,63}")
_PCI = re.compile(r"(?:([0-9a-f]{4,8}):)?([0-9a-f]{2}:[0-9a-f]{2}\.[0-7])")
_BUILT_IN = "node slot socket package numa numanode core gpu memory mem cpus gpus nic gpu_share set"
_BUILT_IN_VARIABLES = frozenset(map(values.variable, _BUILT_IN.split()))
_PLACE = ("numa", "pci", "attributes")
_ITEM_KEYS = ("name", *_PLACE)
_ENTRY_KEYS = ("type", "hosts", "count", "items", "discover", *_PLACE)

Attributes = tuple[tuple[str, str], ...]


class ItemSpec(NamedTuple):
    """One named device, and where it is if the site said."""

    name: str
    numa: int | None = None
    pci: str = ""
    attributes: Attributes = ()


class Declaration(NamedTuple):
    """One `[[sched-topo.resources]]` entry. It has a count, items, or a glob to discover by."""

    type: str
    hosts: frozenset[str] | None
    amount: int = 0
    items: tuple[ItemSpec, ...] = ()
    discover: str = ""
    attributes: Attributes = ()


def entries(name: str, value: object) -> Iterator[tuple[str, Any]]:
    """The elements of an array, each with the name that messages give it."""
    if not isinstance(value, list) or len(value) > MAX_ENTRIES:
        raise InputError(f"{name} must be an array of at most {MAX_ENTRIES} entries")
    return ((f"{name}[{n}]", entry) for n, entry in enumerate(value))


class HostSets:
    """Reads the hostlists of one config. Equal ones share a set, and all share one limit."""

    def __init__(self) -> None:
        self._by_text: dict[str, frozenset[str]] = {}
        self._hosts = self._characters = 0

    def read(self, name: str, entry: dict[str, Any]) -> frozenset[str] | None:
        """An entry's `hosts`, or None if it is for all hosts."""
        if "hosts" not in entry:
            return None
        text = entry["hosts"]
        if isinstance(text, str) and text in self._by_text:
            return self._by_text[text]
        try:
            hosts = hostlist.expand(text)
        except InputError as error:
            raise InputError(f"{name}.hosts: {error}") from None
        self._hosts += len(hosts)
        self._characters += sum(map(len, hosts))
        if self._hosts > hostlist.MAX_HOSTS or self._characters > hostlist.MAX_EXPANDED:
            raise InputError(
                f"{name}.hosts: the config's hostlists together expand past "
                f"{hostlist.MAX_HOSTS} hosts or {hostlist.MAX_EXPANDED >> 20} MiB"
            )
        found = self._by_text[text] = frozenset(hosts)
        return found


def _type(name: str, value: object) -> str:
    if not isinstance(value, str) or not _TYPE.fullmatch(value):
        raise InputError(
            f"{name}.type must be a letter and then up to 63 letters, digits and _./-, "
            f"not {quote(value)}"
        )
    if values.variable(value) in _BUILT_IN_VARIABLES:
        raise InputError(f"{name}.type {value!r} is built in; choose another name")
    return value


def _place(name: str, entry: dict[str, Any]) -> tuple[int | None, str]:
    """The NUMA node or the PCI address that an entry gives."""
    if "numa" in entry and "pci" in entry:
        raise InputError(f"{name} may have numa or pci, not both")
    if "numa" in entry:
        return values.integer(f"{name}.numa", entry["numa"], 0), ""
    if "pci" not in entry:
        return None, ""
    address = isinstance(entry["pci"], str) and _PCI.fullmatch(entry["pci"].lower())
    if not address:
        raise InputError(f"{name}.pci must be like 0000:3b:00.0, not {quote(entry['pci'])}")
    return None, f"{address[1] or '0000'}:{address[2]}"


def _attributes(name: str, entry: dict[str, Any], inherited: Attributes = ()) -> Attributes:
    if "attributes" not in entry:
        return inherited
    name, given = f"{name}.attributes", entry["attributes"]
    if not isinstance(given, dict):
        raise InputError(f"{name} must be a table, not {quote(given)}")
    if len(given) > MAX_ATTRIBUTES:
        raise InputError(f"{name} has more than {MAX_ATTRIBUTES} keys")
    found = dict(inherited)
    for key, value in given.items():
        key = values.text(f"a key of {name}", key)
        is_flag = isinstance(value, bool)
        found[key] = str(value).lower() if is_flag else values.text(f"{name}.{key}", value)
    return tuple(sorted(found.items()))


def _item(name: str, value: object, place: tuple[int | None, str], shared: Attributes) -> ItemSpec:
    """Read one item: a name, or a table that may override the place and attributes of its entry."""
    attributes = shared
    if isinstance(value, dict):
        own = values.table(name, value, _ITEM_KEYS, ("name",))
        if "numa" in own or "pci" in own:
            place = _place(name, own)
        value, attributes = own["name"], _attributes(name, own, shared)
    label = values.text(f"{name}.name", value)
    if "," in label:
        raise InputError(f"{name}: an item's name may not hold a comma: {quote(label)}")
    return ItemSpec(label, *place, attributes)


def declaration(name: str, value: object, host_sets: HostSets) -> Declaration:
    """Read one node resource."""
    entry = values.table(name, value, _ENTRY_KEYS, ("type",))
    if len(entry.keys() & {"count", "items", "discover"}) != 1:
        raise InputError(f"{name} needs exactly one of count, items and discover")
    kind, hosts = _type(name, entry["type"]), host_sets.read(name, entry)
    if "count" in entry and entry.keys().isdisjoint(_PLACE):
        return Declaration(kind, hosts, values.integer(f"{name}.count", entry["count"], 0))
    attributes = _attributes(name, entry)
    if "discover" in entry:
        if "numa" in entry or "pci" in entry:
            raise InputError(f"{name}: discovered items take their place from the topology")
        glob = options.glob(f"{name}.discover", entry["discover"])
        return Declaration(kind, hosts, discover=glob, attributes=attributes)
    place = _place(name, entry)
    if "count" in entry:
        # Units with a place or attributes need an identity; they are numbered on each node.
        amount = values.integer(f"{name}.count", entry["count"], 0, MAX_ITEMS)
        return Declaration(kind, hosts, items=(ItemSpec("", *place, attributes),) * amount)
    listed = entries(f"{name}.items", entry["items"])
    items = [_item(label, item, place, attributes) for label, item in listed]
    return Declaration(kind, hosts, items=tuple(items))


def declarations(name: str, value: object, host_sets: HostSets) -> tuple[Declaration, ...]:
    """Read the array of node resources."""
    found, items = [], 0
    for label, entry in entries(name, value):
        found.append(declaration(label, entry, host_sets))
        items += len(found[-1].items)
        if items > MAX_ALL_ITEMS:
            raise InputError(f"{name} has more than {MAX_ALL_ITEMS} items")
    return tuple(found)


def pool(name: str, value: object) -> tuple[str, int]:
    """Read one instance-wide counter."""
    entry = values.table(name, value, ("type", "count"), ("type", "count"))
    return _type(name, entry["type"]), values.integer(f"{name}.count", entry["count"], 0)


def from_swarm(terms: Iterable[str]) -> list[Declaration]:
    """Read resources by swarm's rule.

    One integer makes a counter, and anything else names an item.
    """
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
        found.append(declaration(f"generic-resources.{kind}", {"type": kind, **entry}, HostSets()))
    return found


def check_together(name: str, declared: Sequence[Declaration], pools: Sequence[str]) -> None:
    """Refuse names that collide, in the environment or on one node."""
    owners: dict[str, str] = {}
    for kind in dict.fromkeys([*[d.type for d in declared], *pools]):
        variable = values.variable(kind)
        other = owners.setdefault(variable, kind)
        if other != kind:
            raise InputError(f"{name}: types {other!r} and {kind!r} both set {variable}")
    counted = {d.type for d in declared if d.amount}
    named = {d.type for d in declared if d.items or d.discover}
    for kind in counted & named:
        raise InputError(f"{name}.resources: {kind!r} is both a plain count and a set of items")
    for kind, times in Counter(pools).items():
        if times > 1 or kind in counted or kind in named:
            raise InputError(f"{name}.pools: {kind!r} is declared twice")
    _check_items_differ(name, declared)


def _check_items_differ(name: str, declared: Sequence[Declaration]) -> None:
    """Refuse two items of one name, unless they are on different hosts."""
    uses: dict[tuple[str, str], list[frozenset[str] | None]] = {}
    for entry in declared:
        for item in entry.items:
            if item.name and entry.hosts != frozenset():
                uses.setdefault((entry.type, item.name), []).append(entry.hosts)
    # The items of one entry are usually on the same hosts, which are compared only once.
    repeated = {tuple(host_sets): key for key, host_sets in uses.items() if len(host_sets) > 1}
    for host_sets, (kind, label) in repeated.items():
        seen: set[str] = set()
        for hosts in host_sets:
            if hosts is None or not seen.isdisjoint(hosts):
                raise InputError(f"{name}.resources: {kind} {label!r} is on one node twice")
            seen |= hosts
