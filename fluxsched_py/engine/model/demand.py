"""What GPU jobs have lately asked for. It breaks ties, needs no setting and is never stored."""

from __future__ import annotations

import heapq
from collections.abc import Iterable
from typing import NamedTuple, TypeVar

from fluxsched_py.engine.model.load import MEMORY, SHARE, Load
from fluxsched_py.engine.model.ranks import RankSet
from fluxsched_py.engine.model.request import Shape
from fluxsched_py.values import WHOLE_GPU
from rlite.idset import count

T = TypeVar("T")

RESOLUTION = 256  # a mix's weights add up to about this
_MAX_KINDS = 32
_MAX_SETS = 8
_MAX_COUNTED = 1024
_ASSUMED_JOBS = 4
_MAX_NODES = 8  # a wider job counts as this many, so that one does not drown all others
_HALF_LIFE = 8192  # jobs
_LEAST_SHIFT = RESOLUTION // 50  # a mix is replaced only when a weight has moved by this much


class Kind(NamedTuple):
    """A kind of job: what each of its jobs takes on one node."""

    cores: int
    gpus: int  # whole ones, or shares
    share: int  # the units of each
    memory: int  # MiB
    units: int  # into how many equal parts it falls, each with its own cores and GPUs
    whole_node: bool
    ranks: RankSet | None  # if they insist on some, by a constraint or a GPU's model or memory

    @classmethod
    def of_shape(cls, shape: Shape, ranks: RankSet | None) -> Kind:
        """The kind of a job that asks for a shape. It insists on `ranks`, unless that is None."""
        gpus, memory = max(1, shape.units * shape.gpus), rounded(shape.memory * shape.slots)
        share, units = shape.gpu_share or WHOLE_GPU, min(shape.units, gpus)
        return cls(shape.all_cores, gpus, share, memory, units, shape.exclusive, ranks)

    @classmethod
    def of_grant(cls, grant: Load) -> Kind | None:
        """The kind of a job that was found running with a grant, or None if it has no GPU."""
        shares = [n for key, n in grant.extras if key.kind == SHARE]
        shares = shares or [WHOLE_GPU] * count(grant.gpus)
        if not shares:
            return None
        memory = rounded(sum([n for key, n in grant.extras if key.kind == MEMORY]))
        gpus = len(shares)
        return cls(count(grant.cores) or 1, gpus, min(shares), memory, gpus, grant.exclusive, None)


def rounded(mib: int) -> int:
    """Round down to four binary digits, so that amounts which differ by little count as one."""
    spare = max(0, mib.bit_length() - 4)
    return mib >> spare << spare


class Mix(NamedTuple):
    """The mix of jobs in demand: the commonest kinds, and the ranks most insisted on, by weight."""

    kinds: dict[Kind, int]
    insisted: dict[RankSet, int]


class Demand:
    """Counts jobs by kind. It replaces `mix` seldom, because caches are cleared when it does."""

    def __init__(self) -> None:
        self.mix = Mix({}, {})
        self._counts: dict[Kind, float] = {}
        self._assumed: dict[Kind, float] = {}  # counted too, so that the first jobs have a mix
        self._jobs = 0.0  # how many the counts stand for
        self._next_look = 0.0  # the value of that at which the mix is next checked

    def assume(self, fair_cores: Iterable[int]) -> None:
        """Start from a few jobs that take one GPU and some node's cores for each GPU."""
        kinds = [Kind(cores, 1, WHOLE_GPU, 0, 1, False, None) for cores in sorted(set(fair_cores))]
        self._assumed = dict.fromkeys(kinds, _ASSUMED_JOBS / max(1, len(kinds)))
        self._look()

    def add(self, kind: Kind, nodes: int, jobs: int = 1) -> None:
        """Count jobs of one kind, each of which runs on `nodes` nodes."""
        self._counts[kind] = self._counts.get(kind, 0) + jobs * min(nodes, _MAX_NODES)
        self._jobs += jobs
        if len(self._counts) > _MAX_COUNTED:
            self._counts = _commonest(self._counts, _MAX_COUNTED // 2)
        if self._jobs < self._next_look:
            return
        self._look()
        if self._jobs >= 2 * _HALF_LIFE:
            self._counts = {each: n / 2 for each, n in self._counts.items()}
            self._jobs /= 2
        self._next_look = self._jobs * 9 / 8

    def _look(self) -> None:
        counts = {**self._assumed, **self._counts}
        for kind in self._assumed.keys() & self._counts.keys():
            counts[kind] += self._assumed[kind]
        sets: dict[RankSet, float] = {}
        for kind, jobs in counts.items():
            if kind.ranks:
                sets[kind.ranks] = sets.get(kind.ranks, 0) + jobs
        kinds = _commonest(counts, _MAX_KINDS)
        mix = Mix(
            _weights(kinds, sum(kinds.values())),
            _weights(_commonest(sets, _MAX_SETS), sum(counts.values())),
        )
        shift = _shift(mix.kinds, self.mix.kinds)
        if shift >= _LEAST_SHIFT or mix.insisted.keys() != self.mix.insisted.keys():
            self.mix = mix


def _weights(counts: dict[T, float], total: float) -> dict[T, int]:
    """Turn counts into weights, and leave out the keys that are too rare to have any."""
    return {key: weight for key, n in counts.items() if (weight := round(RESOLUTION * n / total))}


def _commonest(counts: dict[T, float], most: int) -> dict[T, float]:
    """Keep the `most` highest counts. Among equal ones, the newest is kept."""
    keys = heapq.nlargest(most, reversed(counts), counts.__getitem__)
    return {key: counts[key] for key in keys}


def _shift(new: dict[Kind, int], old: dict[Kind, int]) -> int:
    return max([abs(new.get(kind, 0) - old.get(kind, 0)) for kind in {*new, *old}], default=0)
