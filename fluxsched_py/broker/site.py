"""The site's policy, from the instance's whole config."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fluxsched_py import config
from fluxsched_py.broker import containment
from fluxsched_py.config import Config


def read(table: dict[str, Any], arguments: Sequence[str]) -> Config:
    """Parse the config and the module's options. Raises `InputError` if either is bad."""
    return config.parse(table.get(config.NAME), arguments)


def in_force(settings: Config, table: dict[str, Any], log: Any) -> Config:
    """The settings as they apply under Flux's own queues and device containment."""
    return containment.applied(settings.with_queues(table.get("queues")), table, log)
