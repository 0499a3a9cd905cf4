"""Waits and grace times keep their length when the clock is set. The calendar follows it."""

import pytest
from rig import machine

NODE = machine([4, 4], gpus=[0, 1])
JUMPS = pytest.mark.parametrize("seconds", [-3600, 3600])


def jump(r, seconds):
    r.now += seconds
    r.engine.clock_jumped(seconds)
    r.run()


def later(rig, *graphs, **table):
    r = rig(*graphs, **table)
    r.now = 10_000
    return r


@JUMPS
def test_a_grace_time(rig, seconds):
    r = later(rig, NODE, preempt=True)
    standby, job = r.submit(c=8, after=0), r.submit()
    r.live(10)
    jump(r, seconds)
    r.live(100)
    assert r.started[job].time == 10_030 + seconds and r.victims == [standby] and not r.spared


@JUMPS
def test_the_time_until_a_job_may_be_preempted(rig, seconds):
    r = later(rig, NODE, preempt=True)
    r.submit(c=8, after=100)
    job = r.submit()
    jump(r, seconds)
    r.live(200)
    assert r.started[job].time == 10_130 + seconds


@JUMPS
def test_a_wait_for_locality(rig, seconds):
    r = later(rig, NODE)
    r.hold(cores="0-2")
    r.hold(cores="4-6")
    job = r.submit(c=2, locality="numa", wait=60)
    jump(r, seconds)
    r.live(100)
    assert r.started[job].time == 10_060 + seconds


@JUMPS
def test_reasons_and_estimates(rig, seconds):
    r = later(rig, NODE)
    r.submit(c=8, time=500)
    first = r.submit()
    r.run(3)
    jump(r, seconds)
    assert r.reason(r.submit(g=1)).startswith("too few")
    assert r.notes[first].estimate == 10_500 + seconds


@pytest.mark.parametrize(("start", "seconds"), [(3000, 3600), (-3700, -3600)])
def test_a_period_that_the_clock_lands_in_is_under_way(rig, start, seconds):
    r = later(rig, NODE)
    r.reserve("class", "0", start, 1000, users=(7,), repeat="daily")
    job = r.submit(reservation="class", user=7, time=60)
    assert r.pending(job)
    jump(r, seconds)
    assert job in r.started
