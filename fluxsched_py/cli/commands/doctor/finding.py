"""What each of the doctor's checks gives."""

from __future__ import annotations

from typing import NamedTuple

MAX_LISTED = 32  # findings of one kind


class Finding(NamedTuple):
    """The result of one check."""

    check: str
    level: str
    text: str
    fix: str = ""
