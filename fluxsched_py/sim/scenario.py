"""Make a workload and a cluster agree, and say what had to give."""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Collection
from typing import Any, NamedTuple

from fluxsched_py.config import Config
from fluxsched_py.config.quotas import DEFAULT
from fluxsched_py.engine import Ask, Engine, report
from fluxsched_py.sim import cut_short, jobspecs
from fluxsched_py.sim.cluster import Cluster
from fluxsched_py.sim.people import People
from fluxsched_py.sim.site_config import requires
from fluxsched_py.sim.timetable import Booking, Device, Outage
from fluxsched_py.sim.workload import NO_RESERVATION, Drain, Job, Surplus, Workload, flaw_lines
from fluxsched_py.topology.graph import usable_mib
from rlite import constraint, hostlist, idset, jobspec
from rlite.constraint import Constraint
from rlite.errors import InputError, quote
from rlite.words import shorten


class Scenario(NamedTuple):
    """All that a replay needs but the policy."""

    cluster: Cluster
    jobs: list[Job]
    outages: list[Outage]
    repairs: list[tuple[int, float]]  # each has ranks and a time
    bookings: list[Booking]
    people: People
    warnings: list[str]

    def with_standby_marked(self, policies: Collection[Config]) -> Scenario:
        """Make the same jobs standby under every policy, so that the others' waits can be compared.

        Those of them that a history has as preempted get the time that they would have run.
        """

        @functools.cache
        def is_standby(ask: Ask) -> bool:
            defaults = [policy.rules_of(ask.queue).preemptible_after for policy in policies]
            times = [*defaults, ask.preemptible_after]
            return any(time is not None and time < math.inf for time in times)

        marked = [job._replace(standby=True) if is_standby(job.ask) else job for job in self.jobs]
        jobs, warnings = cut_short.prolonged(marked, max(it.preempt_grace for it in policies))
        return self._replace(jobs=jobs, warnings=self.warnings + warnings)


def of(
    workload: Workload, cluster: Cluster, config: Config, queues: dict[str, Any], its_own: bool
) -> Scenario:
    """Make the scenario of a workload on a cluster.

    If the cluster is not the workload's own, what names missing nodes or devices is left out.
    """
    fitter = _Fitter(cluster, config, queues, its_own, workload.is_history)
    people = People(workload, config.quotas)
    outages = [
        Outage(ranks, *drain[1:]) for drain in workload.drains if (ranks := fitter.ranks_out(drain))
    ]
    repairs = [(fitter.ranks_for("a repair", it.targets), it.time) for it in workload.repairs]
    bookings = []
    for reservation in workload.reservations:
        terms, targets = people.terms_of(reservation), reservation.targets
        ranks = fitter.ranks_for(f"reservation {quote(terms.name)}", targets) if targets else 0
        if ranks or not targets:
            bookings.append(Booking(reservation.made, terms._replace(ranks=ranks)))
        else:
            fitter.lost_reservations.add(terms.name)
    fit = functools.cache(fitter.fit)
    jobs, flaws = [], Counter[str]()
    for job in workload.jobs:
        ask, surplus, changes = fit(job.ask, job.surplus)
        jobs.append(job if ask == job.ask else job._replace(ask=ask, surplus=surplus))
        flaws.update(changes)
    warnings = fitter.warnings + flaw_lines(flaws)
    used = {job.ask.queue for job in jobs} - {""}
    if len(used) > 1 and not queues and not its_own:
        warnings.append(
            f"all {len(used)} queues share all nodes; [queues] and [[resource.config]] "
            "in --config can give each its own"
        )
    if unused := sorted(config.quotas.keys() - people.quotas_used() - {DEFAULT}):
        warnings.append(f"no job counts against these quotas: {shorten(', '.join(unused), 200)}")
    return Scenario(cluster, jobs, outages, repairs, bookings, people, warnings)


