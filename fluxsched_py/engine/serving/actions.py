"""What a pass decides about a job. Only the dispatcher carries it out."""

from __future__ import annotations

from typing import NamedTuple, Union

from fluxsched_py.engine.backfill.book import Obstacles
from fluxsched_py.engine.backfill.takeovers import VictimChoice
from fluxsched_py.engine.matching.feasibility import Refusal
from fluxsched_py.engine.matching.placement import Placement
from fluxsched_py.engine.pending.jobs import PendingJob


class StartNow(NamedTuple):
    """Start a job on what is free. The placement keeps clear of the obstacles."""

    job: PendingJob
    placement: Placement
    obstacles: Obstacles
    duration: float = 0.0  # for which those are its obstacles, if that is more than its least


class TakeOver(NamedTuple):
    """Keep a placement for a job, and end the standby jobs that are in it."""

    job: PendingJob
    choice: VictimChoice
    obstacles: Obstacles

    @property
    def placement(self) -> Placement:
        """Where the job is to start."""
        return self.choice.placement


class Refuse(NamedTuple):
    """Deny the jobs of this job's class, but for those that earlier rules may have accepted."""

    job: PendingJob
    refusal: Refusal


Action = Union[StartNow, TakeOver, Refuse]
