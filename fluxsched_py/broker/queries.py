"""What `flux topo` asks the module about one node or one job."""

from __future__ import annotations

from collections.abc import Callable

from fluxsched_py import values
from fluxsched_py.broker.service import Inquiry
from fluxsched_py.engine import (
    MAX_JOB_ID,
    MAX_PRIORITY,
    Ask,
    Inventory,
    JobspecReader,
    Reason,
    report,
)
from fluxsched_py.values import Json
from rlite import hostlist, idset
from rlite.errors import InputError, quote

DEFAULT_PRIORITY = 16


def ranks_named(inventory: Inventory, targets: object) -> list[int]:
    """The ranks of an idset or a hostlist, as `flux resource drain` takes them."""
    text = values.text("the target", targets)
    if text.lstrip("[")[:1].isdigit() and text not in inventory.ranks_of_host:
        ranks = idset.decode(text)
        if ranks & ~inventory.ranks:
            raise InputError(f"no rank {quote(text)}; there are {idset.encode(inventory.ranks)}")
        return idset.members(ranks)
    found = []
    for host in hostlist.expand(text, max(1024, len(inventory.ranks_of_host))):
        present = [r for r in inventory.ranks_of_host.get(host, ()) if inventory.ranks >> r & 1]
        if not present:
            known = quote(inventory.hostlist)
            raise InputError(f"no host {quote(host)}; there are {known}")
        found += present
    if not found:
        raise InputError(f"{quote(text)} names no host")
    return list(dict.fromkeys(found))


def node(rank: int, drained: list[Json]) -> Inquiry:
    """Ask for one node, and who holds what on it."""
    return Inquiry(report.node_status, (rank,), lambda answer: {**answer, "drained": drained})


def why(request: Json, held_for: Callable[[int], Reason | None]) -> Inquiry:
    """Ask why a job waits, given why the module holds it, if it does."""

    def with_user(found: tuple[int, Json] | None) -> Json:
        if not found:
            return {"queued": False}
        reason = held_for(jobid)
        own = {"reason": reason._asdict()} if reason else {}
        return {"queued": True, "user": found[0], **found[1], **own}

    jobid = values.integer("id", request.get("id"), 0, MAX_JOB_ID)
    return Inquiry(report.why, (jobid,), with_user)


def supposed_job(request: Json) -> tuple[Ask, float, int]:
    """The ask, the duration and the priority of the job in a request for a dry run."""
    ask, duration = JobspecReader().read(request.get("jobspec"))
    if ask.options.reservation and request.get("default_limit"):
        ask = ask._replace(open_ended=True)
    priority = request.get("priority", DEFAULT_PRIORITY)
    return ask, duration, values.integer("priority", priority, 0, MAX_PRIORITY)


def slot_size(request: Json) -> Inquiry:
    """Ask how many cores each slot of a job that is being submitted will get."""
    ask, _ = JobspecReader().read(request.get("jobspec"))
    user = values.integer("userid", request.get("userid"), 0)
    return Inquiry(report.cores_of_a_slot, (ask,), lambda cores: {"cores": cores}, True, user)
