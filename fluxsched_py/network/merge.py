"""Lay two nestings of the same ranks over each other, such as blocks and switches."""

from __future__ import annotations

from typing import NamedTuple

from fluxsched_py.network.layout import Path, some_of
from fluxsched_py.network.levels import OUTSIDE
from fluxsched_py.steps import Steps
from rlite.words import plural


class Nesting(NamedTuple):
    """Levels from the top, and the path of each rank that is in some domain."""

    levels: tuple[str, ...]
    paths: dict[int, Path]

    def path(self, rank: int) -> Path:
        """The path of a rank, even of one that is in no domain."""
        return self.paths.get(rank) or (OUTSIDE,) * len(self.levels)


def merged(whole: Nesting, other: Nesting, notes: list[str]) -> Steps[Nesting]:
    """Merge two nestings without cutting any domain of `whole`.

    Each of its levels goes as low as that allows.
    """
    depths = []  # for each level of `whole`, how many of the other's are above it
    adopted: dict[int, Path] = {}
    for level in range(len(whole.levels)):
        depth, shared = yield from _shared_paths(whole, level, other)
        depths.append(depth)
        # A rank that the other lacks goes with the rest of its domain, which would else be cut.
        for rank, path in whole.paths.items():
            if rank not in other.paths and path[: level + 1] in shared:
                above = shared[path[: level + 1]][:depth]
                adopted[rank] = above + (OUTSIDE,) * (len(other.levels) - depth)
            yield
    other = Nesting(other.levels, {**other.paths, **adopted})
    paths = {}
    for rank in {**other.paths, **whole.paths}:
        paths[rank] = _interleaved(whole.path(rank), other.path(rank), depths)
        yield
    both = Nesting(_interleaved(whole.levels, other.levels, depths), paths)
    for level, name in enumerate(other.levels):
        cut = yield from _cut_domains(other, level, both)
        if cut:
            cutter = whole.levels[sum(depth <= level for depth in depths) - 1]
            notes.append(
                f"level {name} does not nest with level {cutter}, so each part of "
                f"{plural(len(cut), 'domain')} counts as one {name}: {some_of(cut)}"
            )
    return both


def _shared_paths(
    whole: Nesting, level: int, other: Nesting
) -> Steps[tuple[int, dict[Path, Path]]]:
    """How far down the other's paths agree within every domain of a level, and one for each."""
    depth = len(other.levels)
    shared: dict[Path, Path] = {}
    for rank, path in whole.paths.items():
        if any(path[level:]) and rank in other.paths:
            first = shared.setdefault(path[: level + 1], other.paths[rank])
            while first[:depth] != other.paths[rank][:depth]:
                depth -= 1
        yield
    return depth, shared


def _interleaved(inserted: Path, into: Path, depths: list[int]) -> Path:
    names = list(into)
    for before, (name, depth) in enumerate(zip(inserted, depths)):
        names.insert(before + depth, name)
    return tuple(names)


def _cut_domains(nesting: Nesting, level: int, both: Nesting) -> Steps[dict[str, None]]:
    position = both.levels.index(nesting.levels[level])
    seen: dict[Path, Path] = {}
    cut: dict[str, None] = {}
    for rank, path in nesting.paths.items():
        above = both.paths[rank][:position]
        if path[level] != OUTSIDE and seen.setdefault(path[: level + 1], above) != above:
            cut[path[level]] = None
        yield
    return cut
