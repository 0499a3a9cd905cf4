"""`make bench`: run the benchmarks and print their ratios."""

from __future__ import annotations

import argparse
import functools
import multiprocessing
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from bench import brokers, engine, groups, large_site, network, policy, queue
from fluxsched_py.sim import cluster

_MEASURES = {
    "cpu_ms": "scheduler CPU a job, ms",
    "jobs_per_s": "jobs started a second",
    "load_s": "load to first job, s",
    "memory_mib": "scheduler memory, MiB",
    "wide_s": f"one job of {brokers.LARGE} nodes, s",
    "wide_cpu_s": "  scheduler CPU for it, s",
    "reload_s": f"reload with {brokers.LARGE} running jobs, s",
    "survivors": "  jobs still running after it",
}

T = TypeVar("T")
Measure = Callable[[int], dict[str, float]]
Results = dict[int, dict[str, dict[str, float]]]


def _say(text: str) -> None:
    print(text, flush=True)


def _brokers(sizes: list[int], names: list[str]) -> Results:
    results: Results = {}
    for nodes in sizes:
        found = results[nodes] = {name: brokers.measure(name, nodes) for name in names}
        ours = found["sched-topo"]
        _say(
            f"\n{nodes} nodes of {brokers.MODEL}; in brackets, sched-topo's figure over the peer's"
        )
        for key, title in ((key, title) for key, title in _MEASURES.items() if key in ours):
            peers = [
                f"{name} {it[key]:.5g} ({ours[key] / it[key]:.3f})"
                for name, it in found.items()
                if it is not ours and it.get(key)
            ]
            _say(f"  {title:<38}{ours[key]:<10.5g}{'   '.join(peers)}")
        _say(f"  {'longest pause, ms':<38}{ours['pause_ms']:.1f}")
    return results


def _fresh(measure: Callable[[T], dict[str, float]], size: T) -> dict[str, float]:
    """In a process of its own, so that memory freed by one case does not flatter the next."""
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply(measure, (size,))


def _engine(machines: list[str], replays: list[int]) -> None:
    _say("\nengine alone")
    for title, measure, sizes in (
        ("a match on {} nodes", engine.match_time, (1000, 100_000)),
        ("a job's end with {} pending", engine.queue_time, (10_000, 1_000_000)),
    ):
        small, large = (_fresh(measure, size) for size in sizes)
        for size, it in zip(sizes, (small, large)):
            extra = (
                f"{it['bytes']:.0f} B a job" if "bytes" in it else f"{it['started']:.0%} started"
            )
            figures = f"{it['us']:.0f} us ({it['us'] / small['us']:.2f})"
            pause = f"longest pause {it['pause_ms']:.0f} ms"
            _say(f"  {title.format(size):<38}{figures}, {extra}, {pause}")
    for name in machines:
        it = _fresh(engine.hardest, cluster.machine(name))
        figures = (
            f"{it['ms']:.1f} ms, {it['exact']:.1%} exact, longest pause {it['pause_ms']:.0f} ms"
        )
        _say(f"  {'hardest on ' + Path(name).stem:<38}{figures}")
    for jobs in replays:
        it = _fresh(engine.replay_time, jobs)
        figures = f"{it['s']:.1f} s, {1e6 * it['s'] / jobs:.0f} us a job"
        _say(f"  {f'replay of {jobs} jobs':<38}{figures}, at most {it['cache']} cache entries")


def _queue() -> None:
    _say("\nthe queue; in brackets, the second figure over the first")
    cases: list[tuple[str, Measure, tuple[int, int]]] = []
    for kind in queue.SHAPES:
        by_kind = functools.partial(queue.end_with_shapes, kind)
        cases.append((f"a job's end, shapes by {kind}", by_kind, (1, 10_000)))
    cases += [
        ("a GPU job, node types", queue.job_among_types, (1, 1000)),
        ("a node goes down, shapes", queue.node_goes_down, (100, 10_000)),
        ("a job's end, conservative depth", queue.end_under_conservative, (8, 128)),
        ("a small job's start, strict waiting", queue.start_behind_strict, (0, 200)),
    ]
    _compare(cases)


def _compare(cases: list[tuple[str, Measure, tuple[int, int]]]) -> None:
    for title, measure, sizes in cases:
        small, large = (_fresh(measure, size) for size in sizes)
        times = [f"{size}: {it['us']:.0f} us" for size, it in zip(sizes, (small, large))]
        pause = f"longest pause {max(small['pause_ms'], large['pause_ms']):.0f} ms"
        pause += f", longest wait {large['worst_ms']:.0f} ms" if "worst_ms" in large else ""
        _say(f"  {title:<38}{', '.join(times)} ({large['us'] / small['us']:.2f}), {pause}")


