"""Make a rank's machine of what its sources say. The first that knows the rank wins:

a file in the config, the enclosing instance's grant, the file that fake resources were made
from, `resource.topo-get`, and an RFC 49 tree in R. A rank that none of them knows is flat.
"""

from __future__ import annotations

from typing import NamedTuple

from fluxsched_py.broker.nesting import Grant
from fluxsched_py.engine import Machine
from fluxsched_py.topology import reconcile, visible
from fluxsched_py.topology.graph import Graph, flat


class Reading(NamedTuple):
    """The outcome of reading hwloc XML: a graph, or else the reason why there is none."""

    graph: Graph | None
    error: str = ""


class Answer(NamedTuple):
    """The topology and the visible GPUs that a rank's broker has reported."""

    reading: Reading
    of_parent: bool = False  # the XML is of the enclosing instance's broker on that node
    environment: tuple[tuple[str, str], ...] = ()  # its broker's *_VISIBLE_DEVICES


class Sources(NamedTuple):
    """All that is known of some ranks. Equal sources give equal machines."""

    cores: int  # in R
    gpus: int
    file: Reading | None
    grant: Grant | None
    answer: Answer | None
    tree: Graph | None


class GpuRules(NamedTuple):
    """What the GPU ids of an instance mean."""

    order: str  # the config's gpu-order
    contained: bool  # its jobs can open only the GPUs in their R
    parent_contained: bool  # and the same for the job that it is


def machine_of(sources: Sources, rules: GpuRules) -> tuple[Machine | None, list[str]]:
    """Return a rank's machine, or None if it is flat, and the problems with its sources."""
    problems: list[str] = []
    grant, gpus = sources.grant, sources.gpus
    plain = flat(sources.cores, gpus)
    graph = _graph(sources, rules, problems) or plain
    if grant and grant.is_our_r and rules.parent_contained:
        graph = reconcile.as_contained(graph)
    elif sources.answer and not rules.contained and not _repartitioned(graph, grant):
        graph = visible.inside(graph, gpus, dict(sources.answer.environment))
    if graph.shut_gpus:
        problems.append(graph.shut_reason)
    inherited = grant.inherited if grant else None
    if graph == plain and inherited is None:
        return None, problems
    return Machine(graph, True, inherited), problems


def _repartitioned(graph: Graph, grant: Grant | None) -> bool:
    """Whether the parent's list of visible GPUs may name whole ones that have since been split."""
    return bool(grant and not grant.is_our_r and any(gpu.partition >= 0 for gpu in graph.gpus))


def _graph(sources: Sources, rules: GpuRules, problems: list[str]) -> Graph | None:
    cores, gpus, file, grant, answer, tree = sources
    if grant and grant.graph:
        return reconcile.with_ids(grant.graph, grant.gpus, gpus)
    reading = _checked(file, sources, problems) if file else answer and answer.reading
    assert reading, "a rank is described only once some source knows it"
    # The parent's XML goes by the parent's ids.
    above = grant if answer and answer.of_parent and not file else None
    graph = reading.graph
    error = graph.disagreement(above.cores if above else cores, 0) if graph else reading.error
    if error or not graph:
        if tree and not tree.disagreement(cores, gpus):
            return tree
        problems.append(f"{error}; scheduling without topology")
        return None
    if above:
        order = "hwloc" if rules.parent_contained else rules.order
        graph, problem = reconcile.with_gpus_of_r(graph, above.gpus, order, False)
        graph = reconcile.with_ids(graph.cut(above.cores, above.gpus), above.gpus, gpus)
    else:
        graph, problem = reconcile.with_gpus_of_r(graph, gpus, rules.order, rules.contained, tree)
    problems += [problem] if problem else []
    return graph


def _checked(file: Reading, sources: Sources, problems: list[str]) -> Reading:
    """Correct a file's topology by the broker's own, which R and the job shell go by."""
    own = sources.answer.reading.graph if sources.answer else None
    if not file.graph or not own:
        return file
    if own.disagreement(sources.cores, 0):
        problems.append(
            f"the broker sees {len(own.cores)} cores, too few for R, and the configured file "
            f"has {len(file.graph.cores)}; tasks may be bound to the wrong CPUs"
        )
        return file
    corrected = reconcile.file_as_seen(file.graph, own, sources.cores, sources.gpus)
    if not corrected:
        problems.append("the configured file lacks cores that the broker has; it is ignored")
    return Reading(corrected or own)
