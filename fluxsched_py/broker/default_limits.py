"""Tell a time limit that Flux filled in from one that the job's user gave.

Only the first kind may be cut to the job's reservation. The jobspec that the scheduler gets does
not show which it has, but the one that the user signed does.
"""

from __future__ import annotations

import base64
import json
from typing import Any

from fluxsched_py.broker import queue_defaults, wire
from fluxsched_py.engine import Ask
from rlite import jobspec
from rlite.errors import InputError


def may_be_default(table: dict[str, Any], ask: Ask, duration: float) -> bool:
    """Whether a job names a reservation and has the default limit of its queue in a config."""
    if not (ask.options.reservation and duration):
        return False
    try:
        return duration == queue_defaults.time_limit(table, ask.queue)
    except InputError:
        return False


def was_filled_in(handle: Any, jobid: int) -> bool:
    """Whether a job was submitted with no limit, and has not been given one by `flux update`."""
    signed, log = wire.lookups(handle, [wire.job_key(jobid, key) for key in (b"J", b"eventlog")])
    try:
        submitted = json.loads(base64.b64decode((signed or b"").split(b".")[1]).rstrip(b"\0"))
        is_updated = b'"attributes.system.duration"' in (log or b"")
        return not (jobspec.duration(submitted) or is_updated)
    except (ValueError, IndexError, RecursionError):
        return False
