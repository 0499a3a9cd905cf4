"""Where the engine puts restarted jobs, and how the nodes' repairs break ties."""

import pytest
from rig import Rig, machine, network, on, whole

from fluxsched_py.engine.model.advance import DAY

NODE = machine([2, 2], gpus=[0, 1])


def cluster(nodes, **more):
    return Rig(*[NODE] * nodes, **more)


def test_a_restarted_job_keeps_its_place_and_its_nodes():
    rig = cluster(6)
    other, job = rig.submit(**whole(2), time=500), rig.submit(**whole(3), time=1000)
    waiting = rig.submit(**whole(2), time=100)
    following = rig.fail(job, "3")
    assert rig.ranks(following) == "2,4-5" and rig.pending(waiting) and other in rig.ledger.jobs
    rig.check()


def test_survivors_stay_free_while_the_job_waits_for_a_replacement():
    rig = cluster(4)
    other, job = rig.submit(**whole(1), time=500), rig.submit(**whole(3), time=1000)
    short = rig.submit(**whole(1), time=10)
    following = rig.fail(job, "3")
    assert rig.reason(short) == f"would delay {following}"
    rig.free(other)
    assert rig.ranks(following) == "0-2"


def test_survivors_are_not_kept_for_a_job_that_needs_down_nodes():
    rig = cluster(3)
    job, short = rig.submit(**whole(3), time=1000), rig.submit(**whole(1), time=10)
    following = rig.fail(job, "2")
    assert short in rig.started and rig.reason(following).startswith("down nodes")
    rig.free(short)
    rig.up("2")
    assert rig.ranks(following) == "0-2"


def test_the_node_that_died_is_not_taken_though_it_is_back():
    rig = cluster(3)
    other, job = rig.submit(**whole(1), time=500), rig.submit(**whole(2), time=1000)
    following = rig.fail(job, "2")
    rig.up("2")
    assert rig.pending(following)
    rig.free(other)
    assert rig.ranks(following) == "0-1"


def test_a_higher_priority_still_goes_first():
    rig = cluster(3)
    job = rig.submit(**whole(2), time=1000)
    urgent = rig.submit(**whole(2), priority=20)
    following = rig.fail(job, "1")
    assert urgent in rig.started and rig.pending(following)


@pytest.mark.parametrize("gives_up", [False, True])
def test_nodes_are_kept_only_for_a_while(gives_up):
    rig = cluster(2)
    job, waiting = rig.submit(**whole(2)), rig.submit(**whole(1))
    rig.engine.keep_for_restart(job, 10)
    rig.free(job, "0")
    rig.free(job)
    rig.run(9)
    assert rig.pending(waiting)
    if gives_up:
        rig.engine.give_up_restart(job)
    rig.run(0 if gives_up else 1)
    assert waiting in rig.started and not rig.situation.bequests.by_job


def test_a_bequest_that_comes_too_late_is_dropped():
    rig = cluster(1)
    job = rig.submit()
    rig.free(job)
    rig.engine.keep_for_restart(job, 10)
    rig.run()
    assert not rig.situation.bequests.by_job


@pytest.mark.parametrize("shape", [whole(4), {"n": 16}, whole(4, segment=2)])
@pytest.mark.parametrize(("busy", "spare"), [((), "10"), ((10,), "7"), ((10, 7), "4")])
def test_the_replacement_is_the_nearest(shape, busy, spare):
    rig = cluster(11, network=network([[2], [3, 3, 3]], ranks=[0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10]))
    first = [rig.submit(**whole(1), **on(rank)) for rank in (0, 1, 2, 3, 4, 7, 10)]
    job = rig.submit(**shape)
    assert rig.ranks(job) == "5-6,8-9"
    for blocker, rank in zip(first, (0, 1, 2, 3, 4, 7, 10)):
        if rank not in (2, 3, *busy):
            rig.free(blocker)
    ranks = rig.ranks(rig.fail(job, "9"))
    if "segment" in shape and busy:
        assert ranks == "0-1,5-6"  # only whole segments will do
    else:
        assert ranks == {"10": "5-6,8,10", "7": "5-8", "4": "4-6,8"}[spare]


def test_the_replacement_for_a_wide_job_is_sound():
    rig = cluster(12)
    job = rig.submit(**whole(8))
    rig.inventory.set_repairs({8: 900, 9: 500, 10: 100, 11: 700})
    assert rig.ranks(rig.fail(job, "7")) == "0-6,10"


def test_wide_jobs_take_the_nodes_repaired_longest_ago_and_narrow_ones_the_last():
    rig = cluster(12)
    rig.inventory.set_repairs({0: 400, 1: 100, 2: 900, 3: 300, 4: 800, 5: 200})
    assert rig.ranks(rig.submit(**whole(8))) == "1,5-11"
    assert [rig.ranks(rig.submit(**whole(1))) for _ in range(4)] == ["2", "4", "0", "3"]


def test_a_repair_breaks_ties_between_leaves_and_never_costs_a_switch():
    rig = cluster(24, network=network([8, 8, 8]))
    rig.now = 100 * DAY
    rig.inventory.set_repairs({3: rig.now, 12: rig.now - 5 * DAY})
    assert [rig.ranks(rig.submit(**whole(8))) for _ in range(2)] == ["16-23", "8-15"]
    rig = cluster(24, network=network([8, 8, 8]))
    rig.submit(**whole(1), **on(16))
    rig.inventory.set_repairs({3: rig.now, 12: rig.now})
    assert rig.ranks(rig.submit(**whole(8))) == "0-7"
    assert rig.ranks(rig.submit(**whole(1))) == "12"


def test_a_repair_does_not_draw_a_small_job_off_a_busy_node():
    rig = cluster(4)
    first = rig.submit()
    rig.inventory.set_repairs({3: 900})
    assert rig.ranks(rig.submit()) == rig.ranks(first)


def test_a_cleared_record_no_longer_counts():
    rig = cluster(4)
    rig.inventory.set_repairs({3: 900, 2: 100})
    rig.run()
    rig.inventory.set_repairs({3: None})
    assert rig.ranks(rig.submit()) == "2"


@pytest.mark.parametrize(("nodes", "goes_first"), [(2, False), (8, True)])
def test_only_a_job_with_many_nodes_passes_again_the_job_that_it_had_passed(nodes, goes_first):
    rig = cluster(nodes + 3)
    rig.submit(**whole(2), time=1000)
    older, job = rig.submit(**whole(nodes + 2), time=10), rig.submit(**whole(nodes), time=900)
    rig.run(500)
    following = rig.fail(job, "2")
    assert rig.pending(older) and (following in rig.started) == goes_first
