"""RFC 20 resource sets (R version 1), and the by-rank summary that came before them."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from rlite import hostlist, idset
from rlite.errors import InputError, quote


class Group(NamedTuple):
    """Ranks that all have the same core ids and GPU ids."""

    ranks: int
    cores: int
    gpus: int = 0


@dataclass
class ResourceSet:
    """The contents of one R."""

    groups: list[Group] = field(default_factory=list)
    hosts: dict[int, str] = field(default_factory=dict)
    properties: dict[str, int] = field(default_factory=dict)
    starttime: float = 0.0
    expiration: float = 0.0
    scheduling: dict[str, Any] = field(default_factory=dict)

    @property
    def ranks(self) -> int:
        """Every rank in the set."""
        return sum(group.ranks for group in self.groups)

    @property
    def nnodes(self) -> int:
        """How many ranks there are."""
        return idset.count(self.ranks)

    @property
    def ncores(self) -> int:
        """How many cores there are, over all ranks."""
        return sum(idset.count(g.ranks) * idset.count(g.cores) for g in self.groups)

    @property
    def ngpus(self) -> int:
        """How many GPUs there are, over all ranks."""
        return sum(idset.count(g.ranks) * idset.count(g.gpus) for g in self.groups)


def decode(document: object) -> ResourceSet:
    """Read R, a by-rank summary, or a resource update that holds either."""
    if not isinstance(document, dict):
        raise InputError(f"R must be an object, not {quote(document)}")
    is_update = "resources" in document and "version" not in document
    body: Any = document["resources"] if is_update else document
    try:
        if "version" not in body and "execution" not in body:
            return _decode_by_rank(body)
        if body.get("version") != 1:
            raise InputError(f"R version {quote(body.get('version'))} is not supported")
        return _decode_version_1(body)
    except KeyError as error:
        raise InputError(f"R lacks the key {error}") from None
    except (TypeError, AttributeError, OverflowError) as error:
        raise InputError(f"R has a value of the wrong type: {error}") from None


def _decode_version_1(document: dict[str, Any]) -> ResourceSet:
    execution = document["execution"]
    groups = _merged(
        [
            Group(
                idset.decode(entry["rank"]),
                idset.decode(entry["children"].get("core", "")),
                idset.decode(entry["children"].get("gpu", "")),
            )
            for entry in execution["R_lite"]
        ]
    )
    ranks = idset.members(sum(group.ranks for group in groups))
    names: list[str] = []
    for term in execution.get("nodelist") or ():
        names += hostlist.expand(term)
        if len(names) > len(ranks):
            raise InputError(f"R has {len(ranks)} ranks but its nodelist has more hosts")
    if names and len(names) != len(ranks):
        raise InputError(f"R has {len(ranks)} ranks but its nodelist has {len(names)} hosts")
    # The key has its other name while sched-topo is unloaded.
    scheduling = document.get("scheduling", document.get("scheduling-aside"))
    return ResourceSet(
        groups,
        dict(zip(ranks, names)),
        {name: idset.decode(ids) for name, ids in (execution.get("properties") or {}).items()},
        execution.get("starttime", 0) + 0.0,
        execution.get("expiration", 0) + 0.0,
        scheduling if isinstance(scheduling, dict) else {},
    )


def _decode_by_rank(summary: dict[str, Any]) -> ResourceSet:
    def ids(node: dict[str, Any], listed: str, counted: str) -> int:
        if listed in node:
            return idset.decode(node[listed])
        return idset.decode(f"0-{node[counted] - 1}") if node.get(counted) else 0

    return ResourceSet(
        _merged(
            [
                Group(idset.decode(ranks), ids(node, "coreids", "Core"), ids(node, "gpuids", "GPU"))
                for ranks, node in summary.items()
            ]
        )
    )


def _merged(groups: list[Group]) -> list[Group]:
    """Join the groups that have equal children, lowest rank first."""
    alike: dict[tuple[int, int], int] = {}
    seen = 0
    for ranks, cores, gpus in groups:
        if seen & ranks:
            raise InputError(f"R lists rank {idset.first(seen & ranks)} twice")
        seen |= ranks
        alike[cores, gpus] = alike.get((cores, gpus), 0) | ranks
    joined = [Group(ranks, *children) for children, ranks in alike.items() if ranks]
    return sorted(joined, key=lambda group: group.ranks & -group.ranks)


def encode(resources: ResourceSet) -> dict[str, Any]:
    """R version 1 for a set. Hosts and properties of other ranks are left out."""
    ranks = resources.ranks
    execution: dict[str, Any] = {
        "R_lite": [
            {"rank": idset.encode(group.ranks), "children": children(group.cores, group.gpus)}
            for group in _merged(resources.groups)
        ],
        "starttime": resources.starttime,
        "expiration": resources.expiration,
    }
    if resources.hosts:
        names = hostlist.compress([resources.hosts[rank] for rank in idset.members(ranks)])
        execution["nodelist"] = [names] if names else []
    properties = {
        name: idset.encode(ids & ranks) for name, ids in resources.properties.items() if ids & ranks
    }
    if properties:
        execution["properties"] = properties
    scheduling = {"scheduling": resources.scheduling} if resources.scheduling else {}
    return {"version": 1, "execution": execution, **scheduling}


def children(cores: int, gpus: int) -> dict[str, str]:
    """The `children` object of an R_lite entry."""
    if gpus:
        return {"core": idset.encode(cores), "gpu": idset.encode(gpus)}
    return {"core": idset.encode(cores)}


def summary(r_lite: list[dict[str, Any]]) -> str:
    """R_lite in Flux's short form, such as ``rank[0-2]/core[0-63],gpu[0-7]``."""

    def named(name: str, ids: str) -> str:
        return name + ids if ids.isdigit() else f"{name}[{ids}]"

    return " ".join(
        [
            named("rank", entry["rank"])
            + "/"
            + ",".join([named(kind, ids) for kind, ids in entry["children"].items()])
            for entry in r_lite
        ]
    )
