"""Hand a notice on to the script and the jobs of a nested instance, and keep its brokers up.

It runs on the instance's rank 0, as the job's user, from when the job gets its first notice.
"""

from __future__ import annotations

import contextlib
import os
import time
import uuid
from typing import Any

import flux
import flux.constants
import flux.kvs

from fluxsched_py.broker.grace import notice as notices
from fluxsched_py.broker.grace import processes
from fluxsched_py.broker.grace.notice import Notice

_LOOK_EVERY = 0.2  # seconds


def main() -> None:
    """Follow the enclosing job's notices for as long as the instance runs."""
    inner = flux.Flux()
    outer, namespace = (
        flux.Flux(inner.attr_get("parent-uri")),
        inner.attr_get("parent-kvs-namespace"),
    )
    changes = flux.kvs.kvs_watch_async(outer, notices.KEY, namespace)
    warned: set[int] = set()
    while stored := changes.get():
        notice = Notice(**stored)
        if notice.withdrawn:
            for jobid in warned:
                notices.withdraw(inner, jobid, notice)
            inner.reactor_run()
        else:
            warned = _running_jobs(inner)
            _hand_on(inner, notice, warned)


def _hand_on(handle: Any, notice: Notice, jobs: set[int]) -> None:
    """The script is signalled first, so that it does not take a job's end for its cue to go on."""
    key = _hold_brokers(handle, notice.ends_at)
    children = handle.rpc("rexec.list").get()["procs"]
    others = {child["pid"] for child in children if child.get("label") != "rc2"}
    pids = processes.of_script(int(handle.attr_get("broker.pid")), others)
    for pid in pids:
        with contextlib.suppress(OSError):
            os.kill(pid, notice.signal)
    for jobid in jobs:
        notices.serve(handle, jobid, notice)
    handle.reactor_run()
    while time.time() < notice.ends_at and (
        any(map(processes.find, pids)) or jobs & _running_jobs(handle)
    ):
        time.sleep(_LOOK_EVERY)
    flux.kvs.put(handle, key, True)
    flux.kvs.commit(handle)


def _hold_brokers(handle: Any, until: float) -> str:
    """Once its script has ended, have the instance wait for a key before it cancels its jobs."""
    key, seconds = f"sched-topo.grace-over.{uuid.uuid4().hex}", max(0.0, until - time.time()) + 1
    commands = [
        f"timeout {seconds:.0f} flux kvs get --waitcreate {key} >/dev/null || true",
        "flux queue stop --quiet --all --nocheckpoint",  # the last to be pushed runs first
    ]
    handle.rpc("runat.push", {"name": "cleanup", "commands": commands}).get()
    return key


def _running_jobs(handle: Any) -> set[int]:
    states = flux.constants.FLUX_JOB_STATE_RUN | flux.constants.FLUX_JOB_STATE_CLEANUP
    request = {"max_entries": 0, "attrs": [], "constraint": {"states": [states]}}
    return {job["id"] for job in handle.rpc("job-list.list", request).get()["jobs"]}
