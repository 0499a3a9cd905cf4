"""Where a job would go."""

from __future__ import annotations

from typing import NamedTuple

from fluxsched_py.engine.model.allocation import NodeAllocation
from fluxsched_py.engine.model.cost import REACH
from fluxsched_py.engine.model.node_loads import Holding
from fluxsched_py.engine.model.ranks import Positions, RankSet, ranks_at
from fluxsched_py.engine.model.request import PoolAmounts
from fluxsched_py.engine.node.rating import Tie
from fluxsched_py.engine.state.fabric import Spread
from rlite.idset import count


class Part(NamedTuple):
    """Nodes of one block on which a job has the same allocation."""

    block: int
    positions: Positions
    allocation: NodeAllocation
    tie: Tie  # on each of them

    @property
    def ranks(self) -> list[int]:
        """The ranks of these nodes, ascending."""
        return ranks_at(self.block, self.positions)


class Usage(NamedTuple):
    """The cores and GPUs that a whole placement takes, and its mean reach."""

    cores: int
    gpus: float  # shares count as fractions
    reach: float | None  # the mean; None without GPUs


class Placement(NamedTuple):
    """All that a job would get."""

    parts: list[Part]
    pools: PoolAmounts
    exact: bool  # False if a search stopped at its work budget
    spread: Spread = ()  # empty if there is no network
    ideal_spread: Spread = ()  # on an idle cluster

    @property
    def ranks(self) -> RankSet:
        """The nodes that the job gets."""
        return RankSet.from_blocks([(part.block, part.positions) for part in self.parts])

    @property
    def nnodes(self) -> int:
        """How many nodes the job gets."""
        return sum([count(part.positions) for part in self.parts])

    @property
    def nslots(self) -> int:
        """How many slots the job gets."""
        return sum([count(part.positions) * part.allocation.shape.slots for part in self.parts])

    @property
    def ideal(self) -> bool:
        """Whether it is as good as on an idle cluster, both on each node and in the network."""
        on_nodes = all([part.allocation.cost <= part.allocation.ideal for part in self.parts])
        return on_nodes and self.spread <= self.ideal_spread

    @property
    def usage(self) -> Usage:
        """The cores, GPUs and mean reach over all its nodes."""
        cores, gpus, reach, pairs = 0, 0.0, 0, 0
        for part in self.parts:
            nodes, allocation = count(part.positions), part.allocation
            grant, shape = allocation.grant, allocation.shape
            cores += nodes * count(grant.cores)
            gpus += nodes * (count(grant.gpus) or shape.slots * shape.gpu_fraction)
            reach += nodes * allocation.cost[REACH]
            pairs += nodes * shape.all_cores * shape.gpus
        return Usage(cores, gpus, reach / pairs if pairs else None)

    @property
    def holdings(self) -> list[Holding]:
        """The parts of the placement, in the form in which the ledger keeps them."""
        return [Holding(part.block, part.positions, part.allocation.grant) for part in self.parts]
