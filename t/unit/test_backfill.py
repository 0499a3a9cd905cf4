"""Queue policies, reservations, and what pending jobs are told."""

import math

import pytest
from rig import machine

from fluxsched_py.engine.running.occupancy import OVERRUN_GRACE
from fluxsched_py.engine.serving.annotations import FRONT


@pytest.fixture
def blocked(rig):
    """Six cores. Job 1 has two until 1100, and job 2 waits for five."""

    def build(**table):
        r = rig(machine([6]), **table)
        r.hold(cores="0-1", time=100)
        r.submit(c=5, time=100)
        return r

    return build


@pytest.mark.parametrize(
    ("job", "passes"),
    [
        ({"c": 4, "time": 100}, True),
        ({"c": 4, "time": 101}, False),
        ({"c": 4}, False),
        ({"c": 1, "time": 500}, True),
        ({"c": 1}, True),
        ({"c": 2}, False),
    ],
)
def test_a_job_passes_if_it_ends_in_time_or_uses_nothing_promised(blocked, job, passes):
    r = blocked()
    later = r.submit(**job)
    assert (later in r.started) == passes
    assert passes or r.reason(later) == "would delay 2"
    assert r.start_time(2) == 1100


def test_fcfs_lets_nothing_pass(blocked):
    r = blocked(queue_policy="fcfs")
    assert r.reason(r.submit(time=1)) == "behind 2"


def test_a_short_job_passes_a_longer_one_of_the_same_shape(blocked):
    r = blocked()
    long, short = r.submit(c=4, time=500), r.submit(c=4, time=50)
    assert (r.pending(long), r.started[short].backfilled_past) == (True, 2)


@pytest.mark.parametrize(("policy", "passes"), [("easy", True), ("conservative", False)])
def test_only_conservative_protects_the_second_job(blocked, policy, passes):
    r = blocked(queue_policy=policy)
    second = r.submit(c=6, time=100)
    assert (r.submit(time=1000) in r.started) == passes
    assert passes or r.start_time(second) == 1200


def test_reservation_depth(blocked):
    r = blocked(queue_policy="conservative", reservation_depth=3)
    starts = [r.start_time(r.submit(c=6, time=100)) for _ in range(3)]
    assert starts[:2] == [1200, 1300]
    assert math.isnan(starts[2])


@pytest.mark.parametrize("policy", ["easy", "fcfs"])
def test_queues_on_disjoint_nodes_have_their_own_promises(rig, policy):
    r = rig(machine([2]), machine([2]), properties={"a": "0", "b": "1"}, queue_policy=policy)
    r.hold(0, "0", time=100)
    a = r.submit(c=2, time=10, requires={"properties": ["a"]})
    assert r.submit(time=200, requires={"properties": ["b"]}) in r.started
    b = r.submit(c=2, time=10, requires={"properties": ["b"]})
    assert (r.start_time(a), r.start_time(b)) == (1100, 1200)


def test_jobs_without_limits_do_not_starve_a_large_one(rig):
    r = rig(machine([2]))
    small = [r.submit(), r.submit()]
    large = r.submit(c=2)
    later = r.submit()
    r.free(small[0])
    assert r.reason(later) == f"would delay {large}"
    assert r.notes[large].estimate is None
    r.free(small[1])
    assert large in r.started


def test_holding_the_first_job_frees_its_promise(blocked):
    r = blocked()
    later = r.submit(c=4, time=500)
    r.prioritize(2, 0)
    assert later in r.started
    assert r.reason(2).startswith("held")
    assert r.notes[2].estimate is None
    r.prioritize(2, 16)
    r.run(1)
    assert r.notes[2].estimate == 1500


def test_a_longer_limit_moves_the_estimate_and_lets_more_pass(blocked):
    r = blocked()
    later = r.submit(c=4, time=500)
    r.engine.set_expiration(1, 2000)
    r.run(1)
    assert later in r.started
    assert r.notes[2].estimate == 2000


def test_a_drain_moves_the_promise(rig):
    r = rig(machine([1]), machine([1]))
    r.hold(0, "0", time=100)
    r.hold(1, "0", time=200)
    job = r.submit(time=10)
    r.up("0", False)
    assert r.notes[job].estimate == 1200


