"""An instance's advance reservations."""

from __future__ import annotations

from fluxsched_py.cli.instance.live import Instance
from fluxsched_py.values import Json


def listed(instance: Instance, name: str | None = None) -> list[Json]:
    """All reservations or one, by their next start."""
    found, page = [], {"next": ""}
    while page["next"] is not None:
        page = instance.scheduler("reservations", {"after": page["next"], "name": name})
        found += page["reservations"]
    return sorted(found, key=lambda entry: (entry["next_start"], entry["name"]))


def with_window(instance: Instance, answer: Json) -> Json:
    """An answer of the scheduler, with the hosts and times of a reservation that it blames."""
    reason = answer.get("reason")
    if isinstance(reason, dict) and reason["kind"] == "reservation":
        first, *_, last = reason["detail"].split()
        # The name is the subject of the reason, or else its last word.
        name = first if " has " in reason["detail"] else last
        for entry in listed(instance):
            if entry["name"] == name:
                window = {"start": entry["next_start"], "end": entry["next_end"]}
                return {**answer, "window": {"name": name, "hosts": entry["hosts"], **window}}
    return answer
