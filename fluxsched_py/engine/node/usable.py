"""How much of some free GPU the jobs in demand could use.

For one kind of job, that is none if it does not fit. Otherwise it is what is left of each GPU that
has room for it, where GPU for which the cores or the memory would run out counts half. The measure
is the mean over the kinds.

It is taken for several nodes for each job, so all kinds are done at once. A *tally* is an int with
two fields for each kind, which hold amounts in unary: AND takes the least of two, and counting the
bits adds them up. The first field says whether the kind fits, the second how many would.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable

from fluxsched_py.engine.model.demand import Kind, rounded
from fluxsched_py.engine.model.memo import Memo
from fluxsched_py.values import WHOLE_GPU
from rlite.idset import count

Tally = int

_MEMO_BYTES = 1 << 20


class Yardstick:
    """Measures how much free GPU one mix of jobs could use, among at most `gpus` GPUs."""

    def __init__(self, kinds: Iterable[tuple[Kind, int]], gpus: int) -> None:
        self._fields: list[tuple[Kind, int, int]] = []  # with its weight and its first bit
        self._most, self._half = gpus * WHOLE_GPU, 0
        # The fields are in the order of the shares, so that like ones are filled together.
        for kind, weight in sorted(kinds, key=lambda entry: (entry[0].share, entry[0].gpus)):
            self._fields.append((kind, weight, self._half))
            self._half += weight * gpus
        self.per_gpu = 2 * self._half // gpus  # the measure of one GPU that all kinds could use
        self._by_cores: dict[int, Tally] = {}
        self._by_memory: dict[int, Tally] = {}
        self._by_gpus: Memo[tuple[int, tuple[int, ...]], Tally] = Memo(_MEMO_BYTES)
        self._by_room: Memo[tuple[int, int, int], Tally] = Memo(_MEMO_BYTES)
        self._sizes = list(dict.fromkeys((kind.share, kind.gpus) for kind, _, _ in self._fields))

    def only(self, test: Callable[[Kind], bool]) -> Tally:
        """A mask that leaves out the kinds that fail a test."""
        return self._tally(lambda kind: self._most if test(kind) else 0)

    def usable(
        self, kinds: Tally, cores: int, memory: int, whole: int, parts: tuple[int, ...]
    ) -> int:
        """How much GPU the `kinds` could use, where `per_gpu` stands for one GPU.

        `whole` is the number of free GPUs, and `parts` the share units left of partly used ones.
        """
        if not (whole or parts):
            return 0
        by_cores = self._by_cores.get(cores)
        if by_cores is None:
            by_cores = self._tally(lambda kind: self._served(kind, cores // kind.cores))
            self._by_cores[cores] = by_cores
        by_memory = self._by_memory.get(memory := rounded(memory))
        if by_memory is None:
            by_memory = self._tally(
                lambda kind: (
                    self._served(kind, memory // kind.memory) if kind.memory else self._most
                )
            )
            self._by_memory[memory] = by_memory
        by_gpus = self._by_gpus.get((whole, parts))
        if by_gpus is None:
            by_gpus = self._gpus(whole, parts)
        return count(kinds & by_cores & by_memory & by_gpus)

    def _gpus(self, whole: int, parts: tuple[int, ...]) -> Tally:
        tally = 0
        for share, gpus in self._sizes:
            if share == WHOLE_GPU:
                room = whole * WHOLE_GPU if whole >= gpus else 0
            else:
                room = whole * WHOLE_GPU + sum([part for part in parts if part >= share])
            if room >= gpus * share:
                tally |= self._by_room.get((share, gpus, room)) or self._room(share, gpus, room)
        self._by_gpus.put((whole, parts), tally, 300 + self._half // 4)
        return tally

    def _room(self, share: int, gpus: int, room: int) -> Tally:
        tally = 0
        for kind, weight, first in self._fields:
            if kind.share == share and kind.gpus == gpus:
                tally |= (1 << weight * min(room, self._most) // WHOLE_GPU) - 1 << first
        tally |= tally << self._half
        self._by_room.put((share, gpus, room), tally, 300 + self._half // 4)
        return tally

    def _tally(self, units: Callable[[Kind], int]) -> Tally:
        fits = served = 0
        for kind, weight, first in self._fields:
            amount = min(units(kind), self._most)
            if amount:
                fits |= (1 << weight * self._most // WHOLE_GPU) - 1 << first
                served |= (1 << weight * amount // WHOLE_GPU) - 1 << first
        return fits | served << self._half

    def _served(self, kind: Kind, jobs: int) -> int:
        """The share units that some jobs occupy, with any rest of a GPU too small for another."""
        if kind.whole_node and jobs:
            return self._most
        return jobs * kind.gpus * WHOLE_GPU // (WHOLE_GPU // kind.share)
