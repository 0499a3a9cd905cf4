"""The record that each run of a restartable job has in its directory of the KVS.

Only the instance owner can write there, only the job's user can read it beside the owner, and
Flux purges it with the job. It is written when a run starts or is submitted again, and once more
when it is known what follows the run.
"""

from __future__ import annotations

import json
from typing import NamedTuple

from rlite.errors import InputError

KEY = "topo-restart"
VERSION = 1
# An `afterok` on a restartable job is submitted as an `afterany`, with "afterok" under this key.
MARK = "topo"

# Why a run ended. A job may come back after the first four. A job is cut by a limit that
# `topo.min-time` allowed to be less than it asked for.
NODE_LOST, DRAINED, PREEMPTED, CUT = "node-lost", "drained", "preempted", "cut"
COMPLETED, FAILED, CANCELLED, TIMEOUT = "completed", "failed", "cancelled", "timeout"


class RunRecord(NamedTuple):
    """One run. It is stored as a JSON object with these keys and a version."""

    first: int  # the id of the job's first run
    number: int = 0  # of restarts before this run
    previous: int | None = None
    cause: str = ""  # why it ended; empty until it is known what follows it
    detail: str = ""  # the cause in words, such as "lost node12"
    ranks: str = ""  # an idset of the nodes that were lost or drained
    next: int | None = None
    refusal: str = ""  # why there is no next run, though the cause allows one


def encode(record: RunRecord) -> str:
    """The text to store."""
    return json.dumps({"version": VERSION, **record._asdict()})


def decode(text: str | bytes) -> RunRecord:
    """Read a stored record, or raise `InputError`."""
    try:
        fields = json.loads(text)
        version = fields["version"]
        if version == VERSION:
            return RunRecord(*(fields[name] for name in RunRecord._fields))
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"a job's {KEY} in the KVS is damaged: {error!r}") from None
    raise InputError(f"a job's {KEY} in the KVS is of another release (version {version})")
