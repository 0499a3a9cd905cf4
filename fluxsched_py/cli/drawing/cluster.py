"""Draw the cluster as SVG: a box for each group, and in it a card or a square for each node."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from typing import NamedTuple
from xml.etree.ElementTree import Element

from fluxsched_py.cli.drawing import canvas
from fluxsched_py.cli.instance.census import Census, Group
from fluxsched_py.engine.report import NodeState
from rlite.words import plural

_PAGE, _MARGIN, _GAP, _TITLE = 1400, 12, 6, 20
_MOST_CARDS = 128
_CARD_HEIGHT, _GPU, _MOST_GPUS = 62, 14, 16
_LONGEST_NAME = 24

_FREE, _USED, _STRANDED, _DRAINED, _DOWN = "#cdeccf", "#2b62a8", "#e8590c", "#9c36b5", "#555c66"
# A square has the colour of the last of these that holds.
_SQUARES = {
    "idle": _FREE,
    "up to half in use": "#b3cfee",
    "over half in use": "#6ea1dc",
    "all cores or all GPUs in use": _USED,
    "stranded GPUs": _STRANDED,
    "drained device": _DRAINED,
    "down or drained": _DOWN,
}
_ON_CARDS = {
    "free": _FREE,
    "in use": _USED,
    "partly shared": "#6ea1dc",
    "stranded GPU": _STRANDED,
    "drained GPU": _DRAINED,
    "node down or drained": _DOWN,
}


class _Tiles(NamedTuple):
    """How the nodes of every group are laid out."""

    cards: bool
    width: int  # of a node, with the space after it
    height: int
    across: int

    def size(self, group: Group) -> tuple[int, int]:
        """The width and height of a group's box."""
        nodes = len(group.ranks)
        title = canvas.width_of(canvas.short(group.name, _LONGEST_NAME))
        width = max(min(nodes, self.across) * self.width, title)
        return width + 2 * _GAP, math.ceil(nodes / self.across) * self.height + _TITLE + _GAP


