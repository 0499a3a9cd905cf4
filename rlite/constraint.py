"""RFC 31 constraints, evaluated for all ranks at once."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from rlite import hostlist, idset
from rlite.errors import InputError, quote, unknown

MAX_DEPTH = 64
MAX_TERMS = 20_000
MAX_TEXT = 1 << 20  # characters in all its strings together
MIN_HOST_LIMIT = 1 << 16

# Ranges take longer to evaluate than other terms, so they count as several.
_TERMS_A_COMMA = 2
_TERMS_A_BRACKET = 8
_LOGIC = ("and", "or", "not")
_TESTS = ("properties", "hostlist", "ranks")
_TOO_MANY_TERMS = f"constraint has more than {MAX_TERMS} terms; a range counts as several"


class Constraint(NamedTuple):
    """One operator and its operands: constraints for logic, strings for tests."""

    operator: str
    operands: tuple[Any, ...]


def parse(document: object) -> Constraint | None:
    """Check a constraint object and make it hashable. None means no constraint."""
    if document is None or document == {}:
        return None
    terms = characters = 0

    def read(node: object, depth: int) -> Constraint:
        nonlocal terms, characters
        if depth > MAX_DEPTH:
            raise InputError(f"constraint is nested more than {MAX_DEPTH} deep")
        if not isinstance(node, dict):
            raise InputError(f"a constraint must be an object, not {quote(node)}")
        parts = []
        for operator, operands in node.items():
            if operator not in _LOGIC + _TESTS:
                raise InputError(unknown("constraint operator", operator, _LOGIC + _TESTS))
            if not isinstance(operands, list):
                raise InputError(f"constraint {operator!r} takes a list, not {quote(operands)}")
            terms += 1 + len(operands)
            if terms > MAX_TERMS:
                raise InputError(_TOO_MANY_TERMS)
            if operator in _LOGIC:
                operands = [read(operand, depth + 1) for operand in operands]
            else:
                for text in operands:
                    if not isinstance(text, str):
                        raise InputError(f"constraint {operator!r} takes a list of strings")
                    characters += len(text)
                    if characters > MAX_TEXT:
                        raise InputError(f"constraint has more than {MAX_TEXT} characters")
                    terms += _terms_inside(operator, text)
                if terms > MAX_TERMS:
                    raise InputError(_TOO_MANY_TERMS)
            parts.append(Constraint(operator, tuple(operands)))
        return parts[0] if len(parts) == 1 else Constraint("and", tuple(parts))

    return read(document, 1)


def _terms_inside(operator: str, text: str) -> int:
    """What a string adds to the count of terms."""
    if operator == "properties":
        return 0
    if operator == "hostlist" and "[" not in text:
        return 0  # plain names are split at once, and count as hosts
    return _TERMS_A_COMMA * text.count(",") + _TERMS_A_BRACKET * text.count("[")


def _joined(texts: Sequence[str]) -> Sequence[str]:
    """Join hostlists or idsets into fewer strings, since each string has a cost of its own."""
    if len(texts) == 1:
        return texts
    bracketed = [text for text in texts if "[" in text]
    return [",".join([text for text in texts if "[" not in text and text.strip()]), *bracketed]


def evaluate(
    constraint: Constraint,
    ranks: int,
    properties: Mapping[str, int],
    ranks_of_host: Mapping[str, Sequence[int]],
) -> int:
    """The subset of `ranks` that meets the constraint."""
    host_limit = max(MIN_HOST_LIMIT, 2 * ranks.bit_length(), 2 * len(ranks_of_host))
    named = matched = 0  # hosts, and the ranks on them; a host may have many

    def on_hosts(texts: Sequence[str]) -> int:
        nonlocal named, matched
        found: list[int] = []
        for text in _joined(texts):
            hosts = hostlist.expand(text, host_limit)
            named += len(hosts)
            for on_host in filter(None, map(ranks_of_host.get, hosts)):
                found += on_host
                if len(found) > host_limit:
                    break
            if max(named, matched + len(found)) > host_limit:
                raise InputError(f"constraint names more than {host_limit} hosts")
        matched += len(found)
        return idset.of(found)

    def with_properties(names: Sequence[str]) -> int:
        having, excluded = ranks, 0
        for name in names:
            if name.startswith("^"):
                excluded |= properties.get(name[1:], 0)
            else:
                having &= properties.get(name, 0)
        return having ^ (having & excluded) if excluded else having

    def value(node: Constraint) -> int:
        """The subset of `ranks` that meets one node of the constraint."""
        operator, operands = node
        if operator == "hostlist":
            return ranks & on_hosts(operands)
        if operator == "properties":
            return with_properties(operands)
        if operator == "ranks":
            met = 0
            for text in _joined(operands):
                met |= idset.decode(text, below=ranks.bit_length())
            return ranks & met
        if operator == "or" and operands:
            met = 0
            for operand in operands:
                met |= value(operand)
            return met
        met = ranks
        for operand in operands:
            met &= value(operand)
        return ranks ^ met if operator == "not" else met

    return value(constraint)


def tests(constraint: Constraint) -> Iterator[tuple[str, str]]:
    """Every (operator, string) pair at the leaves."""
    for operand in constraint.operands:
        if isinstance(operand, str):
            yield constraint.operator, operand
        else:
            yield from tests(operand)
