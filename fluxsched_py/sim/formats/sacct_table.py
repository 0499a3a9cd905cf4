"""Cut sacct's text output into rows: parsable with any delimiter, or in columns."""

from __future__ import annotations

import csv
import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from rlite.errors import InputError
from rlite.words import plural

_LINE = re.compile(".+")
_MOST_TITLE_LINES = 50
_LONGEST_HEADER = 4096
_MOST_TRES = 16  # that are looked at
# Enough of sacct's fields to know its header by.
_FIELDS = {
    "jobid", "jobidraw", "jobname", "user", "partition", "account", "submit", "eligible", "start",
    "end", "elapsed", "elapsedraw", "timelimit", "timelimitraw", "state", "exitcode", "nnodes",
    "ncpus", "alloccpus", "alloctres", "reqtres",
}  # fmt: skip
_HEADER = re.compile(r"""\s*(?:#\s*)?"?[A-Za-z]+"?(\W+?)["\w]""")
_RULE = re.compile(r"[-\s]+")
# sacct quotes nothing, so these may hold the delimiter.
_FREE_TEXT = ("jobname", "constraints", "comment", "workdir", "submitline")
_SETTING = re.compile(r"[a-z][\w/:.-]*=[0-9.]+[KMGTP]?")


class Header(NamedTuple):
    """The line that names the fields."""

    line: re.Match[str]
    names: list[str]  # in small letters
    delimiter: str  # empty if the fields are in columns
    columns: list[tuple[int, int]]

    def row(self, line: str) -> dict[str, str] | None:
        """A line's fields by name; None for a line that holds no record."""
        if not self.delimiter:
            cells = [line[first:last] for first, last in self.columns]
        elif self.delimiter == " ":
            cells = line.split()
        elif len(self.delimiter) == 1 and '"' in line:
            cells = _unquoted(line, self.delimiter)
        else:
            cells = line.split(self.delimiter)
        is_comment = line.lstrip().startswith("#")
        if is_comment or _RULE.fullmatch("".join(cells) + " ") or _names(cells) == self.names:
            return None
        return dict(zip(self.names, [cell.strip() for cell in self._fitted(cells)]))

    def _fitted(self, cells: list[str]) -> list[str]:
        """As many cells as there are names."""
        wanted = len(self.names)
        if len(cells) > wanted and self.delimiter == ",":
            cells = _rejoined(cells)
        trailing = self.line[0].rstrip(" ").endswith(self.delimiter)
        if len(cells) > wanted and not cells[-1].strip() and (trailing or len(cells) == wanted + 1):
            cells = cells[:-1]
        free = [n for n, name in enumerate(self.names) if name in _FREE_TEXT]
        if len(cells) > wanted and len(free) == 1:
            first, last = free[0], free[0] + 1 + len(cells) - wanted
            return [*cells[:first], self.delimiter.join(cells[first:last]), *cells[last:]]
        if len(cells) != wanted:
            hint = "; use a --delimiter that no field holds" if len(cells) > wanted else ""
            raise InputError(f"{plural(len(cells), 'field')}, but the header has {wanted}{hint}")
        return cells


def lines(text: str, start: int = 0) -> Iterator[re.Match[str]]:
    """Those that are not blank, with their leading blanks, on which columns depend."""
    return (line for line in _LINE.finditer(text, start) if not line[0].isspace())


def find_header(text: str) -> Header | None:
    """It may come after a title, or after the command that was typed."""
    first = list(itertools.islice(lines(text), _MOST_TITLE_LINES))
    for line, following in zip(first, [*first[1:], None]):
        if len(line[0]) > _LONGEST_HEADER:
            return None
        if line[0].lstrip().startswith("#") and "|" not in line[0]:
            continue  # a comment in another format may name some of the fields
        if following and _RULE.fullmatch(following[0]):
            columns = [dashes.span() for dashes in re.finditer("-+", following[0])]
            header = Header(line, _names([line[0][a:b] for a, b in columns]), "", columns)
            if _is_header(header.names):
                return header
        if start := _HEADER.match(line[0]):
            delimiter = start[1].strip(" ") or " "
            cells = line[0].split(None if delimiter == " " else delimiter)
            header = Header(line, _names(cells), delimiter, [])
            if _is_header(header.names):
                return header
    return None


def _names(cells: list[str]) -> list[str]:
    names = [cell.strip().strip(' "#').lower() for cell in cells]
    return names if names[-1] else names[:-1]


def _is_header(names: list[str]) -> bool:
    return len(_FIELDS.intersection(names)) >= 3 and all(re.fullmatch(r"[\w ]*", n) for n in names)


def _unquoted(line: str, delimiter: str) -> list[str]:
    """A spreadsheet quotes cells. A quote that does not parse is part of a job's name."""
    try:
        return next(csv.reader([line], delimiter=delimiter, strict=True, skipinitialspace=True))
    except (csv.Error, ValueError):
        return line.split(delimiter)


def _rejoined(cells: list[str]) -> list[str]:
    """Undo the cuts that commas made in lists of nodes and of TRES.

    Where two lists of TRES are side by side, the second begins with a kind that the first has.
    """
    joined: list[list[str]] = []
    in_brackets = False
    for before, cell in zip(["", *cells], cells):
        both_set = _SETTING.fullmatch(before) and _SETTING.fullmatch(cell)
        if in_brackets or (both_set and cell.partition("=")[0] not in _kinds(joined[-1])):
            joined[-1].append(cell)
        else:
            joined.append([cell])
        if "[" in cell or "]" in cell:
            in_brackets = cell.rfind("[") > cell.rfind("]")
    return [",".join(parts) for parts in joined]


def _kinds(settings: list[str]) -> list[str]:
    return [setting.partition("=")[0] for setting in settings[:_MOST_TRES]]
