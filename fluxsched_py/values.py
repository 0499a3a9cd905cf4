"""Amounts and names as people type them. Each reader names the setting that it refuses."""

from __future__ import annotations

import math
import re
import signal
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from typing import Any

from rlite.errors import InputError, quote, unknown

Json = dict[str, Any]  # an object, as `json` reads and writes it

MAX_TEXT = 1024
MAX_AMOUNT = 1 << 62
# One GPU in share units: divisible by 1 to 16, 64 and 1000, so that usual shares add up exactly.
WHOLE_GPU = 360_360_000

_NUMBER = r"([0-9]{1,19}(?:\.[0-9]{1,19})?|\.[0-9]{1,19})"
_SIZE = re.compile(_NUMBER + r"\s*(?:([kmgtp])(?:i?b|i)?|(b))", re.IGNORECASE)
_DURATION = re.compile(_NUMBER + r"\s*(ms|s|m|h|d|)")
_SHARE = re.compile(_NUMBER + r"\s*(?:/\s*([0-9]{1,9})|(%))?")
_NOT_IN_A_VARIABLE = re.compile(r"[^A-Z0-9]")
_SECONDS = {"ms": 0.001, "": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}
_FLAGS = {"1": True, "true": True, "yes": True, "on": True}
_FLAGS |= {"0": False, "false": False, "no": False, "off": False}


def text(name: str, value: object) -> str:
    """A non-empty line of text. Numbers count, since `-S` turns digits into one."""
    if isinstance(value, str):
        line = value.strip()
    elif isinstance(value, (int, float)) and not isinstance(value, bool):
        # Python refuses to write out an integer of thousands of digits.
        is_huge = isinstance(value, int) and value.bit_length() > 4 * MAX_TEXT
        line = "" if is_huge else str(value)
    else:
        raise InputError(f"{name} must be text, not {quote(value)}")
    if not 0 < len(line) <= MAX_TEXT or not line.isprintable():
        raise InputError(f"{name} must be 1 to {MAX_TEXT} printable characters")
    return line


def choice(name: str, value: object, choices: Sequence[str]) -> str:
    """One of a few words."""
    if not isinstance(value, str) or value.strip().lower() not in choices:
        raise InputError(unknown(name, value, choices))
    return value.strip().lower()


def flag(name: str, value: object) -> bool:
    """True or false."""
    word = (value.strip() if isinstance(value, str) else quote(value)).lower()
    if word not in _FLAGS:
        raise InputError(f"{name} must be true or false, not {quote(value)}")
    return _FLAGS[word]


def integer(name: str, value: object, least: int = 1, most: int = MAX_AMOUNT) -> int:
    """A whole number within bounds."""
    if isinstance(value, str) and re.fullmatch(r"\s*-?[0-9]{1,19}\s*", value):
        value = int(value)
    if isinstance(value, bool) or not isinstance(value, int) or not least <= value <= most:
        bounds = f"{least} or more" if most == MAX_AMOUNT else f"from {least} to {most}"
        raise InputError(f"{name} must be a whole number, {bounds}, not {quote(value)}")
    return value


def size(name: str, value: object) -> int:
    """Bytes. G, GB and GiB all mean 2**30, and a unit is required."""
    line = text(name, value)
    match = _SIZE.fullmatch(line)
    if not match and re.fullmatch(_NUMBER, line) and float(line):
        raise InputError(f"{name}={line} is ambiguous: give a unit, such as {line}G or {line}M")
    power = " kmgtp".index((match[2] or " ").lower()) if match else 0
    amount = math.ceil(Fraction(match[1]) * 1024**power) if match else 0
    if not 0 < amount <= MAX_AMOUNT:
        raise InputError(f"{name} must be a size above zero, such as 16G, not {quote(value)}")
    return amount


def format_size(amount: int) -> str:
    """Bytes in the largest unit that leaves a digit before the point."""
    power = min(5, max(0, (amount.bit_length() - 1) // 10))
    return f"{round(amount / 1024**power, 1):g}{'BKMGTP'[power]}"


def duration(name: str, value: object) -> float:
    """Seconds, from a Flux Standard Duration (RFC 23)."""
    line = text(name, value).lower()
    if line in ("inf", "infinity"):
        return math.inf
    match = _DURATION.fullmatch(line)
    if not match:
        raise InputError(f"{name} must be a duration such as 30s, 5m or 2h, not {quote(value)}")
    return float(match[1]) * _SECONDS[match[2]]


def signal_number(name: str, value: object) -> int:
    """A signal, given by its number or its name with or without SIG."""
    word = text(name, value).upper()
    if word.isdecimal():
        return integer(name, word, 1, signal.NSIG - 1)
    found = signal.Signals.__members__.get("SIG" + word.removeprefix("SIG"))
    if found is None:
        raise InputError(f"{name} must be a signal such as SIGTERM or 15, not {quote(value)}")
    return found.value


def share(name: str, value: object) -> int:
    """A part of one GPU, in share units."""
    match = _SHARE.fullmatch(text(name, value))
    divisor = (100 if match[3] else int(match[2] or 1)) if match else 0
    part = Fraction(match[1]) / divisor if match and divisor else 0
    if not Fraction(1, 1000) <= part <= 1:
        raise InputError(
            f"{name} must be from 1/1000 to 1 of a GPU, such as 1/4 or 0.25, not {quote(value)}"
        )
    return int(part * WHOLE_GPU)


def format_share(units: int) -> str:
    """Share units as a fraction."""
    return str(Fraction(units, WHOLE_GPU).limit_denominator(1000))


def variable(resource_type: str) -> str:
    """The environment variable that holds a task's grant of this type."""
    return "FLUX_TOPO_" + _NOT_IN_A_VARIABLE.sub("_", resource_type.upper())


def table(
    name: str, value: object, keys: Sequence[str], required: Sequence[str] = ()
) -> dict[str, Any]:
    """A table that has only these keys."""
    if not isinstance(value, dict):
        raise InputError(f"{name} must be a table, not {quote(value)}")
    for key in value:
        if key not in keys:
            raise InputError(f"{name}: {unknown('key', key, keys)}")
    for key in required:
        if key not in value:
            raise InputError(f"{name}.{key} is missing")
    return value


def fields(
    name: str, given: Mapping[str, Any], readers: Mapping[str, Callable[[str, object], Any]]
) -> dict[str, Any]:
    """Those keys of a table that have a reader, read, under their names in Python."""
    return {
        key.replace("-", "_"): read(f"{name}.{key}", given[key])
        for key, read in readers.items()
        if key in given
    }
