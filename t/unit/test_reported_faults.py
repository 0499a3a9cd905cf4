"""Faults that users of other schedulers reported, each on a small machine of our own.

Those that need a job shell or a nested instance are in the sharness tests.
"""

import itertools
from dataclasses import replace

import pytest
from rig import machine

from fluxsched_py.engine.model.work import SLICE
from fluxsched_py.topology.graph import NO_NUMA, Numa

FPGAS = [{"type": "fpga", "items": ["a", "b"]}]


def test_one_numa_node_that_is_not_numbered_0(rig):
    """kubernetes/kubernetes#113781"""
    r = rig(machine([2], ids=[1]))
    assert r.slots(r.submit(c=2), "numa") == ["1"]


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_sparse_numa_ids_in_any_order(rig, order):
    ids, rows = (0, 8, 255), ([10, 40, 20], [40, 10, 30], [20, 30, 10])
    distances = [[rows[a][b] for b in order] for a in order]
    r = rig(machine([2, 2, 2], ids=[ids[n] for n in order], distances=distances))
    assert r.slots(r.submit(c=4), "numa") == ["0,255"]


def work_for(r, **job):
    r.run()
    before = r.work_done
    jobid = r.submit(**job)
    assert r.started[jobid].placement.exact
    return jobid, r.work_done - before


def test_numa_nodes_without_cores_are_not_searched(rig):
    """kubernetes/kubernetes#135541"""
    r = rig(machine([4, 4] + [0] * 32, gpus=[1]))
    job, work = work_for(r, g=1)
    assert r.slots(job, "numa") == ["1"]
    assert r.cost(job) == {"reach": 10, "span": 1, "closeness": 10}
    assert work < SLICE


def test_four_resources_on_eight_numa_nodes_do_not_multiply(rig):
    """kubernetes/kubernetes#131738"""
    items = [{"name": f"u{n}", "numa": n} for n in range(8)]
    declared = [{"type": kind, "items": items} for kind in ("fpga", "dpu")]
    r = rig(machine([4] * 8, gpus=range(8)), resources=declared)
    job, work = work_for(r, c=4, g=1, gres="fpga,dpu")
    assert r.slots(job, "numa", "gpus", "items") == [("0", "0", {"fpga": ["u0"], "dpu": ["u0"]})]
    assert work < 2 * SLICE


def test_half_of_32_numa_nodes(rig):
    job, work = work_for(r := rig(machine([2] * 32)), c=32)
    assert r.cost(job)["span"] == 16
    assert work < SLICE


def test_two_numa_nodes_over_the_same_cores(rig):
    """open-mpi/hwloc#541"""
    graph = machine([4])
    r = rig(replace(graph, numa=(*graph.numa, Numa(8, 1 << 30, 0b1111))))
    assert r.cost(r.submit(c=4, locality="numa"))["span"] == 1
    assert "unsatisfiable" in r.denied[r.submit(c=5)]


def test_cores_under_no_numa_node(rig):
    """open-mpi/hwloc#438"""
    graph = machine([2, 2], ids=[0, NO_NUMA])
    r = rig(replace(graph, numa=graph.numa[:1]))
    job = r.submit(c=4)
    assert r.where(job) == "rank0/core[0-3]"
    assert r.cost(job) == {"span": 2, "closeness": 15}


