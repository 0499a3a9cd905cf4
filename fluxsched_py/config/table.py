"""Read site policy from the config table, with the module's options laid over it."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Optional

from fluxsched_py import options, values
from fluxsched_py.config import network, resources
from fluxsched_py.config.network import NetworkEntry
from fluxsched_py.config.resources import Declaration, HostSets
from fluxsched_py.options import Options
from rlite import idset
from rlite.errors import InputError, quote

NAME = "sched-topo"
MAX_RESERVATIONS = 256
LOG_LEVELS = ("emerg", "alert", "crit", "err", "warning", "notice", "info", "debug")
NIC_LIBRARIES = ("ucx", "nccl", "libfabric")

_JOB_DEFAULTS = ("locality", "max-distance", "wait", "bind", "switches", "within", "segment")
_SWARM = ("generic-resources", "node-generic-resource", "node-generic-resources")

TopologyFile = tuple[Optional[frozenset[str]], str]  # (hosts, path)


@dataclass(frozen=True)
class Config:
    """Site policy. Each field is the config key of the same name."""

    queue_policy: str = "easy"
    reservation_depth: int = 8
    queue_depth: int = 0  # 0 is unlimited
    node_order: str = "best"
    gpu_order: str = "pci"
    reserve_cores: int | str = 0  # a count, or an idset
    cores_per_gpu: int = 0
    log_level: str = "info"
    nic_env: tuple[str, ...] | None = None
    visible_devices: str | None = None
    defaults: Options = field(default_factory=Options)
    queues: Mapping[str, Options] = field(default_factory=dict)
    topology: tuple[TopologyFile, ...] = ()
    network: tuple[NetworkEntry, ...] = ()
    resources: tuple[Declaration, ...] = ()
    pools: tuple[tuple[str, int], ...] = ()
    contained: bool = False  # not a key: Flux lets a job open only the GPUs in its R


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


def _queues(name: str, value: object) -> dict[str, Options]:
    if not isinstance(value, dict):
        raise InputError(f"{name} must be a table of queues, not {quote(value)}")
    found = {}
    for queue, entry in value.items():
        label = f"{name}.{values.text(f'a key of {name}', queue)}"
        found[queue] = options.parse(values.table(label, entry, _JOB_DEFAULTS), f"{label}.")
    return found


def _topology(name: str, value: object, host_sets: HostSets) -> tuple[TopologyFile, ...]:
    found = []
    for label, item in resources.entries(name, value):
        entry = values.table(label, item, ("hosts", "path"), ("path",))
        found.append((host_sets.read(label, entry), values.text(f"{label}.path", entry["path"])))
    return tuple(found)


def _pools(name: str, value: object) -> tuple[tuple[str, int], ...]:
    return tuple(resources.pool(*entry) for entry in resources.entries(name, value))


_READERS: dict[str, Callable[[str, object], Any]] = {
    "queue-policy": _choice("easy", "fcfs", "conservative"),
    "reservation-depth": lambda name, value: values.integer(name, value, 1, MAX_RESERVATIONS),
    "queue-depth": _queue_depth,
    "node-order": _choice("best", "pack"),
    "gpu-order": _choice("pci", "hwloc"),
    "reserve-cores": _reserve_cores,
    "cores-per-gpu": lambda name, value: values.integer(name, value, 0),
    "log-level": _choice(*LOG_LEVELS),
    "nic-env": _nic_env,
    "visible-devices": _choice("vendor", "cuda"),
    "queues": _queues,
    "pools": _pools,
    "network": network.entries,
}
KEYS = (*_READERS, "topology", "resources", *_JOB_DEFAULTS)


def parse(table: object = None, arguments: Sequence[str] = ()) -> Config:
    """Read the table and the KEY=VALUE options of `flux module load`, which win over it."""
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
    fields = {
        key.replace("-", "_"): read(f"{NAME}.{key}", settings[key])
        for key, read in _READERS.items()
        if key in settings
    }
    host_sets = HostSets()
    fields["topology"] = _topology(f"{NAME}.topology", settings.get("topology", []), host_sets)
    fields["resources"] = (
        *resources.declarations(f"{NAME}.resources", settings.get("resources", []), host_sets),
        *resources.from_swarm(swarm),
    )
    defaults = {key: settings[key] for key in _JOB_DEFAULTS if key in settings}
    config = Config(defaults=options.parse(defaults, f"{NAME}."), **fields)
    resources.check_together(NAME, config.resources, [kind for kind, _ in config.pools])
    return config
