"""How a job is served: in which lane, under which `queue-policy`, and whether it is preemptible."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

from fluxsched_py.config import Config
from fluxsched_py.engine.model.request import Ask


@dataclass(frozen=True, eq=False)
class Lane:
    """Jobs that compete by priority. Between lanes, priorities do not count."""

    number: int  # a pass serves the lanes in this order
    preempts: bool  # its jobs may end ripe ones, and so plan by the firm tier
    yields_to: Lane | None = None  # its jobs may not delay that lane's, and can be preempted
    is_inside: bool = False  # its jobs run inside reservations, and end with their periods


INSIDE = Lane(0, preempts=True, is_inside=True)
REGULAR = Lane(1, preempts=True)
STANDBY = Lane(2, preempts=False, yields_to=REGULAR)
LANES = (INSIDE, REGULAR, STANDBY)


class Policy(NamedTuple):
    """A value of `queue-policy`, in numbers."""

    depth: int  # how many promises may compete for one node
    backfills: bool


class Terms(NamedTuple):
    """How the jobs of one class are served."""

    lane: Lane
    policy: Policy
    preemptible_after: float | None  # also while `preempt` is off, as it may be turned on
    left: Lane | None = None  # the lane that they have left to borrow

    @classmethod
    def of(cls, ask: Ask, config: Config) -> Terms:
        """The terms of an ask under a site's policy."""
        rules = config.rules_of(ask.queue)
        depth = config.reservation_depth if rules.queue_policy == "conservative" else 1
        policy = Policy(depth, rules.queue_policy != "fcfs")
        if ask.options.reservation:
            return cls(INSIDE, policy, None)
        # The site's figure is a ceiling, which a job can only lower.
        given = [it for it in (rules.preemptible_after, ask.preemptible_after) if it is not None]
        after = min(given, default=math.inf)
        if after == math.inf:
            return cls(REGULAR, policy, None)
        return cls(STANDBY if config.preempt else REGULAR, policy, after)

    def as_borrower(self) -> Terms:
        """The terms while its jobs are over their quota, and may borrow."""
        return Terms(STANDBY, self.policy._replace(backfills=True), 0.0, self.home)

    @property
    def borrows(self) -> bool:
        """Whether these are the terms of a borrower."""
        return self.left is not None

    @property
    def is_charged(self) -> bool:
        """Whether its jobs need room in a quota, if they are not to borrow."""
        return not self.lane.is_inside and (self.standby_after != 0 or self.borrows)

    @property
    def home(self) -> Lane:
        """The lane of its jobs while they are within their quota."""
        return self.left or self.lane

    @property
    def standby_after(self) -> float | None:
        """The run time after which its jobs really can be preempted."""
        return self.preemptible_after if self.lane.yields_to else None
