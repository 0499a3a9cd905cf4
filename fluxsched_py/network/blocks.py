"""Slurm's blocks: base blocks, and above them aligned runs of 2, 4, 8... in the file's order."""

from __future__ import annotations

from typing import NamedTuple

from fluxsched_py import values
from fluxsched_py.network.formats.lines import Line
from fluxsched_py.network.layout import Layout, Path, some_of
from fluxsched_py.network.levels import BLOCK
from fluxsched_py.steps import Steps
from rlite.errors import InputError
from rlite.words import plural

_RUNS = tuple(1 << power for power in range(16))  # base blocks in a larger one
_DEFAULT_RUNS = (2, 4, 8, 16)


class Block(NamedTuple):
    """A base block, which is Slurm's smallest."""

    line: Line
    nodes: list[str]


def add_size(sizes: list[int], text: str) -> None:
    """Take in one block size. The first is that of a base block."""
    size = values.integer("a block size", text, 1, 1 << 31)
    if sizes and size not in [sizes[0] * run for run in _RUNS]:
        raise InputError(
            f"block size {size} is not the first size, {sizes[0]}, "
            f"times a power of two up to {_RUNS[-1]}"
        )
    if size not in sizes:
        sizes.append(size)


def layout(source: str, blocks: dict[str, Block], sizes: list[int]) -> Steps[Layout]:
    """The layout of a file's blocks.

    Without sizes, Slurm's default ones hold, as far as they divide the blocks.
    """
    if sizes:
        base = sizes[0]
        runs = sorted((size // base for size in sizes[1:]), reverse=True)
    else:
        base = next((len(block.nodes) for block in blocks.values() if block.nodes), 1)
        runs = [run for run in reversed(_DEFAULT_RUNS) if run < len(blocks)]
    above = [f"{BLOCK}{base * run}" for run in runs]
    paths: dict[str, Path] = {}
    repeated: dict[str, None] = {}
    for index, (name, block) in enumerate(blocks.items()):
        path = (*(f"{level}-{index // run}" for level, run in zip(above, runs)), name)
        for host in block.nodes:
            if paths.setdefault(host, path) is not path:
                repeated[host] = None
            yield
        yield
    notes = []
    if repeated:
        notes.append(
            f"{source}: {plural(len(repeated), 'node')} in several blocks, "
            f"counted in the first: {some_of(repeated)}"
        )
    return Layout(source, (*above, BLOCK), paths, notes, 0 if sizes else len(above))
