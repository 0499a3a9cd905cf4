"""Advance reservations, and a queue-policy for each queue."""

import itertools
import random
import time
from datetime import datetime

import audit
import pytest
from rig import jobspec, machine, network, whole

from fluxsched_py.cli.commands.reserve import clock_changes
from fluxsched_py.engine import AdvanceReservation, JobspecReader, booking, report
from fluxsched_py.engine.model.advance import DAY
from rlite import idset
from rlite.errors import InputError

NODE = machine([4, 4], gpus=[0, 1])
USER = 7
INSIDE = {"reservation": "class", "user": USER}


def test_jobs_backfill_up_to_a_window_and_others_start_at_its_end(rig):
    r = rig(NODE)
    r.reserve("fix", "0", 100, 50)
    endless, long, exact = r.submit(), r.submit(time=101), r.submit(time=100)
    assert r.reason(endless) == "reservation: with no time limit, it would run into fix"
    assert exact in r.started and r.notes[endless].estimate == 1150
    r.live(120)
    assert r.reason(endless) == "reservation: fix has the nodes"
    r.live(100)
    assert r.started[endless].time == r.started[long].time == 1150


@pytest.mark.parametrize("policy", ["easy", "fcfs", "conservative"])
def test_jobs_that_wait_for_a_window_do_not_cost_a_wide_job_its_turn(rig, policy):
    r = rig(NODE, NODE, queue_policy=policy)
    r.reserve("fix", "0-1", 10_000, 50)
    for cores in range(1, 9):
        r.submit(c=cores)
        r.submit(c=cores, g=1)
    r.submit(**whole(time=100))
    wide, narrow = r.submit(**whole(2, time=100)), r.submit(**whole(time=200))
    r.live(1000)
    assert (r.started[wide].time, r.started[narrow].time) == (1100, 1200)


def test_a_job_too_long_for_the_gaps_waits_and_one_that_fits_takes_the_next_gap(rig):
    r = rig(NODE)
    r.reserve("night", "0", 100, 3600, repeat="daily")
    never, fits = r.submit(time=DAY), r.submit(time=DAY - 3600)
    r.live(3 * DAY)
    assert r.started[fits].time == 4700 and r.pending(never)


def test_jobs_enter_ahead_of_time_and_end_with_the_period(rig):
    r = rig(NODE, NODE)
    r.reserve("class", "1", 100, 600, users=(USER,), repeat="weekly")
    full, endless, next_week = (r.submit(g=1, time=it, **INSIDE) for it in (600, 0, 300))
    assert r.reason(full) == "reservation: class has not begun" and r.notes[full].estimate == 1100
    r.live(8 * DAY)
    assert [r.started[it].expiration for it in (full, endless)] == [1700, 1700]
    assert r.started[next_week].time == 1100 + 7 * DAY and r.where(full).startswith("rank1/")


def test_a_job_inside_is_not_started_with_too_little_time_left(rig):
    r = rig(NODE)
    r.reserve("class", "0", 0, 600, users=(USER,))
    r.run(400)
    long, short = r.submit(time=300, **INSIDE), r.submit(time=200, **INSIDE)
    assert short in r.started and r.reason(long) == "reservation: too little is left of class"
    r.live(300)
    assert r.denied == {long: "reservation 'class' has ended"}


def test_jobs_inside_have_backfill_of_their_own(rig):
    r = rig(NODE, NODE, NODE)
    r.reserve("class", "0-1", 0, 5000, users=(USER,))
    r.submit(**whole(3), priority=31)
    r.submit(**whole(time=100), **INSIDE)
    wide, long = r.submit(**whole(2, time=100), **INSIDE), r.submit(time=500, **INSIDE)
    assert r.reason(long) == f"would delay {wide}"


@pytest.mark.parametrize(
    ("job", "cause"),
    [
        ({"reservation": "clas"}, "did you mean 'class'"),
        ({"reservation": "class"}, "'class' is for other users"),
        ({"reservation": "fix", "user": USER}, "'fix' is for maintenance"),
        ({**INSIDE, "time": 601}, "10m 1s is longer than reservation 'class', which lasts 10m"),
        ({**INSIDE, "nodes": 2}, "in reservation 'class': need 2 nodes"),
    ],
)
def test_a_job_that_may_not_enter_is_told_why(rig, job, cause):
    r = rig(NODE, NODE)
    r.reserve("class", "0", 100, 600, users=(USER,))
    r.reserve("fix", "1", 100, 600)
    assert cause in r.denied[r.submit(**job)]


