"""Questions for `Engine.inquire` and `Engine.answer`, and a job's R. A report changes nothing."""

from fluxsched_py.engine.report import answers, booking, record
from fluxsched_py.engine.report.activity import activity
from fluxsched_py.engine.report.calendar import (
    choose_nodes,
    clashes,
    extension_refusal,
    fit_in,
    jobs_inside,
    mended,
    overlapping,
    preemptions,
)
from fluxsched_py.engine.report.explain import dry_run, reach_on_ids, verdict, why
from fluxsched_py.engine.report.holders import drained_holders
from fluxsched_py.engine.report.members import members
from fluxsched_py.engine.report.network import network_status
from fluxsched_py.engine.report.nodes import NodeState, Sums, node_page
from fluxsched_py.engine.report.plan import promises, running_page
from fluxsched_py.engine.report.quotas import quota_refusal, quotas
from fluxsched_py.engine.report.slot_size import cores_of_a_slot
from fluxsched_py.engine.report.status import (
    cluster_status,
    devices_by_rank,
    mismatches,
    node_status,
    resource_status,
    totals,
    twin,
)

__all__ = [
    "NodeState",
    "Sums",
    "activity",
    "answers",
    "booking",
    "choose_nodes",
    "clashes",
    "cluster_status",
    "cores_of_a_slot",
    "devices_by_rank",
    "drained_holders",
    "dry_run",
    "extension_refusal",
    "fit_in",
    "jobs_inside",
    "members",
    "mended",
    "mismatches",
    "network_status",
    "node_page",
    "node_status",
    "overlapping",
    "preemptions",
    "promises",
    "quota_refusal",
    "quotas",
    "reach_on_ids",
    "record",
    "resource_status",
    "running_page",
    "totals",
    "twin",
    "verdict",
    "why",
]
