"""A job's `topo` attributes. The command line and the scheduler check them with this one reader."""

from __future__ import annotations

import contextlib
import fnmatch
import functools
import math
import operator
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from fluxsched_py import values
from rlite.errors import InputError, check_length, quote, unknown
from rlite.words import length

LOCALITIES = ("best", "ideal", "numa", "socket", "spread")
MAX_TERMS = 16
MAX_GLOB = 255
MAX_RESTARTS = 1000

_GRES = re.compile(r"\s*([^\[\]:,\s]+)\s*(?:\[([^\[\]]*)\])?\s*(?::([^,]*))?(?:,|\Z)")
_FILTER = re.compile(r"\s*([\w.-]+)\s*(>=|<=|!=|=|>|<)(.+)")
_GLOB_ENDS = re.compile(r",(?![^\[\]]*\])")  # a comma in brackets is a part of its glob
_ORDERS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}


def matches(text: str, pattern: str) -> bool:
    """Glob matching as all options do it: case is ignored."""
    return bool(_compiled(pattern).match(text.lower()))


@functools.lru_cache(maxsize=256)  # fnmatch's own cache would keep 32,768 of users' globs
def _compiled(pattern: str) -> re.Pattern[str]:
    return re.compile(fnmatch.translate(pattern.lower()))


def glob(name: str, value: object) -> str:
    """A glob that is valid and quick to compile."""
    line = values.text(name, value)
    check_length(name, line, MAX_GLOB)
    # A range is compiled one character at a time, and may span all of Unicode.
    if "[" in line and not line.isascii():
        raise InputError(f"{name} must be ASCII if it has brackets, not {quote(line)}")
    try:
        _compiled(line)
    except re.error as error:
        raise InputError(f"{name} has a bad glob {quote(line)}: {error.msg}") from None
    return line


def _amount(text: str) -> float | None:
    with contextlib.suppress(ValueError):
        return float(text)
    with contextlib.suppress(InputError):
        return values.size("", text)
    return None


class Filter(NamedTuple):
    """A test of one attribute: a glob with = and !=, otherwise a number or size."""

    attribute: str
    comparison: str
    value: str

    def accepts(self, attributes: Mapping[str, str]) -> bool:
        """Whether an item with these attributes passes."""
        actual = attributes.get(self.attribute)
        if self.comparison not in _ORDERS:
            found = actual is not None and matches(actual, self.value)
            return found == (self.comparison == "=")
        have, want = _amount(actual or ""), _amount(self.value)
        return have is not None and want is not None and _ORDERS[self.comparison](have, want)

    def __str__(self) -> str:
        return "".join(self)


class Want(NamedTuple):
    """An amount of a site-defined resource."""

    type: str
    amount: int
    filters: tuple[Filter, ...] = ()
    per_slot: bool = True


class Options(NamedTuple):
    """What a job asked for. None leaves the choice to the site."""

    locality: str | None = None
    max_distance: int | None = None
    wait: float | None = None
    bind: bool | None = None
    membind: bool = False
    near: tuple[str, ...] = ()
    gres: tuple[Want, ...] = ()
    mem: int = 0  # bytes
    gpu_mem: int = 0  # bytes
    gpu_model: tuple[str, ...] = ()  # globs, the favourite first
    gpu_share: int = 0  # share units
    switches: int | None = None  # 0 declines the site's default, as "any" and 1 do for the next two
    within: str | None = None
    segment: int | None = None
    omp: bool = False
    reservation: str = ""  # the advance reservation to run in
    restart: int | None = None  # the most times that it comes back
    torch: bool = False
    borrow: bool = False
    quota: str = ""  # that it is charged to, if its user is in several
    min_time: float | None = None  # the shortest limit that it may be started with
    start_within: float | None = None


def _joined(name: str, value: object) -> str:
    parts = value if isinstance(value, list) else [value]
    if len(parts) > MAX_TERMS:
        raise InputError(f"{name} takes at most {MAX_TERMS} terms")
    return values.text(name, ",".join(values.text(name, part) for part in parts))


