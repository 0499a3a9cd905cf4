"""The failures of an instance's nodes, as the keys of a workload.

The scheduler's record has lost nodes and drains for faults alike, but only a loss ends jobs by
itself. So a drain stays a drain, with a repair at its end, and where a job failed of it, a failure
of no length ends that job again.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from fluxsched_py.broker.failures.node import DEVICE, LOST
from fluxsched_py.cli.instance.failures import Failure
from fluxsched_py.values import Json
from rlite import idset

_LAG = 5.0  # seconds by which the word of a fault may follow the end of a job that it struck


class Casualty(NamedTuple):
    """A run that failed of some ranks."""

    ranks: int
    start: float
    end: float


def saved(
    recorded: Sequence[Failure], casualties: Iterable[Casualty], drained: list[Json], began: float
) -> Json:
    """The keys `drained`, `failures` and `repairs`, given the drains that are known already."""
    losses, drains = [], []
    repairs: dict[tuple[int, float], Json] = {}  # by rank and time; only the last before `began`
    for it in recorded:
        if it.end is not None and it.end <= began:
            repairs[it.rank, began] = {"time": round(it.end - began, 3)}
        elif it.cause == LOST:
            losses.append((it.rank, _span(it, began)))
        elif it.end is not None:
            repairs[it.rank, it.end] = {"time": round(it.end - began, 3)}
            if it.cause != DEVICE or it.reason:
                drains.append((it.rank, {**_device(it), **_span(it, began)}))
    losses += _strikes(recorded, casualties, began)
    return {
        "drained": drained + [entry for entry in _grouped(drains) if entry not in drained],
        "failures": _grouped(losses),
        "repairs": _grouped((rank, keys) for (rank, _), keys in repairs.items()),
    }


def _strikes(
    recorded: Sequence[Failure], casualties: Iterable[Casualty], began: float
) -> list[tuple[int, Json]]:
    """A failure of no length for each rank that a run failed of, where no loss explains that."""
    on_rank: defaultdict[int, list[Failure]] = defaultdict(list)
    for failure in recorded:
        on_rank[failure.rank].append(failure)
    found = []
    for ranks, start, end in casualties:
        for rank in idset.members(ranks):
            causes = [it for it in on_rank[rank] if start <= it.start <= end + _LAG]
            if not any(it.cause == LOST for it in causes):
                device = _device(causes[-1]) if causes else {}
                found.append((rank, {**device, "start": round(end - began, 3), "duration": 0}))
    return found


def _span(failure: Failure, began: float) -> Json:
    start = max(began, failure.start)
    duration = {} if failure.end is None else {"duration": round(failure.end - start, 3)}
    return {"start": round(start - began, 3), **duration}


def _device(failure: Failure) -> Json:
    """The key that names a failure's device, with which the reason of its drain begins."""
    is_named = failure.cause == DEVICE and failure.reason
    return {"device": str(failure.reason).split()[0]} if is_named else {}


def _grouped(entries: Iterable[tuple[int, Json]]) -> list[Json]:
    """One entry for all the ranks whose other keys are the same."""
    alike: defaultdict[tuple[tuple[str, object], ...], list[int]] = defaultdict(list)
    for rank, keys in entries:
        alike[tuple(keys.items())].append(rank)
    return [{"hosts": idset.encode(idset.of(ranks)), **dict(keys)} for keys, ranks in alike.items()]
