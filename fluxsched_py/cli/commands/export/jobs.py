"""An instance's past jobs, as the entries of a workload.

All is read with the caller's own rights. Flux refuses a guest the jobspec and R of another
user's job, which then gets only what `flux jobs` shows.
"""

from __future__ import annotations

import contextlib
import json
import time
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from fluxsched_py import values
from fluxsched_py.broker.restarts.run_record import DRAINED, NODE_LOST, RunRecord
from fluxsched_py.cli.commands.export import people, preemptions, restarts
from fluxsched_py.cli.commands.export.failures import Casualty
from fluxsched_py.cli.instance import runs
from fluxsched_py.cli.instance.live import Instance
from fluxsched_py.cli.text.output import user_name
from fluxsched_py.engine import Ask, JobspecReader, report
from fluxsched_py.sim import jobspecs
from fluxsched_py.sim.formats import flux_jobs, native
from fluxsched_py.sim.formats.fields import STILL_RUNNING
from fluxsched_py.sim.site_config import requires
from fluxsched_py.sim.workload import MAX_SECONDS, URGENCY, priority_of
from fluxsched_py.values import Json
from rlite import idset, jobid, jobspec, rset
from rlite.errors import InputError

# The job list refuses a request that names an attribute it lacks, as t_sched before flux-core 0.87.
_ATTRIBUTES = ["all"]
_KEYS = ["jobspec", "R", "eventlog"]
_CURRENT = 2  # job-info's flag for a jobspec and R with their updates applied
_JOBS_AT_ONCE = 256  # a jobspec holds a batch script, and Fluxion's R a graph
_SHELL_OPTIONS = ("per-resource", "gpu-affinity")  # those that bear on a placement


class _Stored(NamedTuple):
    """What the KVS has of a job."""

    spec: Json
    ask: Ask
    got: rset.ResourceSet
    events: list[Json]

    def time_of(self, name: str) -> float | None:
        """The time of the job's first event of this name, if it has one."""
        return next((event["timestamp"] for event in self.events if event["name"] == name), None)

    def decided(self) -> float | None:
        """When sched-topo placed the job, a little before Flux started it.

        It is None under another scheduler, since Fluxion rounds this time.
        """
        return self.got.starttime if "topo" in self.got.scheduling else None

    def bank(self, job: int) -> str:
        """The job's bank. Under a quota, it has one only if flux-accounting vouched for that."""
        ours = report.record.ours(job, self.got)
        return str(
            (ours if "quota" in ours else jobspec.system_attributes(self.spec)).get("bank", "")
        )

    def nodes_lost(self) -> int:
        """How many nodes the job lost without being ended for it, as a batch job may."""
        raised = [event["context"] for event in self.events if event["name"] == "exception"]
        return len({it.get("note") for it in raised if it["type"] == "node-failure"})

    def eligible_at(self) -> float:
        """When the job first had a priority, or if it was ever held, when it was last released."""
        changes = [event for event in self.events if event["name"] == "priority"]
        releases = [b for a, b in zip(changes, changes[1:]) if not a["context"]["priority"]]
        return float(releases[-1]["timestamp"]) if releases else self.time_of("priority") or 0.0


