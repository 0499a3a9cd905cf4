"""Write the trees and blocks of Slurm's topology.yaml as topology.conf."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Any

from fluxsched_py import values
from fluxsched_py.network.formats import slurm_conf
from fluxsched_py.network.formats.lines import Line
from fluxsched_py.steps import finish
from rlite.errors import InputError, quote, unknown

_KINDS = ("tree", "block", "ring", "torus3d", "flat")
_SYNTAX = re.compile(r'["=\\#]')


def conf(document: object, chosen: Sequence[str]) -> tuple[list[str], list[str]]:
    """The lines of a topology.conf for the chosen topologies, and notes.

    With none chosen, the cluster's default is taken.
    """
    topologies = _topologies(document)
    defaults = [name for name, entry in topologies.items() if entry.get("cluster_default") is True]
    taken = list(dict.fromkeys(chosen)) or (defaults or list(topologies))[:1]
    kinds = {name: _kind(name, entry) for name, entry in topologies.items()}
    others = ", ".join(f"{name} ({kind})" for name, kind in kinds.items() if name not in taken)
    lines: list[Line] = []
    notes = [f"left out: {others}; --topology chooses"] if others else []
    for name in taken:
        if name not in topologies:
            raise InputError(unknown("topology", name, topologies))
        if kinds[name] == "tree":
            lines += _tree(f"{name}.tree", topologies[name]["tree"], notes)
        elif kinds[name] == "block":
            lines += _blocks(f"{name}.block", topologies[name]["block"])
        else:
            hint = f"; choose with --topology from {others}" if others else ""
            raise InputError(f"topology {name} is {kinds[name]}, not a tree or blocks{hint}")
    if len({kinds[name] for name in taken}) < len(taken):
        raise InputError("choose at most one tree and one topology of blocks")
    finish(slurm_conf.parse(", ".join(taken), lines))
    return [line.text for line in lines], notes


def _topologies(document: object) -> dict[str, dict[str, Any]]:
    if not isinstance(document, list) or not document:
        raise InputError("neither ibnetdiscover's output nor topology.yaml, a list of topologies")
    found = {}
    for number, item in enumerate(document, 1):
        entry = values.table(f"entry {number}", item, ("topology", "cluster_default", *_KINDS))
        name = _name(f"entry {number}: topology", entry.get("topology"))
        if name in found:
            raise InputError(f"topology {name} is defined twice")
        found[name] = entry
    return found


def _kind(name: str, entry: dict[str, Any]) -> str:
    kinds = [kind for kind in _KINDS if entry.get(kind)]
    if len(kinds) != 1:
        raise InputError(f"topology {name} must have exactly one of {', '.join(_KINDS)}")
    return kinds[0]


def _tree(place: str, value: object, notes: list[str]) -> Iterator[Line]:
    tree = values.table(place, value, ("switches",))
    for label, item in _items(f"{place}.switches", tree.get("switches")):
        switch = values.table(label, item, ("switch", "children", "nodes"))
        name = _name(f"{label}.switch", switch.get("switch"))
        nodes = _list(f"{label}.nodes", switch.get("nodes"))
        children = _list(f"{label}.children", switch.get("children"))
        if nodes and children:
            notes.append(f"switch {name} has nodes, so its children are dropped, as in Slurm")
        below = f"Switches={children}" if children and not nodes else f"Nodes={nodes}"
        yield Line(label, f"SwitchName={name} {below}".removesuffix(" Nodes="))


def _blocks(place: str, value: object) -> Iterator[Line]:
    table = values.table(place, value, ("blocks", "block_sizes"))
    for label, item in _items(f"{place}.blocks", table.get("blocks")):
        block = values.table(label, item, ("block", "nodes"))
        name = _name(f"{label}.block", block.get("block"))
        nodes = _list(f"{label}.nodes", block.get("nodes"))
        yield Line(label, f"BlockName={name} Nodes={nodes}".removesuffix(" Nodes="))
    label = f"{place}.block_sizes"
    if sizes := _list(label, table.get("block_sizes")):
        yield Line(label, f"BlockSizes={sizes}")


def _items(place: str, value: object) -> Iterator[tuple[str, object]]:
    if not isinstance(value, list):
        raise InputError(f"{place} must be a list, not {quote(value)}")
    return ((f"{place}[{number}]", item) for number, item in enumerate(value))


def _words(place: str, value: object) -> list[str]:
    if isinstance(value, bool) or not isinstance(value, (str, int)):
        raise InputError(f"{place} must be text, not {quote(value)}")
    words = str(value).replace(",", " ").split()
    if _SYNTAX.search(str(value)) or not all(word.isprintable() for word in words):
        raise InputError(f'{place} must be printable, without ", =, # or \\, not {quote(value)}')
    return words


def _name(place: str, value: object) -> str:
    words = _words(place, value)
    if len(words) != 1:
        raise InputError(f"{place} must be one name, not {quote(value)}")
    return words[0]


def _list(place: str, value: object) -> str:
    if value is None:
        return ""
    items = value if isinstance(value, list) else [value]
    return ",".join(word for item in items for word in _words(place, item))