@pytest.mark.parametrize(
    ("cores", "expected"), [(2, ("3", "6-7", "6-7,14-15")), (4, ("2-3", "4-7", "4-7,12-15"))]
)
def test_a_gpu_that_is_local_to_part_of_a_socket(rig, cores, expected):
    """SlinkyProject/slurm-operator#205"""
    distances = [
        [10 if a == b else 12 if a // 2 == b // 2 else 32 for b in range(4)] for a in range(4)
    ]
    graph = machine([2] * 4, gpus=[3], distances=distances, packages=[0, 0, 1, 1])
    threads = tuple(core._replace(cpus=core.cpus | core.cpus << 8) for core in graph.cores)
    r = rig(replace(graph, cores=threads))
    assert r.slots(r.submit(c=cores, g=1), "numa", "cores", "cpus") == [expected]


def test_gpu_order_is_not_core_order(rig):
    """flux-framework/flux-core#4622"""
    r = rig(machine([2, 2], gpus=[1, 0]))
    jobs = [r.submit(c=2, g=1), r.submit(c=2, g=1)]
    assert {r.where(job) for job in jobs} == {"rank0/core[0-1],gpu1", "rank0/core[2-3],gpu0"}
    r = rig(machine([2, 2], gpus=[1, 0]))
    assert r.slots(r.submit(n=2, c=2, g=1), "gpus", "cores") == [("0", "2-3"), ("1", "0-1")]


@pytest.mark.parametrize("locality", ["best", "ideal"])
def test_every_gpu_of_a_task_gets_local_cores(rig, locality):
    """kubernetes/kubernetes#139430"""
    r = rig(machine([4, 4], gpus=[0, 1]))
    assert r.slots(r.submit(c=4, g=2, locality=locality), "cores") == ["0-1,4-5"]


def test_one_nic_does_not_pull_a_job_across_sockets(rig):
    """kubernetes/kubernetes#106270"""
    r = rig(machine([4, 4]), resources=[{"type": "vf", "count": 2, "numa": 0}])
    first, second = r.submit(c=3, gres="vf"), r.submit(c=3, gres="vf")
    assert (r.slots(first, "numa"), r.slots(second, "numa")) == (["0"], ["1"])
    assert (r.cost(first)["nearness"], r.cost(second)["nearness"]) == ([10], [20])
    r.free(second)
    strict = r.submit(c=3, gres="vf", locality="ideal")
    assert r.reason(strict).startswith("locality")
    r.free(first)
    assert r.slots(strict, "numa") == ["0"]


def test_not_now_is_not_never(rig):
    """kubernetes/kubernetes#84597"""
    r = rig(machine([4, 4]))
    left = r.hold(cores="0-1")
    r.hold(cores="4-5")
    lenient = r.submit(c=3)
    assert r.cost(lenient)["span"] == 2
    r.free(lenient)
    assert "NUMA node" in r.denied[r.submit(c=5, locality="numa")]
    strict = r.submit(c=3, locality="numa")
    assert r.pending(strict)
    r.free(left)
    assert r.slots(strict, "numa") == ["0"]


def test_the_ideal_counts_only_schedulable_cores(rig):
    r = rig(machine([4, 4]), reserve_cores="0,4")
    assert r.cost(r.submit(c=4, locality="ideal"))["span"] == 2


@pytest.mark.parametrize("change", ["none", "drained", "item removed"])
def test_a_reload_keeps_what_a_job_holds(rig, change):
    """flux-framework/flux-core#4862"""
    nodes = [machine([2], gpus=[0])] * 2
    r = rig(*nodes, resources=FPGAS, pools=[{"type": "license", "count": 4}])
    job = r.submit(g=1, gres="fpga[name=b],license:3")
    if change == "drained":
        r.up("0", False)
    if change == "item removed":
        r.table["resources"] = [{"type": "fpga", "items": ["a"]}]
    r.reload()
    r.up("0")
    r.configure(resources=FPGAS)
    licences = r.submit(gres="license:2")
    item = r.submit(gres="fpga[name=b]", requires={"ranks": ["0"]})
    assert r.reason(licences) == "too few resources: license"
    assert r.reason(item) == "too few resources: fpga"
    r.free(job)
    assert r.started.keys() == {job, licences, item}


def test_a_job_of_another_scheduler_keeps_its_ids(rig):
    r = rig(machine([2, 2], gpus=[0, 1]))
    r.hold(cores="0", gpus="1")
    r.reload()
    assert r.where(r.submit(c=3, g=1)) == "rank0/core[1-3],gpu0"


def test_partial_release_and_then_a_reload(rig):
    """flux-framework/flux-sched#1558"""
    declared = [{"type": "fpga", "items": ["a"]}]
    r = rig(machine([1]), machine([1]), resources=declared, pools=[{"type": "lic", "count": 1}])
    job = r.submit(nodes=2, gres="fpga,lic")
    r.free(job, "0")
    r.reload()
    first, second = r.submit(gres="fpga"), r.submit(gres="fpga")
    assert r.where(first) == "rank0/core0"
    assert r.pending(second)
    assert r.ledger.pools_in_use == {"lic": 1}
    r.free(job)
    r.free(job)
    assert r.where(second) == "rank1/core0"
    r.free(first)
    r.free(second)
    one, two = r.submit(gres="fpga,lic"), r.submit(gres="fpga,lic")
    assert one in r.started
    assert r.reason(two) == "too few resources: lic"


@pytest.mark.parametrize("requires", [None, {"properties": ["x"]}])
@pytest.mark.parametrize("then", ["undrain", "shrink"])
def test_a_down_node_is_never_used(rig, requires, then):
    """flux-framework/flux-core#4424"""
    r = rig(machine([4]), machine([2, 2]), properties={"x": "0-1"})
    better = r.submit(c=3, requires=requires)
    assert r.where(better).startswith("rank0")
    r.free(better)
    r.up("0", False)
    assert r.where(r.submit(c=3, requires=requires)).startswith("rank1")
    both = r.submit(nodes=2, requires=requires)
    assert r.reason(both).startswith("down nodes")
    if then == "undrain":
        r.up("0")
        assert both in r.started
    else:
        r.inventory.shrink(0b1)
        r.run()
        assert "unsatisfiable" in r.denied[both]


@pytest.mark.parametrize("policy", ["easy", "fcfs", "conservative"])
def test_jobs_for_a_drained_node_hide_no_others(rig, policy):
    """flux-framework/flux-sched#1210"""
    r = rig(machine([4]), machine([4]), queue_depth=2, queue_policy=policy)
    r.up("0", False)
    for cores in (1, 2, 3):
        r.enqueue(c=cores, requires={"ranks": ["0"]})
    assert r.where(r.submit()) == "rank1/core0"


def test_small_jobs_do_not_starve_a_strict_one(rig):
    """ROCm/spur#732"""
    r = rig(machine([2, 2]))
    busy = [r.hold(cores="0", time=10), r.hold(cores="2", time=10)]
    strict = r.submit(c=2, locality="numa", time=100)
    small = [r.submit(time=100) for _ in range(5)]
    assert sum(job in r.started for job in small) == 1
    r.run(10)
    for job in busy:
        r.free(job)
    assert r.started[strict].time == 1010


def test_a_displaced_job_loses_its_estimate(rig):
    """flux-framework/flux-sched#1424"""
    r = rig(machine([2]))
    r.hold(cores="0-1", time=100)
    first = r.submit(c=2, time=50)
    r.run(1)
    assert r.notes[first].estimate == 1100
    urgent = r.submit(c=2, time=50, priority=31)
    assert (r.notes[first].estimate, r.notes[urgent].estimate) == (None, 1100)


def test_the_search_is_not_repeated_for_each_node(rig):
    """flux-framework/flux-sched#1171"""

    def work(nodes):
        r = rig(*[machine([8, 8])] * nodes, properties={"x": f"1-{nodes - 1}"})
        r.submit(requires={"properties": ["x"]})
        before = r.work_done
        for _ in range(100):
            assert r.submit(requires={"properties": ["x"]}) in r.started
        return r.work_done - before

    assert work(16384) < 1.5 * work(16)


def test_thousands_of_pinned_jobs_do_not_stall_a_pass(rig):
    """flux-framework/flux-sched#1222"""
    r = rig(*[machine([2])] * 16384)
    r.submit(nodes=5000, exclusive=True)
    pinned = [r.enqueue(requires={"hostlist": [f"n{n}"]}) for n in range(5000)]
    assert all(r.slice() < 2 * SLICE for _ in range(20))
    for job in pinned:
        r.engine.cancel(job)
    assert r.where(r.submit()) == "rank5000/core0"


def test_spreading_ends_when_leftovers_hold_no_slot(rig):
    """kubernetes/kubernetes#140730"""
    r = rig(machine([3, 3]))
    assert r.where(r.submit(n=3, c=2, locality="spread")) == "rank0/core[0-5]"


def test_jobs_submitted_together_get_different_domains(rig):
    """kubernetes/kubernetes#84749"""
    r = rig(machine([4, 4]))
    jobs = [r.enqueue(c=3, locality="numa") for _ in range(2)]
    r.run()
    assert [r.slots(job, "numa") for job in jobs] == [["0"], ["1"]]


def test_the_side_with_more_gpus_gets_more_cores(rig):
    """kubernetes/kubernetes#136431"""
    r = rig(machine([8, 8], gpus=[0, 1, 1]))
    assert r.slots(r.submit(c=6, g=3), "numa") == ["1"]


def test_distance_breaks_a_tie_of_links(rig):
    """NVIDIA/go-gpuallocator#17"""
    links = dict.fromkeys(itertools.combinations(range(4), 2), 100)
    r = rig(machine([4, 4], gpus=[0, 1, 0, 1], links=links))
    assert r.slots(r.submit(c=2, g=2), "gpus") == ["0,2"]
