"""Read when a reservation starts. Text with a part unread, or with two meanings, is refused."""

from __future__ import annotations

import contextlib
import itertools
import math
import re
import zoneinfo
from datetime import date, datetime, time, timedelta, timezone, tzinfo
from typing import NamedTuple

from fluxsched_py import values
from rlite.errors import InputError, quote

_LONGEST = 100  # characters
_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_DAYS_AWAY = {"": 0, "today": 0, "tomorrow": 1}
_DATES = ("%Y-%m-%d", "%Y/%m/%d", "%B %d %Y", "%b %d %Y", "%d %B %Y", "%d %b %Y")
_CLOCKS = ("%H:%M", "%H:%M:%S", "%H:%M:%S.%f", "%I%p", "%I:%M%p", "%I:%M:%S%p")
_IN = re.compile(r"in (\d+(?:\.\d+)?) ?(second|minute|hour|day|week)s?", re.IGNORECASE)
_BASIC_ISO = re.compile(r"^(\d{4})(\d\d)(\d\d)T(\d\d)(\d\d)(\d\d)?")
_ZONE = re.compile(r"((?<=\d)Z| ?[+-]\d\d(:?\d\d)?| [A-Za-z]+/[\w/+-]+| [A-Z]{1,5})$")


class Start(NamedTuple):
    """A moment, and the zone in which a repeat keeps its time of day. None is the local zone."""

    time: float
    zone: tzinfo | None = None


def read(text: str, now: float) -> Start:
    """The start that a text names. Raises InputError."""
    try:
        if len(text) > _LONGEST or not text.isascii():
            raise ValueError
        return _read(" ".join(text.split()), now)
    except InputError as error:
        raise InputError(f"--start={quote(text)}: {error}") from None
    except (ValueError, OverflowError, OSError):
        raise InputError(
            f"{quote(text)} is not a time, such as +2h, 'friday 8am' or 2027-03-01T08:00"
        ) from None


def _read(text: str, now: float) -> Start:
    if text.lower() == "now":
        return Start(now)
    if text.startswith("+"):
        delay = values.duration("what follows the +", text[1:])
        if delay == math.inf:
            raise ValueError
        return Start(now + delay)
    if found := _IN.fullmatch(text):
        return Start(now + timedelta(**{f"{found[2].lower()}s": float(found[1])}).total_seconds())
    text = _BASIC_ISO.sub(lambda it: "{}-{}-{}T{}:{}:{}".format(*it.groups("00")), text)
    try:
        wall = _wall_time(text, datetime.fromtimestamp(now))
    except ValueError:
        found = _ZONE.search(text)
        if not found:
            raise
        return _in_zone(text[: found.start()], found[0].strip(), now)
    return Start(_only_moment(wall, None))


def _in_zone(text: str, name: str, now: float) -> Start:
    if name[0] in "+-" and not re.match(r"(\w+ )?\d{4}-\d\d-\d\d[T ]", text):
        raise ValueError  # 8:00-10:00 is more likely a span than an offset
    zone = _zone(name)
    wall = _wall_time(text, datetime.fromtimestamp(now, zone).replace(tzinfo=None))
    if zone is None:
        # An abbreviation such as CST or IST stands for several zones, so only ours is taken.
        for moment in _moments(wall, None):
            if datetime.fromtimestamp(moment).astimezone().tzname() == name:
                return Start(moment)
        raise InputError(
            f"{name} is not this host's zone at that time; give an offset such as +01:00, "
            "or a name such as Europe/Paris"
        )
    moment = _only_moment(wall, zone)
    is_local = name[0] in "+-" and datetime.fromtimestamp(moment) == wall
    return Start(moment, None if is_local else zone)


def _zone(name: str) -> tzinfo | None:
    """The time zone of a name or an offset. Returns None for an abbreviation."""
    if name in ("Z", "UTC", "GMT"):
        return timezone.utc
    if name[0] in "+-":
        return datetime.strptime(name.ljust(5, "0"), "%z").tzinfo
    try:
        return zoneinfo.ZoneInfo(name) if "/" in name else None
    except zoneinfo.ZoneInfoNotFoundError:
        raise InputError(f"this host knows no time zone {quote(name)}") from None


def _moments(wall: datetime, zone: tzinfo | None) -> list[float]:
    """When the clocks of a zone show a time: once, or around a change twice or never."""
    both = {wall.replace(tzinfo=zone, fold=fold).timestamp() for fold in (0, 1)}
    return [it for it in both if datetime.fromtimestamp(it, zone).replace(tzinfo=None) == wall]


def _only_moment(wall: datetime, zone: tzinfo | None) -> float:
    moments = _moments(wall, zone)
    if not moments:
        raise InputError("the clocks skip that time")
    if len(moments) > 1:
        offsets = [datetime.fromtimestamp(it, timezone.utc).astimezone(zone) for it in moments]
        choices = " or ".join(it.isoformat() for it in sorted(offsets))
        raise InputError(f"the clocks show that time twice; write {choices}")
    return moments[0]


def _wall_time(text: str, now: datetime) -> datetime:
    """Read a day and a time of day, in either order. A day alone begins at 00:00."""
    text = re.sub(r"(?<=\d\d)t(?=\d\d)", " ", text.lower())
    text = re.sub(r"(?<=\d) (?=[ap]m\b)|(?<=\d)(?:st|nd|rd|th)\b", "", text)
    words = [word for word in text.replace(", ", " ").split() if word != "at"]
    if not words:
        raise ValueError
    for word, rest in ((words[-1], words[:-1]), (words[0], words[1:])):
        for form in _CLOCKS:
            try:
                clock = datetime.strptime("12:00" if word == "noon" else word, form).time()
            except ValueError:
                continue
            return datetime.combine(_day(rest, clock, now), clock)
    return datetime.combine(_day(words, time(), now), time())


def _day(words: list[str], clock: time, now: datetime) -> date:
    today, text = now.date(), " ".join(words)
    if text in _DAYS_AWAY:
        return today + timedelta(_DAYS_AWAY[text])
    if words[0] == "next" and len(words) == 2:  # in the week that begins on the coming Monday
        return today + timedelta(7 + _weekday(words[1]) - today.weekday())
    if len(words) == 1 + (words[0] == "this") and words[-1].isalpha():
        ahead = (_weekday(words[-1]) - today.weekday()) % 7
        if not ahead and clock > now.time():
            raise InputError(f"that is today's weekday; write today, or next {words[-1]}")
        return today + timedelta(ahead or 7)
    try:
        weekday = _weekday(words[0])
    except ValueError:
        return _date(text, today)
    found = _date(" ".join(words[1:]), today)
    if found.weekday() != weekday:
        raise InputError(f"{found} is a {_WEEKDAYS[found.weekday()].title()}")
    return found


def _weekday(word: str) -> int:
    return [len(word) >= 3 and name.startswith(word) for name in _WEEKDAYS].index(True)


def _date(text: str, today: date) -> date:
    """Read a date. With no year, it is the next such day."""
    for year, form in itertools.product(("", today.year, today.year + 1), _DATES):
        with contextlib.suppress(ValueError):
            found = datetime.strptime(f"{text} {year}".strip(), form).date()
            if not year or found >= today:
                return found
    raise ValueError
