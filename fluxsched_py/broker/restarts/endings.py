"""Say why a run ended, and whether that lets it come back."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import NamedTuple

from fluxsched_py import options, values
from fluxsched_py.broker.restarts.life import Life
from fluxsched_py.broker.restarts.run_record import (
    CUT,
    DRAINED,
    FAILED,
    NODE_LOST,
    PREEMPTED,
    TIMEOUT,
)
from fluxsched_py.engine import record
from fluxsched_py.values import Json
from rlite import hostlist, idset
from rlite.errors import InputError
from rlite.rset import ResourceSet
from rlite.words import length, shorten

# A fault brings a job down within so many seconds, which is the longest that PyTorch waits for a
# peer. A user who fails later than that may have chosen the moment, and keeps no place.
AFTERMATH = 1800.0

_SLACK = 1.0  # seconds by which a timer may be early


class Fault(NamedTuple):
    """Nodes that went offline, or that were drained whole or in part."""

    cause: str  # NODE_LOST or DRAINED
    time: float
    ranks: int


class Ending(NamedTuple):
    """Why a run ended. The first three fields are those of its record."""

    cause: str
    detail: str = ""
    ranks: str = ""
    keeps_place: bool = False  # in the queue, and on the nodes that are left
    limit: float | None = None  # for the next run, if this one did not get what it asked for

    @property
    def comes_back(self) -> bool:
        """Whether this is a cause for a restart."""
        return self.cause in (NODE_LOST, DRAINED, PREEMPTED, CUT)


def is_in_doubt(life: Life) -> bool:
    """Whether it depends on its nodes why a job ended."""
    return life.result == FAILED and bool(life.started) and not life.preemption


def plain(life: Life) -> Ending:
    """The ending of a job that no fault has touched."""
    if life.preemption:
        return Ending(PREEMPTED, shorten(life.preemption, 200))
    if life.result != FAILED:
        return Ending(life.result)
    if life.exception:
        return Ending(FAILED, f"failed with an exception of type {shorten(life.exception, 40)}")
    code = os.waitstatus_to_exitcode(life.status)
    return Ending(
        FAILED, f"failed with exit code {code}" if code > 0 else f"failed with signal {-code}"
    )


def by_fault(life: Life, resources: ResourceSet, faults: Iterable[Fault]) -> Ending | None:
    """The ending of a failed job, if one of the faults since its start explains it."""
    lost = drained = 0
    is_recent = False
    for cause, time, ranks in faults:
        is_near = time >= life.ended - AFTERMATH
        if cause == NODE_LOST:
            lost |= ranks & resources.ranks
        elif is_near:
            drained |= ranks & resources.ranks
        is_recent |= is_near and bool(ranks & resources.ranks)
    if not lost | drained:
        return None
    hosts = hostlist.compress(resources.hosts[rank] for rank in idset.members(lost or drained))
    cause, verb = (NODE_LOST, "lost") if lost else (DRAINED, "failed at a drain on")
    return Ending(cause, f"{verb} {shorten(hosts, 200)}", idset.encode(lost | drained), is_recent)


def with_limit(
    ending: Ending, jobid: int, life: Life, system: Json, resources: ResourceSet
) -> Ending:
    """The ending of a job with `topo.min-time`, which may have had less time than it asked for.

    It was cut if that time ran out, or if it failed after the warning of Flux's `--signal`.
    """
    asked = record.ours(jobid, resources).get("asked-limit")
    if asked is None:
        return ending
    expiration = resources.expiration if life.expiration is None else life.expiration
    granted = expiration - resources.starttime
    is_short = expiration and not 0 < asked <= granted + _SLACK
    is_at_the_end = life.ended >= expiration - _warning_time(system) - _SLACK
    if not (is_short and is_at_the_end and ending.cause in (TIMEOUT, FAILED)):
        return ending._replace(limit=asked if is_short else None)
    least = options.parse(system.get("topo")).min_time or 0.0
    rest = asked and max(least, asked - (life.ended - life.started))
    return Ending(CUT, f"was cut short after {length(granted)}", limit=rest)


def _warning_time(system: Json) -> float:
    """How long before its limit Flux's shell sends a job a signal."""
    try:
        signal = system["shell"]["options"]["signal"]
        seconds = signal.get("timeleft", 60) if isinstance(signal, dict) else 60
        return values.duration("timeleft", seconds)
    except (KeyError, TypeError, InputError):
        return 0.0
