"""Keep the quotas in step with the config, the members and the jobs, between passes."""

from __future__ import annotations

from collections.abc import Callable

from fluxsched_py.engine.decisions import Decision, Promoted
from fluxsched_py.engine.dispatch import Dispatcher
from fluxsched_py.engine.pending.jobs import JobClass
from fluxsched_py.engine.situation import Situation
from fluxsched_py.engine.state.cluster import Change
from fluxsched_py.engine.state.inventory import Inventory
from fluxsched_py.steps import Steps

_STEP_WORK = 12


def take_in(
    situation: Situation, dispatcher: Dispatcher, old: Inventory, change: Change
) -> Steps[None]:
    """Follow a change of the inventory."""
    new, usage, queue = situation.cluster.inventory, situation.usage, situation.queue
    if not (usage or new.config.quotas):
        return
    rules = [(it.config.quotas, it.config.preempt) for it in (old, new)]
    if not usage or rules[0] != rules[1] or change.reinstalled:
        is_switched = bool(usage) != bool(new.config.quotas)
        usage.begin_anew()
        situation.gate.begin_anew()
        yield from _examine_again(situation, list(queue.classes.values()))
        if is_switched:
            yield from _sort_into_classes(situation, dispatcher)
    elif old.members is not new.members:
        situation.meter.spend(len(new.members) // 8)
        for member in {member for member, _ in old.members.items() ^ new.members.items()}:
            if member in old.members:
                situation.rules_changed_at = situation.now
            usage.regroup(member)
            if left := usage.groups.get(old.members.get(member, "")):
                usage.stirred[left.account] = left
            yield from _examine_again(situation, list(queue.of_member.get(member, ())))
    for group in usage.groups.values() if change.gained or change.lost or change.retyped else ():
        usage.stirred.update(dict.fromkeys([group.account, *group.users.values()], group))
        if situation.meter.spend(1 + len(group.users) // 4):
            yield


def _examine_again(situation: Situation, classes: list[JobClass]) -> Steps[None]:
    for job_class in classes:
        if job_class.member:
            situation.queue.wait_for_room(job_class, None)
            situation.gate.open_for(job_class)
            situation.queue.doubt(job_class)
        if situation.meter.spend(3 * _STEP_WORK):
            yield


def _sort_into_classes(situation: Situation, dispatcher: Dispatcher) -> Steps[None]:
    """Give each member's jobs classes of their own, or no longer."""
    for job in list(situation.queue.jobs.values()):
        yield from dispatcher.drop_takeover(job)
        dispatcher.withdraw(job)
        dispatcher.enqueue(job, job.job_class.ask, job.job_class.insists)
        if situation.meter.spend(3 * _STEP_WORK):
            yield


def offer_room(situation: Situation, emit: Callable[[Decision], None]) -> Steps[bool]:
    """Give the room in the accounts to borrowers and to waiting jobs. Returns whether any wakes."""
    gate, now = situation.gate, situation.now
    yield from gate.catch_up(now)
    stirred = gate.take_stirred()
    for jobid in (yield from situation.lending.promote(stirred.values(), now)):
        emit(Promoted(jobid))
    return (yield from gate.offer_room(stirred, now))
