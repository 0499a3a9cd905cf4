"""Policy for the site and for each queue: whole nodes, node order, and what a GPU comes with."""

import pytest
from rig import jobspec, machine

from fluxsched_py import config
from fluxsched_py.engine import record
from rlite import idset
from rlite.errors import InputError

WIDE = machine([8, 8], gpus=[0, 1])  # 8 cores for each GPU
DENSE = machine([8, 8], gpus=[0, 0, 1, 1])  # 4
PLAIN = machine([8, 8])


def sizes(site, job):
    """The cores of each slot."""
    return [idset.count(idset.decode(cores)) for cores in site.slots(job, "cores")]


def slots_by_rank(site, job):
    found = {}
    for group in site.groups(job):
        found |= dict.fromkeys(idset.members(idset.decode(group["ranks"])), len(group["slots"]))
    return [found[rank] for rank in sorted(found)]


def mib(site, job):
    return [sum((memory or {}).values()) for memory in site.slots(job, "memory")]


@pytest.mark.parametrize("asked", [{}, {"g": 1}, {"nodes": 1}, {"gpu_share": "1/4"}, {"n": 3}])
def test_any_job_gets_a_whole_node_and_keeps_it_over_a_reload(rig, asked):
    site = rig(WIDE, exclusive=True)
    first = site.submit(**asked)
    assert site.where(first) == "rank0/core[0-15],gpu[0-1]"
    site.reload()
    second = site.submit(**asked)
    assert site.reason(second) in ("too few resources: nodes", "too few resources: GPUs")
    site.free(first)
    assert site.where(second) == "rank0/core[0-15],gpu[0-1]"


@pytest.mark.parametrize(
    ("graphs", "asked", "expected"),
    [
        ([PLAIN] * 4, {"n": 17}, [9, 8]),
        ([PLAIN] * 4, {"n": 7, "c": 5}, [3, 2, 2]),
        ([WIDE] * 4, {"n": 5, "g": 1}, [2, 2, 1]),
        ([machine([2]), PLAIN, PLAIN], {"n": 33}, [2, 16, 15]),
    ],
)
def test_slots_take_the_fewest_whole_nodes_and_are_spread_evenly(rig, graphs, asked, expected):
    site = rig(*graphs, exclusive=True)
    job = site.submit(**asked)
    assert slots_by_rank(site, job) == expected
    assert site.R[job]["execution"]["nslots"] == asked["n"]
    assert "inexact" not in site.R[job]["scheduling"]["topo"]


def test_a_whole_node_queue_and_a_shared_one_use_the_same_nodes_and_nobody_starves(rig):
    site = rig(PLAIN, PLAIN, queues={"batch": {"exclusive": True}})
    small = [site.submit(c=12, queue="debug", time=100) for _ in range(2)]
    whole = site.submit(n=2, queue="batch", time=100)
    assert site.start_time(whole) == 1100
    late = [site.submit(c=4, queue="debug", time=500) for _ in range(2)]
    assert [site.pending(job) for job in late] == [False, True]
    for job in small:
        site.free(job)
    assert site.where(whole).endswith("core[0-15]")


def test_a_virtual_queue_follows_its_parent_unless_it_says_otherwise(rig):
    table = {"queues": {"batch": {"exclusive": True}, "own": {"exclusive": False}}}
    site = rig(PLAIN, PLAIN)
    queues = {"batch": {}, "child": {"parent": "batch"}, "own": {"parent": "batch"}}
    site.inventory.configure(config.parse(table).with_queues(queues))
    assert site.where(site.submit(queue="child")).endswith("core[0-15]")
    assert sizes(site, site.submit(queue="own")) == [1]


def test_a_change_of_config_reaches_pending_jobs(rig):
    site = rig(WIDE, exclusive=True)
    site.hold(cores="0")
    job = site.submit(g=1)
    assert site.pending(job)
    site.configure(exclusive=False, min_cores_per_gpu=16)
    assert site.pending(job)
    site.configure(min_cores_per_gpu="fair")
    assert site.where(job) == "rank0/core[8-15],gpu1"


