"""The matcher against brute force, on seeded random machines."""

import itertools
import random

import oracle
import pytest
from random_cases import achieved, occupy, random_machine, total
from rig import Rig, machine

from fluxsched_py.engine.model.geometry import Geometry
from fluxsched_py.engine.model.load import MEMORY, SHARE
from fluxsched_py.engine.solver import domains
from fluxsched_py.engine.solver.gpus import solve
from fluxsched_py.engine.solver.problem import Problem
from fluxsched_py.values import WHOLE_GPU
from rlite import idset


def rule(graph, topo):
    package = {core.numa: core.package for core in graph.cores}
    home = {gpu.id: graph.home(gpu.local_cores) for gpu in graph.gpus}
    limit, locality = topo.get("max_distance"), topo.get("locality")

    def accept(slots):
        for numas, gpus in slots:
            cell = package.get if locality == "socket" else int
            cells = {cell(numa) for numa in numas}
            if locality and (
                len(cells) > 1 or any(cells.isdisjoint(map(cell, home[g])) for g in gpus)
            ):
                return False
            if limit and any(
                min(graph.distance(numa, h) for h in home[g]) > limit
                for numa in numas
                for g in gpus
            ):
                return False
        span = {numa for numas, gpus in slots if not gpus for numa in numas}
        return not limit or all(graph.distance(a, b) <= limit for a in span for b in span)

    return accept


@pytest.mark.parametrize("seed", range(12))
def test_one_node(seed):
    rng = random.Random(seed)
    placed = 0
    for _ in range(60):
        graph = random_machine(rng)
        rig = Rig(graph)
        [(cores, gpus)] = occupy(rig, rng, rng.choice([0, 0.15, 0.3]))
        n, c, g = rng.randint(1, 3), rng.randint(1, 3), rng.choice([0, 1, 1, 2, 2, 3])
        topo = rng.choice(
            [{}, {}, {"locality": "numa"}, {"locality": "socket"}, {"max_distance": 12}]
        )
        nics = rng.sample(graph.devices, rng.choice([0, 0, 1, 2]))
        near = [graph.home(nic.local_cores) for nic in nics]
        if nics:
            topo["near"] = ",".join(nic.fabric for nic in nics)
        job = rig.submit(n, c, g, nodes=1, **topo)
        expected = oracle.best(graph, cores, gpus, n, c, g, near, rule(graph, topo))
        assert (job in rig.started) == (expected is not None), (graph, n, c, g, topo)
        if expected:
            share = rig.started[job].placement.parts[0].allocation
            assert achieved(rig, job, near) == {0: expected}, (graph, cores, gpus, n, c, g, topo)
            assert rule(graph, topo)(oracle.slots_of(graph, share))
            assert [(idset.count(s.cores), idset.count(s.gpus)) for s in share.slots] == [
                (c, g)
            ] * n
            assert share.exact
            placed += 1
        rig.check()
    assert placed >= 10


@pytest.mark.parametrize("seed", range(8))
def test_best_nodes_under_churn(seed):
    """Many nodes of mixed types, with the floors and memos that earlier jobs left behind."""
    rng = random.Random(seed)
    types = [random_machine(rng, 3, 3, 3) for _ in range(2)]
    rig = Rig(*[rng.choice(types) for _ in range(24)], properties={"even": "0,2,4,6,8,10,12,14"})
    occupy(rig, rng, 0.45)
    shapes = [(rng.randint(1, 2), rng.randint(1, 3), rng.randint(0, 2)) for _ in range(5)]
    known = {}
    for _ in range(80):
        rig.run()
        if rig.ledger.jobs and rng.random() < 0.6:
            rig.free(rng.choice(sorted(rig.ledger.jobs)))
        shape, nodes, even = rng.choice(shapes), rng.choice([1, 1, 2, 3]), rng.random() < 0.3
        options = []
        for rank in range(0, 16, 2) if even else range(24):
            graph, load = rig.graphs[rank], rig.cluster.index.find(rank).load
            key = (
                graph,
                (1 << len(graph.cores)) - 1 & ~load.cores,
                idset.of(graph.gpu) & ~load.gpus,
            )
            if (key, shape) not in known:
                known[key, shape] = oracle.best(*key, *shape)
            if known[key, shape]:  # a job without GPUs takes nodes with GPUs last
                options.append((bool(graph.gpus and not shape[2]), known[key, shape]))
        job = rig.submit(*shape, nodes=nodes, requires={"properties": ["even"]} if even else None)
        assert (job in rig.started) == (len(options) >= nodes)
        if job in rig.started:
            best = [cost for _, cost in sorted(options)[:nodes]]
            assert sorted(achieved(rig, job).values()) == sorted(best)
        rig.cancel(job)
    rig.check()


