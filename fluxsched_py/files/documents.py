"""Read YAML, JSON and TOML files within limits. Every error is one line that names the file."""

from __future__ import annotations

import itertools
import json
import re
import sys
from typing import Any, NamedTuple

from fluxsched_py.files import yaml_data
from fluxsched_py.files.yaml_data import MAX_DEPTH, MAX_VALUES
from fluxsched_py.topology.files import read_bytes, text_of
from rlite.errors import InputError, quote
from rlite.words import shorten

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

MAX_BYTES = 256 << 20
MAX_TOML_BYTES = 4 << 20
MAX_KEY_PARTS = 16

# YAML may open with a bracket too, but a file that is JSON for this long is not YAML.
_SURELY_JSON = 1 << 20
_COMMENT_LINE = re.compile(r"^[ \t]*(?:#|//).*", re.MULTILINE)
_BLANKS = re.compile(r"\s*")
_KEY_PART = r"""\.[ \t]*(?:[\w-]+|'[^'\n]*'|"(?:[^"\\\n]|\\.)*")[ \t]*"""
_LONG_KEY = re.compile(f"{_KEY_PART}(?:{_KEY_PART}){{{MAX_KEY_PARTS - 1}}}")


class Document(NamedTuple):
    """A file that has been read but not parsed."""

    path: str
    data: bytes
    text: str  # for the formats whose parsers take no bytes, and to tell the formats apart


def read(path: str, limit: int = MAX_BYTES) -> Document:
    """Read a text file. The path "-" is standard input."""
    data = read_bytes("/dev/stdin" if path == "-" else path, limit, pipes=True)
    text = text_of(data)
    if not text or text.isspace():
        raise InputError(f"{path}: the file is empty")
    if "\0" in text:
        raise InputError(f"{path}: not a text file")
    return Document(path, data, text)


def value_of(document: Document) -> Any:
    """The value of a JSON or YAML document. Several JSON objects in a row make a list."""
    try:
        value = _json_or_yaml(document)
        _check_depth(value)
    except RecursionError:
        raise InputError(f"{document.path}: nested more than {MAX_DEPTH} deep") from None
    except yaml_data.NotYaml as error:
        # The parser's words do not say that the trouble is a tab, say; the line shows it.
        line = "" if error.line is None else _line(document.text, error.line)
        shown = f", in {quote(line)}" if line else ""
        raise InputError(f"{document.path}: {error}{shown}") from None
    except InputError as error:
        raise InputError(f"{document.path}: {error}") from None
    return value


def _line(text: str, number: int) -> str:
    lines = itertools.islice(re.finditer("^.*", text, re.MULTILINE), number, None)
    return next((line[0] for line in lines), "")


def _json_or_yaml(document: Document) -> Any:
    bare = _COMMENT_LINE.sub("", document.text)  # no JSON string spans lines, so none is touched
    if not bare.startswith(("{", "["), _skip_blanks(bare, 0)):
        return yaml_data.load(document.data)
    if sum(bare.count(mark) for mark in ",[{") > MAX_VALUES:
        raise InputError(f"more than {MAX_VALUES} values")
    try:
        return _json_values(bare)
    except json.JSONDecodeError as error:
        refusal = InputError(f"JSON is truncated or damaged: {error}")
        if error.pos > _SURELY_JSON:
            raise refusal from None
    except ValueError:
        raise InputError("JSON has a number with too many digits") from None
    try:
        return yaml_data.load(document.data)
    except yaml_data.NotYaml:
        raise refusal from None


def _skip_blanks(text: str, position: int) -> int:
    blanks = _BLANKS.match(text, position)
    assert blanks
    return blanks.end()


def _json_values(text: str) -> Any:
    decoder, position = json.JSONDecoder(), _skip_blanks(text, 0)
    found: list[Any] = []
    while position < len(text):
        if found and text[position] != "{":
            raise json.JSONDecodeError("Extra data", text, position)
        value, end = decoder.raw_decode(text, position)
        found.append(value)
        position = _skip_blanks(text, end)
    return found[0] if len(found) == 1 else found


def _check_depth(value: object) -> None:
    """Refuse a value that is nested too deep.

    JSON's parser has no limit of its own, and YAML's aliases nest deeper than its text.
    """
    level = [value]
    for _ in range(MAX_DEPTH):
        level = [
            inner
            for outer in level
            if isinstance(outer, (dict, list))
            for inner in (outer.values() if isinstance(outer, dict) else outer)
            if isinstance(inner, (dict, list))
        ]
    if level:
        raise InputError(f"nested more than {MAX_DEPTH} deep")


def toml_in(path: str) -> dict[str, Any]:
    """The tables of a TOML file."""
    text = read(path, MAX_TOML_BYTES).text
    if _LONG_KEY.search(text):  # the parser takes time and memory as the square of its parts
        raise InputError(f"{path}: a dotted key has more than {MAX_KEY_PARTS} parts")
    try:
        return dict(tomllib.loads(text))
    except RecursionError:
        raise InputError(f"{path}: nested too deep") from None
    except ValueError as error:
        raise InputError(f"{path}: bad TOML: {shorten(str(error), 200)}") from None
