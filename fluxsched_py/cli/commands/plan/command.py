"""flux topo plan: show running jobs, promised starts and reservations over the coming hours."""

from __future__ import annotations

import argparse
import itertools
import math
import string
from collections.abc import Iterator, Sequence
from pathlib import Path

from fluxsched_py import values
from fluxsched_py.cli.commands.plan import terminal
from fluxsched_py.cli.drawing import plan as plan_drawing
from fluxsched_py.cli.drawing import timeline
from fluxsched_py.cli.drawing.timeline import Booking, Part, Timeline
from fluxsched_py.cli.instance import census, plan_reader
from fluxsched_py.cli.instance.census import Census
from fluxsched_py.cli.instance.live import Instance
from fluxsched_py.cli.text.output import SCREENFUL, Output, entrants, job_name, user_name
from fluxsched_py.cli.text.times import clock
from fluxsched_py.values import Json
from rlite import hostlist
from rlite.errors import InputError, quote
from rlite.words import length, plural, shorten

_SHORTEST, _LONGEST = 60, 31 * 86400
_MOST_ROWS = 32
_HOSTS_WIDTH = 40


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the options."""
    add = parser.add_argument
    add("hosts", nargs="?", metavar="HOSTS", help="show only these nodes, given as a hostlist")
    add("--span", default="12h", metavar="FSD", help="how far to look ahead (12h), up to 31d")
    add("--by", metavar="WHAT", help="a row for each queue, switch, node, or domain of a level")
    add("--svg", metavar="FILE", help="also draw it into an SVG file")


def run(args: argparse.Namespace, out: Output) -> None:
    """Print the timeline, and list what is on it."""
    span = values.duration("--span", args.span)
    if not _SHORTEST <= span <= _LONGEST:
        raise InputError(f"--span must be from 1m to 31d, not {quote(args.span)}")
    with Instance() as instance:
        nodes = census.take(instance)
        ranks = list(nodes.hosts) if args.hosts is None else _ranks_named(nodes, args.hosts)
        rows = timeline.rows_for(nodes, ranks, args.by, _MOST_ROWS)
        plan = plan_reader.read(instance, nodes, None if args.hosts is None else set(ranks), span)
    drawn = Timeline(nodes, rows, list(_bookings(plan, nodes)), plan["start"], plan["end"])
    note = "Flux is in private mode, so only your own jobs are shown." if plan["only_own"] else ""
    if args.svg:
        Path(args.svg).write_text(plan_drawing.draw(drawn, note), encoding="utf-8")
    if out.as_json:
        out.json(plan)
        return
    terminal.show(out, drawn)
    if note:
        out.show(note)
    _list(out, plan)
    if plan["over_quota"]:
        out.show(f"\nOver a quota, and so promised nothing: {plural(plan['over_quota'], 'job')}.")


def _ranks_named(nodes: Census, hosts: str) -> list[int]:
    named, known = hostlist.expand(hosts), set(nodes.hosts.values())
    stranger = next((host for host in named if host not in known), None if named else hosts)
    if stranger is not None:
        raise InputError(
            f"no host {quote(stranger)}; there are {quote(nodes.hostlist(nodes.hosts))}"
        )
    wanted = set(named)
    return [rank for rank, host in nodes.hosts.items() if host in wanted]


def _keyed(entries: list[Json], keys: str, for_the_rest: str) -> Iterator[tuple[Json, str]]:
    return zip(entries, itertools.chain(keys[:SCREENFUL], itertools.repeat(for_the_rest)))


def _promised(plan: Json) -> Iterator[tuple[Json, str]]:
    return _keyed(plan["promised"], string.ascii_uppercase, "*")


def _reserved(plan: Json) -> Iterator[tuple[Json, str]]:
    return _keyed(plan["reservations"], "123456789", "=")


def _purpose(reservation: Json) -> str:
    return shorten(entrants(reservation), 24)


def _bookings(plan: Json, nodes: Census) -> Iterator[Booking]:
    now = plan["start"]

    def of_job(job: Json, kind: str, start: float, key: str = "") -> Booking:
        parts = [
            Part(census.ranks_in(it["ranks"]), it["cores"], it["gpus"] + it.get("shares", 0))
            for it in job["parts"]
        ]
        detail = " ".join(filter(None, (user_name(job["user"]), job["name"])))
        return Booking(kind, start, job["end"] or math.inf, parts, job_name(job["id"]), detail, key)

    for job in plan["running"]:
        yield of_job(job, timeline.STANDBY if job["standby"] else timeline.RUNNING, now)
    for job, key in _promised(plan):
        if job["parts"] and job["start"] and job["start"] < plan["end"]:
            yield of_job(job, timeline.PROMISED, job["start"], key)
    for it, key in _reserved(plan):
        parts, detail = [Part(plan_reader.ranks_of(it, nodes))], f"for {_purpose(it)}"
        for period in it["periods"]:
            times = period["start"], period["end"]
            yield Booking(timeline.RESERVED, *times, parts, it["name"], detail, key)
    down = [rank for rank, state in nodes.states.items() if not state.up]
    yield Booking(timeline.DOWN, now, math.inf, [Part(down)], "down or drained")


def _list(out: Output, plan: Json) -> None:
    def row(job: Json) -> Json:
        return {
            "job": job_name(job["id"]),
            "user": user_name(job["user"]),
            "name": job["name"] and shorten(job["name"], 20),
            "nodes": job["nodes"],
            "hosts": job["hosts"] and census.some_of(job["hosts"], _HOSTS_WIDTH),
            "standby": "borrows" if job.get("borrowed") else "yes" if job["standby"] else None,
        }

    reserved = [
        {
            **it,
            "key": key,
            "for": _purpose(it),
            "starts": clock(it["periods"][0]["start"]),
            "ends": clock(it["periods"][0]["end"]),
            "repeat": it["repeat"] or None,
            "hosts": it["hosts"] and census.some_of(it["hosts"], _HOSTS_WIDTH),
        }
        for it, key in itertools.islice(_reserved(plan), SCREENFUL)
    ]
    fields: tuple[str, ...] = ("key", "name", "for", "starts", "ends", "repeat", "nodes", "hosts")
    _table(out, "Reservations", reserved, fields, len(plan["reservations"]))
    promised = [
        {
            **row(job),
            "key": key if job["parts"] and job["start"] else None,
            "starts": clock(job["start"]) if job["start"] else "unknown",
            "for": length(job["end"] - job["start"]) if job["end"] else None,
        }
        for job, key in itertools.islice(_promised(plan), SCREENFUL)
    ]
    fields = ("key", "job", "user", "name", "starts", "for", "standby", "nodes", "hosts")
    _table(out, "Promised starts", promised, fields, len(plan["promised"]))
    running = [{**row(job), "ends": _ending(job)} for job in plan["running"][:SCREENFUL]]
    fields = ("job", "user", "name", "ends", "standby", "nodes", "hosts")
    _table(out, "Running, the largest first", running, fields, len(plan["running"]))


def _ending(job: Json) -> str:
    if not job["end"]:
        return "no limit"
    return clock(job["end"]) + (" (to be preempted)" if job["preempted"] else "")


def _table(out: Output, title: str, rows: list[Json], fields: Sequence[str], total: int) -> None:
    if rows:
        filled = [field for field in fields if any(row[field] is not None for row in rows)]
        out.table(rows, filled, title + (f" ({len(rows)} of {total})" if total > len(rows) else ""))
