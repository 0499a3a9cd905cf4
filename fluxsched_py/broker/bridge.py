"""Lets `flux topo` reach a broker from any Python: this file runs under `flux python`.

It reads one JSON request a line, [operation, ...arguments], and writes one JSON answer a line.
"""

import json
import sys
from typing import Any

import flux
from flux.job import JobID

_TIMEOUT = 60.0


def _answer(handles: dict[str, Any], operation: str, uri: str, *arguments: Any) -> Any:
    if operation == "jobid":
        return int(JobID(arguments[0]))
    if uri not in handles:
        handles[uri] = flux.Flux(uri) if uri else flux.Flux()
    if operation == "attribute":
        return handles[uri].attr_get(arguments[0])
    future = handles[uri].rpc(*arguments)
    try:
        future.wait_for(_TIMEOUT)
    except OSError:
        if not future.is_ready():
            raise
    return future.get()


def main() -> None:
    """Serve until the input ends."""
    handles: dict[str, Any] = {}
    for line in sys.stdin:
        try:
            answer = {"value": _answer(handles, *json.loads(line))}
        except (OSError, ValueError, OverflowError) as error:
            text = getattr(error, "strerror", None) or str(error)
            answer = {"errno": getattr(error, "errno", None) or 0, "error": text}
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    main()
