"""One node's failures, and how they are stored."""

from __future__ import annotations

from typing import Any, NamedTuple

from fluxsched_py import values
from fluxsched_py.engine import booking
from fluxsched_py.values import Json
from rlite.errors import InputError, quote
from rlite.words import shorten

# What can be amiss with a node. The first three are also the causes of failures.
LOST, DRAINED, DEVICE, PLANNED = MARKS = ("lost", "drained", "device", "planned")
# A node's failure lasts while it has any mark of the cause's group. A device fails on its own,
# since the rest of its node works on.
_GROUP = {LOST: {LOST, DRAINED}, DRAINED: {LOST, DRAINED}, DEVICE: {DEVICE}}

DAY = 86400.0
KEPT_FOR = 365 * DAY
_LONGEST_REASON = 80


class Failure(NamedTuple):
    """A time for which a node, or a device of it, was out of service."""

    start: float
    end: float | None  # None while it lasts
    cause: str
    reason: str  # of the drain


class Node:
    """A node's failures, oldest first, and what is amiss with it now."""

    def __init__(self) -> None:
        self.failures: list[Failure] = []
        self.marks: set[str] = set()

    @property
    def repaired(self) -> float | None:
        """When it was last repaired. A failure that lasts counts from its start."""
        return max((it.end or it.start for it in self.failures), default=None)

    def fail(self, cause: str, time: float, reason: str = "") -> None:
        """Begin a failure, unless this is one more sign of a failure that lasts."""
        if self._lasting(cause) is None:
            # Flux's journal repeats the events that it is still storing when a reader comes.
            self.failures = [it for it in self.failures if (it.start, it.cause) != (time, cause)]
            self.failures.append(Failure(time, None, cause, shorten(reason, _LONGEST_REASON)))
        self.marks.add(cause)

    def mend(self, cause: str, time: float) -> None:
        """Take a mark away, and end the failure if nothing else keeps the node out."""
        self.marks.discard(cause)
        at = self._lasting(cause)
        if at is not None and not self.marks & _GROUP[cause]:
            failure = self.failures[at]
            self.failures[at] = failure._replace(end=max(time, failure.start))

    def excuse_loss(self, since: float) -> None:
        """Strike a failure that is only a loss of the broker, if it began at or after a time."""
        at = self._lasting(LOST)
        if at is not None and DRAINED not in self.marks and self.failures[at].start >= since:
            del self.failures[at]
            self.marks.discard(LOST)

    def clear(self) -> None:
        """Forget all failures. A node that is still drained counts as drained for its repair."""
        self.failures = []
        self.marks = {PLANNED} if self.marks & {DRAINED, PLANNED} else set()

    def trim(self, most: int, now: float) -> None:
        """Forget failures that ended long ago, and the oldest that are over beyond a number."""
        over = [it for it in self.failures if it.end is not None]
        surplus = over[: max(0, len(self.failures) - most)]
        self.failures = [
            it for it in self.failures if it not in surplus and (it.end or now) > now - KEPT_FOR
        ]

    def count(self, since: float) -> int:
        """How many failures began since a time.

        One that begins within a day of another that still lasts is a part of that one's repair.
        """
        counted: list[Failure] = []
        for it in self.failures:
            last = counted[-1] if counted else None
            if not last or it.start >= min(last.end or it.start + 1, last.start + DAY):
                counted.append(it)
        return sum(it.start >= since for it in counted)

    def _lasting(self, cause: str) -> int | None:
        group = _GROUP[cause]
        found = (n for n, it in enumerate(self.failures) if it.end is None and it.cause in group)
        return next(found, None)


def write(node: Node, host: str, rank: int) -> Json:
    """A node's entry in the stored record."""
    return {"host": host, "rank": rank, "marks": sorted(node.marks), "failures": node.failures}


def read(entry: Any) -> tuple[Node, str, int]:
    """The node of a stored entry, with its host and the rank that it had. Raises InputError."""
    node = Node()
    try:
        node.marks = {values.choice("a mark", mark, MARKS) for mark in entry["marks"]}
        for start, end, cause, reason in entry["failures"]:
            if cause not in _GROUP or not isinstance(reason, str):
                raise ValueError(cause)
            ended = None if end is None else read_time(end)
            node.failures.append(Failure(read_time(start), ended, cause, reason))
        return node, values.text("host", entry["host"]), values.integer("rank", entry["rank"], 0)
    except (KeyError, TypeError, ValueError):
        raise InputError(quote(entry)) from None


def read_time(value: object) -> float:
    """A stored time. Raises InputError."""
    if not isinstance(value, (int, float)) or not 0 <= value < booking.LAST_TIME:
        raise InputError(f"{quote(value)} is not a time")
    return value
