"""Sets of ranks, cut into blocks so that no bitset is large however large the cluster.

A *block* is 2,048 consecutive ranks, and a node's *position* is its place in its block.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from rlite import idset

BLOCK_BITS = 11
BLOCK = 1 << BLOCK_BITS

Positions = int  # a set of the nodes of one block


def locate(rank: int) -> tuple[int, int]:
    """A rank's block, and its position there."""
    return rank >> BLOCK_BITS, rank & BLOCK - 1


def ranks_at(block: int, positions: Positions) -> list[int]:
    """The ranks of some nodes of a block, ascending."""
    return idset.members(positions, block << BLOCK_BITS)


def runs_at(block: int, positions: Positions) -> list[tuple[int, int]]:
    """The ranks of some nodes of a block, as runs from a first rank to a last."""
    return idset.runs(positions, block << BLOCK_BITS)


def bits_at(block: int, positions: Positions) -> int:
    """The ranks of some nodes of a block, as a bitset of `rlite`."""
    return positions << (block << BLOCK_BITS)


class RankSet:
    """An immutable set of ranks."""

    __slots__ = ("_hash", "blocks")

    def __init__(self, blocks: dict[int, Positions]) -> None:
        self.blocks = blocks  # has no empty entry
        self._hash: int | None = None

    @classmethod
    def from_bits(cls, ranks: int) -> RankSet:
        """Make a set from a bitset of `rlite`."""
        data, step = ranks.to_bytes(-(-ranks.bit_length() // 8), "little"), BLOCK // 8
        cut = (int.from_bytes(data[at : at + step], "little") for at in range(0, len(data), step))
        return cls({block: positions for block, positions in enumerate(cut) if positions})

    @classmethod
    def from_blocks(cls, parts: Iterable[tuple[int, Positions]]) -> RankSet:
        """Make a set from pairs of a block and some nodes there. A block may come repeatedly."""
        blocks: dict[int, Positions] = {}
        for block, positions in parts:
            if positions:
                blocks[block] = blocks.get(block, 0) | positions
        return cls(blocks)

    @classmethod
    def of(cls, ranks: Iterable[int]) -> RankSet:
        """Make a set from ranks in any order."""
        return cls.from_blocks((rank >> BLOCK_BITS, 1 << (rank & BLOCK - 1)) for rank in ranks)

    @classmethod
    def union(cls, sets: Iterable[RankSet]) -> RankSet:
        """The union of some sets. That is quick if they are all one object, as they often are."""
        distinct = list({id(each): each for each in sets}.values())
        if len(distinct) == 1:
            return distinct[0]
        return cls.from_blocks(part for each in distinct for part in each.blocks.items())

    def bits(self) -> int:
        """The set as a bitset of `rlite`."""
        return sum([bits_at(block, positions) for block, positions in self.blocks.items()])

    def first(self) -> int:
        """The lowest rank. There must be one."""
        block = min(self.blocks)
        return (block << BLOCK_BITS) + idset.first(self.blocks[block])

    def in_block(self, block: int) -> Positions:
        """The positions of the set's nodes in one block."""
        return self.blocks.get(block, 0)

    def overlaps(self, other: RankSet) -> bool:
        """Whether the two share a rank."""
        few, many = self.blocks, other.blocks
        if len(few) > len(many):
            few, many = many, few
        for block, positions in few.items():  # noqa: SIM110 (a generator takes twice as long)
            if positions & many.get(block, 0):
                return True
        return False

    def __or__(self, other: RankSet) -> RankSet:
        return RankSet.from_blocks((*self.blocks.items(), *other.blocks.items()))

    def __and__(self, other: RankSet) -> RankSet:
        theirs = other.blocks
        return RankSet({b: both for b, p in self.blocks.items() if (both := p & theirs.get(b, 0))})

    def __sub__(self, other: RankSet) -> RankSet:
        theirs = other.blocks
        return RankSet({b: rest for b, p in self.blocks.items() if (rest := p & ~theirs.get(b, 0))})

    def __contains__(self, rank: int) -> bool:
        return bool(self.blocks.get(rank >> BLOCK_BITS, 0) >> (rank & BLOCK - 1) & 1)

    def __iter__(self) -> Iterator[int]:
        for block in sorted(self.blocks):
            yield from ranks_at(block, self.blocks[block])

    def __len__(self) -> int:
        return sum(map(idset.count, self.blocks.values()))

    def __bool__(self) -> bool:
        return bool(self.blocks)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, RankSet) and self.blocks == other.blocks

    def __hash__(self) -> int:
        if self._hash is None:
            self._hash = hash(sum(self.blocks.values()))
        return self._hash

    def __repr__(self) -> str:
        return f"RankSet({idset.encode(self.bits())})"


NO_RANKS = RankSet({})
