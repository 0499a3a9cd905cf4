"""What `flux topo` asks of the module. Guests see no more of others' jobs than in `flux jobs`."""

from __future__ import annotations

from typing import Any

from fluxsched_py import values
from fluxsched_py.broker.service import Inquiry
from fluxsched_py.engine import MAX_JOB_ID, MAX_PRIORITY, Inventory, JobspecReader, report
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


class Queries:
    """Answers for one caller. `user` is None for the instance owner."""

    def __init__(self, user: int | None, private: bool) -> None:
        self.user, self.private = user, private

    def _is_own(self, user: int) -> bool:
        return self.user is None or user == self.user

    def _screen(self, jobs: list[dict[str, Any]]) -> None:
        for job in jobs:
            if not self._is_own(job["user"]):
                job.pop("held", None)
                if self.private:
                    job.update(dict.fromkeys(job.keys() & {"id", "user", "end"}))

    def _screen_wait(self, answer: dict[str, Any]) -> dict[str, Any]:
        self._screen(answer.get("in_the_way", []))
        if self.private and self.user is not None:
            answer.pop("ahead", None)
            reason = answer.get("reason")
            if isinstance(reason, dict) and reason["job"]:
                reason.update(job=0, detail="an earlier job")
        return answer

    def node(self, rank: int, drained: list[dict[str, Any]]) -> Inquiry:
        """One node, and who holds what on it."""

        def screened(answer: dict[str, Any]) -> dict[str, Any]:
            self._screen(answer["jobs"])
            return {**answer, "drained": drained}

        return Inquiry(report.node_status, (rank,), screened)

    def why(self, request: dict[str, Any]) -> Inquiry:
        """Why a job waits."""

        def screened(found: tuple[int, dict[str, Any]] | None) -> dict[str, Any]:
            if found is None:
                return {"queued": False}
            user, answer = found
            if self._is_own(user):
                return {"queued": True, **self._screen_wait(answer)}
            if self.private:
                return {"queued": False}
            return {"queued": True, "reason": answer["reason"], "estimate": answer["estimate"]}

        jobid = values.integer("id", request.get("id"), 0, MAX_JOB_ID)
        return Inquiry(report.why, (jobid,), screened)

    def explain(self, request: dict[str, Any]) -> Inquiry:
        """A dry run."""
        ask, duration = JobspecReader().read(request.get("jobspec"))
        if ask.options.reservation and request.get("default_limit"):
            ask = ask._replace(open_ended=True)
        priority = request.get("priority", DEFAULT_PRIORITY)
        priority = values.integer("priority", priority, 0, MAX_PRIORITY)
        return Inquiry(report.dry_run, (ask, duration, priority, self.user), self._screen_wait)
