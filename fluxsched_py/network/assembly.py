"""Make an instance's network of the config's entries: files, and levels of rank properties."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, Union

from fluxsched_py.network.formats import lines, slurm_conf
from fluxsched_py.network.layout import Layout, Path, some_of
from fluxsched_py.network.levels import BLOCK, MAX_LEVELS, OUTSIDE, Group, Network
from fluxsched_py.network.merge import Nesting, merged
from fluxsched_py.options import matches
from fluxsched_py.steps import Steps
from rlite import idset
from rlite.errors import InputError
from rlite.words import plural

_PROPERTIES = "the levels of properties"


class PropertyLevels(NamedTuple):
    """Levels that are made of rank properties.

    Each property that matches a level's glob is a domain of that level.
    """

    levels: tuple[str, ...]  # from the top
    globs: tuple[str, ...]
    source: str = _PROPERTIES


Description = Union[Layout, PropertyLevels]


class Nodes(NamedTuple):
    """The ranks that a network is made for."""

    hosts: Mapping[int, str]
    ranks_of_host: Mapping[str, Sequence[int]]
    properties: Mapping[str, int]


def read(
    entries: Iterable[str | Mapping[str, str]], loader: lines.Loader = lines.load
) -> Steps[list[Description]]:
    """Read the config's entries, each of which is a file's path or a glob for each level.

    Any bad input is refused here, before the network is made.
    """
    found: list[Description] = []
    for entry in entries:
        if isinstance(entry, str):
            found += yield from slurm_conf.read(entry, loader)
        else:
            found.append(PropertyLevels(tuple(entry), tuple(entry.values())))
    if len(found) > 1:
        found = yield from _without_implied_levels(found)
    sources: dict[str, str] = {}
    for description in found:
        for level in description.levels:
            if level in sources:
                raise InputError(
                    f"{description.source}: level {level} is also in {sources[level]}; "
                    "each level must come from one entry, and Include joins files"
                )
            sources[level] = description.source
        if len(sources) > MAX_LEVELS:
            raise InputError(f"{description.source}: more than the limit of {MAX_LEVELS} levels")
    return found


def _without_implied_levels(descriptions: list[Description]) -> Steps[list[Description]]:
    """Drop the levels that come from Slurm's default block sizes.

    They only guess at what is above blocks, and another entry knows.
    """
    for description in descriptions:
        if isinstance(description, Layout) and description.implied:
            for host, path in description.paths.items():
                description.paths[host] = path[description.implied :]
                yield
    return [
        d._replace(levels=d.levels[d.implied :], implied=0) if isinstance(d, Layout) else d
        for d in descriptions
    ]


def nested(descriptions: Sequence[Description], nodes: Nodes, notes: list[str]) -> Steps[Nesting]:
    """Merge all descriptions into one nesting.

    Blocks are laid over the rest, so that they stay whole.
    """
    nesting = Nesting((), {})
    for description in sorted(descriptions, key=lambda d: BLOCK in d.levels):
        if isinstance(description, Layout):
            own = yield from _of_hosts(description, nodes, notes)
        else:
            own = yield from _of_properties(description, nodes, notes)
        yield from _note_missing(description.source, own, nodes, notes)
        nesting = (yield from merged(own, nesting, notes)) if nesting.levels else own
    return nesting


def network(descriptions: Sequence[Description], nodes: Nodes) -> Steps[tuple[Network, list[str]]]:
    """Make the network of some nodes, with notes on what is odd about it."""
    notes: list[str] = []
    nesting = yield from nested(descriptions, nodes, notes)
    members: dict[Path, list[int]] = {}
    for rank, path in nesting.paths.items():
        members.setdefault(path, []).append(rank)
        yield
    groups = []
    for path, ranks in members.items():
        groups.append(Group(path, idset.of(ranks)))
        yield
    return Network(nesting.levels, tuple(groups)), notes


def _of_hosts(layout: Layout, nodes: Nodes, notes: list[str]) -> Steps[Nesting]:
    paths: dict[int, Path] = {}
    strangers = []
    for host, path in layout.paths.items():
        if host in nodes.ranks_of_host:
            paths.update(dict.fromkeys(nodes.ranks_of_host[host], path))
        else:
            strangers.append(host)
        yield
    notes += layout.notes
    if strangers:
        notes.append(
            f"{layout.source}: {plural(len(strangers), 'host')} not in this instance: "
            f"{some_of(strangers)}"
        )
    return Nesting(layout.levels, paths)


def _of_properties(wanted: PropertyLevels, nodes: Nodes, notes: list[str]) -> Steps[Nesting]:
    columns = []
    for level, glob in zip(wanted.levels, wanted.globs):
        domain_of: dict[int, str] = {}
        repeated: dict[str, None] = {}
        for name in sorted(nodes.properties):
            if matches(name, glob):
                for rank in idset.members(nodes.properties[name]):
                    if domain_of.setdefault(rank, name) != name and rank in nodes.hosts:
                        repeated[nodes.hosts[rank]] = None
                    yield
            yield
        columns.append(domain_of)
        if repeated:
            notes.append(
                f"level {level}: {plural(len(repeated), 'node')} with several properties "
                f"like {glob}, counted under the first by name: {some_of(repeated)}"
            )
    paths = {}
    for rank in nodes.hosts:
        path = tuple(column.get(rank, OUTSIDE) for column in columns)
        if any(path):
            paths[rank] = path
        yield
    return Nesting(wanted.levels, paths)


def _note_missing(source: str, nesting: Nesting, nodes: Nodes, notes: list[str]) -> Steps[None]:
    missing: dict[str, None] = {}
    for rank, host in nodes.hosts.items():
        if nesting.path(rank)[-1] == OUTSIDE:
            missing[host] = None
        yield
    if missing:
        notes.append(
            f"{source}: {plural(len(missing), 'node')} in no {nesting.levels[-1]}, "
            f"which can still run jobs: {some_of(missing)}"
        )
