"""The failures of an instance's nodes, from the scheduler's record."""

from __future__ import annotations

from typing import NamedTuple

from fluxsched_py.cli.instance import census
from fluxsched_py.cli.instance.live import Instance
from fluxsched_py.values import Json

_CAUSES = {"lost": "its broker was lost", "drained": "drained", "device": "a device was drained"}


class Failure(NamedTuple):
    """A time for which a node, or a device of it, was out of service for a fault."""

    host: str
    rank: int
    start: float
    end: float | None  # None while it lasts
    # "lost" is a lost broker, which ends the node's jobs. They run on through a drain of the node,
    # "drained", and of a device, "device".
    cause: str
    reason: str | None  # of the drain; None if the caller may not see it


def listed(instance: Instance, target: str | None = None) -> list[Failure]:
    """The failures of all nodes, or of a hostlist or an idset of ranks, by their start."""
    pages = census.pages(instance, "failures", target=target)
    found = [Failure(**entry) for page in pages for entry in page["failures"]]
    return sorted(found, key=lambda failure: (failure.start, failure.rank))


def described(failure: Json) -> str:
    """The cause of a failure in the scheduler's answer, and its reason if it has one."""
    cause = _CAUSES[failure["cause"]]
    return f"{cause} ({failure['reason']})" if failure["reason"] else cause
