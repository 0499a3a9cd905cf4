"""Tables, JSON and -o formats. Names from users and files are shown as text, never as markup."""

from __future__ import annotations

import argparse
import grp
import io
import json
import os
import pwd
import string
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from rich.console import Console, RenderableType
from rich.segment import Segment, Segments
from rich.table import Column, Table
from rich.text import Text

from rlite import hostlist, jobid
from rlite.errors import InputError, printable, unknown
from rlite.words import shorten

SCREENFUL = 12  # rows of one table, so that a few lines and a second table fit beside it
_LONGEST_WORD = 40  # a longer one, such as a hostlist, may be broken to fit a terminal
_LONG_TABLE = 200  # rows
_WIDE = 10_000  # a pipe has no edge to wrap at
_MAX_FIELD = 1000

Row = Mapping[str, object]


def text(value: object, style: str = "") -> Text:
    """A value for the terminal; a missing one is a dash."""
    return Text("-", "dim") if value in (None, "") else Text(printable(value), style)


def job_name(number: int | None) -> str:
    """A job id as Flux would show it here."""
    unicode = "utf" in sys.stdout.encoding.lower() and not os.environ.get("FLUX_F58_FORCE_ASCII")
    return "(private)" if number is None else jobid.f58(number, "ƒ" if unicode else "f")


