"""Resource counts: an integer, an RFC 14 range object, an idset or an RFC 45 range string."""

from __future__ import annotations

import re
from typing import NamedTuple

from rlite import idset
from rlite.errors import InputError, check_length, quote

MAX_COUNT = 1 << 62
MAX_TEXT = 4096

_STEPPED = re.compile(r"([0-9]{1,18})(?:\+|-([0-9]{1,18}))(?::([0-9]{1,18})(?::([+*^]))?)?")


class Count(NamedTuple):
    """The acceptable amounts, as ascending (first, last, step) progressions."""

    spans: tuple[tuple[int, int, int], ...]

    @classmethod
    def exactly(cls, amount: int) -> Count:
        """A count with one acceptable amount."""
        return cls(((amount, amount, 1),))

    @property
    def least(self) -> int:
        """The smallest acceptable amount."""
        return self.spans[0][0]

    @property
    def most(self) -> int:
        """The largest acceptable amount."""
        return self.up_to(MAX_COUNT) or self.least

    def up_to(self, limit: int) -> int:
        """The largest acceptable amount that is at most `limit`, or 0."""
        for first, last, step in reversed(self.spans):
            if first <= limit:
                return first + (min(last, limit) - first) // step * step
        return 0

    def times(self, other: Count) -> Count:
        """The total when this count is inside each of another.

        If both are ranges, the other is held at its least.
        """
        ranged, factor = (other, self.least) if self.least == self.most else (self, other.least)
        return Count(tuple((a * factor, b * factor, step * factor) for a, b, step in ranged.spans))


def parse(value: object, what: str) -> Count:
    """Read the count of the resource named `what`."""
    if isinstance(value, dict):
        return _stepped(
            what,
            value.get("min"),
            value.get("max", MAX_COUNT),
            value.get("operand", 1),
            value.get("operator", "+"),
        )
    if not isinstance(value, str):
        return Count.exactly(_positive(value, what))
    check_length(f"{what} count", value, MAX_TEXT)
    match = _STEPPED.fullmatch(value.strip("[]"))
    if match:
        first, last, operand, operator = match.groups()
        return _stepped(
            what, int(first), int(last or MAX_COUNT), int(operand or 1), operator or "+"
        )
    try:
        pairs = sorted(idset.ranges(value))
    except InputError:
        pairs = []
    if not pairs:
        raise InputError(f"{what} count {quote(value)} is not a number, a range or an idset")
    return Count(tuple((_positive(first, what), last, 1) for first, last in pairs))


def _positive(value: object, what: str) -> int:
    if not isinstance(value, int) or isinstance(value, bool) or not 0 < value <= MAX_COUNT:
        raise InputError(f"{what} count must be a positive integer, not {quote(value)}")
    return value


def _stepped(what: str, low: object, high: object, step: object, operator: object) -> Count:
    first, last, operand = (_positive(value, what) for value in (low, high, step))
    if last < first:
        raise InputError(f"{what} count has max {last} below min {first}")
    if operator == "+":
        return Count(((first, last, operand),))
    if operator not in ("*", "^"):
        raise InputError(f"{what} count has operator {quote(operator)}; expected +, * or ^")
    if operand < 2 or (operator == "^" and first < 2):
        raise InputError(f"{what} count never grows from {first} by {operator}{operand}")
    spans = []
    while first <= last:
        spans.append((first, first, 1))
        first = first * operand if operator == "*" else first ** min(operand, 64)
    return Count(tuple(spans))
