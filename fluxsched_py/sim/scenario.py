"""Make a workload and a cluster agree, and say what had to give."""

from __future__ import annotations

import functools
from collections import Counter
from typing import Any, NamedTuple

from fluxsched_py.engine import Ask
from fluxsched_py.sim.cluster import Cluster
from fluxsched_py.sim.site_config import requires
from fluxsched_py.sim.workload import Drain, Job, Workload, flaw_lines
from fluxsched_py.topology.graph import usable_mib
from rlite import constraint, hostlist, idset
from rlite.constraint import Constraint
from rlite.errors import InputError, quote


class Outage(NamedTuple):
    """A drain, on ranks."""

    ranks: int
    drain: Drain


class Scenario(NamedTuple):
    """All that a replay needs but the policy."""

    cluster: Cluster
    jobs: list[Job]
    outages: list[Outage]
    warnings: list[str]


def of(workload: Workload, cluster: Cluster, queues: dict[str, Any], its_own: bool) -> Scenario:
    """On a cluster that is not the workload's own, what names missing nodes is left out."""
    fitter = _Fitter(cluster, queues, its_own, workload.is_history)
    fit = functools.cache(fitter.fit)
    jobs, flaws = [], Counter[str]()
    for job in workload.jobs:
        ask, changes = fit(job.ask)
        jobs.append(job if ask == job.ask else job._replace(ask=ask))
        flaws.update(changes)
    warnings = flaw_lines(flaws)
    outages = []
    for drain in workload.drains:
        try:
            outages.append(Outage(fitter.ranks_named(drain.targets), drain))
        except InputError as error:
            if its_own:
                raise InputError(f"drained: {error}") from None
            warnings.append(f"a drain is left out: {error}")
    used = {job.ask.queue for job in jobs} - {""}
    if len(used) > 1 and not queues and not its_own:
        warnings.append(
            f"all {len(used)} queues share all nodes; [queues] and [[resource.config]] "
            "in --config can give each its own"
        )
    return Scenario(cluster, jobs, outages, warnings)


class _Fitter:
    """Adds what Flux adds to a job at submission, and takes away what the cluster cannot meet."""

    def __init__(
        self, cluster: Cluster, queues: dict[str, Any], its_own: bool, is_history: bool
    ) -> None:
        self._resources, self._queues = cluster.resources, queues
        self._its_own, self._is_history = its_own, is_history
        self._ranks_of_host: dict[str, list[int]] = {}
        for rank, host in cluster.resources.hosts.items():
            self._ranks_of_host.setdefault(host, []).append(rank)
        self._most_memory = max(  # MiB on one node
            sum(usable_mib(node.bytes) for node in machine.graph.numa)
            for machine in cluster.machines
        )

    def ranks_named(self, targets: str) -> int:
        """The ranks of a hostlist or an idset."""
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

    def fit(self, ask: Ask) -> tuple[Ask, list[str]]:
        """The ask to replay, and how it falls short of the real one."""
        changes = []
        terms = [term for term in (ask.constraint, self._of_queue(ask.queue)) if term]
        if not self._its_own and not all(map(self._can_be_met, terms)):
            terms = list(filter(self._can_be_met, terms))
            changes.append("no node meets their constraint or their queue's, so it is left out")
        both = Constraint("and", tuple(terms)) if len(terms) > 1 else next(iter(terms), None)
        # A job that took all of a node's memory has a little more than can be scheduled.
        most = self._most_memory // (ask.resources.slots.least if ask.resources.nodes else 1) << 20
        if self._is_history and not self._its_own and ask.options.mem > most:
            ask = ask._replace(options=ask.options._replace(mem=most))
            changes.append("more memory than a node has, so they ask for all that it has")
        return ask._replace(constraint=both), changes

    def _of_queue(self, name: str) -> Constraint | None:
        properties = requires(self._queues, name)
        return constraint.parse({"properties": properties}) if properties else None

    def _can_be_met(self, term: Constraint) -> bool:
        known = self._resources
        return bool(constraint.evaluate(term, known.ranks, known.properties, self._ranks_of_host))
