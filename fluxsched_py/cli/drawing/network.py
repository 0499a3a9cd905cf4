"""Draw the network as SVG: boxes within boxes, and in the lowest a bar of its nodes' states."""

from __future__ import annotations

from typing import NamedTuple
from xml.etree.ElementTree import Element

from fluxsched_py.cli.drawing import canvas
from fluxsched_py.cli.instance.domains import Domain
from rlite.words import plural

_PAGE, _GAP, _TITLE, _TILE, _BAR = 1500, 5, 20, 40, 6
_LONGEST_NAME = 28
_FILLS = ("#f3f5f8", "#dfeaf6")
_STATES = {"idle": "#3fa55b", "in use": "#f0a43c", "down": "#555c66"}


class _Box(NamedTuple):
    domain: Domain
    width: int
    height: int
    inside: list[tuple[int, int, _Box]]  # each with its offsets


def draw(whole: Domain) -> str:
    """The SVG document that shows the network."""
    lowest = [domain for _, domain in whole.below() if not domain.children]
    longest = max(
        (canvas.width_of(text) for domain in lowest for text in _tile_text(domain)), default=0
    )
    box = _arranged(whole, _PAGE, longest + 2 * _GAP)
    root = canvas.page()
    _draw(root, box, 0, 0, 0)
    width, height = box.width, box.height
    if whole.count("idle") is not None:
        width = max(width, canvas.legend(root, _GAP, height + _GAP, _STATES))
        height += _TITLE + _GAP
    return canvas.document(root, width, height)


def _nodes(domain: Domain) -> str:
    idle, nodes = domain.count("idle"), domain.count("nodes") or 0
    return plural(nodes, "node") if idle is None else f"{idle}/{nodes} idle"


def _tile_text(domain: Domain) -> tuple[str, str]:
    return canvas.short(domain.name, _LONGEST_NAME), _nodes(domain)


def _title(domain: Domain) -> str:
    name = (
        f"{canvas.short(domain.name, _LONGEST_NAME)} ({domain.level})" if domain.path else "Network"
    )
    return f"{name}: {_nodes(domain)}"


def _arranged(domain: Domain, room: int, tile: int) -> _Box:
    """Lay out a domain's box, in which its children fill rows from the left."""
    if not domain.children and domain.path:
        return _Box(domain, tile, _TILE, [])
    boxes = [_arranged(child, room - 2 * _GAP, tile) for child in domain.children]
    flow = canvas.flow([(box.width, box.height) for box in boxes], room - 2 * _GAP, _GAP)
    inside = [(_GAP + x, _TITLE + y, box) for (x, y), box in zip(flow.places, boxes)]
    width = max(flow.width, canvas.width_of(_title(domain)) + 2 * canvas.CHARACTER)
    return _Box(domain, width + 2 * _GAP, _TITLE + flow.height + _GAP, inside)


def _draw(root: Element, box: _Box, x: int, y: int, depth: int) -> None:
    domain = box.domain
    if box.inside or not domain.path:
        canvas.box(root, x, y, box.width, box.height, _FILLS[depth % len(_FILLS)])
        canvas.add(
            root, "text", _title(domain), x=x + _GAP, y=y + 15, font_size=12, font_weight="bold"
        )
        for right, down, child in box.inside:
            _draw(root, child, x + right, y + down, depth + 1)
        return
    tile = canvas.add(root, "g", font_size=11)
    free = [f"{domain.ratio(kind)} {kind} free" for kind in ("cores", "gpus") if domain.ratio(kind)]
    canvas.add(tile, "title", ", ".join([f"{domain.name}: {domain.hosts}", *free]))
    canvas.box(tile, x, y, box.width, box.height, "#ffffff")
    name, nodes = _tile_text(domain)
    canvas.add(tile, "text", name, x=x + _GAP, y=y + 13)
    canvas.add(tile, "text", nodes, x=x + _GAP, y=y + 26, fill="#444444")
    _bar(tile, domain, x + _GAP, y + _TILE - _BAR - 4, box.width - 2 * _GAP)


def _bar(tile: Element, domain: Domain, x: float, y: int, width: int) -> None:
    nodes, up, idle = (domain.count(key) for key in ("nodes", "up", "idle"))
    if not nodes or up is None or idle is None:
        return
    for number, colour in zip((idle, up - idle, nodes - up), _STATES.values()):
        length = width * number / nodes
        if number:
            canvas.add(
                tile, "rect", x=f"{x:.1f}", y=y, width=f"{length:.1f}", height=_BAR, fill=colour
            )
        x += length
