"""Whose a job is, as far as quotas care."""

from __future__ import annotations

from typing import NamedTuple


class Member(NamedTuple):
    """All that decides a job's quota. The driver says which quota that is."""

    user: int
    bank: str = ""  # that flux-accounting vouches for
    chosen: str = ""  # with `topo.quota`