def test_each_queue_has_its_own_node_order(rig):
    site = rig(WIDE, WIDE, queues={"tight": {"node-order": "pack"}})
    site.hold(rank=1, cores="0-7", gpus="1")  # what is left there is far from its GPU
    assert site.where(site.submit(g=1)).startswith("rank0/")
    assert site.where(site.submit(g=1, queue="tight")).startswith("rank1/")


@pytest.mark.parametrize(
    ("graph", "table", "asked", "expected"),
    [
        (WIDE, {"min_cores_per_gpu": 3}, {"g": 1}, [3]),
        (WIDE, {"min_cores_per_gpu": 3}, {"g": 2}, [6]),
        (WIDE, {"min_cores_per_gpu": 3}, {"g": 1, "c": 5}, [5]),
        (WIDE, {"min_cores_per_gpu": 3}, {"c": 1}, [1]),
        (WIDE, {"min_cores_per_gpu": "fair"}, {"g": 1, "n": 2}, [8, 8]),
        (WIDE, {"min_cores_per_gpu": "fair"}, {"gpu_share": "1/3", "n": 3}, [2, 2, 2]),
        (WIDE, {"min_cores_per_gpu": "fair"}, {"gpu_share": "1/100"}, [1]),
        (WIDE, {"min_cores_per_gpu": "fair", "max_cores_per_gpu": 6}, {"g": 1}, [6]),
        (WIDE, {"min_cores_per_gpu": "fair", "reserve_cores": "0-2"}, {"g": 1, "n": 2}, [5, 5]),
        (machine([8, 8], gpus=[0, 0]), {"min_cores_per_gpu": "fair"}, {"g": 1, "n": 2}, [4, 4]),
        (machine([8, 8], gpus=[(0, 1)]), {"min_cores_per_gpu": "fair"}, {"g": 1}, [16]),
    ],
)
def test_a_gpu_comes_with_local_cores(rig, graph, table, asked, expected):
    site = rig(graph, **table)
    job = site.submit(**asked)
    assert sizes(site, job) == expected
    assert site.started[job].placement.ideal


def test_a_job_with_a_task_for_each_core_gets_no_more_cores(rig):
    spec = jobspec(c=2, g=1, nodes=1)
    spec["attributes"]["system"]["shell"] = {"options": {"per-resource": {"type": "core"}}}
    site = rig(WIDE, min_cores_per_gpu="fair")
    assert sizes(site, site.submit(spec=spec)) == [1, 1]


def test_fair_is_that_of_the_node_that_a_job_gets(rig):
    site = rig(WIDE, DENSE, PLAIN, min_cores_per_gpu="fair", mem_per_core="100M")
    jobs = [site.submit(g=1) for _ in range(6)]
    got = sorted((site.where(j)[:5], *sizes(site, j), *mib(site, j)) for j in jobs)
    assert got == [("rank0", 8, 800)] * 2 + [("rank1", 4, 400)] * 4
    assert {site.cost(job)["reach"] for job in jobs} == {10}


def test_a_job_waits_for_its_fair_cores_and_is_promised_the_first_node_that_has_them(rig):
    site = rig(WIDE, DENSE, min_cores_per_gpu="fair")
    site.hold(rank=0, cores="0-8", time=300)  # leaves enough for a GPU of the other type
    dense = site.hold(rank=1, cores="0-15", time=200)
    job = site.submit(g=1, time=50)
    assert site.start_time(job) == 1200
    site.free(dense)
    assert sizes(site, job) == [4]


def test_slots_are_of_one_size_which_is_the_largest_that_enough_nodes_have(rig):
    site = rig(machine([8, 8], gpus=[(0, 1)]), WIDE, DENSE, min_cores_per_gpu="fair")
    for asked, expected in (({"n": 3}, [4] * 3), ({"nodes": 2}, [8] * 2), ({"n": 7}, [4] * 7)):
        job = site.submit(g=1, **asked)
        assert sizes(site, job) == expected
        site.free(job)


