"""Make calls that may hang in a few threads, and hand their results to the reactor."""

from __future__ import annotations

import os
import queue
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any


class Threads:
    """Makes calls in the order given. A call that hangs takes up one thread, and no more.

    A call must touch nothing that the module uses, and must release the interpreter to wait.
    """

    def __init__(self, handle: Any, most: int, handled: Callable[[float], None]) -> None:
        self._handle, self._handled = handle, handled  # that is told when each slice began
        self._most, self._started, self._unfinished = most, 0, 0
        self._calls: queue.SimpleQueue[tuple[Callable[[], Any], Callable[[Any], None]]]
        self._calls = queue.SimpleQueue()
        self._results: deque[tuple[Callable[[Any], None], Any]] = deque()
        self._bell = -1  # a pipe with a byte for each result, made for the first call

    def call(self, function: Callable[[], Any], done: Callable[[Any], None]) -> None:
        """Call a function in a thread. `done` gets its result, or the exception that it raised."""
        if not self._started:
            listening, self._bell = os.pipe()
            self._watcher = self._handle.fd_watcher_create(listening, self._hear).start()
        self._unfinished += 1
        self._calls.put((function, done))
        if self._started < min(self._most, self._unfinished):
            self._started += 1
            threading.Thread(target=self._work, daemon=True).start()

    def _work(self) -> None:
        while True:
            function, done = self._calls.get()
            try:
                self._results.append((done, function()))
            except Exception as error:
                self._results.append((done, error))
            os.write(self._bell, b".")

    def _hear(self, _handle: Any, _watcher: Any, listening: int, *_: object) -> None:
        """Hand over one result. The reactor calls again while there are more."""
        began = time.perf_counter()
        os.read(listening, 1)
        self._unfinished -= 1
        done, result = self._results.popleft()
        done(result)
        self._handled(began)