def draw(nodes: Census, groups: list[Group]) -> str:
    """The SVG document that shows the cluster."""
    root, tiles = canvas.page(), _tiles(nodes, groups)
    title, detail = _headings(nodes)
    canvas.add(root, "text", title, x=_MARGIN, y=24, font_size=17, font_weight="bold")
    canvas.add(root, "text", detail, x=_MARGIN, y=44)
    legend = canvas.legend(root, _MARGIN, 56, _legend(nodes, tiles.cards))
    sections = [(name, list(some)) for name, some in itertools.groupby(groups, lambda g: g.within)]
    # Groups under a common switch stand in a frame of their own, if there are several frames.
    top, side = (_TITLE, _GAP) if len(sections) > 1 else (0, 0)
    inner = [
        canvas.flow([tiles.size(g) for g in some], _PAGE - 2 * side, _GAP) for _, some in sections
    ]
    frames = [
        (max(flow.width, canvas.width_of(canvas.short(name, _LONGEST_NAME))) + 2 * side,
         flow.height + top + side)
        for (name, _), flow in zip(sections, inner)
    ]  # fmt: skip
    wide_screen = math.isqrt(sum(width * height for width, height in frames) * 5 // 2)
    outer = canvas.flow(frames, max(_PAGE, wide_screen), _GAP)
    for (name, some), flow, frame, (x, y) in zip(sections, inner, frames, outer.places):
        x, y = x + _MARGIN, y + 82
        if top:
            _titled_box(root, name, x, y, frame, "#e9edf2")
        for group, (right, down) in zip(some, flow.places):
            _group(root, nodes, group, tiles, x + side + right, y + top + down)
    width = max(outer.width, legend, canvas.width_of(detail)) + 2 * _MARGIN
    return canvas.document(root, width, 82 + outer.height + _MARGIN)


def _tiles(nodes: Census, groups: list[Group]) -> _Tiles:
    """Choose the size of the nodes' tiles.

    Squares shrink as the cluster grows, so that the picture stays about one screen.
    """
    sizes = [len(group.ranks) for group in groups]
    cards = sum(sizes) <= _MOST_CARDS
    if cards:
        names = [
            canvas.width_of(canvas.short(host, _LONGEST_NAME)) for host in nodes.hosts.values()
        ]
        gpus = min(_MOST_GPUS, max((state.gpus for state in nodes.states.values()), default=0))
        width, height = max(110, gpus * _GPU, *names) + 3 * _GAP, _CARD_HEIGHT + _GAP
    else:
        width = height = max(6, min(24, math.isqrt(_PAGE * 400 // sum(sizes))))
    # A power of two, as racks are, that makes the largest box about twice as wide as it is high.
    across = 1 << math.ceil(math.log2(max(1, 2 * max(sizes, default=1) * height / width)) / 2)
    return _Tiles(cards, width, height, min(across, (_PAGE - 4 * _GAP) // width))


def _headings(nodes: Census) -> tuple[str, str]:
    sums = nodes.sums(nodes.hosts)
    total, up, idle = sums["nodes"], sums["up"], sums["idle"]
    title = (
        f"{plural(total, 'node')}: {up - idle} in use, {idle} idle, {total - up} down or drained"
    )
    detail = f"{sums['cores']['free']} of {sums['cores']['total']} cores are free"
    if sums["gpus"]["total"]:
        detail += f", and {sums['gpus']['free']} of {sums['gpus']['total']} GPUs. Of the free GPUs,"
        detail += f" stranded: {sums['stranded_gpus']}; unusable: {sums['unusable_gpus']:.0f}"
    return title, detail + "."


def _legend(nodes: Census, cards: bool) -> dict[str, str]:
    if cards:
        return _ON_CARDS
    kinds = Counter(map(_kind, nodes.states.values()))
    return {f"{kind} ({kinds[kind]})": colour for kind, colour in _SQUARES.items()}


def _kind(state: NodeState) -> str:
    part = max(state.used_cores / max(1, state.cores), state.used_gpus / max(1, state.gpus))
    holds = (
        True, not state.idle, part > 0.5, part >= 1,
        state.stranded_gpus, state.degraded, not state.up,
    )  # fmt: skip
    return list(itertools.compress(_SQUARES, holds))[-1]


def _titled_box(root: Element, name: str, x: int, y: int, size: tuple[int, int], fill: str) -> None:
    canvas.add(canvas.box(root, x, y, *size, fill), "title", name)
    title = canvas.short(name, _LONGEST_NAME)
    canvas.add(root, "text", title, x=x + _GAP, y=y + 14, font_size=11, font_weight="bold")


def _group(root: Element, nodes: Census, group: Group, tiles: _Tiles, x: int, y: int) -> None:
    _titled_box(root, group.name, x, y, tiles.size(group), "#ffffff")
    for number, rank in enumerate(group.ranks):
        row, column = divmod(number, tiles.across)
        left, top = x + _GAP + column * tiles.width, y + _TITLE + row * tiles.height
        host, state = nodes.hosts[rank], nodes.states[rank]
        if tiles.cards:
            tile = _card(root, host, state, left, top, tiles.width - _GAP)
        else:
            side, fill = tiles.width - 1, _SQUARES[_kind(state)]
            tile = canvas.add(root, "rect", x=left, y=top, width=side, height=side, fill=fill)
        gpus = f" and {state.free_gpus}/{state.gpus} GPUs" if state.gpus else ""
        free = f"{state.free_cores}/{state.cores} cores{gpus} free"
        canvas.add(tile, "title", f"{host}: {_kind(state)}; {free}")


def _card(root: Element, host: str, state: NodeState, x: int, y: int, width: int) -> Element:
    """Draw a node's card: its name, a bar for its cores, and a square for each GPU."""
    card = canvas.add(root, "g", font_size=11, fill="#000000" if state.up else "#ffffff")
    canvas.box(card, x, y, width, _CARD_HEIGHT, "#f3f5f8" if state.up else _DOWN)
    x, width = x + _GAP, width - 2 * _GAP
    canvas.add(card, "text", canvas.short(host, _LONGEST_NAME), x=x, y=y + 14, font_weight="bold")
    cores = f"{state.free_cores}/{state.cores} cores free" if state.up else "down or drained"
    canvas.add(card, "text", cores, x=x, y=y + 27, font_size=10)
    unused = _FREE if state.up else "#8892a0"
    used = round(width * state.used_cores / max(1, state.cores))
    canvas.add(card, "rect", x=x, y=y + 31, width=width, height=7, fill=unused)
    canvas.add(card, "rect", x=x, y=y + 31, width=used, height=7, fill=_USED)
    colours = _gpu_colours(state, _DRAINED if state.up and state.degraded else unused)
    step = min(_GPU, width / max(1, len(colours)))
    for number, colour in enumerate(colours):
        left, side = f"{x + number * step:.1f}", f"{step * 6 / 7:.1f}"
        canvas.add(card, "rect", x=left, y=y + 43, width=side, height=12, fill=colour)
    return card


def _gpu_colours(state: NodeState, rest: str) -> list[str]:
    """A colour for each GPU of a node.

    They follow how many GPUs are in each state, not their ids.
    """
    taken = min(state.gpus, math.ceil(round(state.used_gpus + state.free_shares, 3)))
    whole = min(taken, int(state.used_gpus))
    colours = [_USED] * whole + [_ON_CARDS["partly shared"]] * (taken - whole)
    colours += [_STRANDED] * state.stranded_gpus
    colours += [_FREE] * (state.free_gpus - state.stranded_gpus)
    return colours + [rest] * (state.gpus - len(colours))
