"""The lines of a file in Slurm's syntax: KEY=VALUE pairs, comments, joined lines and Include."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from fluxsched_py.topology import files
from rlite.errors import InputError, quote

MAX_BYTES = 4 << 20  # of a file with all that it includes
MAX_LINES = 1 << 18  # likewise
MAX_LINE = 1 << 18  # characters, once joined
MAX_FILES = 64

_COMMENT = re.compile(r"#(?<!\\#)")
_INCLUDE = re.compile(r"include\s+([^\s=].*)", re.IGNORECASE)
_KEY = re.compile(r"(?<!\S)([A-Za-z]+)\s*=")
_TWO_WORDS = re.compile(r"[^\s,]\s+[^\s,]")

Loader = Callable[[str], bytes]


class Line(NamedTuple):
    """A line without its comment."""

    place: str  # FILE:NUMBER
    text: str

    def refusal(self, reason: object) -> InputError:
        """An error that names this line."""
        return InputError(f"{self.place}: {reason}")


def load(path: str, pipes: bool = False) -> bytes:
    """The bytes of one file."""
    return files.read_bytes(path, MAX_BYTES, pipes)


class Reader:
    """Reads one file and those that it includes, which share its limits."""

    def __init__(self, loader: Loader) -> None:
        self._load = loader
        self._bytes = self._files = self._newlines = 0
        self._open: list[str] = []

    def lines(self, path: str) -> Iterator[Line]:
        """Every line of a file and of those it includes.

        Blank ones come too, so that the caller can pause among them.
        """
        return self._lines(path, self._text(path))

    def _text(self, path: str) -> str:
        data = self._load(path)
        self._bytes += len(data)
        self._files += 1
        if self._bytes > MAX_BYTES or self._files > MAX_FILES:
            raise InputError(
                f"{path}: past the limit of {MAX_FILES} files or {MAX_BYTES >> 20} MiB in all"
            )
        if os.path.realpath(path) in self._open:
            raise InputError(f"{path} includes itself")
        text = files.text_of(data)
        if "\0" in text:
            raise InputError(f"{path}: not a text file")
        self._newlines += text.count("\n")
        if self._newlines > MAX_LINES:
            raise InputError(f"{path}: past the limit of {MAX_LINES} lines in all")
        return text

    def _lines(self, path: str, text: str) -> Iterator[Line]:
        self._open.append(os.path.realpath(path))
        for line in _joined(path, text):
            include = _INCLUDE.fullmatch(line.text)
            if not include:
                yield line
                continue
            other = os.path.join(os.path.dirname(path), include[1].strip('"'))
            try:
                included = self._text(other)
            except InputError as error:
                raise line.refusal(error) from None
            yield from self._lines(other, included)
        self._open.pop()


def _joined(path: str, text: str) -> Iterator[Line]:
    parts: list[str] = []
    length = 0
    for number, physical in enumerate(re.finditer(".*\n", text + "\n\n"), 1):
        place = f"{path}:{number - len(parts)}"
        length += len(physical[0])
        if length > MAX_LINE:
            raise InputError(f"{place}: the line is longer than the limit of {MAX_LINE} characters")
        part = _COMMENT.split(physical[0], 1)[0].rstrip().replace("\\#", "#")
        if part.endswith("\\"):
            parts.append(part[:-1])
            yield Line(place, "")
        else:
            yield Line(place, "".join([*parts, part]).strip())
            parts, length = [], 0


def pairs(line: Line) -> Iterator[tuple[str, str]]:
    """Each key of a line as it was typed, and its value without quotes."""
    key = _KEY.match(line.text)
    if not key:
        raise line.refusal(
            f"expected SwitchName=... or BlockName=..., not {quote(line.text)}; "
            "`flux topo network import` converts topology.yaml and ibnetdiscover's output"
        )
    while key:
        following = _KEY.search(line.text, key.end())
        value = line.text[key.end() : following.start() if following else None].strip()
        if len(value) > 1 and value[0] == value[-1] == '"':
            value = value[1:-1]
        elif _TWO_WORDS.search(value):
            raise line.refusal(f"{key[1]} takes one word or a list with commas, not {quote(value)}")
        if '"' in value:
            raise line.refusal(f"{key[1]} has a stray quote in {quote(value)}")
        yield key[1], value
        key = following
