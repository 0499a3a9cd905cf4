"""Write into a borrower's R that it has become regular, so that it stays so after a reload."""

from __future__ import annotations

import json
from typing import Any

from flux.future import Future

from fluxsched_py.broker import wire
from fluxsched_py.broker.service import Service
from fluxsched_py.broker.tasks import Tasks, Work, result_of
from fluxsched_py.engine import record

_GATHER = 0.05  # seconds for which promotions gather into one commit
_TRIES = 200  # for a job with no R: it has only just started, or else it has been purged
_BATCH = 64


class Promotions:
    """Rewrites the records. One that an unload overtakes is promoted again by the next module."""

    def __init__(self, handle: Any, service: Service) -> None:
        self._handle, self._service = handle, service
        self._tasks = Tasks(handle, service.handled)
        self._timer = handle.timer_watcher_create(0.0, self._begin)
        self._due: dict[int, int] = {}  # by job: the tries that are left

    def store(self, jobid: int, tries: int = _TRIES) -> None:
        """Make a job's promotion last."""
        if not self._due:
            wire.arm(self._timer, _GATHER)
        self._due[jobid] = tries

    def _begin(self, *_: object) -> None:
        due, self._due = list(self._due.items()), {}
        for first in range(0, len(due), _BATCH):
            work = self._rewrite(dict(due[first : first + _BATCH]))
            self._tasks.start(work).then(self._service.log_failure)

    def _rewrite(self, tries: dict[int, int]) -> Work[None]:
        keys, entries = {jobid: wire.job_key(jobid, b"R") for jobid in tries}, []
        lookups = {jobid: wire.lookup(self._handle, key.decode()) for jobid, key in keys.items()}
        for jobid, lookup in lookups.items():
            yield lookup
            if text := wire.looked_up(lookup):
                stored = json.loads(text)
                stored["scheduling"][record.KEY] = record.promoted(stored["scheduling"][record.KEY])
                entries.append((keys[jobid], wire.dumps(stored)))
            elif tries[jobid]:
                self.store(jobid, tries[jobid] - 1)
        if entries:
            yield from result_of(Future(wire.commit(self._handle, entries)))
