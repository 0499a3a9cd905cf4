"""The ways to print a time. All use the local zone."""

from __future__ import annotations

import time
from datetime import date, datetime

from rlite.words import length

_LAST_TIME = 2.0**37  # a limit may be any number, but a date ends with the year 9999


def span(seconds: float) -> str:
    """A length of time in one unit, such as "1.5h"."""
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= size:
            return f"{seconds / size:.1f}{unit}"
    return f"{seconds:.0f}s"


def clock(when: float) -> str:
    """A local time, such as "today 16:30", "tomorrow 09:00" or "Mon Jan 4 09:00"."""
    then, today = datetime.fromtimestamp(min(when, _LAST_TIME)), date.today()
    near = {-1: "yesterday", 0: "today", 1: "tomorrow"}.get((then.date() - today).days)
    year = f" {then.year}" if abs(then.date() - today).days > 180 else ""
    return f"{near or f'{then:%a %b} {then.day}{year}'} {then:%H:%M}"


def moment(when: float) -> str:
    """A time that is yet to come, and how far off it is."""
    left = when - time.time()
    left = left if left < 300 else round(left / 60) * 60  # a forecast is not good to the second
    return f"{clock(when)} (in {length(left)})" if left > 0 else f"{clock(when)} (overdue)"


def exact(when: float) -> str:
    """A local time with its date and zone, such as "Mon 2027-01-04 09:00 CET"."""
    local = time.localtime(when)
    return time.strftime(f"%a %Y-%m-%d %H:%M{':%S' if local.tm_sec else ''} %Z", local)


def caption(when: float, with_year: bool = False) -> str:
    """A local time for a picture, which may be read on another day, such as "Mon Jan 04 09:00"."""
    layout = "%a %b %d %H:%M %Y %Z" if with_year else "%a %b %d %H:%M"
    return time.strftime(layout, time.localtime(min(when, _LAST_TIME)))
