"""The keys that the site sets for all jobs, and that a queue may set for its own."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from fluxsched_py import options, values
from fluxsched_py.config.limits import Limits
from fluxsched_py.options import Options
from rlite.errors import InputError, quote

FAIR = "fair"
MAX_QUEUES = 4096
MAX_PROMISES = 256
JOB_DEFAULTS = ("locality", "max-distance", "wait", "bind", "switches", "within", "segment")


class QueueRules(NamedTuple):
    """The rules for the jobs of one queue. Each field is the config key of the same name."""

    exclusive: bool
    queue_policy: str
    queue_order: str
    node_order: str
    min_cores_per_gpu: int | str  # a count, or FAIR. 0 turns this and the next seven off
    max_cores_per_gpu: int
    mem_per_core: int  # bytes
    mem_per_gpu: int  # bytes
    min_mem_per_core: int
    min_mem_per_gpu: int
    max_mem_per_core: int
    max_mem_per_gpu: int
    max_wait: float  # seconds; infinity is no ceiling
    preemptible_after: float | None  # seconds, for jobs that name none; None is never
    limits: Limits | None = None  # not a key: Flux's own limits on the size of a job


def _min_cores(name: str, value: object) -> int | str:
    return FAIR if value == FAIR else values.integer(f"{name} (or {FAIR!r})", value, 0)


def _memory(name: str, value: object) -> int:
    return 0 if values.text(name, value) == "0" else values.size(name, value)


def _preemptible_after(name: str, value: object) -> float | None:
    seconds = values.duration(name, value)
    return None if seconds == math.inf else seconds


READERS: dict[str, Callable[[str, object], Any]] = {
    "exclusive": values.flag,
    "queue-policy": lambda name, value: values.choice(
        name, value, ("easy", "fcfs", "conservative")
    ),
    "queue-order": lambda name, value: values.choice(name, value, ("priority", "short-first")),
    "node-order": lambda name, value: values.choice(name, value, ("best", "pack")),
    "min-cores-per-gpu": _min_cores,
    "max-cores-per-gpu": lambda name, value: values.integer(name, value, 0),
    "mem-per-core": _memory,
    "mem-per-gpu": _memory,
    "min-mem-per-core": _memory,
    "min-mem-per-gpu": _memory,
    "max-mem-per-core": _memory,
    "max-mem-per-gpu": _memory,
    "max-wait": values.duration,
    "preemptible-after": _preemptible_after,
}


def tables(name: str, value: object) -> tuple[dict[str, Options], dict[str, dict[str, Any]]]:
    """For each queue, its defaults for job options, and the fields of QueueRules that it sets."""
    if not isinstance(value, dict) or len(value) > MAX_QUEUES:
        raise InputError(
            f"{name} must be a table of at most {MAX_QUEUES} queues, not {quote(value)}"
        )
    defaults, rules = {}, {}
    for queue, item in value.items():
        label = f"{name}.{values.text(f'a key of {name}', queue)}"
        entry = values.table(label, item, (*READERS, *JOB_DEFAULTS))
        defaults[queue] = job_defaults(label, entry)
        rules[queue] = values.fields(label, entry, READERS)
    return defaults, rules


def check(name: str, rules: QueueRules) -> None:
    """Refuse rules that contradict each other."""
    least, most = rules.min_cores_per_gpu, rules.max_cores_per_gpu
    if isinstance(least, int) and 0 < most < least:
        raise InputError(f"{name}: min-cores-per-gpu = {least} is over max-cores-per-gpu = {most}")
    for key in ("mem-per-core", "mem-per-gpu", "min-mem-per-core", "min-mem-per-gpu"):
        cap = "max-" + key.removeprefix("min-")
        amount, ceiling = (getattr(rules, it.replace("-", "_")) for it in (key, cap))
        if 0 < ceiling < amount:
            raise InputError(
                f"{name}: {key} = {values.format_size(amount)} is over "
                f"{cap} = {values.format_size(ceiling)}"
            )


def job_defaults(name: str, table: Mapping[str, Any]) -> Options:
    """The defaults for job options that a table gives."""
    return options.parse({key: table[key] for key in JOB_DEFAULTS if key in table}, f"{name}.")


def parents(flux_queues: object) -> dict[str, str]:
    """The parent of each virtual queue (RFC 33) in Flux's own `[queues]` table."""
    entries = flux_queues.items() if isinstance(flux_queues, dict) else ()
    return {
        queue: entry["parent"]
        for queue, entry in entries
        if isinstance(entry, dict) and isinstance(entry.get("parent"), str)
    }
