"""What a job's eventlog says of it.

A job's user can raise any exception on it, but cannot pass for the instance owner in one.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from fluxsched_py.broker.restarts.run_record import CANCELLED, COMPLETED, FAILED, TIMEOUT
from fluxsched_py.values import Json

_LOST_HOST = re.compile(r"node failure on (\S+) \(")
_GRACE = re.compile(r": it will be ended in ([0-9]+)s$")
_RESULTS = {"cancel": CANCELLED, "timeout": TIMEOUT}  # by the type of a fatal exception


@dataclass
class Life:
    """The facts of one job. A time is 0 until its event has come."""

    user: int
    flags: int
    urgency: int  # its latest
    submitted: float
    was_held: bool  # it was submitted with urgency 0
    was_reprioritized: bool = False  # its urgency has been set since
    updated: set[str] = field(default_factory=set)  # the jobspec's keys that were changed
    is_immutable: bool = False  # the instance owner updated it beyond the site's limits
    was_immutable: bool = False  # already at its start
    expiration: float | None = None  # the last that an update has given it while it ran
    started: float = 0.0
    ended: float = 0.0
    cleaned: float = 0.0
    result: str = ""  # COMPLETED, FAILED, CANCELLED or TIMEOUT, once it has ended
    exception: str = ""  # the type of the one that ended it, if one did
    status: int = 0  # the wait status of its tasks
    preemption: str = ""  # the note of the owner's preemption, if that is what ended it
    lost_hosts: dict[str, float] = field(default_factory=dict)  # when the owner reported each


def read(events: list[Json], owner: int) -> Life:
    """Go through an eventlog, given the instance owner's user id."""
    first = events[0]["context"]
    urgency, submitted = first["urgency"], events[0]["timestamp"]
    life = Life(first["userid"], first["flags"], urgency, submitted, urgency == 0)
    is_valid, warning, grace_ends = False, "", 0.0
    for event in events:
        name, time, context = event["name"], event["timestamp"], event.get("context", {})
        if name == "validate":
            is_valid = True
        elif name == "jobspec-update" and is_valid:  # plugins make the earlier ones every time
            life.updated.update(context)
        elif name == "set-flags":
            life.is_immutable |= "immutable" in context["flags"]
        elif name == "urgency":
            life.urgency, life.was_reprioritized = context["urgency"], True
        elif name == "alloc":
            life.started, life.was_immutable = time, life.is_immutable
        elif name == "resource-update":
            life.expiration = context.get("expiration", life.expiration)
        elif name == "clean":
            life.cleaned = time
        elif name == "finish":
            life.status = context["status"]
            if not life.ended:
                life.ended, life.result = time, FAILED if life.status else COMPLETED
        elif name == "exception":
            kind, note = context["type"], context.get("note", "")
            if context.get("userid", owner) == owner:
                if lost := _LOST_HOST.match(note):
                    life.lost_hosts[lost[1]] = time
                elif kind == "preempt" and not life.ended:
                    grace = _GRACE.search(note)
                    warning = _GRACE.sub("", note) or "preempted"
                    grace_ends = time + (int(grace[1]) + 1 if grace else 0)
            if context["severity"] == 0 and not life.ended:
                life.ended, life.result, life.exception = time, _RESULTS.get(kind, FAILED), kind
            elif context["severity"] == 0 and kind == "cancel" and life.result == FAILED:
                life.result = CANCELLED  # its user does not want it back
    # A job that was warned and then spared may fail much later by itself.
    if life.result == FAILED and (life.exception == "preempt" or life.ended <= grace_ends):
        life.preemption = warning
    return life
