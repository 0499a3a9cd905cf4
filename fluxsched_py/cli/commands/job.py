"""flux topo job: show a job's runs, where its tasks are, and how good that is."""

from __future__ import annotations

import argparse
import errno
import json
import os

from fluxsched_py.cli.instance import jobs, runs
from fluxsched_py.cli.instance.live import Instance
from fluxsched_py.cli.text import job_network, job_runs, placement, shortfall, waiting
from fluxsched_py.cli.text.output import Output, add_table_options, job_name
from fluxsched_py.engine import record
from fluxsched_py.values import Json
from rlite import idset, rset
from rlite.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the options."""
    parser.add_argument("id", nargs="?", help="a job id; by default the job that this runs in")
    parser.add_argument(
        "--cpuset", action="store_true",
        help="print only a Linux cpuset: in a task its own, otherwise the job's on this node",
    )  # fmt: skip
    parser.add_argument(
        "--wait", action="store_true",
        help="wait for the job's last run, show that, and exit with its status",
    )  # fmt: skip
    parser.add_argument(
        "--cancel", action="store_true", help="cancel the job, whichever of its runs is active"
    )
    placement.add_arguments(parser)
    add_table_options(parser, placement.FIELDS)


def _lookup(instance: Instance, jobid: int) -> rset.ResourceSet | None:
    """A job's R, which outlives the job; None if it has not started."""
    try:
        found = instance.call("job-info.lookup", {"id": jobid, "keys": ["R"], "flags": 0})
    except OSError as error:
        if error.errno == errno.EPERM:
            raise InputError(f"{job_name(jobid)} is another user's job") from None
        if error.errno != errno.ENOENT:
            raise
        return None
    return rset.decode(json.loads(found["R"]))


def _not_started(instance: Instance, jobid: int) -> InputError:
    name, state = job_name(jobid), jobs.listed(instance, jobid)["state"]
    what = "ended before it started" if state in ("cleanup", "inactive") else "has not started"
    return InputError(f"{name} {what}; `flux topo why {name}` says why")


def run(args: argparse.Namespace, out: Output) -> int:
    """Show one job, and return the exit status."""
    own = os.environ.get("FLUX_TOPO_CPUS") if args.cpuset and not args.id else None
    if own:
        print(json.dumps({"cpuset": own}) if out.as_json else own)
        return 0
    if (args.wait or args.cancel) and not args.id:
        raise InputError("--wait and --cancel need a job id")
    status = 0
    with Instance() as instance:
        jobid = instance.jobid(args.id)
        if args.wait or args.cancel:
            _lookup(instance, jobid)  # of another user's job, a guest could follow no run
            last = runs.follow(instance, jobid, args.cancel)
            jobid, status = last["id"], runs.exit_status(last) if args.wait else 0
        resources = _lookup(instance, jobid)
        found = {} if args.cpuset else runs.all_of(instance, jobid)
        listed = [job_runs.described(jobs.listed(instance, it), found[it]) for it in found]
        if listed and out.chatty and not out.as_json:
            job_runs.show(out, listed, jobid if resources else None)
        if resources:
            _show_placement(args, out, instance, jobid, resources, listed)
        elif not (listed or args.cancel):
            raise _not_started(instance, jobid)
        elif out.as_json:
            out.json({"id": jobid, "jobid": job_name(jobid), "nodes": [], "runs": listed})
    return status


def _show_placement(
    args: argparse.Namespace,
    out: Output,
    instance: Instance,
    jobid: int,
    resources: rset.ResourceSet,
    its_runs: list[Json],
) -> None:
    ours = record.ours(jobid, resources)
    network = ours.get("network")
    if network and not args.cpuset:
        network = jobs.network_of(instance, jobid, resources, network)
    # A job that another scheduler placed has no slots, so each node is shown as one.
    groups = ours.get("groups") or [
        {
            "ranks": idset.encode(g.ranks),
            "slots": [{"cores": idset.encode(g.cores), "gpus": idset.encode(g.gpus)}],
        }
        for g in resources.groups
    ]
    if args.cpuset:
        cpus = _cpuset(groups, instance.rank, job_name(jobid))
        print(json.dumps({"cpuset": cpus}) if out.as_json else cpus)
        return
    by_rank = {
        rank: group for group in groups for rank in idset.members(idset.decode(group["ranks"]))
    }
    nodes = [
        {
            "rank": rank,
            "host": resources.hosts.get(rank),
            **{k: v for k, v in group.items() if k not in ("ranks", "machine")},
        }
        for rank, group in sorted(by_rank.items())
    ]
    groups = [{**group, "ranks": idset.members(idset.decode(group["ranks"]))} for group in groups]
    for group in groups:
        group["hosts"] = [resources.hosts[rank] for rank in group["ranks"]]
    between = shortfall.between_nodes(len(nodes), ours.get("fewest-nodes"), network)
    if out.as_json:
        short = [*between, *shortfall.on_nodes(groups, len(nodes))] if ours else None
        facts = {"pools": ours.get("pools", {}), "exact": not ours.get("inexact") if ours else None}
        facts |= {"network": network, "short": short, "reservation": ours.get("reservation")}
        facts |= {"standby_after": ours.get("preemptible-after"), "runs": its_runs}
        out.json({"id": jobid, "jobid": job_name(jobid), "nodes": nodes, **facts})
        return
    if len(nodes) == 1 and not out.verbose:
        network = None  # it says nothing of a job on one node
    if out.chatty:
        if ours:
            placement.show_verdict(out, groups, len(nodes), between)
            _show_facts(out, ours, groups, network)
        else:
            out.line("placement", "another scheduler made it, so its slots and cost are not known")
        out.show()
    placement.show_slots(out, groups, len(nodes))
    if out.chatty and network:
        job_network.show_domains(out, network)


def _show_facts(out: Output, ours: Json, groups: list[Json], network: Json | None) -> None:
    if "reservation" in ours:
        out.line("inside", f"the reservation {ours['reservation']}")
    # R has the time even if preemption is off, since the site may turn it on while the job runs.
    waiting.show_standby(out, ours.get("preemptible-after"), "while preemption is on, ")
    if out.verbose:
        placement.show_costs(out, groups)
    if ours.get("inexact"):
        out.line("note", shortfall.INEXACT)
    if network:
        job_network.show(out, network)
    for kind, amount in ours.get("pools", {}).items():
        out.line("pool", f"{kind}={amount}")


def _cpuset(groups: list[Json], here: int, name: str) -> str:
    local = [group for group in groups if idset.decode(group["ranks"]) >> here & 1]
    sets = {
        idset.decode(
            group.get("cpus") or ",".join(filter(None, (s.get("cpus") for s in group["slots"])))
        )
        for group in local or groups
    }
    if len(sets) > 1:
        raise InputError(f"{name} has other CPUs on each node; run this on one of its nodes")
    if not min(sets):
        raise InputError(f"the CPUs of {name} are not known: it was placed without topology")
    return idset.encode(min(sets))
