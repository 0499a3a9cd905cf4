"""What to keep of a node for a job whose promise waits for jobs without a time limit.

Nobody knows which of those ends first, and some never end. So besides its claims, the job keeps
what is free on each node where a job has ended, up to what it could use there. It takes whichever
nodes have enough first. Later jobs with a limit may still use what is kept.
"""

from __future__ import annotations

from fluxsched_py.engine.matching.feasibility import Feasible
from fluxsched_py.engine.model.load import COUNT, IDLE, ITEM, MEMORY, Key, Load, extras_of
from fluxsched_py.engine.model.node_type import NodeType
from fluxsched_py.engine.model.request import Shape
from rlite import idset


def kept_on(node_type: NodeType, load: Load, job: Feasible) -> Load:
    """The claim on one node. Like any claim, its amounts include those that are in use."""
    request, pieces = job.smallest, job.least_target.counter().on_node(node_type, IDLE)
    if request.sizes:
        request = request.sized_for(node_type.key.own_cores)
    shape = request.shape if request.nodes else request.shape._replace(bundles=pieces)
    if not pieces:
        return IDLE
    if shape.exclusive:
        return Load(node_type.cores, node_type.gpus, exclusive=True)
    amounts = {**_memory(node_type, load, shape), **_equipment(node_type, load, shape)}
    return Load(_cores(node_type, load, shape), _gpus(node_type, load, shape), extras_of(amounts))


def _cores(node_type: NodeType, load: Load, shape: Shape) -> int:
    """A job with a strict locality may need its cores in any one domain."""
    free = node_type.free_cores(load)
    if not shape.gpus:
        free &= ~node_type.guarded(node_type.free_gpus(load))
    if shape.whole_cell:
        return free
    domains = node_type.geometry.cores if shape.strict else (free,)
    return sum([idset.lowest(free & domain, shape.all_cores) for domain in domains])


def _gpus(node_type: NodeType, load: Load, shape: Shape) -> int:
    """A job to which not all GPUs are alike may need any of them."""
    if not shape.gpus:
        return 0
    if shape.strict or shape.gpu_share or shape.gpu_models or shape.gpu_memory:
        return node_type.any_gpus
    return idset.lowest(node_type.free_gpus(load), shape.whole_gpus)


def _memory(node_type: NodeType, load: Load, shape: Shape) -> dict[Key, int]:
    held, wanted, amounts = dict(load.extras), shape.memory * shape.slots, {}
    for numa, size in node_type.memory.items() if wanted else ():
        key = Key(MEMORY, "", str(numa))
        kept = min(wanted, size - held.get(key, 0))
        if kept > 0:
            amounts[key] = held.get(key, 0) + kept
            wanted -= 0 if shape.strict else kept
    return amounts


def _equipment(node_type: NodeType, load: Load, shape: Shape) -> dict[Key, int]:
    held, amounts = dict(load.extras), {}
    for want in shape.wants:
        wanted, key = want.amount * (shape.slots if want.per_slot else 1), Key(COUNT, want.type, "")
        amounts[key] = min(node_type.counters.get(want.type, 0), held.get(key, 0) + wanted)
        for item in node_type.equipment.items:
            if item.type == want.type:
                amounts[Key(ITEM, item.type, item.name)] = 1
    return amounts
