"""A workload: jobs, and whatever their file says about the cluster that they are for."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from fluxsched_py.engine import MAX_PRIORITY, AdvanceReservation, Ask, JobspecReader
from fluxsched_py.network.levels import Network
from fluxsched_py.sim.cluster import NodeGroup
from rlite.errors import InputError
from rlite.words import plural

MAX_JOBS = 10_000_000
MAX_SECONDS = 1e12
URGENCY = 16
EXPEDITED = 31
_ROUNDING = 1e-6  # seconds; a run that ends at the very moment of a checkpoint has saved it
NO_RESERVATION = "their reservation is not in the replay, so they wait as other jobs do"


class Recorded(NamedTuple):
    """What became of a job's run where it really ran."""

    wait: float
    cores: int | None = None  # that it got, over all its nodes
    gpus: float | None = None
    preempted: bool = False
    for_reservation: bool = False  # that was the cause, so it is cut short under any policy
    ran_again: bool = False  # the rest of its work is a later job of the history
    left_after: float | None = None  # from its warning to its end, if it did not use all its grace
    failed: bool = False  # it lost a node, so it is cut short under any policy
    ranks: str | None = None
    submit: float | None = None  # by default the job's
    runtime: float | None = None  # by default all of the job's
    restarts: tuple[Recorded, ...] = ()  # the runs after the job's first, which alone has them

    @property
    def last(self) -> Recorded:
        """The job's last run, given its first."""
        return self.restarts[-1] if self.restarts else self


class Surplus(NamedTuple):
    """What a job asks for beyond what it had, as its totals do not divide among its nodes."""

    cores: int = 0
    gpus: int = 0


class Job(NamedTuple):
    """One job of a workload. Times are in seconds."""

    submit: float
    runtime: float
    limit: float  # 0 is none
    ask: Ask
    priority: int = URGENCY
    user: str = ""
    name: str = ""
    overhead: float = 0.0  # for so much longer than it runs, it holds its resources
    recorded: Recorded | None = None
    standby: bool = False  # it is preemptible under some policy of those that are compared
    would_run: float | None = None  # in place of a runtime that a preemption cut short
    surplus: Surplus = Surplus()
    startup: float = 0.0  # each run takes so long before it works; `runtime` is only the work
    checkpoint: float = 0.0  # it saves after each so much work; 0 is never
    spares: int = 0  # it runs on through the loss of so many nodes, if its first is not among them
    bank: str = ""
    groups: tuple[str, ...] = ()  # Unix groups of its user

    def saved_in(self, seconds: float) -> float:
        """The work that a run has saved once it has lasted so long."""
        if not self.checkpoint:
            return 0.0
        return max(0.0, seconds - self.startup + _ROUNDING) // self.checkpoint * self.checkpoint


class Drain(NamedTuple):
    """Nodes, or one device of each, that are out of service for a time."""

    targets: str  # an idset of ranks or a hostlist
    device: tuple[str, str] | None  # (type, name)
    start: float
    end: float
    is_failure: bool = False  # it ends the jobs there, and its end is a repair


class Repair(NamedTuple):
    """The end of a fault that is no `Drain` with `is_failure`."""

    targets: str  # as for a drain
    time: float  # may be below 0


class Reservation(NamedTuple):
    """An advance reservation, with its nodes, users and groups still by name."""

    terms: AdvanceReservation  # all else
    targets: str  # as for a drain; empty if it is by count
    users: tuple[str, ...]
    groups: tuple[str, ...]
    made: float  # before this time, the scheduler does not know of it


@dataclass
class Workload:
    """The jobs to replay, and what their file says of the cluster.

    The readers of the formats fill it in.
    """

    jobs: list[Job] = field(default_factory=list)
    nodes: list[NodeGroup] = field(default_factory=list)
    network: Network = field(default_factory=Network)
    table: dict[str, Any] = field(default_factory=dict)  # its [sched-topo]
    queues: dict[str, Any] = field(default_factory=dict)  # as Flux's own [queues]
    drains: list[Drain] = field(default_factory=list)
    repairs: list[Repair] = field(default_factory=list)
    reservations: list[Reservation] = field(default_factory=list)
    owner: str | None = None  # the user who may enter any reservation
    processors: int = 0  # the machine's size, where nothing else is known of it
    is_history: bool = False  # of some real cluster, whether or not `nodes` describes that
    skipped: int = 0  # records of jobs that never ran
    warnings: list[str] = field(default_factory=list)
    # For each thing that is amiss with some jobs, how many. The text follows "3 jobs: ".
    flaws: Counter[str] = field(default_factory=Counter)

    def __post_init__(self) -> None:
        self._reader = JobspecReader()

    def ask(self, jobspec: dict[str, Any]) -> Ask:
        """What a jobspec asks for. Like jobs share the answer."""
        return self._reader.read(jobspec)[0]

    def add(self, job: Job) -> None:
        """Check a job and append it."""
        if len(self.jobs) == MAX_JOBS:
            raise InputError(f"more than {MAX_JOBS} jobs")
        check_times(job)
        self.jobs.append(job)


def flaw_lines(flaws: Counter[str]) -> list[str]:
    """A warning for each flaw, with the number of jobs that have it."""
    return [f"{plural(number, 'job')}: {text}" for text, number in flaws.items()]


def priority_of(urgency: int) -> int:
    """The priority that Flux gives an urgency when there is no accounting."""
    return MAX_PRIORITY if urgency == EXPEDITED else urgency


def check_times(job: Job) -> None:
    """Refuse times that a replay cannot count with."""
    times = [job.submit, job.runtime, job.limit, job.overhead, job.startup, job.checkpoint]
    for run in (job.recorded, *job.recorded.restarts) if job.recorded else ():
        times += run.wait, run.left_after or 0, run.submit or 0, run.runtime or 0
    for time in times:
        if not 0 <= time <= MAX_SECONDS:
            raise InputError(f"times must be from 0 to {MAX_SECONDS:g} seconds")
