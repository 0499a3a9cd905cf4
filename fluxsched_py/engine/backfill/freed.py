"""What has come free since every blocked job last had its chance."""

from __future__ import annotations

from fluxsched_py.engine.model.ranks import NO_RANKS, RankSet


class FreedSinceLastPass:
    """The nodes on which something has come free, and whether any pool has more to give."""

    def __init__(self) -> None:
        self.ranks = NO_RANKS
        self.pools = False
        self.generation = 1  # counts the additions; a job tried in this one need not be again

    def __bool__(self) -> bool:
        return self.pools or bool(self.ranks)

    def add(self, ranks: RankSet, pools: bool) -> None:
        """Note that more came free."""
        if ranks or pools:
            self.ranks = self.ranks | ranks if self.ranks else ranks
            self.pools |= pools
            self.generation += 1

    def clear(self) -> None:
        """Forget all of it, since every job has had its chance."""
        self.ranks, self.pools = NO_RANKS, False
