"""flux topo unreserve: remove an advance reservation."""

from __future__ import annotations

import argparse
import contextlib

from fluxsched_py.cli.instance import reservations
from fluxsched_py.cli.instance.live import Instance
from fluxsched_py.cli.text.output import Output
from fluxsched_py.engine import booking

_JOBS_AT_ONCE = 1024
_RUN = 16  # the job states before this one are the pending ones


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the options."""
    parser.add_argument("name", metavar="NAME", help="as flux topo reserve --list shows it")
    parser.add_argument("--force", action="store_true", help="even if jobs wait for it; they fail")


def run(args: argparse.Namespace, out: Output) -> None:
    """Remove the reservation. Jobs that run inside it go on."""
    with Instance() as instance:
        waiting = 0 if args.force else _jobs_waiting(instance, args.name)
        if waiting and reservations.listed(instance, args.name):
            raise booking.still_awaited(args.name, waiting)
        instance.scheduler("unreserve", {"name": args.name, "force": args.force})
        if out.as_json:
            out.json({"reservations": reservations.listed(instance)})


def _jobs_waiting(instance: Instance, name: str) -> int:
    """Count the jobs that wait for a reservation.

    The job manager is asked, since it keeps held and dependent jobs from the scheduler.
    """
    jobs = instance.call_as_owner("job-manager.list", {"max_entries": 0})["jobs"]
    asks = [{"id": job["id"], "attrs": ["jobspec"]} for job in jobs if job["state"] < _RUN]
    waiting = 0
    for first in range(0, len(asks), _JOBS_AT_ONCE):
        for answer, _ in instance.calls("job-manager.getattr", asks[first : first + _JOBS_AT_ONCE]):
            with contextlib.suppress(KeyError, TypeError):  # it has ended, or names none
                topo = answer["jobspec"]["attributes"]["system"]["topo"]
                waiting += str(topo["reservation"]).strip() == name
    return waiting
