"""The plan's pages, its timeline, and both drawings of it."""

import argparse
import math
import time
from xml.etree import ElementTree

import pytest
from rig import machine, network
from views import HOSTILE, census_of, texts

from fluxsched_py.cli import plan_svg, plan_text, timeline
from fluxsched_py.cli.output import Output
from fluxsched_py.cli.timeline import Booking, Part, Timeline
from fluxsched_py.engine import report
from fluxsched_py.engine.report import plan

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
    plan_text.show(Output(argparse.Namespace(json=False, color="never")), line)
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
    said = texts(plan_svg.draw(drawn(rig, by)))
    assert "A: next, promised from Thu Jan 01 02:00 until Thu Jan 01 04:00" in said
    assert "1: class, reserved from Thu Jan 01 04:00" in said


def test_a_bar_spans_its_nodes_and_its_time_and_its_name_stays_text(rig, zone):
    root = ElementTree.fromstring(plan_svg.draw(drawn(rig, "node")))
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
