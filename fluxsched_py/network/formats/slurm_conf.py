"""Slurm's topology.conf, in its tree and block forms, and what `scontrol show topology` prints."""

from __future__ import annotations

from collections.abc import Iterable

from fluxsched_py.network import blocks, switches
from fluxsched_py.network.blocks import Block
from fluxsched_py.network.formats import lines, names
from fluxsched_py.network.formats.lines import Line
from fluxsched_py.network.layout import Layout
from fluxsched_py.network.switches import Switch
from fluxsched_py.steps import Steps
from rlite.errors import InputError, quote, unknown

MAX_DOMAINS = 1 << 15  # switches and blocks in one file

# The key that opens a line, and those that may follow it.
_KEYS = {
    "SwitchName": ("Nodes", "Switches", "LinkSpeed", "Level"),
    "BlockName": ("Nodes", "BlockIndex", "BlockSize"),
    "AggregatedBlock": ("Nodes", "BlockIndex", "BlockSize"),
    "BlockSizes": (),
}
_SPELLING = {key.lower(): key for first, rest in _KEYS.items() for key in (first, *rest)}
_NOTHING = "(null)"  # how scontrol prints an empty list


def read(path: str, loader: lines.Loader = lines.load) -> Steps[list[Layout]]:
    """The layouts in a topology.conf file: of its switches, its blocks, or both."""
    return (yield from parse(path, lines.Reader(loader).lines(path)))


def parse(source: str, found: Iterable[Line]) -> Steps[list[Layout]]:
    """The layouts in lines of topology.conf, which need not come from a file."""
    contents = _Contents()
    for line in found:
        if line.text:
            fields = _fields(line)
            try:
                yield from contents.add(line, fields)
            except InputError as error:
                raise line.refusal(error) from None
        yield
    layouts = []
    if contents.switches:
        layouts.append((yield from switches.layout(source, contents.switches)))
    if contents.blocks:
        layouts.append((yield from blocks.layout(source, contents.blocks, contents.sizes)))
    if not layouts:
        raise InputError(f"{source}: no line has a SwitchName or a BlockName")
    return layouts


def _fields(line: Line) -> dict[str, str]:
    fields: dict[str, str] = {}
    allowed: tuple[str, ...] = tuple(_KEYS)
    for typed, value in lines.pairs(line):
        key = _SPELLING.get(typed.lower(), typed)
        if key in fields:
            raise line.refusal(f"{key} is given twice")
        if key.lower() == "ringname":
            raise line.refusal("rings are not supported; describe switches or blocks")
        if key not in allowed:
            raise line.refusal(unknown("key", typed, allowed))
        if not fields:
            allowed = _KEYS[key]
        fields[key] = "" if value == _NOTHING else value
    return fields


class _Contents:
    def __init__(self) -> None:
        self.switches: dict[str, Switch] = {}
        self.blocks: dict[str, Block] = {}
        self.sizes: list[int] = []
        self._lists = names.Lists()

    def add(self, line: Line, fields: dict[str, str]) -> Steps[None]:
        if "SwitchName" in fields:
            yield from self._add_switch(line, fields)
        elif "BlockName" in fields:
            name = self._new_name(fields["BlockName"], self.blocks)
            self.blocks[name] = Block(line, (yield from self._list(fields.get("Nodes", ""))))
        sizes = fields.get("BlockSizes", fields.get("BlockSize"))
        if sizes is not None:
            for size in sizes.split(","):
                blocks.add_size(self.sizes, size)
                yield

    def _add_switch(self, line: Line, fields: dict[str, str]) -> Steps[None]:
        name = self._new_name(fields["SwitchName"], self.switches)
        nodes, children = fields.get("Nodes", ""), fields.get("Switches", "")
        if nodes and children and "Level" not in fields:  # scontrol lists the nodes below too
            raise InputError(f"switch {quote(name)} has both Nodes and Switches")
        if children:
            self.switches[name] = Switch(line, [], (yield from self._list(children)))
        else:
            self.switches[name] = Switch(line, (yield from self._list(nodes)), [])

    def _new_name(self, name: str, known: dict[str, Switch] | dict[str, Block]) -> str:
        if name in known:
            raise InputError(f"{quote(name)} is already defined at {known[name].line.place}")
        if len(self.switches) + len(self.blocks) >= MAX_DOMAINS:
            raise InputError(f"more than the limit of {MAX_DOMAINS} switches and blocks")
        return names.checked(name)

    def _list(self, text: str) -> Steps[list[str]]:
        found: dict[str, None] = {}
        for name in self._lists.expand(text):
            found[name] = None
            yield
        return list(found)
