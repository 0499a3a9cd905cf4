"""Questions for `Engine.inquire` and `Engine.answer`, and a job's R. A report changes nothing."""

from fluxsched_py.engine.report import record
from fluxsched_py.engine.report.audit import check
from fluxsched_py.engine.report.explain import dry_run, reach_on_ids, verdict, why
from fluxsched_py.engine.report.network import network_status
from fluxsched_py.engine.report.status import (
    cluster_status,
    devices_by_rank,
    mismatches,
    node_status,
    resource_status,
    totals,
)

__all__ = [
    "check",
    "cluster_status",
    "devices_by_rank",
    "dry_run",
    "mismatches",
    "network_status",
    "node_status",
    "reach_on_ids",
    "record",
    "resource_status",
    "totals",
    "verdict",
    "why",
]
