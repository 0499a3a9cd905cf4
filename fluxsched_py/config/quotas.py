"""The `[sched-topo.quotas.NAME]` tables, and the rule for which of them a job counts against."""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from fluxsched_py import options, values
from rlite.errors import InputError, quote
from rlite.words import shorten

DEFAULT = "default"  # the quota of the users who are in no other
MAX_QUOTAS = 4096
MAX_NAMES = 65536  # users, groups and banks, in all quotas together
MAX_GPUS = 1 << 24

_LISTS = ("users", "groups", "banks")
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}")


class Quota(NamedTuple):
    """The GPUs that the regular jobs of some people may hold at once. Infinity is no limit."""

    gpus: float = math.inf
    models: tuple[tuple[str, float], ...] = ()  # (glob, GPUs), where `gpus` is a table
    gpus_per_user: float = math.inf
    users: tuple[str, ...] = ()  # names or ids
    groups: tuple[str, ...] = ()  # names or ids
    banks: tuple[str, ...] = ()


class Choice(NamedTuple):
    """The quota that a job counts against, or "" for none.

    With a `refusal`, a new job is not accepted. One that already was counts against `quota`.
    """

    quota: str
    refusal: str = ""


class Roll:
    """The quotas of each user, Unix group and bank that the config names."""

    def __init__(self, quotas: Mapping[str, Quota]) -> None:
        self.users: dict[str, list[str]] = {}
        self.groups: dict[str, list[str]] = {}
        self.banks = {bank: name for name, quota in quotas.items() for bank in quota.banks}
        self._default = DEFAULT if DEFAULT in quotas else ""
        for name, quota in quotas.items():
            for user in quota.users:
                self.users.setdefault(user, []).append(name)
            for group in quota.groups:
                self.groups.setdefault(group, []).append(name)

    def choose(
        self, user: Collection[str], groups: Iterable[str] = (), bank: str = "", chosen: str = ""
    ) -> Choice:
        """The quota of a job: its bank's, else the `chosen` one, else its user's, else a group's.

        `user` has the user's name and id, and `groups` those of their groups. The bank must be
        vouched for. A refusal names only the user's own quotas.
        """
        if name := self.banks.get(bank):
            if chosen in ("", name):
                return Choice(name)
            return Choice(
                name,
                f"topo.quota: jobs of bank {quote(bank)} count against quota {quote(name)}, "
                f"not {quote(chosen)}; leave out --topo-quota, or use another bank",
            )
        by_user, by_group = _found(self.users, user), _found(self.groups, groups)
        first = by_user or by_group or [self._default]
        own = sorted({*first, *by_group} - {""})
        if chosen in own:
            return Choice(chosen)
        if chosen:
            return Choice(
                first[0], f"topo.quota: {quote(chosen)} is no quota of yours (yours: {_list(own)})"
            )
        if len(first) > 1:
            return Choice(
                first[0],
                f"you are in more than one quota ({_list(first)}); "
                f"choose one, as with --topo-quota={first[0]}",
            )
        return Choice(first[0])

    def own(self, user: Collection[str], groups: Iterable[str] = ()) -> list[str]:
        """The quotas that a user's jobs can count against without a bank."""
        found = {*_found(self.users, user), *_found(self.groups, groups)}
        return sorted(found or {self._default} - {""})


def _found(quotas_of: Mapping[str, list[str]], names: Iterable[str]) -> list[str]:
    return sorted({quota for name in names for quota in quotas_of.get(name, ())})


def _list(names: list[str]) -> str:
    return shorten(", ".join(names), 300) or "none"


def tables(name: str, value: object) -> dict[str, Quota]:
    """Read the quotas, by name."""
    if not isinstance(value, dict) or len(value) > MAX_QUOTAS:
        raise InputError(
            f"{name} must be a table of at most {MAX_QUOTAS} quotas, each headed [{name}.NAME], "
            f"not {quote(value)}"
        )
    quotas: dict[str, Quota] = {}
    quota_of_bank: dict[str, str] = {}
    room = MAX_NAMES
    for key, item in value.items():
        if not isinstance(key, str) or not _NAME.fullmatch(key):
            raise InputError(
                f"{name}: a quota's name is a letter or digit and then up to 63 more or _.-, "
                f"not {quote(key)}"
            )
        label = f"{name}.{key}"
        entry = values.table(label, item, (*_LISTS, "gpus", "gpus-per-user"))
        lists = {kind: _list_in(f"{label}.{kind}", entry.get(kind, [])) for kind in _LISTS}
        room -= sum(map(len, lists.values()))
        if room < 0:
            raise InputError(f"{name} may name at most {MAX_NAMES} users, groups and banks in all")
        if key == DEFAULT and any(lists.values()):
            raise InputError(f"{label} is for all who are in no other quota, so it names nobody")
        quotas[key] = _quota(label, entry, lists)
        for bank in quotas[key].banks:
            if (other := quota_of_bank.setdefault(bank, key)) != key:
                raise InputError(f"{label}.banks: {quote(bank)} is in quota {quote(other)} too")
    return quotas


def _list_in(name: str, value: object) -> list[object]:
    if not isinstance(value, list):
        raise InputError(f'{name} must be a list of names, such as ["a", "b"], not {quote(value)}')
    return value


def _quota(name: str, entry: Mapping[str, object], lists: Mapping[str, list[object]]) -> Quota:
    def names(kind: str) -> tuple[str, ...]:
        label = f"each of {name}.{kind}"
        return tuple(dict.fromkeys([values.text(label, item) for item in lists[kind]]))

    gpus = entry.get("gpus")
    return Quota(
        _gpus(f"{name}.gpus", None if isinstance(gpus, dict) else gpus),
        _models(f"{name}.gpus", gpus) if isinstance(gpus, dict) else (),
        _gpus(f"{name}.gpus-per-user", entry.get("gpus-per-user")),
        *map(names, _LISTS),
    )


def _models(name: str, table: Mapping[object, object]) -> tuple[tuple[str, float], ...]:
    if not 0 < len(table) <= options.MAX_TERMS:
        raise InputError(f"{name} must be a number, or a table of 1 to {options.MAX_TERMS} models")
    return tuple(
        (options.glob(f"a model in {name}", model), _gpus(f"{name}.{model}", number))
        for model, number in table.items()
    )


def _gpus(name: str, value: object) -> float:
    if value is None or value == "unlimited":
        return math.inf
    if isinstance(value, bool) or not isinstance(value, (int, float)) or not 0 <= value <= MAX_GPUS:
        raise InputError(
            f"{name} must be a number of GPUs from 0 to {MAX_GPUS}, such as 64 or 0.5, "
            f"or 'unlimited', not {quote(value)}"
        )
    return float(value)
