"""Read the `-p` options."""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import Any

from fluxsched_py import config
from fluxsched_py.config import Config

# Keys that concern only the broker or a job's tasks.
_WITHOUT_EFFECT = ("log-level", "nic-env", "visible-devices", "preempt-signal")
_NEXT_TERM = re.compile(r"[,\s]+(?=(?:[a-z.-]+|queues\.[^\s,=]+)=)")


def read(name: str, table: dict[str, Any], used: Collection[str]) -> tuple[Config, list[str]]:
    """A policy laid over the table, and warnings. `used` has the queues that the jobs are in."""
    terms = [] if name == "default" else _NEXT_TERM.split(name.strip())
    queues, options, warnings = dict(table.get("queues", {})), [], []
    for term in [term.removeprefix("topo.") for term in terms]:
        key, equals, value = term.partition("=")
        queue, _, rule = key.removeprefix("queues.").rpartition(".")
        if key.startswith("queues.") and queue and equals:
            queues[queue] = {**queues.get(queue, {}), rule: value}
            if queue not in used:
                warnings.append(f"-p {key} has no effect: no job is in the queue {queue}")
        else:
            options.append(term)
        if key in _WITHOUT_EFFECT:
            warnings.append(f"-p {key} has no effect in a replay")
    return config.parse({**table, "queues": queues}, options), warnings
