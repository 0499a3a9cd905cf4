"""Flux's device containment, under which a job can open only the GPUs that are in its R."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from fluxsched_py.config import Config


def is_on(table: dict[str, Any]) -> bool:
    """Whether an instance's config asks for containment, and names no service that lacks it."""
    execution = table.get("exec", {})
    asked = bool(execution.get("sdexec-constrain-resources"))
    return asked and execution.get("service", "sdexec") == "sdexec"


def applied(config: Config, table: dict[str, Any], log: Any) -> Config:
    """Adapt the settings to containment if it is on: Flux then counts GPUs in hwloc's order."""
    if not is_on(table):
        return config
    if "service" not in table["exec"]:
        log.warning(
            "exec.sdexec-constrain-resources is set, so each job's GPUs are numbered from 0; "
            'they are the wrong ones unless exec.service is "sdexec"'
        )
    return replace(config, contained=True, gpu_order="hwloc")
