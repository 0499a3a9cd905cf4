"""The answers to `sched.alloc` (RFC 27). R is committed to the KVS, in batches, before success."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from flux.future import Future
from flux.job import JobID

from fluxsched_py.broker import wire
from fluxsched_py.broker.nesting import Parent
from fluxsched_py.broker.restarts import run_record
from fluxsched_py.broker.restarts.run_record import RunRecord
from fluxsched_py.engine import Annotate, Cancelled, Deny, Start, record
from rlite import idset, rset

_SUCCESS, _ANNOTATE, _DENY, _CANCEL = range(4)
_BATCH = 256  # jobs; answering a larger commit would pause the reactor for too long
_MAX_COMMITS = 16
_QUIET = 0.02  # seconds without a new grant after which a small batch stops growing
# Fluxion takes a `scheduling` key for its own graph unless this writer tells it to use R_lite.
_NO_GRAPH = {"writer": "fluxion:jgf_shorthand"}


class _Grant(NamedTuple):
    job: int
    request: Any
    stored: dict[bytes, str]  # by key in the job's directory; R is one
    answer: str


Batch = list[_Grant]


class Allocations:
    """Carries out decisions on jobs. The ticket of each is the envelope of its request."""

    def __init__(
        self,
        handle: Any,
        scheduling: dict[str, Any],
        parent: Parent | None,
        committed: Callable[[Any, Batch], None],
    ) -> None:
        self.handle, self._committed = handle, committed
        self.private = False  # users may not learn of each other's jobs
        self._annotated: set[int] = set()
        self._batch: Batch = []
        self._commits = 0  # under way
        self.due = math.inf  # when the batch is to be committed, however small
        inherited = _passed_on(scheduling)
        self._trees = _trees(inherited, parent)
        if self._trees:
            del inherited["children"]
        self._inherited = wire.dumps(inherited)[1:-1]

    @property
    def busy(self) -> bool:
        """Whether a commit is under way."""
        return self._commits > 0

    @property
    def full(self) -> bool:
        """Whether the KVS is so far behind that more matching would not help."""
        return self._commits >= _MAX_COMMITS

    def _close(self, jobid: int, request: Any, answer: str) -> None:
        self._annotated.discard(jobid)
        wire.respond(self.handle, request, answer)

    def deny(self, denial: Deny) -> None:
        """Refuse a job."""
        answer = {"id": denial.job, "type": _DENY, "note": wire.printable(denial.reason)}
        self._close(denial.job, denial.ticket, wire.dumps(answer))

    def cancel(self, cancelled: Cancelled) -> None:
        """Confirm that a request was withdrawn."""
        self._close(cancelled.job, cancelled.ticket, f'{{"id":{cancelled.job},"type":{_CANCEL}}}')

    def annotate(self, note: Annotate) -> None:
        """Tell the job manager why a job waits."""
        other = (
            "an earlier job" if self.private or not note.reason.job else JobID(note.reason.job).f58
        )
        text = wire.printable(note.reason.text(other))
        sched = {"reason_pending": text, "t_estimate": note.estimate}
        self._annotated.add(note.job)
        answer = {"id": note.job, "type": _ANNOTATE, "annotations": {"sched": sched}}
        wire.respond(self.handle, note.ticket, wire.dumps(answer))

    def grant(self, start: Start, run: RunRecord | None = None) -> None:
        """Add a job's R to the next commit, and the record of its run if it is restartable."""
        execution, ours = start.encoded
        stored = {}
        if run:
            ours = {**ours, "restart": {"number": run.number, "first": str(run.first)}}
            stored[run_record.KEY.encode()] = run_record.encode(run)
        sched: dict[str, Any] = {"resource_summary": rset.summary(execution["R_lite"])}
        if start.job in self._annotated:
            sched.update(reason_pending=None, t_estimate=None)
        if start.backfilled_past is not None and not self.private:
            sched["backfill"] = start.backfilled_past
        core = f'{{"version":1,"execution":{wire.dumps(execution)}'
        keys = [self._inherited, self._own_trees(execution), f'"{record.KEY}":{wire.dumps(ours)}']
        stored[b"R"] = f'{core},"scheduling":{{{",".join(filter(None, keys))}}}}}'
        head = f'"id":{start.job},"type":{_SUCCESS}'
        answer = f'{{{head},"R":{core}}},"annotations":{{"sched":{wire.dumps(sched)}}}}}'
        self._batch.append(_Grant(start.job, start.ticket, stored, answer))
        self.due = start.time + _QUIET

    def _own_trees(self, execution: dict[str, Any]) -> str:
        """The `children` key of a job's R. RFC 49 wants the trees cut to the job's ranks."""
        if not self._trees:
            return ""
        ranks = idset.decode(",".join(entry["rank"] for entry in execution["R_lite"]))
        trees = [
            {**tree, "ranks": idset.encode(mine)}
            for members, tree in self._trees
            if (mine := ranks & members)
        ]
        return f'"children":{wire.dumps(trees)}'

    def flush(self, now: float) -> None:
        """Commit the batch. While another commit is under way, a small batch is left to grow."""
        if len(self._batch) >= (_BATCH if self._commits and now < self.due else 1):
            batch, self._batch, self.due = self._batch, [], math.inf
            self._commits += 1
            entries = [
                (wire.job_key(grant.job, key), text)
                for grant in batch
                for key, text in grant.stored.items()
            ]
            Future(wire.commit(self.handle, entries)).then(self._committed, batch)

    def confirm(self, batch: Batch) -> None:
        """Answer the jobs whose R has been committed."""
        self._commits -= 1
        for grant in batch:
            self._close(grant.job, grant.request, grant.answer)


def _passed_on(scheduling: dict[str, Any]) -> dict[str, Any]:
    """What every job gets of the instance's `scheduling`.

    Fluxion's graph is left out, since it describes all nodes.
    """
    kept = {key: value for key, value in scheduling.items() if key not in (record.KEY, "graph")}
    if str(kept.get("writer", "fluxion")).partition(":")[0] == "fluxion":
        kept.update(_NO_GRAPH)
    return kept


def _trees(scheduling: dict[str, Any], parent: Parent | None) -> list[tuple[int, dict[str, Any]]]:
    """Each RFC 49 tree with its ranks. A nested instance gets them by its parent's ranks."""
    try:
        trees = [(idset.decode(tree["ranks"]), tree) for tree in scheduling["children"]]
    except (KeyError, TypeError, ValueError):
        return []
    return [(parent.renumber(ranks) if parent else ranks, tree) for ranks, tree in trees]
