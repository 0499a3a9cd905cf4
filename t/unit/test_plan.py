"""The plan's pages, its timeline, and both drawings of it."""

import argparse
import math
import random
import time
from xml.etree import ElementTree

import pytest
from rig import machine, network
from views import HOSTILE, census_of, texts

from fluxsched_py.cli.commands.plan import terminal
from fluxsched_py.cli.drawing import plan as plan_drawing
from fluxsched_py.cli.drawing import timeline
from fluxsched_py.cli.drawing.timeline import Booking, Part, Timeline
from fluxsched_py.cli.instance import plan_reader
from fluxsched_py.cli.text.output import Output
from fluxsched_py.engine import AdvanceReservation, report
from fluxsched_py.engine.report import outlook, plan

NODE = machine([4, 4], gpus=[0, 1])
HOUR = 3600


@pytest.fixture
def zone(monkeypatch):
    def use(name):
        monkeypatch.setenv("TZ", name)
        time.tzset()

    use("UTC")
    yield use
    monkeypatch.undo()
    time.tzset()


def test_pages_have_every_job_once_though_jobs_end_between_them(rig, monkeypatch):
    monkeypatch.setattr(plan, "PAGE", 6)
    r = rig(*[NODE] * 3)
    jobs = [r.submit(time=(0, 500, 900)[n % 3]) for n in range(20)]
    seen, after = [], None
    while after or not seen:
        page = r.ask(report.running_page, after, None)
        assert len(page["jobs"]) <= 3
        seen += [job["id"] for job in page["jobs"]]
        after = page["next"] and (page["next"][0] or math.inf, page["next"][1])
        r.free(seen[-1])
    assert sorted(seen) == jobs


def test_a_promise_is_where_and_when_the_job_then_starts(rig):
    r = rig(*[NODE] * 3)
    first, _ = r.submit(nodes=2, exclusive=True, time=100), r.submit(time=900)
    wide = r.submit(nodes=2, c=4, g=1, time=50)
    [promise] = r.ask(report.promises, 0, None)["jobs"]
    assert (promise["id"], promise["start"], promise["end"]) == (wide, r.now + 100, r.now + 150)
    r.run(100)
    r.free(first)
    [started] = [job for job in r.ask(report.running_page, None, None)["jobs"] if job["id"] == wide]
    assert started["end"] == promise["end"]
    assert {(it["cores"], it["gpus"]) for it in started["parts"] + promise["parts"]} == {(4, 1)}


def planned_preemptions(r):
    jobs = r.ask(report.running_page, None, None)["jobs"]
    return {job["id"]: job["end"] for job in jobs if job["preempted"]}


def real_preemptions(r, seconds):
    r.live(seconds)
    return {it.job: it.ends_at for it in r.preempts if it.final}


@pytest.mark.parametrize("seed", range(40))
def test_a_standby_job_ends_where_a_promised_start_really_ends_it(rig, seed):
    rng = random.Random(seed)
    r = rig(*[NODE] * 6, preempt=True)
    ranks = [{"ranks": [str(rank)]} for rank in rng.sample(range(6), 6)]
    for where in ranks[:3]:
        r.submit(c=8, time=1000, requires=where)
    for where in ranks[3 : rng.randint(4, 6)]:
        r.run(10)
        r.submit(c=8, time=rng.choice([0, 500, 5000]), after=rng.choice([0, 200]), requires=where)
    job = r.submit(nodes=rng.randint(4, 6), c=rng.choice([1, 8]), time=100)
    planned, [promise] = planned_preemptions(r), r.ask(report.promises, 0, None)["jobs"]
    assert planned == real_preemptions(r, 2000)
    if planned:
        assert promise["start"] == r.started[job].time


def test_a_standby_job_stays_if_the_promised_job_fits_beside_it(rig):
    r = rig(NODE, preempt=True)
    standby = r.submit(c=2, mem="1G", after=0)
    r.submit(c=6, time=100)
    r.submit(c=5, mem="1G", time=50)
    assert planned_preemptions(r) == real_preemptions(r, 500) == {}
    assert standby in r.ledger.jobs


def test_a_standby_job_ends_for_a_pool_and_not_before_it_is_preemptible(rig):
    r = rig(NODE, NODE, preempt=True, pools=[{"type": "license", "count": 1}])
    standby = r.submit(gres="license", after=300)
    r.submit(c=8, gres="license", time=50)
    assert planned_preemptions(r) == {standby: r.now + 330} == real_preemptions(r, 500)


def test_a_window_ends_a_standby_job_and_a_reservation_only_if_it_is_used(rig):
    r = rig(*[NODE] * 3, preempt=True)
    first, second, _ = (r.submit(c=8, after=0, requires={"ranks": [n]}) for n in "012")
    r.reserve("window", "0", 100, 50)
    r.reserve("used", "1", 200, 500, users=(0,))
    r.reserve("unused", "2", 200, 500, users=(0,))
    r.submit(time=60, reservation="used")
    planned = planned_preemptions(r)
    assert planned.keys() == {first, second}
    assert planned == real_preemptions(r, 1000)


def test_with_no_budget_left_a_promise_ends_the_standby_jobs_in_its_claims(rig, monkeypatch):
    monkeypatch.setattr(outlook, "_BUDGET", 0)
    r = rig(NODE, NODE, preempt=True)
    r.submit(c=8, time=100)
    standby = r.submit(c=8, after=0)
    r.submit(nodes=2, c=8, time=50)
    assert planned_preemptions(r) == {standby: r.now + 130}


