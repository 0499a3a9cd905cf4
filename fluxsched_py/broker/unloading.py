"""What the module leaves behind for the next scheduler when it is unloaded."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from fluxsched_py.broker import preemption
from fluxsched_py.engine import Engine, Inventory, Preempt


def hand_over(
    handle: Any, engine: Engine, inventory: Inventory, log: Any, preempt: Callable[[Preempt], None]
) -> None:
    """Store what the next scheduler needs. The reactor has stopped, so this may block."""
    if inventory.config.preempt or inventory.reservations:
        preemption.save(handle, engine, preempt)
