"""RFC 29 hostlists: ordered lists of names, in which a name may repeat."""

from __future__ import annotations

import re
from collections.abc import Iterable

from rlite import idset
from rlite.errors import InputError, quote

MAX_HOSTS = 1 << 20

_NAME = r"[^\[\],\s]*"
_TERM = re.compile(rf"[,\s]*({_NAME})(?:\[([^\[\]]+)\]({_NAME}))?(?:[,\s]+|\Z)")
_NUMBERED = re.compile(r"(.*?)([0-9]{1,9})")


def expand(text: object, limit: int = MAX_HOSTS) -> list[str]:
    """Every name in a hostlist, in order. More than `limit` is refused before expanding."""
    if not isinstance(text, str):
        raise InputError(f"a hostlist must be a string such as 'node[0-3]', not {quote(text)}")
    hosts: list[str] = []
    position = 0
    while position < len(text):
        term = _TERM.match(text, position)
        if not term:
            raise InputError(f"bad hostlist {quote(text)}: expected names such as 'a,node[0-3]'")
        position = term.end()
        prefix, numbers, suffix = term.groups()
        if numbers is None:
            hosts += [prefix] if prefix else []
            continue
        try:
            pairs = idset.ranges(numbers)
        except InputError:
            raise InputError(f"bad hostlist {quote(text)}: bad range {quote(numbers)}") from None
        if len(hosts) + sum(last - first + 1 for first, last in pairs) > limit:
            raise InputError(f"hostlist {quote(text)} names more than {limit} hosts")
        # As in Flux's own library, each range is as wide as its first number is written.
        widths = [len(part.strip().partition("-")[0]) for part in numbers.split(",")]
        for (first, last), width in zip(pairs, widths):
            hosts += [prefix + str(n).zfill(width) + suffix for n in range(first, last + 1)]
    return hosts


def compress(hosts: Iterable[str]) -> str:
    """A short hostlist that expands to exactly these names."""
    terms: list[tuple[str, int, list[list[int]]]] = []
    prefix, width, following = "", 0, None
    spans: list[list[int]] = []
    for host in hosts:
        if host == following:
            spans[-1][1] += 1
        else:
            match = _NUMBERED.fullmatch(host)
            if not match:
                terms.append((host, 0, []))
                spans, following = [], None
                continue
            number = int(match[2])
            if spans and match[1] == prefix and match[2] == str(number).zfill(width):
                spans.append([number, number])
            else:
                prefix, spans = match[1], [[number, number]]
                width = len(match[2]) if match[2].startswith("0") else 0
                terms.append((prefix, width, spans))
        following = prefix + str(spans[-1][1] + 1).zfill(width)
    return ",".join([_term(*term) for term in terms])


def _term(prefix: str, width: int, spans: list[list[int]]) -> str:
    body = ",".join(
        str(a).zfill(width) if a == b else f"{str(a).zfill(width)}-{str(b).zfill(width)}"
        for a, b in spans
    )
    return prefix + body if body.isdigit() or not body else f"{prefix}[{body}]"