def searched(rig, rank, n, c, g, share, mib):
    """The lowest cost on one node, by the search alone, with none of the matcher's short cuts."""
    geometry, load = rig.cluster.usable.of_rank[rank].geometry, rig.cluster.index.find(rank).load
    held = {(key.kind, int(key.name)): amount for key, amount in load.extras}
    left = {gpu: WHOLE_GPU - held.get((SHARE, gpu), 0) for gpu in rig.graphs[rank].gpu}
    gpus = [
        sum(left[gpu] // (share or WHOLE_GPU) for gpu in idset.members(alike & ~load.gpus))
        for alike in geometry.class_gpus
    ]
    cores = [idset.count(domain & ~load.cores) for domain in geometry.cores]
    memory = [8192 - held.get((MEMORY, numa), 0) for numa in geometry.numa]
    if sum(memory) < n * mib:
        return None
    found = solve(Problem(geometry, n, c, g, cores, gpus, not share, 0, (), mib, memory)).solution
    return found and found.cost


@pytest.mark.parametrize("seed", range(8))
def test_best_node_with_memory_and_shares(seed):
    rng = random.Random(seed)
    types = [graph for _ in range(12) if (graph := random_machine(rng, 3, 8, 4)).gpus][:3]
    rig = Rig(*[rng.choice(types) for _ in range(20)])
    shares = [0, 0, *[WHOLE_GPU // 1000 * n for n in (190, 250, 470, 810)], WHOLE_GPU // 3]
    shapes = [
        (rng.choice([1, 1, 1, 2]), rng.randint(1, 4), int(bool(share) or rng.random() < 0.5), share,
         rng.choice([0, 1500, 3000, 6000, 9000]))
        for share in rng.choices(shares, k=12)
    ]  # fmt: skip
    rig.run()
    short_of_ideal = 0
    for _ in range(250):
        if len(rig.ledger.jobs) > 30 and rng.random() < 0.5:
            rig.free(rng.choice(sorted(rig.ledger.jobs)))
        n, c, g, share, mib = shape = rng.choice(shapes)
        best = min(filter(None, [searched(rig, rank, *shape) for rank in range(20)]), default=None)
        topo = {"mem": mib and f"{mib}M", "gpu_share": share and share / WHOLE_GPU}
        job = rig.submit(n, c, g, nodes=1, **{key: it for key, it in topo.items() if it})
        start = rig.started.get(job)
        assert (start and start.placement.parts[0].allocation.cost) == best, shape
        short_of_ideal += bool(start) and not start.placement.ideal
        rig.cancel(job)
    assert short_of_ideal
    rig.check()


@pytest.mark.parametrize("seed", range(6))
def test_slots_over_the_fewest_nodes(seed):
    rng = random.Random(seed)
    spread = 0
    for _ in range(25):
        types = [random_machine(rng, 3, 3, 3) for _ in range(2)]
        rig = Rig(*[rng.choice(types) for _ in range(4)])
        free = occupy(rig, rng, 0.2)
        n, c, g = rng.randint(2, 7), rng.randint(1, 2), rng.randint(0, 1)
        each = [
            {k: cost for k in range(1, n + 1) if (cost := oracle.best(graph, *ids, k, c, g))}
            for graph, ids in zip(rig.graphs, free)
        ]
        ways = [
            (
                not g and any(k and graph.gpus for k, graph in zip(ks, rig.graphs)),
                sum(map(bool, ks)),
                total([costs[k] for costs, k in zip(each, ks) if k]),
            )
            for ks in itertools.product(*[[0, *costs] for costs in each])
            if sum(ks) == n
        ]
        job = rig.submit(n, c, g)
        assert (job in rig.started) == bool(ways)
        if ways:
            got = achieved(rig, job)
            assert (len(got), total(got.values())) == min(ways)[1:]
            assert rig.R[job]["execution"]["nslots"] == n
            spread += len(got) > 1
        rig.check()
    assert spread >= 3


@pytest.mark.parametrize("seed", range(4))
def test_meeting_in_the_middle(seed):
    rng = random.Random(seed)
    for _ in range(10):
        twin = rng.choice([1, 2, 3])
        far = {(a, b): rng.choice([20, 30, 45]) for a in range(12) for b in range(12)}
        rows = [
            [
                10 if a == b else 14 if a // twin == b // twin else far[a // twin, b // twin]
                for b in range(12)
            ]
            for a in range(12)
        ]
        geometry = Geometry(machine([1] * 12, distances=rows), 0xFFF, 0)
        size, optional = rng.randint(2, 8), list(range(1, 12))
        demands = [
            ([rng.randint(0, 8) for _ in range(12)], 4 * size) for _ in range(rng.randint(1, 2))
        ]
        scores = {
            chosen: geometry.closeness([0, *chosen])
            for chosen in itertools.combinations(optional, size)
            if all(sum(weights[d] for d in chosen) >= need for weights, need in demands)
        }
        found = domains.closest(geometry, 1, optional, demands, size)
        assert [scores[chosen] for chosen in found.sets] == sorted(scores.values())[:1]


@pytest.mark.parametrize("seed", range(4))
def test_nearness_when_sets_are_too_many_to_list(seed, monkeypatch):
    monkeypatch.setattr(domains, "MAX_LISTED", 0)
    rng = random.Random(seed)
    for _ in range(15):
        graph = random_machine(rng, 6, 3, 0)
        rig, c = Rig(graph), rng.randint(1, len(graph.cores))
        near = [graph.home(graph.devices[0].local_cores)]
        job = rig.submit(1, c, near="mlx5_0")
        everything = (1 << len(graph.cores)) - 1
        assert achieved(rig, job, near) == {0: oracle.best(graph, everything, 0, 1, c, 0, near)}
