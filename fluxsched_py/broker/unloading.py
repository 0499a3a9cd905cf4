"""What the module leaves behind for the next scheduler when it is unloaded."""

from __future__ import annotations

from typing import Any

import flux

from fluxsched_py.broker import aside, preemption, recovery
from fluxsched_py.engine import Inventory


def hand_over(handle: Any, inventory: Inventory, log: Any) -> None:
    """Make the running jobs fit for any scheduler. The reactor has stopped, so this may block.

    Nothing tells which scheduler comes next, and Fluxion would end every job with our record in R.
    """
    graph = inventory.resources.scheduling.get("graph")
    try:
        # Once this is answered, the job manager has had every grant that we sent.
        handle.rpc("job-manager.alloc-query").get()
        # Each wait on the module's own handle would go through all the messages left unread there.
        quiet = flux.Flux(handle.attr_get("local-uri"))
        recovery.rewrite(quiet, log, lambda stored, ends: aside.for_fluxion(stored, ends, graph))
        preemption.let_lapse(quiet, inventory, log)
    except OSError as error:  # the job manager has gone first
        log.warning(f"cannot make the R of running jobs readable for Fluxion: {error}")
