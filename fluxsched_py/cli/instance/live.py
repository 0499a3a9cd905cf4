"""A connection to the enclosing Flux instance, through a helper that runs under `flux python`."""

from __future__ import annotations

import contextlib
import errno
import json
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from rlite.errors import InputError, quote

_PACKAGE = Path(__file__).resolve().parents[2]
_MODPROBE = "etc/flux/modprobe"
_INTERRUPTS = (signal.SIGINT, signal.SIGHUP, signal.SIGTERM)


class Unreachable(InputError):
    """There is no Flux, or no instance."""


class Outcome(NamedTuple):
    """The answer to an RPC, or the text of its error."""

    answer: Any
    error: str | None


def _outcomes(listed: list[dict[str, Any]]) -> list[Outcome]:
    return [Outcome(outcome.get("value"), outcome.get("error")) for outcome in listed]


def prefix() -> Path:
    """Where this installation's etc/ and lib/ are."""
    candidates = [*list(_PACKAGE.parents)[:5], Path(sys.prefix)]
    found = (p for p in candidates if (p / _MODPROBE / "modprobe.d/sched-topo.toml").exists())
    return next(found, Path(sys.prefix))


def setup_variable() -> tuple[str, str]:
    """The one setting that makes Flux find this installation."""
    return "FLUX_MODPROBE_PATH_APPEND", str(prefix() / _MODPROBE)


class Instance:
    """A connection to a running Flux instance. Use it in a `with` statement."""

    def __init__(self) -> None:
        if not shutil.which("flux"):
            raise Unreachable("this needs a running Flux instance, and flux is not on PATH")
        self.uri = ""  # the default instance
        self.patience = 60.0  # seconds to wait for any one answer
        self._helper = subprocess.Popen(
            ["flux", "python", str(_PACKAGE / "broker" / "bridge.py")],
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True,
        )  # fmt: skip
        try:
            self.rank = int(self._ask("attribute", "rank"))
        except OSError as error:
            self.__exit__()
            raise Unreachable(f"this needs a running Flux instance: {error.strerror}") from None

    def __enter__(self) -> Instance:
        return self

    def __exit__(self, *_: object) -> None:
        self._helper.communicate()

    def _ask(self, operation: str, *arguments: object) -> Any:
        assert self._helper.stdin and self._helper.stdout
        request = json.dumps([operation, self.uri, self.patience, *arguments])
        with contextlib.suppress(BrokenPipeError):
            print(request, file=self._helper.stdin, flush=True)
        line = self._helper.stdout.readline()
        if not line:
            raise OSError(0, f"the `flux python` helper ended with status {self._helper.wait()}")
        answer = json.loads(line)
        if "error" in answer:
            raise OSError(answer.get("errno", 0), answer["error"])
        return answer["value"]

    def call(self, topic: str, payload: object = None) -> Any:
        """The answer to an RPC."""
        return self._ask("rpc", topic, payload or {})

    def call_as_owner(self, topic: str, payload: object = None) -> Any:
        """The answer to an RPC that may be refused to guests. That raises `InputError`."""
        try:
            return self.call(topic, payload)
        except OSError as error:
            if error.errno == errno.EPERM:
                raise InputError("only the instance owner may do that") from None
            raise

    def calls(self, topic: str, payloads: Sequence[object]) -> list[Outcome]:
        """Make many RPCs, and return the outcome of each."""
        return _outcomes(self._ask("rpcs", topic, payloads))

    def texts(self, topic: str, ranks: Sequence[int]) -> list[Outcome]:
        """Make an RPC to each of a few ranks, and return the outcomes.

        The answers are text, not JSON.
        """
        return _outcomes(self._ask("texts", topic, ranks))

    def stream(self, topic: str, payload: object) -> Any:
        """All the answers to a streaming RPC."""
        return self._ask("stream", topic, payload)

    def send(self, topic: str, payload: object) -> None:
        """Make a request that has no answer."""
        self._ask("send", topic, payload)

    def read_jobs(self, jobs: Iterable[int], key: str) -> dict[int, Any]:
        """A key of each job's directory in the KVS, or None.

        Not `flux.kvs.get`: it leaks a file descriptor for each key that is missing.
        """
        ids = list(jobs)
        found = self.calls("job-info.lookup", [{"id": i, "keys": [key], "flags": 0} for i in ids])
        return {i: json.loads(o.answer[key]) if o.answer else None for i, o in zip(ids, found)}

    def write_jobs(self, entries: Sequence[tuple[int, str, object]]) -> None:
        """Set keys of jobs' directories, all or none. A value of None removes the key."""
        if entries:
            self._ask("write", entries)

    def getenv(self, name: str) -> str:
        """A variable of the broker's environment. Only the instance owner may read it."""
        return str(self.call("broker.getenv", {"names": [name]})["env"].get(name, ""))

    def unsupported(self) -> str:
        """Why sched-topo cannot run under this Flux, with the fix.

        It is empty if sched-topo can run.
        """
        return str(self._ask("obstacle", str(prefix() / "lib/flux/fluxsched/supported.py")))

    def ignore_interrupts(self) -> None:
        """From here on, neither Ctrl-C nor a closed terminal ends this command or its helper."""
        for number in _INTERRUPTS:
            signal.signal(number, signal.SIG_IGN)
        self._ask("detach")

    def scheduler(self, method: str, payload: object = None) -> Any:
        """Ask sched-topo a question, and return its answer."""
        try:
            return self.call_as_owner(f"sched.topo-{method}", payload)
        except OSError as error:
            if error.errno == errno.ENOSYS:
                raise InputError("sched-topo is not loaded; `flux topo doctor` can help") from None
            raise

    def attribute(self, name: str) -> str | None:
        """A broker attribute, if it is set."""
        try:
            return str(self._ask("attribute", name))
        except OSError:
            return None

    def jobid(self, name: str | None) -> int:
        """Read a job id in any form. With no name, it is the job that this command runs in."""
        name = name or os.environ.get("FLUX_JOB_ID")
        if not name:
            # A batch script is not a task of its instance; the instance is a job of its parent.
            name, parent = self.attribute("jobid"), self.attribute("parent-uri")
            if not name or not parent:
                raise InputError("give a job id; this command is not running inside a job")
            self.uri = parent
            self.rank = int(self.attribute("rank") or 0)
        try:
            return int(self._ask("jobid", name))
        except OSError:
            raise InputError(f"{quote(name)} is not a job id") from None
