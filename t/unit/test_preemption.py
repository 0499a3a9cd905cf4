"""Standby jobs: who is ended, when, and who gets what they leave."""

import math

import pytest
from rig import jobspec, machine, network, on, whole

from fluxsched_py.engine import JobspecReader, Preempt, report
from rlite.errors import InputError

NODE = machine([4, 4], gpus=[0, 1])
GRACE = 30


def test_nothing_is_preempted_until_the_site_turns_it_on(rig):
    r = rig(NODE)
    standby, regular = r.submit(**whole(after=0)), r.submit(g=1)
    r.live(100)
    assert r.pending(regular) and not r.preempts
    r.configure(preempt=True)
    assert r.victims == [standby]


def test_a_victim_is_warned_and_ended_after_the_grace_time(rig):
    r = rig(NODE, preempt=True)
    standby, regular = r.submit(**whole(after=0)), r.submit(g=1)
    assert r.preempts == [Preempt(standby, 1000 + GRACE, False, regular, "")]
    assert r.reason(regular).startswith("preempting") and r.notes[regular].estimate == 1030
    r.live(100)
    assert r.preempts[1:] == [Preempt(standby, 1000 + GRACE, True, regular, "")]
    assert r.started[regular].time == 1030 and r.engine.stats()["preempted"] == 1


def test_a_job_is_safe_for_its_preemptible_after_and_the_estimate_knows(rig):
    r = rig(NODE, preempt=True, queues={"standby": {"preemptible-after": "10m"}})
    r.submit(**whole(queue="standby"))
    regular = r.submit(g=1)
    r.run(1)
    assert not r.preempts and r.notes[regular].estimate == 1000 + 600 + GRACE
    r.live(1000)
    assert r.started[regular].time == 1000 + 600 + GRACE


def test_standby_jobs_preempt_nobody_and_come_last(rig):
    r = rig(NODE, preempt=True)
    first = r.submit(**whole(time=50))
    urgent, regular = r.submit(**whole(after=0), priority=31), r.submit(**whole(time=50))
    r.free(first)
    assert regular in r.started and r.pending(urgent)
    r.free(regular)
    r.submit(g=1, after=0, priority=31)
    assert urgent in r.started and not r.preempts


def test_nobody_is_ended_for_a_job_that_would_still_wait(rig):
    r = rig(NODE, NODE, preempt=True)
    r.submit(**whole(after=0))
    r.submit(g=1)
    r.submit(**whole(2))
    r.live(500)
    assert not r.preempts


def test_nobody_is_ended_where_the_locality_would_not_be_met(rig):
    r = rig(NODE, preempt=True)
    r.hold(cores="0-2")
    r.hold(cores="4-6")
    r.submit(c=2, g=1, after=0)
    r.submit(c=2, g=1, locality="numa")
    assert not r.preempts
    r.submit(c=2, g=1)
    assert len(r.victims) == 1


def test_a_job_for_one_rack_gets_a_whole_rack(rig):
    r = rig(*[NODE] * 4, network=network([2, 2]), preempt=True)
    standby, job = r.submit(**whole(2, after=0), **on(1, 2)), r.submit(**whole(2, switches=1))
    r.live(GRACE)
    assert r.victims == [standby] and r.where(job)[:9] in ("rank[0-1]", "rank[2-3]")


def test_a_job_without_gpus_goes_too_if_it_has_something_that_is_needed(rig):
    r = rig(NODE, preempt=True, resources=[{"type": "fpga", "count": 1}])
    gpus, fpga, other = (r.submit(**it, after=0) for it in ({"g": 2}, {"gres": "fpga"}, {}))
    job = r.submit(g=2, gres="fpga")
    r.live(GRACE)
    assert r.victims == [gpus, fpga] and job in r.started and other in r.ledger.jobs


def test_nobody_backfills_what_victims_free(rig):
    r = rig(NODE, preempt=True)
    quick, slow = r.submit(g=1, after=0), r.submit(g=1, after=0)
    job = r.submit(**whole())
    small = [r.submit(time=1, priority=31, **on(0)), r.submit(time=1, after=0, **on(0))]
    r.free(quick)
    assert all(map(r.pending, (job, *small)))
    r.free(slow)
    assert r.where(job).startswith("rank0/") and r.victims == [quick, slow]


def test_the_cheapest_domain_is_found_among_many(rig):
    r = rig(*[NODE] * 64, network=network([4] * 16), preempt=True)
    # Each leaf has three of the youngest jobs, except one whose four are all middling.
    ages = {rank: 1000 if rank % 4 == 0 else 10 for rank in range(64)}
    ages.update(dict.fromkeys(range(40, 44), 200))
    jobs = {}
    for rank in sorted(ages, key=ages.get, reverse=True):
        r.now = 2000 - ages[rank]
        jobs[rank] = r.submit(**whole(after=0), **on(rank))
    r.now = 2000
    r.submit(**whole(4, within="leaf"))
    assert r.victims == [jobs[rank] for rank in range(40, 44)]


def test_one_victim_serves_two_jobs_and_one_that_ends_anyway_is_left_alone(rig):
    r = rig(NODE, NODE, NODE, preempt=True)
    r.submit(**whole(after=0, time=120))
    r.submit(**whole(after=0))
    r.now += 100
    young = r.submit(**whole(after=0))
    jobs = [r.submit(g=1) for _ in range(4)]
    r.live(GRACE)
    assert r.victims == [young] and [r.started[job].time for job in jobs] == [1120] * 2 + [1130] * 2