def test_a_drained_gpu_does_not_change_what_is_fair(rig):
    site = rig(DENSE, WIDE, min_cores_per_gpu="fair")
    site.drain(0, ("gpu", "0"), ("gpu", "2"))
    assert sorted(sizes(site, site.submit(g=1))[0] for _ in range(4)) == [4, 4, 8, 8]


@pytest.mark.parametrize(
    ("asked", "expected"),
    [
        ({"c": 2, "n": 2}, [1024, 1024]),
        ({"g": 1}, [3072]),
        ({"g": 1, "c": 8}, [4096]),
        ({"gpu_share": "1/2"}, [1536]),
        ({"g": 1, "mem": "100M"}, [100]),
        ({"nodes": 1, "exclusive": True}, [0]),
    ],
)
def test_memory_is_charged_to_jobs_that_name_none(rig, asked, expected):
    site = rig(WIDE, mem_per_core="512M", mem_per_gpu="3G")
    assert mib(site, site.submit(**asked)) == expected


def test_charged_memory_stays_held_over_a_reload_and_is_a_nested_instance_s(rig):
    site = rig(PLAIN, mem_per_core="2G")
    first = site.submit(c=6)
    _, [(_, grant)] = record.inheritance(site.R[first]["scheduling"]["topo"])
    assert sum(dict(grant.memory).values()) == 12 << 10
    site.reload()
    assert site.reason(site.submit(c=3)) == "too few resources: memory"


def test_nothing_is_charged_where_no_memory_is_known(rig):
    site = rig(machine([4], gib=0), mem_per_core="1G")
    assert mib(site, site.submit()) == [0]


@pytest.mark.parametrize(
    ("table", "asked", "named"),
    [
        ({"max_cores_per_gpu": 4}, {"g": 1, "c": 5}, "5 cores for 1 GPU is over max-cores-per-gpu"),
        ({"max_cores_per_gpu": 4}, {"gpu_share": "1/2", "c": 3}, "1/2 GPU is over max-cores-per"),
        ({"min_cores_per_gpu": 9}, {"g": 2}, "min-cores-per-gpu = 9"),
        ({"mem_per_core": "2G", "mem_per_gpu": "1G"}, {"c": 9, "g": 1}, "mem-per-core = 2G"),
        ({"mem_per_core": "1G", "mem_per_gpu": "9G"}, {"g": 2}, "mem-per-gpu = 9G"),
        ({"cores_per_gpu": 2}, {"c": 13}, "cores-per-gpu = 2"),
        ({"cores_per_gpu": 2}, {"n": 13}, "cores-per-gpu = 2"),
        ({"cores_per_gpu": 2}, {"c": 7, "locality": "numa"}, "cores-per-gpu = 2"),
    ],
)
def test_a_refusal_names_the_key_that_causes_it(rig, table, asked, named):
    site = rig(WIDE, **table)
    assert named in site.denied[site.submit(**asked)]


@pytest.mark.parametrize("asked", [{"c": 17}, {"g": 3}, {"c": 9, "locality": "numa"}])
def test_no_key_is_blamed_for_what_could_not_run_without_it(rig, asked):
    site = rig(WIDE, cores_per_gpu=2, min_cores_per_gpu=4, mem_per_core="2G")
    assert "-per-" not in site.denied[site.submit(**asked)]


def test_the_limit_on_cores_spares_whole_nodes_and_jobs_without_gpus(rig):
    site = rig(WIDE, WIDE, max_cores_per_gpu=2)
    assert sizes(site, site.submit(c=9)) == [9]
    assert sizes(site, site.submit(c=9, g=1, nodes=1, exclusive=True)) == [16]


def test_a_minimum_over_the_maximum_is_refused():
    with pytest.raises(InputError, match=r"queues\.a: min-cores-per-gpu = 8 is over max-cores"):
        config.parse({"max-cores-per-gpu": 4, "queues": {"a": {"min-cores-per-gpu": 8}}})
