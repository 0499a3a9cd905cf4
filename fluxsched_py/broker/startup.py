"""Take the scheduler's place in the broker, or say who has it.

A module that fails once it has reported running shuts the instance down, so all that can fail
comes first.
"""

from __future__ import annotations

import contextlib
import errno
from collections.abc import Callable
from typing import Any

from flux.constants import FLUX_RPC_STREAMING

from fluxsched_py.broker import wire
from rlite.errors import InputError

_MOMENT = 0.01  # seconds; it only has to read a message that has arrived
_FIX = "run `flux topo switch sched-topo`"


def take_over(handle: Any, report_running: Callable[[], None]) -> Any:
    """Register the services and acquire the resources. Returns the stream of their updates."""
    for service in ("sched", "feasibility"):
        try:
            handle.service_register(service).get()
        except FileExistsError:
            raise InputError(f"another module provides {service}; {_FIX}") from None
    updates = handle.rpc("resource.acquire", flags=FLUX_RPC_STREAMING)
    if not _answered(handle, updates):
        # The other ranks report their resources only once this rank's modules are running.
        report_running()
    try:
        updates.get()
    except OSError as error:
        if error.errno == errno.EBUSY:
            holder = "another module, such as sched-fluxion-resource,"
            raise InputError(f"{holder} holds the resources; {_FIX}") from None
        raise InputError(
            f"cannot acquire the resources: {error.strerror}; load the resource module on rank 0,"
            " and sched-topo beside it"
        ) from None
    return updates


def _answered(handle: Any, updates: Any) -> bool:
    """Whether the resource module has answered the acquisition, or must wait for other ranks.

    It answers in order, so after `resource.get` it has said all that it can for now.
    """
    [defined] = wire.calls(handle, b"resource.get", [b"{}"])
    with contextlib.suppress(OSError):
        updates.wait_for(-1.0 if defined else _MOMENT)
    return bool(updates.is_ready())
