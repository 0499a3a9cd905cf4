"""The picture that `flux topo simulate --plot` draws."""

from __future__ import annotations

import importlib.util
import os

from fluxsched_py.cli.output import plain
from fluxsched_py.sim.metrics import Metrics
from rlite.errors import InputError

_BARS = (
    ("mean_wait", "Mean wait, minutes", 1 / 60),
    ("mean_slowdown", "Mean bounded slowdown", 1),
    ("core_utilisation", "Core utilisation, %", 100),
    ("gpu_utilisation", "GPU utilisation, %", 100),
    ("mean_reach", "Mean reach (10 is local)", 1),
    ("stranded_gpus", "Stranded GPUs, mean", 1),
)
_NETWORK_BARS = (
    ("mean_leaves", "Leaves a multi-node job uses, mean", 1),
    ("mean_least_leaves", "Least leaves possible, mean", 1),
    ("ideal_share", "Ideal placements, %", 100),
)


def check(path: str) -> None:
    """Refuse a plot that cannot be drawn, before a long replay."""
    if not importlib.util.find_spec("matplotlib"):
        raise InputError("--plot needs matplotlib: pip install matplotlib")
    if not path.lower().endswith((".png", ".svg", ".pdf")):
        raise InputError(f"{path}: the name of a plot must end in .png, .svg or .pdf")
    if not os.access(os.path.dirname(path) or ".", os.W_OK):
        raise InputError(f"{path}: its folder does not exist or cannot be written")


def draw(path: str, results: dict[str, Metrics]) -> None:
    """A bar chart for each figure, and below them the cluster over time."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(12, 9), layout="constrained")
    summaries = [metrics.summary() for metrics in results.values()]
    networked = any(summary["mean_leaves"] for summary in summaries)
    bars = (*_BARS, *_NETWORK_BARS) if networked else _BARS
    axes = figure.subplots(len(bars) // 3 + 1, 3).flatten()
    colours = [f"C{n}" for n in range(len(results))]
    for axis, (key, title, scale) in zip(axes, bars):
        heights = [(summary[key] or 0) * scale for summary in summaries]
        axis.bar_label(axis.bar(range(len(heights)), heights, color=colours), fmt="%.4g")
        axis.set(title=title, xticks=[])
        axis.margins(y=0.12)
    series = (
        ("gpus", "GPUs in use, %", 100),
        ("cores", "Cores in use, %", 100),
        ("pending", "Pending jobs", 1),
    )
    for axis, (field, title, scale) in zip(axes[len(bars) :], series):
        for colour, metrics in zip(colours, results.values()):
            hours = [sample.time / 3600 for sample in metrics.samples]
            axis.plot(
                hours, [getattr(s, field) * scale for s in metrics.samples], colour, linewidth=1
            )
        axis.set(title=title, xlabel="hours")
    # A dollar sign would start matplotlib's mathematics.
    names = [plain(name).replace("$", r"\$") for name in results]
    figure.legend(
        axes[0].patches, names, loc="outside upper center", ncols=min(4, len(names)), frameon=False
    )
    figure.savefig(path, dpi=110)
