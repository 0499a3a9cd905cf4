"""Submit a job's signed jobspec, J, again for its own user, and make the copy as the job was.

RFC 15 calls that a replay attack unless the user has allowed it, so the leave must be inside J.
The copy is submitted held, and released once it has the settings that J does not carry.
"""

from __future__ import annotations

import base64
import dataclasses
import functools
import hashlib
from typing import Any

from flux.constants import FLUX_ROLE_OWNER, FLUX_ROLE_USER

from fluxsched_py import options
from fluxsched_py.broker import wire
from fluxsched_py.broker.file_work import FileWork
from fluxsched_py.broker.grace.notice import HANDED_ON
from fluxsched_py.broker.restarts.jobs import Job, Jobs
from fluxsched_py.broker.tasks import Work, result_of
from fluxsched_py.steps import Steps
from fluxsched_py.values import Json
from rlite import jobspec
from rlite.errors import InputError

_DURATION = "attributes.system.duration"
# The site's defaults fill these in, and may have changed since the job was first submitted.
_DEFAULTED = {_DURATION, *(f"attributes.system.{key}" for key in ("queue", "bank", "project"))}
_CONSTRAINTS = "attributes.system.constraints"  # an update of the queue brings them along
_LONGEST_INGEST = 120.0  # seconds from sending a job until it has a time of submission
_REMEMBERED = 20_000


