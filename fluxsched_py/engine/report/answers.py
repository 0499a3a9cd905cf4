"""The parts of answers that name a job or a user, as they cross from the module to `flux topo`.

`broker/privacy.py` lists which of their keys a guest may see. A key that it withholds is null or
missing, so the types allow that where it can happen. Times are seconds since the epoch.
"""

from __future__ import annotations

from typing import TypedDict

from fluxsched_py.values import Json


class NamedJob(TypedDict):
    """A job and its user. In private mode both are null for the job of another user."""

    id: int | None
    user: int | None


class _Held(TypedDict, total=False):
    held: Json  # items, counters, memory and shares


class JobOnNode(NamedJob, _Held):
    """What a running job holds on one node."""

    cores: str
    gpus: str


class DeviceHolder(NamedJob):
    """A running job that holds a drained device."""

    host: str
    type: str
    name: str


class JobInTheWay(NamedJob):
    """A running job that holds some of what a pending job waits for."""

    end: float | None


class JobAhead(NamedJob):
    """A pending job that comes before another in the queue."""

    start: float | None


class _Shares(TypedDict, total=False):
    shares: float  # in GPUs


class JobPart(_Shares):
    """Some nodes of a job, and how much it has of each."""

    ranks: str
    cores: int
    gpus: int


class PlannedRun(NamedJob):
    """A running job in the plan."""

    limit: float | None
    end: float | None  # it is before the limit if the job will be preempted
    standby: bool | None
    borrowed: bool | None
    preempted: bool | None
    parts: list[JobPart]


class PlannedStart(NamedJob):
    """A pending job in the plan, which has been promised its nodes."""

    start: float | None
    end: float | None
    standby: bool | None
    reservation: str | None
    parts: list[JobPart] | None


class OverlappingJob(NamedJob):
    """A running job that may last into a reservation that it is not part of."""

    end: float | None
    preempted_at: float | None
    standby: bool


class Overlap(TypedDict):
    """The first jobs that may last into a reservation, and the number of the rest."""

    overlapping: list[OverlappingJob]
    more_overlapping: int
