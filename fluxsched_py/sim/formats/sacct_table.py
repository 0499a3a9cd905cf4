"""Cut sacct's text output into rows: parsable with any delimiter, or in columns."""

from __future__ import annotations

import csv
import functools
import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from fluxsched_py.sim.formats.fields import at_line
from fluxsched_py.sim.formats.sacct_cells import MOST_SURPLUS, NAMED, TIME, Fields, Known
from rlite.errors import InputError
from rlite.words import plural

Row = dict[str, str]

_LINE = re.compile(".+")
_MOST_LINES = 2000  # of one record
_A_TIME = re.compile(TIME)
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
_SETTING = re.compile(r"[a-z][\w/:.-]*=[0-9.]+[KMGTP]?")


class Header(NamedTuple):
    """The line that names the fields."""

    line: re.Match[str]
    names: list[str]  # in small letters
    delimiter: str  # empty if the fields are in columns
    columns: list[tuple[int, int]]


class Table:
    """The records under a header."""

    def __init__(self, text: str, header: Header) -> None:
        self._text, self._header, self._names = text, header, header.names
        self._last = len(header.names) - 1
        self._fields = Fields(header.names, header.delimiter)
        self._trailing = header.line[0].rstrip(" \r").endswith(header.delimiter)  # as from sacct -p
        # In columns, free text is cut to its width, so it moves no other field.
        self._free = self._fields.free if header.delimiter else []

    def records(self) -> Iterator[tuple[re.Match[str], list[Row]]]:
        """Yield each record's first line, and its fields by name.

        The fields come twice if the record reads in two ways.
        """
        done, is_first = 0, True
        for line in lines(self._text, self._header.line.end()):
            if line.start() < done:
                continue
            cells = self._cells(line[0])
            if _RULE.fullmatch("".join(cells) + " ") or _names(cells) == self._names:
                continue
            if line[0].lstrip().startswith("#") and 0 not in self._free:
                continue
            readings = [cells]
            if self._free and (self._may_go_on(line[0]) or not self._fields.fit(cells)):
                readings, done = self._with_free_text(line)
                if not readings and self._is_stray_text(cells, is_first):
                    continue
            if not readings and len(cells) == len(self._names):
                readings = [cells]  # the reader of the bad field says what is wrong with it
            if not readings or len(readings[0]) != len(self._names):
                raise at_line(self._text, line, self._miscount(cells))
            is_first = False
            yield line, [dict(zip(self._names, reading)) for reading in readings]

    def _miscount(self, cells: list[str]) -> InputError:
        wanted = len(self._names)
        hint = "; use a --delimiter that no field holds" if len(cells) > wanted else ""
        return InputError(f"{plural(len(cells), 'field')}, but the header has {wanted}{hint}")

    def _cells(self, text: str, unquote: bool = True) -> list[str]:
        delimiter, wanted = self._header.delimiter, len(self._names)
        if not delimiter:
            cells = [text[first:last] for first, last in self._header.columns]
        elif delimiter == " ":
            cells = text.split()
        elif unquote and len(delimiter) == 1 and '"' in text:
            cells = _unquoted(text, delimiter)
        else:
            cells = text.split(delimiter)
        if len(cells) > wanted and delimiter == ",":
            cells = _rejoined(cells)
        may_trail = self._trailing or (len(cells) == wanted + 1 and not self._free)
        if may_trail and len(cells) > wanted and not cells[-1].strip():
            cells = cells[:-1]
        return [cell.strip(" \t\r") for cell in cells]

    def _with_free_text(self, first: re.Match[str]) -> tuple[list[list[str]], int]:
        """The readings of the lines from one on that make a record, and where those end.

        They are the fewest that do, unless those end in a delimiter, as a pipeline's line may.
        """
        delimiter, cuts, has_data = self._header.delimiter, 0, False
        found: tuple[list[list[str]], int] = ([], 0)
        for line in itertools.islice(lines(self._text, first.start()), _MOST_LINES):
            if has_data and self._readings(line[0]):
                break  # a record that is cut short must not swallow the next
            cells = self._cells(line[0])
            if found[0] and any(map(_A_TIME.fullmatch, cells)):
                break
            cuts += line[0].count(delimiter)
            has_data = has_data or any(cell[:1].isdigit() for cell in cells)
            if cuts >= self._last and delimiter in line[0]:
                readings = self._readings(self._text[first.start() : line.end()])
                if readings and not (found[0] and self._may_go_on(line[0])):
                    found = readings, line.end()
                    if not self._may_go_on(line[0]):
                        break
            if not self._free[0] <= cuts <= len(self._names) + MOST_SURPLUS:
                break
        return found

    def _may_go_on(self, line: str) -> bool:
        """Whether a record may go on after this line.

        The line's last delimiter may be the end of a line of text in the last field but one.
        """
        is_open = line.rstrip().endswith(self._header.delimiter) and not self._trailing
        return is_open and self._free[-1] == self._last - 1

    def _readings(self, text: str) -> list[list[str]]:
        """The ways to read some text as a record.

        Quotes are a spreadsheet's if the record then makes sense, and else a user's.
        """
        for unquote in (True, False) if '"' in text else (False,):
            cells = self._cells(text, unquote)
            if found := self._fields.readings(cells, self._known):
                return found
        # A line may end in a delimiter though the header does not.
        return self._fields.readings(cells[:-1], self._known) if cells[-1:] == [""] else []

    def _is_stray_text(self, cells: list[str], is_first: bool) -> bool:
        """Whether a line is only more of a free text with which records begin or end."""
        may_be = 0 in self._free or (self._last in self._free and not is_first)
        return may_be and not any(map(_A_TIME.fullmatch, cells[len(cells) == 1 :]))

    @functools.cached_property
    def _known(self) -> Known:
        found: dict[str, set[str]] = {name: set() for name in NAMED}
        places = {name: self._names.index(name) for name in NAMED if name in self._names}
        for line in lines(self._text, self._header.line.end()):
            if self._fields.fit(cells := self._cells(line[0])):
                for name, place in places.items():
                    found[name].add(cells[place])
        return found


def lines(text: str, start: int = 0) -> Iterator[re.Match[str]]:
    """The lines of a text that are not blank.

    They keep their leading blanks, on which columns depend.
    """
    return (line for line in _LINE.finditer(text, start) if not line[0].isspace())


def find_header(text: str) -> Header | None:
    """Find the line that names the fields.

    It may come after a title, or after the command that was typed.
    """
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
    """Split a line into cells, which a spreadsheet may have quoted.

    A quote that does not parse is part of a job's name.
    """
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