def _policy() -> None:
    _say("\nreservations and standby jobs; in brackets, the second figure over the first")
    cases: list[tuple[str, Measure, tuple[int, int]]] = [
        ("a job's end, reservations", policy.end_with_reservations, (0, policy.RESERVATIONS)),
        ("a job's end before maintenance", policy.end_before_maintenance, (0, 1)),
    ]
    for name in policy.PREEMPTORS:
        measure = functools.partial(policy.preemption, name)
        cases.append((f"preempting for {name}", measure, (policy.STANDBY // 10, policy.STANDBY)))
    _compare(cases)
    if brokers.installed():
        pauses = brokers.measure_policy(policy.RESERVATIONS, policy.STANDBY)
        for key, value in {**pauses, **brokers.measure_changes(10_000, 3584)}.items():
            _say(f"  {'on a broker, ' + key:<68}{value:.4g}")


def _groups() -> None:
    _say("\nquotas, the order and restarts; in brackets, the second figure over the first")
    _compare(
        [
            ("a job's end, quotas", groups.end_with_quotas, (0, groups.QUOTAS)),
            ("a job's end, short-first", groups.end_in_order, (0, 1)),
            ("a restart, jobs lost at once", groups.switch_is_lost, (100, groups.RESTARTS)),
        ]
    )


def _large_site() -> None:
    _say(f"\n{large_site.NODES} nodes with a network, reservations and fair share")
    for title, measure, times in (
        ("a job", large_site.job_time, 500),
        (f"new priorities for {large_site.PENDING} jobs", large_site.priorities_time, 10),
    ):
        it = _fresh(measure, times)
        _say(f"  {title:<38}{it['us']:.0f} us, longest pause {it['pause_ms']:.0f} ms")


def _network() -> None:
    _say(f"\n{network.NODES} nodes without and with a network; in brackets, with over without")
    for title, widest in (("a one-node job", 1), ("a job of up to 1024 nodes", 1024)):
        plain, wired = (_fresh(functools.partial(network.job_time, widest), n) for n in (0, 1))
        times = f"{plain['us']:.0f} us, {wired['us']:.0f} us ({wired['us'] / plain['us']:.2f})"
        inexact = f"inexact {plain['inexact']:.0%}, {wired['inexact']:.0%}"
        _say(f"  {title:<38}{times}, {inexact}, longest pause {wired['pause_ms']:.0f} ms")


def _plot(path: str, results: Results) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 3.4), layout="constrained")
    for axis, key in zip(figure.subplots(1, 4), _MEASURES):
        for name in next(iter(results.values())):
            axis.loglog(
                list(results), [found[name][key] for found in results.values()], "o-", label=name
            )
        axis.set(title=_MEASURES[key], xlabel="nodes")
        axis.set_xticks(list(results), [str(nodes) for nodes in results])
        axis.set_xticks([], minor=True)
    lines, names = figure.axes[0].get_legend_handles_labels()
    figure.legend(lines, names, loc="outside upper center", ncols=len(names), frameon=False)
    figure.savefig(path, dpi=100)


def main() -> None:
    """Run the parts that were asked for."""
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument(
        "--only", choices=("brokers", "engine", "queue", "network", "policy", "groups", "site")
    )
    parser.add_argument("--nodes", type=int, nargs="+", default=[1024, 4096, 16384])
    parser.add_argument(
        "--xml", nargs="+", default=[], help="more machines to try the hardest requests on"
    )
    parser.add_argument("--replay", type=int, nargs="*", default=[10_000, 100_000], metavar="JOBS")
    parser.add_argument(
        "--plot", metavar="FILE", help="draw the broker figures against cluster size"
    )
    args = parser.parse_args()
    if args.only in (None, "engine"):
        _engine(["numa64", *args.xml], args.replay)
    if args.only in (None, "queue"):
        _queue()
    if args.only in (None, "network"):
        _network()
    if args.only in (None, "policy"):
        _policy()
    if args.only in (None, "groups"):
        _groups()
    if args.only in (None, "site"):
        _large_site()
    if args.only not in (None, "brokers"):
        return
    names = brokers.installed()
    if not names:
        print("\nSKIPPED: the broker benchmarks, because flux is not on PATH", file=sys.stderr)
    else:
        results = _brokers(args.nodes, names)
        if args.plot:
            _plot(args.plot, results)


main()
