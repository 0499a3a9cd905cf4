"""What the engine hands to its driver. A `ticket` is whatever the driver gave with the request.

Each submitted job gets exactly one of `Start`, `Deny` and `Cancelled`.
"""

from __future__ import annotations

from typing import Any, NamedTuple, Union

from fluxsched_py.engine.matching.placement import Placement
from fluxsched_py.engine.model.request import Ask, Request


class Start(NamedTuple):
    """A job has been given resources."""

    job: int
    ticket: Any
    placement: Placement
    ask: Ask
    request: Request
    time: float
    expiration: float  # as in R, where 0 is none
    backfilled_past: int | None  # a reserved job that it went ahead of
    preemptible_after: float | None = None
    standby: bool = False  # it has that figure, and `preempt` is on
    quota: str = ""  # the name of the one that it counts against
    bank: str = ""
    borrowed: bool = False  # it is over that quota, and becomes regular when there is room
    asked_limit: float = 0.0  # if `topo.min-time` has let it start with less; infinity is none
    encoded: Any = None  # what the engine's `encode` made of the rest


class Deny(NamedTuple):
    """A job can never run, and has left the queue."""

    job: int
    ticket: Any
    reason: str


class Cancelled(NamedTuple):
    """A job was withdrawn, or submitted again, before it started."""

    job: int
    ticket: Any


class Preempt(NamedTuple):
    """A running job must end: first comes a warning, and after the grace time the final word.

    The warning is left out if there is no grace. The job's resources come back when it is freed.
    """

    job: int
    ends_at: float
    final: bool
    for_job: int  # that will have its resources; 0 if it makes way for a reservation
    reservation: str  # else that one's name


class Spare(NamedTuple):
    """A job that was warned may run on after all."""

    warning: Preempt


class Promoted(NamedTuple):
    """A job that started as a borrower is a regular one from now on."""

    job: int


class Extend(NamedTuple):
    """A job that was started with less than its limit may run longer. As in R, 0 is for ever.

    The engine counts on it at once. If it cannot be done, call `set_expiration` with `before`.
    """

    job: int
    started: float
    before: float
    expiration: float


class Reason(NamedTuple):
    """Why a job waits."""

    kind: str
    detail: str = ""
    job: int = 0  # the job that it must not delay or pass; `flux topo why` prints 0 for none

    def text(self, job: str) -> str:
        """One short line, given how to write the other job's id."""
        return f"{self.kind} {job}" if self.job else f"{self.kind}: {self.detail}"


class Annotate(NamedTuple):
    """What a pending job's user should now see."""

    job: int
    ticket: Any
    reason: Reason
    estimate: float | None


class Answer(NamedTuple):
    """The result of a question, or the error that it raised."""

    ticket: Any
    value: Any
    error: Exception | None = None


class Warn(NamedTuple):
    """Something for the log."""

    text: str


class Fault(NamedTuple):
    """A bug in the engine, which has gone on without the work that it was doing."""

    error: Exception


Decision = Union[
    Start, Deny, Cancelled, Preempt, Spare, Promoted, Extend, Annotate, Answer, Warn, Fault
]
