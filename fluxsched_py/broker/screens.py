"""Screens make a guest's copy of an answer, which has only what the screen names.

`privacy.py` has the screen of each answer. A screen is one of these:

- `SCALAR` lets a number, a text, a flag or a null through, but no list or object.
- `WHOLE` lets a value through with all that is in it.
- `OMITTED` leaves out the key, or the item of a list.
- `Instead` puts another value in its place.
- A dict lets through the keys that it has, each through its own screen.
- `Each` puts every item of a list through one screen.
- `Depending` picks a screen by the value and the guest.

An answer may be shared between several callers, so nothing here changes it.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Union

from fluxsched_py.steps import Steps
from fluxsched_py.values import Json

_VALUES_A_STEP = 2000


class Guest(NamedTuple):
    """A caller who is neither the instance owner nor an admin."""

    user: int
    private: bool  # the instance has `access.private-mode` set


class _Plain(enum.Enum):
    SCALAR = enum.auto()
    WHOLE = enum.auto()
    OMITTED = enum.auto()


SCALAR, WHOLE, OMITTED = _Plain


class Instead(NamedTuple):
    """A screen that replaces the value of a key."""

    make: Callable[[Json, Guest], object]  # takes the object that has the key


class Each(NamedTuple):
    """The screen of a list."""

    item: Screen


class Depending(NamedTuple):
    """A screen that is picked for each value."""

    pick: Callable[[Any, Guest], Screen]


Screen = Union[_Plain, Instead, Each, Depending, dict[str, "Screen"]]

NULL = Instead(lambda *_: None)


def keys(scalars: str = "", **others: Screen) -> dict[str, Screen]:
    """The screen of an object: the names of its scalars, and the screens of its other keys."""
    return {**dict.fromkeys(scalars.split(), SCALAR), **others}


def by_mode(public: Screen, private: Screen) -> Screen:
    """A screen that depends on whether the instance is in private mode."""
    return Depending(lambda _, guest: private if guest.private else public)


def by_user(own: Screen, others: Screen, private: Screen) -> Screen:
    """The screen of a job with a `user`: the guest's own, another's, or one in private mode."""
    foreign = by_mode(others, private)
    return Depending(lambda job, guest: own if job.get("user") == guest.user else foreign)


def copy(answer: Json, screen: Screen, guest: Guest) -> Steps[Json]:
    """Make the guest's copy of an answer. Parts that pass `WHOLE` are shared with the answer."""
    wrapped = yield from _Copier(guest).members({"": answer}, {"": screen})
    found: Json = wrapped.get("", {})
    return found


class _Copier:
    """Walks one answer, and pauses after every so many values."""

    def __init__(self, guest: Guest) -> None:
        self._guest = guest
        self._since_pause = 0

    def members(self, source: Json, screens: dict[str, Screen]) -> Steps[Json]:
        found = {}
        for key, value in list(source.items()):  # its owner may change it during a pause
            screen = screens.get(key, OMITTED)
            if screen is SCALAR and not isinstance(value, (dict, list, tuple)):
                found[key] = value
            elif (copied := (yield from self._value(value, screen, source))) is not OMITTED:
                found[key] = copied
        self._since_pause += len(source)
        return found

    def _items(self, source: Sequence[Any], screen: Screen, around: Json) -> Steps[list[Any]]:
        found = []
        for item in list(source):
            if (copied := (yield from self._value(item, screen, around))) is not OMITTED:
                found.append(copied)
            self._since_pause += 1
            if self._since_pause >= _VALUES_A_STEP:
                self._since_pause = 0
                yield
        return found

    def _value(self, value: Any, screen: Screen, around: Json) -> Steps[Any]:
        """A value that has another shape than its screen expects is left out."""
        while isinstance(screen, Depending):
            screen = screen.pick(value, self._guest)
        if isinstance(screen, Instead):
            return screen.make(around, self._guest)
        if screen is OMITTED:
            return OMITTED
        if screen is WHOLE or value is None:
            return value
        if isinstance(value, dict):
            return (yield from self.members(value, screen)) if isinstance(screen, dict) else OMITTED
        if isinstance(value, (list, tuple)):
            if isinstance(screen, Each):
                return (yield from self._items(value, screen.item, around))
            return OMITTED
        return value if screen is SCALAR else OMITTED
