"""Lets `flux topo` reach a broker from any Python: this file runs under `flux python`.

It reads one JSON request a line, [operation, URI, seconds to wait, ...arguments], and writes one
JSON answer a line. It keeps to Python 3.6, so that it can say when Flux's Python is too old.
"""

import errno
import json
import os
import runpy
import sys
import time
from typing import Any

import flux
import flux.kvs
from flux.constants import FLUX_RPC_NORESPONSE, FLUX_RPC_STREAMING
from flux.job import JobID

_WINDOW = 128  # requests that are under way at once
_EXPECTED = (OSError, ValueError, OverflowError)


def _outcome(action: Any, *arguments: Any) -> Any:
    try:
        return {"value": action(*arguments)}
    except _EXPECTED as error:
        text = getattr(error, "strerror", None) or str(error)
        return {"errno": getattr(error, "errno", None) or 0, "error": text}


class Operations:
    """The operations that `flux topo` can ask for, one to each public method."""

    def __init__(self, handle: Any, patience: float) -> None:
        self._handle, self._patience = handle, patience

    def _answer(self, future: Any) -> Any:
        try:
            future.wait_for(self._patience)
        except OSError:
            if not future.is_ready():
                raise
        return future.get()

    def jobid(self, name: str) -> int:
        """Turn a job id in any of Flux's forms into a number."""
        return int(JobID(name))

    def attribute(self, name: str) -> Any:
        """Return the value of one of the broker's attributes."""
        return self._handle.attr_get(name)

    def rpc(self, topic: str, payload: Any) -> Any:
        """Make one request, and return its answer."""
        return self._answer(self._handle.rpc(topic, payload))

    def rpcs(self, topic: str, payloads: Any) -> Any:
        """Make many requests, and return the outcome of each."""
        outcomes = []
        for first in range(0, len(payloads), _WINDOW):
            futures = [self._handle.rpc(topic, p) for p in payloads[first : first + _WINDOW]]
            while futures:  # one that was waited for holds file descriptors until it is dropped
                outcomes.append(_outcome(self._answer, futures.pop(0)))
                if outcomes[-1].get("errno") == errno.ETIMEDOUT:
                    raise OSError(errno.ETIMEDOUT, topic + " gave no answer")
        return outcomes

    def texts(self, topic: str, ranks: Any) -> Any:
        """Ask each rank a topic whose answer is not JSON, and return each outcome."""

        def text(future: Any) -> Any:
            future.wait_for(max(0, deadline - time.monotonic()))
            return future.get_str()

        deadline = time.monotonic() + self._patience
        futures = [self._handle.rpc(topic, nodeid=rank) for rank in ranks]
        return [_outcome(text, futures.pop(0)) for _ in ranks]

    def stream(self, topic: str, payload: Any) -> Any:
        """Make a streaming request, and return all of its answers."""
        future = self._handle.rpc(topic, payload, flags=FLUX_RPC_STREAMING)
        answers = []
        try:
            while True:
                answers.append(self._answer(future))
                future.reset()
        except OSError as error:
            if error.errno != errno.ENODATA:
                raise
        return answers

    def send(self, topic: str, payload: Any) -> None:
        """Make a request that has no answer."""
        self._handle.rpc(topic, payload, flags=FLUX_RPC_NORESPONSE)

    def write(self, entries: Any) -> None:
        """Set each [job, key, value] in one commit. A value of None removes the key."""
        for job, name, value in entries:
            key = JobID(job).kvs + "." + name
            if value is None:
                flux.kvs.put_unlink(self._handle, key)
            else:
                flux.kvs.put(self._handle, key, value)
        flux.kvs.commit(self._handle)

    def obstacle(self, supported: str) -> Any:
        """Say why sched-topo cannot run under this Flux, by the checks that its load makes."""
        bindings = os.path.join(os.path.dirname(os.path.abspath(__file__)), "bindings.py")
        too_old = runpy.run_path(supported)["obstacle"](self._handle.attr_get("version"))
        return too_old or runpy.run_path(bindings)["obstacle"](self._handle)

    def detach(self) -> None:
        """Leave the caller's process group. Ignoring SIGINT is no use: the bindings undo that."""
        os.setsid()


def main() -> None:
    """Answer the requests on standard input until it ends."""
    handles: Any = {}

    def serve(operation: str, uri: str, patience: float, *arguments: Any) -> Any:
        if uri not in handles:
            handles[uri] = flux.Flux(uri) if uri else flux.Flux()
        return getattr(Operations(handles[uri], patience), operation)(*arguments)

    for line in sys.stdin:
        print(json.dumps(_outcome(serve, *json.loads(line))), flush=True)


if __name__ == "__main__":
    main()
