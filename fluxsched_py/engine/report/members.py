"""Whose quotas the driver must know."""

from __future__ import annotations

from fluxsched_py.engine.model.member import Member
from fluxsched_py.engine.situation import Situation
from fluxsched_py.steps import Steps


def members(situation: Situation) -> Steps[set[Member]]:
    """The members of all pending and running jobs. There are none while the site has no quotas."""
    found = set(situation.queue.of_member)
    situation.meter.spend(len(found) // 8)
    for job in situation.ledger.jobs.values() if situation.usage else ():
        found.add(Member(job.user, job.terms.bank, job.terms.chosen))
        if situation.meter.spend(1):
            yield
    return found
