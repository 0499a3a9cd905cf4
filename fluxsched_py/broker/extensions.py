"""Have Flux give a running job the longer limit that the engine has found time for."""

from __future__ import annotations

import math
from typing import Any

from flux.job import JobID

from fluxsched_py.broker import wire
from fluxsched_py.broker.restarts.jobs import Jobs
from fluxsched_py.broker.service import Service
from fluxsched_py.broker.tasks import Tasks, Work
from fluxsched_py.engine import Engine, Extend
from rlite.errors import InputError

_LOOK_AGAIN = 0.2  # seconds


class Extensions:
    """Updates jobs' durations as the instance owner, so `--signal` and `timeleft` follow them.

    One that an unload overtakes is made again by the next module, which reads Flux's limit.
    """

    def __init__(self, handle: Any, engine: Engine, service: Service, log: Any) -> None:
        self._engine, self._service, self._log = engine, service, log
        self._jobs = Jobs(handle, int(handle.attr_get("security.owner")))
        self._tasks = Tasks(handle, service.handled)
        self._timer = handle.timer_watcher_create(0.0, self._look_again)
        self._due: dict[int, Extend] = {}  # by job; `before` is the limit that Flux has
        self._early: list[int] = []  # those of them that Flux has not yet started
        self._under_way: Extend | None = None

    def carry_out(self, longer: Extend) -> None:
        """Note a longer limit, in place of any that the job has yet to get."""
        if earlier := self._due.get(longer.job):
            longer = longer._replace(before=earlier.before)
        else:
            self._start(longer.job)
        self._due[longer.job] = longer

    def is_ours(self, jobid: int, expiration: float) -> bool:
        """Whether the job manager is asking leave for the update that is under way."""
        ours = self._under_way
        return bool(
            ours and ours.job == jobid and math.isclose(ours.expiration, expiration, rel_tol=1e-12)
        )

    def _start(self, jobid: int) -> None:
        self._tasks.start(self._update(jobid)).then(self._service.log_failure)

    def _look_again(self, *_: object) -> None:
        early, self._early = self._early, []
        for jobid in early:
            self._start(jobid)

    def _update(self, jobid: int) -> Work[None]:
        try:
            job = yield from self._jobs.find(jobid)
        except (OSError, InputError) as error:
            self._give_up(self._due.pop(jobid), str(error))
            return
        if job and not (job.life.started or job.life.ended):  # an update would queue it again
            self._early.append(jobid)
            wire.arm(self._timer, _LOOK_AGAIN)
            return
        longer = self._due.pop(jobid)
        if job is None or job.life.ended:
            return
        self._under_way = longer
        updates = {
            "attributes.system.duration": longer.expiration and longer.expiration - longer.started
        }
        try:
            yield from self._jobs.call("job-manager.update", {"id": jobid, "updates": updates})
        except OSError as error:
            self._give_up(longer, error.strerror or str(error))
        finally:
            self._under_way = None

    def _give_up(self, longer: Extend, reason: str) -> None:
        self._log.notice(wire.printable(f"{JobID(longer.job).f58} is not extended: {reason}"))
        self._engine.set_expiration(longer.job, longer.before)
