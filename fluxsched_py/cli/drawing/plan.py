"""Draw a timeline as SVG. Rows of one node show each job, and larger rows how full they are."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from operator import sub
from typing import NamedTuple
from xml.etree.ElementTree import Element

from fluxsched_py.cli.drawing import canvas
from fluxsched_py.cli.drawing.timeline import (
    DOWN,
    PROMISED,
    RESERVED,
    RUNNING,
    STANDBY,
    Booking,
    Layer,
    Timeline,
)
from fluxsched_py.cli.text.times import caption

_WIDTH, _MARGIN, _TOP, _LINE = 1200, 12, 84, 16
_COLUMNS, _MOST_TICKS, _LONGEST_NAME = 300, 13, 28
_MOST_BARS = 5000  # past so many, even rows of one node show only how full they are
_FOREVER = 10 * 365 * 86400  # a limit may be any number, but a date may not
_COLOURS = {
    RUNNING: "#8db7e8",
    STANDBY: "#9fdcc4",
    PROMISED: "#f7c873",
    RESERVED: "#b272e0",
    DOWN: "#9aa1ab",
}
_RESERVED_ON_WHITE = "#d8b8ef"
_OTHER_SHADES = {PROMISED: "#fbdfa8", RESERVED: "#d08be8"}
_MEANINGS = {STANDBY: "standby", PROMISED: "promised start", DOWN: "down or drained"}
_WHOLE_NODES = (RESERVED, DOWN)  # jobs may run on such nodes too
# From back to front. Jobs show through a reservation, so that neither hides the other.
_OPACITY = {DOWN: 1, RUNNING: 1, STANDBY: 1, PROMISED: 1, RESERVED: 0.5}


class _Frame(NamedTuple):
    """Where a timeline's rows and times are on the page."""

    timeline: Timeline
    left: int
    row_height: int

    def x(self, when: float) -> float:
        """The x coordinate of a time."""
        return round(self.left + _WIDTH * self.timeline.position(when), 1)

    def y(self, row: float) -> float:
        """The y coordinate of the top of a row, or of a place within one."""
        return round(_TOP + self.row_height * row, 1)


class _Bar(NamedTuple):
    """A booking's place, in rows from the top."""

    booking: Booking
    top: float
    bottom: float


