"""Placement in a network against brute force, on seeded random networks."""

import itertools
import random
from collections import Counter

import oracle
import pytest
from random_cases import achieved, occupy, random_machine, total
from rig import Rig, machine, network

from fluxsched_py.engine.matching.network.fewest import fewest
from fluxsched_py.engine.matching.network.limits import Limits
from fluxsched_py.engine.model.work import WorkMeter
from fluxsched_py.engine.state.fabric import Fabric
from fluxsched_py.steps import finish
from rlite import idset


def random_tree(rng, depth, most):
    if not depth:
        return rng.randint(1, most)
    return [random_tree(rng, depth - 1, most) for _ in range(rng.randint(1, 3))]


def random_network(rng, least, most, depths=(1, 2, 2, 3), leaf=3):
    while True:
        tree = random_tree(rng, rng.choice(depths), leaf)
        size = sum(idset.count(group.ranks) for group in network(tree).groups)
        if least <= size <= most:
            return network(tree, ranks=rng.sample(range(size), size)), size


def with_blocks(rng, net):
    """One level above the leaves is that of blocks."""
    at = rng.randrange(len(net.levels) - 1)
    return net._replace(levels=(*net.levels[:at], "block", *net.levels[at + 1 :]))


def by_segment_home(net, amounts):
    """Amounts by path, summed over each block, or without blocks left as they are."""
    depth, found = net.levels.index("block") + 1 if "block" in net.levels else None, Counter()
    for path, amount in amounts.items():
        found[path[:depth]] += amount
    return found.values()


def random_rule(rng, net, nodes):
    rule = {}
    if rng.random() < 0.25:
        rule["switches"] = rng.randint(1, 3)
    if rng.random() < 0.25:
        rule["within"] = rng.choice(net.levels)
    if nodes and not nodes % 2 and rng.random() < 0.4:
        rule["segment"] = 2
    return rule


def spread(net, ranks, rule):
    """The domains of each level; None if that breaks the rule."""
    paths = Counter(g.path for rank in ranks for g in net.groups if g.ranks >> rank & 1)
    found = [len({path[: n + 1] for path in paths}) for n in range(len(net.levels))]
    broken = (
        found[-1] > rule.get("switches", len(ranks))
        or ("within" in rule and found[net.levels.index(rule["within"])] > 1)
        or any(nodes % rule.get("segment", 1) for nodes in by_segment_home(net, paths))
    )
    return None if broken else tuple(found)


def outcome(rig, job, net, rule):
    if job not in rig.started:
        return None
    costs, placement = achieved(rig, job), rig.started[job].placement
    assert placement.exact and placement.spread == spread(net, costs, rule)
    return len(costs), placement.spread, total(costs.values())


@pytest.mark.parametrize("blocks", [False, True])
@pytest.mark.parametrize("seed", range(10))
def test_a_number_of_partly_used_nodes(seed, blocks):
    rng, placed = random.Random(seed), 0
    for _ in range(25):
        net, size = random_network(rng, 5, 12, (2, 2, 3) if blocks else (1, 2, 2, 3))
        types = [graph for _ in range(9) if (graph := random_machine(rng, 3, 3, 3)).gpus][:2]
        rig = Rig(*[rng.choice(types) for _ in range(size)], network=net)
        free = occupy(rig, rng, rng.choice([0.1, 0.3]))
        shape, nodes = (rng.randint(1, 2), rng.randint(1, 2), rng.randint(0, 1)), rng.randint(2, 6)
        rule, barred = random_rule(rng, net, nodes), rng.randrange(2 * size)
        if blocks:
            net, nodes = with_blocks(rng, net), rng.choice([2, 3, 4, 6])
            rule = {**random_rule(rng, net, None), "segment": 3 if nodes % 3 == 0 else 2}
            rig.inventory.set_network(net)
        costs = {
            rank: cost
            for rank, (graph, ids) in enumerate(zip(rig.graphs, free))
            if rank != barred and (cost := oracle.best(graph, *ids, *shape))
        }
        ways = [
            (nodes, domains, total(map(costs.get, ranks)))
            for ranks in itertools.combinations(costs, nodes)
            if (domains := spread(net, ranks, rule))
        ]
        requires = {"not": [{"ranks": [str(barred)]}]}
        job = rig.submit(*shape, nodes=nodes, requires=requires, **rule)
        assert outcome(rig, job, net, rule) == min(ways, default=None), (net, shape, nodes, rule)
        placed += bool(ways)
        rig.check()
    assert placed >= 5


