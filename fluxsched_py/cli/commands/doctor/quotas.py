"""Check that the quotas can be kept, and that each user has one."""

from __future__ import annotations

import contextlib
import grp
import math
import pwd
import threading
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping

from fluxsched_py.cli.commands.doctor.finding import MAX_LISTED, Finding
from fluxsched_py.cli.instance.live import Instance
from fluxsched_py.config.quotas import DEFAULT, Quota, Roll
from fluxsched_py.options import matches
from fluxsched_py.topology import codec
from fluxsched_py.values import Json
from rlite import idset
from rlite.errors import quote
from rlite.words import plural, shorten

_PATIENCE = 10.0  # seconds for the name service


def of_instance(instance: Instance, quotas: Mapping[str, Quota], status: Json) -> Iterator[Finding]:
    """Check the quotas of an instance, whose scheduler has given this status."""
    if not quotas:
        return
    fix = "correct the quota, or the service that it relies on"
    total = sum(group["gpus"]["total"] for group in status["groups"])
    # The models of nodes that have not told their topology are not known.
    by_model = any(quota.models for quota in quotas.values()) and not status["undiscovered"]
    found = [
        *against_cluster(quotas, total, _gpus_by_model(instance, status) if by_model else None),
        *overlaps(quotas),
        *(Finding("quotas", "warning", it, fix) for it in instance.scheduler("quotas")["problems"]),
    ]
    if not any(finding.level == "warning" for finding in found):
        message = f"the cluster's {plural(total, 'GPU')} cover {plural(len(quotas), 'quota')}"
        yield Finding("quotas", "ok", message)
    yield from found


def _gpus_by_model(instance: Instance, status: Json) -> Counter[str]:
    found: Counter[str] = Counter()
    for group in status["groups"]:
        if group["gpus"]["total"]:
            node = instance.scheduler("node", {"target": str(idset.ranges(group["ranks"])[0][0])})
            gpus = codec.decode(node["graph"]).gpu
            for gpu in idset.members(idset.decode(node["gpus"])):
                found[gpus[gpu].model] += group["nodes"]
    return found


def against_cluster(
    quotas: Mapping[str, Quota], total: int, by_model: Mapping[str, int] | None
) -> Iterator[Finding]:
    """Check that the cluster has all the GPUs that the quotas promise, also of each model."""
    limits = {
        name: sum(dict(it.models).values()) if it.models else it.gpus for name, it in quotas.items()
    }
    promised = sum(filter(math.isfinite, limits.values()))
    if round(promised, 3) > total:
        yield _too_many(promised, total, "GPUs")
    elif promised:
        unlimited = [f"those in {quote(name)}" for name, it in limits.items() if it == math.inf]
        unlimited += [] if DEFAULT in quotas else ["users who are in no quota"]
        if unlimited:
            message = f"{_some(unlimited)} have no limit, so they can take what others are promised"
            yield Finding("quotas", "note", message, f"give each quota `gpus`, {DEFAULT} too")
    if by_model is not None:
        yield from list(_against_models(quotas, by_model))[:MAX_LISTED]


def _against_models(quotas: Mapping[str, Quota], by_model: Mapping[str, int]) -> Iterator[Finding]:
    promised: defaultdict[frozenset[str], float] = defaultdict(float)  # by the models that match
    for name, quota in quotas.items():
        for glob, gpus in quota.models:
            models = frozenset(model for model in by_model if matches(model, f"*{glob}*"))
            if not models:
                message = f"quota {quote(name)}: no GPU's model matches {quote(glob)}"
                fix = f"name one of {_some(map(quote, by_model))}" if by_model else "remove it"
                yield Finding("quotas", "warning", message, fix)
            elif math.isfinite(gpus):
                promised[models] += gpus
    for models in promised:
        inside = sum(gpus for some, gpus in promised.items() if some <= models)
        present = sum(by_model[model] for model in models)
        if round(inside, 3) > present:
            yield _too_many(inside, present, f"GPUs of {_some(map(quote, models))}")


def _too_many(promised: float, present: int, what: str) -> Finding:
    message = f"the quotas add up to {promised:.10g} {what}, but the cluster has {present}"
    return Finding("quotas", "warning", message, "lower some, or a group may wait within its quota")


def overlaps(quotas: Mapping[str, Quota]) -> Iterator[Finding]:
    """Name the users and groups that are in several quotas, and so must choose for each job."""
    roll, by_user = Roll(quotas), {}
    # A name service may never answer.
    lookup = threading.Thread(target=lambda: by_user.update(_quotas_by_user(roll)), daemon=True)
    lookup.start()
    lookup.join(_PATIENCE)
    if lookup.is_alive():
        message = f"the name service has not told of the quotas' users in {_PATIENCE:g} s"
        yield Finding("quotas", "warning", message, "try `getent passwd` and `getent group`")
    for kind, members in (("user", dict(by_user) or roll.users), ("group", roll.groups)):
        several = [(name, its) for name, its in members.items() if len(its) > 1]
        for name, its in several[:MAX_LISTED]:
            message = f"{kind} {quote(name)} is in more than one quota: {_some(its)}"
            fix = "keep one, or their jobs need --topo-quota=NAME"
            yield Finding("quotas", "warning", message, fix)


def _quotas_by_user(roll: Roll) -> dict[str, list[str]]:
    """The quotas that name each user, or else those of the groups that list them."""
    named: dict[str, set[str]] = {}
    for user, quotas in roll.users.items():
        name = user
        with contextlib.suppress(KeyError, OverflowError, ValueError):
            name = pwd.getpwuid(int(user)).pw_name
        named.setdefault(name, set()).update(quotas)
    by_gid: dict[int, list[str]] = {}
    listed: dict[str, set[str]] = {}
    for name, quotas in roll.groups.items():
        with contextlib.suppress(KeyError, OverflowError, ValueError):
            group = grp.getgrgid(int(name)) if name.isdigit() else grp.getgrnam(name)
            by_gid[group.gr_gid] = quotas
            for user in group.gr_mem if len(quotas) == 1 else ():
                listed.setdefault(user, set()).update(quotas)
    for user, its in listed.items():
        with contextlib.suppress(KeyError):  # a user's primary group need not list them
            its.update(by_gid.get(pwd.getpwnam(user).pw_gid, ()))
    return {user: sorted(its) for user, its in {**listed, **named}.items()}


def _some(names: Iterable[str]) -> str:
    return shorten(", ".join(sorted(names)), 200)
