"""An advance reservation as JSON values: as it is asked for, stored, listed and exported."""

from __future__ import annotations

import math
import re
from typing import Any

from fluxsched_py import values
from fluxsched_py.engine.model.advance import REPEATS, AdvanceReservation
from fluxsched_py.engine.state.inventory import Inventory
from rlite import hostlist, idset
from rlite.errors import InputError, quote
from rlite.words import plural

MAX_USERS = 4096  # and as many groups, and banks
MAX_CLOCK_CHANGES = 256
LAST_TIME = 2.0**35  # about the year 3000
JUST_PAST = 10.0  # seconds; a start that recent is taken for now
_LEAST_DURATION = 1.0
_MOST_SHIFT = 86400.0
_MAX_USER = (1 << 32) - 2
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}")

Entry = dict[str, Any]


def nodes(ranks: int, inventory: Inventory) -> Entry:
    """An entry's keys `hosts` and `ranks`.

    Both are kept: a restart may renumber the ranks, and one host may have several.
    """
    hosts = hostlist.compress([inventory.hosts[rank] for rank in idset.members(ranks)])
    return {"hosts": hosts, "ranks": idset.encode(ranks)}


def ranks_of(entry: Entry, inventory: Inventory) -> int:
    """The ranks that an entry's `hosts` and `ranks` stand for now.

    Hosts that the instance lacks are left out.
    """
    hosts, ranks = entry.get("hosts", ""), entry.get("ranks", "")
    if not (isinstance(hosts, str) and isinstance(ranks, str)):
        raise InputError("a reservation's hosts and ranks must be text")
    bits = idset.decode(ranks)
    if bits and not bits & ~inventory.resources.ranks and nodes(bits, inventory)["hosts"] == hosts:
        return bits
    return inventory.ranks_of(hostlist.expand(hosts, max(1 << 16, 2 * len(inventory.hosts))))


def is_name(name: object) -> bool:
    """Whether a value is a valid name for a reservation."""
    return isinstance(name, str) and bool(_NAME.fullmatch(name))


def still_awaited(name: str, jobs: int) -> InputError:
    """The refusal to remove a reservation for which jobs wait."""
    return InputError(
        f"{quote(name)} has {plural(jobs, 'pending job')}, which would fail; "
        "--force removes it all the same"
    )


def read(entry: Entry, ranks: int) -> AdvanceReservation:
    """Check an entry, and make a reservation of it on the given ranks."""
    name: Any = entry.get("name")
    if not is_name(name):
        raise InputError(
            "a reservation's name must be up to 64 letters, digits, dots, dashes and underscores, "
            f"and begin with a letter or digit, not {quote(name)}"
        )
    repeat = values.choice("repeat", entry["repeat"], tuple(REPEATS)) if entry.get("repeat") else ""
    duration = _seconds("duration", entry.get("duration"), _LEAST_DURATION, LAST_TIME)
    if duration > REPEATS.get(repeat, math.inf):
        raise InputError(f"a {repeat} reservation would overlap itself: its duration is too long")
    users = [values.integer("user", it, 0, _MAX_USER) for it in _list(entry, "users", MAX_USERS)]
    groups = [values.integer("group", it, 0, _MAX_USER) for it in _list(entry, "groups", MAX_USERS)]
    banks = [values.text("a bank", it) for it in _list(entry, "banks", MAX_USERS)]
    changes = _list(entry, "clock_changes", MAX_CLOCK_CHANGES)
    return AdvanceReservation(
        name,
        _seconds("start", entry.get("start"), -LAST_TIME, LAST_TIME),
        duration,
        ranks,
        values.integer("the number of nodes", entry.get("nnodes", 0), 0),
        tuple(dict.fromkeys(users)),
        repeat,
        values.choice("overlap", entry.get("overlap", "wait"), ("wait", "preempt")) == "preempt",
        tuple(sorted(map(_clock_change, changes))),
        tuple(dict.fromkeys(groups)),
        tuple(dict.fromkeys(banks)),
    )


def write(reservation: AdvanceReservation) -> Entry:
    """A reservation as an entry, without the keys for its nodes.

    A release that knows no groups or banks keeps their keys, and lets in only the users.
    """
    return {
        "name": reservation.name,
        "start": reservation.start,
        "duration": reservation.duration,
        "nnodes": reservation.nnodes,
        "users": list(reservation.users),
        "groups": list(reservation.groups),
        "banks": list(reservation.banks),
        "repeat": reservation.repeat,
        "overlap": "preempt" if reservation.preempts else "wait",
        "clock_changes": [list(change) for change in reservation.clock_changes],
    }


def _seconds(name: str, value: object, least: float, most: float) -> float:
    if isinstance(value, bool) or not isinstance(value, (int, float)) or not least <= value <= most:
        raise InputError(
            f"{name} must be from {least:.0f} to {most:.0f} seconds, not {quote(value)}"
        )
    return float(value)


def _list(entry: Entry, key: str, most: int) -> list[Any]:
    found = entry.get(key, [])
    if not isinstance(found, list) or len(found) > most:
        raise InputError(f"{key} must be a list of at most {most} items")
    return found


def _clock_change(pair: object) -> tuple[float, float]:
    time, shift = pair if isinstance(pair, list) and len(pair) == 2 else (None, None)
    return (
        _seconds("the time of a clock change", time, -LAST_TIME, LAST_TIME),
        _seconds("the shift of a clock change", shift, -_MOST_SHIFT, _MOST_SHIFT),
    )