class _Fitter:
    """Adds what Flux adds to a job at submission, and takes away what the cluster cannot meet."""

    def __init__(
        self,
        cluster: Cluster,
        config: Config,
        queues: dict[str, Any],
        its_own: bool,
        is_history: bool,
    ) -> None:
        self._cluster, self._config = cluster, config
        self._resources, self._queues = cluster.resources, queues
        self._its_own, self._is_history = its_own, is_history
        self.warnings: list[str] = []
        self.lost_reservations: set[str] = set()
        self._ranks_of_host: dict[str, list[int]] = {}
        for rank, host in cluster.resources.hosts.items():
            self._ranks_of_host.setdefault(host, []).append(rank)
        self._most_memory = max(  # MiB on one node
            sum(usable_mib(node.bytes) for node in machine.graph.numa)
            for machine in cluster.machines
        )

    @functools.cached_property
    def _idle(self) -> Engine:
        return Engine(self._cluster.inventory(self._config), annotate=False)

    def ranks_out(self, drain: Drain) -> int:
        """The ranks of a drain or a failure, as `ranks_for` gives them."""
        if drain.is_failure:
            return self.ranks_for("a failure", drain.targets, drain.device)
        return self.ranks_for("a drain", drain.targets)

    def ranks_for(self, what: str, targets: str, device: Device = None) -> int:
        """The ranks of a hostlist or an idset, each of which must have the device.

        There are none if another cluster than the workload's own lacks any of them.
        """
        try:
            ranks = self._ranks_named(targets)
            if device:
                self._check_device(ranks, device)
            return ranks
        except InputError as error:
            # The config of a history may have lost a device since that failed.
            if self._its_own and not (device and self._is_history):
                raise InputError(f"{what}: {error}") from None
            self.warnings.append(f"{what} is left out: {error}")
            return 0

    def _check_device(self, ranks: int, device: tuple[str, str]) -> None:
        present = self._idle.answer(0, report.devices_by_rank, idset.members(ranks))
        for rank, devices in present.items():
            if device not in devices:
                host = self._resources.hosts[rank]
                raise InputError(f"{quote(host)} has no device {quote(':'.join(device))}")

    def _ranks_named(self, targets: str) -> int:
        if targets.lstrip("[")[:1].isdigit() and targets not in self._ranks_of_host:
            ranks = idset.decode(targets)
            if missing := ranks & ~self._resources.ranks:
                raise InputError(f"the cluster has no rank {idset.first(missing)}")
            return ranks
        found = []
        for host in hostlist.expand(targets):
            if host not in self._ranks_of_host:
                raise InputError(f"the cluster has no host {quote(host)}")
            found += self._ranks_of_host[host]
        return idset.of(found)

    def fit(self, ask: Ask, surplus: Surplus) -> tuple[Ask, Surplus, list[str]]:
        """The ask to replay with its surplus, and how it falls short of the real one."""
        changes = []
        terms = [term for term in (ask.constraint, self._of_queue(ask.queue)) if term]
        if not self._its_own and not all(map(self._ranks_meeting, terms)):
            terms = list(filter(self._ranks_meeting, terms))
            changes.append("no node meets their constraint or their queue's, so it is left out")
        both = Constraint("and", tuple(terms)) if len(terms) > 1 else next(iter(terms), None)
        if self._is_history and not self._its_own and (loose := self._loosened(ask, surplus, both)):
            ask, surplus = loose, Surplus()
            changes.append("their nodes were unlike, so their tasks may go on any number of nodes")
        # A job that took all of a node's memory has a little more than can be scheduled.
        most = self._most_memory // (ask.resources.slots.least if ask.resources.nodes else 1) << 20
        if self._is_history and not self._its_own and ask.options.mem > most:
            ask = ask._replace(options=ask.options._replace(mem=most))
            changes.append("more memory than a node has, so they ask for all that it has")
        if ask.options.reservation in self.lost_reservations:
            ask = ask._replace(options=ask.options._replace(reservation=""), open_ended=False)
            changes.append(NO_RESERVATION)
        return ask._replace(constraint=both), surplus, changes

    def _loosened(self, ask: Ask, surplus: Surplus, term: Constraint | None) -> Ask | None:
        """Tasks that may go anywhere, if only unlike nodes add up to the job's totals."""
        tree, known = ask.resources, self._resources
        if not tree.nodes or tree.nodes.least < 2 or tree.exclusive or ask.options.gpu_share:
            return None
        nodes, slots = tree.nodes.least, tree.slots.least
        ranks = self._ranks_meeting(term) if term else known.ranks
        kinds = [
            (idset.count(group.cores), idset.count(group.gpus), idset.count(group.ranks & ranks))
            for group in known.groups
        ]
        each = slots * tree.cores, slots * tree.gpus
        if sum(n for cores, gpus, n in kinds if cores >= each[0] and gpus >= each[1]) >= nodes:
            return None
        cores, gpus = nodes * each[0] - surplus.cores, nodes * each[1] - surplus.gpus
        if cores > _on_largest(nodes, [(c, n) for c, _, n in kinds]):
            return None
        if gpus > _on_largest(nodes, [(g, n) for _, g, n in kinds]):
            return None
        tasks, in_a_task = gpus or cores, 1
        if gpus:
            in_a_task = max(1, min(cores // gpus, *[c // g for c, g, n in kinds if g and n]))
        spec = jobspecs.build(tasks=tasks, cores=in_a_task, gpus=gpus // tasks)
        options = ask.options._replace(mem=ask.options.mem * nodes * slots // tasks)
        return ask._replace(resources=jobspec.resources(spec["resources"]), options=options)

    def _of_queue(self, name: str) -> Constraint | None:
        properties = requires(self._queues, name)
        return constraint.parse({"properties": properties}) if properties else None

    def _ranks_meeting(self, term: Constraint) -> int:
        known = self._resources
        return constraint.evaluate(term, known.ranks, known.properties, self._ranks_of_host)


def _on_largest(nodes: int, kinds: list[tuple[int, int]]) -> int:
    """The most that so many nodes have, from the amount on each kind of node and their number."""
    total = 0
    for amount, number in sorted(kinds, reverse=True):
        total, nodes = total + amount * min(nodes, number), max(0, nodes - number)
    return total
