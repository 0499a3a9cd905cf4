"""Room by count: how many pieces of a job fit a node's free cores, GPUs and memory.

Counting ignores locality, so it is quick, and never gives less than the matcher can place.
"""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Callable

from fluxsched_py.engine.model.load import IDLE, Load
from fluxsched_py.engine.model.node_type import (
    FIRST_DOMAIN,
    FREE_CORES,
    FREE_GPUS,
    NodeType,
    thousandths,
)
from fluxsched_py.engine.model.ranks import Positions, RankSet
from fluxsched_py.engine.model.request import Request, Shape
from fluxsched_py.engine.model.work import WorkMeter
from fluxsched_py.engine.state.index import Shard
from fluxsched_py.engine.state.view import View
from fluxsched_py.steps import Steps
from fluxsched_py.values import WHOLE_GPU
from rlite.idset import count

_MAX_LOADS = 2048

Rooms = Counter[int]  # for each number of pieces, how many nodes have room for just so many


def total(rooms: Rooms) -> int:
    """The number of pieces that all the nodes together have room for."""
    return sum([room * nodes for room, nodes in rooms.items()])


def on_roomiest(rooms: Rooms, nodes: int) -> int:
    """The number of pieces that the roomiest `nodes` nodes have room for."""
    found = 0
    for room in sorted(rooms, reverse=True):
        used = min(nodes, rooms[room])
        found, nodes = found + used * room, nodes - used
    return found


def in_domains(view: View, ranks: RankSet, cores: int, mib: int, meter: WorkMeter) -> float:
    """The room for units that each need their cores and memory in one NUMA node.

    It looks at each distinct load without a pause, so where there are many it says infinity.
    """
    room, loads = 0, 0
    for shard in itertools.chain(*view.families.values()):
        for nodes, load in shard.by_load(view.usable(shard, ranks)):
            free, loads = shard.free(load), loads + 1
            if loads > _MAX_LOADS:
                return math.inf
            for its_cores, its_mib in zip(free.counts[FIRST_DOMAIN:], free.memory):
                units = its_cores // cores
                room += count(nodes) * (min(units, its_mib // mib) if mib else units)
            meter.spend(2 + len(free.memory) // 2)
    return room


class PieceCounter:
    """Counts how many pieces of one shape nodes have room for, up to `most` on each."""

    def __init__(self, piece: Shape, most: int) -> None:
        self._cores, self._gpus = piece.all_cores, piece.whole_gpus
        self._memory, self._exclusive = piece.memory * piece.slots, piece.exclusive
        self._share, self._slots = piece.gpu_share, piece.slots
        self._gpu = piece.slots * thousandths(piece.gpu_share)
        self._piece, self._most = piece, most

    def on_node(self, node_type: NodeType, load: Load) -> int:
        """The room on one node. It is just what `in_view` counts for that node."""
        if self._exclusive and (load != IDLE or node_type.disappoints(self._piece)):
            return 0
        room = min(self._most, count(node_type.free_cores(load)) // self._cores)
        if room and self._gpus:
            room = min(room, count(node_type.free_gpus(load)) // self._gpus)
        if room and self._memory:
            room = min(room, node_type.free_memory(load) // self._memory)
        if room and self._share:
            free = node_type.when_idle if load == IDLE else node_type.free(load)
            largest = WHOLE_GPU if free.counts[FREE_GPUS] else max(free.all_parts, default=0)
            if thousandths(largest) < thousandths(self._share):
                return 0
            most = count(node_type.any_gpus) * (WHOLE_GPU // self._share) // self._slots
            room = min(room, most, free.gpu // self._gpu)
        return room

    def in_view(
        self,
        view: View,
        usable: Callable[[Shard, RankSet], Positions],
        ranks: RankSet,
        meter: WorkMeter,
        enough: float = math.inf,
    ) -> Steps[Rooms]:
        """The room on many nodes. Past `enough`, only nodes that may be roomier are counted."""
        rooms: Rooms = Counter()
        found = roomiest = 0
        for base, shards in view.families.items():
            limit = self.on_node(base, IDLE)
            for shard in shards:
                if found >= enough and roomiest >= limit:
                    break
                for room, nodes in self.by_room(shard, usable(shard, ranks), meter, limit):
                    rooms[room] += count(nodes)
                    found, roomiest = found + room * count(nodes), max(roomiest, room)
                if meter.spend(2):
                    yield
        return rooms

    def by_room(
        self, shard: Shard, nodes: Positions, meter: WorkMeter, limit: int | None = None
    ) -> list[tuple[int, Positions]]:
        """Group the nodes that have room by how much they have. `limit` is an idle node's room."""
        if not nodes:
            return []
        limit = self.on_node(shard.node_type, IDLE) if limit is None else limit
        found, nodes, room = [], self.with_room(shard, nodes, min(1, limit)), 1
        while nodes:
            roomier = self.with_room(shard, nodes, room + 1) if room < limit else 0
            if roomier != nodes:
                found.append((room, nodes ^ roomier))
            nodes, room = roomier, room + 1
        meter.spend(room // 2)
        return found

    def with_room(self, shard: Shard, nodes: Positions, pieces: int) -> Positions:
        """The nodes with room for `pieces`, which must be no more than an idle node holds."""
        if not pieces:
            return 0
        if self._exclusive:
            return nodes & shard.idle
        rows = shard.at_least
        nodes &= rows[FREE_CORES][pieces * self._cores] & rows[FREE_GPUS][pieces * self._gpus]
        if self._memory:
            nodes &= shard.gauges.memory.at_least(pieces * self._memory)
        if self._share:
            nodes &= shard.with_share(self._share) & shard.gauges.gpu.at_least(pieces * self._gpu)
        return nodes


class SizedCounter(PieceCounter):
    """Counts room for a piece whose size depends on the type of node."""

    def __init__(self, request: Request, most: int) -> None:
        super().__init__(request.piece, most)
        self._request = request
        self._by_own_cores: dict[int, PieceCounter] = {}

    def _of(self, node_type: NodeType) -> PieceCounter:
        own_cores = node_type.key.own_cores
        if own_cores not in self._by_own_cores:
            piece = self._request.sized_for(own_cores).piece
            self._by_own_cores[own_cores] = PieceCounter(piece, self._most)
        return self._by_own_cores[own_cores]

    def on_node(self, node_type: NodeType, load: Load) -> int:
        """The room on one node, for a piece of the size that the job has on that type."""
        return self._of(node_type).on_node(node_type, load)

    def with_room(self, shard: Shard, nodes: Positions, pieces: int) -> Positions:
        """The nodes with room for `pieces`, which must be no more than an idle node holds."""
        return self._of(shard.node_type).with_room(shard, nodes, pieces)