class Submissions:
    """Makes copies of jobs. Where one cannot be made, `InputError` or OSError says why."""

    def __init__(self, jobs: Jobs) -> None:
        self._jobs = jobs
        # A search for copies after a crash meets the same jobs again for each job that was lost.
        self._digests: dict[int, bytes] = {}
        self._under_way: list[bytes] = []

    def signed(self, job: Job) -> Work[bytes]:
        """A job's J."""
        text = yield from self._jobs.read(job.id, "J")
        if text is None:
            raise InputError("Flux has purged it")
        return text

    def check(self, job: Job, signed: bytes, number: int, cap: int) -> Work[None]:
        """Refuse the restart with this number, which counts from 1, if it may not or cannot be."""
        system = jobspec.system_attributes(wire.decode(_part(signed, 1).rstrip(b"\0")))
        allowed = options.parse(system.get("topo")).restart or 0
        if not allowed:
            raise InputError("its user did not sign topo.restart")
        if number > allowed:
            raise InputError(f"it has had all the restarts of --topo-restart={allowed}")
        if number > cap:
            raise InputError(f"it has had all the restarts of the site's max-restarts = {cap}")
        if job.life.preemption.endswith(HANDED_ON):
            raise InputError("its whole instance must leave")
        if b'"data":"' in ((yield from self._jobs.read(job.id, "guest.input")) or b""):
            raise InputError("it was sent input, which cannot be sent again; use --input=FILE")
        if self._is_guests(job, signed):
            yield from self._check_age(signed)

    def _is_guests(self, job: Job, signed: bytes) -> bool:
        """Whether a job was submitted without the owner's role, which an unsigned one needs."""
        is_unsigned = b"mechanism\0snone\0" in _part(signed, 0)
        return job.life.user != self._jobs.owner and not is_unsigned

    def _check_age(self, signed: bytes) -> Work[None]:
        """Flux would give nodes to a job whose signature has expired, and only then fail it."""

        def verify(_: FileWork) -> Steps[None]:
            from flux.security import SecurityContext  # a Flux without guests may lack it

            yield
            SecurityContext().sign_unwrap(signed)

        try:
            yield from result_of(FileWork(self._jobs.handle, verify))
        except (OSError, InputError) as error:  # any other trouble may pass before it starts
            if "ttl exceeded" in str(error):
                raise InputError("its signature has expired (max-ttl of flux-security)") from None

    def submit(self, job: Job, signed: bytes) -> Work[int]:
        """Submit a held copy, and return its id."""
        role = FLUX_ROLE_USER if self._is_guests(job, signed) else FLUX_ROLE_OWNER
        request = {"J": signed.decode(), "urgency": 0, "flags": job.life.flags}
        self._under_way.append(signed)
        try:
            answer = yield from self._jobs.call("job-ingest.submit", request, (job.life.user, role))
        finally:
            self._under_way.remove(signed)
        return int(answer["id"])

    def is_under_way(self, signed: bytes) -> bool:
        """Whether a copy with this J has been sent, and its id is not known yet."""
        return signed in self._under_way

    def copies(self, job: Job, signed: bytes, since: float) -> Work[list[int]]:
        """The held copies of a job that were submitted at about some time, in order."""
        times = f">={since:f}", f"<{since + _LONGEST_INGEST:f}"
        terms: list[Json] = [{"userid": [job.life.user]}, *({"t_submit": [it]} for it in times)]
        request = {"max_entries": 0, "attrs": [], "constraint": {"and": terms}}
        listed = yield from self._jobs.call("job-list.list", request)
        wanted, found = hashlib.sha256(signed).digest(), []
        for jobid in sorted(entry["id"] for entry in listed["jobs"]):
            if (yield from self._digest(jobid)) == wanted:
                copy = yield from self._jobs.find(jobid)
                found += [jobid] if copy and copy.life.was_held else []
            yield None
        return found

    def _digest(self, jobid: int) -> Work[bytes]:
        if jobid not in self._digests:
            signed = yield from self._jobs.read(jobid, "J")
            if len(self._digests) >= _REMEMBERED:
                self._digests.clear()
            self._digests[jobid] = hashlib.sha256(signed or b"").digest()
        return self._digests[jobid]

    def release(self, job: Job, jobid: int, limit: float | None) -> Work[None]:
        """Give a copy the job's settings and urgency, unless that was done or it was cancelled.

        A `limit` replaces the job's own, which the scheduler may have updated while it ran.
        """
        if limit is not None:
            attributes = job.jobspec["attributes"]
            system = {**attributes["system"], "duration": limit}
            job = job._replace(
                life=dataclasses.replace(job.life, is_immutable=job.life.was_immutable),
                jobspec={**job.jobspec, "attributes": {**attributes, "system": system}},
            )
        copy = yield from self._jobs.find(jobid)
        if not copy or copy.life.ended or copy.life.was_reprioritized:
            return
        try:
            yield from self._update(job, jobid, _differences(job, copy))
            yield from self._jobs.call(
                "job-manager.urgency", {"id": jobid, "urgency": job.life.urgency}
            )
        except OSError:
            copy = yield from self._jobs.find(jobid)
            if copy and not (copy.life.ended or copy.life.started):
                raise

    def _update(self, job: Job, jobid: int, updates: Json) -> Work[None]:
        """Update a copy with its user's rights, or with the owner's if the job was updated so."""
        is_owners = job.life.is_immutable or job.life.user == self._jobs.owner
        sender = None if is_owners else (job.life.user, FLUX_ROLE_USER)
        # The owner may exceed a limit only with an update of the duration alone.
        limit = {_DURATION: updates.pop(_DURATION)} if is_owners and _DURATION in updates else {}
        for some in filter(None, (updates, limit)):
            yield from self._jobs.call("job-manager.update", {"id": jobid, "updates": some}, sender)


def _part(signed: bytes, index: int) -> bytes:
    """The header or the payload of J."""
    return base64.b64decode(signed.split(b".")[index])


def _differences(job: Job, copy: Job) -> Json:
    """The updates that make a copy like a job."""
    wanted = {key: _value(job.jobspec, key) for key in _DEFAULTED | job.life.updated}
    return {
        key: value
        for key, value in wanted.items()
        if key != _CONSTRAINTS and value not in (None, _value(copy.jobspec, key))
    }


def _value(tree: Any, key: str) -> Any:
    """The value at a dotted key, or None."""
    return functools.reduce(
        lambda at, name: at.get(name) if isinstance(at, dict) else None, key.split("."), tree
    )
