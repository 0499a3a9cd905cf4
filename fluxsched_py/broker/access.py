"""Who may see what. Under `access.private-mode`, Flux tells a guest no totals of jobs."""

from __future__ import annotations

import errno
from typing import Any

from flux.constants import FLUX_ROLE_OWNER

_ROLE_ADMIN = 8  # flux.constants has it only from flux-core 0.88 on
_TOTALS = ("running", "pending", "jobs_ahead", "more_in_the_way")


def guest(message: Any) -> int | None:
    """The user who sent a request; None for the instance owner and for admins, who see all."""
    return None if message.rolemask & (FLUX_ROLE_OWNER | _ROLE_ADMIN) else int(message.userid)


def screened(answer: Any, message: Any, private: bool) -> Any:
    """An answer, without its totals if it is for a guest in private mode."""
    if not private or not answer or guest(message) is None:
        return answer
    if message.topic.endswith(".stats-get"):
        raise OSError(errno.EPERM, "in private mode, statistics are not shown to guests")
    return {**answer, **{key: None for key in _TOTALS if key in answer}}
