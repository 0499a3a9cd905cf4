"""flux topo job."""

from __future__ import annotations

import argparse
import errno
import json
import os
from typing import Any

from fluxsched_py.cli import job_network, node
from fluxsched_py.cli.live import Instance
from fluxsched_py.cli.output import Output, add_table_options, cost_text, job_name
from fluxsched_py.engine import record
from rlite import hostlist, idset, rset
from rlite.errors import InputError

SLOT_FIELDS = ("slot", "numa", "cores", "cpus", "gpus", "nic", "grants")
_FIELDS = ("host", "rank", *SLOT_FIELDS)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the options."""
    parser.add_argument("id", nargs="?", help="a job id; by default the job that this runs in")
    parser.add_argument(
        "--cpuset", action="store_true",
        help="print only a Linux cpuset: in a task its own, otherwise the job's on this node",
    )  # fmt: skip
    add_table_options(parser, _FIELDS)


def slot_rows(slots: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """A row for each slot of a record."""
    return [
        {**dict.fromkeys(SLOT_FIELDS), **slot, "slot": n, "grants": node.grants(slot)}
        for n, slot in enumerate(slots)
    ]


def _lookup(instance: Instance, jobid: int) -> rset.ResourceSet:
    try:
        found = instance.call("job-info.lookup", {"id": jobid, "keys": ["R"], "flags": 0})
    except OSError as error:
        if error.errno == errno.EPERM:
            raise InputError(f"{job_name(jobid)} is another user's job") from None
        if error.errno != errno.ENOENT:
            raise
        raise InputError(
            f"{job_name(jobid)} does not exist or has had no resources; try `flux topo why`"
        ) from None
    return rset.decode(json.loads(found["R"]))


def run(args: argparse.Namespace, out: Output) -> None:
    """Read the placement from the job's R, which outlives the job."""
    own = os.environ.get("FLUX_TOPO_CPUS") if args.cpuset and not args.id else None
    if own:
        print(json.dumps({"cpuset": own}) if out.as_json else own)
        return
    with Instance() as instance:
        jobid = instance.jobid(args.id)
        resources, here = _lookup(instance, jobid), instance.rank
        ours = record.ours(jobid, resources)
        network = ours.get("network")
        if network and not args.cpuset:
            network = job_network.of_job(instance, jobid, resources, network)
    # A job that another scheduler placed has no slots, so each node is shown as one.
    groups = ours.get("groups") or [
        {
            "ranks": idset.encode(g.ranks),
            "slots": [{"cores": idset.encode(g.cores), "gpus": idset.encode(g.gpus)}],
        }
        for g in resources.groups
    ]
    if args.cpuset:
        cpus = _cpuset(groups, here, job_name(jobid))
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
    if out.as_json:
        facts = {"pools": ours.get("pools", {}), "exact": not ours.get("inexact") if ours else None}
        facts["network"] = network
        out.json({"id": jobid, "jobid": job_name(jobid), "nodes": nodes, **facts})
        return
    out.listing([{**entry, **row} for entry in nodes for row in slot_rows(entry["slots"])], _FIELDS)
    if out.chatty:
        _verdict(out, ours, resources)
        if network:
            job_network.show(out, network)


def _verdict(out: Output, ours: dict[str, Any], resources: rset.ResourceSet) -> None:
    out.show()
    if not ours:
        out.line("note", "another scheduler placed this job, so its slots and cost are not known")
    costs: dict[tuple[str, str], list[int]] = {}
    for group in ours.get("groups", ()):
        key = cost_text(group["cost"]), cost_text(group["ideal"])
        costs.setdefault(key, []).extend(idset.members(idset.decode(group["ranks"])))
    for (cost, ideal), ranks in costs.items():
        if len(costs) > 1:
            out.line("on", hostlist.compress(resources.hosts[rank] for rank in sorted(ranks)))
        out.line("cost", cost, "green" if cost == ideal else "yellow")
        out.line("ideal", ideal)
    for kind, amount in ours.get("pools", {}).items():
        out.line("pool", f"{kind}={amount}")
    if ours.get("inexact"):
        out.line("note", "the search stopped at its work budget, so a better placement may exist")


def _cpuset(groups: list[dict[str, Any]], here: int, name: str) -> str:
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