def _globs(name: str, value: object) -> tuple[str, ...]:
    terms = [term.strip() for term in _GLOB_ENDS.split(_joined(name, value))]
    if not all(terms) or len(terms) > MAX_TERMS:
        raise InputError(f"{name} takes 1 to {MAX_TERMS} globs joined by commas")
    return tuple(glob(name, term) for term in terms)


def _filter(name: str, term: str) -> Filter:
    match = _FILTER.fullmatch(term)
    if not match:
        raise InputError(f"{name} has a bad filter {quote(term)}: expected model=A* or memory>=8G")
    result = Filter(match[1], match[2], match[3].strip())
    if result.comparison in _ORDERS and _amount(result.value) is None:
        raise InputError(f"{name} filter {quote(term)} must compare with a number or a size")
    return result


def _gres(name: str, value: object) -> tuple[Want, ...]:
    line, position = _joined(name, value), 0
    wants: list[Want] = []
    while position < len(line):
        match = _GRES.match(line, position)
        if not match or "=" in match[1] or len(wants) == MAX_TERMS:
            raise InputError(
                f"{name} must be up to {MAX_TERMS} terms TYPE[FILTER,...]:COUNT, "
                f"such as fpga:1,license:2, not {quote(line)}"
            )
        kind, filters, amount = match.groups()
        tests = tuple(_filter(name, term) for term in filters.split(",")) if filters else ()
        count = 1 if amount is None else values.integer(f"{name} count of {kind}", amount)
        wants.append(Want(kind, count, tests))
        position = match.end()
    return tuple(wants)


def _min_time(name: str, value: object) -> float:
    seconds = values.duration(name, value)
    if not 1 <= seconds < math.inf:
        raise InputError(f"{name} must be a finite time of 1s or more, not {quote(value)}")
    return seconds


def check_min_time(asked: Options, limit: float) -> None:
    """Refuse a job whose minimum is above its time limit. A limit of 0 is none."""
    if asked.min_time and 0 < limit < asked.min_time:
        raise InputError(
            f"topo.min-time = {length(asked.min_time)} is above the job's time limit of "
            f"{length(limit)}"
        )


READERS: dict[str, Callable[[str, object], Any]] = {
    "locality": lambda name, value: values.choice(name, value, LOCALITIES),
    "max-distance": lambda name, value: values.integer(name, value, 10, 65535),
    "wait": values.duration,
    "bind": values.flag,
    "membind": values.flag,
    "omp": values.flag,
    "near": _globs,
    "gres": _gres,
    "mem": values.size,
    "gpu-mem": values.size,
    "gpu-model": _globs,
    "gpu-share": values.share,
    "switches": lambda name, value: values.integer(name, value, 0),
    "within": lambda name, value: values.text(name, value).strip().lower(),
    "segment": values.integer,
    "reservation": values.text,
    "restart": lambda name, value: values.integer(name, value, 0, MAX_RESTARTS),
    "torch": values.flag,
    "borrow": values.flag,
    "quota": values.text,
    "min-time": _min_time,
    "start-within": values.duration,
}


def check_initrc(asked: Options, shell_options: dict[str, Any]) -> None:
    """Refuse a job that needs our shell plugin, and replaces the file that loads it."""
    needs = {
        "gpu-share": asked.gpu_share,
        "bind": asked.bind,
        "membind": asked.membind,
        "omp": asked.omp,
        "torch": asked.torch,
        "restart": asked.restart,
        "segment": (asked.segment or 1) > 1,
    }
    name = next((name for name, is_asked in needs.items() if is_asked), None)
    if name and "initrc" in shell_options:
        raise InputError(
            f"topo.{name} needs sched-topo's shell plugin, which the shell option initrc leaves "
            "out; load your file with `-o userrc=FILE` instead"
        )


def parse(table: object, prefix: str = "topo.") -> Options:
    """Read a table of options; `prefix` is how messages name its keys."""
    if table is None:
        return Options()
    if not isinstance(table, dict):
        raise InputError(f"{prefix.rstrip('.')} must be a table of options, not {quote(table)}")
    fields = {}
    for key, value in table.items():
        if key not in READERS:
            typed = prefix + key if isinstance(key, str) else key
            raise InputError(unknown("option", typed, [prefix + name for name in READERS]))
        fields[key.replace("-", "_")] = READERS[key](prefix + key, value)
    return Options(**fields)
