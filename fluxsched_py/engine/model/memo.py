"""A cache that is bounded in bytes, because users choose how large its keys are."""

from __future__ import annotations

from collections import deque
from typing import Generic, TypeVar

K = TypeVar("K")
V = TypeVar("V")

_LARGEST_PART = 8  # an entry may fill one part in this many, so that it cannot flush all others


class Memo(Generic[K, V]):
    """A cache of at most so many bytes, which forgets its oldest entries first."""

    def __init__(self, most_bytes: int) -> None:
        self._most_bytes, self.bytes = most_bytes, 0
        self._values: dict[K, V] = {}
        self._sizes: deque[tuple[K, int]] = deque()  # oldest first
        self.get = self._values.get

    def __len__(self) -> int:
        return len(self._values)

    def put(self, key: K, value: V, size: int) -> None:
        """Remember a value for a new key. `size` is about how many bytes the two take."""
        if size * _LARGEST_PART > self._most_bytes or key in self._values:
            return
        self._values[key] = value
        self._sizes.append((key, size))
        self.bytes += size
        while self.bytes > self._most_bytes:
            oldest, freed = self._sizes.popleft()
            del self._values[oldest]
            self.bytes -= freed

    def clear(self) -> None:
        """Forget everything."""
        self._values.clear()
        self._sizes.clear()
        self.bytes = 0


def size_of(value: object) -> int:
    """A generous estimate of the bytes of a value that is made of tuples, strings and numbers."""
    return 500 + 6 * len(repr(value))
