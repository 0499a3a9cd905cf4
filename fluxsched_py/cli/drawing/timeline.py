"""Jobs and reservations as bookings of nodes over time, and how full they make rows of nodes."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from typing import NamedTuple

from fluxsched_py.cli.instance.census import Census, Group

RUNNING, STANDBY, PROMISED, RESERVED, DOWN = "running", "standby", "promised", "reserved", "down"
_STEPS = [60 * n for n in (1, 2, 5, 10, 15, 30)]
_STEPS += [3600 * n for n in (1, 2, 3, 6, 12, 24, 2 * 24, 4 * 24, 7 * 24, 14 * 24)]


class Part(NamedTuple):
    """Nodes on each of which a booking takes the same amounts.

    An infinite amount is all that a node has.
    """

    ranks: list[int]
    cores: float = math.inf
    gpus: float = math.inf


class Booking(NamedTuple):
    """A running job, a promised start, or one period of a reservation."""

    kind: str
    start: float
    end: float
    parts: list[Part]
    label: str = ""  # its id or name
    detail: str = ""
    key: str = ""  # the letter or digit that stands for it in a row of many nodes


class Layer(NamedTuple):
    """Bookings that are drawn as one."""

    kind: str
    key: str


class Timeline(NamedTuple):
    """The bookings, rows of nodes and span of time that a plan shows."""

    nodes: Census
    rows: list[Group]
    bookings: list[Booking]
    start: float
    end: float

    def position(self, time: float) -> float:
        """Where a time lies on the timeline, from 0 at the start to 1 at the end."""
        return min(1.0, max(0.0, (time - self.start) / (self.end - self.start)))

    def fullness(self, columns: int) -> list[dict[Layer, list[float]]]:
        """For each row and layer, the part of the row that it takes in each column.

        That is its part of the cores or of the GPUs, whichever is larger.
        """
        rows_of: dict[int, list[int]] = {}
        for number, row in enumerate(self.rows):
            for rank in row.ranks:
                rows_of.setdefault(rank, []).append(number)
        # By row and layer: by how much its cores and its GPUs change at each column.
        changes: list[dict[Layer, tuple[list[float], list[float]]]] = [{} for _ in self.rows]
        # All periods of a reservation have one list of parts, which is summed once.
        distinct = {id(booking.parts): booking.parts for booking in self.bookings}
        amounts_of = {key: self._by_row(parts, rows_of) for key, parts in distinct.items()}
        for booking in self.bookings:
            layer = Layer(booking.kind, booking.key)
            first = min(columns - 1, round(columns * self.position(booking.start)))
            stop = max(first + 1, round(columns * self.position(booking.end)))
            for number, amounts in amounts_of[id(booking.parts)].items():
                if layer not in changes[number]:
                    changes[number][layer] = ([0.0] * (columns + 1), [0.0] * (columns + 1))
                for steps, amount in zip(changes[number][layer], amounts):
                    steps[first] += amount
                    steps[stop] -= amount
        found = []
        for row, layers in zip(self.rows, changes):
            sums = self.nodes.sums(row.ranks)
            totals = sums["cores"]["total"], sums["gpus"]["total"]
            found.append({layer: _parts(steps, totals) for layer, steps in layers.items()})
        return found

    def _by_row(
        self, parts: list[Part], rows_of: dict[int, list[int]]
    ) -> dict[int, tuple[float, float]]:
        """The cores and GPUs that some parts of a booking take in each row."""
        found: dict[int, tuple[float, float]] = {}
        for part in parts:
            for rank in part.ranks:
                for number in rows_of.get(rank, ()):
                    state, (cores, gpus) = self.nodes.states[rank], found.get(number, (0, 0))
                    found[number] = (
                        cores + min(part.cores, state.cores),
                        gpus + min(part.gpus, state.gpus),
                    )
        return found

    def ticks(self, most: int) -> Iterator[tuple[float, str]]:
        """Positions and labels of round local times."""
        step = next((step for step in _STEPS if (self.end - self.start) / step <= most), _STEPS[-1])
        # Local times have no zone here, so that the steps keep to the clock when it is changed.
        then = datetime.fromtimestamp(self.start).replace(hour=0, minute=0, second=0, microsecond=0)
        while (time := then.timestamp()) <= self.end:
            if time >= self.start:
                at_midnight = not (then.hour or then.minute)
                yield (
                    self.position(time),
                    f"{then:%a} {then.day}" if at_midnight else f"{then:%H:%M}",
                )
            then += timedelta(seconds=step)


def _parts(changes: Iterable[list[float]], totals: Iterable[int]) -> list[float]:
    each = [
        [amount / max(1, total) for amount in itertools.accumulate(steps[:-1])]
        for steps, total in zip(changes, totals)
    ]
    return [min(1.0, round(max(parts), 9)) for parts in zip(*each)]


def rows_for(nodes: Census, ranks: list[int], by: str | None, most: int) -> list[Group]:
    """Group nodes into the rows of a timeline.

    Unless `by` says how, rows are the finest of nodes, domains and runs of nodes that gives at most
    `most`.
    """
    wanted = set(ranks)

    def among(groups: list[Group]) -> list[Group]:
        cut = (Group(group.name, [r for r in group.ranks if r in wanted]) for group in groups)
        return [group for group in cut if group.ranks]

    if by is not None or len(ranks) <= most:
        return among(nodes.by("node" if by is None else by))
    for level in reversed(nodes.levels):
        domains = among(nodes.domains(level))
        if most // 4 <= len(domains) <= most:
            return domains
    size = 1 << math.ceil(math.log2(len(ranks) / most))
    runs = [ranks[first : first + size] for first in range(0, len(ranks), size)]
    return [Group(nodes.hostlist(run), run) for run in runs]
