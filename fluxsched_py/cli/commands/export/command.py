"""flux topo export: save an instance and its past jobs as a workload."""

from __future__ import annotations

import argparse
import json
import time
from datetime import datetime

from fluxsched_py import config, values
from fluxsched_py.cli.commands.export import people, reservations
from fluxsched_py.cli.commands.export.anonymous import Aliases
from fluxsched_py.cli.commands.export.jobs import History
from fluxsched_py.cli.commands.export.nodes import Nodes
from fluxsched_py.cli.instance.live import Instance
from fluxsched_py.cli.text.output import Output, user_name, warn
from fluxsched_py.config.table import KEYS
from fluxsched_py.sim import site_config
from fluxsched_py.sim.workload import flaw_lines
from fluxsched_py.values import Json
from rlite.errors import InputError

VERSION = 1
_SAVED_WHOLE = ("topology", "network")  # the export has what their files say


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the options."""
    add = parser.add_argument
    add("file", nargs="?", help="where to save it, as JSON (default: standard output)")
    add("--since", metavar="FSD", help="leave out the jobs that ended longer ago, such as 30d")
    add(
        "--anonymous", action="store_true",
        help="leave out the names of people, quotas, jobs, hosts, switches and reservations",
    )  # fmt: skip


def run(args: argparse.Namespace, out: Output) -> None:
    """Save the workload. The file is written only once all has been read."""
    since = max(0, time.time() - values.duration("--since", args.since)) if args.since else 0
    warnings: list[str] = []
    with Instance() as instance:
        tables, ours = instance.call("config.get"), _status(instance)
        table = _table(tables, ours, warnings)
        queues = site_config.queues_in(tables)
        settings = config.parse(table)
        nodes = Nodes(instance, tables, settings, ours, warnings)
        history = History(instance, queues, since, settings.preempt_grace)
        jobs = history.entries()
        booked = reservations.saved(instance, history.began) if ours else []
        reservations.match_up(booked, jobs, history.flaws)
        site = {
            "version": VERSION,
            "began": datetime.fromtimestamp(history.began).astimezone().isoformat(),
            "skipped": history.skipped,
            "config": {key: value for key, value in table.items() if key not in _SAVED_WHOLE},
            "owner": user_name(int(instance.attribute("security.owner") or 0)),
            "queues": queues,
            **nodes.cluster(),
            "network": nodes.network(),
            **nodes.outages(history.began, history.casualties),
            "reservations": booked,
        }
        site = {key: value for key, value in site.items() if value}
        if ours and instance.attribute("jobid"):
            warnings.append("the memory, resources and pools of this instance's grant are left out")
    if not jobs:
        warnings.append("no job has run yet, or none that you may see")
    flaws = flaw_lines(history.flaws)
    warn(warnings + flaws)
    if args.anonymous:
        aliases = Aliases(nodes.hosts)
        site, jobs = aliases.site(site), [aliases.job(job) for job in jobs]
        # They may name hosts and files.
        warnings = ["the export gave warnings, which --anonymous leaves out"] if warnings else []
    text = _text({**site, "warnings": warnings + flaws}, jobs)
    if args.file in (None, "-"):
        print(text)
    else:
        with open(args.file, "w") as stream:
            print(text, file=stream)


def _status(instance: Instance) -> Json | None:
    """The status of sched-topo, or None if it is not the scheduler."""
    try:
        return dict(instance.scheduler("status"))
    except InputError:
        return None


def _table(tables: Json, ours: Json | None, warnings: list[str]) -> Json:
    """The `[sched-topo]` table, with the module's options laid over it."""
    try:
        config.parse(tables.get(config.NAME))
    except InputError as error:  # under another scheduler, nothing has checked it
        warnings.append(f"the config is left out: {error}")
        return {}
    table = config.table_of(tables)
    if "quotas" in table:
        table["quotas"] = people.with_usual_names(table["quotas"])
    for option in ours["options"] if ours else ():
        key, _, value = option.partition("=")
        if key in KEYS:
            table[key] = int(value) if value.isdecimal() else value
        else:
            warnings.append(f"the module's option {key} is left out; give it with -p")
    return table


def _text(site: Json, jobs: list[Json]) -> str:
    """JSON with a line for each key and each job, so that head, grep and diff work on it."""
    keys = [f"{json.dumps(key)}: {json.dumps(value)},\n" for key, value in site.items()]
    return "{\n" + "".join(keys) + '"jobs": [\n' + ",\n".join(map(json.dumps, jobs)) + "\n]}"
