"""Hear from the job manager's journal when running jobs will really give back their nodes."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from typing import Any

from flux.constants import FLUX_RPC_STREAMING

from fluxsched_py.broker import wire
from fluxsched_py.broker.grace.notice import RUNS_UNTIL

_NO_EVENTS = re.compile(rb'\{"id":\s*-?[0-9]+,\s*"events":\s*\[\]')


def watch(
    handle: Any, log: Any, over: Callable[[int], None], prolog_ended: Callable[[int, float], None]
) -> Any:
    """Follow the past and future events of active jobs. Returns the future, which must be kept.

    `over` is called for a job whose tasks have ended or are being ended, though an epilog or
    housekeeping may hold its nodes for long. One that fails in its prolog never has a `finish`.
    """

    def heard(future: Any) -> None:
        try:
            text = wire.next_answer(future)
        except OSError as error:
            log.debug(f"the job manager's journal has ended: {error}")
            return
        # It begins with every active job, whose jobspec need not be parsed.
        if _NO_EVENTS.match(text):
            return
        entry = json.loads(text)
        for event in entry["events"]:
            context = event.get("context", {})
            is_ended = context.get("severity") == 0 and RUNS_UNTIL not in context
            if event["name"] == "prolog-finish":
                prolog_ended(entry["id"], event["timestamp"])
            elif event["name"] == "finish" or is_ended:
                over(entry["id"])

    request = {"allow": {"finish": 1, "exception": 1, "prolog-finish": 1}}
    return handle.rpc("job-manager.events-journal", request, flags=FLUX_RPC_STREAMING).then(heard)
