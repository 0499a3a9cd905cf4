"""Read site policy from the config table, with the module's options laid over it."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Optional

from fluxsched_py import values
from fluxsched_py.config import fluxion, limits, network, queues, quotas, resources
from fluxsched_py.config.limits import JobSize, Limits
from fluxsched_py.config.network import NetworkEntry
from fluxsched_py.config.queues import MAX_PROMISES, QueueRules
from fluxsched_py.config.quotas import Quota
from fluxsched_py.config.resources import Declaration, HostSets
from fluxsched_py.options import MAX_RESTARTS, Options
from rlite import idset
from rlite.errors import InputError

NAME = "sched-topo"
LOG_LEVELS = ("emerg", "alert", "crit", "err", "warning", "notice", "info", "debug")
NIC_LIBRARIES = ("ucx", "nccl", "libfabric")

_EXIT_TIME = 10.0  # seconds for a job to go once its grace is over; Flux kills it after 5
_SWARM = ("generic-resources", "node-generic-resource", "node-generic-resources")

TopologyFile = tuple[Optional[frozenset[str]], str]  # (hosts, path)


@dataclass(frozen=True)
class Config:
    """Site policy. Each field is the config key of the same name."""

    queue_policy: str = "easy"
    queue_order: str = "priority"
    overdue_after: float = 30 * 3600.0  # under `short-first`, for the smallest jobs
    reservation_depth: int = 8  # how many blocked jobs get a promise under `conservative`
    queue_depth: int = 0  # 0 is unlimited
    node_order: str = "best"
    gpu_order: str = "pci"
    reserve_cores: int | str = 0  # a count, or an idset
    cores_per_gpu: int = 0
    exclusive: bool = False
    min_cores_per_gpu: int | str = 0
    max_cores_per_gpu: int = 0
    mem_per_core: int = 0
    mem_per_gpu: int = 0
    min_mem_per_core: int = 0
    min_mem_per_gpu: int = 0
    max_mem_per_core: int = 0
    max_mem_per_gpu: int = 0
    max_wait: float = math.inf
    preemptible_after: float | None = None
    preempt: bool = False
    preempt_grace: float = 30.0
    preempt_signal: int = values.signal_number("preempt-signal", "SIGTERM")
    max_restarts: int = MAX_RESTARTS
    log_level: str = "info"
    nic_env: tuple[str, ...] | None = None
    visible_devices: str | None = None
    defaults: Options = field(default_factory=Options)
    queues: Mapping[str, Options] = field(default_factory=dict)
    queue_rules: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # those it sets
    topology: tuple[TopologyFile, ...] = ()
    network: tuple[NetworkEntry, ...] = ()
    resources: tuple[Declaration, ...] = ()
    pools: tuple[tuple[str, int], ...] = ()
    quotas: Mapping[str, Quota] = field(default_factory=dict)
    contained: bool = False  # not a key: Flux lets a job open only the GPUs in its R
    parents: Mapping[str, str] = field(default_factory=dict)  # not a key: of virtual queues
    # Not keys either: what Flux's limits set, by queue, and whether Fluxion gives whole nodes.
    maxima: Mapping[str, Mapping[str, int]] = field(default_factory=dict)
    whole_under_fluxion: bool = False

    @property
    def preempt_delay(self) -> float:
        """How long after the decision to preempt a job is taken to start."""
        return self.preempt_grace + _EXIT_TIME if self.preempt else 0.0

    def with_queues(self, flux_queues: object) -> Config:
        """The policy under Flux's own `[queues]` table, which says which queues are virtual."""
        parents = queues.parents(flux_queues)
        return self if parents == self.parents else replace(self, parents=parents)

    def rules_of(self, queue: str) -> QueueRules:
        """A queue's table, laid over its parent's, laid over the site's."""
        return self._rules.get(queue) or self._rules[""]

    def defaults_of(self, queue: str) -> list[Options]:
        """The defaults for the job options of a queue. The first that names an option wins."""
        names = (queue, self.parents.get(queue, ""))
        return [*[self.queues[name] for name in names if name in self.queues], self.defaults]

    def in_use(self, rule: str) -> dict[str, Any]:
        """One field of the rules, for the site under "" and for each queue that differs."""
        site = getattr(self.rules_of(""), rule)
        found = {queue: getattr(rules, rule) for queue, rules in self._rules.items()}
        return {queue: value for queue, value in found.items() if not queue or value != site}

    @cached_property
    def _rules(self) -> dict[str, QueueRules]:
        keys = [rule for rule in QueueRules._fields if rule != "limits"]
        site, found = {rule: getattr(self, rule) for rule in keys}, {}
        for queue in ("", *self.queue_rules, *self.parents, *self.maxima):
            inherited = self.queue_rules.get(self.parents.get(queue, ""), {})
            rules = {**site, **inherited, **self.queue_rules.get(queue, {})}
            found[queue] = QueueRules(**rules, limits=self._limits_of(queue))
        return found

    def _limits_of(self, queue: str) -> Limits | None:
        most = JobSize()
        for name in ("", self.parents.get(queue, ""), queue):
            most = most._replace(**self.maxima.get(name, {}))
        return None if most == JobSize() else Limits(most, not self.whole_under_fluxion)


def _choice(*choices: str) -> Callable[[str, object], str]:
    return lambda name, value: values.choice(name, value, choices)


def _queue_depth(name: str, value: object) -> int:
    return 0 if value == "unlimited" else values.integer(f"{name} (or 'unlimited')", value)


