"""A job's place in the network, for `flux topo job` and `flux topo explain`."""

from __future__ import annotations

from collections.abc import Sequence

from fluxsched_py.cli.text import shortfall
from fluxsched_py.cli.text.output import SCREENFUL, Output
from fluxsched_py.values import Json
from rlite.words import plural


def _spread(numbers: Sequence[int], levels: Sequence[str]) -> str:
    return ", ".join(map(shortfall.domains, numbers, levels))


def show(out: Output, network: Json) -> None:
    """Print the domains used beside the ideal."""
    levels, groups = network["levels"], network["groups"]
    used, ideal = _spread(network["used"], levels), _spread(network["ideal"], levels)
    if not any(name for group in groups for name in group["path"]):
        out.line("network", "its nodes are in no domain", "yellow")
    elif used == ideal:
        out.line("network", f"{used}, as on an idle cluster", "green")
    else:
        out.line("network", f"{used}; on an idle cluster, {ideal}", "yellow")
    if network.get("segment"):
        out.line("segments", f"of {network['segment']} nodes")
    if any("," in (group.get("tasks") or "") for group in groups):
        out.line(
            "note",
            "tasks are not in network order: the job is an instance, has its own task map, "
            "or would need one too long for PMI (-o pmi=off lifts that)",
        )


def show_domains(out: Output, network: Json) -> None:
    """Print a row for each lowest domain."""
    groups = network["groups"]
    shown = groups if out.verbose else groups[: SCREENFUL * 2 // 3]
    rows = [{**group, "domain": _path_text(group["path"])} for group in shown]
    fields = [name for name in ("hosts", "ranks", "tasks") if groups[0].get(name)]
    out.table(rows, ("domain", *fields), "Network")
    if len(shown) < len(groups):
        out.show(f"(and {plural(len(groups) - len(shown), 'more domain')}; --verbose lists them)")


def _path_text(path: Sequence[str]) -> str:
    """A path in the network as text.

    A switch that stands in for a missing level is named once, as in FLUX_TOPO_NETWORK.
    """
    return "/".join(name for name, above in zip(path, ("", *path)) if name not in ("", above))
