"""Tell a guest's request from that of the instance owner or an admin."""

from __future__ import annotations

from typing import Any

from flux.constants import FLUX_ROLE_OWNER

_ROLE_ADMIN = 8  # flux.constants has it only from flux-core 0.88 on


def guest(message: Any) -> int | None:
    """The user who sent a request; None for the instance owner and for admins, who see all."""
    return None if message.rolemask & (FLUX_ROLE_OWNER | _ROLE_ADMIN) else int(message.userid)
