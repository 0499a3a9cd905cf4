"""The cables that `ibnetdiscover` lists, in its usual form or that of `-p`."""

from __future__ import annotations

import io
import re
from dataclasses import dataclass, field
from typing import NamedTuple

MAX_BYTES = 128 << 20

_LONGEST_LINE = 1024  # a description has at most 64 characters
_HEAD = re.compile(r'(?:Switch|Ca|Hca|Rt)\s+\d+\s+"([SHR])-(\w+)"(?:\s*#\s*"(.*)")?')
_CABLE = re.compile(r'\[(\d+)\][^"]*"([SHR])-(\w+)"\[(\d+)\](?:[^#]*#[^"]*"(.*)")?')
_PORT = r"(CA|SW|RT)\s+\d+\s+(\d+)\s+0x(\w+)"
_LINKED_PORT = re.compile(rf"{_PORT}\s[^']*?-\s+{_PORT}\s+\(\s*'(.*?)'\s+-\s+'(.*)'\s*\)")
_UNLINKED_PORT = re.compile(rf"{_PORT}\s[^'(]*'(.*)'")
_LIKE_A_PORT = re.compile(r"\[\d+\]|(?:CA|SW|Switch|Ca)\s+\d")
_SWITCH, _ADAPTER = ("S", "SW"), ("H", "CA")
# An adapter is described as "HOST DEVICE", or else by its maker.
_HOST = re.compile(r"([A-Za-z0-9][\w.-]*)(?:\s+[A-Za-z][\w-]*\d\w*(?:\s.*)?)?", re.ASCII)
_NO_HOST = re.compile(r"localhost(?:\..*)?|MT\d{4,5}|Mellanox|NVIDIA|QLogic|Intel")


class _End(NamedTuple):
    kind: str
    port: str
    guid: str
    description: str


class Adapter(NamedTuple):
    """A linked port of a channel adapter."""

    host: str | None  # None if its description names none
    switch: str


@dataclass
class Cables:
    """The switches and adapters of a fabric, and how they are linked.

    Switches go by their GUIDs.
    """

    switches: dict[str, str] = field(default_factory=dict)  # their descriptions
    neighbours: dict[str, set[str]] = field(default_factory=dict)
    adapters: dict[tuple[str, str], Adapter] = field(default_factory=dict)  # by GUID and port
    damaged: list[int] = field(default_factory=list)  # the lines that begin well but end badly


def is_in(text: str) -> bool:
    """Whether some text is from ibnetdiscover."""
    return bool(re.search(rf'^[ \t]*(?:{_PORT}|Switch\s+\d+\s+"S-)', text, re.MULTILINE))


def read(text: str) -> Cables:
    """Read the cables in ibnetdiscover's output.

    Other lines, such as the errors that the tool prints among them, are passed over.
    """
    cables, head = Cables(), None
    for number, whole in enumerate(io.StringIO(text), 1):
        line = whole[:_LONGEST_LINE].strip()
        if found := _HEAD.match(line):
            head = _End(found[1], "", found[2], found[3] or "")
            _add_switch(cables, head)
        elif head and (found := _CABLE.match(line)):
            far = _End(found[2], found[4], found[3], found[5] or "")
            _add_cable(cables, head._replace(port=found[1]), far)
        elif found := _LINKED_PORT.match(line):
            _add_cable(cables, _End(*found.group(1, 2, 3, 7)), _End(*found.group(4, 5, 6, 8)))
        elif found := _UNLINKED_PORT.match(line):
            _add_switch(cables, _End(*found.groups()))
        elif _LIKE_A_PORT.match(line):
            cables.damaged.append(number)
            if not line.startswith("["):
                head = None  # the cables that follow are not those of the last good head
    return cables


def _add_switch(cables: Cables, end: _End) -> None:
    if end.kind in _SWITCH and not cables.switches.get(end.guid):
        cables.switches[end.guid] = end.description
        cables.neighbours.setdefault(end.guid, set())


def _add_cable(cables: Cables, one: _End, other: _End) -> None:
    _add_switch(cables, one)
    _add_switch(cables, other)
    for near, far in ((one, other), (other, one)):
        if near.kind in _SWITCH and far.kind in _SWITCH:
            cables.neighbours[near.guid].add(far.guid)
        elif near.kind in _SWITCH and far.kind in _ADAPTER:
            known = cables.adapters.get((far.guid, far.port))
            if not known or not known.host:
                cables.adapters[far.guid, far.port] = Adapter(_host(far.description), near.guid)


def _host(description: str) -> str | None:
    found = _HOST.fullmatch(description.strip())
    return found[1] if found and not _NO_HOST.fullmatch(found[1]) else None