def test_an_overrun_leaves_no_stale_estimate_and_is_planned_around(blocked):
    r = blocked()
    r.run(101)
    assert r.notes[2].estimate is None
    later = r.submit(c=4, time=30)
    assert r.pending(later)
    r.run(OVERRUN_GRACE)
    assert later in r.started
    assert r.notes[2].estimate is None or r.notes[2].estimate > r.now


def test_a_job_that_waits_for_a_licence_is_not_starved(rig):
    r = rig(machine([8]), pools=[{"type": "license", "count": 3}])
    running = [r.submit(gres="license", time=time) for time in (10, 100)]
    large = r.submit(gres="license:3", time=10)
    assert r.start_time(large) == 1100
    r.free(running[0])
    assert r.reason(r.submit(gres="license", time=200)) == f"would delay {large}"
    assert r.submit(gres="license", time=20) in r.started


def test_only_the_licences_that_a_promise_leaves_go_to_long_jobs(rig):
    r = rig(machine([8]), pools=[{"type": "license", "count": 4}])
    r.submit(gres="license:2", time=100)
    r.submit(gres="license:3", time=10)
    assert [r.submit(gres="license", time=200) in r.started for _ in range(2)] == [True, False]


def test_a_licence_that_comes_back_early_elsewhere_moves_the_estimate(rig):
    r = rig(machine([2]), machine([2]), pools=[{"type": "license", "count": 3}])
    there = {"gres": "license", "requires": {"ranks": ["1"]}}
    r.submit(gres="license", time=10, requires={"ranks": ["0"]})
    _, last = r.submit(**there, time=100), r.submit(**there, time=200)
    job = r.submit(gres="license:2", time=10, requires={"ranks": ["0"]})
    assert r.start_time(job) == 1100
    r.free(last)
    assert r.start_time(job) == 1010


@pytest.mark.parametrize("nodes", [None, 1])
def test_shares_do_not_starve_a_job_for_a_whole_gpu(rig, nodes):
    r = rig(machine([8], gpus=[0]))
    share = r.submit(gpu_share="1/4", time=100)
    whole = r.submit(g=1, nodes=nodes, time=10)
    assert r.start_time(whole) == 1100
    assert r.reason(r.submit(gpu_share="1/4", time=200)) == f"would delay {whole}"
    r.free(share)
    assert whole in r.started


def test_a_promise_that_ends_in_mid_pass_lets_earlier_jobs_start(rig):
    r = rig(machine([6]), machine([6]))
    r.hold(0, "0-1", time=10)
    r.hold(0, "2-3", time=100)
    r.hold(1, "0-5", time=1000)
    here = {"ranks": ["0"]}
    r.submit(c=4, time=100, requires=here)
    small = r.submit(c=2, time=50, requires=here)
    r.submit(c=6, time=10)
    assert r.pending(small)
    r.submit(c=6, time=10, requires=here, priority=31)
    assert small in r.started


REASONS = {
    "too few resources: cores": {"n": 7},
    "too few resources: GPUs": {"n": 3, "g": 1},
    "too few resources: nodes": {"nodes": 2, "exclusive": True},
    "fragmentation: enough is free, but scattered over nodes": {"c": 4},
    "locality: enough is free, but not numa": {"c": 3, "locality": "numa"},
    "locality: enough is free, but not ideal": {"c": 2, "g": 1, "locality": "ideal"},
    "locality: enough is free, but not max-distance": {"c": 2, "g": 1, "max_distance": 10},
}


@pytest.mark.parametrize(("reason", "job"), REASONS.items())
def test_reasons(rig, reason, job):
    r = rig(*[machine([3, 3], gpus=[0, 1])] * 2)
    for rank in (0, 1):
        r.hold(rank, "0-1,3", "1")
    assert r.reason(r.submit(**job)) == reason


def test_notes_do_not_cost_a_message_for_each_job_on_each_pass(rig):
    r = rig(machine([1]))
    jobs = [r.enqueue(time=10) for _ in range(3 * FRONT)]
    r.run(10)
    assert r.notes.keys() >= set(jobs[1:])
    before = r.messages
    for job in jobs[:50]:
        r.free(job)
        r.run(5)
    assert r.messages - before <= 4 * 50
