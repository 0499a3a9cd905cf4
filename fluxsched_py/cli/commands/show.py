"""flux topo show: draw the inside of nodes, and who holds what."""

from __future__ import annotations

import argparse
import os
import re

from rich.text import Text
from rich.tree import Tree

from fluxsched_py import values
from fluxsched_py.cli.drawing import node as node_drawing
from fluxsched_py.cli.inputs import node as nodes
from fluxsched_py.cli.instance.live import Instance, Unreachable
from fluxsched_py.cli.text.output import Output, job_name, text, user_name
from fluxsched_py.engine import answers
from fluxsched_py.sim import cluster
from fluxsched_py.topology import codec, models
from fluxsched_py.values import Json
from rlite import hostlist, idset
from rlite.errors import InputError, printable, quote
from rlite.words import plural

_RANKS = re.compile(r"\[?\d[\d,-]*\]?")
_MOST_NODES = 1024


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the options."""
    parser.add_argument(
        "target", nargs="?", metavar="XML|HOSTS|MODEL",
        help="an hwloc XML file, a hostlist or ranks (by default this node), "
        "or a built-in model: "
        + ", ".join(models.MODELS),
    )  # fmt: skip
    parser.add_argument("--svg", metavar="FILE", help="also draw it into an SVG file")
    parser.add_argument(
        "--gpu-order",
        choices=("pci", "hwloc"),
        default="pci",
        help="how a file's GPUs are numbered",
    )


def _find(target: str | None, gpu_order: str) -> list[Json]:
    is_path = target and (
        os.path.exists(target) or "/" in target or target.endswith((".xml", ".gz"))
    )
    if target and (is_path or target in (*models.MODELS, "-")):
        graph = cluster.machine(target)
        return [nodes.describe(target, graph.in_bus_order() if gpu_order == "pci" else graph, {})]
    try:
        with Instance() as instance:
            names = _each_of(target) if target else [str(instance.rank)]
            return [_described(instance.scheduler("node", {"target": name})) for name in names]
    except Unreachable:
        what = f"{target}: no such file or model" if target else "give an hwloc XML file or a model"
        known = ", ".join(models.MODELS)
        raise InputError(f"{what} ({known}); there is no Flux instance to ask") from None


def _each_of(target: str) -> list[str]:
    """The ranks of an idset, or the hosts of a hostlist."""
    if not _RANKS.fullmatch(target):
        names = hostlist.expand(target)
    else:
        names = [str(rank) for rank in idset.members(idset.decode(target))]
    if not 0 < len(names) <= _MOST_NODES:
        raise InputError(
            f"{quote(target)} names {len(names)} nodes, and `show` draws 1 to {_MOST_NODES}; "
            "`flux topo status` sums up any number"
        )
    return list(dict.fromkeys(names))


def _described(state: Json) -> Json:
    graph = codec.decode(state.pop("graph"))
    state["schedulable"] = {"cores": state.pop("cores"), "gpus": state.pop("gpus")}
    return nodes.describe(state["host"], graph, state)


def _folded(found: list[Json]) -> list[Json]:
    """Fold the nodes that differ only in their names into one, named by their hostlist."""
    alike: dict[str, list[Json]] = {}
    for node in found:
        rest = {key: value for key, value in node.items() if key not in ("name", "host", "rank")}
        alike.setdefault(repr(rest), []).append(node)
    return [
        {**same[0], "name": hostlist.compress(node["name"] for node in same)}
        if same[1:]
        else same[0]
        for same in alike.values()
    ]


def run(args: argparse.Namespace, out: Output) -> None:
    """Show some nodes."""
    found = _find(args.target, args.gpu_order)
    folded = _folded(found)
    if args.svg:
        if len(folded) > 1:
            raise InputError("--svg draws one node, and these differ; try `flux topo status --svg`")
        with open(args.svg, "w", encoding="utf-8") as stream:
            stream.write(node_drawing.draw(folded[0]))
    if out.as_json:
        out.json({**found[0], "nodes": found} if found[1:] else found[0])
        return
    tables = None
    for node in folded:
        if node is not folded[0]:
            out.show()
        out.show(_tree(node))
        if tables != (node["distances"], node["gpu_links"]):  # they are shown once for like nodes
            tables = node["distances"], node["gpu_links"]
            _matrix(out, "NUMA distances", "numa", node["distances"], 1)
            _matrix(out, "GPU links, GB/s", "gpu", node["gpu_links"], 1000)
        _jobs(out, node)


def _jobs(out: Output, node: Json) -> None:
    rows = [
        {
            **job,
            "job": job_name(job["id"]),
            "user": user_name(job["user"]),
            "grants": nodes.grants(job.get("held", {})),
        }
        for job in node.get("jobs", ())
    ]
    if rows:
        out.table(rows, ("job", "user", "cores", "gpus", "grants"), "Jobs")


def _tree(node: Json) -> Tree:
    cores = len(node["cores"]) - idset.count(idset.decode(node.get("outside", "")))
    counts = [plural(cores, "core"), plural(len(node["numa"]), "NUMA node")]
    counts.append(plural(len(node["gpus"]), "GPU"))
    down = "" if node.get("up", True) else ", down"
    tree = Tree(Text.assemble(text(node["name"], "bold"), f": {', '.join(counts)}{down}"))
    drained = {(e["type"], e["name"]): e["reason"] for e in node.get("drained", ())}

    def state(kind: str, name: str, jobs: list[answers.JobOnNode]) -> Text:
        note = Text(" ".join(["", *[job_name(job["id"]) for job in jobs]]), "yellow")
        if (kind, name) in drained:
            note.append(f"  drained: {printable(drained[kind, name])}", "red")
        return Text(" ") + note

    for package, domains in nodes.sections(node).items():
        branch = tree if package is None else tree.add(Text(f"Package {package}", "bold"))
        for numa, domain in domains.items():
            title = Text(nodes.domain_title(numa, domain), "cyan")
            leaf = branch.add(Text.assemble(title, _cores(node, domain["cores"])))
            for gpu in domain["gpus"]:
                held = state("gpu", str(gpu["id"]), nodes.holders(node, "gpus", gpu["id"]))
                leaf.add(Text.assemble((f"GPU {gpu['id']}", "green"), _gpu(gpu, domain), held))
            for nic in domain["nics"]:
                style, role = "magenta" if nic["fabric"] else "dim", nodes.nic_role(nic)
                names = dict.fromkeys(filter(None, [*nic["names"], nic["fabric"]]))
                leaf.add(
                    Text.assemble(
                        text(f"NIC {' '.join(names)}", style),
                        printable(f"  {nic['pci'] or ''}{role}"),
                    )
                )
            for item in domain["items"]:
                jobs = [
                    j
                    for j in node["jobs"]
                    if item["name"] in j.get("held", {}).get("items", {}).get(item["type"], ())
                ]
                leaf.add(
                    text(f"{item['type']} {item['name']}", "blue")
                    + state(item["type"], item["name"], jobs)
                )
    used = {core["numa"] for core in node["cores"]}
    for entry in (entry for entry in node["numa"] if entry["os_index"] not in used):
        tree.add(Text(f"{nodes.domain_title(entry['os_index'], entry)}  memory only", "dim"))
    return tree


def _cores(node: Json, cores: list[Json]) -> str:
    if not cores:
        return "  no cores in this instance"
    mine = idset.of(core["id"] for core in cores)
    cpus = nodes.ids([cpu for core in cores for cpu in core["cpus"]])
    words = [f"cores {idset.encode(mine)}"]
    if cpus:
        words.append(f"CPUs {cpus}")
    if "schedulable" in node:
        free = offered = mine & idset.decode(node["schedulable"]["cores"])
        for job in node["jobs"]:
            free &= ~idset.decode(job["cores"])
        words += [f"free {idset.encode(free) or 'none'}"]
        if mine != offered:
            words.append(f"not scheduled {idset.encode(mine ^ offered)}")
    return "  " + "  ".join(words)


def _gpu(gpu: Json, domain: Json) -> str:
    finer = gpu["local_cores"] and gpu["local_cores"] != [core["id"] for core in domain["cores"]]
    words = [
        gpu["model"],
        gpu["memory_bytes"] and values.format_size(gpu["memory_bytes"]),
        gpu["pci"],
        gpu["parent"] and f"partition {gpu['partition']}",
        finer and f"beside cores {nodes.ids(gpu['local_cores'])}",
        gpu["nic"] and f"NIC {gpu['nic']}",
    ]
    return printable("".join(f"  {word}" for word in words if word))


def _matrix(out: Output, title: str, label: str, table: Json | None, unit: int) -> None:
    if table:
        names = [str(n) for n in table["ids"]]
        off_diagonal = {
            v for a, row in enumerate(table["matrix"]) for b, v in enumerate(row) if a != b
        }
        if len(names) > 8 and len(off_diagonal) == 1:
            out.show(Text(f"\n{title}: {off_diagonal.pop() // unit} for every pair", "bold"))
            return
        rows = [
            {label: int(name), **{n: value // unit or None for n, value in zip(names, row)}}
            for name, row in zip(names, table["matrix"])
        ]
        out.table(rows, (label, *names), title)
