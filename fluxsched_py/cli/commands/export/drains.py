"""The drains of nodes that are over, from the resource module's eventlog."""

from __future__ import annotations

import base64
import json
from collections import defaultdict
from collections.abc import Iterable

from fluxsched_py.cli.instance.live import Instance
from fluxsched_py.values import Json
from rlite import hostlist, idset

_LOOKUP = {"key": "resource.eventlog", "namespace": "primary", "flags": 0}


def events(instance: Instance) -> list[Json]:
    """The events of the resource eventlog. There are none for a guest, who may not read the KVS."""
    [(answer, _)] = instance.calls("kvs.lookup", [_LOOKUP])
    text = base64.b64decode(answer["val"]["data"]) if answer else b""
    return [json.loads(line) for line in text.splitlines()]


def past(logged: Iterable[Json], hosts: dict[int, str], began: float) -> list[Json]:
    """A workload's `drained` entries for the drains that ended after `began`.

    `hosts` has the host of each rank.
    """
    rank_of = {host: rank for rank, host in hosts.items()}
    since: dict[int, float] = {}  # by rank
    spans: defaultdict[tuple[float, float], list[int]] = defaultdict(list)
    for event in logged:
        if event["name"] not in ("drain", "undrain"):
            continue
        context, time = event["context"], event["timestamp"]
        ranks = idset.members(idset.decode(context["idset"]))
        names = hostlist.expand(context["nodelist"]) if "nodelist" in context else None
        for then, host in zip(ranks, names or map(hosts.get, ranks)):
            # A host may have had another rank before a restart.
            rank = then if hosts.get(then) == host else rank_of.get(str(host))
            if rank is None or rank not in hosts:
                continue
            if event["name"] == "drain":
                since.setdefault(rank, time)
            elif (start := since.pop(rank, None)) is not None and time > max(began, start):
                spans[max(began, start), time].append(rank)
    return [
        {
            "hosts": idset.encode(idset.of(ranks)),
            "start": round(start - began, 3),
            "duration": round(end - start, 3),
        }
        for (start, end), ranks in spans.items()
    ]
