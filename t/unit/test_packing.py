"""Ties that go by demand, jobs without GPUs, and the choice of GPU models."""

import random

import pytest
from rig import jobspec, machine

from fluxsched_py.engine import JobspecReader, report
from fluxsched_py.engine.model.demand import Demand, Kind, rounded
from fluxsched_py.engine.node.usable import Yardstick
from fluxsched_py.engine.state.gauges import Gauge
from fluxsched_py.topology.graph import Graph
from fluxsched_py.values import WHOLE_GPU
from rlite import idset

PAIR = machine([16], gpus=[0, 0], gib=64)
CPU = machine([4, 4])


def of_model(*models, cores=8):
    graph = machine([cores], gpus=[0] * len(models))
    gpus = tuple(gpu._replace(model=model) for gpu, model in zip(graph.gpus, models))
    return Graph(graph.cores, graph.numa, gpus=gpus)


H100, A100 = of_model("NVIDIA H100", "NVIDIA H100"), of_model("NVIDIA A100", "NVIDIA A100")


def in_demand(r, jobs=40, **shape):
    for _ in range(jobs):
        job = r.submit(**shape)
        r.free(job)
        r.cancel(job)


def ranks(r, job):
    return [rank for part in r.started[job].placement.parts for rank in part.ranks]


def explain(r, **shape):
    return r.ask(report.dry_run, *JobspecReader().read(jobspec(**shape)), 16)


@pytest.mark.parametrize(("cores_in_demand", "rank"), [(8, 1), (1, 0)])
def test_cores_are_left_where_gpus_in_demand_need_them(rig, cores_in_demand, rank):
    r = rig(PAIR, machine([32], gpus=[0, 0]))
    in_demand(r, 400, c=cores_in_demand, g=1)
    r.hold(0, "0-7", "0")
    r.hold(1, "0")
    assert ranks(r, r.submit(c=4)) == [rank]


@pytest.mark.parametrize(("memory_in_demand", "rank"), [("30G", 1), ("1G", 0)])
def test_so_is_memory(rig, memory_in_demand, rank):
    r = rig(PAIR, machine([16], gpus=[0, 0], gib=256))
    in_demand(r, g=1, mem=memory_in_demand)
    r.submit(g=1, mem="30G", requires={"ranks": ["0"]})
    r.hold(1, "0")
    in_demand(r, 600, g=1, mem=memory_in_demand)
    assert ranks(r, r.submit(mem="20G")) == [rank]


@pytest.mark.parametrize(("share_in_demand", "gpu"), [("0.5", "1"), ("0.1", "0")])
def test_a_share_leaves_a_rest_that_is_in_demand(rig, share_in_demand, gpu):
    r = rig(PAIR)
    first, second = r.submit(gpu_share="0.5"), r.submit(gpu_share="0.7")
    third = r.submit(gpu_share="0.3")
    r.free(second)
    assert (r.slots(first, "gpus"), r.slots(third, "gpus")) == (["0"], ["1"])
    in_demand(r, gpu_share=share_in_demand)
    assert r.slots(r.submit(gpu_share="0.2"), "gpus") == [gpu]


def test_pairs_of_gpus_stay_whole_where_they_are_in_demand(rig):
    r = rig(machine([8, 8], gpus=[0, 0, 1, 1]))
    in_demand(r, c=2, g=2)
    r.hold(0, "8", "3")
    assert r.slots(r.submit(g=1), "gpus") == ["2"]


@pytest.mark.parametrize(("wide_jobs", "rank"), [(0, 1), (20, 0)])
def test_an_idle_node_stays_whole_where_wide_jobs_are_in_demand(rig, wide_jobs, rank):
    r = rig(PAIR, machine([64], gpus=[0, 0]))
    in_demand(r, c=8, g=1)
    in_demand(r, wide_jobs, nodes=2, exclusive=True)
    r.hold(0, "0-7", "0")
    assert ranks(r, r.submit(c=4)) == [rank]


