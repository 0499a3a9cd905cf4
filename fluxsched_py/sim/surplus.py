"""Take from a job that has just started what it asked for only to be alike on all its nodes."""

from __future__ import annotations

from fluxsched_py.engine import Engine, Start, report
from fluxsched_py.sim.workload import Surplus
from rlite import idset


def take_back(engine: Engine, start: Start, surplus: Surplus) -> Surplus:
    """Take the surplus from a job that has just started, and return what was taken.

    Its last nodes give up the most, and whole nodes give up nothing.
    """
    if any(holding.grant.exclusive for holding in start.placement.holdings):
        return Surplus()
    job, left, nodes = (
        engine.answer(start.time, report.twin, start.job),
        surplus,
        start.placement.nnodes,
    )
    holdings, job.holdings = job.holdings, []
    for holding in holdings:
        for position in idset.members(holding.positions):
            grant, cores, gpus = holding.grant, left.cores // nodes, left.gpus // nodes
            grant = grant._replace(
                cores=idset.lowest(grant.cores, idset.count(grant.cores) - cores),
                gpus=idset.lowest(grant.gpus, idset.count(grant.gpus) - gpus),
            )
            part, before = holding._replace(positions=1 << position, grant=grant), job.holdings[-1:]
            if before and (before[0].block, before[0].grant) == (part.block, grant):
                part = part._replace(positions=job.holdings.pop().positions | part.positions)
            job.holdings.append(part)
            left, nodes = Surplus(left.cores - cores, left.gpus - gpus), nodes - 1
    engine.free(start.job)
    engine.recover(job)
    return surplus
