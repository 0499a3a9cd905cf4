"""Nobody's jobs or questions hold up another's, and nothing that fails is tried without end."""

import random

import pytest
from rig import machine, on, whole

from fluxsched_py.engine import Answer, report
from fluxsched_py.engine.pending.turns import PATIENCE
from fluxsched_py.engine.serving import attempts
from fluxsched_py.engine.state.cluster import Cluster

NODE = machine([4, 4], gpus=[0, 1])


def test_a_job_takes_the_node_that_empties_and_not_that_of_a_service(rig):
    r = rig(NODE, NODE)
    r.submit(**whole(), **on(0))
    running = [r.submit(c=4), r.submit(c=4)]
    wide, later = r.submit(**whole()), r.submit(c=4)
    r.free(running[0])
    assert r.reason(later) == f"would delay {wide}"
    assert r.submit(time=60) in r.started
    r.free(r.last)
    r.free(running[1])
    assert r.where(wide).startswith("rank1/") and r.pending(later)


def test_a_job_that_waits_for_a_gpu_keeps_only_the_cores_that_it_needs(rig):
    r = rig(NODE)
    r.submit(g=2)
    ending, waiting = r.submit(c=7), r.submit(g=1, c=2)
    r.free(ending)
    assert r.submit(c=4) in r.started and r.pending(waiting)


def test_a_promise_outlasts_new_priorities_in_the_same_order(rig):
    r = rig(NODE, NODE)
    r.submit(**whole(time=100))
    jobs = [r.submit(**whole(2)), r.submit(time=500)]
    promise = r.book.by_job[jobs[0]]
    for priority in (5, 900, 16):
        r.engine.prioritize([(job, priority - n) for n, job in enumerate(jobs)])
        r.run()
        assert r.book.by_job[jobs[0]] is promise and r.pending(jobs[1])
    r.engine.prioritize([(jobs[0], 2)])
    r.run()
    assert jobs[1] in r.started


@pytest.mark.parametrize("returns", [True, False])
def test_a_promise_is_kept_for_a_moment_for_a_job_that_flux_withdraws(rig, returns):
    r = rig(NODE, NODE)
    r.submit(**whole(time=100))
    first, later = r.submit(**whole(2)), r.submit(time=500)
    r.engine.cancel(first, may_return=True)
    r.run(0.1)
    if returns:
        r.submit(**whole(2), jobid=first, priority=17)
    r.run(1)
    assert r.pending(later) == returns


def test_cancels_do_not_keep_the_queue_standing(rig):
    r = rig(NODE, NODE)
    r.submit(**whole(time=100))
    waits = []
    for _ in range(20):
        r.engine.cancel(r.submit(**whole(2)), may_return=True)
        job, began = r.submit(time=1), r.now
        r.run(0.3)
        waits.append(r.started[job].time - began)
        r.free(job)
    assert 0 < sum(waits) <= 20 * 0.3 / 4


