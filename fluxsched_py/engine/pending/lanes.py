"""The lines in which the queue files its classes."""

from __future__ import annotations

from fluxsched_py.engine.model.ranks import RankSet
from fluxsched_py.engine.pending.jobs import JobClass
from fluxsched_py.engine.pending.line import Line
from fluxsched_py.engine.pending.need import NeedKind, Needs
from fluxsched_py.engine.pending.terms import Policy


class PolicyLines:
    """The lines that a lane has for each `queue-policy`, since a pass searches them differently."""

    __slots__ = ("awake", "classes", "in_turn")

    def __init__(self) -> None:
        self.awake: Line[JobClass, RankSet] = Line(RankSet.union)  # worth a try
        self.in_turn: Line[JobClass, RankSet] = Line(RankSet.union)
        self.classes = 0  # that have the policy, in whichever line


class LaneLines:
    """The lines in which the classes of one lane are filed."""

    def __init__(self) -> None:
        self.unjudged: Line[JobClass, RankSet] = Line(RankSet.union)
        self.doubtful: Line[JobClass, RankSet] = Line(RankSet.union)  # until topologies come in
        self.deferred: Line[JobClass, RankSet] = Line(RankSet.union)  # too dear for this pass
        self.asleep: dict[NeedKind, Line[JobClass, Needs]] = {}  # until their need may be met
        self.parked: Line[JobClass, RankSet] = Line(RankSet.union)  # need what they cannot have
        self.by_policy: dict[Policy, PolicyLines] = {}  # empty if the lane has no job

    def join(self, policy: Policy) -> None:
        """Count one more class that has a policy."""
        if policy not in self.by_policy:
            self.by_policy[policy] = PolicyLines()
        self.by_policy[policy].classes += 1

    def leave(self, policy: Policy) -> None:
        """Count one class fewer that has a policy."""
        self.by_policy[policy].classes -= 1
        if not self.by_policy[policy].classes:
            del self.by_policy[policy]
