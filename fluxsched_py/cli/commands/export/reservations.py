"""An instance's advance reservations, as the entries of a workload."""

from __future__ import annotations

from collections import Counter

from fluxsched_py.cli.instance.live import Instance
from fluxsched_py.cli.instance.reservations import listed
from fluxsched_py.cli.text.output import group_name, user_name
from fluxsched_py.sim.workload import NO_RESERVATION
from fluxsched_py.values import Json

_ROUNDING = 0.001  # seconds


def saved(instance: Instance, began: float) -> list[Json]:
    """An entry for each reservation that is not over, with times that count from `began`.

    The scheduler forgets those that are over.
    """
    found = []
    for entry in listed(instance):
        # In private mode, a guest is not told who else may enter.
        is_told = entry["maintenance"] or entry["groups"] or entry["banks"]
        users = entry["users"] or ([] if is_told else [None])
        changes = [[when - began, shift] for when, shift in entry["clock_changes"]]
        groups = [group_name(gid) for gid in entry["groups"]]
        optional = {
            "groups": groups,
            "banks": entry["banks"],
            "repeat": entry["repeat"],
            "clock_changes": changes,
        }
        found.append(
            {
                "name": entry["name"],
                "made": max(0, entry["made"] - began),
                "start": entry["start"] - began,
                "duration": entry["duration"],
                "hosts": entry["ranks"],
                "users": [user_name(user) for user in users],
                "overlap": entry["overlap"],
                **{key: value for key, value in optional.items() if value},
            }
        )
    return [entry for entry in found if entry["hosts"]]


def match_up(reservations: list[Json], jobs: list[Json], flaws: Counter[str]) -> None:
    """Take jobs out of reservations that are gone, even if a later one has the name.

    One that was changed since a job named it must be known from that job's submission on.
    """
    by_name = {entry["name"]: entry for entry in reservations}
    for job in jobs:
        if "reservation" in job.get("topo", {}):
            entry = by_name.get(str(job["topo"]["reservation"]))
            if entry and entry["start"] <= job["submit"] + job["recorded"]["wait"] + _ROUNDING:
                entry["made"] = min(entry["made"], job["submit"])
            else:
                del job["topo"]["reservation"]
                flaws[NO_RESERVATION] += 1
