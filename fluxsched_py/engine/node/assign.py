"""Turn a plan in counts into core ids, GPU ids and slots."""

from __future__ import annotations

from fluxsched_py.engine.model.allocation import NodeAllocation, Slot
from fluxsched_py.engine.model.load import Load
from fluxsched_py.engine.model.node_type import NodeType
from fluxsched_py.engine.model.request import Shape
from fluxsched_py.engine.node.extras import hand_out
from fluxsched_py.engine.node.placer import Choice, NodePlacer
from fluxsched_py.engine.node.tasks import cut, divide
from fluxsched_py.engine.solver.problem import Batch, Plan
from rlite import idset
from rlite.idset import count

_PLANS_COMPARED = 8


def allocation_for(
    placer: NodePlacer, load: Load, choice: Choice, options: list[tuple[Plan, int]]
) -> NodeAllocation:
    """The ids for the first of a choice's plans, unless a later one has nearer L3s or NICs."""
    node_type, shape = placer.node_type, placer.shape
    plan, part = options[0]
    slots = _units(placer, load, plan, part)
    if shape.gpus and not shape.gpu_share and (node_type.zones or shape.networked):
        best = _remoteness(placer, slots)
        for other, _ in options[1:_PLANS_COMPARED]:
            if best == (0, 0):
                break
            trial = _units(placer, load, other, part)
            remoteness = _remoteness(placer, trial)
            if remoteness < best:
                best, plan, slots = remoteness, other, trial
    if shape.whole_cell:
        slots = [_whole_cell(placer, slot) for slot in slots]
    if shape.units_per_bundle > 1 or shape.slots_per_unit > 1:
        slots = _regroup(placer, slots)
    if node_type.graph.cores[0].cpus:  # task i then sits beside the i-th visible GPU
        slots.sort(key=lambda slot: (_first_number(node_type, slot), slot.cores & -slot.cores))
    else:  # with no CPU numbers to bind to, Flux deals out the cores in ascending order
        slots.sort(key=lambda slot: slot.cores & -slot.cores)
    cores = sum([slot.cores for slot in slots])
    grant = Load(cores, 0 if shape.gpu_share else sum([slot.gpus for slot in slots]))
    if shape.wants or shape.memory or shape.gpu_share:
        slots, extras = hand_out(placer, load, slots, choice.items, plan.domains)
        grant = grant._replace(extras=extras)
    if (shape.tasks or shape.task_a_core) and not shape.exclusive:
        slots = _for_tasks(node_type, slots, shape)
    ideal = placer.ideal.cost if placer.ideal else choice.cost
    return NodeAllocation(node_type, shape, grant, slots, (choice.cost, ideal), choice.exact)


def _first_number(node_type: NodeType, slot: Slot) -> int:
    gpus = idset.members(slot.gpus)
    return min([node_type.graph.gpu[gpu].number for gpu in gpus]) if gpus else 0


def _for_tasks(node_type: NodeType, slots: list[Slot], shape: Shape) -> list[Slot]:
    """Cut slots that have several tasks. Where a task has several slots, the shell joins them."""
    parts = []
    for n, slot in enumerate(slots):
        tasks = (n + 1) * shape.tasks // len(slots) - n * shape.tasks // len(slots)
        tasks = count(slot.cores) if shape.task_a_core else tasks
        parts += cut(node_type, slot, tasks) if tasks > 1 else [slot]
    return parts


def _remoteness(placer: NodePlacer, slots: list[Slot]) -> tuple[int, int]:
    """How many cores are outside their GPUs' zones, and the total hops from GPUs to NICs."""
    zones, outside, hops = placer.node_type.zones, 0, 0
    for slot in slots:
        near = 0
        for gpu in idset.members(slot.gpus):
            near |= zones.get(gpu, slot.cores)
            hops += placer.node_type.nic_hops[gpu] if placer.shape.networked else 0
        outside += count(slot.cores & ~near)
    return outside, hops


