"""Replay a scenario under each policy, on all cores, and show how far each has come."""

from __future__ import annotations

import contextlib
import functools
import gc
import multiprocessing
import os
import sys
import time
from collections.abc import Callable, Iterator
from concurrent import futures
from typing import Any, NamedTuple

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from fluxsched_py.config import Config
from fluxsched_py.sim import replay
from fluxsched_py.sim.runs import Run, Size
from fluxsched_py.sim.scenario import Scenario
from rlite.errors import InputError, printable

_REDRAW = 0.2  # seconds


class Result(NamedTuple):
    """What one replay gave."""

    runs: list[Run]
    summary: dict[str, Any]
    began: float
    size: Size


class _Shared(NamedTuple):
    """What a worker inherits when it is forked, so that none of it is copied."""

    scene: Scenario
    configs: list[Config]
    with_ranks: bool
    started: Any  # an array in shared memory: how many jobs each replay has started
    stop: Any  # an event


_shared: list[_Shared] = []  # in a worker, the one that it has inherited


def under_each(scene: Scenario, settings: dict[str, Config], with_ranks: bool) -> dict[str, Result]:
    """The result of each policy, by its name."""
    gc.freeze()  # the workload would otherwise be walked by every full collection
    workers = min(len(settings), len(os.sched_getaffinity(0)))
    if workers > 1:
        return dict(zip(settings, _at_once(scene, settings, with_ranks, workers)))
    with _bars(list(settings), len(scene.jobs)) as show:
        return {
            name: _one(scene, config, with_ranks, functools.partial(show, number))
            for number, (name, config) in enumerate(settings.items())
        }


def _one(scene: Scenario, config: Config, with_ranks: bool, progress: replay.Progress) -> Result:
    began = time.perf_counter()
    metrics = replay.under(config, scene, progress, with_ranks)
    progress(len(scene.jobs))
    summary = {**metrics.summary(), "replay_seconds": round(time.perf_counter() - began, 2)}
    return Result(list(metrics.runs.values()), summary, metrics.began, metrics.size)


def _at_once(
    scene: Scenario, settings: dict[str, Config], with_ranks: bool, workers: int
) -> list[Result]:
    context = multiprocessing.get_context("fork")
    started, stop = context.RawArray("q", len(settings)), context.Event()
    shared = _Shared(scene, list(settings.values()), with_ranks, started, stop)
    with futures.ProcessPoolExecutor(workers, context, _shared.append, (shared,)) as pool:
        try:
            replays = [pool.submit(_in_a_worker, number) for number in range(len(settings))]
            with _bars(list(settings), len(scene.jobs)) as show:
                while futures.wait(replays, _REDRAW).not_done:
                    for number, jobs in enumerate(started):
                        show(number, jobs)
            found = [each.result() for each in replays]
        except futures.BrokenExecutor:
            raise InputError(
                "a replay was killed, perhaps for want of memory; try fewer policies at once"
            ) from None
        finally:
            stop.set()
    return [
        result._replace(
            runs=[run._replace(job=scene.jobs[at]) for at, run in zip(jobs, result.runs)]
        )
        for result, jobs in found
    ]


def _in_a_worker(number: int) -> tuple[Result, list[int]]:
    """One replay. Its runs come back without their jobs, and with the place of each instead."""
    scene, configs, with_ranks, started, stop = _shared[0]
    parent = os.getppid()

    def progress(jobs: int) -> None:
        started[number] = jobs
        if stop.is_set() or os.getppid() != parent:
            os._exit(1)

    result = _one(scene, configs[number], with_ranks, progress)
    places = {id(job): at for at, job in enumerate(scene.jobs)}
    bare = [run._replace(job=scene.jobs[0]) for run in result.runs]
    return result._replace(runs=bare), [places[id(run.job)] for run in result.runs]


@contextlib.contextmanager
def _bars(names: list[str], jobs: int) -> Iterator[Callable[[int, int], None]]:
    """On a terminal, a bar for each policy. It gives a function that sets one of them."""
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn()
    with Progress(
        *columns, TimeRemainingColumn(), console=Console(stderr=True), transient=True,
        disable=not sys.stderr.isatty(),
    ) as progress:  # fmt: skip
        tasks = [progress.add_task(printable(name), total=jobs) for name in names]
        yield lambda number, done: progress.update(tasks[number], completed=min(done, jobs))
