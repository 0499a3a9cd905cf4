"""How many cores a job will really get, in the form that a jobspec can say."""

from __future__ import annotations

from fluxsched_py.engine.matching.feasibility import Feasible
from fluxsched_py.engine.model.request import Ask
from fluxsched_py.engine.situation import Situation
from fluxsched_py.steps import Steps
from rlite.idset import count


def cores_of_a_slot(situation: Situation, ask: Ask) -> Steps[int]:
    """The most cores that each slot of a job can name, and still fit wherever it did.

    Those are the cores that its queue adds, or its part of a whole node. Where nodes differ, the
    smallest count.
    """
    tree = ask.resources
    found = yield from situation.judge.verdict(ask, True)
    if not isinstance(found, Feasible) or tree.level:
        return tree.cores
    request, shape = found.request, found.request.shape
    if not shape.exclusive:
        return shape.cores * shape.units_per_bundle
    if shape.strict or tree.slots.least != tree.slots.most:
        return tree.cores
    smallest = 0
    for node_type, ranks in situation.cluster.installed.ranks.items():
        if ranks.overlaps(found.eligible_ranks):
            smallest = min(smallest or count(node_type.cores), count(node_type.cores))
        if situation.meter.spend(2):
            yield
    on_a_node = tree.slots.least if request.nodes else -(-tree.slots.least // found.nodes)
    return max(tree.cores, smallest // on_a_node)