@pytest.mark.parametrize("seed", range(10))
def test_slots_on_any_number_of_nodes(seed):
    rng, placed = random.Random(seed), 0
    for _ in range(15):
        net, size = random_network(rng, 4, 7)
        types = [graph for _ in range(9) if (graph := random_machine(rng, 2, 3, 3)).gpus][:2]
        rig = Rig(*[rng.choice(types) for _ in range(size)], network=net)
        free = occupy(rig, rng, 0.2)
        n, c, g = rng.randint(3, 9), rng.randint(1, 2), rng.randint(0, 1)
        rule = random_rule(rng, net, None)
        each = [
            {k: cost for k in range(1, n + 1) if (cost := oracle.best(graph, *ids, k, c, g))}
            for graph, ids in zip(rig.graphs, free)
        ]
        ways = [
            (len(ranks), domains, total([each[rank][ks[rank]] for rank in ranks]))
            for ks in itertools.product(*[[0, *costs] for costs in each])
            if sum(ks) == n
            and (domains := spread(net, ranks := [r for r, k in enumerate(ks) if k], rule))
        ]
        job = rig.submit(n, c, g, **rule)
        assert outcome(rig, job, net, rule) == min(ways, default=None), (net, n, c, g, rule)
        placed += bool(ways)
        rig.check()
    assert placed >= 2


@pytest.mark.parametrize("seed", range(10))
def test_whole_nodes_in_deeper_networks(seed):
    """Every set of leaves is tried."""
    rng = random.Random(seed)
    for _ in range(12):
        net, size = random_network(rng, 20, 70, depths=(2, 3, 4), leaf=9)
        if len(net.groups) > 12:
            continue
        rig, busy = Rig(*[machine([1])] * size, network=net), rng.sample(range(size), size // 4)
        for rank in busy:
            rig.hold(rank, "0")
        nodes = rng.randint(2, size // 2)
        rule = random_rule(rng, net, nodes)
        if "switches" in rule:
            rule["switches"] += 2
        step = rule.get("segment", 1)
        rooms = {g: idset.count(g.ranks & ~idset.of(busy)) // step * step for g in net.groups}
        ways = [
            spread(net, [idset.first(g.ranks) for g in groups], {**rule, "segment": 1})
            for number in range(1, len(rooms) + 1)
            for groups in itertools.combinations(rooms, number)
            if sum(map(rooms.get, groups)) >= nodes
        ]
        job = rig.submit(nodes=nodes, exclusive=True, **rule)
        found = outcome(rig, job, net, rule)
        assert (found and found[1]) == min(filter(None, ways), default=None), (net, nodes, rule)


@pytest.mark.parametrize("seed", range(10))
def test_segments_over_the_leaves_of_blocks(seed):
    """Every set of leaves is tried, and a count range gets the most that any set holds."""
    rng, placed = random.Random(seed), 0
    for _ in range(20):
        net, size = random_network(rng, 12, 50, depths=(2, 3, 4), leaf=7)
        if len(net.groups) > 10:
            continue
        net, busy = with_blocks(rng, net), rng.sample(range(size), size // 5)
        rig, step = Rig(*[machine([1])] * size, network=net), rng.randint(2, 5)
        for rank in busy:
            rig.hold(rank, "0")
        rule = random_rule(rng, net, None)
        if rng.random() < 0.4:
            rule["switches"] = rng.randint(2, 5)
        ways = []
        for number in range(1, len(net.groups) + 1):
            for groups in itertools.combinations(net.groups, number):
                rooms = {g.path: idset.count(g.ranks & ~idset.of(busy)) for g in groups}
                if domains := spread(net, [idset.first(g.ranks) for g in groups], rule):
                    ways.append((sum(n - n % step for n in by_segment_home(net, rooms)), domains))
        nodes = count = step * rng.randint(1, max(1, size // 2 // step))
        if rng.random() < 0.3:
            nodes, count = max(nodes, max(ways)[0]), {"min": nodes, "max": size}
        rule["segment"] = step
        found = outcome(rig, rig.submit(nodes=count, exclusive=True, **rule), net, rule)
        best = min([(nodes, domains) for room, domains in ways if room >= nodes], default=None)
        assert (found and found[:2]) == best, (net, count, rule)
        placed += bool(best)
    assert placed >= 2


@pytest.mark.parametrize("seed", range(4))
def test_many_spines(seed):
    """Every set of spines is tried."""
    rng = random.Random(seed)
    for _ in range(60):
        most = rng.choice([3, 6, 16])
        tree = [[rng.randint(0, most) for _ in range(rng.randint(1, 6))] for _ in range(9)]
        fabric, net = Fabric(("spine", "leaf")), network([[1] * len(spine) for spine in tree])
        finish(fabric.build(net, (1 << len(net.groups)) - 1, WorkMeter()))
        rooms = list(itertools.chain(*tree))
        wanted = rng.randint(1, sum(rooms))
        ways = [
            (
                number,
                next(n for n, held in enumerate(itertools.accumulate(leaves), 1) if held >= wanted),
            )
            for number in range(1, 10)
            for spines in itertools.combinations(tree, number)
            if sum(leaves := sorted(itertools.chain(*spines), reverse=True)) >= wanted
        ]
        limits = Limits(None, 1, 0, 1, (), ())
        amounts, _ = finish(fewest(fabric, rooms, wanted, limits, WorkMeter()))
        assert (fabric.spread(amounts), sum(amounts.values())) == (min(ways), wanted), tree
        assert all(0 < amount <= rooms[end] for end, amount in amounts.items())
