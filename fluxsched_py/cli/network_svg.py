"""Draw the network as SVG: boxes within boxes, and in the lowest a bar of its nodes' states."""

from __future__ import annotations

from typing import NamedTuple
from xml.etree.ElementTree import Element

from fluxsched_py.cli import svg
from fluxsched_py.cli.domains import Domain
from fluxsched_py.engine import plural

_PAGE, _GAP, _TITLE, _TILE, _BAR = 1500, 5, 20, 40, 6
_CHARACTER = 7  # a generous width, at the sizes used
_LONGEST_NAME = 28
_FILLS = ("#f3f5f8", "#dfeaf6")
_STATES = {"idle": "#3fa55b", "in use": "#f0a43c", "down": "#555c66"}


class _Box(NamedTuple):
    domain: Domain
    width: int
    height: int
    inside: list[tuple[int, int, _Box]]  # each with its offsets


def draw(whole: Domain) -> str:
    """The SVG document."""
    lowest = [domain for _, domain in whole.below() if not domain.children]
    longest = max((len(text) for domain in lowest for text in _tile_text(domain)), default=0)
    box = _arranged(whole, _PAGE, longest * _CHARACTER + 2 * _GAP)
    root = svg.page()
    _draw(root, box, 0, 0, 0)
    width, height = box.width, box.height
    if whole.count("idle") is not None:
        for number, (state, colour) in enumerate(_STATES.items()):
            x = _GAP + 80 * number
            svg.add(root, "rect", x=x, y=height + _GAP, width=12, height=12, fill=colour)
            svg.add(root, "text", state, x=x + 16, y=height + _GAP + 11)
        width, height = max(width, 80 * len(_STATES)), height + _TITLE + _GAP
    return svg.document(root, width, height)


def _short(name: str) -> str:
    """Names often differ only at their ends."""
    half = _LONGEST_NAME // 2
    return name if len(name) <= _LONGEST_NAME else f"{name[: half - 1]}…{name[-half:]}"


def _nodes(domain: Domain) -> str:
    idle, nodes = domain.count("idle"), domain.count("nodes") or 0
    return plural(nodes, "node") if idle is None else f"{idle}/{nodes} idle"


def _tile_text(domain: Domain) -> tuple[str, str]:
    return _short(domain.name), _nodes(domain)


def _title(domain: Domain) -> str:
    name = f"{_short(domain.name)} ({domain.level})" if domain.path else "Network"
    return f"{name}: {_nodes(domain)}"


def _arranged(domain: Domain, room: int, tile: int) -> _Box:
    """Children fill rows from the left."""
    if not domain.children and domain.path:
        return _Box(domain, tile, _TILE, [])
    inside = []
    x, y, tallest = _GAP, _TITLE, 0
    width = (len(_title(domain)) + 2) * _CHARACTER + 2 * _GAP
    for child in domain.children:
        box = _arranged(child, room - 2 * _GAP, tile)
        if x > _GAP and x + box.width + _GAP > room:
            x, y, tallest = _GAP, y + tallest + _GAP, 0
        inside.append((x, y, box))
        x, tallest = x + box.width + _GAP, max(tallest, box.height)
        width = max(width, x)
    return _Box(domain, width, y + tallest + _GAP, inside)


def _draw(root: Element, box: _Box, x: int, y: int, depth: int) -> None:
    domain = box.domain
    if box.inside or not domain.path:
        svg.box(root, x, y, box.width, box.height, _FILLS[depth % len(_FILLS)])
        svg.add(
            root, "text", _title(domain), x=x + _GAP, y=y + 15, font_size=12, font_weight="bold"
        )
        for right, down, child in box.inside:
            _draw(root, child, x + right, y + down, depth + 1)
        return
    tile = svg.add(root, "g", font_size=11)
    free = [f"{domain.ratio(kind)} {kind} free" for kind in ("cores", "gpus") if domain.ratio(kind)]
    svg.add(tile, "title", ", ".join([f"{domain.name}: {domain.hosts}", *free]))
    svg.box(tile, x, y, box.width, box.height, "#ffffff")
    name, nodes = _tile_text(domain)
    svg.add(tile, "text", name, x=x + _GAP, y=y + 13)
    svg.add(tile, "text", nodes, x=x + _GAP, y=y + 26, fill="#444444")
    _bar(tile, domain, x + _GAP, y + _TILE - _BAR - 4, box.width - 2 * _GAP)


def _bar(tile: Element, domain: Domain, x: float, y: int, width: int) -> None:
    nodes, up, idle = (domain.count(key) for key in ("nodes", "up", "idle"))
    if not nodes or up is None or idle is None:
        return
    for number, colour in zip((idle, up - idle, nodes - up), _STATES.values()):
        length = width * number / nodes
        if number:
            svg.add(
                tile, "rect", x=f"{x:.1f}", y=y, width=f"{length:.1f}", height=_BAR, fill=colour
            )
        x += length
