"""Read YAML, JSON and TOML files within limits. Every error is one line that names the file."""

from __future__ import annotations

import json
import re
import sys
from typing import Any

import yaml

from fluxsched_py.topology.files import read_text
from rlite.errors import InputError

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

MAX_BYTES = 256 << 20
MAX_DEPTH = 200
MAX_VALUES = 20_000_000

_COMMENT_LINE = re.compile(r"^[ \t]*(?:#|//).*", re.MULTILINE)
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


def text_of(path: str, limit: int = MAX_BYTES) -> str:
    """A file's text, with any line ends; "-" is standard input."""
    text = read_text("/dev/stdin" if path == "-" else path, limit, pipes=True)
    text = text.replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")
    if not text.strip():
        raise InputError(f"{path}: the file is empty")
    if "\0" in text:
        raise InputError(f"{path}: not a text file")
    return text


def data_in(path: str, text: str) -> Any:
    """The value of a JSON or YAML document. Several JSON values in a row make a list."""
    problem = None
    bare = _COMMENT_LINE.sub("", text)  # no JSON string spans lines, so none is touched
    if bare.lstrip()[:1] in ("{", "["):
        try:
            return _json_values(bare)
        except RecursionError:
            raise InputError(f"{path}: nested more than {MAX_DEPTH} deep") from None
        except ValueError as error:
            problem = f"JSON is truncated or damaged: {error}"
    try:
        _measure(text)
        return yaml.load(text, _LOADER)
    except (yaml.YAMLError, ValueError) as error:
        if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark:
            error = ValueError(f"bad YAML at line {error.problem_mark.line + 1}: {error.problem}")
        raise InputError(f"{path}: {problem or ' '.join(str(error).split())}") from None


def _json_values(text: str) -> Any:
    decoder, position = json.JSONDecoder(), 0
    found: list[Any] = []
    while True:
        while text[position : position + 1].isspace():
            position += 1
        if position == len(text):
            return found[0] if len(found) == 1 else found
        value, position = decoder.raw_decode(text, position)
        found.append(value)


def _measure(text: str) -> None:
    """Refuse what is too deep, or too large once its aliases are expanded, before building it."""
    open_: list[tuple[str | None, int]] = []
    sizes: dict[str | None, int] = {}
    total = 0
    for event in yaml.parse(text, _LOADER):
        if isinstance(event, yaml.CollectionEndEvent):
            anchor, start = open_.pop()
            sizes[anchor] = total - start
        elif isinstance(event, yaml.CollectionStartEvent):
            open_.append((event.anchor, total))
            sizes[event.anchor] = MAX_VALUES  # an alias inside its own anchor never ends
        total += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if len(open_) > MAX_DEPTH:
            raise InputError(f"nested more than {MAX_DEPTH} deep")
        if total > MAX_VALUES:
            raise InputError(f"more than {MAX_VALUES} values once aliases are expanded")


def toml_in(path: str) -> dict[str, Any]:
    """The tables of a TOML file."""
    text = text_of(path, 4 << 20)
    try:
        return dict(tomllib.loads(text))
    except RecursionError:
        raise InputError(f"{path}: nested too deep") from None
    except ValueError as error:
        raise InputError(f"{path}: bad TOML: {error}") from None
