"""The demo's second part: jobs of whole nodes under leaf switches."""

from __future__ import annotations

import tempfile
from typing import Any

from fluxsched_py.cli.commands.demo import placing
from fluxsched_py.cli.text.output import Output, text
from rlite import idset

LEAVES, NODES_A_LEAF = 4, 4
SIZES = (3, 8, 4)  # of the jobs, in nodes
_FIELDS = ("job", "sched-topo", "leaves", "lowest ids first", "its leaves")


def _conf() -> str:
    lines = [
        f"SwitchName=leaf{leaf} Nodes=node[{leaf * NODES_A_LEAF}-{(leaf + 1) * NODES_A_LEAF - 1}]"
        for leaf in range(LEAVES)
    ]
    return "\n".join([*lines, f"SwitchName=spine Switches=leaf[0-{LEAVES - 1}]"])


def _describe(ranks: list[int]) -> dict[str, Any]:
    leaves = {rank // NODES_A_LEAF for rank in ranks}
    return {"ranks": idset.encode(idset.of(ranks)), "leaves": len(leaves)}


def place() -> list[dict[str, Any]]:
    """Where sched-topo places each wide job, and where lowest-id-first would."""
    jobs = [placing.Job(size) for size in SIZES]
    with tempfile.NamedTemporaryFile("w", suffix=".conf") as conf:
        print(_conf(), file=conf, flush=True)
        placed = placing.place(jobs, LEAVES * NODES_A_LEAF, conf.name)
    found, first = [], 0
    for job, groups in zip(jobs, placed):
        ours = [rank for group in groups for rank in idset.members(group.ranks)]
        lowest = list(range(first, first + job.nodes))
        found.append({"job": job.options, "ours": _describe(ours), "lowest": _describe(lowest)})
        first += job.nodes
    return found


def show(out: Output, jobs: list[dict[str, Any]]) -> None:
    """Print the two placements of each wide job side by side."""
    out.show(f"\nWhole nodes, under {LEAVES} leaf switches of {NODES_A_LEAF} nodes each.\n")
    rows = []
    for job in jobs:
        cells = [job["job"]]
        for it in job["ours"], job["lowest"]:
            style = "green" if it["leaves"] <= job["ours"]["leaves"] else "red"
            cells += [f"node[{it['ranks']}]", text(it["leaves"], style)]
        rows.append(dict(zip(_FIELDS, cells)))
    out.table(rows, _FIELDS)
