"""Measure one scheduler from inside a Flux instance: `flux python driver.py PLAN RESULT`."""

import functools
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import flux
import flux.job
import flux.kvs
from flux.hostlist import Hostlist

_LONGEST_WAIT = 900.0


def _module(action: str, *words: str) -> None:
    subprocess.run(["flux", "module", action, *words], check=True)


def _resident_mib(pid: int) -> float:
    return (
        int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 2**20
    )


class Driver:
    """The jobs hold their resources without running anything."""

    def __init__(self, plan: dict[str, Any]) -> None:
        self.handle, self.plan = flux.Flux(), plan
        self.names = [words[0] for words in plan["modules"]]
        self.broker = int(self.handle.attr_get("broker.pid"))

    def submit(self, shapes: list[dict[str, int]], standby: bool = False) -> list[int]:
        """Submit jobs, and return when the last is in the queue."""
        ids: list[int] = []
        for first in range(0, len(shapes), 250):
            futures = []
            for shape in shapes[first : first + 250]:
                spec = flux.job.JobspecV1.from_command(["true"], **shape)
                spec.environment, spec.duration = {}, 86400
                spec.setattr("system.exec.test.run_duration", "86000s")
                if standby:
                    spec.setattr("system.preemptible-after", 0)
                futures.append(flux.job.submit_async(self.handle, spec))
            ids += [future.get_id() for future in futures]
        flux.job.event_wait(self.handle, ids[-1], "priority")
        return ids

    def one(self, event: str, **shape: int) -> float:
        """Seconds from the submission of one job to an event of it. It is then cancelled."""
        began = time.monotonic()
        [jobid] = self.submit([shape])
        flux.job.event_wait(self.handle, jobid, event)
        seconds = time.monotonic() - began
        flux.job.cancel(self.handle, jobid)
        flux.job.event_wait(self.handle, jobid, "clean", raiseJobException=False)
        return seconds

    def load(self) -> float:
        """Seconds from loading the scheduler to its first allocation."""
        began = time.monotonic()
        for words in self.plan["modules"]:
            _module("load", *words)
        return time.monotonic() - began + self.one("alloc", num_tasks=1)

    def cpu(self) -> float:
        """CPU seconds of the scheduler's own threads."""
        usages = [self.handle.rpc(f"{n}.rusage", {"who": "thread"}).get() for n in self.names]
        return float(sum(usage["utime"] + usage["stime"] for usage in usages))

    def memory(self) -> float:
        """MiB of the broker and of the scheduler's process, if it has one of its own."""
        threads = Path(f"/proc/{self.broker}/task").iterdir()
        children = [pid for thread in threads for pid in (thread / "children").read_text().split()]
        own = [pid for pid in children if self.names[0] in Path(f"/proc/{pid}/cmdline").read_text()]
        return sum(map(_resident_mib, [self.broker, *map(int, own)]))

    def holding(self) -> int:
        """How many jobs have resources."""
        return int(self.handle.rpc("job-manager.alloc-query").get()["running"])

    def release(self, shapes: list[dict[str, int]], patience: float) -> tuple[int, float, float]:
        """Queue jobs and let them all go: how many started, in what time, with how much CPU."""

        def switch(start: bool) -> None:
            request = {"start": start, "all": True, "nocheckpoint": True}
            self.handle.rpc("job-manager.queue-start", request).get()

        switch(False)
        last = self.submit(shapes)[-1]
        time.sleep(1)
        before, cpu, began = self.holding(), self.cpu(), time.monotonic()
        switch(True)
        _until(lambda: self.holding() - before == len(shapes), patience)
        result = self.holding() - before, time.monotonic() - began, self.cpu() - cpu
        if result[0] == len(shapes):
            # The next measurement must not pay for the broker's backlog.
            flux.job.event_wait(self.handle, last, "start")
        return result

    def pause(self) -> float:
        """The longest pause of sched-topo's reactor so far, in ms."""
        if self.names != ["sched-topo"]:
            return 0.0
        return float(self.handle.rpc("sched-topo.stats-get").get()["longest_pause_ms"])

    def run(self) -> dict[str, float]:
        """All measurements, in the order that keeps each from disturbing the next."""
        plan = self.plan
        _module("remove", "-f", "sched-simple")
        empty = _resident_mib(self.broker)
        result = {"load_s": self.load()}
        result["memory_mib"] = self.memory() - empty
        started, seconds, cpu = self.release(plan["jobs"], plan["patience"])
        result.update(jobs_per_s=started / seconds, cpu_ms=1000 * cpu / max(1, started))
        large = plan["large"]
        if large and started == len(plan["jobs"]):
            cpu = self.cpu()
            result["wide_s"] = self.one("alloc", num_nodes=large, num_tasks=large, exclusive=True)
            result["wide_cpu_s"] = self.cpu() - cpu
            self.release([{"num_tasks": 1}] * (large - started), _LONGEST_WAIT)
            result["pause_ms"] = self.pause()
            for name in reversed(self.names):
                _module("remove", "-f", name)
            result["reload_s"] = self.load()
            result["survivors"] = self.holding()
        return {**result, "pause_ms": max(self.pause(), result.get("pause_ms", 0))}

    def _note_pause(self, result: dict[str, float], phase: str) -> None:
        result[f"longest pause {phase}, ms"] = self.pause()
        self.handle.rpc("sched-topo.stats-clear").get()

    def run_changes(self) -> dict[str, float]:
        """The longest pause when one of many reservations is changed, and all GPUs are drained."""
        plan, handle = self.plan, self.handle
        result: dict[str, float] = {}
        nodes, key = plan["nodes"], "sched-topo.reservations"
        first = {"name": "r0", "hosts": "0-3", "users": [1], "repeat": "weekly", "duration": 3600}
        first["start"] = start = time.time() + 2 * 86400  # the jobs end before that
        _module("remove", "-f", "sched-simple")
        self.load()
        handle.rpc("sched.topo-reserve", first).get()
        _module("remove", "-f", "sched-topo")
        # Making them one by one would take minutes, so the others are stored as copies of that.
        stored, hosts = flux.kvs.get(handle, key), flux.kvs.get(handle, "resource.R")
        [entry], names = stored["reservations"], Hostlist(hosts["execution"]["nodelist"])
        for number in range(1, plan["changes"]):
            turn, at = divmod(4 * number, nodes)
            copy = {"name": f"r{number}", "start": start + 7200 * turn, "ranks": f"{at}-{at + 3}"}
            stored["reservations"].append({**entry, **copy, "hosts": str(names[at : at + 4])})
        flux.kvs.put(handle, key, stored)
        flux.kvs.commit(handle)
        self.load()
        self.release(plan["jobs"], _LONGEST_WAIT)
        handle.rpc("sched-topo.stats-clear").get()
        handle.rpc("sched.topo-reserve", {**first, "duration": 1800, "replace": True}).get()
        self.one("alloc", num_tasks=1)
        self._note_pause(result, f"changing one of {plan['changes']} reservations")
        for drain in (True, False):
            request = {"target": f"0-{nodes - 1}", "device": "gpu:0-7", "drain": drain}
            handle.rpc("sched.topo-drain", request).get()
            self.one("alloc", num_tasks=1)
            self._note_pause(result, f"{'draining' if drain else 'undraining'} {8 * nodes} GPUs")
        return result

    def run_policy(self) -> dict[str, float]:
        """The longest pause in each phase."""
        plan, handle = self.plan, self.handle
        result: dict[str, float] = {}
        nodes, standby = plan["nodes"], plan["standby"]

        note = functools.partial(self._note_pause, result)
        _module("remove", "-f", "sched-simple")
        self.load()
        for number in range(plan["reservations"]):
            request = {"name": f"r{number}", "nnodes": 4, "users": [1], "repeat": "weekly"}
            request.update(start=time.time() + 7200 + 600 * number, duration=3600)
            handle.rpc("sched.topo-reserve", request).get()
        note("making reservations")
        self.submit([{"num_tasks": 1, "cores_per_task": 4, "gpus_per_task": 1}] * standby, True)
        _until(lambda: self.holding() == standby, _LONGEST_WAIT)
        note("starting standby jobs")
        wide = {"num_nodes": nodes // 8, "num_tasks": nodes // 8, "exclusive": True}
        for jobid in self.submit([*plan["jobs"][:200], wide]):
            flux.job.event_wait(handle, jobid, "alloc")
        result["jobs preempted"] = handle.rpc("sched-topo.stats-get").get()["preempted"]
        note("preempting")
        for number in range(plan["reservations"]):
            handle.rpc("sched.topo-unreserve", {"name": f"r{number}"}).get()
        window = {"name": "all", "hosts": f"0-{nodes - 1}", "duration": 3600, "overlap": "preempt"}
        handle.rpc("sched.topo-reserve", {**window, "start": time.time()}).get()
        _until(lambda: not self.holding(), _LONGEST_WAIT)
        note("ending all jobs for maintenance")
        return result


def _until(done: Callable[[], bool], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while not done() and time.monotonic() < deadline:
        time.sleep(0.05)


if __name__ == "__main__":
    driver = Driver(json.loads(Path(sys.argv[1]).read_text()))
    measured = getattr(driver, driver.plan.get("method", "run"))()
    Path(sys.argv[2] + "~").write_text(json.dumps(measured))
    os.rename(sys.argv[2] + "~", sys.argv[2])
