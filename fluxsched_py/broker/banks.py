"""Who is in which bank, as flux-accounting's plugin in the job manager has it.

A user can write any bank into a jobspec. The plugin refuses a wrong one, but only while it is
loaded and has its data, so each bank is checked against the plugin's own table.
"""

from __future__ import annotations

import json
import math
import time
from collections.abc import Callable
from typing import Any

from fluxsched_py.broker import wire
from fluxsched_py.broker.threads import Threads
from fluxsched_py.values import Json
from rlite import jobspec

PLUGIN = "mf_priority.so"
_STAND_IN = "DNE"  # the plugin's bank for a user of whom it has not heard
_LONGEST_NAME = 1024
_REST = 20  # times as long as a query took, before a mere request may cause the next

Table = dict[int, dict[str, bool]]  # for each user their banks, and whether each is still in use


def claimed(spec: object) -> str:
    """The bank that a valid jobspec names. The plugin writes in a user's default one."""
    bank = jobspec.system_attributes(spec).get("bank")
    return bank if isinstance(bank, str) and len(bank) <= _LONGEST_NAME else ""


def table_in(answer: bytes) -> Table:
    """Read the plugin's answer to `flux jobtap query`."""

    def shortened(entry: Json) -> Json:
        """Being a call of Python, this lets the module run while a thread reads a long answer."""
        return entry if "bank_name" not in entry else {entry["bank_name"]: entry["active"]}

    table: Table = {}
    for user in json.loads(answer, object_hook=shortened)["mf_priority_map"]:
        for bank, active in (pair for entry in user["banks"] for pair in entry.items()):
            if bank != _STAND_IN:
                table.setdefault(user["userid"], {})[bank] = bool(active)
    return table


class Banks:
    """Keeps the plugin's table. The last one stays while the plugin is away or has no data."""

    def __init__(
        self, handle: Any, handled: Callable[[float], None], heard: Callable[[], None]
    ) -> None:
        self._handle, self._heard = handle, heard  # that is told of each answer
        self._reader = Threads(handle, 1, handled)
        self.table: Table = {}
        self.names: set[str] = set()  # of all banks in it
        self.problem = ""  # why the last query gave no table
        self._as_of = -math.inf  # when that query began, by the monotonic clock
        self.rest = 0.0  # seconds for which a request makes do with its answer
        self._is_asking = False

    def vouches(self, user: int, bank: str) -> bool:
        """Whether flux-accounting has said that a user has a bank."""
        return bank in self.table.get(user, ())

    def in_use(self, user: int) -> list[str]:
        """The banks under which a user may submit jobs."""
        return sorted(bank for bank, active in self.table.get(user, {}).items() if active)

    def ask(self, since: float) -> bool:
        """Query the plugin, unless the last query began after a time. Returns True in that case."""
        if self._as_of >= since:
            return True
        if not self._is_asking:
            self._is_asking = True
            query = self._handle.rpc("job-manager.jobtap-query", {"name": PLUGIN})
            query.then(self._answered, time.monotonic())
        return False

    def _answered(self, query: Any, began: float) -> None:
        query.cb_handle = None  # it refers to the future, and would keep the answer alive
        try:
            answer = wire.next_answer(query)
        except OSError:
            self._done(began, "is not loaded")
        else:
            self._reader.call(lambda: table_in(answer), lambda table: self._read(began, table))

    def _read(self, began: float, table: Table | Exception) -> None:
        if isinstance(table, Exception):
            self._done(began, f"gives an answer that cannot be read: {table!r}")
        else:
            self.table = table or self.table
            self.names = {bank for banks in self.table.values() for bank in banks}
            self._done(began, "" if table else "has no data; run flux account-priority-update")

    def _done(self, began: float, problem: str) -> None:
        self._as_of, self._is_asking = began, False
        self.rest = _REST * (time.monotonic() - began)
        self.problem = problem and f"flux-accounting's plugin {PLUGIN} {problem}"
        self._heard()
