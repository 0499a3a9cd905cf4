"""What the name service has said of the users who submit jobs, and of the names in the config."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from fluxsched_py.broker import name_service, wire
from fluxsched_py.broker.name_service import GROUP, USER, Name, Person
from fluxsched_py.broker.threads import Threads
from rlite.errors import quote

PATIENCE = 2.0  # seconds for which others wait for the answer about one user
_FRESH = 120.0  # seconds for which an answer holds
_RETRY = 30.0  # the same, if the user was not found
_MOST_PEOPLE = 65536
_THREADS = 8
_NAMES_A_CALL = 64
_MOST_LOGGED = 20  # unknown names, for one config


class Entry(NamedTuple):
    """The last answer about a user."""

    person: Person
    expires: float  # by the monotonic clock
    changed: float  # when it took the place of a different answer, or 0; as a job's submit time


class Directory:
    """Remembers answers, and asks again once they are old.

    A user who was known and is no longer found stays as they were, since the service may be down.
    """

    def __init__(
        self,
        handle: Any,
        handled: Callable[[float], None],
        answered: Callable[[int], None],
        changed: Callable[[], None],
        log: Any,
    ) -> None:
        self._answered = answered  # is told of each answer about a user
        self._changed = changed  # is told when `names_of` may have become another
        self._log = log
        self._for_people = Threads(handle, _THREADS, handled)
        self._for_names = Threads(handle, 1, handled)  # apart, lest a long config delay a job
        self.people: dict[int, Entry] = {}  # the oldest answer first
        self.asked: dict[int, float] = {}  # since when each answer has been awaited
        self.unknown: set[Name] = set()  # of the names in the config
        self._unchecked: list[Name] = []
        self._is_checking = False
        # A directory may know several names for an id, and give only one of them back.
        self._aliases: dict[tuple[str, int], set[str]] = {}

    def ask(self, uid: int) -> float:
        """Look a user up if the answer is old. Returns the seconds that it is worth waiting."""
        now, entry = time.monotonic(), self.people.get(uid)
        if entry and now < entry.expires:
            return 0.0
        if uid not in self.asked:
            self.asked[uid] = now
            work = functools.partial(name_service.person, uid)
            self._for_people.call(work, functools.partial(self._found, uid))
        return max(0.0, self.asked[uid] + PATIENCE - now)

    def _found(self, uid: int, answer: Person | Exception) -> None:
        del self.asked[uid]
        person, old = answer if isinstance(answer, Person) else Person(), self.people.pop(uid, None)
        expires = time.monotonic() + (_FRESH if person.name else _RETRY)
        if old and (person == old.person or not person.name):
            self.people[uid] = old._replace(expires=expires)
        else:
            self.people[uid] = Entry(person, expires, time.time() if old else 0.0)
            self._changed()
        if len(self.people) > _MOST_PEOPLE:
            del self.people[next(iter(self.people))]
        self._answered(uid)

    def knows(self, uid: int) -> bool:
        """Whether the name service has ever found a user."""
        return uid in self.people and bool(self.people[uid].person.name)

    def names_of(self, uid: int) -> tuple[set[str], set[str]]:
        """All that the config may call a user, and all that it may call their groups."""
        person = self.people[uid].person if uid in self.people else Person()
        groups = {*person.groups, *map(str, person.gids)}
        for gid in person.gids:
            groups.update(self._aliases.get((GROUP, gid), ()))
        return {person.name, str(uid), *self._aliases.get((USER, uid), ())}, groups

    def check(self, names: Iterable[Name]) -> None:
        """Find out which of these names exist, in place of those given before."""
        self.unknown = set()
        self._unchecked = [name for name in names if not name_service.is_id(name[1])]
        self._check_some()

    def check_again(self) -> None:
        """Ask again for the names that were not found."""
        self._unchecked = self._unchecked or list(self.unknown)
        self._check_some()

    def _check_some(self) -> None:
        if self._unchecked and not self._is_checking:
            self._is_checking = True
            some, self._unchecked[-_NAMES_A_CALL:] = self._unchecked[-_NAMES_A_CALL:], []
            done = functools.partial(self._checked, self.unknown)
            self._for_names.call(functools.partial(name_service.ids, some), done)

    def _checked(self, unknown: set[Name], answer: dict[Name, int | None] | Exception) -> None:
        """Take an answer. `unknown` is the set of the config for which it was asked."""
        self._is_checking = False
        for (kind, name), number in answer.items() if isinstance(answer, dict) else ():
            if number is None:
                if (kind, name) not in unknown and len(unknown) < _MOST_LOGGED:
                    self._log.warning(wire.printable(f"a quota names unknown {kind} {quote(name)}"))
                unknown.add((kind, name))
            else:
                unknown.discard((kind, name))
                self._aliases.setdefault((kind, number), set()).add(name)
                self._changed()
        self._check_some()
