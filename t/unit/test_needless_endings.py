"""Nobody is ended for a job that can do without, and a job that was warned can be spared."""

import pytest
from rig import machine, on, whole

from fluxsched_py.engine import report

NODE = machine([4, 4], gpus=[0, 1])
GRACE = 30


def test_a_regular_job_that_ends_within_the_grace_is_waited_for(rig):
    r = rig(NODE, NODE, preempt=True)
    r.submit(**whole(after=0))
    r.submit(**whole(time=20))
    job = r.submit(**whole())
    r.live(100)
    assert not r.preempts and r.started[job].time == 1020


def test_a_node_in_housekeeping_saves_one_of_two_victims(rig):
    r = rig(NODE, NODE, NODE, preempt=True)
    r.submit(**whole(after=0))
    r.now += 100
    young, over = r.submit(**whole(after=0)), r.submit(**whole())
    r.engine.job_over(over)
    job = r.submit(**whole(2))
    r.reload()
    r.free(over)
    r.live(GRACE)
    assert r.victims == [young] and r.started[job].time == 1100 + GRACE


def test_housekeeping_that_lasts_is_waited_for_only_once(rig):
    r = rig(NODE, NODE, NODE, preempt=True)
    standby, first, second = r.submit(**whole(after=0)), r.submit(**whole()), r.submit(**whole())
    r.engine.job_over(first)
    job = r.submit(**whole())
    r.live(GRACE - 1)
    assert not r.preempts
    r.engine.job_over(second)
    r.live(100)
    assert r.victims == [standby] and r.started[job].time == 1000 + 2 * GRACE


def test_a_regular_job_that_was_waited_for_never_becomes_a_victim(rig):
    r = rig(NODE, NODE, preempt=True)
    r.submit(**whole(after=0), **on(0))
    regular = r.submit(**whole(time=20))
    r.cancel(r.submit(**whole()))
    r.engine.set_expiration(regular, 5000)
    job = r.submit(**whole(), **on(1))
    r.live(100)
    assert not r.preempts and r.pending(job)


def test_a_waiting_job_takes_a_place_that_opens_and_its_victim_is_spared(rig):
    r = rig(NODE, NODE, preempt=True)
    standby, elsewhere = r.submit(**whole(after=0)), r.submit(**whole())
    job = r.submit(**whole())
    r.live(5)
    r.free(elsewhere)
    assert r.started[job].time == 1005
    r.live(100)
    assert standby in r.ledger.jobs and r.spared == [standby]


@pytest.mark.parametrize("victim_first", [False, True])
def test_a_wide_job_joins_what_a_victim_left_to_what_opens(rig, victim_first):
    r = rig(NODE, NODE, NODE, preempt=True)
    quick, slow, other = r.submit(**whole(after=0)), r.submit(**whole(after=0)), r.submit(**whole())
    job = r.submit(**whole(2))
    for ended in (quick, other) if victim_first else (other, quick):
        assert r.pending(job)
        r.free(ended)
    r.live(100)
    assert r.started[job].time == 1000 and r.spared == [slow]


def test_a_job_is_spared_when_its_window_is_removed(rig):
    r = rig(NODE)
    job = r.submit()
    r.reserve("repair", "0", 10, 100, preempts=True)
    r.unreserve("repair")
    r.live(100)
    assert r.victims == r.spared == [job] and job in r.ledger.jobs


def test_a_cancel_at_any_pause_leaves_nothing_half_done(rig):
    nodes = [machine([2 + n % 5, 3], gpus=[0] * (n % 3)) for n in range(3)]
    pauses, has_more = 0, True
    while has_more:
        r = rig(*nodes, preempt=True)
        standby = [r.submit(**whole(after=0)) for _ in nodes]
        r.work, pauses = 1, pauses + 1
        job = r.enqueue(**whole(2))
        for _ in range(pauses):
            r.slice()
        has_more, warned = not r.preempts, set(r.victims)
        r.cancel(job)
        r.live(100)
        r.check()
        assert r.cancelled == [job] and job not in r.started
        assert list(r.ledger.jobs) == standby
        assert set(r.victims) == set(r.spared) == warned
    assert pauses > 20


def test_the_revision_tells_when_there_is_something_new_to_store(rig):
    r = rig(NODE, preempt=True)
    standby = r.submit(**whole(after=0))
    seen = {r.engine.preemption_revision: r.ask(report.preemptions)}
    for event in (r.submit, lambda: r.live(5), lambda: r.free(standby)):
        event()
        under_way = r.ask(report.preemptions)
        assert seen.setdefault(r.engine.preemption_revision, under_way) == under_way
    assert len(seen) == 3


@pytest.mark.parametrize(("own", "ceiling"), [(None, 60), (0, 0), (3600, 60), ("inf", 60)])
def test_a_job_can_only_lower_its_queues_preemptible_after(rig, own, ceiling):
    r = rig(NODE, preempt=True, queues={"standby": {"preemptible-after": 60}})
    job = r.submit(queue="standby", **({} if own is None else {"after": own}))
    assert r.started[job].preemptible_after == ceiling


@pytest.mark.parametrize("users", [(), (7,)])
def test_a_period_ends_a_standby_job_after_preemption_is_turned_off(rig, users):
    r = rig(NODE, preempt=True)
    r.reserve("it", "0", 100, 500, users=users)
    job = r.submit(after=0)
    r.configure(preempt=False)
    r.reload()
    r.live(101)
    assert [(it.job, it.ends_at) for it in r.preempts if it.final] == [(job, 1100)]


def test_a_window_leaves_a_job_alone_where_preemption_was_never_on(rig):
    r = rig(NODE)
    r.submit(after=0)
    r.reserve("it", "0", 100, 500)
    r.live(200)
    assert not r.preempts


@pytest.mark.parametrize(("prolog", "is_ended"), [(20, False), (60, True)])
def test_a_window_ends_a_job_that_a_long_prolog_carries_into_it(rig, prolog, is_ended):
    r = rig(NODE, preempt=True)
    r.reserve("it", "0", 110, 500)
    job = r.submit(after=0, time=100)
    r.live(prolog)
    for _ in range(2):  # a site may have several prologs
        r.engine.prolog_ended(job, r.now, 0.25)
    r.live(200)
    assert [it.ends_at for it in r.preempts if it.final] == [1110] * is_ended
