"""Whether an ask is larger than the instance's R, so that no config could let it run."""

from __future__ import annotations

from fluxsched_py.engine.model.request import Ask
from fluxsched_py.engine.state.inventory import Inventory
from rlite.idset import count


def is_exceeded_by(ask: Ask, inventory: Inventory) -> bool:
    """Whether an ask has more nodes, cores or GPUs than all ranks offer, by count alone."""
    wanted, nodes, slots = ask.resources, 0, 0
    for ranks, cores, gpus in inventory.resources.groups:
        room = count(cores) // wanted.cores
        if wanted.gpus and not ask.options.gpu_share:
            room = min(room, count(gpus) // wanted.gpus)
        nodes += count(ranks & inventory.ranks) * (room >= wanted.slots.least)
        slots += count(ranks & inventory.ranks) * room
    return nodes < wanted.nodes.least if wanted.nodes else slots < wanted.slots.least