@pytest.mark.parametrize(
    ("standby", "window", "preempts", "ranks", "end"),
    [
        (True, True, False, 1, 5 * HOUR),
        (True, True, False, 2, None),
        (True, False, False, 1, None),
        (False, False, True, 1, 5 * HOUR),
    ],
)
def test_a_promised_job_ends_at_a_period_that_will_end_it(standby, window, preempts, ranks, end):
    daily = AdvanceReservation("r", -19 * HOUR, HOUR, ranks, repeat="daily", preempts=preempts)
    job = {"start": 9, "end": None, "standby": standby, "reservation": None}
    job["parts"] = [{"ranks": "0"}]
    assert plan_reader.end_by_calendar(job, [daily], ["r"] * window) == end


def test_a_start_behind_a_job_with_no_limit_has_no_time(rig):
    r = rig(NODE)
    r.submit(c=8)
    r.submit(time=10)
    assert [job["start"] for job in r.ask(report.promises, 0, None)["jobs"]] == [None]


@pytest.mark.parametrize(
    ("size", "wiring", "rows", "first"),
    [
        (32, None, 32, "n0"),
        (100, None, 25, "n[0-3]"),
        (256, [[16] * 8] * 2, 16, "s00"),
        (4096, [[32] * 8] * 16, 16, "s0"),
        (4096, [[32] * 64] * 2, 32, "n[0-127]"),
    ],
)
def test_rows_fit_a_screen(rig, size, wiring, rows, first):
    nodes = census_of(rig(*[NODE] * size, network=wiring and network(wiring)))
    found = timeline.rows_for(nodes, list(nodes.hosts), None, 32)
    assert (len(found), found[0].name) == (rows, first)
    assert sorted(rank for row in found for rank in row.ranks) == list(range(size))


BOOKINGS = [
    Booking(timeline.RUNNING, 0, 2 * HOUR, [Part([0, 1])], "wide", HOSTILE),
    Booking(timeline.RUNNING, 0, math.inf, [Part([2], 1, 1)], "endless"),
    Booking(timeline.STANDBY, 0, 5 * HOUR, [Part([3])], "standby"),
    Booking(timeline.RUNNING, 0, -60, [Part([4], 8, 0)], "overdue"),
    Booking(
        timeline.PROMISED, 2 * HOUR, 4 * HOUR, [Part([0, 1]), Part([4], 2, 0)], "next", "", "A"
    ),
    Booking(timeline.RESERVED, 4 * HOUR, 1e300, [Part([1, 3])], "class", "", "1"),
    Booking(timeline.DOWN, 0, math.inf, [Part([5])], "down"),
]


def drawn(rig, by):
    nodes = census_of(rig(*[NODE] * 6, network=network([2, 4])))
    return Timeline(nodes, nodes.by(by), BOOKINGS, 0, 6 * HOUR)


def printed(capsys, monkeypatch, line):
    monkeypatch.setenv("COLUMNS", "30")
    terminal.show(Output(argparse.Namespace(json=False, color="never")), line)
    return capsys.readouterr().out.splitlines()[1:-2]


def test_the_terminal_has_a_row_for_each_node(rig, zone, capsys, monkeypatch):
    assert printed(capsys, monkeypatch, drawn(rig, "node")) == [
        "   |Thu 1  |02:00  |04:00",
        "n0 ########AAAAAAAA........",
        "n1 ########AAAAAAAA11111111",
        "n2 ++++++++++++++++++++++++",
        "n3 ~~~~~~~~~~~~~~~~11111111",
        "n4 #.......aaaaaaaa........",
        "n5 !!!!!!!!!!!!!!!!!!!!!!!!",
    ]


def test_a_row_of_several_nodes_has_the_part_that_each_kind_takes(rig):
    first, second = drawn(rig, "switch").fullness(6)
    assert first == {
        ("running", ""): [1, 1, 0, 0, 0, 0],
        ("promised", "A"): [0, 0, 1, 1, 0, 0],
        ("reserved", "1"): [0, 0, 0, 0, 0.5, 0.5],
    }
    assert second["running", ""] == [9 / 32, *[1 / 8] * 5]


@pytest.mark.parametrize("by", ["node", "switch"])
def test_the_picture_explains_its_keys(rig, zone, by):
    said = texts(plan_drawing.draw(drawn(rig, by)))
    assert "A: next, promised from Thu Jan 01 02:00 until Thu Jan 01 04:00" in said
    assert "1: class, reserved from Thu Jan 01 04:00" in said


def test_a_bar_spans_its_nodes_and_its_time_and_its_name_stays_text(rig, zone):
    root = ElementTree.fromstring(plan_drawing.draw(drawn(rig, "node")))
    bars = {it[0].text.split(",")[0]: it[1].attrib for it in root.findall("{*}g")}
    wide, whole = bars["wide " + HOSTILE.replace("\x1b", "\\x1b")], bars["down"]
    assert float(wide["width"]) == float(whole["width"]) / 3
    assert float(wide["height"]) == 2 * float(whole["height"])
    assert float(bars["endless"]["height"]) == float(whole["height"]) / 2


def test_ticks_keep_to_the_clock_when_it_is_changed(zone):
    zone("EST5EDT,M3.2.0,M11.1.0")
    start = time.mktime((2027, 3, 13, 17, 30, 0, 0, 0, -1))
    ticks = list(Timeline(None, [], [], start, start + 24 * HOUR).ticks(4))
    assert [label for _, label in ticks] == ["18:00", "Sun 14", "06:00", "12:00", "18:00"]
    assert [round(24 * position, 1) for position, _ in ticks] == [0.5, 6.5, 11.5, 17.5, 23.5]
