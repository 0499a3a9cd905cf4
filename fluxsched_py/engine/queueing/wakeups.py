"""What has come free since the last pass. Only jobs that could use some of it are tried again."""

from __future__ import annotations

from collections.abc import Sequence

from fluxsched_py.engine.queueing.forecast import Reservation, claimed
from fluxsched_py.engine.queueing.queue import Group
from fluxsched_py.engine.state.index import BLOCK_BITS, Index, Ranks, overlap, unite
from rlite import idset
from rlite.idset import count

_MAX_MEASURED = 32


class Opening:
    """Some nodes, and whether any pool has grown."""

    def __init__(self, index: Index) -> None:
        self.index = index
        self.ranks: Ranks = {}
        self.pools = False
        self.serial = 0
        self._room: dict[int, list[int] | None] = {}  # by number of reservations counted

    def widen(self, ranks: Ranks, pools: bool) -> None:
        """Add to what came free."""
        unite(self.ranks, ranks)
        self.pools |= pools
        self.serial += 1
        self._room.clear()

    def close(self) -> None:
        """Every job has had its chance."""
        self.ranks, self.pools = {}, False
        self._room.clear()

    def remeasure(self) -> None:
        """Loads or reservations have changed."""
        self._room.clear()

    def admits(self, group: Group, beside: Sequence[Reservation] = ()) -> bool:
        """Whether a blocked group might now start, while keeping clear of some reservations."""
        if group.tried == self.serial:
            return False
        if self.pools and group.verdict.request and group.verdict.request.pools:
            return True
        if len(beside) not in self._room:
            self._room[len(beside)] = self._measure(beside)
        room, (cores, gpus) = self._room[len(beside)], group.need
        if room is not None and (gpus >= len(room) or room[gpus] < cores):
            return False
        return group.verdict.reach is None or overlap(self.ranks, group.verdict.reach)

    def _measure(self, beside: Sequence[Reservation]) -> list[int] | None:
        """For each number of GPUs, the most free cores on a node that has that many free."""
        if sum(map(count, self.ranks.values())) > _MAX_MEASURED:
            return None
        room: list[int] = []
        for block, nodes in self.ranks.items():
            for rank in idset.members(nodes, block << BLOCK_BITS):
                found = self.index.find(rank)
                if found:
                    node_type, load = found[0].node_type, claimed(found[1], rank, beside)
                    cores, gpus = (
                        count(node_type.cores & ~load[0]),
                        count(node_type.gpus & ~load[1]),
                    )
                    room += [0] * (gpus + 1 - len(room))
                    room[: gpus + 1] = [max(cores, most) for most in room[: gpus + 1]]
        return room
