"""Who may see what. Under `access.private-mode`, Flux tells a guest no totals of jobs."""

from __future__ import annotations

import errno
from collections.abc import Callable
from typing import Any

from flux.constants import FLUX_ROLE_OWNER

_ROLE_ADMIN = 8  # flux.constants has it only from flux-core 0.88 on
_TOTALS = ("running", "pending", "jobs_ahead", "more_in_the_way")


def guest(message: Any) -> int | None:
    """The user who sent a request; None for the instance owner and for admins, who see all."""
    return None if message.rolemask & (FLUX_ROLE_OWNER | _ROLE_ADMIN) else int(message.userid)


def screened(
    handler: Callable[[dict[str, Any], Any], Any], private: Callable[[], bool]
) -> Callable[[dict[str, Any], Any], Any]:
    """A handler for anyone, whose answer has no totals for a guest in private mode."""

    def answer(request: dict[str, Any], message: Any) -> Any:
        if not private() or guest(message) is None:
            return handler(request, message)
        if message.topic.endswith(".stats-get"):
            raise OSError(errno.EPERM, "in private mode, statistics are not shown to guests")
        found = handler(request, message)
        return found and {**found, **{key: None for key in _TOTALS if key in found}}

    return answer