def test_a_victim_is_spared_if_the_job_is_cancelled_but_not_if_it_is_updated(rig):
    r = rig(NODE, NODE, preempt=True)
    r.submit(**whole(after=0))
    r.now += 100
    young, job = r.submit(**whole(after=0)), r.submit(g=1)
    r.cancel(job)
    r.live(100)
    assert young in r.ledger.jobs and not any(it.final for it in r.preempts)
    job = r.submit(g=1)
    r.live(10)
    r.cancel(job)
    r.submit(g=2, jobid=job)
    r.live(100)
    assert r.victims == [young] and r.started[job].time == 1200 + GRACE


def test_a_reload_ends_no_extra_job_and_gives_no_new_grace(rig):
    r = rig(NODE, NODE, preempt=True)
    r.submit(**whole(after=0))
    r.now += 100
    quick, slow = r.submit(g=1, after=0), r.submit(g=1, after=0)
    waiting, job = r.submit(g=1, after=0), r.submit(**whole())
    r.free(quick)
    r.live(10)
    r.reload()
    r.live(100)
    assert r.victims == [quick, slow] and r.started[job].time == 1130 and r.pending(waiting)


def test_a_job_that_no_longer_insists_keeps_its_victims_over_a_reload(rig):
    r = rig(NODE, preempt=True)
    r.hold(cores="0-2")
    r.hold(cores="4-6")
    r.submit(c=2, after=0)
    job = r.submit(c=2, locality="numa", wait=10)
    r.run(15)
    r.reload()
    assert job in r.situation.takeovers.by_job


def test_turning_preemption_off_spares_the_victims(rig):
    r = rig(NODE, preempt=True)
    standby, job = r.submit(**whole(after=0, time=500)), r.submit(g=1)
    r.configure(preempt=False)
    assert r.start_time(job) == 1500
    r.live(100)
    assert standby in r.ledger.jobs


def test_after_a_reload_others_do_not_wait_long_for_a_job_that_never_returns(rig):
    r = rig(NODE, preempt=True)
    r.engine.resume([], {99: 1})
    job = r.submit()
    r.live(100)
    assert r.started[job].time == 1020


def test_a_job_whose_node_goes_down_chooses_again(rig):
    r = rig(NODE, NODE, preempt=True)
    r.submit(**whole(after=0), **on(0))
    r.now += 100
    r.submit(**whole(after=0), **on(1))
    job = r.submit(g=1)
    r.up("1", False)
    r.live(GRACE)
    assert r.where(job).startswith("rank0/")


def test_a_victim_that_will_not_go_is_planned_around(rig):
    r = rig(NODE, NODE, preempt=True)
    old = r.submit(**whole(after=0))
    r.now += 100
    stuck, job = r.submit(**whole(after=0)), r.submit(g=1)
    r.run(300)
    assert r.victims == [stuck]
    r.run(300)
    r.free(old)
    assert r.victims == [old, stuck] and job in r.started


def test_standby_jobs_fill_what_backfill_holds_if_they_can_be_ended_in_time(rig):
    r = rig(NODE, NODE, preempt=True)
    r.submit(**whole(time=100))
    wide, slow, ripe = r.submit(**whole(2)), r.submit(after=500), r.submit(after=50)
    assert r.reason(slow) == f"would delay {wide}" and ripe in r.started
    r.live(200)
    assert r.started[wide].time == 1100 + GRACE


def test_a_standby_job_is_promised_nothing_while_another_job_preempts(rig):
    r = rig(NODE, preempt=True)
    r.submit(**whole(after=0))
    r.submit(g=1)
    assert r.ask(report.why, r.submit(**whole(after=0)))[1]["estimate"] is None


def test_a_victim_is_not_extended(rig):
    r = rig(NODE, preempt=True)
    standby = r.submit(**whole(after=0, time=500))
    assert r.ask(report.extension_refusal, standby, 2000) == ""
    r.submit(g=1)
    assert "being preempted" in r.ask(report.extension_refusal, standby, 2000)


def test_explain_and_why_name_the_victims_and_explain_ends_none(rig):
    r = rig(NODE, preempt=True)
    standby = r.submit(**whole(after=0))
    answer = r.ask(report.dry_run, *JobspecReader().read(jobspec(g=1)), 16)
    assert [job["id"] for job in answer["in_the_way"]] == [standby] and not r.preempts
    _, why = r.ask(report.why, r.submit(g=1))
    assert (why["in_the_way"], why["estimate"]) == (answer["in_the_way"], 1000 + GRACE)


@pytest.mark.parametrize(
    ("value", "seconds"), [(0, 0), (1.5, 1.5), ("10m", 600), ("inf", math.inf)]
)
def test_preemptible_after_is_seconds_or_a_duration(value, seconds):
    assert JobspecReader().read(jobspec(after=value))[0].preemptible_after == seconds


@pytest.mark.parametrize("value", [-1, -0.5, math.nan, "soon", True, [], {}])
def test_any_other_preemptible_after_is_refused(value):
    with pytest.raises(InputError, match="preemptible-after"):
        JobspecReader().read(jobspec(after=value))


def test_the_choice_among_many_jobs_comes_in_slices(rig):
    r = rig(*[NODE] * 500, preempt=True)
    for _ in range(1000):
        r.enqueue(c=4, g=1, after=0)
    r.run()
    r.work = 200
    for shape in (whole(100), {"n": 50, "g": 1}, {"g": 1}):
        r.enqueue(**shape)
    slices = []
    while r.engine.next_time() <= r.now:
        slices.append(r.slice())
    assert len(r.victims) == 251 and max(slices) < 10 * r.work