def some_hosts(hosts: str) -> str:
    """A hostlist to print. A long one is cut to its start and its number of nodes."""
    if len(hosts) <= _LONGEST_WORD:
        return hosts
    start = shorten(hosts, _LONGEST_WORD * 2 // 3)
    unclosed = start.count("[") - start.count("]")
    return f"{start}{']' * unclosed} ({len(hostlist.expand(hosts))} nodes)"


def user_name(userid: int | None) -> str:
    """A user's login name, or the number if this host does not know it."""
    if userid is None:
        return "(private)"
    try:
        return pwd.getpwuid(userid).pw_name
    except (KeyError, OverflowError):
        return str(userid)


def group_name(gid: int) -> str:
    """A Unix group's name, or the number if this host does not know it."""
    try:
        return grp.getgrgid(gid).gr_name
    except (KeyError, OverflowError):
        return str(gid)


def entrants(reservation: Mapping[str, Any]) -> str:
    """Whom a listed reservation is for."""
    lists = (
        ("", list(map(user_name, reservation["users"]))),
        ("group ", list(map(group_name, reservation["groups"]))),
        ("bank ", reservation["banks"]),
    )
    named = "; ".join(kind + ",".join(names) for kind, names in lists if names)
    return "maintenance" if reservation["maintenance"] else named or user_name(None)


def cost_text(cost: Mapping[str, Any]) -> str:
    """A cost on one line."""

    def number(value: Any) -> str:
        return (
            "/".join(map(number, value)) if isinstance(value, list) else f"{round(value, 2):.10g}"
        )

    return ", ".join(f"{name} {number(value)}" for name, value in cost.items())


def warn(warnings: Iterable[str]) -> None:
    """Print warnings on standard error, where they are seen even if the output is piped."""
    sys.stdout.flush()
    for warning in warnings:
        print(f"flux-topo: warning: {printable(warning)}", file=sys.stderr)


def add_table_options(parser: argparse.ArgumentParser, fields: Sequence[str]) -> None:
    """Declare Flux's usual options for a listing."""
    example = f"'{{{fields[0]}:<12}}'"
    parser.add_argument(
        "-o", "--format", help=f"a format such as {example}, of: {', '.join(fields)}"
    )
    parser.add_argument("-n", "--no-header", action="store_true", help="leave out the header")


class Output:
    """Where a subcommand's results go."""

    def __init__(self, args: argparse.Namespace) -> None:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        self.as_json: bool = args.json
        self.format: str | None = getattr(args, "format", None)
        self.header = not getattr(args, "no_header", False)
        self.verbose = bool(getattr(args, "verbose", False))
        always = args.color == "always"
        self.console = Console(
            force_terminal=always or None,
            color_system=None if args.color == "never" else "standard" if always else "auto",
            no_color=False if always else None,
            width=None if sys.stdout.isatty() else _WIDE,
            markup=False,
            emoji=False,
            highlight=False,
        )

    @property
    def chatty(self) -> bool:
        """Whether anything but the main table is wanted."""
        return self.header and self.format is None

    def json(self, value: object) -> None:
        """Print a value as JSON."""
        print(json.dumps(value))

    def show(self, what: RenderableType = "") -> None:
        """Print something of rich's, without control characters or the blanks that pad lines."""
        segments = [
            Segment("\n".join(map(printable, segment.text.split("\n"))), segment.style)
            for segment in self.console.render(what)
        ]
        with self.console.capture() as capture:
            self.console.print(Segments(segments), crop=False)
        print("\n".join(line.rstrip() for line in capture.get().splitlines()))

    def line(self, label: str, value: object, style: str = "") -> None:
        """Print a labelled value."""
        grid = Table.grid(Column(min_width=10), Column(overflow="fold"), padding=(0, 1))
        grid.add_row(Text(printable(label), "bold"), text(value, style))
        self.show(grid)

    def listing(self, rows: Sequence[Row], fields: Sequence[str]) -> None:
        """Print the main table, in the user's format if there is one."""
        if self.format is None:
            self.table(
                rows,
                [f for f in fields if not rows or any(row[f] not in (None, "") for row in rows)],
            )
            return
        try:
            pieces = list(string.Formatter().parse(self.format))
            for row in [{name: name.upper() for name in fields}] * self.header + list(rows):
                print(
                    "".join(
                        lead + _field(row, name, spec, fields) for lead, name, spec, _ in pieces
                    )
                )
        except (ValueError, OverflowError) as error:
            raise InputError(f"bad format: {error}") from None

    def table(self, rows: Sequence[Row], fields: Sequence[str], title: str = "") -> None:
        """Print a table with a column for each field."""
        if title:
            self.show(Text(f"\n{title}", "bold"))
        cells = [[v if isinstance(v := row[f], Text) else text(v) for f in fields] for row in rows]
        headings = [Text(printable(name.upper().replace("_", "-")), "bold") for name in fields]
        numeric = [all(isinstance(r[f], (int, float, type(None))) for r in rows) for f in fields]
        lines = [headings] * self.header + cells
        if len(lines) > _LONG_TABLE:
            self.show(Segments(self._padded(lines, numeric)))
            return
        table = Table(box=None, pad_edge=False, show_header=False)
        for at, right in enumerate(numeric):
            longest = max(
                (len(word) for line in lines for word in line[at].plain.split()), default=1
            )
            table.add_column(
                justify="right" if right else "left", overflow="fold",
                min_width=min(longest, _LONGEST_WORD),
            )  # fmt: skip
        for line in lines:
            table.add_row(*line)
        self.show(table)

    def _padded(self, lines: list[list[Text]], numeric: list[bool]) -> Iterator[Segment]:
        """Lay out a table without wrapping it.

        Rich's own tables take a second for a thousand rows.
        """
        widths = [max(cell.cell_len for cell in column) for column in zip(*lines)]
        for line in lines:
            for cell, width, right in zip(line, widths, numeric):
                blanks = " " * (width - cell.cell_len)
                padded = f"{blanks}{cell.plain}  " if right else f"{cell.plain}{blanks}  "
                yield Segment(padded, self.console.get_style(cell.style) if cell.style else None)
            yield Segment.line()


def _field(row: Row, name: str | None, spec: str | None, fields: Sequence[str]) -> str:
    if name is None:
        return ""
    if name not in fields:
        raise InputError(unknown("field", name, fields))
    digits = "".join(c if c.isdigit() else " " for c in spec or "").split()
    if any(int(number) > _MAX_FIELD for number in digits):
        raise InputError(f"a field may be at most {_MAX_FIELD} wide")
    value = row[name]
    if isinstance(value, (int, float)):
        return printable(format(value, spec or ""))
    # A heading or a missing value takes only the width of a number's format.
    layout = (spec or "").rstrip("dfge%")
    layout = layout if layout == spec else layout.partition(".")[0]
    return format("" if value is None else printable(value), layout)
