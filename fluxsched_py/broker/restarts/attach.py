"""Keep `flux run` attached to a job through all its runs. This runs as the job's user."""

from __future__ import annotations

import signal
import subprocess
import sys
import time

import flux
from flux.job import JobID

from fluxsched_py.broker.restarts import run_record
from fluxsched_py.broker.restarts.run_record import RunRecord

_POLL = 0.2  # seconds; a guest cannot watch a key of the KVS
_SILENT_POLLS = 50


def main(words: list[str]) -> int:
    """Run flux-job with these words, of which the last is a job, and again for each next run.

    Returns the status of the last.
    """
    *command, name = words
    handle, jobid = flux.Flux(), JobID(name)
    while status := _attach([*command, str(int(jobid))]):
        record = _last_word(handle, jobid) if status > 0 else None
        if record and record.refusal:
            _say(f"{jobid.f58} {record.detail}, and is not restarted: {record.refusal}")
        if not (record and record.next):
            break
        _say(
            f"{jobid.f58} {record.detail}; restart {record.number + 1} is {JobID(record.next).f58}"
        )
        jobid = JobID(record.next)
    return status if status >= 0 else 128 - status


def _say(text: str) -> None:
    print(f"flux-run: {text}", file=sys.stderr, flush=True)


def _attach(words: list[str]) -> int:
    """Attach to one run. A key that is pressed by mistake would be input that cannot be resent."""
    stdin = subprocess.DEVNULL if sys.stdin and sys.stdin.isatty() else None
    with subprocess.Popen(["flux-job", *words], stdin=stdin) as child:
        # The terminal sends the child these too, and it cancels or detaches at them.
        for number in (signal.SIGINT, signal.SIGTSTP):
            signal.signal(number, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, lambda *_: child.terminate())
    for number in (signal.SIGINT, signal.SIGTSTP, signal.SIGTERM):
        signal.signal(number, signal.SIG_DFL)
    return child.returncode


def _last_word(handle: flux.Flux, jobid: JobID) -> RunRecord | None:
    """Wait for a run's complete record. It has none if it never started or still runs."""
    polls = 0
    while True:
        request = {"id": jobid, "keys": [run_record.KEY, "eventlog"], "flags": 0}
        try:
            found = handle.rpc("job-info.lookup", request).get()
        except OSError:
            return None
        record = run_record.decode(found[run_record.KEY])
        if record.cause:
            return record
        if '"name":"finish"' not in found["eventlog"] and '"severity":0' not in found["eventlog"]:
            return None
        polls += 1
        if polls == _SILENT_POLLS:
            _say(f"waiting for sched-topo to say whether {jobid.f58} is restarted")
        time.sleep(_POLL)