def _units(placer: NodePlacer, load: Load, plan: Plan, part: int) -> list[Slot]:
    node_type, domains = placer.node_type, placer.geometry.cores
    free = placer.free_cores(load)
    gpus = _gpus_by_home(placer, load, plan, free, part) if placer.shape.gpus else []
    wanted: list[tuple[int, dict[int, int]]] = []
    for batch in plan.batches:
        for cores in _cores_by_slot(batch):
            mine = [gpus[home].pop() for home, n in batch.gpu_mix for _ in range(n)]
            wanted.append((sum([1 << gpu for gpu in mine]), cores))
    slots = []
    if not node_type.zones and not node_type.guards:
        pool = [_compact(free & domain, n) if n else 0 for domain, n in zip(domains, plan.cores)]
        for held, cores in wanted:
            taken = 0
            for d, n in cores.items():
                taken |= idset.lowest(pool[d], n)
                pool[d] &= ~taken
            slots.append(Slot(taken, held))
        return slots
    spare = node_type.free_gpus(load)
    for held, cores in wanted:
        spare &= ~held
        own, others = node_type.guarded(held), node_type.guarded(spare)
        near = theirs = taken = 0
        for gpu, zone in node_type.zones.items():
            near |= zone if held >> gpu & 1 else 0
            theirs |= zone if spare >> gpu & 1 else 0
        for d, n in cores.items():
            for tier in (own, near & ~others, ~theirs & ~others, ~others, domains[d]):
                got = _compact(free & domains[d] & tier, n) if n else 0
                taken, free, n = taken | got, free & ~got, n - count(got)
        slots.append(Slot(taken, held))
    return slots


def _compact(cores: int, wanted: int) -> int:
    """Up to `wanted` cores: the lowest unbroken run if there is one, else the lowest ids."""
    starts, length = cores, 1
    while starts and length < wanted:
        step = min(length, wanted - length)
        starts &= starts >> step
        length += step
    return ((1 << wanted) - 1) * (starts & -starts) or idset.lowest(cores, wanted)


def _gpus_by_home(
    placer: NodePlacer, load: Load, plan: Plan, free_cores: int, part: int
) -> list[list[int]]:
    """The ids of a plan's GPUs by home, highest first. A GPU is listed once for each share."""
    node_type, shape, geometry = placer.node_type, placer.shape, placer.geometry
    free = node_type.free_gpus(load) & placer.gpus
    left = placer.shares_left(load) if shape.gpu_share else {}

    def preference(gpu: int) -> tuple[int, int, int]:
        room = count(node_type.zones.get(gpu, node_type.cores) & free_cores)
        hops = node_type.nic_hops[gpu] if shape.networked else 0
        return max(0, shape.cores - room), hops, room

    found: list[list[int]] = [[] for _ in geometry.home_gpus]
    for alike, home, n in zip(geometry.class_gpus, geometry.class_home, plan.gpus):
        if not n:
            continue
        if shape.gpu_share:
            mine = sorted((left[g] != part, left[g], g) for g in left if alike >> g & 1)
            ids = [gpu for _, units, gpu in mine for _ in range(min(n, units // shape.gpu_share))]
        else:
            ids = idset.members(alike & free)
            if node_type.zones or shape.networked:
                ids.sort(key=preference)
        found[home] = sorted(found[home] + ids[:n], reverse=True)
    return found


def _cores_by_slot(batch: Batch) -> list[dict[int, int]]:
    """Deal a batch's cores to its slots so that few slots span two domains."""
    slots: list[dict[int, int]] = [{} for _ in range(batch.slots)]
    for each, drawn in batch.parts:
        if len(drawn) == 1:
            pieces = [[(drawn[0][0], each)]] * batch.slots
        else:
            pieces = [[(d, each)] for d, n in drawn for _ in range(n // each)]
            need = 0
            for d, rest in [(d, n % each) for d, n in drawn]:
                while rest:
                    if not need:
                        pieces.append([])
                        need = each
                    amount = min(need, rest)
                    pieces[-1].append((d, amount))
                    need, rest = need - amount, rest - amount
        for slot, piece in zip(slots, pieces):
            for d, amount in piece:
                slot[d] = slot.get(d, 0) + amount
    return slots


def _cell_of(placer: NodePlacer, slot: Slot) -> int:
    geometry = placer.geometry
    domain = next(1 << d for d, cores in enumerate(geometry.cores) if cores & slot.cores)
    if placer.shape.level == "numa":
        return domain
    return next(cell for cell in geometry.packages if cell & domain)


def _whole_cell(placer: NodePlacer, slot: Slot) -> Slot:
    cores, gpus = placer.geometry.contents(_cell_of(placer, slot))
    return Slot(cores, slot.gpus | gpus & placer.node_type.gpus)


def _regroup(placer: NodePlacer, units: list[Slot]) -> list[Slot]:
    shape = placer.shape
    if shape.slots_per_unit > 1:
        return [
            Slot(cores, gpus)
            for unit in units
            for cores, gpus in zip(
                divide(unit.cores, shape.slots_per_unit), divide(unit.gpus, shape.slots_per_unit)
            )
        ]
    # No cell has more units than there are slots, so dealing in turn keeps a slot's apart.
    units = sorted(units, key=lambda unit: _cell_of(placer, unit))
    hands = [units[n :: shape.bundles] for n in range(shape.bundles)]
    return [Slot(sum(u.cores for u in hand), sum(u.gpus for u in hand)) for hand in hands]