def test_a_reservation_that_preempts_ends_jobs_at_its_start_but_is_avoided_if_it_can_be(rig):
    r = rig(NODE, NODE)
    r.reserve("class", "0", 100, 600, users=(USER,), preempts=True)
    safe, doomed, inside = r.submit(**whole()), r.submit(**whole()), r.submit(**INSIDE)
    r.run(1)
    assert r.where(safe).startswith("rank1/") and r.notes[inside].estimate == 1100
    r.live(80)
    r.reload()
    r.live(100)
    assert [(it.job, it.ends_at, it.final) for it in r.preempts] == [
        (doomed, 1100, False),
        (doomed, 1100, True),
    ]
    assert r.started[inside].time == 1100


def test_a_job_is_spared_if_the_reservation_is_removed(rig):
    r = rig(NODE)
    job = r.submit()
    r.reserve("dat", "0", 0, 600, preempts=True)
    r.live(10)
    r.unreserve("dat")
    r.live(100)
    assert job in r.ledger.jobs and len(r.preempts) == 1


def test_standby_jobs_use_idle_time_in_a_reservation_but_not_in_maintenance(rig):
    r = rig(NODE, NODE, preempt=True)
    r.reserve("class", "0", 100, 600, users=(USER,))
    r.reserve("fix", "1", 100, 600)
    jobs = {r.where(job)[:5]: job for job in [r.submit(**whole(after=0)) for _ in range(2)]}
    r.live(200)
    assert r.victims == [jobs["rank1"]] and r.preempts[-1].ends_at == 1100
    waiting, inside = r.submit(after=0), r.submit(**whole(time=100), **INSIDE)
    r.live(200)
    assert r.started[inside].time == 1230 and r.started[waiting].time == 1330


def test_an_extension_may_reach_a_window_but_not_enter_it(rig):
    r = rig(NODE)
    r.reserve("fix", "0", 100, 50)
    job = r.submit(time=10)
    refusals = [r.ask(report.extension_refusal, job, end) for end in (1005, 1100, 1101, 0)]
    assert refusals == ["", "", *["it would run into reservation 'fix'"] * 2]


def chosen(r, nnodes, kept="", allowed="0-15", start=100):
    wanted = AdvanceReservation("new", r.now + start, 50, idset.decode(kept), nnodes)
    clashes = r.ask(report.clashes, wanted, r.inventory.reservations.values())
    return idset.encode(r.ask(report.choose_nodes, wanted, idset.decode(allowed), clashes))


def test_nodes_by_count_share_a_leaf_and_are_free_in_time(rig):
    r = rig(*[NODE] * 16, network=network([[4, 4], [4, 4]]))
    r.reserve("other", "0", 120, 50)
    r.up("5", False)
    r.hold(9, cores="0", time=500)
    assert chosen(r, 4) == "12-15"
    assert chosen(r, 4, allowed="0-11", start=1000) in ("0-3", "8-11")
    assert chosen(r, 16) == "1-4,6-15"


def test_a_replacement_is_as_near_as_can_be(rig):
    r = rig(*[NODE] * 16, network=network([[4, 4], [4, 4]]))
    r.up("14", False)
    assert chosen(r, 3, kept="12-13") == "12-13,15"
    assert chosen(r, 4, kept="12-13,15") == "8,12-13,15"


@pytest.mark.parametrize(
    ("start", "repeat", "clash"),
    [
        (50, "", None),
        (49, "", 49),
        (3 * DAY + 10, "", 3 * DAY + 10),
        (3 * DAY - 5, "weekly", 3 * DAY),
    ],
)
def test_the_first_clash_with_a_daily_reservation(start, repeat, clash):
    daily = AdvanceReservation("a", 0, 50, 1, repeat="daily")
    assert daily.first_clash(AdvanceReservation("b", start, 10, 1, repeat=repeat), 0) == clash