def _reserve_cores(name: str, value: object) -> int | str:
    if not isinstance(value, str):
        return values.integer(f"{name} (or an idset string)", value, 0)
    try:
        return idset.encode(idset.decode(value))
    except InputError as error:
        raise InputError(f"{name}: {error}") from None


def _nic_env(name: str, value: object) -> tuple[str, ...]:
    if isinstance(value, str) and value.split(",")[0].lower() in NIC_LIBRARIES:
        value = value.split(",")
    if isinstance(value, list):
        return tuple(values.choice(name, library, NIC_LIBRARIES) for library in value)
    return NIC_LIBRARIES if values.flag(f"{name} (or a list of libraries)", value) else ()


def _grace(name: str, value: object) -> float:
    seconds = values.duration(name, value)
    if seconds == math.inf:
        raise InputError(f"{name} must be finite, or no preempted job would have to end")
    return seconds


def _overdue_after(name: str, value: object) -> float:
    seconds = values.duration(name, value)
    if seconds == math.inf:
        raise InputError(f"{name} must be finite, or large jobs could wait for ever")
    return seconds


def _topology(name: str, value: object, host_sets: HostSets) -> tuple[TopologyFile, ...]:
    found = []
    for label, item in resources.entries(name, value):
        entry = values.table(label, item, ("hosts", "path"), ("path",))
        found.append((host_sets.read(label, entry), values.text(f"{label}.path", entry["path"])))
    return tuple(found)


def _pools(name: str, value: object) -> tuple[tuple[str, int], ...]:
    return tuple(resources.pool(*entry) for entry in resources.entries(name, value))


_READERS: dict[str, Callable[[str, object], Any]] = {
    **queues.READERS,
    "reservation-depth": lambda name, value: values.integer(name, value, 1, MAX_PROMISES),
    "queue-depth": _queue_depth,
    "overdue-after": _overdue_after,
    "gpu-order": _choice("pci", "hwloc"),
    "reserve-cores": _reserve_cores,
    "cores-per-gpu": lambda name, value: values.integer(name, value, 0),
    "log-level": _choice(*LOG_LEVELS),
    "nic-env": _nic_env,
    "visible-devices": _choice("vendor", "cuda"),
    "preempt": values.flag,
    "preempt-grace": _grace,
    "preempt-signal": values.signal_number,
    "max-restarts": lambda name, value: values.integer(name, value, 0, MAX_RESTARTS),
    "pools": _pools,
    "network": network.entries,
    "quotas": quotas.tables,
}
KEYS = (*_READERS, "queues", "topology", "resources", *queues.JOB_DEFAULTS)


def read(tables: Mapping[str, Any], arguments: Sequence[str] = ()) -> Config:
    """Site policy from a whole Flux config: our table, Fluxion's, and Flux's queues and limits."""
    settings, swarm = _with_options(tables.get(NAME), arguments)
    return replace(
        _parse(table_of({**tables, NAME: settings}), swarm),
        parents=queues.parents(tables.get("queues")),
        maxima=limits.maxima(tables),
        whole_under_fluxion=fluxion.gives_whole_nodes(tables),
    )


def table_of(tables: Mapping[str, Any]) -> dict[str, Any]:
    """Our table of a whole Flux config, with what Fluxion's tables say where it is silent."""
    settings, _ = _with_options(tables.get(NAME), ())
    queues.tables(f"{NAME}.queues", settings.get("queues", {}))
    return fluxion.beneath(settings, tables)


def parse(table: object = None, arguments: Sequence[str] = ()) -> Config:
    """Read our table alone, and the KEY=VALUE options of `flux module load`, which win over it."""
    return _parse(*_with_options(table, arguments))


def _with_options(table: object, arguments: Sequence[str]) -> tuple[dict[str, Any], list[str]]:
    """The table's keys with the options laid over them, and the terms in swarm's form."""
    settings = dict(values.table(NAME, {} if table is None else table, KEYS))
    swarm: list[str] = []
    for argument in arguments:
        key, equals, value = argument.partition("=")
        if key == "mode":  # the stock scheduler's older name for queue-depth
            key, value = "queue-depth", value.removeprefix("limited=")
        values.table(f"{NAME} options", {key: value}, (*KEYS, *_SWARM))
        if not equals:
            raise InputError(f"{NAME} option {key} needs a value: {key}=VALUE")
        if key in _SWARM:
            swarm += value.split(",")
        else:
            settings[key] = int(value) if re.fullmatch("[0-9]{1,19}", value) else value
    return settings, swarm


def _parse(settings: dict[str, Any], swarm: list[str]) -> Config:
    fields = values.fields(NAME, settings, _READERS)
    fields["queues"], fields["queue_rules"] = queues.tables(
        f"{NAME}.queues", settings.get("queues", {})
    )
    host_sets = HostSets()
    fields["topology"] = _topology(f"{NAME}.topology", settings.get("topology", []), host_sets)
    fields["resources"] = (
        *resources.declarations(f"{NAME}.resources", settings.get("resources", []), host_sets),
        *resources.from_swarm(swarm),
    )
    config = Config(defaults=queues.job_defaults(NAME, settings), **fields)
    for queue in ("", *config.queue_rules):
        queues.check(f"{NAME}.queues.{queue}" if queue else NAME, config.rules_of(queue))
    resources.check_together(NAME, config.resources, [kind for kind, _ in config.pools])
    return config
