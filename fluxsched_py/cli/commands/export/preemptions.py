"""What a job's eventlog says of its preemption.

The warning is an exception of type `preempt` that is not fatal, and the end is a fatal one. Older
histories have only the warning for a job that left by itself. A job that was warned and then
spared has only the warning too, but runs on past the grace.
"""

from __future__ import annotations

from fluxsched_py.values import Json

_LAG = 1.0  # seconds by which an event may follow the scheduler's decision


def recorded(events: list[Json], grace: float) -> Json:
    """The keys for the job's `recorded`; none if it was not preempted."""
    warning = ending = None
    for event in events:
        is_exception = event["name"] == "exception"
        if event["name"] == "finish" or (is_exception and not event["context"]["severity"]):
            ending = event
            break
        if is_exception and event["context"]["type"] == "preempt":
            warning = event
    if ending is None:
        return {}
    exceptions = [event["context"] for event in events if event["name"] == "exception"]
    cause = next((it for it in exceptions if not it["severity"]), None)
    took = ending["timestamp"] - warning["timestamp"] if warning else None
    if cause is None and warning and took is not None and took <= grace + _LAG:
        cause = warning["context"]
    if cause is None or cause["type"] != "preempt":
        return {}
    found: Json = {"preempted": True}
    notes = [it.get("note", "") for it in (cause, warning["context"] if warning else {})]
    if any(note.startswith("preempted for reservation") for note in notes):
        found["for-reservation"] = True
    if took is not None and took < grace - min(_LAG, grace / 10):
        found["left-after"] = round(took, 4)
    return found