def test_two_that_keep_clear_of_each_other_never_clash():
    rng = random.Random(1)

    def any_repeating():
        start, duration = 1800 * rng.randrange(7 * 48), 1800 * rng.randint(1, 20)
        changes = rng.choice([(), ((9 * DAY, 3600),), ((8 * DAY, -3600), (20 * DAY, 0))])
        repeat = rng.choice(["daily", "weekly"])
        return AdvanceReservation("a", start, duration, 1, repeat=repeat, clock_changes=changes)

    pairs = [(any_repeating(), any_repeating()) for _ in range(2000)]
    clear = [(one, other) for one, other in pairs if one.keeps_clear_of(other)]
    assert len(clear) > 1000
    assert all(one.first_clash(other, 0) is None for one, other in clear)


@pytest.mark.parametrize("repeat", ["daily", "weekly"])
def test_a_repeat_keeps_its_local_time_when_the_clocks_change(monkeypatch, repeat):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        start = datetime(2027, 1, 4, 9, 0).timestamp()
        entry = {"name": "a", "start": start, "duration": 60, "repeat": repeat}
        made = booking.read({**entry, "clock_changes": clock_changes(start, repeat)}, 1)
        starts = [made.period_at(start + day * DAY).start for day in range(3000)]
        hours = {time.localtime(it).tm_hour for it in starts}
    time.tzset()
    assert hours == {9} and booking.read(booking.write(made), 1) == made


@pytest.mark.parametrize(
    "damage",
    [
        {"name": "<b>"}, {"start": "now"}, {"start": float("nan")}, {"duration": 0},
        {"users": "me"}, {"users": [-1]}, {"repeat": "hourly"}, {"overlap": 1},
        {"clock_changes": [[1]]}, {"nnodes": -1},
    ],
)  # fmt: skip
def test_a_bad_entry_is_refused(damage):
    with pytest.raises(InputError):
        booking.read({"name": "a", "start": 5, "duration": 60, **damage}, 1)


def test_stored_nodes_follow_their_hosts_when_ranks_are_renumbered(rig):
    inventory = rig(*[NODE] * 4).inventory
    assert booking.ranks_of({"hosts": "n[1-2]", "ranks": "1-2"}, inventory) == 0b110
    assert booking.ranks_of({"hosts": "n[3,9]", "ranks": "0-1"}, inventory) == 0b1000


def test_the_reason_names_the_reservation_that_really_keeps_a_job_off(rig):
    r = rig(NODE, NODE)
    r.reserve("class", "0", 100, 50, users=(USER,))
    r.reserve("fix", "0-1", 500, 50)
    narrow, wide = r.submit(time=600), r.submit(**whole(2, time=600))
    assert [r.reason(job).split()[-1] for job in (narrow, wide)] == ["fix", "class"]


def test_explain_knows_the_calendar(rig):
    r = rig(NODE)
    r.reserve("fix", "0", 100, 50)
    answer = r.ask(report.dry_run, *JobspecReader().read(jobspec(time=200)), 16)
    assert (answer["reason"]["kind"], answer["estimate"]) == ("reservation", 1150)


def test_each_queue_has_its_own_policy(rig):
    policies = {"strict": "fcfs", "deep": "conservative", "plain": "easy"}
    r = rig(
        *[NODE] * 3,
        properties={name: str(rank) for rank, name in enumerate(policies)},
        queues={name: {"queue-policy": policy} for name, policy in policies.items()},
    )
    jobs = {}
    for name in policies:
        queue = {"queue": name, "requires": {"properties": [name]}}
        shapes = [{"time": 100}, whole(time=100), whole(time=50), {"time": 10}]
        jobs[name] = [r.submit(**shape, **queue) for shape in shapes]
    assert [name for name in jobs if jobs[name][3] in r.started] == ["deep", "plain"]
    assert [name for name in jobs if r.start_time(jobs[name][2]) == 1200] == ["deep"]
    r.configure(queues={})
    assert jobs["strict"][3] in r.started


def test_a_reservation_on_other_nodes_leaves_a_promised_start_alone(rig):
    r = rig(*[NODE] * 3)
    for time_limit in (100, 200, 300):
        r.submit(**whole(time=time_limit))
    job = r.submit(**whole(time=50))
    promised = r.book.by_job[job]
    r.inventory.set_reservations(
        [AdvanceReservation("fix", 5000, 50, 0b111 & ~promised.ranks.bits())]
    )
    r.ask(audit.check)
    assert r.book.is_settled(promised, r.now)


