"""RFC 22 idsets. A set of ids is an int: id n is bit n."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from rlite.errors import InputError, check_length, quote

T = TypeVar("T")

MAX_ID = (1 << 22) - 1
MAX_TEXT = 4 << 20

_FEW = 8  # up to this many ids or ranges are quickest to add one by one
_RANGE = re.compile(r"([0-9]{1,18})(?:-([0-9]{1,18}))?")
_ONES = re.compile("1+")

count: Callable[[int], int] = getattr(int, "bit_count", lambda ids: bin(ids).count("1"))


def ranges(text: object) -> list[tuple[int, int]]:
    """The inclusive (first, last) pairs that an idset string lists."""
    if not isinstance(text, str):
        raise InputError(f"an idset must be a string such as '0-3,7', not {quote(text)}")
    check_length("idset", text, MAX_TEXT)
    body = text.strip()
    if body.startswith("[") and body.endswith("]"):
        body = body[1:-1]
    if not body:
        return []
    pairs = []
    for term in body.split(","):
        match = _RANGE.fullmatch(term.strip())
        if not match:
            raise InputError(f"bad idset {quote(text)}: expected ids and ranges such as '0-3,7'")
        first, last = int(match[1]), int(match[2] or match[1])
        if last < first:
            raise InputError(f"bad idset {quote(text)}: range {match[0]} runs backwards")
        pairs.append((first, last))
    return pairs


def decode(text: object, below: int | None = None) -> int:
    """Read an idset. With `below`, larger ids are dropped instead of being limited."""
    pairs = ranges(text)
    if below is not None:
        pairs = [(first, min(last, below - 1)) for first, last in pairs if first < below]
    elif any(last > MAX_ID for _, last in pairs):
        raise InputError(f"idset {quote(text)} goes past the largest id, {MAX_ID}")
    return _from_ranges(pairs)


def _from_ranges(pairs: list[tuple[int, int]]) -> int:
    if len(pairs) <= _FEW:
        ids = 0
        for first, last in pairs:
            ids |= (2 << last) - (1 << first)
        return ids
    # A run is 2**end - 2**start, so runs that do not touch are one set minus another.
    starts: list[int] = []
    ends: list[int] = []
    for first, last in sorted(pairs):
        if not ends or first > ends[-1]:
            starts.append(first)
            ends.append(last + 1)
        elif last >= ends[-1]:
            ends[-1] = last + 1
    return of(ends) - of(starts)


def of(ids: Iterable[int]) -> int:
    """The set that holds these ids."""
    listed = list(ids)
    if len(listed) <= _FEW:
        bits = 0
        for n in listed:
            bits |= 1 << n
        return bits
    # Each OR copies the whole int, so many ids are set in a buffer instead.
    if min(listed) < 0:
        raise InputError(f"an id must be 0 or more, not {min(listed)}")
    octets = bytearray(max(listed) // 8 + 1)
    for n in listed:
        octets[n >> 3] |= 1 << (n & 7)
    return int.from_bytes(octets, "little")


def runs(ids: int, base: int = 0) -> list[tuple[int, int]]:
    """Consecutive ids as inclusive (first, last) pairs, each raised by `base`."""
    bit = ids & -ids
    if ids and not (ids + bit) & ids:
        return [(base + bit.bit_length() - 1, base + ids.bit_length() - 1)]
    return [(base + m.start(), base + m.end() - 1) for m in _ONES.finditer(bin(ids)[:1:-1])]


def encode(ids: int) -> str:
    """The canonical string of a set."""
    pairs = runs(ids)
    if len(pairs) != 1:
        return encode_runs(pairs)
    first, last = pairs[0]
    return str(first) if first == last else f"{first}-{last}"


def encode_runs(pairs: Iterable[tuple[int, int]]) -> str:
    """The idset string for ascending, disjoint runs."""
    return ",".join([str(a) if a == b else f"{a}-{b}" for a, b in pairs])


def encode_joined(pairs: Iterable[tuple[int, int]]) -> str:
    """The idset string for disjoint runs that may touch, and may come in any order."""
    joined: list[tuple[int, int]] = []
    for first, last in sorted(pairs):
        if joined and joined[-1][1] + 1 == first:
            first = joined.pop()[0]
        joined.append((first, last))
    return encode_runs(joined)


def members(ids: int, base: int = 0) -> list[int]:
    """The ids in ascending order, each raised by `base`."""
    if not ids & (ids - 1):
        return [base + ids.bit_length() - 1] if ids else []
    found: list[int] = []
    while ids and len(found) < 16:
        bit = ids & -ids
        found.append(base + bit.bit_length() - 1)
        ids ^= bit
    # Each step above copies the whole int, so a large set is read off its digits instead.
    if ids:
        for first, last in runs(ids, base):
            found += range(first, last + 1)
    return found


def first(ids: int) -> int:
    """The lowest id, or -1 for the empty set."""
    return (ids & -ids).bit_length() - 1


def lowest(ids: int, how_many: int) -> int:
    """The subset that holds the `how_many` lowest ids."""
    if count(ids) <= how_many:
        return ids
    run = ((1 << how_many) - 1) * (ids & -ids)
    if ids & run == run:
        return run
    low, high = how_many, ids.bit_length()
    while low < high:
        middle = (low + high) // 2
        if count(ids & ((1 << middle) - 1)) < how_many:
            low = middle + 1
        else:
            high = middle
    return ids & ((1 << low) - 1)


def split(ids: int, owners: Iterable[tuple[T, int]]) -> Iterator[tuple[T, int]]:
    """Divide ids among their owners. The first owner of an id wins, and ids with none are left."""
    for owner, held in owners:
        if not ids:
            return
        if ids & held:
            yield owner, ids & held
            ids &= ~held
