"""Read YAML within limits, into only the kinds of value that JSON has too."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import yaml
from yaml.constructor import SafeConstructor

from rlite.errors import InputError, quote
from rlite.words import shorten

MAX_DEPTH = 200
MAX_VALUES = 20_000_000
MAX_NUMBER = 256  # characters; `1:2:3` is a number in base 60, and long ones are slow to read
# Aliases may repeat an allowance of characters plus a multiple of the file's size, up to a cap.
ALIAS_ALLOWANCE = 1 << 20
ALIAS_MULTIPLE = 64
MAX_REPEATED = 256 << 20

_TAG = "tag:yaml.org,2002:"
_SafeLoader: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class NotYaml(InputError):
    """The text breaks YAML's syntax."""

    line: int | None = None  # counted from 0


class _Loader(_SafeLoader):  # type: ignore[misc]
    """A YAML loader with tags of its own, so that PyYAML's loaders stay as they are."""


def _refusal(node: yaml.Node, problem: str) -> InputError:
    return InputError(f"bad YAML at line {node.start_mark.line + 1}: {problem}")


def _checked(construct: Callable[[Any, Any], Any], what: str) -> Callable[[Any, Any], Any]:
    """Make a constructor refuse a value that does not fit its tag.

    PyYAML's own assume that it fits, and fail in many ways if not.
    """

    def checked(loader: _Loader, node: yaml.Node) -> Any:
        if not isinstance(node, yaml.ScalarNode):
            raise _refusal(node, f"a list or table is not {what}")
        if len(node.value) > MAX_NUMBER:
            raise _refusal(node, f"{what} is longer than the limit of {MAX_NUMBER} characters")
        try:
            return construct(loader, node)
        except (ValueError, LookupError, OverflowError):
            raise _refusal(node, f"{quote(node.value)} is not {what}") from None

    return checked


def _refuse_tag(_: _Loader, node: yaml.Node) -> None:
    raise _refusal(node, f"the tag {quote(node.tag.replace(_TAG, '!!'))} is not supported")


_Loader.add_constructor(_TAG + "bool", _checked(SafeConstructor.construct_yaml_bool, "a boolean"))
_Loader.add_constructor(_TAG + "int", _checked(SafeConstructor.construct_yaml_int, "an integer"))
_Loader.add_constructor(_TAG + "float", _checked(SafeConstructor.construct_yaml_float, "a number"))
_Loader.add_constructor(_TAG + "timestamp", SafeConstructor.construct_yaml_str)
for _name in ("binary", "set", "omap", "pairs"):
    _Loader.add_constructor(_TAG + _name, _refuse_tag)


def load(data: bytes) -> Any:
    """The value of one document. A date stays the text that it was written as."""
    try:
        _check_size(data)
        return yaml.load(data, _Loader)
    except yaml.reader.ReaderError as error:
        raise NotYaml(
            f"not UTF-8 or UTF-16 text at byte {error.position}: {error.reason}"
        ) from None
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        where = f" at line {mark.line + 1}" if mark else ""
        problem = ": ".join(filter(None, (error.context, error.problem)))
        refusal = NotYaml(f"bad YAML{where}: {shorten(problem, 200)}")
        refusal.line = mark.line if mark else None
        raise refusal from None
    except (UnicodeError, TypeError) as error:  # a tag that is not UTF-8, or is on the wrong node
        raise NotYaml(f"bad YAML: {error}") from None


def _check_size(data: bytes) -> None:
    """Refuse what is too deep, or too large once its aliases are expanded, before building it."""
    limit = min(MAX_REPEATED, ALIAS_ALLOWANCE + ALIAS_MULTIPLE * len(data))
    unclosed: list[tuple[str | None, int]] = []  # each collection's anchor, and where it began
    size_of_anchor: dict[str | None, int] = {}
    total = repeated = 0  # characters, with one more for each value
    for number, event in enumerate(yaml.parse(data, _Loader)):
        if isinstance(event, yaml.ScalarEvent):
            size_of_anchor[event.anchor] = 1 + len(event.value)
            total += 1 + len(event.value)
        elif isinstance(event, yaml.CollectionStartEvent):
            unclosed.append((event.anchor, total))
            size_of_anchor[event.anchor] = limit + 1  # an alias inside its own anchor never ends
            total += 1
            if len(unclosed) > MAX_DEPTH:
                raise InputError(f"nested more than {MAX_DEPTH} deep")
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = unclosed.pop()
            size_of_anchor[anchor] = total - start
        elif isinstance(event, yaml.AliasEvent):
            total += size_of_anchor.get(event.anchor, 0)
            repeated += size_of_anchor.get(event.anchor, 0)
            if repeated > limit:
                raise InputError(f"aliases repeat more than the limit of {limit >> 20} MiB")
        if number > MAX_VALUES:
            raise InputError(f"more than {MAX_VALUES} values")