def test_many_reservations_come_in_slices(rig):
    r = rig(*[NODE] * 200, work=200)
    r.inventory.set_reservations(
        AdvanceReservation(f"r{n}", 1100 + 60 * n, 50, 0b11111 << n % 40 * 5, repeat="daily")
        for n in range(1000)
    )
    wide = r.enqueue(**whole(200, time=1000))
    slices = []
    while r.engine.next_time() <= r.now:
        slices.append(r.slice())
    assert r.start_time(wide) == 1100 + 60 * 999 + 50 and max(slices) < 10 * r.work


def test_a_reservation_loses_just_the_time_and_the_nodes_of_a_window(rig):
    r = rig(NODE, NODE)
    r.reserve("class", "0-1", 0, 1000, users=(USER,))
    r.reserve("fix", "0", 100, 200)
    elsewhere, after = (r.submit(**whole(time=900 - 400 * n), **INSIDE) for n in range(2))
    before = r.submit(**whole(time=90), **INSIDE)
    assert r.where(elsewhere).startswith("rank1/") and r.where(before).startswith("rank0/")
    r.live(150)
    assert r.start_time(after) == 1300
    r.live(200)
    assert r.started[after].time == 1300 and not r.preempts


def test_a_job_inside_is_promised_the_first_period_that_a_window_leaves(rig):
    r = rig(NODE)
    r.reserve("class", "0", 100, 600, users=(USER,), repeat="daily")
    r.reserve("fix", "0", 300, DAY + 200)
    short, long = r.submit(time=200, **INSIDE), r.submit(time=500, **INSIDE)
    r.live(150)
    assert r.reason(long) == "reservation: it would run into fix"
    assert r.notes[long].estimate == 1100 + 2 * DAY
    r.live(3 * DAY)
    assert [r.started[it].time for it in (short, long)] == [1100, 1100 + 2 * DAY]


def test_a_window_after_the_period_does_not_keep_its_jobs_off(rig):
    r = rig(NODE)
    r.reserve("class", "0", 100, 600, users=(USER,))
    r.reserve("fix", "0", 700, 50)
    job = r.submit(**INSIDE)
    r.run(3)
    assert r.notes[job].estimate == 1100
    r.live(200)
    assert r.started[job].expiration == 1700


def test_a_window_that_preempts_ends_jobs_inside_a_reservation_but_not_its_own(rig):
    r = rig(NODE)
    r.inventory.owner = 0
    r.reserve("class", "0", 0, 1000, users=(USER,))
    r.reserve("night", "0", 150, 500, repeat="daily", preempts=True)
    r.reserve("fix", "0", 100, 200, preempts=True)
    student = r.submit(**INSIDE)
    repair, backup = r.submit(reservation="fix"), r.submit(reservation="night")
    r.live(400)
    assert r.victims == [student] and r.preempts[-1].ends_at == 1100
    assert [r.started[it].time for it in (repair, backup)] == [1100, 1300]


def test_a_job_inside_is_not_extended_into_a_window(rig):
    r = rig(NODE)
    r.reserve("class", "0", 0, 1000, users=(USER,))
    r.reserve("fix", "0", 100, 50)
    job = r.submit(time=10, **INSIDE)
    refusals = [r.ask(report.extension_refusal, job, end) for end in (1100, 1101)]
    assert refusals == ["", "it would run into reservation 'fix'"]


@pytest.mark.parametrize(("limit", "end"), [(DAY, 1600), (100, 1100)])
def test_a_limit_that_is_not_the_jobs_own_is_cut_to_the_period(rig, limit, end):
    r = rig(NODE)
    r.reserve("class", "0", 0, 600, users=(USER,))
    ask, _ = JobspecReader().read(jobspec(time=limit, reservation="class"))
    r.engine.submit(1, ask._replace(open_ended=True), limit, 16, r.now, USER)
    r.run()
    assert r.started[1].expiration == end


