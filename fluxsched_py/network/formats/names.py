"""Slurm's lists of names, which unlike Flux's may have several ranges in one: `r[0-3]b[0-7]`."""

from __future__ import annotations

import re
from collections.abc import Iterator

from rlite import hostlist
from rlite.errors import InputError, quote

MAX_NAMES = 1 << 18  # in all the lists of one file
MAX_RANGE = 1 << 16  # as in Slurm
MAX_BRACKETS = 8  # in one name

_TERM = re.compile(rf"[^\[\],\s]*(?:\[[^\[\]]+\][^\[\],\s]*){{0,{MAX_BRACKETS}}}")
_SEPARATORS = re.compile(r"[,\s]*")
_BRACKET = re.compile(r"[\[\]]")
_DIGITS = re.compile(r"[0-9]+")


def natural(name: str) -> tuple[str, str]:
    """A key that sorts node2 before node10."""
    return _DIGITS.sub(lambda digits: digits[0].zfill(20), name), name


def checked(name: str) -> str:
    """Return the name of a host, a switch or a block, or refuse it if it is not valid."""
    if not 0 < len(name) <= hostlist.MAX_NAME or not name.isprintable():
        raise InputError(
            f"a name must be 1 to {hostlist.MAX_NAME} printable characters, not {quote(name)}"
        )
    return name


class Lists:
    """Expands the lists of one file, which share one limit."""

    def __init__(self) -> None:
        self._names = self._characters = 0

    def expand(self, text: str) -> Iterator[str]:
        """Yield each name in a list."""
        for term in _terms(text):
            for name in _product(*_BRACKET.split(term)):
                self._names += 1
                self._characters += len(name)
                if self._names > MAX_NAMES or self._characters > hostlist.MAX_EXPANDED:
                    raise InputError(
                        f"the lists expand past the limit of {MAX_NAMES} names "
                        f"or {hostlist.MAX_EXPANDED >> 20} MiB"
                    )
                yield checked(name)


def _terms(text: str) -> Iterator[str]:
    position = _end_of(_SEPARATORS, text, 0)
    while position < len(text):
        end = _end_of(_TERM, text, position)
        if _BRACKET.match(text, end):
            raise InputError(
                f"bad list {quote(text[position:])}: expected names such as 'a,r[0-3]n[0-7]', "
                f"with at most {MAX_BRACKETS} pairs of brackets in each"
            )
        yield text[position:end]
        position = _end_of(_SEPARATORS, text, end)


def _end_of(pattern: re.Pattern[str], text: str, position: int) -> int:
    found = pattern.match(text, position)
    assert found, "the patterns match the empty text too"
    return found.end()


def _product(prefix: str, *rest: str) -> Iterator[str]:
    """Yield each name of a pattern with ranges.

    `rest` alternates between what is in brackets and what follows them.
    """
    if not rest:
        yield prefix
        return
    ranges, suffix, *later = rest
    for part in ranges.split(","):
        for number in hostlist.expand(f"[{part}]", MAX_RANGE):
            yield from _product(prefix + number + suffix, *later)
