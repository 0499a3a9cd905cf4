"""The `[[sched-topo.network]]` entries."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Union

from fluxsched_py import options, values
from fluxsched_py.config import resources
from rlite.errors import InputError, quote

MAX_ENTRIES = 16

# A file's path, or for each level from the top a glob of rank properties.
NetworkEntry = Union[str, Mapping[str, str]]

_LEVEL = re.compile(r"[a-z][a-z0-9_-]{0,31}")


def entries(name: str, value: object) -> tuple[NetworkEntry, ...]:
    """Read the entries of `[[sched-topo.network]]`. Their files are not opened here."""
    if not isinstance(value, list) or len(value) > MAX_ENTRIES:
        raise InputError(f"{name} must be at most {MAX_ENTRIES} tables, each headed [[{name}]]")
    return tuple(_entry(*entry) for entry in resources.entries(name, value))


def _entry(name: str, value: object) -> NetworkEntry:
    entry = values.table(name, value, ("path", "levels"))
    if len(entry) != 1:
        raise InputError(f"{name} must have either path or levels")
    if "path" in entry:
        return values.text(f"{name}.path", entry["path"])
    globs: dict[str, str] = {}
    for label, item in resources.entries(f"{name}.levels", entry["levels"]):
        level = values.table(label, item, ("name", "property"), ("name", "property"))
        if not isinstance(level["name"], str) or not _LEVEL.fullmatch(level["name"]):
            raise InputError(
                f"{label}.name must be a small letter and then up to 31 more, digits and _-, "
                f"not {quote(level['name'])}"
            )
        if level["name"] in globs:
            raise InputError(f"{label}.name: {level['name']} is given twice")
        globs[level["name"]] = options.glob(f"{label}.property", level["property"])
    if not globs:
        raise InputError(f"{name}.levels is empty")
    return globs