@pytest.mark.parametrize("unread", [None, frozenset({"class"})])
def test_a_job_waits_for_a_reservation_that_cannot_be_read(rig, unread):
    r = rig(NODE)
    r.inventory.set_unread_reservations(unread)
    job, other = r.submit(**whole(), **INSIDE), r.submit()
    assert r.reason(job) == "reservation: the record of class cannot be read"
    assert other in r.started


def test_the_first_clash_is_found_across_any_number_of_clock_changes():
    rng, late = random.Random(2), 0

    def any_repeating():
        start, duration = 1800 * rng.randrange(7) + DAY * rng.randrange(2), 1800 * rng.randint(1, 2)
        times = sorted(rng.uniform(0, 400 * DAY) for _ in range(rng.randrange(5)))
        changes = tuple((it, 3600 * rng.randint(-1, 1)) for it in times)
        repeat = rng.choice(["daily", "weekly"])
        return AdvanceReservation("a", start, duration, 1, repeat=repeat, clock_changes=changes)

    def half_hours(reservation):
        periods = itertools.takewhile(lambda it: it.start < 430 * DAY, reservation.periods(0))
        return {moment for it in periods for moment in range(int(it.start), int(it.end), 1800)}

    for _ in range(300):
        one, other = any_repeating(), any_repeating()
        first = min(half_hours(one) & half_hours(other), default=None)
        assert one.first_clash(other, -DAY) == first
        assert first is None or not one.keeps_clear_of(other)
        late += first is not None and first > 100 * DAY
    assert late > 10


def fit(r, name, start, duration, nnodes=0, ranks="0-3", **more):
    wanted = AdvanceReservation(name, r.now + start, duration, 0, nnodes, **more)
    others = r.inventory.reservations
    found = r.ask(report.fit_in, wanted, idset.decode(ranks), others.get(name), others.values())
    return idset.encode(found.ranks), [clash.other.name for clash in found.refused]


@pytest.mark.parametrize(
    ("start", "duration", "more", "refused"),
    [
        (0, 5000, {}, []),
        (0, 500, {"users": (USER,)}, []),
        (0, 500, {"users": (USER,), "repeat": "daily"}, []),
        (0, 120, {"users": (USER,)}, ["fix"]),
        (120, 500, {"users": (USER,)}, ["fix"]),
        (900, 500, {"users": (USER,), "repeat": "weekly"}, ["night"]),
        (1900, 500, {"users": (USER,)}, ["class"]),
    ],
)
def test_what_may_be_booked_over_what(rig, start, duration, more, refused):
    r = rig(*[NODE] * 4)
    r.reserve("fix", "0", 100, 50)
    r.reserve("night", "0", 1000, 50, repeat="daily")
    r.reserve("class", "0", 2000, 50, users=(USER,))
    assert fit(r, "new", start, duration, **more) == ("0-3", refused)


def test_a_window_by_count_takes_reserved_nodes_last(rig):
    r = rig(*[NODE] * 4)
    r.reserve("class", "0-1", 100, 50, users=(USER,))
    assert [fit(r, "fix", 100, 50, n) for n in (2, 4)] == [("2-3", []), ("0-3", [])]


def test_a_replacement_keeps_its_nodes_and_first_those_in_use(rig):
    r = rig(*[NODE] * 4)
    r.reserve("class", "2-3", 0, 500, nnodes=2, users=(USER,))
    r.reserve("later", "3", 1000, 50, users=(USER,))
    r.submit(requires={"ranks": ["3"]}, **INSIDE)
    kept = [fit(r, "class", 0, 600, n, users=(USER,))[0] for n in (1, 2, 3)]
    assert kept == ["3", "2-3", "0,2-3"]
    assert fit(r, "class", 0, 2000, 2, users=(USER,)) == ("2-3", ["later"])
    assert fit(r, "later", 100, 50, 1, users=(USER,)) == ("0", [])


def test_the_holders_of_drained_devices_are_named(rig):
    r = rig(machine([4, 4], gpus=[0, 1, 1]))
    whole_gpu, share, _ = r.submit(g=1), r.submit(gpu_share="1/2", user=USER), r.submit()
    r.drain(0, *[("gpu", str(gpu)) for gpu in range(3)])
    assert [it["id"] for it in r.ask(report.drained_holders)] == [whole_gpu, share]
    assert [it["id"] for it in r.ask(report.drained_holders, None, USER)] == [share]
