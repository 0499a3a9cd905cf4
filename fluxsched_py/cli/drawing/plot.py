"""The picture that `flux topo simulate --plot` draws."""

from __future__ import annotations

import importlib.util
import os
from collections.abc import Mapping, Sequence
from typing import Any

from fluxsched_py.sim import runs
from fluxsched_py.sim.runs import Run, Size
from rlite.errors import InputError, printable
from rlite.words import shorten

_BARS = (
    ("mean_wait", "Mean wait, minutes", 1 / 60),
    ("p95_wait", "95th percentile of waits, minutes", 1 / 60),
    ("mean_slowdown", "Mean bounded slowdown", 1),
    ("gpu_utilisation", "GPU utilisation, %", 100),
    ("core_utilisation", "Core utilisation, %", 100),
    ("ideal_share", "Ideal placements, %", 100),
    ("mean_reach", "Distance from cores to GPUs (10 is local)", 1),
    ("stranded_gpus", "Stranded GPUs, mean", 1),
    ("unusable_gpus", "Unusable GPUs, mean", 1),
)
_BARS_IF_ANY = (
    ("mean_leaves", "Leaves a multi-node job uses, mean", 1),
    ("mean_least_leaves", "Least leaves possible, mean", 1),
    ("lost_gpu_hours", "GPU hours lost to preemption and failures", 1),
)
_SERIES = {"gpus": "GPUs in use, %", "cores": "Cores in use, %", "pending": "Pending jobs"}
_UNITS = (("days", 86400), ("hours", 3600), ("minutes", 60))
_ACROSS = 3
_POINTS = 600
_LONGEST_NAME = 60


def check(path: str) -> None:
    """Refuse a plot that cannot be drawn, before a long replay."""
    if not importlib.util.find_spec("matplotlib"):
        raise InputError("--plot needs matplotlib: pip install matplotlib")
    if not path.lower().endswith((".png", ".svg", ".pdf")):
        raise InputError(f"{path}: the name of a plot must end in .png, .svg or .pdf")
    if not os.access(os.path.dirname(path) or ".", os.W_OK):
        raise InputError(f"{path}: its folder does not exist or cannot be written")


def draw(
    path: str,
    summaries: Sequence[Mapping[str, Any]],
    results: Mapping[str, Sequence[Run]],
    began: float,
    size: Size,
) -> None:
    """Draw a bar chart for each figure, and below them the cluster over time under each policy."""
    from matplotlib.figure import Figure

    bars = [*_BARS, *[bar for bar in _BARS_IF_ANY if any(s.get(bar[0]) for s in summaries)]]
    bars = [bar for bar in bars if size.gpus or "GPU" not in bar[1]]
    bar_rows = -(-len(bars) // _ACROSS)
    heights = [bar_rows * (0.7 + 0.3 * len(summaries)), 0.6 + 1.3 * len(results)]
    figure = Figure(figsize=(12, sum(heights)), layout="constrained")
    above, below = figure.subfigures(2, height_ratios=heights, squeeze=False).flatten()
    axes = above.subplots(bar_rows, _ACROSS, sharey=True).flatten()
    for axis, bar in zip(axes, bars):
        _draw_bars(axis, summaries, *bar)
    for axis in axes[len(bars) :]:
        axis.set_axis_off()
    _draw_series(below, results, began, size)
    figure.savefig(path, dpi=110)


def _label(name: str) -> str:
    """A name as a label.

    Dollar signs are escaped, since they would start matplotlib's mathematics.
    """
    return shorten(printable(name), _LONGEST_NAME).replace("$", r"\$")


def _draw_bars(
    axis: Any, summaries: Sequence[Mapping[str, Any]], key: str, title: str, scale: float
) -> None:
    places, known = range(len(summaries)), [summary.get(key) for summary in summaries]
    lengths = [(value or 0) * scale for value in known]
    labels = [
        "not known" if value is None else f"{length:.{0 if length >= 1000 else 1 + (length < 20)}f}"
        for value, length in zip(known, lengths)
    ]
    drawn = axis.barh(places, lengths, color=[f"C{n}" for n in places])
    axis.bar_label(drawn, labels, padding=3, fontsize="small")
    axis.set_title(title, fontsize="medium", loc="left")
    axis.set_yticks(places, [_label(summary["policy"]) for summary in summaries])
    axis.set(xlim=(0, 1.2 * max(lengths) or 1), ylim=(len(places) - 0.5, -0.5), xticks=[])
    axis.tick_params(left=False)
    axis.spines[["top", "right", "bottom"]].set_visible(False)


def _draw_series(
    figure: Any, results: Mapping[str, Sequence[Run]], began: float, size: Size
) -> None:
    """Draw the cluster's use over time.

    Policies often agree for hours, so each has a row of its own, on the same scales.
    """
    span = max((run.end for some in results.values() for run in some), default=began) - began or 1
    offsets = [span * n / _POINTS for n in range(_POINTS + 1)]
    unit, seconds = next((unit for unit in _UNITS if span > 3 * unit[1]), _UNITS[-1])
    across, times = [offset / seconds for offset in offsets], [began + at for at in offsets]
    scales = {"gpus": 100 / max(1, size.gpus), "cores": 100 / max(1, size.cores), "pending": 1}
    series = {kind: title for kind, title in _SERIES.items() if size.gpus or kind != "gpus"}
    grid = figure.subplots(len(results), len(series), sharex=True, sharey="col", squeeze=False)
    for column, (kind, title) in zip(grid.T, series.items()):
        most = 1.0 if kind == "pending" else 100.0
        for number, (axis, (name, some)) in enumerate(zip(column, results.items())):
            levels = runs.over_time(some, kind, times)
            if levels is None:
                axis.text(0.5, 0.5, "not known", ha="center", transform=axis.transAxes)
            else:
                levels = [level * scales[kind] for level in levels]
                axis.fill_between(across, levels, color=f"C{number}", alpha=0.25, linewidth=0)
                axis.plot(across, levels, f"C{number}", linewidth=0.8)
                most = max(most, *levels)
            axis.set_title(f"{title}: {_label(name)}", fontsize="small", loc="left")
            axis.spines[["top", "right"]].set_visible(False)
        column[-1].set(xlabel=unit, xlim=(0, across[-1]), ylim=(0, 1.05 * most))
        column[-1].locator_params(axis="y", integer=True, nbins=4)
