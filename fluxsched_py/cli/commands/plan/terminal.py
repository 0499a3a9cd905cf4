"""Draw a timeline in the terminal: a line for each row of nodes, a character for each while."""

from __future__ import annotations

import shutil

from rich.text import Text

from fluxsched_py.cli.drawing.canvas import short
from fluxsched_py.cli.drawing.timeline import (
    DOWN,
    PROMISED,
    RESERVED,
    RUNNING,
    STANDBY,
    Layer,
    Timeline,
)
from fluxsched_py.cli.text.output import Output
from fluxsched_py.cli.text.times import clock
from rlite.words import length

_LONGEST_NAME, _TICK = 24, 8
_FEWEST_COLUMNS, _MOST_COLUMNS = 24, 144
_STYLES = {RUNNING: "blue", STANDBY: "cyan", PROMISED: "yellow", RESERVED: "magenta", DOWN: "red"}
# A kind's character if up to a tenth of the row is taken, up to half, and more.
_MARKS = {
    RUNNING: "-+#",
    STANDBY: "-~~",
    DOWN: "-!!",
    PROMISED: "{small}{small}{key}",
    RESERVED: "-{key}{key}",
}
_AMOUNTS = "+ or a small letter: up to half is taken   - up to a tenth   . free"
_AT_A_TIE = (DOWN, STANDBY, RESERVED, RUNNING, PROMISED)  # the last shows; standby jobs give way
_LEGEND = {
    RUNNING: "# running",
    STANDBY: "~ standby",
    PROMISED: "A-L promised",
    RESERVED: "1-9 reserved",
    DOWN: "! down",
}


def show(out: Output, timeline: Timeline) -> None:
    """Print a timeline as wide as the terminal is, with a legend."""
    names = [short(row.name, _LONGEST_NAME) for row in timeline.rows]
    margin = max((Text(name).cell_len for name in names), default=0) + 1
    room = shutil.get_terminal_size((100, 0)).columns - margin - 1
    columns = max(_FEWEST_COLUMNS, min(_MOST_COLUMNS, room - room % 12))
    each = length((timeline.end - timeline.start) / columns)
    out.show(
        Text(f"From {clock(timeline.start)} to {clock(timeline.end)}, {each} a column", "bold")
    )
    axis = ""
    for position, label in timeline.ticks(columns // _TICK):
        column = round(position * columns)
        if len(axis) <= column < columns - len(label):
            axis = f"{axis:<{column}}|{label}"
    lines, kinds = [Text(" " * margin + axis)], {RUNNING}
    for name, layers in zip(names, timeline.fullness(columns)):
        line = Text(name)
        line.pad_right(margin - line.cell_len)
        for column in range(columns):
            mark, kind = _cell({layer: parts[column] for layer, parts in layers.items()})
            line.append(mark, _STYLES.get(kind, "dim"))
            kinds.add(kind)
        lines.append(line)
    legend = [Text(text, _STYLES[kind]) for kind, text in _LEGEND.items() if kind in kinds]
    out.show(Text("\n").join([*lines, Text("   ").join(legend), Text(_AMOUNTS, "dim")]))


def _cell(parts: dict[Layer, float]) -> tuple[str, str]:
    """The character for one cell of the timeline, and the kind of booking that takes most of it."""
    if not any(parts.values()):
        return ".", ""
    kind, key = max(parts, key=lambda layer: (parts[layer], _AT_A_TIE.index(layer.kind)))
    marks, taken = _MARKS[kind].format(key=key, small=key.lower()), sum(parts.values())
    return marks[(taken > 0.1) + (taken > 0.5)], kind
