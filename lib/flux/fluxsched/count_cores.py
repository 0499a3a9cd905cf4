"""Write into a jobspec the cores that sched-topo will grant, so that flux-accounting counts them.

A site names this file among the plugins of Flux's frobnicator, after `defaults` and `constraints`.
"""

import contextlib
from typing import Any

import flux
from flux.job.frobnicator import FrobnicatorPlugin


class Frobnicator(FrobnicatorPlugin):  # type: ignore[misc]
    """Raises the cores of each slot. Under another scheduler it changes nothing."""

    def configure(self, args: Any, config: Any) -> None:
        """Connect to the instance."""
        self._handle = flux.Flux()

    def frob(self, jobspec: Any, userid: int, urgency: int, flags: int) -> None:
        """Change one jobspec in place."""
        entries = _cores_in(jobspec.resources)
        if len(entries) == 1 and isinstance(entries[0].get("count"), int):
            request = {"jobspec": jobspec.jobspec, "userid": userid}
            # The scheduler refuses a job that it cannot read later, in its own words.
            with contextlib.suppress(OSError):
                answer = self._handle.rpc("sched.topo-slot-size", request).get()
                entries[0]["count"] = answer["cores"]


def _cores_in(tree: Any, parent: str = "") -> Any:
    """The entries for cores in a resource tree. One that is not directly in a slot is empty."""
    found = []
    for entry in tree:
        if entry["type"] == "core":
            found.append(entry if parent == "slot" else {})
        found += _cores_in(entry.get("with", []), entry["type"])
    return found