def draw(timeline: Timeline, note: str = "") -> str:
    """The SVG document that shows a timeline."""
    root, rows = canvas.page(), timeline.rows
    names = [canvas.short(row.name, _LONGEST_NAME) for row in rows]
    left = max(map(canvas.width_of, names), default=0) + 2 * _MARGIN
    frame = _Frame(timeline, left, max(14, min(52, 832 // max(1, len(rows)))))
    title = f"From {caption(timeline.start)} to {caption(timeline.end, with_year=True)}. {note}"
    canvas.add(root, "text", title, x=_MARGIN, y=24, font_size=17, font_weight="bold")
    legend = {_MEANINGS.get(kind, kind): colour for kind, colour in _COLOURS.items()}
    canvas.legend(root, _MARGIN, 38, {**legend, RESERVED: _RESERVED_ON_WHITE})
    bottom = frame.y(len(rows))
    for position, label in timeline.ticks(_MOST_TICKS):
        x = round(left + _WIDTH * position, 1)
        canvas.add(root, "line", x1=x, x2=x, y1=_TOP - 5, y2=bottom, stroke="#c9ced6")
        canvas.add(root, "text", label, x=x, y=_TOP - 9, font_size=12, text_anchor="middle")
    for number, name in enumerate([*names, ""]):
        y = frame.y(number)
        canvas.add(root, "line", x1=_MARGIN, x2=left + _WIDTH, y1=y, y2=y, stroke="#c9ced6")
        canvas.add(root, "text", name, x=_MARGIN, y=frame.y(number + 0.5) + 4, font_size=12)
    lanes = _lanes(timeline)
    if lanes is None:
        _areas(root, frame)
    else:
        _bars(root, frame, lanes)
    notes = list(_keys(timeline))
    for number, line in enumerate(notes):
        canvas.add(root, "text", line, x=_MARGIN, y=bottom + 22 + number * _LINE, font_size=12)
    return canvas.document(root, left + _WIDTH + 24, round(bottom) + 16 + len(notes) * _LINE)


def _keys(timeline: Timeline) -> Iterator[str]:
    """What each letter and digit stands for."""
    seen = set()
    for booking in timeline.bookings:
        if booking.key.isalnum() and booking.key not in seen:
            seen.add(booking.key)
            yield f"{booking.key}: {_described(booking)}"


def _described(booking: Booking) -> str:
    since = f" from {caption(booking.start)}" if booking.key else ""
    until = f" until {caption(booking.end)}" if booking.end - booking.start < _FOREVER else ""
    what = f"{booking.label} {canvas.short(booking.detail, 80)}".strip()
    return what if booking.kind == DOWN else f"{what}, {booking.kind}{since}{until}"


def _depth(kind: str) -> int:
    return list(_OPACITY).index(kind)


def _lanes(timeline: Timeline) -> list[list[tuple[Booking, float]]] | None:
    """For each row, its bookings and their parts of its node; None if that is not to be drawn."""
    row_of = {row.ranks[0]: number for number, row in enumerate(timeline.rows)}
    if len(row_of) < sum(len(row.ranks) for row in timeline.rows):
        return None
    lanes: list[list[tuple[Booking, float]]] = [[] for _ in timeline.rows]
    for booking in sorted(timeline.bookings, key=lambda it: (it.start, -it.end)):
        for part in booking.parts:
            for rank in filter(row_of.__contains__, part.ranks):
                state = timeline.nodes.states[rank]
                gpus = part.gpus / state.gpus if state.gpus else 0
                share = min(1.0, max(part.cores / max(1, state.cores), gpus))
                lanes[row_of[rank]].append((booking, share))
    return lanes if sum(map(len, lanes)) <= _MOST_BARS else None


def _stacked(row: int, lane: list[tuple[Booking, float]]) -> list[_Bar]:
    """The bars of one row, stacked so that each job lies under those that it runs beside."""
    # One job may take most cores and another most GPUs, and then their parts add up to over 1.
    scale = max(1.0, sum(share for booking, share in lane if booking.kind in (RUNNING, STANDBY)))
    jobs: list[_Bar] = []
    for booking, share in lane:
        if booking.kind not in _WHOLE_NODES:
            height = share if booking.kind == PROMISED else share / scale
            top = max((bar.bottom for bar in jobs if bar.booking.end > booking.start), default=row)
            top = min(top, row + 1 - height)
            jobs.append(_Bar(booking, top, top + height))
    return [_Bar(it, row, row + 1) for it, _ in lane if it.kind in _WHOLE_NODES] + jobs


def _bars(root: Element, frame: _Frame, lanes: list[list[tuple[Booking, float]]]) -> None:
    joined: dict[int, list[_Bar]] = {}  # by the booking's identity; bars that touch become one
    for row, lane in enumerate(lanes):
        for bar in _stacked(row, lane):
            own = joined.setdefault(id(bar.booking), [])
            touches = own and own[-1].bottom == bar.top
            own.append(bar._replace(top=own.pop().top) if touches else bar)
    bars = itertools.chain.from_iterable(joined.values())
    for booking, top, bottom in sorted(bars, key=lambda bar: _depth(bar.booking.kind)):
        x, y = frame.x(booking.start), frame.y(top)
        width, height = max(2.0, round(frame.x(booking.end) - x, 1)), round(frame.y(bottom) - y, 1)
        group = canvas.add(root, "g", font_size=11)
        canvas.add(group, "title", _described(booking))
        canvas.add(
            group, "rect", x=x, y=y, width=width, height=height,
            fill=_COLOURS[booking.kind], fill_opacity=_OPACITY[booking.kind],
            stroke="#3d4654", stroke_width=0.5,
        )  # fmt: skip
        words = list(
            filter(None, (booking.key and f"{booking.key}:", booking.label, booking.detail))
        )
        while words and canvas.width_of(" ".join(words)) > width - 6:
            words.pop()
        if height >= 11:
            # A job inside a reservation has its name at the top.
            down = height - 4 if booking.kind == RESERVED else min(height / 2 + 4, 14)
            canvas.add(group, "text", " ".join(words), x=x + 4, y=y + down)


def _areas(root: Element, frame: _Frame) -> None:
    """Draw how full each row is.

    Jobs pile up from the bottom, and what is reserved or down hangs from the top.
    """
    for row, layers in enumerate(frame.timeline.fullness(_COLUMNS)):
        filled = {hangs: [0.0] * _COLUMNS for hangs in (True, False)}
        for layer in sorted(layers, key=lambda layer: (_depth(layer.kind), layer.key)):
            hangs = layer.kind in _WHOLE_NODES
            before = filled[hangs]
            filled[hangs] = [min(1.0, a + b) for a, b in zip(before, layers[layer])]
            # A promise may count on standby jobs to leave, and then it covers them.
            parts = layers[layer] if layer.kind == PROMISED else map(sub, filled[hangs], before)
            edges = [
                (
                    frame.y(row + 0.1 + 0.9 * (end - part if hangs else 1 - end)),
                    round(0.9 * part, 6),
                )
                for end, part in zip(filled[hangs], parts)
            ]
            _area(root, frame, layer, edges)


def _colour(layer: Layer) -> str:
    """The colour of a layer.

    Areas have no outline, so those that follow each other differ in shade.
    """
    is_even = layer.key.isalnum() and not ord(layer.key) % 2
    return _OTHER_SHADES[layer.kind] if is_even else _COLOURS[layer.kind]


def _area(root: Element, frame: _Frame, layer: Layer, edges: list[tuple[float, float]]) -> None:
    """Draw one layer of a row.

    `edges` has for each column the y of the layer's top, and its height in rows.
    """
    path, x, label = "", frame.left, None
    for (y, rows), same in itertools.groupby(edges):
        width, height = len(list(same)) * _WIDTH // _COLUMNS, round(rows * frame.row_height, 1)
        if rows:
            path += f"M{x} {y}h{width}v{max(1, height)}h-{width}z"
        if not label and height >= 10 and width >= 12:
            label = x + 3, round(y + height / 2 + 4, 1)
        x += width
    canvas.add(
        root,
        "path",
        d=path,
        fill=_colour(layer),
        fill_opacity=_OPACITY[layer.kind],
        shape_rendering="crispEdges",
    )
    if label and layer.key:
        canvas.add(root, "text", layer.key, x=label[0], y=label[1], font_size=11)