def test_a_reload_finds_the_demand_in_running_jobs(rig):
    r = rig(*[PAIR] * 20)
    for _ in range(30):
        r.submit(c=2, gpu_share="1/4", mem="4G")
    r.reload()
    r.run()
    kinds = r.situation.demand.mix.kinds
    assert max(kinds, key=kinds.get) == Kind(2, 1, WHOLE_GPU // 4, 4096, 1, False, None)


def test_the_demand_follows_the_jobs_and_is_seldom_replaced():
    demand, mixes = Demand(), []
    for cores in (1, 2):
        for number in range(40_000):
            memory = number * (number % 10 == 0)
            demand.add(Kind(cores, 1, WHOLE_GPU, memory, 1, False, None), nodes=1)
            if not mixes or mixes[-1] is not demand.mix:
                mixes.append(demand.mix)
    assert demand.mix.kinds[Kind(2, 1, WHOLE_GPU, 0, 1, False, None)] > 200
    assert len(mixes) < 50


def test_status_and_explain_show_it(rig):
    r = rig(PAIR, machine([32], gpus=[0, 0]))
    in_demand(r, 400, c=8, g=1)
    r.hold(0, "0-7", "0")
    answer = explain(r, c=4)
    assert (answer["keeps_gpus_usable"], answer["runners_up"][0]["lost_on"]) == (
        True,
        "usable GPUs",
    )
    assert not explain(r, c=8, g=1)["keeps_gpus_usable"]
    r.hold(0, "8-11")
    assert r.ask(report.cluster_status)["groups"][0]["unusable_gpus"] == 1


@pytest.mark.parametrize(
    ("job", "expected"),
    [
        ({"c": 8}, [1]),  # though it would span one NUMA node on the other
        ({"n": 12}, [1, 2]),  # though it would need one node fewer
        ({"nodes": 2, "exclusive": True}, [1, 2]),
        ({"nodes": 3}, [0, 1, 2]),
        ({"c": 9}, [0]),
        ({"c": 8, "locality": "numa"}, [0]),
        ({"n": {"min": 1, "max": 100}}, [0, 1, 2]),
    ],
)
def test_jobs_without_gpus_keep_off_gpu_nodes(rig, job, expected):
    r = rig(PAIR, CPU, CPU)
    assert sorted(ranks(r, r.submit(**job))) == expected


def test_they_take_gpu_nodes_when_the_others_are_full(rig):
    r = rig(PAIR, CPU)
    assert explain(r, c=8)["runners_up"][0]["lost_on"] == "has GPUs"
    assert [ranks(r, r.submit(c=8)) for _ in range(2)] == [[1], [0]]


@pytest.mark.parametrize("value", ["h100,a100", " H100 , [a,b]100", ["h100", "a100"]])
def test_the_first_model_that_is_free(rig, value):
    r = rig(of_model("V100"), A100, H100)
    jobs = [r.submit(g=1, gpu_model=value) for _ in range(5)]
    assert [ranks(r, job) for job in jobs[:4]] == [[2], [2], [1], [1]]
    assert r.reason(jobs[4]) == "too few resources: GPUs of that kind"
    r.free(jobs[2])
    assert ranks(r, jobs[4]) == [1]


def test_the_first_model_inside_one_node(rig):
    r = rig(of_model("A100", "H100"))
    assert [r.slots(r.submit(gpu_model="h100,a100"), "gpus") for _ in range(2)] == [["1"], ["0"]]


def test_models_that_do_not_exist_are_all_named(rig):
    r = rig(A100)
    assert (
        "'b200' or 'mi300'; the models are: NVIDIA A100"
        in r.denied[r.submit(gpu_model="b200,mi300")]
    )


@pytest.mark.parametrize(
    ("job", "expected"),
    [
        ({"nodes": 3, "g": 1}, [0, 2, 4]),
        ({"nodes": 3, "exclusive": True}, [0, 2, 4]),
        ({"n": 5, "g": 1}, [0, 2, 4]),
        ({"nodes": 3, "g": 1, "gpu_model": "nvidia"}, [0, 2, 4]),
        ({"nodes": 2, "g": 1, "gpu_model": "h100,a100"}, [1, 3]),
        ({"nodes": 3, "g": 1, "gpu_model": "h100,a100"}, [0, 2, 4]),
        ({"nodes": 5, "g": 1, "gpu_model": "h100,a100"}, [0, 1, 2, 3, 4]),
    ],
)
def test_one_model_throughout_where_that_can_be(rig, job, expected):
    r = rig(A100, H100, A100, H100, A100)
    assert sorted(ranks(r, r.submit(**job))) == expected


@pytest.mark.parametrize("wish", [{"gpu_model": "h100"}, {"requires": {"properties": ["new"]}}])
@pytest.mark.parametrize("others", [0, 50])
def test_jobs_for_any_model_spare_the_one_that_others_insist_on(rig, wish, others):
    r = rig(*[H100] * 8, A100, properties={"new": "0-7"})
    in_demand(r, 1, g=1, **wish)
    in_demand(r, others, g=1)
    for rank in range(8):
        r.hold(rank, f"0-{rank % 4}", "0")
    assert ranks(r, r.submit(g=1)) == [8]


def usable_by(kind, cores, memory, whole, parts):
    """The manual's words, in GPUs."""
    rooms = [units for units in [WHOLE_GPU] * whole + parts if units >= kind.share]
    jobs = min(cores // kind.cores, rounded(memory) // kind.memory if kind.memory else cores)
    if len(rooms) < kind.gpus or not jobs:
        return 0
    served = min(sum(rooms), jobs * kind.gpus * WHOLE_GPU / (WHOLE_GPU // kind.share))
    return (sum(rooms) + served) / 2 / WHOLE_GPU


@pytest.mark.parametrize("seed", range(3))
def test_tallies_give_the_mean_over_the_kinds(seed):
    rng, shares = random.Random(seed), [WHOLE_GPU // 100 * n for n in (10, 25, 47, 81)]
    sizes = [(1, share) for share in shares] + [(gpus, WHOLE_GPU) for gpus in (1, 1, 2, 8)]
    kinds = {
        Kind(rng.randint(1, 20), *size, rng.choice([0, 4096, 49152]), 1, False, None): 32
        for size in sizes
    }
    stick = Yardstick(kinds.items(), 8)
    all_kinds = stick.only(lambda kind: True)
    for _ in range(300):
        cores, memory, whole = rng.randrange(64), rng.randrange(200_000), rng.randint(0, 8)
        parts = sorted(rng.choices(shares, k=rng.randint(0, 8 - whole)))
        found = stick.usable(all_kinds, cores, memory, whole, tuple(parts)) / stick.per_gpu
        mean = sum(usable_by(kind, cores, memory, whole, parts) for kind in kinds) / len(kinds)
        assert found == pytest.approx(mean, abs=0.02)


def test_a_gauge_compares_like_numbers():
    rng, gauge, values = random.Random(1), Gauge(), [0] * 40
    for _ in range(500):
        node, new, least = rng.randrange(40), rng.randrange(70), rng.randint(1, 140)
        gauge.flip(1 << node, values[node] ^ new)
        values[node], some = new, rng.sample(range(40), 5)
        assert gauge.at_least(least) == idset.of(n for n in range(40) if values[n] >= least)
        for find, extreme in ((gauge.lowest, min), (gauge.highest, max)):
            value = extreme(values[n] for n in some)
            assert find(idset.of(some)) == idset.of(n for n in some if values[n] == value)
