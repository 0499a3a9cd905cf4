"""Hear of jobs whose tasks have ended. An epilog or housekeeping may hold their nodes for long."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from typing import Any

from flux.constants import FLUX_RPC_STREAMING

from fluxsched_py.broker import wire

_NO_EVENTS = re.compile(rb'\{"id":\s*-?[0-9]+,\s*"events":\s*\[\]')


def watch(handle: Any, log: Any, over: Callable[[int], None]) -> Any:
    """Call `over` for each job that has finished or finishes. Returns the future, to be kept."""

    def heard(future: Any) -> None:
        try:
            text = wire.next_answer(future)
        except OSError as error:
            log.debug(f"the job manager's journal has ended: {error}")
            return
        # It begins with every active job, whose jobspec need not be parsed.
        if not _NO_EVENTS.match(text):
            entry = json.loads(text)
            if entry["events"]:
                over(entry["id"])

    request = {"allow": {"finish": 1}}
    return handle.rpc("job-manager.events-journal", request, flags=FLUX_RPC_STREAMING).then(heard)
