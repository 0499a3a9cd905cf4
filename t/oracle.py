"""The manual's definition of cost, and the best placement by trying every one."""

import itertools
from collections import Counter
from fractions import Fraction

from rlite.idset import members


def cost(graph, slots, near=()):
    """`slots` lists (NUMA node of each core, GPU ids). Reach and nearness are left as sums."""
    home = {gpu.id: graph.home(gpu.local_cores) for gpu in graph.gpus}
    gpus = [gpu for _, mine in slots for gpu in mine]
    reach = sum(
        min(graph.distance(numa, h) for h in home[gpu])
        for cores, mine in slots
        for numa in cores
        for gpu in mine
    )
    links = sum(graph.link(a, b) for a, b in itertools.permutations(gpus, 2))
    balance = min(
        (
            sum(numa in home[gpu] for numa in cores)
            for cores, mine in slots
            if len(mine) > 1
            for gpu in mine
        ),
        default=0,
    )
    every = [numa for cores, _ in slots for numa in cores]
    nearness = [sum(min(graph.distance(n, h) for h in homes) for n in every) for homes in near]
    span = set(every)
    closeness = Fraction(sum(graph.distance(a, b) for a in span for b in span), len(span) ** 2)
    return (reach, -links, -balance, len(span), *nearness, closeness)


def placements(graph, cores, gpus, n, c, g):
    """Every way to fill n slots from these free cores and GPUs, up to the order of slots."""

    def fill(free, spare, left, last):
        if not left:
            yield []
            return
        for mine in itertools.combinations(spare, g):
            for numas in itertools.combinations_with_replacement(sorted(free), c):
                if (mine, numas) >= last and not Counter(numas) - free:
                    rest = [gpu for gpu in spare if gpu not in mine]
                    for others in fill(free - Counter(numas), rest, left - 1, (mine, numas)):
                        yield [(numas, mine), *others]

    return fill(Counter(graph.cores[core].numa for core in members(cores)), members(gpus), n, ())


def best(graph, cores, gpus, n, c, g, near=(), accept=lambda slots: True):
    found = (cost(graph, s, near) for s in placements(graph, cores, gpus, n, c, g) if accept(s))
    return min(found, default=None)


def slots_of(graph, share):
    return [
        ([graph.cores[core].numa for core in members(slot.cores)], members(slot.gpus))
        for slot in share.slots
    ]
