"""Lines and numbers, as the readers of histories take them."""

from __future__ import annotations

import math
import re

from fluxsched_py import values
from rlite.errors import InputError, quote

LINE = re.compile(r"\S.*")  # from its first word on, so blank lines cost next to nothing
STILL_RUNNING = "still running when the history was saved, so only the time until then is replayed"


def at_line(text: str, line: re.Match[str], error: InputError) -> InputError:
    """The error, with the number of the line that caused it."""
    number = text.count("\n", 0, line.start()) + 1
    return InputError(f"line {number}: {error}")


def number(word: object) -> float:
    """Read a finite number."""
    try:
        if isinstance(word, (str, int, float)) and math.isfinite(float(word)):
            return float(word)
    except (ValueError, OverflowError):
        pass
    raise InputError(f"{quote(word)} is not a number")


def whole(name: str, value: object, least: int = 1, most: int = values.MAX_AMOUNT) -> int:
    """Read a whole number.

    It may be written 2.0, as in a list that has been through a data frame.
    """
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return values.integer(name, value, least, most)
