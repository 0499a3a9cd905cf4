"""What `flux topo` asks of the module. Guests see no more of others' jobs than in `flux jobs`."""

from __future__ import annotations

from typing import Any

from fluxsched_py import values
from fluxsched_py.engine.core import Engine
from fluxsched_py.engine.model.request import JobspecReader
from fluxsched_py.engine.report import explain, status
from fluxsched_py.engine.state.cluster import Cluster
from rlite import hostlist, idset
from rlite.errors import InputError, quote

DEFAULT_PRIORITY = 16


def ranks_named(cluster: Cluster, targets: object) -> list[int]:
    """The ranks of an idset or a hostlist, as `flux resource drain` takes them."""
    text = values.text("the target", targets)
    if text.lstrip("[")[:1].isdigit() and text not in cluster.ranks_of_host:
        ranks = idset.decode(text)
        if ranks & ~cluster.ranks:
            raise InputError(f"no rank {quote(text)}; there are {idset.encode(cluster.ranks)}")
        return idset.members(ranks)
    found = []
    for host in hostlist.expand(text, max(1024, len(cluster.ranks_of_host))):
        present = [r for r in cluster.ranks_of_host.get(host, ()) if cluster.ranks >> r & 1]
        if not present:
            known = quote(hostlist.compress(cluster.ranks_of_host))
            raise InputError(f"no host {quote(host)}; there are {known}")
        found += present
    if not found:
        raise InputError(f"{quote(text)} names no host")
    return list(dict.fromkeys(found))


class Queries:
    """Answers for one caller. `user` is None for the instance owner."""

    def __init__(self, engine: Engine, user: int | None, private: bool, now: float) -> None:
        self.engine, self.user, self.private, self.now = engine, user, private, now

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
        reason = answer.get("reason")
        if self.private and self.user is not None and isinstance(reason, dict) and reason["job"]:
            reason.update(job=0, detail="an earlier job")
        return answer

    def node(self, request: dict[str, Any]) -> dict[str, Any]:
        """One node, and who holds what on it."""
        self.engine.sync()
        rank = ranks_named(self.engine.cluster, request.get("target"))[0]
        answer = status.node_status(self.engine, rank)
        self._screen(answer["jobs"])
        return answer

    def why(self, request: dict[str, Any]) -> dict[str, Any]:
        """Why a job waits."""
        jobid = values.integer("id", request.get("id"), 0, 1 << 64)
        job = self.engine.queue.jobs.get(jobid)
        if job is None or (self.private and not self._is_own(job.user)):
            return {"queued": False}
        answer = explain.why(self.engine, job, self.now)
        if not self._is_own(job.user):
            answer = {key: answer[key] for key in ("reason", "estimate")}
        return {"queued": True, **self._screen_wait(answer)}

    def explain(self, request: dict[str, Any]) -> dict[str, Any]:
        """A dry run."""
        ask, duration = JobspecReader().read(request.get("jobspec"))
        priority = values.integer(
            "priority", request.get("priority", DEFAULT_PRIORITY), 0, (1 << 32) - 1
        )
        return self._screen_wait(explain.dry_run(self.engine, ask, duration, priority, self.now))
