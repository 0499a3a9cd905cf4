"""The decisions that the engine hands to its driver."""

from __future__ import annotations

from typing import NamedTuple, Union

from fluxsched_py.engine.matching.matcher import Placement
from fluxsched_py.engine.model.request import Ask, Request


class Start(NamedTuple):
    """A job has been given resources."""

    job: int
    placement: Placement
    ask: Ask
    request: Request
    time: float
    expiration: float  # 0 is none
    passed: int = 0  # the reserved job that it went ahead of, if any


class Deny(NamedTuple):
    """A job can never run, and has left the queue."""

    job: int
    reason: str


class Reason(NamedTuple):
    """Why a job waits."""

    kind: str
    detail: str = ""
    job: int = 0  # the job that it must not delay or pass

    def text(self, job: str) -> str:
        """One short line, given how to write the other job's id."""
        return f"{self.kind} {job}" if self.job else f"{self.kind}: {self.detail}"


class Annotate(NamedTuple):
    """What a pending job's user should now see."""

    job: int
    reason: Reason
    estimate: float | None


Decision = Union[Start, Deny, Annotate]
