"""Jobs that come back changed, and a cluster that changes under the queue."""

import math

import pytest
from rig import jobspec, machine

from fluxsched_py.broker.stats import Stats
from fluxsched_py.engine import JobspecReader, report
from fluxsched_py.engine.node.cache import PlacerCache
from fluxsched_py.topology import graph

PLAIN = machine([4])
LICENCES = [{"type": "licence", "count": 10}]


@pytest.mark.parametrize(
    ("change", "starts"),
    [({"time": 50}, True), ({"time": 900}, False), ({"time": 500, "c": 1}, True)],
)
def test_a_job_that_comes_back_is_judged_as_it_now_is(rig, change, starts):
    r = rig(machine([6]))
    r.hold(cores="0-1", time=100)
    r.submit(c=5, time=100)
    twin, job = r.submit(c=4, time=500), r.submit(c=4, time=500)
    r.cancel(job)
    r.submit(jobid=job, **{"c": 4, **change})
    r.cancel(twin)
    assert (job in r.started, r.start_time(2)) == (starts, 1100)
    r.check()


def test_a_fault_while_placing_one_job_harms_no_other(rig, monkeypatch):
    allocation, failed = PlacerCache.allocation, []

    def fail_once(*arguments):
        if not failed:
            failed.append(True)
            raise KeyError("a bug")
        return allocation(*arguments)

    monkeypatch.setattr(PlacerCache, "allocation", fail_once)
    r = rig(machine([32]))
    r.faults = []
    jobs = [r.enqueue() for _ in range(20)]
    r.run()
    assert (list(r.denied), list(r.started), len(r.faults)) == (jobs[:1], jobs[1:], 1)
    r.check()


@pytest.mark.parametrize("reload", [False, True])
def test_an_exclusive_node_stays_so_when_it_gains_cores(rig, reload):
    r = rig(PLAIN, reserve_cores=2)
    whole, other = r.submit(nodes=1, exclusive=True), r.submit()
    if reload:
        r.reload()
    r.configure(reserve_cores=0)
    assert r.pending(other)
    r.free(whole)
    assert other in r.started


def test_whole_node_jobs_take_a_node_with_a_drained_gpu_last(rig):
    r = rig(*[machine([4], gpus=[0, 0])] * 3)
    r.drain(0, ("gpu", "1"))
    first, second = (r.submit(g=1, nodes=nodes, exclusive=True) for nodes in (2, 1))
    assert [r.groups(job)[0]["ranks"] for job in (first, second)] == ["1-2", "0"]


@pytest.mark.parametrize("how", ["finish", "partial release"])
def test_a_job_that_is_over_is_planned_to_free_its_nodes_soon(rig, how):
    r = rig(PLAIN, PLAIN)
    over = r.submit(nodes=2, exclusive=True, time=3600)
    wide, later = r.submit(nodes=2, exclusive=True, time=60), r.submit(time=1800)
    if how == "finish":
        r.engine.job_over(over)
        r.run()
    else:
        r.free(over, "0")
    assert (r.start_time(wide), r.pending(later)) == (r.now, True)
    r.free(over)
    assert wide in r.started


def test_extending_the_instance_refreshes_the_forecast(rig):
    r = rig(PLAIN)
    r.inventory.set_expiration(1050)
    r.hold(cores="0-1", time=100)
    job = r.submit(c=4, time=10)
    assert r.start_time(job) == math.inf
    r.inventory.set_expiration(5000)
    r.run()
    assert r.start_time(job) == 1100


# Spread over two NUMA nodes, a lone slot is far from its GPU. Two slots take one side each.
ONLY_IN_PAIRS = {"n": 2, "c": 2, "g": 1, "locality": "spread", "max_distance": 10}
TWO_SIDES = machine([4, 4], gpus=[0, 1])


def test_a_job_that_fits_only_in_pairs_keeps_clear_of_a_promise(rig):
    r = rig(TWO_SIDES, TWO_SIDES)
    first = r.submit(nodes=1, exclusive=True, time=600)
    wide = r.submit(nodes=2, exclusive=True, time=60)
    late = r.submit(time=86400, **ONLY_IN_PAIRS)
    assert (r.reason(late), r.start_time(wide)) == (f"would delay {wide}", 1600)
    r.free(first)
    r.free(wide)
    assert late in r.started


def test_a_job_that_fits_only_in_pairs_is_divided_into_pairs(rig):
    r = rig(TWO_SIDES, TWO_SIDES)
    job = r.submit(**{**ONLY_IN_PAIRS, "n": 4})
    assert r.where(job) == "rank[0-1]/core[0-1,4-5],gpu[0-1]"


def test_a_count_range_is_charged_for_the_slots_that_it_got(rig):
    r = rig(PLAIN, pools=LICENCES)
    spec = jobspec(n={"min": 1, "max": 8})
    spec["resources"][0]["with"].append({"type": "licence", "count": 2})
    job = r.submit(spec=spec)
    assert (len(r.slots(job, "cores")), r.ledger.pools_in_use) == (4, {"licence": 8})


def test_asking_why_at_once_does_not_disarm_a_wait(rig):
    r = rig(machine([2, 2]))
    r.hold(cores="0,2")
    job = r.enqueue(c=2, wait="30s")
    assert r.ask(report.why, job)
    r.run(29)
    assert r.pending(job)
    r.run(2)
    assert job in r.started


def test_a_dry_run_at_urgency_0_says_held(rig):
    ask, duration = JobspecReader().read(jobspec())
    assert rig(PLAIN).ask(report.dry_run, ask, duration, 0)["reason"]["kind"] == "held"


def test_no_strict_locality_is_met_on_a_node_without_a_topology(rig):
    r = rig(graph.flat(0b1111, 0), machine([2, 2]))
    r.hold(rank=1, cores="0,2")
    assert r.pending(r.submit(c=2, locality="numa"))
    assert "topology is unknown" in r.denied[r.submit(c=3, locality="numa")]


@pytest.mark.parametrize(("depth", "starts"), [(2, False), (3, True)])
def test_queue_depth_counts_blocked_kinds_of_job(rig, depth, starts):
    r = rig(machine([8]), queue_depth=depth)
    r.hold(cores="0-3", time=100)
    for cores in (5, 5, 5, 6, 7):
        r.submit(c=cores, time=100)
    assert (r.submit(time=10) in r.started) == starts


def test_the_mean_match_time_is_not_above_the_maximum(rig):
    stats = Stats()
    for starts, seconds in ((0, 0.5), (0, 0.5), (1, 0.001), (0, 3), (4, 0.002), (0, 9)):
        stats.matched(starts, seconds)
    times = stats.report(rig(PLAIN).engine)["match_ms"]
    assert (times["mean"], times["max"]) == (pytest.approx(800.6), 1001)
