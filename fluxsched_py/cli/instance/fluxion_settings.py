"""A site's Fluxion settings, and those of them that sched-topo does not honour."""

from __future__ import annotations

import contextlib
import itertools
import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from fluxsched_py import config
from fluxsched_py.cli.instance.live import Instance
from fluxsched_py.config import fluxion
from fluxsched_py.config.fluxion import KEPT_OPTIONS, QMANAGER, RESOURCE
from fluxsched_py.config.limits import table_at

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


def kept_options(instance: Instance) -> dict[str, list[str]]:
    """The options of each module that a switch has unloaded."""
    return dict(json.loads(instance.getenv(KEPT_OPTIONS) or "{}"))


def ignored(table: dict[str, Any], ours: config.Config) -> Iterator[Ignored]:
    """What a config tells Fluxion, and sched-topo would not do. Settings for speed do not count."""
    resource = fluxion.settings(table, RESOURCE)
    policy = str(resource.get("match-policy", "first"))
    if policy != "first" and not fluxion.gives_whole_nodes(table):
        text = f"{RESOURCE}.match-policy = {policy}: sched-topo orders nodes by locality"
        yield Ignored(text, "see `node-order`")
    if resource.get("load-file"):
        yield Ignored(
            f"{RESOURCE}.load-file: sched-topo takes its resources from R",
            "name them in [[resource.config]] and [[sched-topo.resources]]",
        )
    if resource.get("subsystems", "containment") != "containment":
        yield Ignored(f"{RESOURCE}.subsystems: sched-topo has none", "see [[sched-topo.pools]]")
    if str(table_at(table, "modules", "feasibility").get("ranks", "0")) != "0":
        yield Ignored(
            "modules.feasibility.ranks: sched-topo checks feasibility on rank 0 alone",
            "remove the key",
        )
    yield from _ignored_by_queue(table, ours)


def _ignored_by_queue(table: dict[str, Any], ours: config.Config) -> Iterator[Ignored]:
    """The settings of Fluxion's queues that sched-topo does not honour.

    A key that the site has set in our table too is a choice, and is not reported.
    """
    qmanager, our_table = fluxion.settings(table, QMANAGER), table_at(table, config.NAME)
    depth = table_at(qmanager, "queue-params").get("queue-depth")
    if depth and "queue-depth" not in our_table:
        yield Ignored(
            f"{QMANAGER} has queue-depth = {depth}, and sched-topo looks at every waiting job",
            f"if that is not wanted, set queue-depth = {depth} in [sched-topo]",
        )
    for queue, policy in (
        fluxion.queue_policies(table).items() if "queue-policy" in our_table else ()
    ):
        chosen = "queue_policy" in ours.queue_rules.get(queue, {})
        if queue and not chosen and policy != ours.queue_policy:
            yield Ignored(
                f"{QMANAGER}.queue-policy-per-queue names {queue}, but our queue-policy wins",
                f'set queue-policy = "{policy}" in [sched-topo.queues.{queue}]',
            )
    for key, our_key in (("queue-params", "queue-depth"), ("policy-params", "reservation-depth")):
        if qmanager.get(f"{key}-per-queue") and our_key not in our_table:
            yield Ignored(
                f"{QMANAGER}.{key}-per-queue: sched-topo has one {our_key} for all queues",
                f"choose one {our_key} in [sched-topo]",
            )


def ignored_in(instance: Instance, ours: config.Config) -> Iterator[Ignored]:
    """What an instance tells Fluxion, and sched-topo would not do.

    That covers its config, its modules' options and the graph in its R.
    """
    options: dict[str, list[str]] = {}
    with contextlib.suppress(OSError):  # only the instance owner may ask
        options = kept_options(instance)
    for module in (RESOURCE, QMANAGER):
        if in_use := load_options(instance, module):
            options[module] = [f"{key}={value}" for key, value in in_use.items()]
    yield from ignored(fluxion.with_options(instance.call("config.get"), options), ours)
    try:
        graph = table_at(instance.call("resource.get")["R"], "scheduling", "graph")
    except OSError:  # only the instance owner may ask
        return
    kinds = {str(table_at(vertex, "metadata").get("type")) for vertex in graph.get("nodes", ())}
    kinds -= {*_PLAIN_VERTICES, *(r.type for r in ours.resources), *dict(ours.pools)}
    if kinds:
        yield Ignored(
            f"Fluxion's graph in R has {', '.join(sorted(kinds))}; sched-topo does not read it",
            "declare what jobs ask for in [[sched-topo.resources]] or [[sched-topo.pools]]",
        )
