"""The start of a reservation is read as it is written, or refused."""

import time
from datetime import datetime

import pytest

from fluxsched_py.cli.commands.reserve import clock_changes
from fluxsched_py.cli.inputs import start_time
from rlite.errors import InputError

NOW = datetime.fromisoformat("2027-01-06T12:00:00+01:00").timestamp()  # a Wednesday


@pytest.fixture(autouse=True)
def in_central_europe(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("now", "2027-01-06T12:00+01:00"),
        ("+90m", "2027-01-06T13:30+01:00"),
        ("in 2 hours", "2027-01-06T14:00+01:00"),
        ("2027-06-07T08:00:00", "2027-06-07T08:00+02:00"),
        ("2027-06-07 08:00", "2027-06-07T08:00+02:00"),
        ("2027-06-07", "2027-06-07T00:00+02:00"),
        ("2027-06-07T08:00:00Z", "2027-06-07T08:00+00:00"),
        ("2027-06-07T08:00:00.500Z", "2027-06-07T08:00:00.500+00:00"),
        ("2027-06-07T08:00:00.5+01:00", "2027-06-07T08:00:00.500+01:00"),
        ("20270607T080000Z", "2027-06-07T08:00+00:00"),
        ("2027-06-07T08:00-07:00", "2027-06-07T08:00-07:00"),
        ("2027-06-07T08:00:00-07", "2027-06-07T08:00-07:00"),
        ("2027-06-07 08:00 +0530", "2027-06-07T08:00+05:30"),
        ("2027-06-07 08:00 UTC", "2027-06-07T08:00+00:00"),
        ("2027-06-07 8am America/New_York", "2027-06-07T08:00-04:00"),
        ("Mon 2027-06-07 08:00 CEST", "2027-06-07T08:00+02:00"),
        ("2027-10-31 02:30 CET", "2027-10-31T02:30+01:00"),
        ("2027-10-31T02:30+02:00", "2027-10-31T02:30+02:00"),
        ("friday 8am", "2027-01-08T08:00+01:00"),
        ("8:30 PM Friday", "2027-01-08T20:30+01:00"),
        ("friday 8am UTC", "2027-01-08T08:00+00:00"),
        ("wednesday 8am", "2027-01-13T08:00+01:00"),
        ("next friday 6pm", "2027-01-15T18:00+01:00"),
        ("next tuesday 9am", "2027-01-12T09:00+01:00"),
        ("tomorrow at noon", "2027-01-07T12:00+01:00"),
        ("18:00", "2027-01-06T18:00+01:00"),
        ("March 1st, 2027 8am", "2027-03-01T08:00+01:00"),
        ("2 Jan 08:00", "2028-01-02T08:00+01:00"),
    ],
)
def test_a_start_is_read_as_written(text, meant):
    assert start_time.read(text, NOW).time == datetime.fromisoformat(meant).timestamp()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("2027-03-28 02:30", "the clocks skip"),
        ("2027-03-14 02:30 America/New_York", "the clocks skip"),
        ("2027-10-31 02:30", r"twice; write 2027-10-31T02:30:00\+02:00 or"),
        ("2027-06-07 08:00 CST", "CST is not this host's zone"),
        ("2027-06-07 08:00 CET", "CET is not this host's zone"),
        ("2027-06-07 08:00 Mars/Olympus", "no time zone"),
        ("Tue 2027-06-07 08:00", "is a Monday"),
        ("wednesday 6pm", "write today, or next wednesday"),
        ("+2 hours", "must be a duration"),
        *[
            (text, "not a time")
            for text in (
                "", "+inf", "06/07/2027 08:00", "06/07/27", "2027-02-30 08:00", "2027-06-07 25:00",
                "2027-06-07 0800", "2027-06-07 08:00-10:00 please", "2027-06", "friday 8", "2027",
                "firday 8am", "8am 9am", "friday midnight", "next", "this", "2027-06-07-08",
                "2027-06-07T08:00+25:00", "tomorrow 13pm", "08:00-10:00", "friday 8:00-10:00",
            )
        ],
    ],
)  # fmt: skip
def test_any_other_is_refused(text, cause):
    with pytest.raises(InputError, match=cause):
        start_time.read(text, NOW)


@pytest.mark.parametrize(
    ("zone", "first_change"),
    [("", "03-27"), ("+01:00", "03-27"), (" America/New_York", "03-13"), ("Z", ""), ("-05:00", "")],
)
def test_a_repeat_keeps_its_time_in_the_zone_that_was_written(zone, first_change):
    start = start_time.read(f"2027-02-01T08:00{zone}", NOW)
    changes = clock_changes(start.time, "daily", start.zone)[:1]
    assert (
        "".join(time.strftime("%m-%d", time.gmtime(it - 7200)) for it, _ in changes) == first_change
    )
