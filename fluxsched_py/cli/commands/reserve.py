"""flux topo reserve: make an advance reservation, or list them."""

from __future__ import annotations

import argparse
import math
import time
from datetime import datetime, timedelta, tzinfo

from fluxsched_py import values
from fluxsched_py.broker import name_service, queue_defaults
from fluxsched_py.cli.inputs import start_time
from fluxsched_py.cli.instance.live import Instance
from fluxsched_py.cli.instance.reservations import listed
from fluxsched_py.cli.text import output
from fluxsched_py.cli.text.output import Output
from fluxsched_py.cli.text.times import exact
from fluxsched_py.engine import REPEATS, answers, booking
from fluxsched_py.values import Json
from rlite import idset
from rlite.errors import InputError, quote
from rlite.words import length, plural

_FIELDS = (
    "name",
    "state",
    "start",
    "end",
    "repeat",
    "nnodes",
    "users",
    "groups",
    "banks",
    "overlap",
    "pending",
    "hosts",
)
_SETTINGS = (
    "start",
    "duration",
    "hosts",
    "nodes",
    "among",
    "users",
    "groups",
    "banks",
    "repeat",
    "overlap",
    "replace",
)
_YEARS_AHEAD = 20  # for which a repeating reservation follows the clock's changes


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the options."""
    add = parser.add_argument
    add("name", nargs="?", metavar="NAME", help="jobs enter it with --topo-reservation=NAME")
    add("--list", action="store_true", help="list the reservations, or just NAME")
    add(
        "--start",
        metavar="WHEN",
        help="now, +2h, 'friday 8am', '2027-03-01 08:00' or 2027-03-01T08:00:00Z",
    )
    add("--duration", metavar="FSD", help="how long it lasts, such as 90m or 4h")
    nodes = parser.add_mutually_exclusive_group()
    nodes.add_argument("--hosts", metavar="LIST", help="a hostlist, or an idset of ranks")
    nodes.add_argument(
        "-N", "--nodes", metavar="COUNT",
        help="so many nodes that are close in the network",
    )  # fmt: skip
    add("--among", metavar="LIST", help="with -N: choose only from these hosts or ranks")
    add("--users", metavar="USER,...", help="who may enter it; for nobody, it is for maintenance")
    add("--groups", metavar="GROUP,...", help="Unix groups whose members may enter it")
    add("--banks", metavar="BANK,...", help="flux-accounting's banks whose jobs may enter it")
    add("--repeat", choices=tuple(REPEATS), help="at the same local time")
    add(
        "--overlap", choices=("wait", "preempt"),
        help="wait: other jobs must end in time; preempt: they run, and are ended at the start",
    )  # fmt: skip
    add("--replace", action="store_true", help="change the reservation of this name")
    output.add_table_options(parser, _FIELDS)


def run(args: argparse.Namespace, out: Output) -> None:
    """Make a reservation. With no name, or with --list, only list the reservations."""
    given = [f"--{name}" for name in _SETTINGS if getattr(args, name) not in (None, False)]
    if given and (args.list or not args.name):
        raise InputError(f"{given[0]} {'cannot go with --list' if args.list else 'needs a NAME'}")
    with Instance() as instance:
        if args.list or not args.name:
            _list(listed(instance, args.name), args.name, out)
            return
        made = instance.scheduler("reserve", _request(args))
        found = listed(instance, args.name)
        overlapping = instance.scheduler("overlapping", {"name": args.name})
        table = instance.call("config.get")
    if out.as_json:
        out.json({"reservations": found, **made, **overlapping})
    elif found:
        _describe(found[0], made["shares"], table, out)
        _show_overlapping(overlapping, out)


def _request(args: argparse.Namespace) -> Json:
    if None in (args.start, args.duration) or (args.hosts is None and args.nodes is None):
        raise InputError("a reservation needs --start, --duration, and --hosts or -N")
    if args.among is not None and args.nodes is None:
        raise InputError("--among needs -N")
    start, zone = start_time.read(args.start, time.time())
    duration = values.duration("--duration", args.duration)
    # A replacement may keep the start that it had, which the scheduler checks.
    if start < time.time() - booking.JUST_PAST and not args.replace:
        raise InputError(f"--start={quote(args.start)} is {exact(start)}, which is in the past")
    if duration == math.inf:
        raise InputError("--duration must be finite")
    request = {
        "name": args.name,
        "start": start,
        "duration": duration,
        "hosts": args.hosts,
        "nnodes": None if args.nodes is None else values.integer("-N", args.nodes),
        "among": args.among,
        "users": _ids(name_service.USER, args.users),
        "groups": _ids(name_service.GROUP, args.groups),
        "banks": None if args.banks is None else args.banks.split(","),
        "repeat": args.repeat,
        "overlap": args.overlap,
        "replace": args.replace,
    }
    request = {key: value for key, value in request.items() if value is not None}
    booking.read(request, 0)
    changes = clock_changes(start, args.repeat, zone) if args.repeat else []
    return {**request, "clock_changes": changes}


def _ids(kind: str, names: str | None) -> list[int] | None:
    return None if names is None else [_id(kind, name.strip()) for name in names.split(",")]


def _id(kind: str, name: str) -> int:
    if name_service.is_id(name):
        return values.integer(f"a {kind} id", name, 0)
    found = name_service.ids([(kind, name)])[kind, name]
    if found is None:
        raise InputError(f"unknown {kind} {quote(name)}")
    return found


def clock_changes(start: float, repeat: str, zone: tzinfo | None = None) -> list[list[float]]:
    """By how much later periods must shift to keep their time in a zone, by default the local."""
    interval, first, shift = REPEATS[repeat], datetime.fromtimestamp(start, zone), 0.0
    found = []
    for number in range(1, int(_YEARS_AHEAD * timedelta(days=365).total_seconds() / interval)):
        unshifted = start + number * interval
        needed = round((first + timedelta(seconds=number * interval)).timestamp() - unshifted)
        if needed != shift:
            found.append([unshifted - interval / 2, needed])
            shift = needed
    return found


def _users(entry: Json) -> str:
    names = ",".join(map(output.user_name, entry["users"]))
    if names or entry["groups"] or entry["banks"]:
        return names
    return "(maintenance)" if entry["maintenance"] else output.user_name(None)


def _list(entries: list[Json], name: str | None, out: Output) -> None:
    if name and not entries:
        raise InputError(f"unknown reservation {quote(name)}")
    if out.as_json:
        out.json({"reservations": entries})
        return
    rows = [
        {
            **entry,
            "state": "active" if entry["next_start"] <= time.time() else "coming",
            "start": exact(entry["next_start"]),
            "end": exact(entry["next_end"]),
            "nnodes": idset.count(idset.decode(entry["ranks"])),
            "users": _users(entry),
            "groups": ",".join(map(output.group_name, entry["groups"])),
            "banks": ",".join(entry["banks"]),
        }
        for entry in entries
    ]
    out.listing(rows, _FIELDS)


def _describe(entry: Json, shares: list[Json], table: Json, out: Output) -> None:
    nodes = plural(idset.count(idset.decode(entry["ranks"])), "node")
    lasts = ", ".join(filter(None, [length(entry["duration"]), entry["repeat"]]))
    out.line("reserved", f"{entry['name']}: {nodes}, {entry['hosts']}")
    out.line("from", exact(entry["next_start"]))
    out.line("until", f"{exact(entry['next_end'])} ({lasts})")
    out.line("for", output.entrants(entry))
    for other in sorted(shares, key=lambda it: it["time"])[: output.SCREENFUL]:
        out.line("overlaps", f"{other['name']}, first at {exact(other['time'])}")
    if len(shares) > output.SCREENFUL:
        out.line("", f"and {len(shares) - output.SCREENFUL} more; --json lists them")
    queues = table.get("queues") or [""]
    keeps_jobs_off = entry["maintenance"] and entry["overlap"] == "wait"
    if keeps_jobs_off and not all(queue_defaults.time_limit(table, q) for q in queues):
        out.line(
            "note",
            "from now on, no job without a time limit starts on these nodes; "
            "a default limit or --overlap=preempt lets such jobs run",
            "yellow",
        )


def _show_overlapping(overlapping: answers.Overlap, out: Output) -> None:
    jobs = overlapping["overlapping"]
    rows = [
        {
            "job": output.job_name(job["id"]),
            "user": output.user_name(job["user"]),
            "limit": exact(min(job["end"], booking.LAST_TIME)) if job["end"] else "none",
            "then": _fate(job),
        }
        for job in jobs[: output.SCREENFUL]
    ]
    number = len(jobs) + overlapping["more_overlapping"]
    if rows:
        out.table(rows, list(rows[0]), f"{plural(number, 'running job')} may last into it")
    if number > len(rows):
        out.line("", f"and {number - len(rows)} more; --json lists up to {len(jobs)}")


def _fate(job: answers.OverlappingJob) -> str:
    if job["preempted_at"]:
        return f"is ended at {exact(job['preempted_at'])}"
    return "runs on until it is preempted" if job["standby"] else "runs on"
