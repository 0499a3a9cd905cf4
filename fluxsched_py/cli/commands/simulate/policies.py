"""Read the `-p` options."""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import Any

from fluxsched_py import config
from fluxsched_py.config import Config
from rlite.errors import InputError, quote, unknown

# Keys that concern only the broker or a job's tasks.
_WITHOUT_EFFECT = ("log-level", "nic-env", "visible-devices", "preempt-signal")
_QUOTA_TERM = re.compile(r"quotas\.(.+)\.(gpus|gpus-per-user)=([0-9]*\.?[0-9]+|unlimited)")
_NEXT_TERM = re.compile(r"[,\s]+(?=(?:[a-z.-]+|(?:queues|quotas)\.[^\s,=]+)=)")


def read(name: str, table: dict[str, Any], used: Collection[str]) -> tuple[Config, list[str]]:
    """A policy laid over the table, and warnings. `used` has the queues that the jobs are in."""
    terms = [] if name == "default" else _NEXT_TERM.split(name.strip())
    queues, options, warnings = dict(table.get("queues", {})), [], []
    quotas = dict(table.get("quotas", {}))
    for term in [term.removeprefix("topo.") for term in terms]:
        key, equals, value = term.partition("=")
        queue, _, rule = key.removeprefix("queues.").rpartition(".")
        if key.startswith("queues.") and queue and equals:
            queues[queue] = {**queues.get(queue, {}), rule: value}
            if queue not in used:
                warnings.append(f"-p {key} has no effect: no job is in the queue {queue}")
        elif term == "quotas=off":
            quotas.clear()
        elif key.partition(".")[0] == "quotas":
            _change_quota(quotas, term)
        else:
            options.append(term)
        if key in _WITHOUT_EFFECT:
            warnings.append(f"-p {key} has no effect in a replay")
    return config.parse({**table, "queues": queues, "quotas": quotas}, options), warnings


def _change_quota(quotas: dict[str, Any], term: str) -> None:
    """Change the size of a quota. Who is in it is the same under every policy."""
    match = _QUOTA_TERM.fullmatch(term)
    if not match:
        raise InputError(
            f"-p takes quotas=off, or quotas.NAME.gpus or quotas.NAME.gpus-per-user with a number "
            f"or 'unlimited', not {quote(term)}"
        )
    name, key, size = match.groups()
    if name not in quotas:
        raise InputError(f"-p {term}: {unknown('quota', name, quotas)}")
    quotas[name] = {**quotas[name], key: size if size == "unlimited" else float(size)}
