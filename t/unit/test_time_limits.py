"""`topo.min-time` fits a job into a gap and lets it grow; `topo.start-within` ends its wait."""

import pytest
from rig import Rig, jobspec, machine, on, whole

from fluxsched_py.engine import JobspecReader
from rlite.errors import InputError

NODE = machine([2, 2], gpus=[0, 1])


def limit(rig, job):
    expiration = rig.ledger.jobs[job].expiration
    return expiration and expiration - rig.started[job].time


@pytest.mark.parametrize("asked", [5000, 0])
@pytest.mark.parametrize("reload", [False, True])
def test_a_job_fills_the_time_before_a_window_and_grows_when_that_goes(asked, reload):
    rig = Rig(NODE, NODE)
    rig.reserve("window", "0-1", 1000, 100)
    too_long, job = (rig.submit(**whole(1), time=asked, min_time=it) for it in (1001, 100))
    assert rig.pending(too_long) and rig.started[job].expiration == rig.now + 1000
    rig.cancel(too_long)
    if reload:
        rig.reload()
    rig.reserve("later", "0-1", 3000, 100)
    rig.unreserve("window")
    rig.run(2)
    assert limit(rig, job) == 3000
    rig.unreserve("later")
    assert limit(rig, job) == asked and len(rig.extended) == 2
    rig.check()


def test_a_job_that_fits_whole_gets_its_whole_limit():
    rig = Rig(NODE, NODE)
    rig.reserve("window", "0", 1000, 100)
    job = rig.submit(**whole(1), time=5000, min_time=100)
    assert (rig.ranks(job), limit(rig, job), rig.started[job].asked_limit) == ("1", 5000, 0)


def test_a_job_takes_the_longest_gap():
    rig = Rig(NODE, NODE, NODE)
    for rank, start in enumerate((200, 900, 500)):
        rig.reserve(f"window{rank}", str(rank), start, 100)
    job = rig.submit(**whole(1), time=5000, min_time=100)
    assert (rig.ranks(job), limit(rig, job)) == ("1", 900)


@pytest.mark.parametrize("reload", [False, True])
def test_a_limit_never_grows_into_a_promise(reload):
    rig = Rig(NODE, NODE)
    rig.submit(**whole(1), time=300)
    promised = rig.submit(**whole(2), time=50)
    job = rig.submit(**whole(1), time=5000, min_time=100)
    if reload:
        rig.reload(pause=1.5)
    rig.run(10)
    assert limit(rig, job) == 300 and not rig.extended
    rig.cancel(promised)
    assert limit(rig, job) == 5000


def test_behind_jobs_without_a_limit_a_job_without_one_gets_only_its_least():
    rig = Rig(NODE, NODE)
    rig.submit(**whole(1)), rig.submit(**whole(2))
    assert limit(rig, rig.submit(**whole(1), min_time=100)) == 100


def test_a_later_promise_does_not_cut_a_job_short():
    rig = Rig(NODE, queue_policy="conservative")
    rig.submit(**whole(1), time=100)
    job, later = rig.submit(**whole(1), time=900, min_time=10), rig.submit(**whole(1), time=10)
    assert rig.start_time(later) == rig.now + 1000
    rig.live(100)
    assert limit(rig, job) == 900


def test_a_limit_that_the_owner_has_set_stays():
    rig = Rig(NODE)
    rig.reserve("window", "0", 1000, 100)
    job = rig.submit(time=5000, min_time=100)
    rig.engine.set_expiration(job, rig.now + 200)
    rig.unreserve("window")
    assert limit(rig, job) == 200


def test_a_job_does_not_grow_into_the_room_that_its_quota_keeps():
    rig = Rig(NODE, NODE, quotas={"a": {"gpus": 2}})
    rig.enrol(a=[0])
    rig.submit(g=1, time=300)
    large, job = rig.submit(g=2, time=50), rig.submit(g=1, time=5000, min_time=100)
    assert limit(rig, job) == 300
    rig.cancel(large)
    assert limit(rig, job) == 5000


def test_inside_a_reservation_a_job_may_ask_for_more_than_it_lasts():
    rig = Rig(NODE)
    rig.reserve("ours", "0", 0, 1000, users=(0,))
    assert limit(rig, rig.submit(time=5000, min_time=100, reservation="ours")) == 1000


@pytest.mark.parametrize("within", [0, 60])
@pytest.mark.parametrize("reload", [False, True])
def test_a_job_that_has_not_started_in_time_fails_with_its_reason(within, reload):
    rig = Rig(NODE)
    assert rig.submit(g=2, start_within=within) in rig.started
    job, behind = rig.submit(c=3, g=1, start_within=within), rig.submit(c=3)
    if within:
        rig.run(59)
        if reload:
            rig.reload()
            rig.run()
        assert rig.pending(job) and rig.pending(behind)
        rig.run(1)
    assert "not started within topo.start-within" in rig.denied[job]
    assert "too few resources: GPUs" in rig.denied[job] and behind in rig.started
    rig.check()


def test_a_job_that_needs_down_nodes_or_is_held_fails_in_time_too():
    rig = Rig(NODE, NODE)
    rig.up("1", False)
    down, held = rig.submit(**on(1), start_within=5), rig.submit(priority=0, start_within=5)
    rig.run(5)
    assert "down nodes" in rig.denied[down] and "held" in rig.denied[held]


def test_a_job_that_is_preempting_does_not_waste_its_victims():
    rig = Rig(NODE, preempt=True)
    rig.submit(**whole(1), after=0)
    job = rig.submit(start_within=0)
    rig.live(30)
    assert job in rig.started


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"time": 60, "min_time": "2m"}, "topo.min-time = 2m is above the job's time limit of 1m"),
        ({"min_time": "-1"}, "topo.min-time"),
        ({"min_time": 0}, "1s or more"),
        ({"min_time": "inf"}, "finite"),
        ({"start_within": "-5m"}, "topo.start-within"),
    ],
)
def test_bad_times_are_refused(options, text):
    with pytest.raises(InputError, match=text):
        JobspecReader().read(jobspec(**options))
