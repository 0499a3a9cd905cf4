"""A job's part of each node, for `flux topo job` and `flux topo explain`.

A *group* is as in a job's record, with `hosts` and `ranks` as lists. Like groups are folded.
"""

from __future__ import annotations

import argparse
from collections.abc import Sequence

from fluxsched_py.cli.inputs import node
from fluxsched_py.cli.text import shortfall
from fluxsched_py.cli.text.output import SCREENFUL, Output, cost_text, some_hosts
from fluxsched_py.values import Json
from rlite import hostlist, idset
from rlite.words import plural

FIELDS = ("host", "rank", "slot", "numa", "cores", "cpus", "gpus", "nic", "grants")
_NODE_FIELDS = ("host", "rank", "slots", "numa", "cores", "gpus")
_MOST_SHORTFALLS = 4
_WIDEST_CPUS = 30  # characters; the cores say the same, in less room


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the options."""
    parser.add_argument(
        "-v", "--verbose", action="store_true",
        help="list every slot of every node, and the terms of the cost",
    )  # fmt: skip


def show_verdict(out: Output, groups: Sequence[Json], nnodes: int, between: list[str]) -> None:
    """Print "best possible", or what is short. `between` is what is short between the nodes."""
    lines = shortfall.on_nodes(groups, nnodes, out.verbose)
    if len(lines) > _MOST_SHORTFALLS and not out.verbose:
        lines[_MOST_SHORTFALLS - 1 :] = ["other nodes fall short too; --verbose lists them"]
    if between:
        lines.insert(0, "; ".join(between))
    for number, line in enumerate(lines):
        out.line("" if number else "placement", line, "yellow")
    if not lines:
        out.line("placement", shortfall.BEST, "green")


def show_costs(out: Output, groups: Sequence[Json]) -> None:
    """Print the terms of each cost beside the ideal."""
    costs: dict[tuple[str, str], list[str]] = {}
    for group in groups:
        key = cost_text(group["cost"]), cost_text(group["ideal"])
        costs.setdefault(key, []).extend(group["hosts"])
    for (cost, ideal), hosts in costs.items():
        if len(costs) > 1:
            out.line("on", hostlist.compress(hosts))
        out.line("cost", cost, "green" if cost == ideal else "yellow")
        out.line("ideal", ideal)


def show_slots(out: Output, groups: Sequence[Json], nnodes: int) -> None:
    """Print a row for each slot. For a reader, the table is folded until it fits a screen."""
    folded, hint = _folded(groups), []
    if out.verbose or not out.chatty:
        nodes = [(*it, group) for group in groups for it in zip(group["ranks"], group["hosts"])]
        nodes.sort(key=lambda entry: entry[0])
        out.listing([row for it in nodes for row in _slot_rows(*it)], FIELDS)
    elif sum(len(group["slots"]) for _, _, group in folded) <= SCREENFUL:
        rows = [row for it in folded for row in _slot_rows(*it)]
        narrow = all(len(row["cpus"] or "") <= _WIDEST_CPUS for row in rows)
        out.listing(rows, [name for name in FIELDS if narrow or name != "cpus"])
    else:
        folded, hint = folded[:SCREENFUL], ["--verbose lists each slot"]
        out.listing([_node_row(*it) for it in folded], _NODE_FIELDS)
    if left := nnodes - sum(len(group["ranks"]) for _, _, group in folded):
        hint.insert(0, f"and {plural(left, 'more node')}")
    if hint:
        out.show(f"({'; '.join(hint)})")


def _folded(groups: Sequence[Json]) -> list[tuple[int | str, str, Json]]:
    """Each set of nodes with the same slots: its ranks, its hosts, and a group for it all."""
    alike: dict[str, list[Json]] = {}
    for group in sorted(groups, key=lambda group: group["ranks"][0]):
        alike.setdefault(repr(group["slots"]), []).append(group)
    found = []
    for same in alike.values():
        hosts = dict(sorted(it for group in same for it in zip(group["ranks"], group["hosts"])))
        ranks = idset.encode(idset.of(hosts)) if len(hosts) > 1 else min(hosts)
        names = hostlist.compress(hosts.values())
        if some_hosts(names) != names:
            ranks, names = "", some_hosts(names)
        found.append((ranks, names, {**same[0], "ranks": list(hosts)}))
    return found


def _slot_rows(rank: int | str, host: str, group: Json) -> list[Json]:
    where = {**dict.fromkeys(FIELDS), "rank": rank, "host": host}
    return [
        {**where, **slot, "slot": number, "grants": node.grants(slot)}
        for number, slot in enumerate(group["slots"])
    ]


def _node_row(rank: int | str, host: str, group: Json) -> Json:
    row = {"rank": rank, "host": host, "slots": len(group["slots"])}
    for key in ("numa", "cores", "gpus"):
        runs = [run for slot in group["slots"] for run in idset.ranges(slot.get(key, ""))]
        row[key] = idset.encode(idset.of(n for first, last in runs for n in range(first, last + 1)))
    return row
