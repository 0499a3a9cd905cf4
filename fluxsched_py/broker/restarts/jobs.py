"""Read what Flux has of a job, from a task."""

from __future__ import annotations

import errno
from typing import Any, NamedTuple

from flux.future import Future

from fluxsched_py.broker import wire
from fluxsched_py.broker.restarts import life
from fluxsched_py.broker.restarts.life import Life
from fluxsched_py.broker.tasks import Work, result_of
from fluxsched_py.values import Json


class Job(NamedTuple):
    """A job as the job manager has it."""

    id: int
    life: Life
    jobspec: Json  # with the site's defaults and every update, which its user has not signed


class Jobs:
    """Requests about jobs. One that Flux refuses raises OSError."""

    def __init__(self, handle: Any, owner: int) -> None:
        self.handle, self.owner = handle, owner

    def call(self, topic: str, request: Json, sender: wire.Sender | None = None) -> Work[Json]:
        """Make a request, as the instance owner or as another sender, and return the answer."""
        future = wire.request(self.handle, topic, wire.dumps(request), sender)
        yield from result_of(future)
        return wire.decode(wire.answer(future))

    def find(self, jobid: int) -> Work[Job | None]:
        """A job, or None if it has been purged. One of an absurd size raises `InputError`."""
        request = {"id": jobid, "attrs": ["eventlog", "jobspec"]}
        try:
            found = yield from self.call("job-manager.getattr", request)
        except OSError as error:
            if error.errno != errno.EINVAL:
                raise
            return None
        return Job(jobid, life.read(found["eventlog"], self.owner), found["jobspec"])

    def read(self, jobid: int, key: str) -> Work[bytes | None]:
        """A key of a job's directory in the KVS, if it exists."""
        lookup = wire.lookup(self.handle, wire.job_key(jobid, key.encode()).decode())
        yield lookup
        return wire.looked_up(lookup)

    def write(self, jobid: int, key: str, text: str) -> Work[None]:
        """Set a key of a job's directory in the KVS."""
        entry = wire.job_key(jobid, key.encode()), text
        yield from result_of(Future(wire.commit(self.handle, [entry])))

    def end(self, jobid: int, kind: str, note: str) -> Work[None]:
        """Raise a fatal exception on a job, unless it is over."""
        request = {"id": jobid, "type": kind, "severity": 0, "note": wire.printable(note)}
        try:
            yield from self.call("job-manager.raise", request)
        except FileNotFoundError:
            return
