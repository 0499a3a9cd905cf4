"""Gather the plan from an instance: running jobs, promised starts and reservations."""

from __future__ import annotations

import itertools
import math
import time
from collections.abc import Collection

from fluxsched_py.cli.instance import census, reservations
from fluxsched_py.cli.instance.census import Census
from fluxsched_py.cli.instance.live import Instance
from fluxsched_py.engine import AdvanceReservation, booking
from fluxsched_py.values import Json
from rlite import idset

_MOST_NAMED = 500  # jobs whose names are looked up, the promised and the largest first


def read(instance: Instance, nodes: Census, only: set[int] | None, span: float) -> Json:
    """The plan, as `flux topo plan --json` prints it.

    With `only`, it has just what touches those ranks.
    """
    now = time.time()
    plan: Json = {"start": now, "end": now + span}
    for name, method in (("running", "running"), ("promised", "promises")):
        pages = list(census.pages(instance, method))
        # A job that moved between two pages comes twice.
        plan[name] = list({job["id"]: job for page in pages for job in page["jobs"]}.values())
        plan["only_own"] = pages[0]["only_own"]
    plan["over_quota"] = sum(it["over_quota"] for it in instance.scheduler("quotas")["quotas"])
    listed = reservations.listed(instance)
    plan["reservations"] = [_reservation(entry, now, plan["end"]) for entry in listed]
    calendar = [booking.read(entry, 0) for entry in listed]
    windows = {entry["name"] for entry in listed if entry["maintenance"]}
    for job in plan["promised"]:
        job["end"] = end_by_calendar(job, calendar, windows)
    plan["reservations"] = [it for it in plan["reservations"] if it["periods"]]
    for name in ("running", "promised", "reservations"):
        placed = [(it, ranks_of(it, nodes)) for it in plan[name]]
        plan[name] = [
            {**it, "nodes": len(ranks) or None, "hosts": nodes.hostlist(ranks) or None}
            for it, ranks in placed
            if only is None or not only.isdisjoint(ranks)
        ]
    started = {job["id"] for job in plan["running"] if job["nodes"]}
    plan["running"] = [job for job in plan["running"] if job["id"] in started]
    plan["promised"] = [job for job in plan["promised"] if job["id"] not in started]
    plan["running"].sort(key=lambda job: (-job["nodes"], -_cores(job), job["id"]))
    plan["promised"].sort(key=lambda job: job["start"] or math.inf)
    _look_up_names(instance, [*plan["promised"], *plan["running"]])
    return plan


def _reservation(entry: Json, now: float, end: float) -> Json:
    periods = itertools.takewhile(lambda it: it.start < end, booking.read(entry, 0).periods(now))
    return {
        **{
            key: entry[key] for key in ("name", "maintenance", "users", "groups", "banks", "repeat")
        },
        "periods": [{"start": period.start, "end": period.end} for period in periods],
        "parts": [{"ranks": entry["ranks"]}],
    }


def end_by_calendar(
    job: Json, calendar: list[AdvanceReservation], windows: Collection[str]
) -> float | None:
    """When a promised job will end.

    That is at its limit, with its own reservation, or at one that it runs into. A standby job may
    stay on reserved nodes, but not in the `windows` for maintenance.
    """
    end, ranks = job["end"] or math.inf, 0
    for part in job["parts"] or ():
        ranks |= idset.decode(part["ranks"])
    for it in calendar if job["start"] else ():
        period = it.period_at(job["start"])
        if period is None:
            continue
        if period.start <= job["start"]:
            end = min(end, period.end) if it.name == job["reservation"] else end
        elif it.ranks & ranks and (it.name in windows or (it.preempts and not job["standby"])):
            end = min(end, period.start)
    return end if end < math.inf else None


def ranks_of(entry: Json, nodes: Census) -> list[int]:
    """The ranks of a job or a reservation that the instance still has."""
    ranks = (rank for part in entry["parts"] or () for rank in census.ranks_in(part["ranks"]))
    return sorted(rank for rank in ranks if rank in nodes.hosts)


def _cores(job: Json) -> int:
    return sum(part["cores"] for part in job["parts"])


def _look_up_names(instance: Instance, jobs: list[Json]) -> None:
    asked = [{"id": job["id"], "attrs": ["name"]} for job in jobs[:_MOST_NAMED]]
    for job, outcome in itertools.zip_longest(jobs, instance.calls("job-list.list-id", asked)):
        job["name"] = outcome.answer["job"].get("name") if outcome and outcome.answer else None