class History:
    """The jobs that ran, in order of submission."""

    def __init__(self, instance: Instance, queues: Json, since: float, grace: float) -> None:
        self._instance, self._queues, self._reader = instance, queues, JobspecReader()
        self._now, self._grace = time.time(), grace
        request = {"max_entries": 0, "attrs": _ATTRIBUTES, "since": since, "constraint": {}}
        listed = [job for part in instance.stream("job-list.list", request) for job in part["jobs"]]
        ran = [job for job in listed if job.get("t_run") and job.get("ncores")]
        self._jobs = sorted(ran, key=lambda job: (flux_jobs.eligible_at(job), job["id"]))
        self.skipped = len(listed) - len(ran)
        self.began = flux_jobs.eligible_at(self._jobs[0]) if ran else self._now
        self.flaws: Counter[str] = Counter()  # as in `Workload`
        self.casualties: list[Casualty] = []  # `entries` fills it in
        self._users_met: set[int] = set()

    def entries(self) -> list[Json]:
        """The workload's entry for each job, with times that count from `began`."""
        return restarts.joined(self._runs(), self.flaws)

    def _runs(self) -> Iterator[tuple[Json, RunRecord | None]]:
        for first in range(0, len(self._jobs), _JOBS_AT_ONCE):
            some = self._jobs[first : first + _JOBS_AT_ONCE]
            asked = [{"id": job["id"], "keys": _KEYS, "flags": _CURRENT} for job in some]
            answers = self._instance.calls("job-info.lookup", asked)
            stored = {job["id"]: self._parsed(texts) for job, (texts, _) in zip(some, answers)}
            restartable = [key for key, it in stored.items() if it and it.ask.options.restart]
            records = runs.records(self._instance, restartable) if restartable else {}
            for job in some:
                record = records.get(job["id"])
                yield self._entry(job, stored[job["id"]], record), record

    def _parsed(self, texts: Json | None) -> _Stored | None:
        """A job's jobspec, R and eventlog, parsed.

        Returns None if we may not read them, or cannot.
        """
        if not texts:
            return None
        try:
            spec, got = json.loads(texts["jobspec"]), rset.decode(json.loads(texts["R"]))
            events = [json.loads(line) for line in texts["eventlog"].split("\n") if line]
            return _Stored(spec, self._reader.read(spec)[0], got, events)
        except ValueError:
            return None

    def _entry(self, job: Json, stored: _Stored | None, record: RunRecord | None) -> Json:
        submit, start = flux_jobs.eligible_at(job), job["t_run"]
        end = job.get("t_cleanup", self._now)
        held = job.get("t_inactive", end) - start
        if stored:
            submit = max(submit, stored.eligible_at())
            held = (stored.time_of("free") or end) - (stored.decided() or start)
        if "t_cleanup" not in job:
            self.flaws[STILL_RUNNING] += 1
        request, gpus = self._real(stored) if stored else self._listed(job)
        urgency = job["urgency"] or URGENCY
        priority = job.get("priority") or priority_of(urgency)
        ending = {"preempted": True} if flux_jobs.was_preempted(job) else {}
        if record and record.cause in (NODE_LOST, DRAINED):
            self.casualties.append(Casualty(idset.decode(record.ranks), start, end))
            ending = {"failed": True}
        elif flux_jobs.lost_a_node(job):
            ending = {"failed": True}
        elif stored:
            ending = preemptions.recorded(stored.events, self._grace)
        entry = {
            "name": f"{jobid.f58(job['id'], 'f')} {job.get('name', '')}".strip(),
            "user": user_name(job["userid"]),
            "groups": self._new_groups(job["userid"]) or None,
            "bank": (stored.bank(job["id"]) if stored else job.get("bank")) or None,
            "queue": job.get("queue"),
            "submit": _seconds(submit - self.began),
            "runtime": _seconds(end - start),
            "limit": min(job.get("duration", 0), MAX_SECONDS) or None,
            "overhead": _seconds(held - (end - start)) or None,
            "urgency": None if urgency == URGENCY else urgency,
            "priority": None if priority == priority_of(urgency) else priority,
            "spares": stored.nodes_lost() or None if stored and "failed" not in ending else None,
            **request,
            "recorded": {
                "wait": _seconds(start - submit),
                "cores": job["ncores"],
                **({} if gpus is None else {"gpus": gpus}),
                **({"ranks": idset.encode(idset.decode(job["ranks"]))} if "ranks" in job else {}),
                **ending,
            },
        }
        return {key: value for key, value in entry.items() if value is not None}

    def _new_groups(self, uid: int) -> list[str]:
        """A user's Unix groups for their first job, and none for the others."""
        if uid in self._users_met:
            return []
        self._users_met.add(uid)
        return people.groups_of(uid)

    def _listed(self, job: Json) -> tuple[Json, float | None]:
        gpus = flux_jobs.gpus_of(job)
        lacks = "GPUs or constraints" if gpus is None else "constraints or options"
        self.flaws[f"their jobspecs could not be read, so they have no {lacks}"] += 1
        if "t_sched" not in job:
            self.flaws[flux_jobs.NO_T_SCHED] += 1
        return flux_jobs.shape_of(job), gpus

    def _real(self, stored: _Stored) -> tuple[Json, float]:
        """What a job really asked for, as the keys of its entry, and how many GPUs it got."""
        spec, ask, got, _ = stored
        system = jobspec.system_attributes(spec)
        request = {key: system[key] for key in native.SYSTEM_KEYS if key in system}
        if request.get("constraints") == {"properties": requires(self._queues, ask.queue)}:
            del request["constraints"]  # the replay adds those of the queue, as Flux did
        attributes: Json = {"batch": {}} if ask.instance else {}
        if ask.tasks or ask.task_a_core or ask.binds_gpus:
            options = system["shell"]["options"]
            attributes["shell"] = {
                "options": {k: options[k] for k in _SHELL_OPTIONS if k in options}
            }
        request.update(_shape(spec["resources"]), attributes=attributes or None)
        tree = ask.resources
        slots = tree.slots.least * (got.nnodes if tree.nodes else 1)
        return request, got.ngpus or round(slots * ask.options.gpu_share / values.WHOLE_GPU, 6)


def _seconds(seconds: float) -> float:
    return round(max(0.0, seconds), 4)


def _shape(resources: list[Json]) -> Json:
    """A jobspec's resources in a workload's short keys if those can say it, or else in full."""
    tree = jobspec.resources(resources)
    nodes = tree.nodes.least if tree.nodes else None
    short: Json = {
        "nodes": nodes,
        "tasks": tree.slots.least * (nodes or 1),
        "cores": tree.cores,
        "gpus": tree.gpus,
        "exclusive": tree.exclusive,
    }
    with contextlib.suppress(InputError):
        if jobspec.resources(jobspecs.build(**short)["resources"]) == tree:
            return {key: value for key, value in short.items() if value}
    return {"resources": resources}
