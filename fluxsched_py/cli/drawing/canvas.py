"""What all the SVG pictures are made with. Names stay text, and are never markup."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement, tostring

from rlite.errors import printable

CHARACTER = 7  # a generous width, at the sizes used


class Flow(NamedTuple):
    """Where some boxes go, and the size of the area that they fill."""

    places: list[tuple[int, int]]
    width: int
    height: int


def page() -> Element:
    """A white page, of no size yet."""
    root = Element(
        "svg",
        {"xmlns": "http://www.w3.org/2000/svg", "font-family": "sans-serif", "font-size": "13"},
    )
    add(root, "rect", fill="#ffffff")
    return root


def document(root: Element, width: int, height: int) -> str:
    """The text of a page, at this size."""
    for element in (root, root[0]):
        element.attrib.update(width=str(width), height=str(height))
    root.set("viewBox", f"0 0 {width} {height}")
    return tostring(root, "unicode") + "\n"


def add(parent: Element, tag: str, content: str = "", **attributes: object) -> Element:
    """A new element, whose content stays text."""
    element = SubElement(parent, tag, {k.replace("_", "-"): str(v) for k, v in attributes.items()})
    element.text = printable(content) or None
    return element


def box(parent: Element, x: int, y: int, width: int, height: int, fill: str) -> Element:
    """A new box with round corners."""
    return add(
        parent, "rect", x=x, y=y, width=width, height=height, rx=4, fill=fill, stroke="#8892a0"
    )


def legend(parent: Element, x: int, y: int, colours: Mapping[str, str]) -> int:
    """Draw a row of colours with their meanings, and return its width."""
    width = 0
    for meaning, colour in colours.items():
        add(parent, "rect", x=x + width, y=y, width=12, height=12, fill=colour)
        add(parent, "text", meaning, x=x + width + 16, y=y + 11, font_size=12)
        width += width_of(meaning) + 28
    return width


def flow(sizes: Iterable[tuple[int, int]], room: int, gap: int) -> Flow:
    """Lay boxes out in rows that are `room` wide, from the left."""
    places = []
    x = y = widest = tallest = 0
    for width, height in sizes:
        if x and x + width > room:
            x, y, tallest = 0, y + tallest + gap, 0
        places.append((x, y))
        widest, tallest = max(widest, x + width), max(tallest, height)
        x += width + gap
    return Flow(places, widest, y + tallest)


def width_of(text: str) -> int:
    """The width that is enough for some text."""
    return CHARACTER * len(printable(text))


def short(name: str, limit: int) -> str:
    """A name without its middle if it is too long, since names often differ only at their ends."""
    name, half = printable(name), limit // 2
    return name if len(name) <= limit else f"{name[: half - 1]}…{name[-half:]}"
