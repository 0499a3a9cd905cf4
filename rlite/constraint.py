"""RFC 31 constraints, evaluated for all ranks at once."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, Union

from rlite import hostlist, idset
from rlite.errors import InputError, quote, unknown

MAX_DEPTH = 64
MAX_TERMS = 20_000
MIN_HOST_LIMIT = 1 << 16

_LOGIC = ("and", "or", "not")
_TESTS = ("properties", "hostlist", "ranks")


class Constraint(NamedTuple):
    """One operator and its operands: constraints for logic, strings for tests."""

    operator: str
    operands: tuple[Union[Constraint, str], ...]  # noqa: UP007 (NamedTuple evaluates it)


def parse(document: object) -> Constraint | None:
    """Check a constraint object and make it hashable. None means no constraint."""
    if document is None or document == {}:
        return None
    terms = 0

    def read(node: object, depth: int) -> Constraint:
        nonlocal terms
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
                raise InputError(f"constraint has more than {MAX_TERMS} terms")
            if operator in _LOGIC:
                operands = [read(operand, depth + 1) for operand in operands]
            elif not all(isinstance(operand, str) for operand in operands):
                raise InputError(f"constraint {operator!r} takes a list of strings")
            parts.append(Constraint(operator, tuple(operands)))
        return parts[0] if len(parts) == 1 else Constraint("and", tuple(parts))

    return read(document, 1)


def evaluate(
    constraint: Constraint,
    ranks: int,
    properties: Mapping[str, int],
    ranks_of_host: Mapping[str, Sequence[int]],
) -> int:
    """The subset of `ranks` that meets the constraint."""
    hosts_left = max(MIN_HOST_LIMIT, 2 * len(ranks_of_host))

    def test(operator: str, text: str) -> int:
        nonlocal hosts_left
        if operator == "ranks":
            return idset.decode(text, below=ranks.bit_length())
        if operator == "properties":
            return ~properties.get(text[1:], 0) if text[:1] == "^" else properties.get(text, 0)
        hosts = hostlist.expand(text, hosts_left)
        hosts_left -= len(hosts)
        return idset.of(rank for host in hosts for rank in ranks_of_host.get(host, ()))

    def value(node: Constraint) -> int:
        operator, operands = node
        needs_all = operator in ("and", "not", "properties") or (operator == "or" and not operands)
        result = ranks if needs_all else 0
        for operand in operands:
            met = test(operator, operand) if isinstance(operand, str) else value(operand)
            result = result & met if needs_all else result | met
        return ranks & (~result if operator == "not" else result)

    return value(constraint)


def tests(constraint: Constraint) -> Iterator[tuple[str, str]]:
    """Every (operator, string) pair at the leaves."""
    for operand in constraint.operands:
        if isinstance(operand, str):
            yield constraint.operator, operand
        else:
            yield from tests(operand)
