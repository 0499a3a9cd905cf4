"""Which running jobs hold devices that are drained."""

from __future__ import annotations

from collections.abc import Iterable

from fluxsched_py.engine.model.load import ITEM, SHARE, Key, Load
from fluxsched_py.engine.report.answers import DeviceHolder
from fluxsched_py.engine.situation import Situation
from fluxsched_py.steps import Steps

MAX_LISTED = 1000


def drained_holders(
    situation: Situation, ranks: Iterable[int] | None = None, user: int | None = None
) -> Steps[list[DeviceHolder]]:
    """An entry for each job and drained device: on some ranks or all, of one user or all."""
    known, found = situation.cluster.inventory, list[DeviceHolder]()
    for rank in known.drained if ranks is None else ranks:
        devices = sorted(known.drained.get(rank, ()))
        for job in situation.ledger.on_rank.get(rank, ()) if devices else ():
            held = [
                it for it in devices if user in (None, job.user) and _has(job.grants[rank], *it)
            ]
            found += [
                DeviceHolder(id=job.id, user=job.user, host=known.hosts[rank], type=kind, name=name)
                for kind, name in held
            ]
            if situation.meter.spend(2 + len(devices)):
                yield
        if len(found) >= MAX_LISTED:
            break
        if situation.meter.spend(1):
            yield
    return found[:MAX_LISTED]


def _has(grant: Load, kind: str, name: str) -> bool:
    keys = dict(grant.extras)
    if kind == "gpu":
        return bool(grant.gpus >> int(name) & 1) or Key(SHARE, "", name) in keys
    return Key(ITEM, kind, name) in keys
