"""Amounts of all the nodes of a block, whatever their types, that can be compared at once."""

from __future__ import annotations

from collections import defaultdict

from fluxsched_py.engine.model.node_type import FREE_CORES, Free, thousandths
from fluxsched_py.engine.model.ranks import Positions
from rlite import idset

_MAX_REMEMBERED = 64


class Gauge:
    """A number for each node, kept as the set of nodes that have each binary digit."""

    __slots__ = ("_at_least", "digits")

    def __init__(self) -> None:
        self.digits: list[Positions] = []  # the lowest first
        self._at_least: dict[int, Positions] = {}  # answers since the last change

    def flip(self, nodes: Positions, change: int) -> None:
        """Change the number of some nodes by an XOR."""
        digits = self.digits
        if change >> len(digits):
            digits += [0] * (change.bit_length() - len(digits))
        while change:
            top = change.bit_length() - 1
            digits[top] ^= nodes
            change ^= 1 << top
        self._at_least.clear()

    def at_least(self, amount: int) -> Positions:
        """The nodes whose number is at least `amount`, which must be over 0."""
        found = self._at_least.get(amount)
        if found is None:
            found = 0
            if not amount >> len(self.digits):
                low = (amount & -amount).bit_length() - 1
                found, rest = self.digits[low], amount >> low
                for nodes in self.digits[low + 1 :]:
                    rest >>= 1
                    found = found & nodes if rest & 1 else found | nodes
            if len(self._at_least) < _MAX_REMEMBERED:
                self._at_least[amount] = found
        return found

    def total(self, nodes: Positions) -> int:
        """The sum of the numbers of some nodes."""
        return sum([idset.count(nodes & have) << digit for digit, have in enumerate(self.digits)])

    def lowest(self, nodes: Positions) -> Positions:
        """The nodes with the lowest number among some nodes."""
        for have in reversed(self.digits):
            nodes = nodes ^ (nodes & have) or nodes
        return nodes

    def highest(self, nodes: Positions) -> Positions:
        """The nodes with the highest number among some nodes."""
        for have in reversed(self.digits):
            nodes = nodes & have or nodes
        return nodes

    def first(self, nodes: Positions, how_many: int, highest: bool) -> Positions:
        """So many of some nodes, with the highest numbers or the lowest. Ties go by position."""
        taken = 0
        for have in reversed(self.digits):
            ahead = nodes & have if highest else nodes & ~have
            if ahead and ahead != nodes:
                if idset.count(ahead) >= how_many:
                    nodes = ahead
                else:
                    taken, nodes = taken | ahead, nodes ^ ahead
                    how_many -= idset.count(ahead)
        return taken | idset.lowest(nodes, how_many)


class Gauges:
    """What is free on the nodes of one block. GPU is in thousandths, and memory in MiB."""

    def __init__(self) -> None:
        self.cores, self.gpu, self.cores_per_gpu = Gauge(), Gauge(), Gauge()
        self.memory = Gauge()
        self.memory_of: defaultdict[int, Gauge] = defaultdict(Gauge)  # by domain
        self.largest_part = Gauge()  # of a partly used GPU
        self.largest_part_of: defaultdict[int, Gauge] = defaultdict(Gauge)  # by class

    def move(self, nodes: Positions, old: Free, new: Free) -> None:
        """Change what some nodes of one type have free."""
        self.cores.flip(nodes, old.counts[FREE_CORES] ^ new.counts[FREE_CORES])
        self.gpu.flip(nodes, old.gpu ^ new.gpu)
        self.cores_per_gpu.flip(nodes, old.cores_per_gpu ^ new.cores_per_gpu)
        if old.memory != new.memory:
            self.memory.flip(nodes, sum(old.memory) ^ sum(new.memory))
            for domain, (before, after) in enumerate(zip(old.memory, new.memory)):
                if before != after:
                    self.memory_of[domain].flip(nodes, before ^ after)
        if old.parts != new.parts:
            self.largest_part.flip(nodes, _largest(old.all_parts) ^ _largest(new.all_parts))
            for number, (had, has) in enumerate(zip(old.parts, new.parts)):
                if had != has:
                    self.largest_part_of[number].flip(nodes, _largest(had) ^ _largest(has))

    def fullest(self, nodes: Positions) -> Positions:
        """Among some nodes, those with the least free GPU, and then the fewest free cores."""
        if nodes & (nodes - 1):
            nodes = self.gpu.lowest(nodes)
        return self.cores.lowest(nodes) if nodes & (nodes - 1) else nodes

    def emptiest(self, nodes: Positions) -> Positions:
        """Among some nodes, those with the most free cores, and then the most free GPU."""
        nodes = self.cores.highest(nodes)
        return self.gpu.highest(nodes) if nodes & (nodes - 1) else nodes

    def values(self) -> dict[object, Positions]:
        """The nodes with each digit of each gauge, by which an audit compares two of these."""
        named: dict[object, Gauge] = {k: v for k, v in vars(self).items() if isinstance(v, Gauge)}
        named.update({("memory", key): gauge for key, gauge in self.memory_of.items()})
        named.update({("part", key): gauge for key, gauge in self.largest_part_of.items()})
        return {
            (name, digit): nodes
            for name, gauge in named.items()
            for digit, nodes in enumerate(gauge.digits)
            if nodes
        }


def _largest(parts: tuple[int, ...]) -> int:
    return thousandths(parts[-1]) if parts else 0
