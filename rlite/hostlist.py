"""RFC 29 hostlists: ordered lists of names, in which a name may repeat."""

from __future__ import annotations

import re
from collections.abc import Iterable

from rlite.errors import InputError, check_length, quote

MAX_TEXT = 4 << 20
MAX_HOSTS = 1 << 20
MAX_NAME = 255  # as in DNS
MAX_EXPANDED = 32 << 20  # characters in all the names together

# The end of a term with brackets. What lies between two of these is names and one prefix.
_BRACKETS = re.compile(r"\[([^\[\]]+)\]([^\[\],\s]*)(?![^,\s])")
_RANGE = re.compile(r"\s*([0-9]{1,18})(?:-([0-9]{1,18}))?\s*")
_NUMBERED = re.compile(r"(.*?)([0-9]{1,9})")


def expand(text: object, limit: int = MAX_HOSTS) -> list[str]:
    """Every name in a hostlist, in order. A range that passes a limit is refused unexpanded."""
    if not isinstance(text, str):
        raise InputError(f"a hostlist must be a string such as 'node[0-3]', not {quote(text)}")
    check_length("hostlist", text, MAX_TEXT)
    hosts: list[str] = []
    position = characters = 0
    for brackets in _BRACKETS.finditer(text):
        before = text[position : brackets.start()]
        position = brackets.end()
        names = _plain_names(text, before, limit)
        prefix = names.pop() if names and before.endswith(names[-1]) else ""
        hosts += names
        numbers, suffix = brackets.groups()
        affixes = len(prefix) + len(suffix)
        for part in numbers.split(","):
            match = _RANGE.fullmatch(part)
            if not match:
                raise InputError(f"bad hostlist {quote(text)}: bad range {quote(part)}")
            low, high = match.groups(match[1])
            first, last, width = int(low), int(high), len(low)
            if last < first:
                raise InputError(f"bad hostlist {quote(text)}: range {quote(part)} runs backwards")
            length = affixes + max(width, len(high))
            characters += length * (last + 1 - first)
            if len(hosts) + last - first >= limit:
                raise _too_many(text, limit)
            if length > MAX_NAME:
                raise _too_long(text)
            if characters > MAX_EXPANDED:
                raise InputError(f"hostlist {quote(text)} expands past {MAX_EXPANDED >> 20} MiB")
            if first == last:
                hosts.append(f"{prefix}{low}{suffix}")
            elif low[0] != "0" or width == 1:
                hosts += [f"{prefix}{n}{suffix}" for n in range(first, last + 1)]
            else:
                # As in Flux's own library, a range is as wide as its first number is written.
                hosts += [f"{prefix}{str(n).zfill(width)}{suffix}" for n in range(first, last + 1)]
    hosts += _plain_names(text, text[position:], limit)
    if len(hosts) > limit:
        raise _too_many(text, limit)
    return hosts


def _plain_names(text: str, stretch: str, limit: int) -> list[str]:
    """The names in a stretch of `text` that should have no brackets."""
    if "[" in stretch or "]" in stretch:
        raise InputError(f"bad hostlist {quote(text)}: expected names such as 'a,node[0-3]'")
    names = stretch.replace(",", " ").split(None, limit + 1)
    if len(names) > limit + 1:  # one of them may be a prefix
        raise _too_many(text, limit)
    if len(stretch) > MAX_NAME and max(map(len, names), default=0) > MAX_NAME:
        raise _too_long(text)
    return names


def _too_many(text: str, limit: int) -> InputError:
    return InputError(f"hostlist {quote(text)} names more than {limit} hosts")


def _too_long(text: str) -> InputError:
    return InputError(f"hostlist {quote(text)} has a name of more than {MAX_NAME} characters")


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
