"""A config's network where there is no instance, so that the files' hosts are all there is."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from fluxsched_py.config import NetworkEntry
from fluxsched_py.network import assembly
from fluxsched_py.network.formats import lines, names
from fluxsched_py.network.layout import Layout, Path
from fluxsched_py.network.levels import Network
from fluxsched_py.steps import finish


class NetworkFiles(NamedTuple):
    """What the files say. Levels of properties are left out, as only real ranks have those."""

    layouts: list[Layout]
    hosts: list[str]  # in the files' order
    notes: list[str]

    def names_for(self, number: int) -> list[str]:
        """The first hosts, sorted as a site numbers its ranks; then node<RANK> for any more."""
        taken = sorted(self.hosts[:number], key=names.natural)
        known = set(taken)
        spare = (f"node{n}" for n in itertools.count(len(taken)) if f"node{n}" not in known)
        return taken + list(itertools.islice(spare, number - len(taken)))

    def network(self, hosts: Mapping[int, str]) -> Network:
        """The network of ranks with these hosts."""
        return finish(assembly.network(self.layouts, _nodes(hosts)))[0]

    def domains(self) -> tuple[tuple[str, ...], dict[Path, list[str]], list[str]]:
        """The levels, the hosts of each lowest domain, and all notes."""
        hosts, notes = dict(enumerate(self.hosts)), list(self.notes)
        nesting = finish(assembly.nested(self.layouts, _nodes(hosts), notes))
        members: dict[Path, list[str]] = {}
        for rank, path in nesting.paths.items():
            members.setdefault(path, []).append(hosts[rank])
        return nesting.levels, members, notes


def read(entries: Sequence[NetworkEntry]) -> NetworkFiles:
    """Read the network's files. An entry's file may be a pipe, and "-" is standard input."""

    def load(path: str) -> bytes:
        return lines.load("/dev/stdin" if path == "-" else path, pipes=path in entries)

    layouts, notes = [], []
    for description in finish(assembly.read(entries, load)):
        if isinstance(description, Layout):
            layouts.append(description)
        else:
            levels = ", ".join(description.levels)
            notes.append(f"levels of properties need an instance, and are left out: {levels}")
    hosts = dict.fromkeys(host for layout in layouts for host in layout.paths)
    return NetworkFiles(layouts, list(hosts), notes)


def _nodes(hosts: Mapping[int, str]) -> assembly.Nodes:
    return assembly.Nodes(hosts, {host: [rank] for rank, host in hosts.items()}, {})
