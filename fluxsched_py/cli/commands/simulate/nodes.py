"""Choose the nodes of a replay. The first source that has any wins:

the command line, the workload, the config's topology entries, and a built-in model.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from fluxsched_py import values
from fluxsched_py.config import Config
from fluxsched_py.sim import cluster, site_config
from fluxsched_py.sim.cluster import NodeGroup
from fluxsched_py.sim.site_config import Host
from fluxsched_py.sim.workload import Workload
from rlite.errors import InputError
from rlite.words import plural

DEFAULT_MODEL = "gpu4"
DEFAULT_NODES = 64


class Choice(NamedTuple):
    """The nodes of a replay, and warnings about what was passed over or guessed."""

    groups: list[NodeGroup]
    its_own: bool  # they are the workload's, unchanged
    warnings: list[str]


def choose(
    machines: Sequence[str],
    counts: Sequence[str],
    workload: Workload,
    config: Config,
    hosts: dict[str, Host],
    networked: Sequence[str],
) -> Choice:
    """Choose the nodes of a replay.

    `hosts` come from the config's resources, and `networked` from its network.
    """
    numbers = [values.integer("--nodes", count, 1, cluster.MAX_NODES) for count in counts]
    warnings = []
    if config.topology and (machines or workload.nodes):
        source = "--xml" if machines else "the workload"
        warnings.append(f"the config's topology entries are not used: {source} gives the nodes")
    if machines:
        groups = [NodeGroup(cluster.machine(name), 0) for name in machines]
        if workload.nodes:
            warnings.append("--xml replaces the workload's own nodes")
    elif workload.nodes or config.topology:
        groups = workload.nodes or site_config.nodes_of(config, hosts, networked)
        if len(numbers) == 1 < len(groups):
            warnings.append(f"with one -N, only the first of {len(groups)} kinds of node is used")
            groups = groups[:1]
        if not groups:
            raise InputError("the config's topology entries name no host; give --xml")
    else:
        groups = [NodeGroup(cluster.machine(DEFAULT_MODEL), 0)]
        if workload.is_history and not workload.processors:
            warnings.append(
                f"the history does not say what its nodes were, so they are the model "
                f"{DEFAULT_MODEL}; give yours with --xml and -N, or --config"
            )
    if numbers or not all(group.number for group in groups):
        known = sum(group.number for group in workload.nodes) or len(networked) or len(hosts)
        if not (numbers or known or workload.processors) and workload.is_history:
            warnings.append(f"the history does not say how many nodes; {DEFAULT_NODES} are assumed")
        groups = _sized(groups, numbers, workload.processors, known or DEFAULT_NODES)
    return Choice(groups, groups == workload.nodes, warnings)


def _sized(
    groups: list[NodeGroup], numbers: list[int], processors: int, otherwise: int
) -> list[NodeGroup]:
    if len(groups) == 1 and not numbers:
        return (
            _with_cores(groups[0], processors) if processors else [_resized(groups[0], otherwise)]
        )
    if len(numbers) != len(groups):
        raise InputError(
            f"there are {len(numbers)} -N for {plural(len(groups), 'machine')}; give one for each, "
            "as in --xml gpu.xml -N 32 --xml cpu.xml -N 96"
        )
    if numbers == [group.number for group in groups]:
        return groups
    return [_resized(group, number) for group, number in zip(groups, numbers)]


def _resized(group: NodeGroup, number: int) -> NodeGroup:
    hosts = group.hosts[:number] if number <= len(group.hosts) else ()
    return group._replace(number=number, hosts=hosts, ranks=0)


def _with_cores(group: NodeGroup, cores: int) -> list[NodeGroup]:
    """Nodes with just so many cores between them. The last may have only a part of its own."""
    full, rest = divmod(cores, len(group.graph.cores))
    last = _resized(group, 1).with_ids((1 << rest) - 1, None)
    return [_resized(group, full)] * bool(full) + [last] * bool(rest)
