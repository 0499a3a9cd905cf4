"""Calls to the host's name service. Each may hang, so they are made in `Threads`.

Nothing here enumerates users or a group's members, which many sites' directories refuse to do.
The C library reports a service that fails as it does a name that it does not know.
"""

from __future__ import annotations

import contextlib
import grp
import os
import pwd
from collections.abc import Iterable
from typing import NamedTuple

USER, GROUP = "user", "group"
_MOST_GROUPS = 65536  # Linux's limit

Name = tuple[str, str]  # USER or GROUP, and the name


class Person(NamedTuple):
    """What the name service says of a user."""

    name: str = ""  # empty if it does not know the user
    gids: frozenset[int] = frozenset()  # with the primary group
    groups: frozenset[str] = frozenset()  # the names of those that have one


def person(uid: int) -> Person:
    """Look up a user and their groups."""
    try:
        entry = pwd.getpwuid(uid)
    except (KeyError, OverflowError):
        return Person()
    gids, groups = _gids(entry.pw_name, entry.pw_gid), set()
    for gid in gids:
        with contextlib.suppress(KeyError):
            groups.add(grp.getgrgid(gid).gr_name)
    return Person(entry.pw_name, gids, frozenset(groups))


def _gids(user: str, primary: int) -> frozenset[int]:
    """A user's groups. Python's own `os.getgrouplist` holds the interpreter while it waits."""
    import ctypes  # only sites that name users or groups pay for this import

    found, number = (ctypes.c_uint32 * _MOST_GROUPS)(), ctypes.c_int(_MOST_GROUPS)
    ctypes.CDLL(None).getgrouplist(
        os.fsencode(user), ctypes.c_uint32(primary), found, ctypes.byref(number)
    )
    return frozenset(found[: number.value])


def ids(names: Iterable[Name]) -> dict[Name, int | None]:
    """The id of each user or group, or None if it is unknown."""
    found: dict[Name, int | None] = {}
    for kind, name in names:
        try:
            number = pwd.getpwnam(name).pw_uid if kind == USER else grp.getgrnam(name).gr_gid
            found[kind, name] = number
        except (KeyError, ValueError):
            found[kind, name] = None
    return found


def is_id(name: str) -> bool:
    """Whether a user or a group is given by its number, which needs no name service."""
    return name.isascii() and name.isdecimal()
