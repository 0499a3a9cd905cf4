"""Hand a notice on to the script and the jobs of a nested instance, and keep its brokers up.

This runs on the instance's rank 0, as the job's user, from when the job gets its first notice.
"""

from __future__ import annotations

import contextlib
import os
import time
import uuid

import flux
import flux.constants
import flux.kvs

from fluxsched_py.broker.grace import processes
from fluxsched_py.broker.grace.courier import SETTLE, Courier
from fluxsched_py.broker.grace.notice import KEY, Notice

_LOOK_EVERY = 0.2  # seconds
_BOOTING = ("init", "quorum")  # the broker's states between the relay's start and the script's


class Relay:
    """Looks at the enclosing job's notice at intervals, and passes each change on."""

    def __init__(self) -> None:
        self._handle = flux.Flux()
        self._outer = flux.Flux(self._handle.attr_get("parent-uri"))
        self._courier = Courier(self._handle)
        self._handed_on: Notice | None = None
        self._pids: list[int] = []  # the script's processes that were signalled, and still run
        self._jobs: set[int] = set()  # the jobs that were served, and still run
        self._holds: list[str] = []  # the KVS keys that the instance waits for before it ends

    def run(self) -> None:
        """Follow the notices for as long as the instance runs."""
        namespace = self._handle.attr_get("parent-kvs-namespace")
        changes = flux.kvs.kvs_watch_async(self._outer, KEY, namespace)
        while changes.get():
            while self._step(Notice(**flux.kvs.get(self._outer, KEY, namespace)).handed_on()):
                self._pause()
            self._release_brokers()
            while self._courier.is_amending:
                self._pause()

    def _step(self, notice: Notice) -> bool:
        """Act on the notice as it now stands. Returns whether there is more to wait for."""
        last, in_grace = self._handed_on, time.time() < notice.ends_at
        if last and (notice.withdrawn or (notice.ends_at == last.ends_at and not last.withdrawn)):
            for jobid in self._jobs if notice != last else ():
                self._courier.amend(jobid, notice)
            self._handed_on = notice
        elif notice.withdrawn or not in_grace:
            return False
        elif not self._hand_on(notice):
            return True
        self._pids = [pid for pid in self._pids if processes.find(pid)]
        self._jobs &= self._running_jobs()
        return in_grace and bool(self._pids or self._jobs)

    def _hand_on(self, notice: Notice) -> bool:
        """Signal the script and the jobs. Returns False if none of them has got going yet."""
        handle = self._handle
        state = handle.rpc("state-machine.get").get()
        settle = min(SETTLE, notice.ends_at - time.time() - SETTLE)
        if state["state"] in _BOOTING or (state["state"] == "run" and state["duration"] < settle):
            return False
        children = handle.rpc("rexec.list").get()["procs"]
        others = {child["pid"] for child in children if child.get("label") != "rc2"}
        self._pids = processes.of_script(int(handle.attr_get("broker.pid")), others)
        self._jobs = self._running_jobs()
        if not (self._pids or self._jobs):
            return False
        self._hold_brokers(notice.ends_at)
        # The script goes first, so that it does not take a job's end for its cue to go on.
        for pid in self._pids:
            with contextlib.suppress(OSError):
                os.kill(pid, notice.signal)
        for jobid in self._jobs:
            self._courier.serve(jobid, notice)
        self._handed_on = notice
        return True

    def _hold_brokers(self, until: float) -> None:
        """Have the instance, once its script ends, wait for a key before it cancels its jobs."""
        key, seconds = f"sched-topo.grace-over.{uuid.uuid4().hex}", max(0.0, until - time.time())
        commands = [
            f"timeout {seconds + 1:.0f} flux kvs get --waitcreate {key} >/dev/null || true",
            "flux queue stop --quiet --all --nocheckpoint",  # the last to be pushed runs first
        ]
        self._handle.rpc("runat.push", {"name": "cleanup", "commands": commands}).get()
        self._holds.append(key)

    def _release_brokers(self) -> None:
        while self._holds:
            flux.kvs.put(self._handle, self._holds.pop(), True)
            flux.kvs.commit(self._handle)

    def _pause(self) -> None:
        """Let some time pass, in which the courier does its work."""
        handle = self._handle
        with handle.timer_watcher_create(_LOOK_EVERY, lambda *_: handle.reactor_stop()):
            handle.reactor_run()

    def _running_jobs(self) -> set[int]:
        states = flux.constants.FLUX_JOB_STATE_RUN | flux.constants.FLUX_JOB_STATE_CLEANUP
        request = {"max_entries": 0, "attrs": [], "constraint": {"states": [states]}}
        return {job["id"] for job in self._handle.rpc("job-list.list", request).get()["jobs"]}


def main() -> None:
    """Run the relay of the instance that FLUX_URI names."""
    Relay().run()
