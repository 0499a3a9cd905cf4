"""The drained devices that a waiting job could otherwise use."""

from __future__ import annotations

from fluxsched_py.engine.matching.feasibility import Feasible
from fluxsched_py.engine.model.work import WorkMeter
from fluxsched_py.engine.state.cluster import Cluster
from fluxsched_py.steps import Steps

MAX_NAMED = 8


def drained_for(job: Feasible, cluster: Cluster, meter: WorkMeter) -> Steps[str]:
    """Name the drained devices of use to a job, as in "gpu:1 on n3 and 2 more", or return ""."""
    shape, known = job.request.shape, cluster.inventory
    kinds = {want.type for want in shape.wants}
    if shape.gpus or shape.exclusive:
        kinds.add("gpu")
    named: list[str] = []
    more = 0
    for rank in cluster.degraded & job.eligible_ranks:
        for kind, name in sorted(known.drained[rank]):
            if kind in kinds and len(named) < MAX_NAMED:
                named.append(f"{kind}:{name} on {known.hosts[rank]}")
            else:
                more += kind in kinds
        if meter.spend(2):
            yield
    return ", ".join(named) + (f" and {more} more" if more else "")
