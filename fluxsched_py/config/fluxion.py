"""What a site has told Fluxion. It holds for sched-topo too, where `[sched-topo]` is silent.

Fluxion takes a value that it does not know for its default, so such a value is no error here.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

from fluxsched_py.config.limits import table_at
from fluxsched_py.config.queues import MAX_PROMISES

RESOURCE = "sched-fluxion-resource"
QMANAGER = "sched-fluxion-qmanager"
# The broker's environment variable in which `flux topo switch` keeps unloaded modules' options.
KEPT_OPTIONS = "FLUXSCHED_MODULE_OPTIONS"

_POLICIES = ("fcfs", "easy", "hybrid", "conservative")
_WHOLE_NODES = {"lonodex", "hinodex", "firstnodex", "node_exclusive=true"}
# Fluxion's defaults.
_HYBRID_DEPTH = 64
_QUEUE_DEPTH = 32


def with_options(tables: Mapping[str, Any], options: Mapping[str, Sequence[str]]) -> dict[str, Any]:
    """A Flux config in which Fluxion's modules have these options, unless it names others."""
    modules = dict(table_at(tables, "modules"))
    for module in (RESOURCE, QMANAGER):
        if module in options:
            modules[module] = {"args": list(options[module]), **table_at(modules, module)}
    return {**tables, "modules": modules}


def settings(tables: Mapping[str, Any], module: str) -> dict[str, Any]:
    """The table of one of Fluxion's modules, with the module's options laid over it."""
    words = table_at(tables, "modules", module).get("args")
    found = {}
    for layer in (table_at(tables, module), _pairs(words if isinstance(words, list) else [])):
        for key, value in layer.items():
            nested = key in ("queue-params", "policy-params") and isinstance(value, str)
            found["match-policy" if key == "policy" else key] = (
                _pairs(value.split(",")) if nested else value
            )
    return found


def gives_whole_nodes(tables: Mapping[str, Any]) -> bool:
    """Whether Fluxion's match policy lets no two jobs share a node."""
    return not _WHOLE_NODES.isdisjoint(str(settings(tables, RESOURCE).get("match-policy")).split())


def queue_policies(tables: Mapping[str, Any]) -> dict[str, str]:
    """The values of our `queue-policy` that match Fluxion's: the site's under "", and queues'."""
    theirs = _their_policies(tables)
    return {queue: "conservative" if name == "hybrid" else name for queue, name in theirs.items()}


def beneath(ours: Mapping[str, Any], tables: Mapping[str, Any]) -> dict[str, Any]:
    """Our table, with what Fluxion's tables say where it is silent.

    The queues in our table must already be valid.
    """
    found = dict(ours)
    if gives_whole_nodes(tables):
        found.setdefault("exclusive", True)
    policies = {} if "queue-policy" in ours else queue_policies(tables)  # ours is for every queue
    for queue, policy in policies.items():
        if not queue:
            found["queue-policy"] = policy
        else:
            queues = found["queues"] = dict(found.get("queues", {}))
            queues[queue] = {"queue-policy": policy, **queues.get(queue, {})}
    if depth := _most_promises(tables):
        found.setdefault("reservation-depth", min(depth, MAX_PROMISES))
    return found


def _their_policies(tables: Mapping[str, Any]) -> dict[str, str]:
    qmanager = settings(tables, QMANAGER)
    entries = [word.partition(":") for word in str(qmanager.get("queue-policy-per-queue")).split()]
    found = {queue: name for queue, _, name in entries if queue and name in _POLICIES}
    site = str(qmanager.get("queue-policy"))
    if site in _POLICIES:
        found[""] = site
    elif found:  # naming some queues' policies leaves the others with Fluxion's default
        found[""] = "fcfs"
    return found


def _most_promises(tables: Mapping[str, Any]) -> int:
    """The most promises that Fluxion makes in a queue, or 0 if no queue has several."""
    qmanager, names = settings(tables, QMANAGER), _their_policies(tables).values()

    def number(params: str, key: str, default: int) -> int:
        value = table_at(qmanager, params).get(key)
        return value if isinstance(value, int) and value > 0 else default

    hybrid = number("policy-params", "reservation-depth", _HYBRID_DEPTH)
    conservative = number("queue-params", "queue-depth", _QUEUE_DEPTH)
    depth = max(hybrid * ("hybrid" in names), conservative * ("conservative" in names))
    return min(depth, number("policy-params", "max-reservation-depth", depth))


def _pairs(words: Sequence[object]) -> dict[str, Any]:
    pairs = [str(word).partition("=") for word in words]
    return {key: int(text) if re.fullmatch("[0-9]{1,19}", text) else text for key, _, text in pairs}
