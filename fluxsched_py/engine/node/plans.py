"""The order among plans of equal cost on one node."""

from __future__ import annotations

from fluxsched_py.engine.model.load import Load
from fluxsched_py.engine.model.node_type import Free
from fluxsched_py.engine.node.placer import NodePlacer
from fluxsched_py.engine.node.rating import Score
from fluxsched_py.engine.solver.problem import Plan


def in_order(
    placer: NodePlacer, load: Load, free: Free, plans: list[Plan], scores: tuple[Score, ...]
) -> list[tuple[Plan, int]]:
    """Sort plans of equal cost, the best first, each with the part of a GPU that it would use."""
    options = list(zip(scores, plans))
    if len(options) > 1:
        geometry, shape = placer.geometry, placer.shape
        cores, memory = placer.cores_by_domain(load, free), placer.memory_by_domain(load, free)
        gpus = placer.gpus_by_class(load, free)

        def key(option: tuple[Score, Plan]) -> tuple[object, ...]:
            score, plan = option
            left = [had - taken for had, taken in zip(gpus, plan.gpus)]
            cut_links = remote_memory = 0
            if not geometry.uniform_links and not shape.gpu_share:
                for row, taken in zip(geometry.link, plan.gpus):
                    cut_links += taken * sum([link * n for link, n in zip(row, left)])
            if shape.memory:
                for taken, mib in zip(plan.cores, memory):
                    remote_memory += max(0, taken * shape.unit_memory // shape.cores - mib)
            # GPUs that are busy now will come back, and want their cores.
            beside_gpus = sum([n * m for n, m in zip(plan.cores, geometry.local_gpus)])
            gpus_left = sum([n for n, taken in zip(left, plan.gpus) if taken])
            cores_left = sum([had - taken for had, taken in zip(cores, plan.cores) if taken])
            return (
                score.wasted, score.growth, cut_links, remote_memory, beside_gpus, score.part,
                gpus_left, cores_left, plan.domains, plan.gpus[::-1],
            )  # fmt: skip

        options.sort(key=key)
    return [(plan, score.part) for score, plan in options]
