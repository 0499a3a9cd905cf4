"""Refuse a job that names more memory or a longer wait than its queue allows."""

from __future__ import annotations

import math

from fluxsched_py import values
from fluxsched_py.config import FAIR, Config, QueueRules
from fluxsched_py.engine.model.request import Allowance, Ask, Request, Shape
from rlite.words import length


def refusal(
    ask: Ask, asked: Request, sized: Request, config: Config, insists: bool
) -> tuple[str, bool] | None:
    """Why a job is over a ceiling, and whether other topologies might change that.

    `sized` is the request that was `asked` with its allowance added.
    """
    rules = config.rules_of(ask.queue)
    if text := _memory(asked.shape.memory, sized.shape, rules):
        return text, bool(asked.allowance and asked.allowance.min_cores == FAIR)
    text = _wait(ask.options.wait, rules) if insists else ""
    return (text, False) if text else None


def _wait(wait: float | None, rules: QueueRules) -> str:
    if wait is None or wait <= rules.max_wait:
        return ""
    asked = "inf" if wait == math.inf else length(wait)
    return f"topo.wait = {asked} is over max-wait = {length(rules.max_wait)}; ask for a shorter one"


def _memory(named: int, shape: Shape, rules: QueueRules) -> str:
    """Say that the MiB that a job names for each slot are over the ceiling, or return "".

    A job with whole nodes keeps nothing from others.
    """
    per_core, per_gpu = rules.max_mem_per_core, rules.max_mem_per_gpu if shape.gpus else 0
    most = Allowance(0, 0, per_core, per_gpu).with_memory(shape._replace(memory=0)).memory
    if shape.exclusive or not (per_core or per_gpu) or named <= most:
        return ""
    if shape.times_gpus(per_gpu) >= shape.cores * per_core:
        key, amount, noun = "max-mem-per-gpu", per_gpu, "GPU"
    else:
        key, amount, noun = "max-mem-per-core", per_core, "core"
    return (
        f"{values.format_size(named << 20)} of memory for a slot is over {key} = "
        f"{values.format_size(amount)}, which allows it {values.format_size(most << 20)}; "
        f"ask for less memory, more {noun}s or whole nodes"
    )
