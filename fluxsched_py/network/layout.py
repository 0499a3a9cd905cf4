"""What a file says of the network, by host names."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import islice
from typing import NamedTuple

from rlite import hostlist
from rlite.words import shorten

Path = tuple[str, ...]

_NAMES_SHOWN = 256
_CHARACTERS_SHOWN = 120


class Layout(NamedTuple):
    """One nesting of domains: a file's switches, or its blocks."""

    source: str  # for messages
    levels: tuple[str, ...]  # from the top
    paths: dict[str, Path]  # by host, in the file's order
    notes: list[str]  # what is odd but works
    implied: int = 0  # so many levels at the top are only Slurm's default block sizes


def some_of(names: Iterable[str]) -> str:
    """A hostlist of the first names, short enough for a note."""
    first = list(islice(names, _NAMES_SHOWN + 1))
    text = hostlist.compress(first[:_NAMES_SHOWN])
    return shorten(text + ("..." if len(first) > _NAMES_SHOWN else ""), _CHARACTERS_SHOWN)
