"""Seeded random machines and loads, and the costs that jobs got on them."""

import itertools

import oracle
from rig import machine

from rlite import idset


def random_machine(rng, most_domains=4, most_cores=4, most_gpus=6):
    size = rng.randint(1, most_domains)
    style = rng.choice(["none", "sockets", "wild"])
    far = {"sockets": lambda a, b: 12 if a // 2 == b // 2 else 32}.get(
        style, lambda a, b: rng.choice([11, 12, 20, 21, 40])
    )
    distances = [[10 if a == b else far(a, b) for b in range(size)] for a in range(size)]
    homes = [*range(size)] * 4 + [(0, 1), tuple(range(size))] * (size > 1)
    gpus = [rng.choice(homes) for _ in range(rng.randint(0, most_gpus))]
    speeds = rng.choice([[0], [50], [0, 0, 25, 50]])
    return machine(
        [rng.randint(1, most_cores) for _ in range(size)],
        gpus,
        None if style == "none" else distances,
        sorted(rng.sample(range(12), size)),
        {pair: rng.choice(speeds) for pair in itertools.combinations(range(len(gpus)), 2)},
        [n // 2 for n in range(size)],
        [rng.randrange(size), rng.randrange(size)],
    )


def occupy(rig, rng, rate):
    """Take random ids on every rank, and return what stays free."""
    free = []
    for rank, graph in enumerate(rig.graphs):
        cores = idset.of(n for n in range(len(graph.cores)) if rng.random() < rate)
        gpus = idset.of(n for n in graph.gpu if rng.random() < rate)
        if cores or gpus:
            rig.hold(rank, idset.encode(cores), idset.encode(gpus))
        free.append(((1 << len(graph.cores)) - 1 & ~cores, idset.of(graph.gpu) & ~gpus))
    return free


def achieved(rig, job, near=()):
    """By rank, the cost of what a job was really given."""
    return {
        rank: oracle.cost(
            rig.graphs[rank], oracle.slots_of(rig.graphs[rank], part.allocation), near
        )
        for part in rig.started[job].placement.parts
        for rank in part.ranks
    }


def total(costs):
    return tuple(map(sum, zip(*costs)))
