"""A site's Fluxion settings, and those of them that sched-topo does not honour."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

from fluxsched_py import config
from fluxsched_py.cli.live import Instance
from fluxsched_py.cli.switching.fluxion import QMANAGER, RESOURCE

_DEFAULTS: dict[str, dict[str, object]] = {
    RESOURCE: {
        "match-policy": "first",
        "match-format": "rv1_nosched",
        "load-format": "rv1exec",
        "subsystems": "containment",
        "prune-filters": "ALL:core,ALL:node",
        "traverser": "simple",
    },
    QMANAGER: {"queue-policy": "fcfs"},
}
_PER_QUEUE = ("queue-policy", "queue-params", "policy-params")
_PLAIN_VERTICES = ("cluster", "node", "socket", "core", "gpu")


class Ignored(NamedTuple):
    """A setting that has no effect under sched-topo, and what to do about that."""

    text: str
    fix: str


def load_options(instance: Instance, module: str) -> dict[str, object]:
    """The settings of a loaded module that neither the config nor its defaults account for."""
    try:
        params = instance.call(f"{module}.params")["params"]
    except OSError:
        return {}
    settings = {"match-policy" if key == "policy" else key: value for key, value in params.items()}
    queues = {name: settings.pop(name) for name in params if isinstance(params[name], dict)}
    expected = {**_DEFAULTS[module], **instance.call("config.get").get(module, {})}
    for key, (name, queue) in itertools.product(_PER_QUEUE, queues.items()):
        own = queue.get(key) and queue[key] != settings.get(key)
        if own and f"{key}-per-queue" not in expected:
            # An option can name only one queue, which Fluxion must be told of in another.
            settings.update({"queues": name, f"{key}-per-queue": f"{name}:{queue[key]}"})
    for key, table in expected.items():
        if isinstance(table, dict):
            expected[key] = ",".join(f"{name}={value}" for name, value in table.items())
    # The broker splits options at blanks, so a value with one came from an earlier config.
    return {k: v for k, v in settings.items() if v and v != expected.get(k) and " " not in str(v)}


def ignored(table: dict[str, Any], ours: config.Config) -> Iterator[Ignored]:
    """What a config tells Fluxion, and sched-topo would not do. Speed settings do not count."""
    resource, qmanager = _table(table, RESOURCE), _table(table, QMANAGER)
    policy = str(resource.get("match-policy", resource.get("policy", "first")))
    named = f"{RESOURCE}.match-policy = {policy}"
    if policy.endswith("nodex") or "node_exclusive=true" in policy:
        if not _is_set("exclusive", table, ours):
            yield Ignored(
                f"{named} gives every job whole nodes, and sched-topo shares them",
                "set exclusive = true in [sched-topo], or in the tables of some queues",
            )
    elif policy != "first":
        yield Ignored(f"{named}: sched-topo orders nodes by locality", "see `node-order`")
    if resource.get("load-file"):
        yield Ignored(
            f"{RESOURCE}.load-file: sched-topo takes its resources from R",
            "name them in [[resource.config]] and [[sched-topo.resources]]",
        )
    if resource.get("subsystems", "containment") != "containment":
        yield Ignored(f"{RESOURCE}.subsystems: sched-topo has none", "see [[sched-topo.pools]]")
    if str(_table(_table(table, "modules"), "feasibility").get("ranks", "0")) != "0":
        yield Ignored(
            "modules.feasibility.ranks: sched-topo checks feasibility on rank 0 alone",
            "remove the key",
        )
    yield from _ignored_by_queue(qmanager, _table(table, config.NAME), ours)


def _is_set(key: str, table: dict[str, Any], ours: config.Config) -> bool:
    """Whether the site has made its choice of a key, for all jobs or for some queue."""
    in_queues = any(key in rules for rules in ours.queue_rules.values())
    return in_queues or key in _table(table, config.NAME)


def _ignored_by_queue(
    qmanager: dict[str, Any], our_table: dict[str, Any], ours: config.Config
) -> Iterator[Ignored]:
    """A key that the site has set in our table too is a choice, and not reported."""
    theirs = {
        "queue-policy": qmanager.get("queue-policy"),
        "queue-depth": _table(qmanager, "queue-params").get("queue-depth"),
        "reservation-depth": _table(qmanager, "policy-params").get("reservation-depth"),
    }
    for key, value in theirs.items():
        like = _our_policy(value) if key == "queue-policy" else value
        if key == "reservation-depth" and isinstance(value, int):
            like = min(value, config.table.MAX_RESERVATIONS)
        if value and key not in our_table and like != getattr(ours, key.replace("-", "_")):
            setting = f'{key} = "{like}"' if isinstance(like, str) else f"{key} = {like}"
            yield Ignored(f"{QMANAGER} has {key} = {value}", f"set {setting} in [sched-topo]")
    # The site's policy, once the advice above is followed.
    site = ours.queue_policy
    if theirs["queue-policy"] and "queue-policy" not in our_table:
        site = _our_policy(theirs["queue-policy"])
    for entry in str(qmanager.get("queue-policy-per-queue", "")).split():
        queue, _, policy = entry.partition(":")
        like = _our_policy(policy)
        if policy and like != site and "queue_policy" not in ours.queue_rules.get(queue, {}):
            yield Ignored(
                f"{QMANAGER}.queue-policy-per-queue has {entry}",
                f'set queue-policy = "{like}" in [sched-topo.queues.{queue}]',
            )
    for key, our_key in (("queue-params", "queue-depth"), ("policy-params", "reservation-depth")):
        if qmanager.get(f"{key}-per-queue") and our_key not in our_table:
            yield Ignored(
                f"{QMANAGER}.{key}-per-queue: sched-topo has one {our_key} for all queues",
                f"choose one {our_key} in [sched-topo]",
            )


def _our_policy(theirs: object) -> str:
    return "conservative" if theirs == "hybrid" else str(theirs)


def ignored_in(instance: Instance, ours: config.Config) -> Iterator[Ignored]:
    """The same for an instance, with its modules' options and the graph in its R."""
    table = instance.call("config.get")
    for module in (RESOURCE, QMANAGER):
        words = _table(_table(table, "modules"), module).get("args", ())
        options = {**_pairs(words), **load_options(instance, module)}
        for key in ("queue-params", "policy-params"):
            if key in options:
                options[key] = _pairs(str(options[key]).split(","))
        table[module] = {**_table(table, module), **options}
    yield from ignored(table, ours)
    try:
        graph = _table(_table(instance.call("resource.get")["R"], "scheduling"), "graph")
    except OSError:  # only the instance owner may ask
        return
    kinds = {str(_table(vertex, "metadata").get("type")) for vertex in graph.get("nodes", ())}
    kinds -= {*_PLAIN_VERTICES, *(r.type for r in ours.resources), *dict(ours.pools)}
    if kinds:
        yield Ignored(
            f"Fluxion's graph in R has {', '.join(sorted(kinds))}; sched-topo does not read it",
            "declare what jobs ask for in [[sched-topo.resources]] or [[sched-topo.pools]]",
        )


def _table(parent: object, key: str) -> dict[str, Any]:
    found = parent.get(key) if isinstance(parent, dict) else None
    return found if isinstance(found, dict) else {}


def _pairs(words: list[str]) -> dict[str, object]:
    pairs = [word.partition("=") for word in words]
    return {key: int(value) if value.isdecimal() else value for key, _, value in pairs}