@pytest.fixture
def dear(monkeypatch):
    """Make each try of a job with a GPU cost so much work. Gives the jobs whose tries ended."""

    def make(work):
        tried, to_start = [], attempts.to_start

        def slowly(situation, job):
            for _ in range(work // 500 if job.job_class.ask.resources.gpus else 0):
                if situation.meter.spend(500):
                    yield
            tried.append(job.id)
            return (yield from to_start(situation, job))

        monkeypatch.setattr(attempts, "to_start", slowly)
        return tried

    return make


def work_until_started(r, job):
    before = r.work_done
    while job not in r.started:
        assert r.engine.next_time() <= r.now
        r.slice()
    return r.work_done - before


@pytest.mark.parametrize(("classes", "work"), [(200, PATIENCE // 2), (5, 20 * PATIENCE)])
def test_a_small_job_starts_soon_whatever_waits(rig, dear, classes, work):
    r, rng = rig(*[NODE] * 8), random.Random(1)
    r.submit(nodes=8, g=2, time=1000)
    r.submit(**whole(8, time=100))
    tried = dear(work)
    waiting = [r.enqueue(g=1, time=100, mem=f"{n + 1}M") for n in range(classes)]
    first_look = 2000 * classes  # each new class is tried for a moment
    for _ in range(10):
        for _ in range(rng.randrange(20)):
            r.slice()
        job = r.enqueue(time=10)
        assert work_until_started(r, job) < 3 * PATIENCE + first_look
        r.release(job)
        first_look = 0
    r.run()
    assert set(waiting) <= set(tried)


def test_the_first_job_gets_its_try_though_events_never_stop(rig, dear):
    r = rig(NODE, NODE)
    holder, first = r.submit(n=2, g=2, time=1000), r.submit(g=1)
    tried = dear(20 * PATIENCE)
    r.release(holder)
    while first not in r.started:
        r.engine.job_over(0)
        r.slice()
        assert r.work_done < 100 * PATIENCE
    assert tried == [first]


@pytest.mark.parametrize(("held", "shape"), [({"c": 2}, {"c": 3}), ({"mem": "5G"}, {"mem": "6G"})])
def test_a_wide_strict_job_is_not_tried_while_too_few_numa_nodes_have_room(rig, dear, held, shape):
    r = rig(*[NODE] * 40)
    running = [r.submit(n=2, locality="spread", **{"c": 1, **held}, **on(n)) for n in range(40)]
    job = r.submit(n=32, locality="numa", **shape)
    tried = dear(0)
    for ended in running[:15]:
        r.free(ended)
    assert not tried
    r.free(running[15])
    assert job in r.started


def slow(situation, work, name):
    for _ in range(work // 500):
        if situation.meter.spend(500):
            yield
    return name


def answered(r):
    return [it.ticket for it in r.decisions if isinstance(it, Answer)]


def test_questions_are_served_in_turn_by_user_and_urgent_ones_first(rig):
    r = rig(NODE)
    for n in range(5):
        r.engine.inquire(f"a{n}", slow, 10_000, n, user=1)
    r.engine.inquire("b", slow, 10_000, 0, user=2)
    r.engine.inquire("drain", slow, 500, 0, urgent=True)
    r.run()
    assert answered(r)[:4] == ["drain", "a0", "b", "a1"]


def test_equal_questions_share_an_answer_that_knows_of_every_earlier_event(rig):
    r = rig(NODE)
    r.submit(**whole())
    job = r.enqueue()
    r.engine.inquire("before", report.why, job)
    r.run()
    before = r.work_done
    for ticket in range(50):
        r.engine.inquire(ticket, slow, 10_000, "same")
    r.engine.cancel(job)
    r.engine.inquire("after", report.why, job)
    r.run()
    assert [r.answers[ticket] for ticket in range(50)] == ["same"] * 50
    assert r.work_done - before < 20_000
    assert r.answers["before"] and r.answers["after"] is None


def test_a_hard_question_gives_way_to_jobs_and_is_answered_when_they_stop(rig):
    r = rig(NODE)
    r.engine.inquire("hard", slow, 50 * PATIENCE, "done")
    for _ in range(3):
        r.slice()
        assert work_until_started(r, r.enqueue()) < 4 * PATIENCE
    r.run()
    assert r.answers == {"hard": "done"}


def test_one_that_never_gets_its_time_is_refused(rig):
    r = rig(NODE)
    r.engine.inquire("hard", slow, 50 * PATIENCE, "done")
    with pytest.raises(OSError, match="ask again later"):
        while r.work_done < 50 * PATIENCE:
            r.engine.job_over(0)
            r.slice()


def test_an_error_in_taking_in_the_inventory_is_backed_off_and_loses_nothing(rig, monkeypatch):
    r = rig(NODE, NODE, NODE)
    r.up("1-2", False)
    r.submit(**whole())
    job, r.faults = r.submit(**whole()), []
    with monkeypatch.context() as patch:
        patch.setattr(Cluster, "_mark_up", lambda *_: 1 / 0)
        r.up("1")
        r.run(600)
        assert 5 < len(r.faults) < 30
        r.cancel(other := r.submit(**whole(3)))
        assert r.cancelled == [other]
    r.run(30)
    assert job in r.started


@pytest.mark.parametrize("part", ["_timers.keep_time", "_annotator.step"])
def test_so_is_an_error_in_a_timer_or_an_annotation(rig, monkeypatch, part):
    r = rig(NODE)
    r.submit(**whole(time=5))
    r.submit()
    r.faults, (owner, method) = [], part.split(".")
    with monkeypatch.context() as patch:
        patch.setattr(getattr(r.engine, owner), method, lambda: 1 / 0)
        r.run(600)
    assert 5 < len(r.faults) < 30
