"""Help in wording messages."""

from __future__ import annotations

import re

_ELLIPSIS = "..."
_UNITS = (("d", 86400), ("h", 3600), ("m", 60), ("s", 1))
# All up to the last character that a blank or a separator follows.
_WHOLE_WORDS = re.compile(r".*[^\s,;:](?=[\s,;:])", re.DOTALL)


def plural(number: int, noun: str) -> str:
    """A number with its noun, such as "1 host", "3 switches" or "2 leaves"."""
    if number == 1:
        return f"1 {noun}"
    if noun.endswith("leaf"):
        return f"{number} {noun[:-1]}ves"
    return f"{number} {noun}{'es' if noun.endswith(('s', 'x', 'ch', 'sh')) else 's'}"


def length(seconds: float) -> str:
    """A length of time in its two largest units, such as "1h 30m"."""
    for (large, size), (small, step) in zip(_UNITS, _UNITS[1:]):
        whole, rest = divmod(round(seconds / step), size // step)
        if whole:
            return f"{whole}{large} {rest}{small}" if rest else f"{whole}{large}"
    return f"{seconds:.0f}s"


def shorten(text: str, limit: int) -> str:
    """Cut text to at most `limit` characters, after a word or an item of a list, and mark the cut.

    Only a word that fills over half of the room is itself cut, so that some of it is seen.
    """
    if len(text) <= limit:
        return text
    room = limit - len(_ELLIPSIS)
    whole = _WHOLE_WORDS.match(text, 0, room + 1)
    return (whole[0] if whole and whole.end() >= room // 2 else text[:room]) + _ELLIPSIS
