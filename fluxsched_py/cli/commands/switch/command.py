"""flux topo switch: change the scheduler of a running instance, and keep its jobs."""

from __future__ import annotations

import argparse
import errno
import os
import sys
from typing import Any

from fluxsched_py import config, values
from fluxsched_py.cli.commands.switch import down, handover, jobs, modules, obstacles
from fluxsched_py.cli.commands.switch.modules import FLUXION, OURS, SCHEDULERS, Scheduler
from fluxsched_py.cli.commands.switch.obstacles import Obstacle, Refused
from fluxsched_py.cli.instance import fluxion_settings, live
from fluxsched_py.cli.instance.live import Instance
from fluxsched_py.cli.text.output import Output, job_name
from rlite.errors import InputError, printable

_LOCK = "sched-topo-switch"  # a service, so that the broker drops it however this command ends
_MAX_NAMED = 50
_VERBS = {
    "switched": "switched from {old} to {new}",
    "possible": "would switch from {old} to {new}",
    "unchanged": "{new} is the scheduler already",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the options."""
    parser.add_argument("scheduler", choices=list(SCHEDULERS), help="the scheduler to run")
    parser.add_argument("--dry-run", action="store_true", help="check, and change nothing")
    parser.add_argument(
        "--force", action="store_true", help="switch though jobs use what it cannot track"
    )
    parser.add_argument(
        "--timeout", default="10m", metavar="FSD", help="how long a module may take to load (10m)"
    )


def run(args: argparse.Namespace, out: Output) -> int:
    """Switch, and exit with 1 if the scheduler is not, or would not be, the one asked for."""
    patience = values.duration("--timeout", args.timeout)
    if not patience:
        raise InputError("--timeout must be more than 0")
    with Instance() as instance:
        _lock(instance)
        instance.patience = patience
        report = _switch(instance, args)
    if out.as_json:
        out.json(report)
    else:
        _show(report)
    return int(report["result"] == "refused")


def _lock(instance: Instance) -> None:
    if instance.rank != 0:
        raise InputError("the scheduler is on rank 0; run this there, with `flux exec -r 0`")
    try:
        instance.call_as_owner("service.add", {"service": _LOCK})
    except OSError as error:
        if error.errno == errno.EEXIST:
            raise InputError("another `flux topo switch` is under way") from None
        raise


def _switch(instance: Instance, args: argparse.Namespace) -> dict[str, Any]:
    old = modules.running(instance)
    report: dict[str, Any] = {"from": old.name or None, "to": args.scheduler, "notes": []}
    try:
        if old.name == args.scheduler:
            report["result"] = "unchanged"
            found = [] if args.dry_run else handover.finish(instance, old, args.force)
        else:
            new = modules.installed(instance, args.scheduler)
            notes = _check_ours(instance, old) if new.name == OURS else []
            active = jobs.read(instance)
            report["running"] = sum(holder.running for holder in active.holders)
            report["pending"] = len(active.pending)
            found = obstacles.foreseen(instance, active, old.name, new.name)
            found += obstacles.unstoppable(instance, old.name)
            marked = down.find(instance, old) if new.name != FLUXION else down.Down()
            lost = obstacles.forgotten(instance, old.name, new.name) + marked.obstacles(new.name)
            found += lost
            obstacles.insist(found, args.force)
            undrained = [] if args.dry_run else down.keep(instance, marked)
            obstacles.insist(undrained, args.force)
            report["notes"] = [] if undrained else marked.notes()
            if not args.dry_run:
                found = lost + undrained + handover.hand_over(instance, old, new, args.force)
            report["result"] = "possible" if args.dry_run else "switched"
            report["notes"] += notes + _to_make_it_last(instance, new)
    except Refused as refusal:
        report["result"], found = "refused", refusal.obstacles
    return {**report, "obstacles": [obstacle._asdict() for obstacle in found]}


def _check_ours(instance: Instance, old: Scheduler) -> list[str]:
    """Refuse a load of sched-topo that is sure to fail. Otherwise return notes for the site."""
    if reason := instance.unsupported():
        raise InputError(reason)
    ours = config.parse(instance.call("config.get").get(config.NAME))
    ignored = fluxion_settings.ignored_in(instance, ours) if old.name == FLUXION else ()
    notes = [f"{text}; {fix}" for text, fix in ignored]
    if not os.environ.get("FLUX_CLI_PLUGINPATH"):
        notes.append("for the --topo-* options, see `flux topo doctor`")
    return notes


def _to_make_it_last(instance: Instance, new: Scheduler) -> list[str]:
    chosen = instance.call("config.get").get("modules", {}).get("alternatives", {}).get("sched")
    provider = new.modules[-1].name
    if chosen == provider or (not chosen and new.name != OURS):
        return []
    steps = f'set modules.alternatives.sched = "{provider}"'
    variable, folder = live.setup_variable()
    if new.name == OURS and folder not in instance.getenv(variable):
        steps += f", and give the broker {variable}={folder}"
    return [f"this lasts until the broker restarts; to keep it, {steps}"]


def _show(report: dict[str, Any]) -> None:
    refused = report["result"] == "refused"
    old, new = report["from"] or "no scheduler", report["to"]
    if refused:
        left = "leaving the queues stopped" if old == new else f"not switching from {old} to {new}"
        lines = [f"flux-topo: {left}"]
    else:
        lines = [_VERBS[report["result"]].format(old=old, new=new)]
    if "running" in report and not refused:
        lines[0] += f", with {report['running']} running and {report['pending']} pending"
    for obstacle in (Obstacle(**fields) for fields in report["obstacles"]):
        lines.append(f"  {obstacle.text}{_named(obstacle.jobs)}")
        if obstacle.if_forced:
            lines.append(f"    with --force, {obstacle.if_forced}")
    lines += [f"note: {note}" for note in report["notes"]]
    print("\n".join(map(printable, lines)), file=sys.stderr if refused else sys.stdout)


def _named(ids: list[int]) -> str:
    more = f" and {len(ids) - _MAX_NAMED} more (see --json)" if ids[_MAX_NAMED:] else ""
    return f": {' '.join(map(job_name, ids[:_MAX_NAMED]))}{more}" if ids else ""
