"""What the matcher is asked to place."""

from __future__ import annotations

from typing import NamedTuple

from fluxsched_py.engine.matching.counting import PieceCounter, SizedCounter
from fluxsched_py.engine.model.ranks import RankSet
from fluxsched_py.engine.model.request import Request
from fluxsched_py.engine.model.succession import Succession
from fluxsched_py.engine.state.fabric import Spread


class Target(NamedTuple):
    """A request, and where it may go."""

    request: Request
    ranks: RankSet
    most_nodes: int = 0  # for an ideal job that names no number of nodes; 0 is any
    ideal_spread: Spread = ()  # on an idle cluster, if that is known
    width: int = 0  # the job's nodes on an idle cluster, if the order of repairs is to count
    succession: Succession | None = None
    is_final: bool = False  # the job starts where it is placed, so every tie is worth breaking

    def with_most(self) -> Target:
        """The target with its count range fixed at the maximum."""
        return self._replace(request=self.request.exactly(self.request.pieces.most))

    def counter(self) -> PieceCounter:
        """A counter of the room that nodes have for the target's pieces."""
        request = self.request
        most = 1 if request.nodes else request.needed
        return SizedCounter(request, most) if request.sizes else PieceCounter(request.piece, most)
