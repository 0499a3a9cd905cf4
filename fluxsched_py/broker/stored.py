"""A JSON object with a version that the module keeps in the KVS."""

from __future__ import annotations

import errno
import json
from typing import Any

from flux.future import Future

from fluxsched_py.broker import wire
from fluxsched_py.broker.tasks import Work, result_of
from rlite.errors import quote

VERSION = 1


class Stored:
    """One key of the KVS.

    A value that is damaged, or that a later release wrote, is never overwritten.
    """

    def __init__(self, handle: Any, key: str, log: Any) -> None:
        self._handle, self.key, self._log = handle, key, log
        # The value as it was last read or written. Any other that is found there is not ours.
        self.text: bytes | None = None
        self.problem = ""  # what is wrong with the value, for `flux topo doctor`
        self.is_locked = False  # the problem forbids a commit

    def read(self) -> dict[str, Any] | None:
        """Read the value and wait for it.

        Returns None if there is none, or if the key `is_locked` now.
        """
        try:
            self.text = wire.looked_up(wire.lookup(self._handle, self.key))
            value = None if self.text is None else json.loads(self.text)
        except OSError as error:
            self.lock(f"cannot be read: {error.strerror}")
            return None
        except (ValueError, RecursionError) as error:
            self.lock(f"is damaged: {error}")
            return None
        version = value.get("version") if isinstance(value, dict) else None
        if self.text is None or value == {}:  # an empty object has nothing that could be lost
            return None
        if value and version == VERSION:
            return dict(value)
        if isinstance(version, int) and version > VERSION:
            self.lock(f"is of a later release (version {version})")
        else:
            self.lock(f"is damaged: its version is {quote(version)}")
        return None

    def read_list(self, name: str) -> list[Any]:
        """The list under one name of the value. It is empty if `read` finds nothing."""
        value = self.read()
        if value is None:
            return []
        if not isinstance(value.get(name), list):
            self.lock(f"is damaged: it has no list of {name}")
            return []
        return list(value[name])

    def report(self, problem: str) -> None:
        """Note damage to a part of the value, which the caller must commit again as it was."""
        if not self.problem:
            self.problem = wire.printable(f"{self.key} in the KVS {problem}")
            self._log.error(self.problem)

    def lock(self, problem: str) -> None:
        """Refuse every commit from now on."""
        self.problem, self.is_locked = "", True
        self.report(problem)

    def check_writable(self) -> None:
        """Raise OSError if the key is locked."""
        if self.is_locked:
            raise OSError(
                errno.EPROTO, f"{self.problem}; it is left as it is, see flux topo doctor"
            )

    def commit(self, members: str) -> Work[None]:
        """Store an object with these members, given as JSON text, or raise OSError.

        Only one commit may be under way at a time.
        """
        self.check_writable()
        text = f'{{"version":{VERSION},{members}}}'
        try:
            lookup = wire.lookup(self._handle, self.key)
            yield lookup
            found = wire.looked_up(lookup)
            yield  # libflux decodes a value in one go, and encodes the next in another
            if found not in (None, self.text):
                self.lock("was changed after the module had read it")
            elif found != text.encode():
                commit = wire.commit(self._handle, [(self.key.encode(), text)])
                yield from result_of(Future(commit))
        except OSError as error:
            reason = f"cannot store {self.key} in the KVS, so nothing has changed: {error.strerror}"
            raise OSError(errno.EIO, reason) from None
        self.check_writable()
        self.text = text.encode()
