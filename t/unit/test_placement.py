"""Requests of every form, locality that a job insists on, and site policy."""

import pytest
from rig import jobspec, machine

DISTANCES = [[10 if a == b else 12 if a // 2 == b // 2 else 32 for b in range(4)] for a in range(4)]
NODE = machine([4] * 4, gpus=[3, 1], distances=DISTANCES, packages=[0, 0, 1, 1], nics=[2])


def shaped(*chain):
    """A jobspec from (type, count) or (type, count, "x"), each inside the last."""
    inner = []
    for kind, count, *exclusive in reversed(chain):
        vertex = {"type": kind, "count": count, "exclusive": bool(exclusive), "with": inner}
        inner = [vertex]
    return {**jobspec(), "resources": inner}


def test_the_best_node_of_all_types_wins(rig):
    r = rig(machine([2, 2], gpus=[0]), machine([4], gpus=[0]))
    assert r.where(r.submit(c=3, g=1)) == "rank1/core[0-2],gpu0"


def test_fewest_nodes_come_before_cost(rig):
    r = rig(machine([2]), machine([2]), machine([1] * 4))
    assert r.where(r.submit(n=4)) == "rank2/core[0-3]"


def test_ties_keep_idle_nodes_whole(rig):
    r = rig(NODE, NODE)
    r.hold(1, "0")
    assert r.where(r.submit(c=2)).startswith("rank1")


@pytest.mark.parametrize(("order", "rank"), [("best", "rank0"), ("pack", "rank1")])
def test_node_order(rig, order, rank):
    r = rig(NODE, NODE, node_order=order)
    r.hold(1, "4-7,12-15")
    assert r.where(r.submit(g=1)).startswith(rank)


def test_a_job_without_gpus_leaves_them_their_cores(rig):
    r = rig(NODE)
    assert {r.slots(r.submit(c=4), "numa")[0] for _ in range(2)} == {"0", "2"}


def test_cores_beside_a_busy_gpu_are_spared_too(rig):
    r = rig(NODE)
    r.hold(cores="4", gpus="1")
    assert r.slots(r.submit(c=2), "numa") == ["0"]


def test_an_exclusive_node_is_idle_and_whole(rig):
    r = rig(NODE, NODE)
    r.hold(0, "0")
    job = r.submit(nodes=1, exclusive=True)
    assert r.where(job) == "rank1/core[0-15],gpu[0-1]"
    assert r.R[job]["execution"]["nslots"] == 1


def test_tasks_on_a_whole_node_are_paired_with_their_gpus(rig):
    r = rig(NODE)
    job = r.submit(n=2, g=1, nodes=1, exclusive=True)
    assert r.slots(job, "gpus", "cores") == [("0", "8-15"), ("1", "0-7")]


@pytest.mark.parametrize(
    ("count", "nodes"), [({"min": 2}, 5), ("2-4", 4), ("1-8:2:*", 4), ("1,3,7", 3)]
)
def test_a_count_range_takes_as_many_as_fit(rig, count, nodes):
    r = rig(*[NODE] * 5)
    assert r.started[r.submit(nodes=count)].placement.nnodes == nodes


LEVELS = {
    "a whole NUMA node": ([("slot", 1), ("numa", 1, "x")], ["0-3"]),
    "a whole socket": ([("slot", 1), ("socket", 1, "x")], ["0-7"]),
    "a slot over two NUMA nodes": ([("slot", 1), ("numa", 2), ("core", 1)], ["0,4"]),
    "slots in each socket": (
        [("node", 1), ("socket", 2), ("slot", 1), ("core", 2)],
        ["0-1", "8-9"],
    ),
}


@pytest.mark.parametrize(("chain", "cores"), LEVELS.values(), ids=LEVELS)
def test_levels_in_the_shape(rig, chain, cores):
    r = rig(machine([4] * 4, distances=DISTANCES, packages=[0, 0, 1, 1]))
    assert r.slots(r.submit(spec=shaped(*chain)), "cores") == cores


def test_socket_locality_waits_for_one_socket(rig):
    r = rig(NODE)
    first = r.hold(cores="0-3")
    r.hold(cores="8-11")
    job = r.submit(c=6, locality="socket")
    assert r.pending(job)
    r.free(first)
    assert r.slots(job, "numa") == ["0-1"]


def test_spread_is_even(rig):
    r = rig(NODE)
    assert r.slots(r.submit(c=8, locality="spread"), "cores") == ["0-1,4-5,8-9,12-13"]


@pytest.mark.parametrize(("limit", "starts"), [(10, False), (12, True)])
def test_max_distance(rig, limit, starts):
    r = rig(NODE)
    r.hold(cores="4-7,12-15")
    assert (r.submit(g=1, max_distance=limit) in r.started) == starts


def test_wait_insists_and_then_takes_what_is_free(rig):
    r = rig(NODE)
    r.hold(cores="4-7,12-15")
    job = r.submit(g=1, wait="1m")
    r.run(59)
    assert r.pending(job)
    r.run(2)
    assert (r.started[job].time, r.cost(job)["reach"]) == (1060, 12)


def test_a_job_beats_its_queue_which_beats_the_site(rig):
    r = rig(NODE, locality="numa", queues={"wide": {"locality": "socket"}})
    assert r.submit(c=5) in r.denied
    assert r.submit(c=9, queue="wide") in r.denied
    assert r.submit(c=5, queue="wide") in r.started
    assert r.submit(c=9, queue="wide", locality="best") in r.started


@pytest.mark.parametrize("glob", ["mlx5_*", "nic", "0000:80:00.0", "80:00.0", "MLX5_0,cuda0"])
def test_near_a_device(rig, glob):
    r = rig(NODE)
    assert r.slots(r.submit(c=2, near=glob), "numa") == ["2"]


def test_near_is_binding_with_ideal(rig):
    r = rig(NODE)
    r.hold(cores="8-11")
    assert r.cost(r.submit(near="mlx5_0"))["nearness"] == [12]
    assert r.reason(r.submit(near="mlx5_0", locality="ideal")).startswith("locality")


def test_a_job_on_several_nodes_prefers_gpus_with_a_near_nic(rig):
    r = rig(*[machine([2, 2], gpus=[0, 1], nics=[1])] * 2)
    assert r.slots(r.submit(nodes=2, g=1), "gpus", "nic") == [("1", "mlx5_0")]


REFUSALS = {
    "17 cores": ({"c": 17}, "16"),
    "3 GPUs": ({"g": 3}, "2 GPUs"),
    "3 nodes": ({"nodes": 3}, "2"),
    "too wide for a NUMA node": ({"c": 5, "locality": "numa"}, "4 cores"),
    "too wide for a distance": ({"c": 9, "g": 1, "max_distance": 12}, "distance"),
    "no such device": ({"near": "mlx6_*"}, "mlx5_0"),
    "no such property": ({"requires": {"properties": ["fats"]}}, "fast"),
    "no such type": ({"spec": shaped(("slot", 1), ("core", 1), ("gpus", 1))}, "did you mean 'gpu'"),
}


@pytest.mark.parametrize(("job", "named"), REFUSALS.values(), ids=REFUSALS)
def test_a_refusal_names_the_nearest_thing_that_exists(rig, job, named):
    r = rig(NODE, NODE, properties={"fast": "0"})
    assert named in r.denied[r.submit(**job)]


@pytest.mark.parametrize(("setting", "left"), [(2, "0-2,4-10,12-15"), ("0,15", "1-14")])
def test_exclusive_jobs_honour_reserved_cores(rig, setting, left):
    r = rig(NODE, reserve_cores=setting)
    assert r.where(r.submit(nodes=1, exclusive=True)) == f"rank0/core[{left}],gpu[0-1]"


def test_cores_are_held_back_only_while_their_gpu_is_free(rig):
    r = rig(machine([4], gpus=[0]), cores_per_gpu=2)
    assert r.submit(c=2) in r.started
    third = r.submit()
    assert "held back" in r.reason(third)
    assert r.submit(g=1, priority=31) in r.started
    assert third in r.started


def test_released_cores_reach_a_job_that_has_no_reservation(rig):
    r = rig(machine([4], gpus=[0]), cores_per_gpu=2)
    r.submit(c=2, time=100)
    first, second = r.submit(c=2, time=10), r.submit(time=10)
    assert r.pending(second)
    assert r.submit(g=1, time=10) in r.started
    assert (r.pending(first), second in r.started) == (True, True)


def test_policy_changes_under_running_jobs(rig):
    r = rig(machine([4]))
    running = r.submit(c=4)
    large, small = r.submit(c=4), r.submit(c=3)
    r.configure(reserve_cores="0")
    assert large in r.denied
    r.free(running)
    assert r.where(small) == "rank0/core[1-3]"
