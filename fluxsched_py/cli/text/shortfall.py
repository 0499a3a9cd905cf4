"""How good a placement is, in plain words: the best possible, or what it is short of."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from fluxsched_py.cli.text.output import some_hosts
from fluxsched_py.values import Json
from rlite import hostlist, idset
from rlite.words import plural

BEST = "best possible"
INEXACT = "the search stopped at its work budget, so a better placement may exist"
UNKNOWN = "the node's topology is not known, so nothing could be placed by it"


def on_node(group: Json, better: Json) -> list[str]:
    """What a group of a record lacks beside a better cost, the weightiest first."""
    cost, found = group["cost"], []

    def above(term: str) -> bool:
        return term in cost and term in better and bool(cost[term] > better[term])

    def below(term: str) -> bool:
        return bool(cost.get(term, 0) < better.get(term, 0))

    if above("reach"):
        found += list(_far_gpus(group)) or ["its cores are further from its GPUs than they need be"]
    if below("links"):
        have, could = cost.get("links", 0) / 1000, better["links"] / 1000
        links = f"{have:.0f} GB/s of links" if have else "no links"
        found.append(f"its GPUs have {links} between them where {could:.0f} GB/s is possible")
    if below("balance") and not above("reach"):
        cores = plural(cost["balance"], "local core")
        found.append(f"a GPU has {cores} where each could have {better['balance']}")
    if above("span"):
        found.append(f"{plural(cost['span'], 'NUMA node')} where {better['span']} would do")
    if above("nearness"):
        found.append("its cores are further from its devices than they need be")
    if above("closeness") and not found:
        found.append("its NUMA nodes are further apart than they need be")
    return found


def _far_gpus(group: Json) -> Iterator[str]:
    by_words: dict[tuple[str, str], list[int]] = {}
    for far in group.get("far", ()):
        if far["on-socket"] < far["cores"]:
            near = far["on-socket"]
            where = "the other socket" if far["sockets"] == 2 else "another socket"
        else:
            near, where = far["local"], "another NUMA node"
        some = f"{far['cores'] - near} of {far['cores']} cores" if near else ""
        by_words.setdefault((some, where), []).append(far["gpu"])
    for (some, where), ids in by_words.items():
        listed = idset.encode(idset.of(ids))
        if len(ids) == 1:
            yield f"GPU {listed} {f'has {some}' if some else 'is'} on {where}"
        else:
            yield f"GPUs {listed} {f'each have {some}' if some else 'are'} on {where}"


def domains(number: int, level: str) -> str:
    """So many domains of a level of the network, such as "2 leaves"."""
    return plural(number, level if level.isalpha() else f"{level} domain")


def between_nodes(nnodes: int, fewest_nodes: int | None, network: Json | None) -> list[str]:
    """The nodes and the network's domains that a job has more of than it needs."""
    found = [f"{nnodes} nodes where {fewest_nodes} would do"] if fewest_nodes else []
    if network and network["ideal"] and network["used"] > network["ideal"]:
        for level, used, ideal in zip(network["levels"], network["used"], network["ideal"]):
            if used > ideal:
                found.append(f"{domains(used, level)} where {ideal} would do")
    return found


def on_nodes(groups: Sequence[Json], nnodes: int, every_host: bool = True) -> list[str]:
    """A line for each way in which nodes fall short. Each group has its `hosts`, as a list."""
    hosts: dict[str, list[str]] = {}
    for group in groups:
        known = any("cpus" in slot for slot in group["slots"])
        words = "; ".join(on_node(group, group["ideal"])) if known else UNKNOWN
        if words:
            hosts.setdefault(words, []).extend(group["hosts"])
    lines = []
    for words, names in sorted(hosts.items(), key=lambda entry: -len(entry[1])):
        where = hostlist.compress(names) if every_host else some_hosts(hostlist.compress(names))
        lines.append(words if len(names) == nnodes else f"{where}: {words}")
    return lines
